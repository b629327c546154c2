"""Which structures may be ground states, given the uncertainty of a fit."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from ce_design._support.arrays import Array, read_only
from ce_design._support.checks import check_count, list_some
from ce_design._support.parallel import one_thread
from ce_design._support.progress import progress_bar
from ce_design._support.seeds import Seed, resolve_seed
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.structures import Structures
from ce_design.compositions.hull import ON_HULL, HullFinder
from ce_design.domains.empirical import EmpiricalDomain
from ce_design.fitting.phases.hull import Competitors
from ce_design.lattice.equivalence import structure_ids
lazy from ce_design.fitting.fitted import Fit  # which imports this module

# This many draws give a probability with a standard error of at most 0.025.
N_DRAWS = 400
# The first draws see all candidates, and measure each one's height above the hull. The rest see only contenders.
N_SCREENING_DRAWS = 30
# A structure whose mean height is more standard deviations than this reaches the hull once in 300,000 draws.
CONTENDER_DEVIATIONS = 4.5
# Real errors have heavier tails than the draws, so this many of the nearest candidates always stay contenders.
LEAST_CONTENDERS = 50
# A pass over a large pool takes about as long for this many draws as for one.
DRAWS_PER_PASS = 15


class Chances(NamedTuple):
    """How near each competitor comes to the hull, over draws from the posterior."""

    probabilities: Array  # the share of draws in which it lies on the hull
    remoteness: Array  # its mean height above the hull, in standard deviations


class GroundStateDomain(EmpiricalDomain):
    """The candidates that may be ground states and are not yet calculated, weighted by their chances.

    A designer with this domain aims at the convex hull: ``select`` starts with the likeliest ground states, and
    ``generate`` seeks them in its cells. Calculated structures have no weight, as their energies are known. Only
    where no other candidate has a chance does the domain consist of the calculated ground states.

    Parameters
    ----------
    fit
        A :class:`Fit` of energies.
    candidates
        The structures that may be ground states. ``generate`` needs none.
    n_samples
        The number of draws. Each takes parameters from the fit's posterior and adds the noise σ to each candidate.
        The fit's own structures keep their calculated values.
    random_seed
        An integer or a Generator for the draws.

    Attributes
    ----------
    fit
        As given.
    probabilities
        Each candidate's chance of lying on the hull.
    contenders, contender_probabilities
        The distinct uncalculated candidates that come nearest to the hull, the likeliest first, and their chances.

    Examples
    --------
    >>> import ce_design as cd
    >>> from ase.build import bulk
    >>> from ase.calculators.emt import EMT
    >>> from icet import ClusterSpace
    >>> cs = ClusterSpace(bulk('Ag', a=4.0), [6.0, 4.5], ['Ag', 'Pd'])
    >>> known = cd.enumerate_candidates(cs, 4)
    >>> fit = cd.fit_cluster_expansion(cs, known, [EMT().get_potential_energy(s) for s in known], per='cell')
    >>> candidates = cd.enumerate_candidates(cs, 6)
    >>> domain = cd.GroundStateDomain(fit, candidates)
    >>> design = cd.TrainingSetDesigner(cs, candidates, domain=domain, base_structures=known).select(4)
    >>> domain.contenders[0] in design.structures
    True
    """

    def __init__(
        self, fit: Fit, candidates: Structures = (), *, n_samples: int = N_DRAWS, random_seed: Seed = 0
    ) -> None:
        competitors = Competitors.of_fit(fit, candidates)
        probabilities, remoteness = hull_chances(fit, competitors, n_samples, random_seed)
        is_open = competitors.is_first & ~competitors.is_calculated
        ranking = np.lexsort([remoteness, -probabilities])
        n_near = np.sum(is_open & ((probabilities > 0) | (remoteness < CONTENDER_DEVIATIONS)))
        contenders = ranking[is_open[ranking]][: max(n_near, LEAST_CONTENDERS)]
        self.fit = fit
        self.probabilities = read_only(probabilities[competitors.n_known :])
        self.contenders = competitors.pool.take(contenders)
        self.contender_probabilities = read_only(probabilities[contenders])

        is_settled = not probabilities[contenders].any()
        members = np.flatnonzero((probabilities > 0) & (competitors.is_first if is_settled else is_open))
        tables = get_cluster_tables(fit.cluster_space)
        self._average(tables, competitors.pool.take(members), competitors.vectors[members], probabilities[members])
        if is_settled:
            self.description = f'{len(members):,} calculated ground states, which no candidate is likely to beat'
        else:
            self.description = f'{len(members):,} possible ground states, weighted by their chances'


def hull_chances(fit: Fit, competitors: Competitors, n_samples: int, random_seed: Seed) -> Chances:
    """Sample the hull. Equivalent structures get the same results."""
    rng = np.random.default_rng(resolve_seed(random_seed))
    draws = fit.sample_parameters(check_count(n_samples, 'n_samples'), rng)
    n_screening = min(n_samples, N_SCREENING_DRAWS)
    n_on_hull = np.zeros(len(competitors.pool))
    total = np.zeros(len(competitors.pool))
    total_of_squares = np.zeros(len(competitors.pool))
    with one_thread(), progress_bar('Sampling hulls', n_samples) as bar:
        for heights in _draw_heights(competitors, draws[:n_screening], fit.sigma, rng):
            n_on_hull += heights == 0
            total += heights
            total_of_squares += heights**2
            bar.update()
        means = total / n_screening
        variances = np.maximum(total_of_squares / n_screening - means**2, max(fit.sigma, ON_HULL) ** 2)
        remoteness = means / np.sqrt(variances)

        is_near = (n_on_hull > 0) | (remoteness < CONTENDER_DEVIATIONS) | competitors.is_calculated
        near = np.flatnonzero(is_near & competitors.is_first)
        for heights in _draw_heights(competitors.take(near), draws[n_screening:], fit.sigma, rng):
            n_on_hull[near] += heights == 0
            bar.update()
    return Chances(n_on_hull[competitors.firsts] / n_samples, remoteness)


def _draw_heights(competitors: Competitors, draws: Array, sigma: float, rng: np.random.Generator) -> Iterator[Array]:
    """For each draw of the parameters, the heights above its hull."""
    for start in range(0, len(draws), DRAWS_PER_PASS):
        for energies in draws[start : start + DRAWS_PER_PASS] @ competitors.vectors.T:
            energies += sigma * rng.standard_normal(len(energies))
            yield competitors.finder.heights(competitors.best_known(energies))


def list_ground_states(fit: Fit, candidates: Structures) -> pd.DataFrame:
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
    listed = np.flatnonzero((status != '') & competitors.is_first)
    pool = competitors.pool[listed]
    chances = np.full(len(status), np.nan)
    if np.isfinite(fit.sigma):
        chances = hull_chances(fit, competitors, N_DRAWS, random_seed=0).probabilities
    table = pd.DataFrame({
        'id': structure_ids(pool),
        'formula': [pool.lattice.formula(structure) for structure in pool],
        **dict(zip(competitors.species, competitors.fractions[listed].T)),
        'energy': competitors.best_known(predicted)[listed],
        'deviation': np.where(is_calculated[listed], 0, fit.predict(pool)[1]),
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
