"""The fast path from Atoms to occupations, for structures that sit on the lattice."""

from collections.abc import Sequence

import numpy as np
from ase import Atoms

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.supercells import cell_index, count_cells, hermite_normal_form

# In Å. Within the first, a structure counts as on the lattice; within the second, icet takes it as it is.
ON_LATTICE, EXACT = 1e-2, 5e-7


def read_ideal(lattice: Lattice, structures: Sequence[Atoms]) -> tuple[StructurePool, Array]:
    """Return the structures that are on the lattice, and each input's largest deviation from it in Å."""
    if not structures:
        return StructurePool.from_blocks(lattice, []), np.zeros(0)
    arrays = [structure.arrays for structure in structures]
    numbers = [entry['numbers'] for entry in arrays]
    sizes = np.fromiter(map(len, numbers), dtype=np.int64)
    hnfs, occupations, deviations = _read(
        np.array([structure.cell.array for structure in structures]),
        np.concatenate([entry['positions'] for entry in arrays], dtype=float),
        np.concatenate(numbers, dtype=np.int64),
        sizes,
        np.ascontiguousarray(lattice.cell),
        np.ascontiguousarray(np.linalg.inv(lattice.cell)),
        np.ascontiguousarray(lattice.basis),
        lattice.occupation_of,
    )
    ideal = deviations < ON_LATTICE
    hnfs = hnfs[ideal]
    _, first, hnf_ids = np.unique(hnfs.reshape(-1, 9).view('V72').ravel(), return_index=True, return_inverse=True)
    return StructurePool(lattice, hnfs[first], hnf_ids, occupations[np.repeat(ideal, sizes)]), deviations


@compiled
def _round(vector: Array, origin: Array, cell: Array, inverse: Array, whole: Array) -> float:
    """Put the nearest whole number of cells from ``origin`` in ``whole``; return the squared distance left."""
    x = y = z = 0.0
    for a in range(3):
        scaled = vector[0] * inverse[0, a] + vector[1] * inverse[1, a] + vector[2] * inverse[2, a] - origin[a]
        if not abs(scaled) < 1e6:
            return np.inf
        whole[a] = np.rint(scaled)
        rest = scaled - whole[a]
        x, y, z = x + rest * cell[a, 0], y + rest * cell[a, 1], z + rest * cell[a, 2]
    return x * x + y * y + z * z


@compiled
def _read(
    cells: Array,
    positions: Array,
    numbers: Array,
    sizes: Array,
    cell: Array,
    inverse: Array,
    basis: Array,
    table: Array,
) -> tuple[Array, Array, Array]:
    hnfs = np.zeros((len(cells), 3, 3), dtype=np.int64)
    occupations = np.full(len(numbers), -1, dtype=np.int8)
    deviations = np.full(len(cells), np.inf)
    matrix, offset, origin = np.zeros((3, 3), dtype=np.int64), np.zeros(3, dtype=np.int64), np.zeros(3)
    end = 0
    for index in range(len(cells)):
        start, end = end, end + sizes[index]
        worst = 0.0
        for a in range(3):
            worst = max(worst, _round(cells[index, a], origin, cell, inverse, matrix[a]))
        if worst >= ON_LATTICE**2:
            continue
        hnf = hermite_normal_form(matrix)
        if count_cells(hnf) * len(basis) != sizes[index] or sizes[index] == 0:
            continue
        for atom in range(start, end):
            placed = False
            for b in range(len(basis)):
                distance = _round(positions[atom], basis[b], cell, inverse, offset)
                if distance < ON_LATTICE**2:
                    site = start + cell_index(hnf, offset[0], offset[1], offset[2]) * len(basis) + b
                    if occupations[site] < 0 and 0 <= numbers[atom] < table.shape[1]:
                        occupations[site] = table[b, numbers[atom]]
                        placed, worst = occupations[site] >= 0, max(worst, distance)
                    break
            if not placed:
                worst = np.inf
                break
        deviations[index] = np.sqrt(worst)
        for a in range(3):
            for b in range(3):
                hnfs[index, a, b] = hnf[a, b]
    return hnfs, occupations, deviations
