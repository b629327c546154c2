"""The moves of a walk: swaps of two atoms, and changes of composition within a region's limits."""

from typing import NamedTuple

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled

# The columns of a flip, which changes one site. A fraction is one species of one group of sites.
FLIP_COLUMNS = 5
SITE, OLD, NEW, OLD_FRACTION, NEW_FRACTION = range(FLIP_COLUMNS)


class MoveRules(NamedTuple):
    """The moves that a supercell allows."""

    active_sites: Array  # group by group
    group_starts: Array  # per fraction: where its group starts in active_sites
    group_sizes: Array  # per fraction: the number of sites in its group
    first_fraction: Array  # per site: the first fraction of its group
    changes: Array  # from composition_moves
    change_share: float  # the share of moves that change the composition
    limits: Array  # limits on the numbers of atoms: lows ≤ limits @ counts ≤ highs
    lows: Array
    highs: Array


@compiled
def count_atoms(rules: MoveRules, occupation: Array) -> Array:
    """The number of atoms of each fraction."""
    counts = np.zeros(len(rules.group_sizes), dtype=np.int64)
    for site in rules.active_sites:
        counts[rules.first_fraction[site] + occupation[site]] += 1
    return counts


@compiled
def propose_move(rules: MoveRules, occupation: Array, counts: Array, rng: np.random.Generator, flips: Array) -> int:
    """Write a random move into the first rows of ``flips``. Returns how many, or 0 if it is not allowed."""
    if len(rules.changes) == 0 or rng.random() >= rules.change_share:
        return _propose_swap(rules, occupation, counts, rng, flips)
    n_flips = _propose_change(rules, occupation, counts, rng, flips)
    return n_flips if _keeps_limits(rules, counts, flips[:n_flips]) else 0


@compiled
def make_move(flips: Array, occupation: Array, counts: Array) -> None:
    """Apply flips to an occupation and its numbers of atoms."""
    for k in range(len(flips)):
        occupation[flips[k, SITE]] = flips[k, NEW]
        counts[flips[k, OLD_FRACTION]] -= 1
        counts[flips[k, NEW_FRACTION]] += 1


@compiled
def _propose_swap(rules: MoveRules, occupation: Array, counts: Array, rng: np.random.Generator, flips: Array) -> int:
    site = rules.active_sites[int(rng.random() * len(rules.active_sites))]
    fraction = rules.first_fraction[site] + occupation[site]
    if counts[fraction] == rules.group_sizes[fraction]:
        return 0
    other = site
    while occupation[other] == occupation[site]:
        other = _draw_site(rules, fraction, rng)
    _write_flip(flips, 0, site, rules.first_fraction[site], occupation[site], occupation[other])
    _write_flip(flips, 1, other, rules.first_fraction[site], occupation[other], occupation[site])
    return 2


@compiled
def _propose_change(rules: MoveRules, occupation: Array, counts: Array, rng: np.random.Generator, flips: Array) -> int:
    change = rules.changes[int(rng.random() * len(rules.changes))]
    for k in range(len(change)):
        losing, gaining = change[k, 0], change[k, 1]
        if losing < 0:
            return k
        if counts[losing] == 0:
            return 0
        site = _draw_site(rules, losing, rng)
        first_fraction = rules.first_fraction[site]
        while first_fraction + occupation[site] != losing:
            site = _draw_site(rules, losing, rng)
        for earlier in range(k):
            if flips[earlier, SITE] == site:
                return 0
        _write_flip(flips, k, site, first_fraction, occupation[site], gaining - first_fraction)
    return len(change)


@compiled
def _draw_site(rules: MoveRules, fraction: int, rng: np.random.Generator) -> int:
    """A random site of a fraction's group. ``rng.integers`` would take several times as long."""
    return rules.active_sites[rules.group_starts[fraction] + int(rng.random() * rules.group_sizes[fraction])]


@compiled
def _write_flip(flips: Array, k: int, site: int, first_fraction: int, old: int, new: int) -> None:
    flips[k, SITE] = site
    flips[k, OLD] = old
    flips[k, NEW] = new
    flips[k, OLD_FRACTION] = first_fraction + old
    flips[k, NEW_FRACTION] = first_fraction + new


@compiled
def _keeps_limits(rules: MoveRules, counts: Array, flips: Array) -> bool:
    limits = rules.limits
    for limit in range(len(limits)):
        total = 0.0
        for fraction in range(len(counts)):
            total += limits[limit, fraction] * counts[fraction]
        for k in range(len(flips)):
            total += limits[limit, flips[k, NEW_FRACTION]] - limits[limit, flips[k, OLD_FRACTION]]
        if not rules.lows[limit] <= total <= rules.highs[limit]:
            return False
    return True
