"""Whether symmetry, or repeating the cell, turns one structure into another."""

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled
from ce_design.lattice.lattice import Symmetry
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.supercells import (
    cell_index,
    cell_offset,
    compare_hnfs,
    count_cells,
    hermite_normal_form,
    rotate_hnf,
    rotate_sites,
)
from ce_design.linear_model.tolerances import SAME_HASH

# The entry of Atoms.info, and the database key, that holds a structure's id.
ID_KEY = 'ce_id'


def structure_keys(pool: StructurePool) -> Array:
    """A 64-bit digest for each structure, equal for equivalent ones."""
    return _keys(pool.hnfs, pool.hnf_ids, pool.starts, pool.occupations, pool.lattice.symmetry)


def first_equivalents(pool: StructurePool, projections: Array) -> Array:
    """For each structure, the index of the first that is equivalent to it.

    ``projections`` are numbers that agree for equivalent structures; only near ties need a closer look.
    """
    order = np.argsort(projections)
    tied = np.flatnonzero(np.diff(projections[order]) < SAME_HASH)
    suspects = np.union1d(order[tied], order[tied + 1])
    firsts = np.arange(len(pool))
    if len(suspects):
        _, first, inverse = np.unique(structure_keys(pool.take(suspects)), return_index=True, return_inverse=True)
        firsts[suspects] = suspects[first[inverse]]
    return firsts


def smallest_cells(pool: StructurePool) -> StructurePool:
    """Each structure in the smallest cell that repeats to give it."""
    reduced = [
        _reduce(pool.hnfs[hnf_id], pool.occupation(k), len(pool.lattice)) for k, hnf_id in enumerate(pool.hnf_ids)
    ]
    return StructurePool.from_blocks(pool.lattice, [(hnf, occupation[None]) for hnf, occupation in reduced])


@compiled
def _shifted(hnf: Array, occupation: Array, n_basis: int, shift: int, site: int) -> int:
    x, y, z = cell_offset(hnf, site // n_basis)
    dx, dy, dz = cell_offset(hnf, shift)
    return occupation[cell_index(hnf, x + dx, y + dy, z + dz) * n_basis + site % n_basis]


@compiled
def _reduce(hnf: Array, occupation: Array, n_basis: int) -> tuple[Array, Array]:
    """The smallest cell that repeats to give the structure."""
    periods = np.zeros((count_cells(hnf) + 2, 3), dtype=np.int64)
    for a in range(3):
        for b in range(3):
            periods[a, b] = hnf[a, b]
    for shift in range(1, count_cells(hnf)):
        for site in range(len(occupation)):
            if _shifted(hnf, occupation, n_basis, shift, site) != occupation[site]:
                break
        else:
            periods[shift + 2, 0], periods[shift + 2, 1], periods[shift + 2, 2] = cell_offset(hnf, shift)
    small = hermite_normal_form(periods)
    reduced = np.empty(count_cells(small) * n_basis, dtype=np.int8)
    for site in range(len(reduced)):
        x, y, z = cell_offset(small, site // n_basis)
        reduced[site] = occupation[cell_index(hnf, x, y, z) * n_basis + site % n_basis]
    return small, reduced


@compiled
def _keys(hnfs: Array, hnf_ids: Array, starts: Array, occupations: Array, symmetry: Symmetry) -> Array:
    """Hash the least image of each reduced structure under all rotations and translations."""
    n_basis = symmetry.targets.shape[1]
    keys = np.empty(len(hnf_ids), dtype=np.uint64)
    for index in range(len(keys)):
        hnf, occupation = _reduce(hnfs[hnf_ids[index]], occupations[starts[index] : starts[index + 1]], n_basis)
        least_hnf, least, rotated = hnf, occupation.copy(), occupation.copy()
        for g in range(len(symmetry.rotations)):
            image = rotate_hnf(hnf, symmetry.rotations[g])
            order = compare_hnfs(image, least_hnf)
            if order > 0:
                continue
            if order < 0:
                least_hnf, least[0] = image, 127
            sites = rotate_sites(hnf, image, symmetry.rotations[g], symmetry.targets[g], symmetry.shifts[g])
            for site in range(len(sites)):
                rotated[sites[site]] = occupation[site]
            for shift in range(count_cells(image)):
                smaller = False
                for site in range(len(least)):
                    value = _shifted(image, rotated, n_basis, shift, site)
                    if value > least[site] and not smaller:
                        break
                    smaller = smaller or value < least[site]
                    least[site] = value
        key = np.uint64(0)
        for k in range(9 + len(least)):
            key += np.uint64(1 + (least_hnf[k // 3, k % 3] if k < 9 else least[k - 9]))
            key *= np.uint64(0x9E3779B97F4A7C15)
            key ^= key >> np.uint64(29)
        keys[index] = key
    return keys


def structure_ids(pool: StructurePool) -> list[str]:
    """Ids that are equal for equivalent structures, differ between lattices, and look like no number."""
    salt = int(pool.lattice.material_fingerprint[:12], 16)
    return [f'ce_{key >> 16 ^ salt:012x}' for key in structure_keys(pool).tolist()]
