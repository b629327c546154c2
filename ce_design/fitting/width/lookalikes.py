"""Structures like those of a training set, over which to compare models when no domain is given."""

import numpy as np

from ce_design._support.arrays import Array
from ce_design.candidates.distances import DistanceFilter, MinDistance
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.supercells import hermite_normal_form

# So many structures fix an RMS difference to a few percent.
N_LOOKALIKES = 1000
# A cell with fewer active sites has few arrangements, so larger cells are tried too.
FEW_SITES = 32


def make_lookalikes(known: StructurePool, min_distance: MinDistance, n_parameters: int) -> StructurePool:
    """The known structures, then many with their compositions and the atoms of each sublattice shuffled.

    Shuffling keeps the charge of each structure, and any other rule on its composition.
    """
    lattice = known.lattice
    rng = np.random.default_rng(0)
    # Fewer structures than parameters would let a small model match them by chance.
    count = max(N_LOOKALIKES, 2 * n_parameters)
    chosen = rng.permutation(len(known))[:count]
    blocks = []
    for index in chosen:
        cells = _cells_to_fill(lattice, known.hnfs[known.hnf_ids[index]], known.occupation(index))
        n_shuffles = max(round(count / len(chosen) / len(cells)), 1)
        blocks += [(hnf, _shuffle(lattice, occupation, n_shuffles, rng)) for hnf, occupation in cells]
    shuffled = StructurePool.from_blocks(lattice, blocks)
    is_allowed = DistanceFilter(lattice, min_distance).count_clashes(shuffled) == 0
    return StructurePool.join([known, shuffled.take(np.flatnonzero(is_allowed))])


def _cells_to_fill(lattice: Lattice, hnf: Array, occupation: Array) -> list[tuple[Array, Array]]:
    """A structure's own cell and, if it is small, that cell doubled along each periodic axis, with their atoms."""
    cells = [(hnf, occupation)]
    if len(occupation) * np.mean(lattice.n_species > 1) < FEW_SITES:
        for axis in np.flatnonzero(lattice.periodic):
            doubled = hnf.copy()
            doubled[axis] *= 2
            cells.append((hermite_normal_form(doubled), np.tile(occupation, 2)))
    return cells


def _shuffle(lattice: Lattice, occupation: Array, count: int, rng: np.random.Generator) -> Array:
    occupations = np.tile(occupation, (count, 1))
    basis_sites = np.arange(len(occupation)) % len(lattice)
    for sublattice in lattice.active_sublattices:
        own = np.isin(basis_sites, sublattice.sites)
        occupations[:, own] = rng.permuted(occupations[:, own], axis=1)
    return occupations
