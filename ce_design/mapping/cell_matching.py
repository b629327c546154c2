"""Which supercells of the lattice could have relaxed into a given cell, whatever its orientation.

A supercell is given by an integer matrix M, whose rows are its periodic vectors in the primitive basis. The parent's
reflection with Miller indices g has the indices h = Mg in the supercell. So three reflections (two for a slab) that
are found again in the structure give M. A large cell could be very many supercells, but has few strong reflections.
"""

from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.geometry import complete_cell, minkowski_reduce

from ce_design._support.arrays import Array
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.parent import VACUUM_THICKNESS, widest_gaps
from ce_design.mapping.sites import Sites

# In Å: a gap this wide is taken for vacuum, since users run with less of it than the parent has.
THINNEST_VACUUM = 0.6 * VACUUM_THICKNESS
# In Å³: a cell with less volume is flat.
FLAT_CELL = 1e-6
# A cell whose reflections have at most this many candidates each is searched exhaustively.
MAX_PER_REFLECTION = 128
# In a larger cell, only the strongest candidates are tried, and only those with this share of the expected intensity.
N_STRONGEST = 48
WEAKEST_INTENSITY = 0.25
# In Å: the RMS displacement that damps the expected intensities, and the closest lattice planes that outlast it.
TYPICAL_DISPLACEMENT = 0.4
CLOSEST_PLANES = 1.0
# Reflections fix a cell well if each leaves the span of the others by at least this sine.
LEAST_SINE = 0.5
# These bound the memory: the reflections of one cell, and the atoms whose phases are held together.
MAX_REFLECTIONS = 2_000_000
ATOMS_AT_ONCE = 128


class Geometry(NamedTuple):
    """A structure's reduced periodic vectors, its positions with any slab or particle in one piece, and its atoms."""

    vectors: Array
    positions: Array
    numbers: Array

    def take(self, atoms: Array, numbers: Array) -> Geometry:
        """Some of the atoms, with other atomic numbers."""
        return Geometry(self.vectors, self.positions[atoms], numbers)


def without_vacancies(structure: Atoms) -> Atoms:
    """Only the cell and the atoms of a structure, without any X."""
    present = np.flatnonzero(structure.numbers)
    return Atoms(structure.numbers[present], structure.positions[present], cell=structure.cell, pbc=structure.pbc)


def read_geometry(lattice: Lattice, structure: Atoms) -> Geometry:
    """Find the directions in which a structure repeats; the lattice says how many there are."""
    cell = complete_cell(structure.cell)
    numbers = structure.numbers.astype(np.int64)
    n_open = int(np.sum(~lattice.periodic))
    has_vector = structure.cell.lengths() > 0
    if abs(np.linalg.det(cell)) < FLAT_CELL or has_vector.sum() < 3 - n_open:
        raise ValueError('it has no cell; give it one')
    if n_open == 0:
        return Geometry(np.array(minkowski_reduce(cell)[0]), structure.positions, numbers)

    scaled = structure.positions @ np.linalg.inv(cell)
    gaps, gathered = widest_gaps(cell, scaled)
    stated_open = ~has_vector | (~structure.pbc & structure.pbc.any())
    most_open_first = np.argsort(-np.where(stated_open, np.inf, gaps), kind='stable')
    is_open = np.isin(range(3), most_open_first[:n_open])
    has_vacuum = is_open & has_vector & (gaps > THINNEST_VACUUM)
    reduced = np.array(minkowski_reduce(cell, pbc=~is_open)[0])
    return Geometry(reduced[~is_open], np.where(has_vacuum, gathered, scaled) @ cell, numbers)


def count_primitive_cells(lattice: Lattice, vectors: Array) -> float:
    """The volume, area or length that ``vectors`` span, in primitive cells."""
    own = lattice.cell[lattice.periodic]
    return float(np.sqrt(np.linalg.det(vectors @ vectors.T) / np.linalg.det(own @ own.T)))


