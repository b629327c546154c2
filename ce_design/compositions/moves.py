"""Changes of composition that keep a region's equalities, such as charge neutrality."""

from itertools import combinations_with_replacement, permutations
from math import comb

import numpy as np

from ce_design._support.arrays import Array
from ce_design.compositions.region import Region

MAX_FLIPS = 12
MAX_COMBINATIONS = 300_000


def composition_moves(region: Region) -> Array:
    """The shortest sets of flips that reach every allowed composition.

    Returns the shape (number of moves, MAX_FLIPS, 2): for each flip the fraction that loses an atom and
    the one that gains it, padded with −1.
    """
    n_fractions = len(region.group_of_fraction)
    flips = np.array([pair for part in region.slices for pair in permutations(range(part.start, part.stop), 2)])
    changes = np.eye(n_fractions)[flips[:, 1]] - np.eye(n_fractions)[flips[:, 0]]
    exact = [c.row / region.sites_per_fraction(1) for c in region.constraints if c.low == c.high]
    effects = changes @ np.reshape(exact, (-1, n_fractions)).T
    n_free = np.linalg.matrix_rank(changes) - (np.linalg.matrix_rank(effects, 1e-9) if exact else 0)

    moves: dict[bytes, Array] = {}
    reached = np.zeros((1, n_fractions))
    for n_flips in range(1, MAX_FLIPS + 1):
        if np.linalg.matrix_rank(reached) >= n_free or comb(len(flips) + n_flips - 1, n_flips) > MAX_COMBINATIONS:
            break
        sets = np.array(list(combinations_with_replacement(range(len(flips)), n_flips)))
        sets = sets[np.all(np.abs(effects[sets].sum(axis=1)) < 1e-9, axis=1)]
        net = changes[sets].sum(axis=1)
        # Flips that undo each other, or that shorter moves already combine to, add nothing.
        shorter = np.any(np.all((net[:, None] - reached[1:]) * reached[1:] >= 0, axis=2), axis=1)
        useful = (np.abs(net).sum(axis=1) == 2 * n_flips) & ~shorter
        for chosen, change in zip(sets[useful], net[useful]):
            moves[change.tobytes()] = np.vstack([flips[chosen], np.full((MAX_FLIPS - n_flips, 2), -1)])
        reached = np.vstack([reached, np.unique(net[useful], axis=0)])
    return np.array(list(moves.values()), dtype=np.int64).reshape(-1, MAX_FLIPS, 2)
