"""No mapping is wrong, on lattices of random symmetry, sublattices and periodicity."""

from collections import Counter

import numpy as np
from ase import Atoms
from ase.build import make_supercell
from ase.neighborlist import neighbor_list
from ase.spacegroup import Spacegroup, crystal
from icet import ClusterSpace
from scipy.linalg import expm
from scipy.spatial.transform import Rotation
from systems import random_occupation

import ce_design as cd

SUBLATTICES = [['Ag', 'Pd'], ['Ag', 'Au', 'Pd'], ['Ag', 'X'], ['Cu', 'Ni', 'X'], ['O'], ['O', 'F'], ['Li', 'X']]
SPECIAL_COORDINATES = [0, 0, 1 / 4, 1 / 3, 1 / 2, 1 / 2, 2 / 3]


def random_cell_parameters(group, rng):
    a, b, c = rng.uniform(1, 1.7, 3)
    alpha, beta, gamma = rng.uniform(75, 110, 3)
    for last, parameters in [
        (2, [a, b, c, alpha, beta, gamma]),
        (15, [a, b, c, 90, beta, 90]),
        (74, [a, b, c, 90, 90, 90]),
        (142, [a, a, c, 90, 90, 90]),
        (194, [a, a, c, 90, 90, 120]),
        (230, [a, a, a, 90, 90, 90]),
    ]:
        if group <= last:
            return parameters


def random_cluster_space(rng):
    """A crystal of any space group with up to 12 sites and 3 sublattices, or a slab, wire or particle cut from it."""
    while True:
        group = int(rng.choice([rng.integers(1, 231), rng.choice([1, 2, 12, 139, 166, 194, 221, 225, 229])]))
        n_kinds = rng.integers(1, 4)
        special = rng.choice(SPECIAL_COORDINATES, (n_kinds, 3))
        basis = np.where(rng.random((n_kinds, 3)) < 0.75, special, rng.uniform(0.05, 0.45, (n_kinds, 3)))
        if len(Spacegroup(group).unique_sites(basis)) < n_kinds:
            continue
        cellpar = random_cell_parameters(group, rng)
        parent = crystal(range(1, n_kinds + 1), basis, spacegroup=group, cellpar=cellpar, onduplicates='keep')
        if len(parent) > 12:
            continue
        scale = (rng.uniform(11, 20) * len(parent) / parent.get_volume()) ** (1 / 3)
        parent = Atoms(parent.numbers, parent.positions * scale, cell=parent.cell * scale, pbc=True)
        kinds = [SUBLATTICES[k] for k in rng.choice(len(SUBLATTICES), n_kinds)]
        if len(neighbor_list('d', parent, 1.7)) or max(len(kinds[z - 1]) for z in parent.numbers) == 1:
            continue
        open_axes = rng.permutation(3)[: rng.choice(4, p=[0.6, 0.25, 0.05, 0.1])]
        if len(open_axes):
            parent *= [int(np.ceil(6 / parent.cell.lengths()[axis])) if axis in open_axes else 1 for axis in range(3)]
            parent.center(vacuum=9, axis=open_axes.tolist())
        if len(parent) <= 24:
            cs = ClusterSpace(parent, [4.5], [kinds[z - 1] for z in parent.numbers])
            return cs, parent, open_axes


def random_structure(cs, parent, open_axes, rng):
    periodic = [axis for axis in range(3) if axis not in open_axes]
    matrix = np.eye(3, dtype=int)
    for axis in periodic:
        matrix[axis, axis] = rng.integers(1, 5 if len(parent) < 5 else 3)
        for earlier in periodic[: periodic.index(axis)]:
            matrix[axis, earlier] = rng.integers(matrix[earlier, earlier])
    return random_occupation(cs, make_supercell(parent, matrix), rng)


def disturb(ideal, rng):
    """Without vacancies, rattled, strained, shuffled, and mostly turned and shifted too."""
    structure = ideal[ideal.numbers > 0]
    structure.rattle(rng.uniform(0.01, 0.15), rng=rng)
    strain = rng.normal(0, rng.uniform(0, 0.025), (3, 3))
    deformation = expm((strain + strain.T) / 2 + rng.uniform(-0.04, 0.04) * np.eye(3))
    if rng.random() < 0.75:
        deformation = deformation @ Rotation.from_quat(rng.normal(size=4)).as_matrix()
        structure.translate(rng.normal(0, 3, 3))
    structure.set_cell(structure.cell @ deformation, scale_atoms=True)
    structure.wrap()
    return structure[rng.permutation(len(structure))]


def verdicts(seed, n_structures=6):
    """For some structures of one random lattice: right, wrong or the refusal, by icet's cluster vectors."""
    rng = np.random.default_rng(seed)
    cs, parent, open_axes = random_cluster_space(rng)
    for _ in range(n_structures):
        ideal = random_structure(cs, parent, open_axes, rng)
        # A few atoms in much empty space are no longer a lattice, and fit it in other ways as well as in their own.
        if np.mean(ideal.numbers > 0) < 0.5 or np.count_nonzero(ideal.numbers) < 4:
            continue
        try:
            (mapped,) = cd.map_to_lattice(cs, disturb(ideal, rng))
        except cd.MappingError as error:
            yield error.causes[0]
        else:
            yield 'right' if np.allclose(cs.get_cluster_vector(mapped), cs.get_cluster_vector(ideal)) else 'wrong'


def test_no_mapping_is_wrong_and_most_are_found():
    counts = Counter(verdict for seed in range(30) for verdict in verdicts(seed))
    assert counts['wrong'] == 0
    assert counts['right'] > 0.8 * counts.total() > 100