def aligned_supercells(lattice: Lattice, vectors: Array, sizes: range) -> Array:
    """The supercells, with one of these numbers of primitive cells, that lie along ``vectors`` as they are."""
    scaled = vectors @ np.linalg.pinv(lattice.cell[lattice.periodic])
    scales = (np.array(sizes) / count_primitive_cells(lattice, vectors)) ** (1 / len(vectors))
    matrices = np.rint(scales[:, None, None] * scaled).astype(np.int64)
    return matrices[_sizes_of(matrices) == np.array(sizes)]


def rotated_supercells(sites: Sites, geometry: Geometry, sizes: range, strain: float) -> Array:
    """The supercells of these sizes that fit in any orientation within about this strain, one of each kind."""
    lattice = sites.lattice
    own = lattice.cell[lattice.periodic]
    volumes = np.array([sizes[0], sizes[-1]]) / count_primitive_cells(lattice, geometry.vectors)
    # The least and the largest ratio between a reflection's wavenumber in the structure and in the parent.
    ratios = volumes ** (1 / len(own)) * np.exp([-strain, strain])

    reflections = _lowest_reflections(own)
    candidates = [_shell(geometry.vectors, length * ratios) for length in _wavenumbers(reflections, own)]
    if max(map(len, candidates)) > MAX_PER_REFLECTION:
        reflections, candidates = _strong_candidates(sites, geometry, ratios)

    waves = reflections @ np.linalg.pinv(own).T
    indices = _combine(waves, candidates, geometry.vectors, strain)
    exact = (np.linalg.inv(reflections) @ indices).transpose(0, 2, 1)
    matrices = np.rint(exact).astype(np.int64)
    is_whole = np.isclose(exact, matrices).all(axis=(1, 2))
    return _one_of_each_kind(lattice, matrices[is_whole & np.isin(_sizes_of(matrices), sizes)])


def _sizes_of(matrices: Array) -> Array:
    return np.rint(np.abs(np.linalg.det(matrices))).astype(np.int64)


def _wavenumbers(indices: Array, vectors: Array) -> Array:
    """One over the distance between the planes with these Miller indices, in 1/Å."""
    return np.linalg.norm(indices @ np.linalg.pinv(vectors).T, axis=1)


def _lowest_reflections(own: Array) -> Array:
    """The Miller indices, as rows, of the shortest basis of the reciprocal lattice."""
    n_periodic = len(own)
    reciprocal = np.zeros((3, 3))
    reciprocal[:n_periodic] = np.linalg.pinv(own).T
    axes = minkowski_reduce(complete_cell(reciprocal), pbc=np.arange(3) < n_periodic)[1]
    return np.array(axes, dtype=np.int64)[:n_periodic, :n_periodic]


def _shell(vectors: Array, bounds: Array) -> Array:
    """The Miller indices of all reflections with a wavenumber between two bounds."""
    reach = np.floor(bounds[1] * np.linalg.norm(vectors, axis=1)).astype(int)
    if np.prod(2.0 * reach + 1) > MAX_REFLECTIONS:
        raise ValueError('its cell is too large to search for its orientation; give it in that of the parent cell')
    indices = np.indices(2 * reach + 1).reshape(len(vectors), -1).T - reach
    lengths = _wavenumbers(indices, vectors)
    return indices[(lengths > bounds[0]) & (lengths <= bounds[1])]


def _intensities(vectors: Array, positions: Array, weights: Array, indices: Array) -> Array:
    """The squared structure factor of each reflection, which is 1 where all the weight scatters in phase."""
    reach = np.abs(indices).max(axis=0, initial=0)
    scaled = positions @ np.linalg.pinv(vectors)
    factors = np.zeros(2 * reach + 1, dtype=complex)
    for start in range(0, len(scaled), ATOMS_AT_ONCE):
        atoms = slice(start, start + ATOMS_AT_ONCE)
        # An atom's phase is a product over the axes, so the sum over the atoms is a product of matrices.
        *others, last = (
            np.exp(2j * np.pi * np.outer(np.arange(-most, most + 1), along))
            for most, along in zip(reach, scaled[atoms].T)
        )
        product = weights[atoms] / weights.sum()
        for phases in others:
            product = product[..., None, :] * phases
        factors += product @ last.T
    return np.abs(factors[tuple((indices + reach).T)]) ** 2


