"""Minimum distances between species, and the pairs of atoms that break them."""

from collections.abc import Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np
from ase.neighborlist import neighbor_list

from ce_design._support.arrays import Array
from ce_design._support.checks import check_positive
from ce_design.adapters.counting import Block, Counter, build_counter, count_pool
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.supercells import locate_points

# In Å, by pair of species; one species stands for a pair of its own kind.
type MinDistance = Mapping[str | tuple[str, str], float]

# In Å. The number of pairs to check grows with the cube of the distance.
MAX_DISTANCE = 30.0
# In Å. A pair that lies at the minimum distance, up to rounding, keeps it.
DISTANCE_TOLERANCE = 1e-4


class Contacts(NamedTuple):
    """The pairs of a supercell's sites that can be too close, each seen from both ends."""

    starts: Array  # the pairs of basis site b are starts[b] to starts[b + 1]
    partners: Array  # partners[cell, pair] is the site at the other end
    clashes: Array  # clashes[pair, own occupation, partner's occupation] says whether they are too close


class SitePairs(NamedTuple):
    """Pairs of sites of the infinite lattice, each seen from both ends, in the order of ``first``."""

    first: Array  # the basis site at this end
    second: Array  # the basis site and the cell (x, y, z) at the other end
    distances: Array

    def select(self, chosen: Array) -> SitePairs:
        """The pairs that a mask marks."""
        return SitePairs(self.first[chosen], self.second[chosen], self.distances[chosen])


class DistanceFilter:
    """Finds the pairs of atoms that lie closer than allowed, periodic images included.

    Attributes
    ----------
    is_active
        Whether any occupation of the lattice breaks the rule.
    limits
        The least distance in Å for each pair of the lattice's ``species``.
    """

    def __init__(self, lattice: Lattice, min_distance: MinDistance | None) -> None:
        self._lattice = lattice
        self.limits = _read_limits(lattice, {} if min_distance is None else min_distance)
        pairs = list_site_pairs(lattice, self.limits.max())
        species = species_indices(lattice)
        own = species[pairs.first][:, :, None]
        other = species[pairs.second[:, 0]][:, None, :]
        clashes = pairs.distances[:, None, None] < self.limits[own, other] - DISTANCE_TOLERANCE
        clashes &= (own >= 0) & (other >= 0)
        can_clash = np.asarray(clashes.any(axis=(1, 2)))
        self._pairs = pairs.select(can_clash)
        self._clashes = clashes[can_clash]
        self.is_active = bool(can_clash.any())
        self._refuse_fixed_clashes()

    @cached_property
    def counter(self) -> Counter:
        """The tables that count the clashes of whole structures."""
        return build_counter(self._blocks, len(self._lattice), 1)

    @cached_property
    def local_counter(self) -> Counter:
        """The tables that count the clashes of one site."""
        return build_counter(self._blocks, len(self._lattice), 1, local=True)

    @property
    def description(self) -> str:
        """The rule in a few words, such as ``N–O, O–O ≥ 3 Å``; empty if it forbids nothing."""
        if not self.is_active:
            return ''
        species = self._lattice.species
        pairs_at: dict[float, list[str]] = {}
        for first, second in np.argwhere(np.triu(self.limits)):
            pairs_at.setdefault(self.limits[first, second], []).append(f'{species[first]}–{species[second]}')
        return '; '.join(f'{", ".join(pairs)} ≥ {distance:.3g} Å' for distance, pairs in pairs_at.items())

    def can_clash(self, site: int, occupation: int) -> bool:
        """Whether this occupation of a basis site can be too close to anything."""
        return bool(self._clashes[self._pairs.first == site, occupation].any())

    def contacts(self, hnf: Array) -> Contacts:
        """The pairs that can clash in one supercell."""
        n_basis = len(self._lattice)
        starts = np.searchsorted(self._pairs.first, np.arange(n_basis + 1))
        return Contacts(starts, locate_points(hnf, self._pairs.second, n_basis), self._clashes)

    def count_clashes(self, pool: StructurePool) -> Array:
        """The number of pairs that are too close, in each structure."""
        if not self.is_active:
            return np.zeros(len(pool), dtype=np.int64)
        n_cells = pool.n_sites // len(self._lattice)
        return np.rint(count_pool(self.counter, pool)[:, 0] * n_cells).astype(np.int64)

    @cached_property
    def _blocks(self) -> list[Block]:
        """The pairs, each once, grouped by their two basis sites and by what clashes on them."""
        members: dict[tuple[int, int, bytes], list[int]] = {}
        for index, (first, second) in enumerate(zip(self._pairs.first.tolist(), self._pairs.second.tolist())):
            if second > [first, 0, 0, 0]:
                members.setdefault((first, second[0], self._clashes[index].tobytes()), []).append(index)
        blocks = []
        n_species = self._lattice.n_species
        for (first, second, _), indices in members.items():
            clusters = np.zeros((len(indices), 2, 4), dtype=np.int64)
            clusters[:, 0, 0] = first
            clusters[:, 1] = self._pairs.second[indices]
            table = self._clashes[indices[0], : n_species[first], : n_species[second]]
            blocks.append(Block(clusters, table[..., None].astype(float), 0))
        return blocks

    def _refuse_fixed_clashes(self) -> None:
        is_fixed = self._lattice.n_species == 1
        fixed = self._pairs.select(is_fixed[self._pairs.first] & is_fixed[self._pairs.second[:, 0]])
        if len(fixed.first):
            raise ValueError(
                f'No structure keeps `min_distance` ({self.description}), because atoms on sites that cannot '
                f'change lie {fixed.distances.min():.3f} Å apart; lower it.'
            )


def list_site_pairs(lattice: Lattice, reach: float) -> SitePairs:
    """All pairs of sites less than ``reach`` Å apart."""
    if reach == 0:
        return SitePairs(np.zeros(0, dtype=np.int64), np.zeros((0, 4), dtype=np.int64), np.zeros(0))
    first, second, cells, distances = neighbor_list('ijSd', lattice.parent, reach)
    return SitePairs(first, np.column_stack([second, cells]).astype(np.int64), distances)


def species_indices(lattice: Lattice) -> Array:
    """The index among the lattice's species of each occupation of each basis site, padded with −1."""
    indices = np.full(lattice.numbers.shape, -1)
    for row, symbols in zip(indices, lattice.symbols):
        row[: len(symbols)] = [lattice.species.index(symbol) for symbol in symbols]
    return indices


def _read_limits(lattice: Lattice, min_distance: MinDistance) -> Array:
    if not isinstance(min_distance, Mapping):
        raise TypeError(f"`min_distance` is {min_distance!r}; give a dict such as {{('O', 'O'): 3.0}}.")
    limits = np.zeros((len(lattice.species), len(lattice.species)))
    for key, distance in min_distance.items():
        pair = key if isinstance(key, tuple) else (key, key)
        if len(pair) != 2 or not set(pair) <= set(lattice.species):
            raise ValueError(f'`min_distance` names {key!r}; give one or two of {", ".join(lattice.species)}.')
        if check_positive(distance, f'The minimum distance of {key}') > MAX_DISTANCE:
            raise ValueError(f'The minimum distance of {key} is {distance}; give at most {MAX_DISTANCE:g} Å.')
        first, second = (lattice.species.index(symbol) for symbol in pair)
        limits[first, second] = limits[second, first] = max(distance, limits[first, second])
    return limits
