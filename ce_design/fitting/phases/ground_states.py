"""Which structures may be ground states, given the uncertainty of a fit."""

from math import ceil
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from ce_design._support.arrays import Array, read_only
from ce_design._support.checks import check_count, list_some
from ce_design._support.parallel import one_thread
from ce_design._support.progress import progress_bar
from ce_design._support.seeds import Seed, resolve_seed
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.structures import Structures
from ce_design.compositions.hull import HullFinder
from ce_design.domains.empirical import EmpiricalDomain
from ce_design.fitting.phases.hull import Competitors
from ce_design.lattice.equivalence import structure_ids

if TYPE_CHECKING:
    from ce_design.fitting.fit import Fit

# A pass over a large pool takes about as long for this many draws as for one.
DRAWS_PER_PASS = 20
# This many draws give a probability to within 0.025.
N_DRAWS = 400


class GroundStateDomain(EmpiricalDomain):
    """Candidates weighted by their posterior chance of lying on the convex hull.

    Each draw takes parameters from the fit's posterior and adds the noise σ to each candidate. The fit's own
    structures keep their calculated values.

    Parameters
    ----------
    fit
        A :class:`Fit` of energies.
    candidates
        The structures that may be ground states.
    n_samples
        The number of draws.
    random_seed
        An integer or a Generator for the draws.

    Attributes
    ----------
    probabilities
        Each candidate's chance of lying on the hull.
    """

    def __init__(self, fit: 'Fit', candidates: Structures, *, n_samples: int = N_DRAWS, random_seed: Seed = 0) -> None:
        competitors = Competitors.of_fit(fit, candidates)
        own = slice(competitors.n_known, None)
        self.probabilities = read_only(hull_chances(fit, competitors, n_samples, random_seed)[own])
        if not self.probabilities.any():
            raise ValueError('No candidate has a chance of lying on the hull, so it is settled; try larger candidates.')
        tables = get_cluster_tables(fit.cluster_space)
        self._average(tables, competitors.pool[own], competitors.vectors[own], self.probabilities)
        self.description = f'{np.count_nonzero(self.probabilities):,} possible ground states, weighted by their chances'


def hull_chances(fit: 'Fit', competitors: Competitors, n_samples: int, random_seed: Seed) -> Array:
    """The share of posterior draws in which each competitor lies on the hull."""
    if not np.isfinite(fit.sigma):
        raise ValueError('The fit has too few structures to know its noise; calculate a first batch of 10 or more.')
    check_count(n_samples, 'n_samples')
    rng = np.random.default_rng(resolve_seed(random_seed))
    draws = fit.sample_parameters(n_samples, rng)
    n_on_hull = np.zeros(len(competitors.pool))
    with one_thread(), progress_bar('Sampling hulls', n_samples) as bar:
        for some_draws in np.array_split(draws, ceil(n_samples / DRAWS_PER_PASS)):
            for energies in some_draws @ competitors.vectors.T:
                energies += fit.sigma * rng.standard_normal(len(energies))
                n_on_hull += competitors.finder.heights(competitors.best_known(energies)) == 0
                bar.update()
    return n_on_hull / n_samples


def list_ground_states(fit: 'Fit', candidates: Structures) -> pd.DataFrame:
    """The table that :meth:`Fit.ground_states` describes."""
    competitors = Competitors.of_fit(fit, candidates)
    predicted = competitors.vectors @ fit.parameters
    is_calculated = competitors.is_calculated

    # The model is judged among the calculated structures alone: a candidate that beats them is a prediction.
    among_calculated = HullFinder(competitors.fractions[is_calculated])
    on_calculated_hull = np.zeros(len(predicted), dtype=bool)
    on_calculated_hull[is_calculated] = among_calculated.heights(competitors.calculated[is_calculated]) == 0
    model_heights = competitors.finder.heights(predicted)
    on_full_hull = (model_heights == 0) | (competitors.finder.heights(competitors.best_known(predicted)) == 0)
    model_heights[is_calculated] = among_calculated.heights(predicted[is_calculated])

    cases = {
        'kept': on_calculated_hull & (model_heights == 0),
        'lost': on_calculated_hull,
        'invented': is_calculated & (model_heights == 0),
        'predicted': ~is_calculated & on_full_hull,
    }
    status = np.select(list(cases.values()), list(cases), default='')
    listed = np.flatnonzero((status != '') & (competitors.firsts == np.arange(len(status))))
    pool = competitors.pool[listed]
    chances = hull_chances(fit, competitors, N_DRAWS, 0) if np.isfinite(fit.sigma) else np.full(len(status), np.nan)
    table = pd.DataFrame({
        'id': structure_ids(pool),
        'formula': [pool.lattice.formula(structure) for structure in pool],
        **dict(zip(competitors.species, competitors.fractions[listed].T)),
        'energy': competitors.best_known(predicted)[listed],
        'probability': chances[listed],
        'status': status[listed],
        'predicted_height': model_heights[listed],
        'candidate': _candidate_indices(competitors)[listed],
    })  # fmt: skip
    table = table.sort_values([*competitors.species[::-1], 'energy'], ignore_index=True)
    table.attrs['verdict'] = _verdict(table)
    return table


def _candidate_indices(competitors: Competitors) -> Array:
    """For each first structure of its kind, the index of an equivalent candidate, or −1."""
    indices = np.full(len(competitors.pool), -1)
    firsts, places = np.unique(competitors.firsts[competitors.n_known :], return_index=True)
    indices[firsts] = places
    return indices


def _verdict(table: pd.DataFrame) -> str:
    faults = []
    for status, verb in (('lost', 'loses'), ('invented', 'invents')):
        rows = table[table['status'] == status]
        if len(rows):
            faults.append(f'{verb} {list_some([f"{row.formula} ({row.id})" for row in rows.itertuples()])}')
    if not faults:
        return 'The model reproduces the calculated hull.'
    return f'The model does not reproduce the calculated hull: it {", and ".join(faults)}.'
