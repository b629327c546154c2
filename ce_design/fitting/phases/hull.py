"""Calculated structures and candidates on one convex hull."""

from copy import copy
from dataclasses import replace

import numpy as np
import pandas as pd
from icet import ClusterExpansion

from ce_design._support.arrays import Array
from ce_design.adapters.cluster_tables import ClusterTables, get_cluster_tables
from ce_design.adapters.structures import Structures, put_on_lattice
from ce_design.candidates.distances import MinDistance
from ce_design.candidates.implied_distances import refuse_forbidden
from ce_design.compositions.hull import HullFinder, overall_fractions
from ce_design.fitting.references import renormalise
from ce_design.lattice.equivalence import first_equivalents, structure_ids
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.hashing import hash_rows
lazy from ce_design.fitting.fitted import Fit  # which imports this module


class Competitors:
    """The structures that compete for the hull: the calculated ones, then the candidates.

    Attributes
    ----------
    pool, vectors
        All the structures, and their cluster vectors.
    n_known
        How many of them are the calculated ones.
    firsts
        For each, the index of the first that is equivalent to it.
    calculated
        For each, the lowest calculated value of any equivalent structure, or NaN.
    species, fractions
        The species of the active sites, and their shares in each structure.
    """

    def __init__(
        self, tables: ClusterTables, known: Structures, values: Array, candidates: Structures, min_distance: MinDistance
    ) -> None:
        parts = [put_on_lattice(tables, known), put_on_lattice(tables, candidates, 'candidates')]
        refuse_forbidden(parts[1].pool, min_distance)
        self.pool = StructurePool.join([part.pool for part in parts])
        if not len(self.pool):
            raise ValueError('There are no structures to make a hull of; give some candidates.')
        self.vectors = np.vstack([part.vectors(tables) for part in parts])
        self.n_known = len(values)
        self.firsts = first_equivalents(self.pool, hash_rows(self.vectors))
        lowest = np.full(len(self.pool), np.nan)
        np.fmin.at(lowest, self.firsts[: self.n_known], values)
        self.calculated = lowest[self.firsts]
        self.species, self.fractions = overall_fractions(self.pool)
        self.finder = HullFinder(self.fractions)

    @classmethod
    def of_fit(cls, fit: Fit, candidates: Structures) -> Competitors:
        """The training structures of a fit that have a weight, then the candidates."""
        require_energies(fit)
        used = np.flatnonzero(fit.weights)
        tables = get_cluster_tables(fit.cluster_space)
        rule = fit.min_distance if fit._data.is_rule_stated else {}
        return cls(tables, fit.structures[used], fit.values[used], candidates, rule)

    @property
    def is_calculated(self) -> Array:
        """Whether each structure has a calculated value."""
        return ~np.isnan(self.calculated)

    @property
    def is_first(self) -> Array:
        """Whether each structure is the first of those that are equivalent to it."""
        return self.firsts == np.arange(len(self.firsts))

    def take(self, indices: Array) -> Competitors:
        """The competition among some of the structures, given in rising order, of which no two are equivalent."""
        some = copy(self)
        some.pool = self.pool.take(indices)
        some.vectors = self.vectors[indices]
        some.n_known = int(np.sum(indices < self.n_known))
        some.firsts = np.arange(len(indices))
        some.calculated = self.calculated[indices]
        some.fractions = self.fractions[indices]
        some.finder = HullFinder(some.fractions)
        return some

    def best_known(self, predicted: Array) -> Array:
        """Each structure's calculated value or, without one, the prediction for its first equivalent."""
        return np.where(self.is_calculated, self.calculated, predicted[self.firsts])


def get_hull(model: Fit | ClusterExpansion, candidates: Structures = (), *, per: str = 'site') -> pd.DataFrame:
    """Tabulate how far each structure lies above the convex hull.

    Parameters
    ----------
    model
        A :class:`Fit`, whose training structures take part with their calculated values, or any icet
        ``ClusterExpansion``.
    candidates
        The structures to predict. One that is equivalent to a training structure takes its calculated value.
    per
        Give the energies per ``'site'``, ``'atom'`` or ``'formula'`` unit.

    Returns
    -------
    pandas.DataFrame
        A row for each training structure, then for each candidate. The columns are each species' share of the
        active sites; whether the structure is ``calculated``; its ``value``, the standard ``deviation`` of that,
        and its ``height`` above the hull; and the model's own ``predicted`` value and ``predicted_height``, which
        use no calculated value. Energies are in eV. A ``ClusterExpansion`` has no deviations.

    Examples
    --------
    A repulsion between like neighbours orders an fcc alloy:

    >>> import ce_design as cd
    >>> from ase.build import bulk
    >>> from icet import ClusterExpansion, ClusterSpace
    >>> cs = ClusterSpace(bulk('Cu', a=3.8), [3.0], ['Au', 'Cu'])
    >>> hull = cd.get_hull(ClusterExpansion(cs, [0, 0, 0.1]), cd.enumerate_candidates(cs, 4))
    >>> print(hull.query('height == 0 and Au == 0.5')['value'].min().round(4))
    -0.0333
    """
    table, pool = tabulate_hull(model, candidates)
    for column in ('value', 'deviation', 'height', 'predicted', 'predicted_height'):
        table[column] = renormalise(table[column].to_numpy(), pool, per)
    return table


def tabulate_hull(model: Fit | ClusterExpansion, candidates: Structures) -> tuple[pd.DataFrame, StructurePool]:
    """The table of :func:`get_hull` per site, and the structures of its rows."""
    if isinstance(model, ClusterExpansion):
        tables = get_cluster_tables(model.get_cluster_space_copy())
        competitors = Competitors(tables, (), np.zeros(0), candidates, {})
        predicted = competitors.vectors @ model.parameters
        deviations = np.full(len(predicted), np.nan)
    else:
        competitors = Competitors.of_fit(model, candidates)
        predicted, deviations = model.predict(competitors.pool)
    values = competitors.best_known(predicted)
    table = pd.DataFrame(competitors.fractions, columns=competitors.species).assign(
        calculated=competitors.is_calculated,
        value=values,
        deviation=np.where(competitors.is_calculated, 0, deviations),
        height=competitors.finder.heights(values),
        predicted=predicted,
        predicted_height=competitors.finder.heights(predicted),
    )
    return table, competitors.pool


def name_structures(pool: StructurePool) -> list[str]:
    """Each structure's formula and id."""
    return [f'{pool.lattice.formula(atoms)} ({identifier})' for atoms, identifier in zip(pool, structure_ids(pool))]


def require_energies(fit: Fit) -> None:
    """Refuse a fit of a volume or the like. A value without a unit may be an energy."""
    quantity = fit.quantity
    if not replace(quantity, unit=quantity.unit or 'eV').is_energy:
        raise ValueError(
            f'The fit is of {quantity.name} ({quantity.display_unit or "intensive"}), but this needs a fit of energies '
            'that are given in eV and grow with the cell; choose their `key`, or convert them.'
        )
