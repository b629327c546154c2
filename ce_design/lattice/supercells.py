"""Supercells as Hermite normal forms, and the numbering of their sites.

The rows of a form [[a, 0, 0], [b, c, 0], [d, e, f]] are the supercell's vectors in the primitive basis.
Primitive cell (x, y, z), with 0 ≤ x < a, 0 ≤ y < c and 0 ≤ z < f, has the index (x·c + y)·f + z, and its
sites follow each other.
"""

from itertools import product

import numpy as np
from ase.geometry import minkowski_reduce

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled
from ce_design.lattice.lattice import Lattice

# In scaled coordinates. A site that rounding puts just below a face of the cell belongs on that face.
ON_THE_FACE = 1e-9


@compiled
def hermite_normal_form(vectors: Array) -> Array:
    """The normal form of the lattice that three or more integer rows span."""
    rows = vectors.copy()
    for axis in range(2, -1, -1):
        # Euclid's algorithm clears this column in every row that is not finished yet.
        for other in range(len(rows)):
            if other < axis or other > 2:
                while rows[other, axis] != 0:
                    quotient = rows[axis, axis] // rows[other, axis]
                    for k in range(3):
                        rows[axis, k], rows[other, k] = (rows[other, k], rows[axis, k] - quotient * rows[other, k])
        if rows[axis, axis] < 0:
            for k in range(3):
                rows[axis, k] = -rows[axis, k]
        # In the finished rows, the column is reduced to lie below its diagonal entry.
        for later in range(axis + 1, 3):
            quotient = rows[later, axis] // rows[axis, axis] if rows[axis, axis] else 0
            for k in range(3):
                rows[later, k] -= quotient * rows[axis, k]
    return rows[:3]


@compiled
def count_cells(hnf: Array) -> int:
    """The number of primitive cells in the supercell."""
    return hnf[0, 0] * hnf[1, 1] * hnf[2, 2]


@compiled
def cell_index(hnf: Array, x: int, y: int, z: int) -> int:
    """The index of any primitive cell, wrapped into the supercell."""
    turns = z // hnf[2, 2]
    x, y, z = x - turns * hnf[2, 0], y - turns * hnf[2, 1], z - turns * hnf[2, 2]
    turns = y // hnf[1, 1]
    x, y = x - turns * hnf[1, 0], y - turns * hnf[1, 1]
    return ((x % hnf[0, 0]) * hnf[1, 1] + y) * hnf[2, 2] + z


@compiled
def cell_offset(hnf: Array, index: int) -> tuple[int, int, int]:
    """The inverse of :func:`cell_index`."""
    return index // (hnf[1, 1] * hnf[2, 2]), index // hnf[2, 2] % hnf[1, 1], index % hnf[2, 2]


@compiled
def locate_points(hnf: Array, points: Array, n_basis: int) -> Array:
    """``sites[t, k]`` is the site that ``points[k]`` = (basis site, x, y, z) reaches from cell t."""
    sites = np.empty((count_cells(hnf), len(points)), dtype=np.int32)
    for cell in range(len(sites)):
        x, y, z = cell_offset(hnf, cell)
        for k in range(len(points)):
            index = cell_index(hnf, x + points[k, 1], y + points[k, 2], z + points[k, 3])
            sites[cell, k] = index * n_basis + points[k, 0]
    return sites


