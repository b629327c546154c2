"""Changes of composition that keep a region's equalities, such as charge neutrality.

A *flip* turns one atom into another species of its group, and a *move* is a set of flips made at once.
"""

from itertools import combinations_with_replacement, permutations
from math import comb

import numpy as np

from ce_design._support.arrays import Array
from ce_design.compositions.region import CHARGE_TOLERANCE, Region

# A longer move would hardly ever be accepted.
MAX_FLIPS = 12
# The search for longer moves stops where it would go through more sets of flips than this.
MAX_COMBINATIONS = 300_000


def composition_moves(region: Region) -> Array:
    """The shortest sets of flips that reach every allowed composition.

    Returns the shape (number of moves, MAX_FLIPS, 2): for each flip the fraction that loses an atom and
    the one that gains it, padded with −1.
    """
    n_fractions = len(region.group_of_fraction)
    flips = np.array([pair for part in region.slices for pair in permutations(range(part.start, part.stop), 2)])
    one_atom = np.eye(n_fractions)
    count_changes = one_atom[flips[:, 1]] - one_atom[flips[:, 0]]
    equalities = [constraint.row for constraint in region.constraints if constraint.low == constraint.high]
    # What each flip does to each equality.
    effects = count_changes @ (np.reshape(equalities, (-1, n_fractions)) / region.sites_per_fraction(1)).T
    n_directions = np.linalg.matrix_rank(count_changes)
    if equalities:
        n_directions -= np.linalg.matrix_rank(effects, CHARGE_TOLERANCE)

    # Different flips can add up to the same change of the counts; one move is kept for each change.
    moves: dict[tuple[float, ...], Array] = {}
    for n_flips in range(1, MAX_FLIPS + 1):
        known = np.reshape(list(moves), (-1, n_fractions))
        n_reached = np.linalg.matrix_rank(known) if moves else 0
        if n_reached >= n_directions or comb(len(flips) + n_flips - 1, n_flips) > MAX_COMBINATIONS:
            break
        sets = np.array(list(combinations_with_replacement(range(len(flips)), n_flips)))
        keeps_equalities = np.all(np.abs(effects[sets].sum(axis=1)) < CHARGE_TOLERANCE, axis=1)
        sets = sets[keeps_equalities]
        changes = count_changes[sets].sum(axis=1)
        # Flips that undo each other, or that contain a shorter move, add nothing.
        undoes_itself = np.abs(changes).sum(axis=1) < 2 * n_flips
        contains_shorter = np.all((changes[:, None] - known) * known >= 0, axis=2).any(axis=1)
        is_new = ~undoes_itself & ~contains_shorter
        padding = np.full((MAX_FLIPS - n_flips, 2), -1)
        for chosen, change in zip(sets[is_new], changes[is_new]):
            moves[tuple(change)] = np.vstack([flips[chosen], padding])
    return np.array(list(moves.values()), dtype=np.int64).reshape(-1, MAX_FLIPS, 2)
