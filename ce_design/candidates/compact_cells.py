"""Supercells as users give them: as Atoms, or as sizes for which a compact cell is proposed."""

from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
from ase import Atoms

from ce_design._support.arrays import Array
from ce_design._support.checks import check_count
from ce_design._support.compilation import compiled
from ce_design.adapters.cluster_tables import ClusterTables
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.supercells import cell_index, distinct_hnfs, hermite_normal_form, locate_points
from ce_design.mapping.structures import map_structures

Supercells: TypeAlias = Atoms | int | Iterable[Atoms | int]

MAX_SITES = 5000
MAX_PROPOSED_SIZE = 1000


def read_supercell(lattice: Lattice, supercell: Atoms, name: str = 'supercell') -> Array:
    """The Hermite normal form of a supercell, whose species do not matter."""
    if not isinstance(supercell, Atoms):
        raise TypeError(f'{name} is a {type(supercell).__name__}; give ASE Atoms, such as parent.repeat(3).')
    if len(supercell) > MAX_SITES:
        raise ValueError(f'{name} has {len(supercell):,} sites; give a cell of at most {MAX_SITES:,}.')
    matrix = supercell.cell.array @ np.linalg.inv(lattice.cell)
    size = abs(round(np.linalg.det(matrix)))
    if np.abs((matrix - matrix.round()) @ lattice.cell).max() < 1e-2 and 0 < size * len(lattice) <= MAX_SITES:
        return hermite_normal_form(matrix.round().astype(np.int64))
    pool, _, causes = map_structures(lattice, [supercell])
    if causes:
        raise ValueError(f'{name} is no supercell of the lattice: {causes[0]}. Repeat the parent cell to make one.')
    return pool.hnfs[pool.hnf_ids[0]]


def resolve_supercells(tables: ClusterTables, supercells: Supercells, n_shapes: int, *, alias_free: bool) -> Array:
    """The distinct forms of the given cells, with up to ``n_shapes`` proposed for each given size."""
    hnfs = []
    single = isinstance(supercells, Atoms) or not isinstance(supercells, Iterable)
    for index, entry in enumerate([supercells] if single else supercells):  # type: ignore[arg-type]
        if isinstance(entry, Atoms):
            hnfs.append(read_supercell(tables.lattice, entry, f'Supercell {index}'))
        else:
            size = check_count(entry, 'A supercell size')
            proposed = propose_hnfs(tables, size) if alias_free else compact_hnfs(tables.lattice, size)
            hnfs += list(proposed[:n_shapes])
    if not hnfs:
        raise ValueError('supercells is empty; give cells as Atoms, or sizes in primitive cells.')
    return np.unique(hnfs, axis=0)


def propose_hnfs(tables: ClusterTables, size: int) -> Array:
    """Compact cells of this size that alias no pairs or, if there are none, those that alias fewest first."""
    compact = compact_hnfs(tables.lattice, size)[:40]
    aliases = np.array([_count_aliases(tables, hnf) for hnf in compact])
    # Where all cells alias, they do so differently, and only several together tell the orbits apart.
    return compact[aliases == 0] if aliases.min() == 0 else compact[np.argsort(aliases, kind='stable')]


def compact_hnfs(lattice: Lattice, size: int) -> Array:
    """The distinct cells of this size, the most compact first."""
    if size > MAX_PROPOSED_SIZE or size * len(lattice) > MAX_SITES:
        raise ValueError(
            f'A supercell size is {size}; give at most {MAX_PROPOSED_SIZE} primitive cells and {MAX_SITES:,} sites.'
        )
    hnfs = distinct_hnfs(lattice, size)[0]
    if not len(hnfs):
        raise ValueError(f'A supercell size is {size}, but the parent has vacuum on all sides; give the size 1.')
    radius = 1.5 * (size * abs(np.linalg.det(lattice.cell))) ** (1 / 3)
    if not lattice.periodic.all():
        radius = 1.5 * size ** (1 / max(lattice.periodic.sum(), 1)) * np.linalg.norm(lattice.cell[lattice.periodic])
    reach = np.ceil(radius * np.linalg.norm(np.linalg.inv(lattice.cell), axis=0)).astype(int) * lattice.periodic
    offsets = np.indices(2 * reach + 1).reshape(3, -1).T - reach
    lengths = np.linalg.norm(offsets @ lattice.cell, axis=1)
    order = np.argsort(lengths, kind='stable')[1:]
    crowding = _crowding(hnfs, offsets[order], lengths[order] / radius)
    return hnfs[np.argsort(crowding.round(9), kind='stable')]


def _count_aliases(tables: ClusterTables, hnf: Array) -> int:
    """How many pairs wrap onto one site, or onto a pair of another orbit."""
    n_basis = len(tables.lattice)
    orbits_of: dict[tuple[int, int], set[int]] = {}
    for terms in tables.terms:
        if terms.clusters.shape[1] == 2:
            for start, end in (terms.clusters.transpose(1, 0, 2), terms.clusters.transpose(1, 0, 2)[::-1]):
                reached = locate_points(hnf, end - start * [0, 1, 1, 1], n_basis)[0]
                for pair in zip(start[:, 0].tolist(), reached.tolist()):
                    orbits_of.setdefault(pair, set()).add(terms.columns[0])
    return sum(len(orbits) - (start != end) for (start, end), orbits in orbits_of.items())


@compiled
def _crowding(hnfs: Array, offsets: Array, lengths: Array) -> Array:
    """A repulsion between a site and its twelve nearest images, which is least for compact cells."""
    crowding = np.zeros(len(hnfs))
    for index in range(len(hnfs)):
        n_images = 0
        for k in range(len(offsets)):
            if cell_index(hnfs[index], offsets[k, 0], offsets[k, 1], offsets[k, 2]) == 0:
                crowding[index] += lengths[k] ** -8
                n_images += 1
                if n_images == 12:
                    break
    return crowding
