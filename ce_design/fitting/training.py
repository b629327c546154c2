"""The data of a fit: structures on the lattice with one value per site each, from any of the ways to give them."""

import warnings
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array
from scipy.stats import gmean

from ce_design._support.arrays import Array, read_only
from ce_design._support.checks import as_numbers, check_amounts, list_some
from ce_design.adapters.cluster_tables import ClusterTables
from ce_design.adapters.structures import MappedStructures, Structures, put_on_lattice
from ce_design.candidates.distances import MinDistance
from ce_design.candidates.implied_distances import find_training_rule, infer_min_distance
from ce_design.fitting.units import Quantity, check_convention, per_site, split_label
from ce_design.fitting.values import Result, evaluate_entries, structure_entries
from ce_design.lattice.equivalence import ID_KEY, first_equivalents
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.bayes.regression import Contrasts, Kernel, Regression
from ce_design.linear_model.hashing import hash_rows

# Another normalisation is suspected if it makes the values this many times less surprising, with this many to spare.
MIX_UP_RATIO, MIX_UP_SPARE = 5, 8
# A misfit below this share of the values is rounding noise.
EXACT = 1e-9


class FitData(NamedTuple):
    """What a fit is trained on. ``values`` are per site, unless the quantity is intensive.

    Equivalent structures share their truncation error, so their agreement says nothing of σ. They make one row of
    the regression, with their mean value and their total weight. ``row_of`` gives the row of each structure that has
    a weight. ``min_distance`` is the rule that the structures keep: a stated one, or else one that they only show.
    """

    structures: StructurePool
    vectors: Array
    values: Array
    weights: Array
    labels: list[str]
    skipped: dict[str, str]
    quantity: Quantity
    min_distance: MinDistance
    is_rule_stated: bool
    row_of: Array

    @property
    def row_weights(self) -> Array:
        """The weight of each row of the regression."""
        return np.bincount(self.row_of, self.weights[self.weights > 0])

    def scaled(self, vectors: Array) -> tuple[Array, Array]:
        """These vectors and the values as the rows of the regression, scaled to equal noise."""
        used = np.flatnonzero(self.weights)
        shares = self.weights[used] / np.sqrt(self.row_weights)[self.row_of]
        merge = csr_array((shares, (self.row_of, used)), shape=(len(self.row_weights), len(self.weights)))
        return merge @ vectors, merge @ self.values


def gather(
    tables: ClusterTables,
    structures: Structures | Iterable[Result],
    values: ArrayLike | str | None,
    *,
    per: str | None,
    quantity: Quantity | None,
    weights: ArrayLike | None,
    min_distance: MinDistance | None,
) -> FitData:
    """Check and convert what :func:`fit_cluster_expansion` was given. Results bring their own quantity."""
    if isinstance(values, str):
        entries = list(structure_entries(structures, 'the given structures'))
        read = _from_results(tables, evaluate_entries(entries, values, per or split_label(values).per or 'site'))
    elif values is None:
        read = _from_results(tables, list(structures))
    else:
        read = _from_numbers(tables, structures, values, _resolve_quantity(quantity, per))
    weights = check_amounts(weights, len(read.has_value), 'weights')[read.has_value]
    if not weights.any():
        raise ValueError('There is no structure with a value and a weight above zero; give at least one.')
    vectors = read.mapped.vectors(tables)
    firsts = first_equivalents(read.mapped.pool, hash_rows(vectors))
    stated_rule = find_training_rule(read.mapped, min_distance)
    return FitData(
        structures=read.mapped.pool,
        vectors=vectors,
        values=read_only(read.values),
        weights=read_only(weights),
        labels=read.labels,
        skipped=read.skipped,
        quantity=read.quantity.on_lattice(),
        min_distance=infer_min_distance(read.mapped.pool) if stated_rule is None else stated_rule,
        is_rule_stated=stated_rule is not None,
        row_of=np.unique(firsts[weights > 0], return_inverse=True)[1],
    )


