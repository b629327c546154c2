"""Which new values the fit to the earlier ones finds impossible, and why."""

from typing import NamedTuple

import numpy as np
from ase import units
from icet import ClusterSpace

from ce_design._support.arrays import Array
from ce_design.campaign.properties import TrainingData
from ce_design.fitting.fit import fit_cluster_expansion

# So few values already show another unit or another code's totals, which lie eV away.
LEAST_TO_COMPARE = 4
# Fewer values than this say little of their noise and their range, so IMPOSSIBLE_ENERGY and IMPOSSIBLE_SHARE
# are then widened by EARLY_FACTOR.
LEAST_TO_JUDGE = 10
EARLY_FACTOR = 5

# A value is impossible if it misses its prediction by more than all three of these: a number of standard
# deviations, a multiple of the range that ordering gives the earlier values, and for energies an amount in eV per
# site. Errors have heavy tails, and a new ground state can lie well outside both of the first two alone.
# benchmarks/screening.py measures the false alarms.
IMPOSSIBLE_DEVIATIONS = 8.0
IMPOSSIBLE_RANGES = 1.0
IMPOSSIBLE_ENERGY = 0.15
# For other properties the last is this share of the largest earlier value, by magnitude.
IMPOSSIBLE_SHARE = 0.1

# When most of a batch is impossible, so is the rest of it beyond this many standard deviations.
SUSPECT_DEVIATIONS = 3.0

# A slip is named as the cause if undoing it removes all but this share of the miss.
EXPLAINED_SHARE = 0.1
# The units that an energy may have been given in by mistake, each in eV.
ENERGY_UNITS = {'meV': 1e-3, 'Ry': units.Rydberg, 'Ha': units.Hartree, 'kJ/mol': units.kJ / units.mol}


class Misses(NamedTuple):
    """New values less their predictions, the standard deviations of those, and the least impossible miss."""

    misses: Array
    deviations: Array
    limits: Array

    @property
    def is_impossible(self) -> Array:
        """Which values cannot be right."""
        is_beyond = np.abs(self.misses) > self.limits
        if 2 * is_beyond.sum() > len(is_beyond):
            return is_beyond | (np.abs(self.misses) > SUSPECT_DEVIATIONS * self.deviations)
        return is_beyond


def measure_misses(cluster_space: ClusterSpace, old: TrainingData, new: TrainingData) -> Misses | None:
    """Predict the new values from the old ones. ``None`` if those are too few."""
    if len(old.values) < LEAST_TO_COMPARE or not len(new.values):
        return None
    fit = fit_cluster_expansion(cluster_space, old.pool, old.values, learn_prior=False, min_distance={})
    if not np.isfinite(fit.sigma):
        return None
    predictions, deviations = fit.predict(new.pool)

    # What ordering gives the earlier values is what a plane over the compositions leaves of them.
    fractions = old.pool.fractions(old.pool.lattice.active_sublattices)
    ordering = old.values - fractions @ np.linalg.lstsq(fractions, old.values, rcond=None)[0]
    is_energy = old.quantity.unit == 'eV'
    floor = IMPOSSIBLE_ENERGY if is_energy else IMPOSSIBLE_SHARE * np.abs(old.values).max()
    if len(old.values) < LEAST_TO_JUDGE:
        floor *= EARLY_FACTOR
    limits = np.maximum(IMPOSSIBLE_DEVIATIONS * deviations, max(IMPOSSIBLE_RANGES * np.ptp(ordering), floor))
    return Misses(new.values - predictions, deviations, limits)


def find_impossible(cluster_space: ClusterSpace, old: TrainingData, new: TrainingData) -> dict[str, str]:
    """The diagnosis of each impossible new value, by id."""
    measured = measure_misses(cluster_space, old, new)
    if measured is None:
        return {}
    diagnoses = {}
    for index in np.flatnonzero(measured.is_impossible).tolist():
        miss = measured.misses[index]
        diagnoses[new.records[index].id] = (
            f'its {new.quantity.name} is {new.quantity.format(abs(miss))} {"above" if miss > 0 else "below"} what '
            f'the other results predict, {_guess_cause(new, index, miss)}; import a corrected value, or `accept` it'
        )
    return diagnoses


def _guess_cause(data: TrainingData, index: int, miss: float) -> str:
    """The slip of unit or normalisation that would explain a miss, as a clause for the diagnosis."""
    value = data.values[index]
    predicted = value - miss
    n_sites = data.pool.n_sites[index]
    slips = {'as if it were the total of its cell': 1 / n_sites, 'as if it were per site or atom already': n_sites}
    if data.quantity.unit == 'eV':
        slips |= {f'as if it were in {unit}': factor for unit, factor in ENERGY_UNITS.items()}
    left = {cause: abs(value * factor - predicted) for cause, factor in slips.items()}
    best = min(left, key=left.__getitem__)
    if left[best] < EXPLAINED_SHARE * min(abs(miss), abs(predicted)):
        return best
    return 'as with other pseudopotentials, settings or reference energies'
