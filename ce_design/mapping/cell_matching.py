"""Which supercells of the lattice could have relaxed into a given cell, whatever its orientation."""

from dataclasses import dataclass

import numpy as np
from ase import Atoms
from ase.geometry import complete_cell, minkowski_reduce

from ce_design._support.arrays import Array
from ce_design.lattice.lattice import VACUUM_THICKNESS, Lattice, widest_gaps

# Logarithmic limits on the change of scale, and on the change of shape along any direction.
# The Bain path from fcc to bcc reaches a shape change of 0.23.
MAX_DILATION, MAX_STRAIN = 0.23, 0.17
LAYER_STRAINS = np.linspace(-0.15, 0.15, 7)


@dataclass(frozen=True)
class Placement:
    """A supercell ``matrix``, the linear map from the structure onto it, and how much that map distorts."""

    matrix: Array
    transform: Array
    strain: float
    dilation: float


def periodic_frame(lattice: Lattice, structure: Atoms) -> tuple[Array, Array]:
    """Return a structure's reduced periodic vectors, and its positions with any slab in one piece."""
    cell, positions = complete_cell(structure.cell), structure.positions
    n_open = int(np.sum(~lattice.periodic))
    present = structure.cell.lengths() > 0
    if abs(np.linalg.det(cell)) < 1e-6 or present.sum() < 3 - n_open:
        raise ValueError('it has no cell; give it one')
    if n_open == 0:
        return np.array(minkowski_reduce(cell)[0]), positions
    scaled = positions @ np.linalg.inv(cell)
    gaps, gathered = widest_gaps(cell, scaled)
    unbounded = ~present | (~structure.pbc & structure.pbc.any())
    is_open = np.isin(range(3), np.argsort(-np.where(unbounded, np.inf, gaps), kind='stable')[:n_open])
    straddles = is_open & present & (gaps > 0.6 * VACUUM_THICKNESS)
    reduced = np.array(minkowski_reduce(cell, pbc=~is_open)[0])
    return reduced[~is_open], np.where(straddles, gathered, scaled) @ cell


def measure_placements(lattice: Lattice, vectors: Array, matrices: Array) -> list[Placement]:
    """The placements of ``vectors`` onto rows of supercell ``matrices``, within the limits, mildest first."""
    n_periodic = len(vectors)
    own_axes = np.linalg.svd(vectors)[2]
    lattice_axes = np.linalg.svd(lattice.cell[lattice.periodic])[2] if n_periodic < 3 else np.eye(3)
    maps = np.linalg.pinv(vectors) @ (matrices @ lattice.cell)
    stretches = np.log(np.maximum(np.linalg.svd(maps, compute_uv=False)[:, :n_periodic], 1e-9))
    dilations = stretches.mean(axis=1)
    shapes = stretches - dilations[:, None]
    strains = np.linalg.norm(shapes, axis=1)
    allowed = (np.abs(shapes).max(axis=1) <= MAX_STRAIN) & (np.abs(dilations) <= MAX_DILATION)
    placements = []
    for k in np.flatnonzero(allowed):
        matrix = np.eye(3, dtype=np.int64)
        matrix[lattice.periodic] = matrices[k]
        if n_periodic == 2:
            # A slab may lie either way up, and its cell does not show how its layers have spread.
            normal = np.outer(own_axes[2], lattice_axes[2]) * np.exp(dilations[k])
            across = [(sign * np.exp(spread) * normal, spread) for spread in LAYER_STRAINS for sign in (1, -1)]
        else:
            across = [(own_axes[n_periodic:].T @ own_axes[n_periodic:], 0.0)]
        for extra, spread in across:
            placements.append(Placement(matrix, maps[k] + extra, np.hypot(strains[k], spread / 2), dilations[k]))
    return sorted(placements, key=lambda placement: placement.strain)


def aligned_placements(lattice: Lattice, vectors: Array, sizes: list[int]) -> list[Placement]:
    """The placements that need no rotation."""
    own = lattice.cell[lattice.periodic]
    scaled = vectors @ np.linalg.pinv(own)
    matrices = np.zeros((len(sizes), len(vectors), 3), dtype=np.int64)
    for matrix, size in zip(matrices, sizes):
        matrix[:, lattice.periodic] = np.rint(scaled * _scale(own, vectors, size))
    fitting = np.rint(np.abs(np.linalg.det(matrices[:, :, lattice.periodic]))) == sizes
    return measure_placements(lattice, vectors, matrices[fitting])


def rotated_placements(lattice: Lattice, vectors: Array, size: int, strain: float) -> list[Placement]:
    """The placements on ``size`` cells in any orientation, up to symmetry and a given change of shape."""
    own = lattice.cell[lattice.periodic]
    scaled = vectors * _scale(own, vectors, size)
    lengths = np.linalg.norm(scaled, axis=1)
    reach = np.ceil(lengths.max() * np.exp(strain) * np.linalg.norm(np.linalg.pinv(own), axis=0)).astype(int)
    grid = np.indices(2 * reach + 1).reshape(len(own), -1).T - reach
    points = np.zeros((len(grid), 3), dtype=np.int64)
    points[:, lattice.periodic] = grid
    norms = np.linalg.norm(points @ lattice.cell, axis=1)
    shells = [points[(norms > length * np.exp(-strain)) & (norms < length * np.exp(strain))] for length in lengths]

    codes = shells[0] @ lattice.symmetry.rotations @ (4096 ** np.arange(3))
    matrices = shells[0][codes[0] == codes.max(axis=0)][:, None] if codes.size else shells[0][:, None]
    for axis in range(1, len(vectors)):
        products = (matrices @ lattice.cell) @ (shells[axis] @ lattice.cell).T
        slack = np.expm1(2 * strain) * lengths[:axis] * lengths[axis]
        fits = np.all(np.abs(products - (scaled[:axis] @ scaled[axis])[:, None]) <= slack[:, None], axis=1)
        if axis == 2:
            fits &= np.abs(np.cross(matrices[:, 0], matrices[:, 1]) @ shells[axis].T) == size
        earlier, added = np.nonzero(fits)
        matrices = np.concatenate([matrices[earlier], shells[axis][added, None]], axis=1)
    fitting = np.rint(np.abs(np.linalg.det(matrices[:, :, lattice.periodic]))) == size
    return measure_placements(lattice, vectors, matrices[fitting])


def plausible_sizes(lattice: Lattice, vectors: Array, least: int, most: int) -> list[int]:
    """The numbers of primitive cells, from ``least`` to ``most``, that the volume allows, likeliest first."""
    own = lattice.cell[lattice.periodic]
    volume = _scale(own, vectors, 1) ** -len(own)
    spread = np.exp(len(own) * MAX_DILATION)
    sizes = range(max(least, int(np.ceil(volume / spread))), int(min(most, volume * spread)) + 1)
    return sorted(sizes, key=lambda size: abs(np.log(size / volume)))


def _scale(own: Array, vectors: Array, size: int) -> float:
    """The factor that gives ``vectors`` the volume, or area, of ``size`` primitive cells."""
    return float((size**2 * np.linalg.det(own @ own.T) / np.linalg.det(vectors @ vectors.T)) ** (0.5 / len(own)))
