"""A minimum distance between chosen species, counted by the cluster-vector engine."""

from collections.abc import Mapping

import numpy as np
from ase.data import atomic_numbers
from ase.neighborlist import neighbor_list

from ce_design._support.arrays import Array
from ce_design._support.checks import check_positive
from ce_design.adapters.counting import Block, build_counter, count_pool
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.pool import StructurePool

# In Å, by pair of species; one species stands for a pair of its own kind.
MinDistance = Mapping[str | tuple[str, str], float]

MAX_DISTANCE = 30.0


class DistanceFilter:
    """Counts the pairs of atoms that lie closer than allowed, periodic images included."""

    def __init__(self, lattice: Lattice, min_distance: MinDistance | None) -> None:
        limits = _read_limits(lattice, {} if min_distance is None else min_distance)
        blocks = []
        if limits.any():
            first, second, offsets, distances = neighbor_list('ijSd', lattice.parent, limits.max())
            # Each pair appears from both ends; keep one.
            signs = (second - first) * 1024**3 + offsets @ 1024 ** np.arange(3)
            pairs = np.column_stack([first, 0 * offsets, second, offsets]).reshape(-1, 2, 4)
            kinds = np.column_stack([first, second, distances.round(6)])
            for start, end, distance in np.unique(kinds[signs > 0], axis=0):
                numbers = [lattice.numbers[int(b), : lattice.n_species[int(b)]] for b in (start, end)]
                clashes = distance < limits[np.ix_(*numbers)] - 1e-4
                if clashes.any():
                    members = pairs[(signs > 0) & np.all(kinds == (start, end, distance), axis=1)]
                    blocks.append(Block(members, clashes[..., None].astype(float), 0))
        self.is_active = bool(blocks)
        self.counter = build_counter(blocks, len(lattice), 1)
        self.local_counter = build_counter(blocks, len(lattice), 1, local=True)

    def count_clashes(self, pool: StructurePool) -> Array:
        """The number of pairs that are too close, in each structure."""
        return np.rint(count_pool(self.counter, pool)[:, 0] * pool.n_sites / len(pool.lattice)).astype(np.int64)

    def apply(self, pool: StructurePool) -> StructurePool:
        """The structures with no pair too close."""
        return pool.take(np.flatnonzero(self.count_clashes(pool) == 0)) if self.is_active else pool


def _read_limits(lattice: Lattice, min_distance: MinDistance) -> Array:
    if not isinstance(min_distance, Mapping):
        raise TypeError(f"min_distance is {min_distance!r}; give a dict such as {{('O', 'O'): 3.0}}.")
    limits = np.zeros((len(atomic_numbers), len(atomic_numbers)))
    for key, distance in min_distance.items():
        pair = (key, key) if isinstance(key, str) else tuple(key)
        if len(pair) != 2 or not set(pair) <= set(lattice.species):
            raise ValueError(f'min_distance names {key!r}; give one or two of {", ".join(lattice.species)}.')
        if check_positive(distance, f'The minimum distance of {key}') > MAX_DISTANCE:
            raise ValueError(f'The minimum distance of {key} is {distance}; give at most {MAX_DISTANCE:g} Å.')
        first, second = (atomic_numbers[symbol] for symbol in pair)
        limits[first, second] = limits[second, first] = distance
    return limits
