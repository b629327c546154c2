"""Many structures, stored as cells and occupations."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from ase import Atoms

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled
from ce_design.lattice.lattice import Lattice, SiteGroup
from ce_design.lattice.supercells import build_supercell


@dataclass(frozen=True, eq=False, repr=False)
class StructurePool(Sequence):
    """A sequence of Atoms that takes one byte per site, and makes each Atoms on demand.

    A slice or an array of indices gives another pool, and ``+`` joins two. The structures are ideal ones, as icet
    takes them; :func:`to_real_atoms` gives the atoms to calculate.

    Attributes
    ----------
    lattice
        The parent lattice.
    hnfs
        The supercells, as Hermite normal forms of shape (number of cells, 3, 3).
    hnf_ids
        Each structure's supercell.
    occupations
        All structures' occupations, end to end.
    settings
        The arguments of the enumeration or sampling that made the pool; its structures are then all distinct.
    min_distance
        The minimum distances in Å that the structures were made to keep: empty for none, and None if that is not
        known.
    """

    lattice: Lattice
    hnfs: Array
    hnf_ids: Array
    occupations: Array
    settings: dict[str, Any] = field(default_factory=dict)
    min_distance: Mapping[Any, float] | None = None
    _built: dict[int, tuple[Array, Array]] = field(default_factory=dict, init=False)

    @classmethod
    def from_blocks(cls, lattice: Lattice, blocks: Iterable[tuple[Array, Array]]) -> StructurePool:
        """Build a pool from the structures of several supercells.

        Parameters
        ----------
        lattice
            The parent lattice.
        blocks
            Pairs of a Hermite normal form and its occupations, of shape (number of structures, number of sites).

        Returns
        -------
        StructurePool
            The structures of all blocks, in order.
        """
        blocks = [(hnf, rows) for hnf, rows in blocks if len(rows)]
        hnfs = np.array([hnf for hnf, _ in blocks], dtype=np.int64).reshape(-1, 3, 3)
        hnf_ids = np.repeat(np.arange(len(blocks)), [len(rows) for _, rows in blocks])
        occupations = np.concatenate([np.zeros(0, np.int8), *(rows.ravel() for _, rows in blocks)])
        return cls(lattice, hnfs, hnf_ids, occupations.astype(np.int8, copy=False))

    @classmethod
    def join(cls, pools: Sequence[StructurePool]) -> StructurePool:
        """Join pools.

        Parameters
        ----------
        pools
            One or more, on the same lattice.

        Returns
        -------
        StructurePool
            Their structures, in order.
        """
        firsts = np.cumsum([0, *(len(pool.hnfs) for pool in pools)])
        rules = [pool.min_distance for pool in pools if len(pool)]
        return cls(
            pools[0].lattice,
            np.concatenate([pool.hnfs for pool in pools]),
            np.concatenate([pool.hnf_ids + first for pool, first in zip(pools, firsts)]),
            np.concatenate([pool.occupations for pool in pools]),
            min_distance=rules[0] if rules and all(rule == rules[0] for rule in rules) else None,
        )

    def __len__(self) -> int:
        return len(self.hnf_ids)

    def __getitem__(self, index: Any) -> Any:
        if not isinstance(index, int | np.integer):
            return self.take(np.arange(len(self))[index])
        hnf_id = self.hnf_ids[index]
        if hnf_id not in self._built:
            self._built[hnf_id] = build_supercell(self.lattice, self.hnfs[hnf_id])
        cell, positions = self._built[hnf_id]
        occupation = self.occupation(index).reshape(-1, len(self.lattice))
        numbers = self.lattice.numbers[np.arange(len(self.lattice)), occupation].ravel()
        return Atoms(numbers=numbers, positions=positions, cell=cell, pbc=True)

    def __add__(self, other: Iterable[Atoms]) -> Sequence[Atoms]:
        if isinstance(other, StructurePool) and other.lattice.material_fingerprint == self.lattice.material_fingerprint:
            return StructurePool.join([self, other])
        return [*self, *other]

    def __radd__(self, other: Iterable[Atoms]) -> list[Atoms]:
        return [*other, *self]

    def __repr__(self) -> str:
        sizes = f' of {self.n_sites.min()} to {self.n_sites.max()} sites' if len(self) else ''
        return f'<StructurePool: {len(self):,} structures{sizes}>'

    @cached_property
    def n_sites(self) -> Array:
        """Each structure's number of sites, vacant ones included."""
        n_cells = self.hnfs.diagonal(axis1=1, axis2=2).prod(axis=1)
        return n_cells[self.hnf_ids] * len(self.lattice)

    @cached_property
    def starts(self) -> Array:
        """Where each structure begins in ``occupations``, and where the last ends."""
        return np.concatenate([[0], np.cumsum(self.n_sites)])

    @property
    def n_atoms(self) -> Array:
        """Each structure's number of real atoms."""
        per_occupation = self.lattice.n_atoms[..., None].astype(float)
        return self._total(per_occupation)[:, 0].astype(np.int64)

    def occupation(self, index: int | np.integer) -> Array:
        """Look up one structure's occupations.

        Parameters
        ----------
        index
            The structure's place in the pool.

        Returns
        -------
        numpy.ndarray
            For each site, which of its species it holds, counted in icet's order.
        """
        return self.occupations[self.starts[:-1][index] : self.starts[1:][index]]

    def take(self, indices: Array) -> StructurePool:
        """Pick some structures.

        Parameters
        ----------
        indices
            Their places in the pool.

        Returns
        -------
        StructurePool
            Those structures, in that order.
        """
        sizes = self.n_sites[indices]
        shifts = self.starts[indices] - (np.cumsum(sizes) - sizes)
        sites = np.repeat(shifts, sizes) + np.arange(sizes.sum())
        return replace(self, hnf_ids=self.hnf_ids[indices], occupations=self.occupations[sites], settings={})

    def _total(self, values: Array) -> Array:
        """Sum ``values[basis site, occupation]``, a vector, over the sites of each structure."""
        return _sum_over_sites(self.occupations, self.starts, values)

    def fractions(self, groups: Sequence[SiteGroup]) -> Array:
        """Compute each structure's site fractions.

        Parameters
        ----------
        groups
            Sublattices or classes of sites, such as ``lattice.active_sublattices``.

        Returns
        -------
        numpy.ndarray
            A row for each structure, with a column for each species of each group in turn.
        """
        columns = [(group, s) for group in groups for s in range(len(group.symbols))]
        values = np.zeros((*self.lattice.numbers.shape, len(columns)))
        for column, (group, occupation) in enumerate(columns):
            values[group.sites, occupation, column] = 1
        sizes = [len(group.sites) for group, _ in columns]
        return self._total(values) / np.outer(self.n_sites // len(self.lattice), sizes)


@compiled
def _sum_over_sites(occupations: Array, starts: Array, values: Array) -> Array:
    totals = np.zeros((len(starts) - 1, values.shape[2]))
    for index in range(len(totals)):
        for site in range(starts[index], starts[index + 1]):
            for k in range(values.shape[2]):
                totals[index, k] += values[site % len(values), occupations[site], k]
    return totals
