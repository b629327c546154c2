"""Supercells as users give them: as Atoms, or as sizes for which a compact cell is proposed."""

from collections.abc import Iterable

import numpy as np
from ase import Atoms

from ce_design._support.arrays import Array
from ce_design._support.checks import check_count
from ce_design._support.compilation import compiled
from ce_design.adapters.cluster_tables import ClusterTables
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.supercells import cell_index, distinct_hnfs, hermite_normal_form, locate_points
from ce_design.mapping.structures import map_each

type Supercells = Atoms | int | Iterable[Atoms | int]

MAX_SITES = 5000
MAX_PROPOSED_SIZE = 1000
# In Å. Cell vectors this close to lattice vectors are taken as they are; others go through the full mapping.
ON_LATTICE = 1e-2
# Only this many of the most compact cells are checked for aliases.
N_CHECKED_FOR_ALIASES = 40
# Crowding is a steep repulsion between a site and as many images as close packing has nearest neighbours.
N_IMAGES = 12
REPULSION_POWER = 8
# Images count within this many edges of a cube, or square, of the cell's size.
IMAGE_REACH = 1.5
# Cells that are equally crowded to this many decimals keep their order on every machine.
CROWDING_DECIMALS = 9


def read_supercell(lattice: Lattice, supercell: Atoms, name: str = 'supercell') -> Array:
    """The Hermite normal form of a supercell, whose species do not matter. Errors call it ``name``."""
    if not isinstance(supercell, Atoms):
        raise TypeError(f'{name} is a {type(supercell).__name__}; give ASE Atoms, such as parent.repeat(3).')
    if len(supercell) > MAX_SITES:
        raise ValueError(f'{name} has {len(supercell):,} sites; give a cell of at most {MAX_SITES:,}.')
    matrix = supercell.cell.array @ np.linalg.inv(lattice.cell)
    n_sites = abs(round(np.linalg.det(matrix))) * len(lattice)
    misfit = np.abs((matrix - matrix.round()) @ lattice.cell).max()
    if misfit < ON_LATTICE and 0 < n_sites <= MAX_SITES:
        return hermite_normal_form(matrix.round().astype(np.int64))
    pool, _, causes, _ = map_each(lattice, [supercell])
    if causes:
        raise ValueError(f'{name} is no supercell of the lattice: {causes[0]}. Repeat the parent cell to make one.')
    return pool.hnfs[pool.hnf_ids[0]]


def resolve_supercells(tables: ClusterTables, supercells: Supercells, n_shapes: int, *, alias_free: bool) -> Array:
    """The distinct forms of the given cells, with up to ``n_shapes`` proposed for each given size."""
    if isinstance(supercells, Atoms) or not isinstance(supercells, Iterable):
        supercells = [supercells]
    hnfs = []
    for index, entry in enumerate(supercells):
        if isinstance(entry, Atoms):
            hnfs.append(read_supercell(tables.lattice, entry, f'Supercell {index}'))
        else:
            size = check_count(entry, 'A supercell size')
            proposed = propose_hnfs(tables, size) if alias_free else compact_hnfs(tables.lattice, size)
            hnfs += list(proposed[:n_shapes])
    if not hnfs:
        raise ValueError('`supercells` is empty; give cells as Atoms, or sizes in primitive cells.')
    return np.unique(hnfs, axis=0)


def propose_hnfs(tables: ClusterTables, size: int) -> Array:
    """Compact cells of this size that alias no pairs or, if there are none, those that alias fewest first."""
    compact = compact_hnfs(tables.lattice, size)[:N_CHECKED_FOR_ALIASES]
    aliases = _count_aliases(tables, compact)
    if aliases.min() == 0:
        return compact[aliases == 0]
    # Where all cells alias, they do so differently, and only several together tell the orbits apart.
    return compact[np.argsort(aliases, kind='stable')]


def compact_hnfs(lattice: Lattice, size: int) -> Array:
    """The distinct cells of this size, the most compact first."""
    if size > MAX_PROPOSED_SIZE or size * len(lattice) > MAX_SITES:
        raise ValueError(
            f'A supercell size is {size}; give at most {MAX_PROPOSED_SIZE} primitive cells and {MAX_SITES:,} sites.'
        )
    hnfs, _ = distinct_hnfs(lattice, size)
    if not len(hnfs):
        raise ValueError(f'A supercell size is {size}, but the parent has vacuum on all sides; give the size 1.')
    crowding = _crowding(hnfs, *_nearby_cells(lattice, size))
    return hnfs[np.argsort(crowding.round(CROWDING_DECIMALS), kind='stable')]


def _nearby_cells(lattice: Lattice, size: int) -> tuple[Array, Array]:
    """The offsets of the primitive cells where images can lie, nearest first, and their relative distances."""
    if lattice.periodic.all():
        edge = (size * abs(np.linalg.det(lattice.cell))) ** (1 / 3)
    else:
        n_axes = max(lattice.periodic.sum(), 1)
        edge = size ** (1 / n_axes) * np.linalg.norm(lattice.cell[lattice.periodic])
    radius = IMAGE_REACH * edge
    planes_per_length = np.linalg.norm(np.linalg.inv(lattice.cell), axis=0)
    reach = np.where(lattice.periodic, np.ceil(radius * planes_per_length).astype(int), 0)
    offsets = np.indices(2 * reach + 1).reshape(3, -1).T - reach
    lengths = np.linalg.norm(offsets @ lattice.cell, axis=1)
    # The nearest is the home cell itself.
    order = np.argsort(lengths, kind='stable')[1:]
    return offsets[order], lengths[order] / radius


def _count_aliases(tables: ClusterTables, hnfs: Array) -> Array:
    """For each cell, how many pairs wrap onto one site, or onto a pair of another orbit."""
    starts, ends, orbits = _list_pairs(tables)
    counts = []
    for hnf in hnfs:
        reached = locate_points(hnf, ends, len(tables.lattice))[0]
        links = set(zip(starts.tolist(), reached.tolist(), orbits.tolist()))
        # Two distinct sites may be linked by one orbit; every further link is an alias.
        distinct_sites = {(start, end) for start, end, _ in links if start != end}
        counts.append(len(links) - len(distinct_sites))
    return np.array(counts)


def _list_pairs(tables: ClusterTables) -> tuple[Array, Array, Array]:
    """Each pair from both ends: its basis site in the home cell, the point that it reaches, and its orbit."""
    pairs = [np.zeros((0, 2, 4), dtype=np.int64)]
    orbits: list[int] = []
    for terms in tables.terms:
        if terms.clusters.shape[1] == 2:
            pairs += [terms.clusters, terms.clusters[:, ::-1]]
            orbits += [tables.orbits[terms.columns[0]]] * 2 * len(terms.clusters)
    starts, ends = np.concatenate(pairs).transpose(1, 0, 2).copy()
    ends[:, 1:] -= starts[:, 1:]
    return starts[:, 0], ends, np.array(orbits)


@compiled
def _crowding(hnfs: Array, offsets: Array, lengths: Array) -> Array:
    """A repulsion between a site and its nearest images, which is least for compact cells."""
    crowding = np.zeros(len(hnfs))
    for index in range(len(hnfs)):
        n_images = 0
        for k in range(len(offsets)):
            if cell_index(hnfs[index], offsets[k, 0], offsets[k, 1], offsets[k, 2]) == 0:
                crowding[index] += lengths[k] ** -REPULSION_POWER
                n_images += 1
                if n_images == N_IMAGES:
                    break
    return crowding