def _strong_candidates(sites: Sites, geometry: Geometry, ratios: Array) -> tuple[Array, list[Array]]:
    """The parent's strongest independent reflections, and for each the structure's that could be it."""
    own = sites.lattice.cell[sites.lattice.periodic]
    rigid = sites.rigid_atoms(geometry.numbers)
    hosts = sites.hosts[:, geometry.numbers[rigid]]
    filling = np.sum(hosts / hosts.sum(axis=0), axis=1)

    # Twice the lowest wavenumbers leaves enough directions to choose from, however small the cell.
    reach = max(1 / CLOSEST_PLANES, 2 * _wavenumbers(_lowest_reflections(own), own).max())
    indices = _shell(own, np.array([0, reach]))
    lengths = _wavenumbers(indices, own)
    debye_waller = np.exp(-((2 * np.pi * lengths * TYPICAL_DISPLACEMENT) ** 2) / 3)
    expected = _intensities(own, sites.positions, filling, indices) * debye_waller

    chosen = []
    directions = indices @ np.linalg.pinv(own).T / lengths[:, None]
    for _ in own:
        sines = np.linalg.norm(directions, axis=1)
        chosen.append(int(np.argmax(np.where(sines > LEAST_SINE, expected, -1))))
        axis = directions[chosen[-1]] / sines[chosen[-1]]
        directions -= np.outer(directions @ axis, axis)

    candidates = []
    for reflection in chosen:
        shell = _shell(geometry.vectors, lengths[reflection] * ratios)
        found = _intensities(geometry.vectors, geometry.positions[rigid], np.ones(len(rigid)), shell)
        strongest = np.argsort(-found, kind='stable')[:N_STRONGEST]
        candidates.append(shell[strongest[found[strongest] > WEAKEST_INTENSITY * expected[reflection]]])
    return indices[chosen], candidates


def _combine(waves: Array, candidates: list[Array], vectors: Array, strain: float) -> Array:
    """Each choice of one candidate per wave that keeps the waves' angles and ratios, as far as strain allows."""
    found = [indices @ np.linalg.pinv(vectors).T for indices in candidates]
    choices = np.arange(len(found[0]))[:, None]
    for new in range(1, len(waves)):
        fits = np.ones((len(choices), len(found[new])), dtype=bool)
        for earlier in range(new):
            angles, ratios = _compare(found[earlier], found[new])
            ideal_angle, ideal_ratio = _compare(waves[[earlier]], waves[[new]])
            # Stretching by e^s along one axis and by e^−s along another changes both by at most 2s.
            similar = (np.abs(angles - ideal_angle) <= 2 * strain) & (np.abs(ratios - ideal_ratio) <= 2 * strain)
            fits &= similar[choices[:, earlier]]
        kept, added = np.nonzero(fits)
        choices = np.column_stack([choices[kept], added])
    return np.stack([indices[column] for indices, column in zip(candidates, choices.T)], axis=1)


def _compare(first: Array, second: Array) -> tuple[Array, Array]:
    """The angle, and the logarithm of the ratio of lengths, between each vector of one set and each of another."""
    first_lengths = np.linalg.norm(first, axis=1)[:, None]
    second_lengths = np.linalg.norm(second, axis=1)
    cosines = first @ second.T / (first_lengths * second_lengths)
    return np.arccos(np.clip(cosines, -1, 1)), np.log(first_lengths / second_lengths)


def _one_of_each_kind(lattice: Lattice, matrices: Array) -> Array:
    """Drop the supercells that a rotation of the lattice turns into another of the list."""
    n_periodic = matrices.shape[1]
    rotations = np.unique(lattice.symmetry.rotations[:, lattice.periodic][:, :, lattice.periodic], axis=0)
    # Two fixed random vectors hash a matrix M as u·M·v.
    left, right = np.random.default_rng(0).integers(1 << 62, size=(2, n_periodic))
    hashes = (left @ matrices) @ (rotations @ right).T
    return matrices[np.unique(hashes.max(axis=1), return_index=True)[1]]