def warn_of_mix_up(data: FitData, regression: Regression) -> None:
    """Values in another normalisation than the stated one fit far better once they are converted."""
    pool = data.structures
    if regression.n_spare < MIX_UP_SPARE or pool.n_atoms.min() == 0:
        return
    prior = regression.prior

    def misfit(values: Array) -> float:
        return np.sqrt(Kernel(Contrasts(regression.rows, values, prior.free), prior.covariance).misfit)

    stated = misfit(regression.values) - EXACT * np.linalg.norm(regression.values)
    for name, scale in (('totals of their cells', 1 / pool.n_sites), ('per atom', pool.n_atoms / pool.n_sites)):
        # Dividing by the geometric mean keeps the two misfits comparable.
        converted = data._replace(values=data.values * scale / gmean(scale[data.weights > 0]))
        if np.ptp(scale) > 0 and MIX_UP_RATIO * misfit(converted.scaled(data.vectors[:, :1])[1]) < stated:
            warnings.warn(f'The values fit far better if they are {name}; check `per`.', stacklevel=3)
            return


class _Values(NamedTuple):
    """The structures that have a value. ``has_value`` marks them among all that were given."""

    mapped: MappedStructures
    values: Array
    quantity: Quantity
    labels: list[str]
    has_value: Array
    skipped: dict[str, str]


def _from_results(tables: ClusterTables, results: list[Any]) -> _Values:
    if not all(isinstance(result, Result) and (result.structure is not None or result.problem) for result in results):
        raise ValueError('values is missing; give one number per structure, or results that hold structures.')
    done = [result for result in results if result.state == 'done']
    quantities = list(dict.fromkeys(result.quantity.on_lattice() for result in done))
    if len(quantities) > 1:
        kinds = list_some([f'{quantity.name} in {quantity.display_unit or "no unit"}' for quantity in quantities])
        raise ValueError(f'The results hold different quantities ({kinds}); fit each by itself.')

    labels = [result.origin for result in done]
    mapped = put_on_lattice(tables, [result.structure for result in done], labels=labels)
    sizes = zip(done, mapped.pool.n_sites, mapped.pool.n_atoms)
    values = np.array([per_site(result.value, result.per, n_sites, n_atoms) for result, n_sites, n_atoms in sizes])
    has_value = np.array([result.state == 'done' for result in results], dtype=bool)
    skipped = {result.origin: result.problem for result in results if result.state != 'done'}
    return _Values(mapped, values, quantities[0] if done else Quantity(), labels, has_value, skipped)


def _from_numbers(tables: ClusterTables, structures: Structures, numbers: ArrayLike, quantity: Quantity) -> _Values:
    mapped = put_on_lattice(tables, structures)
    values = per_site(_check_values(numbers, len(mapped)), quantity.per, mapped.pool.n_sites, mapped.pool.n_atoms)
    labels = [str(index) for index in range(len(mapped))]
    for index, structure in enumerate(mapped.originals):
        labels[index] = structure.info.get(ID_KEY, labels[index])
    return _Values(mapped, values, quantity, labels, np.ones(len(mapped), dtype=bool), {})


def _resolve_quantity(quantity: Quantity | None, per: str | None) -> Quantity:
    """The quantity of given numbers: an energy per site, unless either argument says otherwise."""
    if not isinstance(quantity, Quantity | None):
        raise TypeError(f"quantity is {quantity!r}; give a Quantity, such as Quantity('volume', 'Å³').")
    quantity = quantity or Quantity()
    return replace(quantity, per=check_convention(per or quantity.per))


def _check_values(values: ArrayLike, length: int) -> Array:
    numbers = as_numbers(values, 'values')
    if numbers.shape != (length,):
        raise ValueError(f'values has shape {numbers.shape}, but there are {length} structures; give one value each.')
    bad = np.flatnonzero(~np.isfinite(numbers))
    if len(bad):
        raise ValueError(f'The values of structures {list_some(bad.tolist())} are NaN or infinite; leave those out.')
    return numbers
