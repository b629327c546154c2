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
# Hexadecimal digits. Among 10,000 structures, two share an id once in five million campaigns.
ID_DIGITS = 12
# 2⁶⁴ over the golden ratio spreads small numbers over all bits, and the shift folds the high bits back.
HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
HASH_SHIFT = np.uint64(29)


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


def structure_ids(pool: StructurePool) -> list[str]:
    """Ids that are equal for equivalent structures, differ between materials, and look like no number.

    Campaigns store them, so no change here or in the digest may alter one.
    """
    material = int(pool.lattice.material_fingerprint[:ID_DIGITS], 16)
    n_spare_bits = 64 - 4 * ID_DIGITS
    return [f'ce_{(key >> n_spare_bits) ^ material:0{ID_DIGITS}x}' for key in structure_keys(pool).tolist()]


@compiled
def _shifted(hnf: Array, occupation: Array, n_basis: int, shift: int, site: int) -> int:
    """The occupation that is reached from a site by the offset of the cell ``shift``."""
    x, y, z = cell_offset(hnf, site // n_basis)
    dx, dy, dz = cell_offset(hnf, shift)
    return occupation[cell_index(hnf, x + dx, y + dy, z + dz) * n_basis + site % n_basis]


@compiled
def _repeats_after(hnf: Array, occupation: Array, n_basis: int, shift: int) -> bool:
    site = 0
    while site < len(occupation) and _shifted(hnf, occupation, n_basis, shift, site) == occupation[site]:
        site += 1
    return site == len(occupation)


@compiled
def _reduce(hnf: Array, occupation: Array, n_basis: int) -> tuple[Array, Array]:
    """The smallest cell that repeats to give the structure."""
    # The cell's three vectors, and a row for each shift but the zeroth. Rows that stay zero add nothing.
    periods = np.zeros((3 + count_cells(hnf) - 1, 3), dtype=np.int64)
    for a in range(3):
        for b in range(3):
            periods[a, b] = hnf[a, b]
    for shift in range(1, count_cells(hnf)):
        if _repeats_after(hnf, occupation, n_basis, shift):
            row = 3 + shift - 1
            periods[row, 0], periods[row, 1], periods[row, 2] = cell_offset(hnf, shift)
    small = hermite_normal_form(periods)
    reduced = np.empty(count_cells(small) * n_basis, dtype=np.int8)
    for site in range(len(reduced)):
        x, y, z = cell_offset(small, site // n_basis)
        reduced[site] = occupation[cell_index(hnf, x, y, z) * n_basis + site % n_basis]
    return small, reduced


@compiled
def _keep_least(least: Array, hnf: Array, occupation: Array, n_basis: int, shift: int) -> None:
    """Overwrite ``least`` with the shifted occupation, if that sorts before it."""
    is_smaller = False
    for site in range(len(least)):
        value = _shifted(hnf, occupation, n_basis, shift, site)
        if value > least[site] and not is_smaller:
            return
        is_smaller = is_smaller or value < least[site]
        least[site] = value


@compiled
def _least_image(hnf: Array, occupation: Array, symmetry: Symmetry) -> tuple[Array, Array]:
    """Of all rotations and translations of a structure, the one that sorts first: by cell, then by occupation."""
    n_basis = symmetry.targets.shape[1]
    least_hnf = hnf
    least = occupation.copy()
    rotated = occupation.copy()
    for g in range(len(symmetry.rotations)):
        image = rotate_hnf(hnf, symmetry.rotations[g])
        order = compare_hnfs(image, least_hnf)
        if order > 0:
            continue
        sites = rotate_sites(hnf, image, symmetry.rotations[g], symmetry.targets[g], symmetry.shifts[g])
        for site in range(len(sites)):
            rotated[sites[site]] = occupation[site]
        if order < 0:
            least_hnf = image
            least = rotated.copy()
        for shift in range(count_cells(image)):
            _keep_least(least, image, rotated, n_basis, shift)
    return least_hnf, least


@compiled
def _mix(key: np.uint64, value: int) -> np.uint64:
    """One step of a multiply-and-shift hash."""
    key = (key + np.uint64(1 + value)) * HASH_MULTIPLIER
    return key ^ (key >> HASH_SHIFT)


@compiled
def _keys(hnfs: Array, hnf_ids: Array, starts: Array, occupations: Array, symmetry: Symmetry) -> Array:
    """Hash the least image of each structure's smallest cell."""
    n_basis = symmetry.targets.shape[1]
    keys = np.empty(len(hnf_ids), dtype=np.uint64)
    for index in range(len(keys)):
        hnf, occupation = _reduce(hnfs[hnf_ids[index]], occupations[starts[index] : starts[index + 1]], n_basis)
        least_hnf, least = _least_image(hnf, occupation, symmetry)
        key = np.uint64(0)
        for a in range(3):
            for b in range(3):
                key = _mix(key, least_hnf[a, b])
        for value in least:
            key = _mix(key, value)
        keys[index] = key
    return keys
