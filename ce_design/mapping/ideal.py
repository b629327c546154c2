"""The fast path from Atoms to occupations, for structures that sit on the lattice."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ase import Atoms

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.supercells import cell_index, count_cells, hermite_normal_form

# In Å. Within this distance, which covers the rounding of any file, an atom counts as on its site.
ON_LATTICE = 1e-2
# In Å. Within this one, icet takes the structure as it is.
EXACT = 5e-7
# In Å or in primitive cells. A coordinate beyond this is a mistake, and could overflow an integer.
FARTHEST = 1e6


class _PackedAtoms(NamedTuple):
    """Each structure's cell and number of atoms, and the atoms of all, end to end."""

    cells: Array
    sizes: Array
    positions: Array
    numbers: Array


class _Parent(NamedTuple):
    """The primitive cell, its inverse, its scaled sites, and the occupation that each element gives each site."""

    cell: Array
    inverse: Array
    basis: Array
    occupation_of: Array


def read_ideal(lattice: Lattice, structures: Sequence[Atoms]) -> tuple[StructurePool, Array]:
    """Return the structures that are on the lattice, and each input's largest deviation from it in Å.

    The structures are taken to hold icet's elements, with X for vacancies.
    """
    if not structures:
        return StructurePool.from_blocks(lattice, []), np.zeros(0)
    arrays = [structure.arrays for structure in structures]
    numbers = [entry['numbers'] for entry in arrays]
    packed = _PackedAtoms(
        cells=np.array([structure.cell.array for structure in structures]),
        sizes=np.fromiter(map(len, numbers), dtype=np.int64),
        positions=np.concatenate([entry['positions'] for entry in arrays], dtype=float),
        numbers=np.concatenate(numbers, dtype=np.int64),
    )
    parent = _Parent(
        cell=np.ascontiguousarray(lattice.cell),
        inverse=np.ascontiguousarray(np.linalg.inv(lattice.cell)),
        basis=np.ascontiguousarray(lattice.basis),
        occupation_of=lattice.occupation_of,
    )
    hnfs, occupations, deviations = _read(packed, parent)

    is_ideal = deviations < ON_LATTICE
    hnfs = hnfs[is_ideal]
    # NumPy finds equal rows much faster if each is one opaque value.
    as_bytes = hnfs.reshape(-1, 9).view(np.dtype((np.void, 9 * hnfs.itemsize))).ravel()
    _, first, hnf_ids = np.unique(as_bytes, return_index=True, return_inverse=True)
    return StructurePool(lattice, hnfs[first], hnf_ids, occupations[np.repeat(is_ideal, packed.sizes)]), deviations


@compiled
def _read(structures: _PackedAtoms, parent: _Parent) -> tuple[Array, Array, Array]:
    """Each structure's supercell, the occupations of all, and each one's deviation, infinite if it is off."""
    cells, sizes, positions, numbers = structures
    cell, inverse, basis, occupation_of = parent
    hnfs = np.zeros((len(cells), 3, 3), dtype=np.int64)
    occupations = np.full(len(numbers), -1, dtype=np.int8)
    deviations = np.full(len(cells), np.inf)
    matrix = np.zeros((3, 3), dtype=np.int64)
    offset = np.zeros(3, dtype=np.int64)
    origin = np.zeros(3)
    end = 0
    for index in range(len(cells)):
        start = end
        end += sizes[index]

        # The cell must be a supercell with one site for each atom.
        largest_square = 0.0
        for axis in range(3):
            largest_square = max(largest_square, _round(cells[index, axis], origin, cell, inverse, matrix[axis]))
        if largest_square >= ON_LATTICE**2:
            continue
        hnf = hermite_normal_form(matrix)
        if sizes[index] == 0 or count_cells(hnf) * len(basis) != sizes[index]:
            continue

        # Each atom must lie on a site that is still free and that takes its element.
        for atom in range(start, end):
            is_placed = False
            for b in range(len(basis)):
                square = _round(positions[atom], basis[b], cell, inverse, offset)
                if square < ON_LATTICE**2:
                    site = start + cell_index(hnf, offset[0], offset[1], offset[2]) * len(basis) + b
                    if occupations[site] < 0 and 0 <= numbers[atom] < occupation_of.shape[1]:
                        occupations[site] = occupation_of[b, numbers[atom]]
                        is_placed = occupations[site] >= 0
                        largest_square = max(largest_square, square)
                    break
            if not is_placed:
                largest_square = np.inf
                break

        deviations[index] = np.sqrt(largest_square)
        for row in range(3):
            for column in range(3):
                hnfs[index, row, column] = hnf[row, column]
    return hnfs, occupations, deviations


@compiled
def _round(vector: Array, origin: Array, cell: Array, inverse: Array, whole: Array) -> float:
    """Put the nearest whole number of cells from ``origin`` in ``whole``; return the squared distance left."""
    x = y = z = 0.0
    for a in range(3):
        scaled = vector[0] * inverse[0, a] + vector[1] * inverse[1, a] + vector[2] * inverse[2, a] - origin[a]
        # Written this way round, the test catches NaN too.
        if not abs(scaled) < FARTHEST:
            return np.inf
        whole[a] = np.rint(scaled)
        rest = scaled - whole[a]
        x += rest * cell[a, 0]
        y += rest * cell[a, 1]
        z += rest * cell[a, 2]
    return x * x + y * y + z * z