@compiled
def translations(hnf: Array, n_basis: int) -> Array:
    """``moved[t, i]`` is where site i lands when shifted by the offset of cell t."""
    points = np.empty((count_cells(hnf) * n_basis, 4), dtype=np.int64)
    for site in range(len(points)):
        points[site, 0] = site % n_basis
        points[site, 1], points[site, 2], points[site, 3] = cell_offset(hnf, site // n_basis)
    return locate_points(hnf, points, n_basis)


@compiled
def rotate_hnf(hnf: Array, rotation: Array) -> Array:
    """The normal form of a rotated supercell."""
    rows = np.zeros((3, 3), dtype=np.int64)
    for a in range(3):
        for b in range(3):
            for k in range(3):
                rows[a, b] += hnf[a, k] * rotation[k, b]
    return hermite_normal_form(rows)


@compiled
def rotate_sites(hnf: Array, image: Array, rotation: Array, targets: Array, shifts: Array) -> Array:
    """Where a symmetry operation takes each site, among the sites of the rotated supercell ``image``."""
    n_basis = len(targets)
    sites = np.empty(count_cells(hnf) * n_basis, dtype=np.int32)
    for site in range(len(sites)):
        x, y, z = cell_offset(hnf, site // n_basis)
        b = site % n_basis
        new_x = x * rotation[0, 0] + y * rotation[1, 0] + z * rotation[2, 0] + shifts[b, 0]
        new_y = x * rotation[0, 1] + y * rotation[1, 1] + z * rotation[2, 1] + shifts[b, 1]
        new_z = x * rotation[0, 2] + y * rotation[1, 2] + z * rotation[2, 2] + shifts[b, 2]
        sites[site] = cell_index(image, new_x, new_y, new_z) * n_basis + targets[b]
    return sites


@compiled
def compare_hnfs(first: Array, second: Array) -> int:
    """Negative, zero or positive, as ``first`` sorts before, with or after ``second``."""
    for a in range(3):
        for b in range(a + 1):
            if first[a, b] != second[a, b]:
                return first[a, b] - second[a, b]
    return 0


@compiled
def _class_sizes(hnfs: Array, rotations: Array) -> Array:
    """For the first form of each symmetry class the size of that class, and zero for the others."""
    sizes = np.zeros(len(hnfs), dtype=np.int64)
    for index in range(len(hnfs)):
        n_fixed = 0
        for g in range(len(rotations)):
            order = compare_hnfs(rotate_hnf(hnfs[index], rotations[g]), hnfs[index])
            if order < 0:
                break
            if order == 0:
                n_fixed += 1
        else:
            sizes[index] = len(rotations) // n_fixed
    return sizes


def all_hnfs(lattice: Lattice, size: int) -> Array:
    """Every supercell of ``size`` primitive cells that does not repeat through vacuum."""
    blocks = [np.zeros((0, 3, 3), dtype=np.int64)]
    divisors = [k for k in range(1, size + 1) if size % k == 0]
    periodic = lattice.periodic
    for a, c in product(divisors, repeat=2):
        diagonal = np.array([a, c, size // (a * c)])
        if diagonal.prod() != size or np.any(diagonal[~periodic] > 1):
            continue
        # How many values b, d and e can take. A vector across vacuum is never sheared.
        n_values = np.where(periodic[[1, 2, 2]], [a, a, c], 1)
        block = np.tile(np.diag(diagonal), (n_values.prod(), 1, 1))
        block[:, 1, 0], block[:, 2, 0], block[:, 2, 1] = np.indices(n_values.tolist()).reshape(3, -1)
        blocks.append(block)
    return np.concatenate(blocks)


def distinct_hnfs(lattice: Lattice, size: int) -> tuple[Array, Array]:
    """One form for each symmetry class of supercells of this size, and how many forms each stands for."""
    hnfs = all_hnfs(lattice, size)
    sizes = _class_sizes(hnfs, lattice.symmetry.rotations)
    return hnfs[sizes > 0], sizes[sizes > 0]


def cell_symmetry(lattice: Lattice, hnf: Array) -> Array:
    """The permutations of a cell's sites, starting with the pure translations."""
    moved = translations(hnf, len(lattice))
    turned = [
        rotate_sites(hnf, hnf, rotation, targets, shifts)
        for rotation, targets, shifts in zip(*lattice.symmetry)
        if compare_hnfs(rotate_hnf(hnf, rotation), hnf) == 0
    ]
    return np.concatenate([moved[:, sites] for sites in turned])


def build_supercell(lattice: Lattice, hnf: Array) -> tuple[Array, Array]:
    """A compact, right-handed cell for a form, and the positions of its sites."""
    cell = np.array(minkowski_reduce(hnf @ lattice.cell, pbc=lattice.periodic)[0])
    if np.linalg.det(cell) < 0:
        cell[np.argmax(lattice.periodic)] *= -1
    offsets = np.indices(np.diag(hnf).tolist()).reshape(3, -1).T
    positions = (offsets[:, None] + lattice.basis).reshape(-1, 3) @ lattice.cell
    turns = np.floor(positions @ np.linalg.inv(cell) + ON_THE_FACE)
    return cell, positions - np.where(lattice.periodic, turns, 0) @ cell
