import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111
from ase.cluster import Octahedron
from ase.constraints import FixAtoms, FixBondLength, FixCartesian, FixedLine, FixedPlane, FixScaled, FixSymmetry
from hypothesis import given
from hypothesis import strategies as st
from icet import ClusterSpace

import ce_design as cd
from ce_design.lattice.site_settings import build_constraints, read_freedom


def allowed_forces(structure, forces):
    forces = forces.copy()
    for constraint in structure.constraints:
        constraint.adjust_forces(structure, forces)
    return forces


def test_a_plain_cluster_space_keeps_its_parents_settings():
    """The parent is a supercell, whose layers are told apart by their heights."""
    parent = fcc111('Ni', (2, 1, 4), a=3.5, vacuum=8, periodic=True)
    layers = parent.get_tags()
    parent.constraints = [FixAtoms(mask=layers == 4), FixScaled(np.flatnonzero(layers == 3), [True, True, False])]
    parent.set_initial_magnetic_moments(0.1 * layers)
    cs = ClusterSpace(parent, [3.0], ['Ni', 'Cu'])
    with pytest.warns(UserWarning, match='both sides for equal'):
        structures = cd.to_real_atoms(cs, cd.enumerate_candidates(cs, 3)[::97])
    for structure in structures:
        layer = 4 - np.rint((structure.positions[:, 2] - 8) / (3.5 / 3**0.5))
        assert np.array_equal(structure.get_tags(), layer)
        assert np.allclose(structure.get_initial_magnetic_moments(), 0.1 * layer)
        free = np.column_stack([layer < 3, layer < 3, layer < 4])
        assert np.allclose(allowed_forces(structure, np.ones((len(structure), 3))), free)


@given(st.integers(0, 10**6), st.booleans())
def test_constraints_survive_as_projectors(seed, scaled):
    rng = np.random.default_rng(seed)
    structure = Atoms('H6', cell=3 * np.eye(3) + rng.uniform(-1, 1, (3, 3)), pbc=True)
    structure.constraints = [
        FixAtoms([0]),
        FixCartesian([1], rng.random(3) < 0.5),
        FixedLine([2], rng.normal(size=3)),
        FixedPlane([3], rng.normal(size=3)),
    ]
    rebuilt = structure.copy()
    rebuilt.constraints = build_constraints(read_freedom(structure), structure.cell.array, scaled=scaled)
    step = rng.normal(size=(6, 3))
    structure.set_positions(step)
    rebuilt.set_positions(structure.positions)
    assert np.allclose(rebuilt.positions, structure.positions)
    assert np.allclose(read_freedom(rebuilt), read_freedom(structure))


@pytest.mark.parametrize('turn', [0, 90, 37])
def test_molecules_point_out_of_both_surfaces(turn):
    parent = fcc111('Pt', (1, 1, 2), a=3.97, vacuum=9)
    parent += Atoms('O2', parent.positions + [[0, 0, -1.9], [0, 0, 1.9]])
    parent.rotate(turn, 'x', rotate_cell=True)
    cs = cd.build_cluster_space(parent, [3.0], [['Pt'], ['Pt'], ['CO', 'X'], ['CO', 'X']])
    covered = max(cd.to_real_atoms(cs, cd.enumerate_candidates(cs, 1)), key=len)
    assert covered.get_chemical_formula() == 'C2O2Pt2'
    to_platinum = covered.get_all_distances(mic=True)[:4, 4:].min(axis=1)
    assert to_platinum == pytest.approx([1.9, 1.9, 3.05, 3.05], abs=0.01)


def test_molecules_point_away_from_a_particle():
    core = Octahedron('Pt', 2)
    outward = core.positions - core.positions.mean(axis=0)
    parent = core + Atoms('O6', core.positions + outward)
    cs = cd.build_cluster_space(parent, [6.0], [['Pt']] * 6 + [['NO', 'X']] * 6)
    covered = max(cd.to_real_atoms(cs, cd.enumerate_candidates(cs, 1)), key=len)
    radii = np.linalg.norm(covered.positions - covered.positions.mean(axis=0), axis=1)
    assert radii[6:12] - radii[:6] == pytest.approx([1.14] * 6, abs=0.02)


def test_an_ion_has_its_own_moment_along_that_of_its_site():
    parent = Atoms('Fe2', scaled_positions=[[0, 0, 0], [0.5, 0.5, 0.5]], cell=[3, 3, 3], magmoms=[1, -1], pbc=True)
    cs = cd.build_cluster_space(parent, [3.1], [['Fe3+', 'Al3+'], ['Fe2+', 'Fe3+', 'Co']])
    moments = {
        tuple(sorted(s.get_initial_magnetic_moments())) for s in cd.to_real_atoms(cs, cd.enumerate_candidates(cs, 1))
    }
    assert moments == {(second, first) for first in (5, 0) for second in (-4, -5, -1)}


def test_a_candidates_own_settings_win():
    parent = bulk('Fe', a=2.87)
    cs = ClusterSpace(parent, [3.0], ['Fe', 'Al', 'X'])
    own = parent.repeat((3, 1, 1))
    own.symbols = 'XFeAl'
    own.set_initial_magnetic_moments([0, -3, 0.5])
    own.set_tags([7, 8, 9])
    own.set_masses([0, 57, 27])
    own.constraints = [FixAtoms([0, 1])]
    (real,) = cd.to_real_atoms(cs, [own])
    assert real.get_masses().tolist() == [27, 57]
    assert real.get_chemical_symbols() == ['Al', 'Fe'] and real.get_tags().tolist() == [9, 8]
    assert real.get_initial_magnetic_moments().tolist() == [0.5, -3] and real.constraints[0].index.tolist() == [1]


@pytest.mark.parametrize(
    ('settings', 'cause'),
    [
        ({'magmoms': [2, -2]}, 'Ni_up and Ni_down'),
        ({'constraint': FixAtoms([0])}, 'whole layers'),
        ({'constraint': FixBondLength(0, 1)}, 'FixBondLengths cannot be repeated'),
    ],
)
def test_settings_that_fit_no_other_supercell_are_not_dropped(settings, cause):
    parent = Atoms('Ni2', scaled_positions=[[0, 0, 0], [0.5, 0.5, 0.5]], cell=[3, 3, 3], pbc=True, **settings)
    with pytest.raises(ValueError, match=cause):
        cd.build_cluster_space(parent, [3.1], ['Ni', 'Cu'])
    plain = ClusterSpace(parent, [3.1], ['Ni', 'Cu'])
    candidates = cd.enumerate_candidates(plain, 2)
    with pytest.raises(ValueError, match=cause):
        cd.to_real_atoms(plain, candidates)


def test_the_constraint_of_the_parents_own_relaxation_is_left_out():
    parent = bulk('Ti', 'hcp', a=2.95, c=4.68)
    parent.constraints = [FixSymmetry(parent)]
    for build in (ClusterSpace, cd.build_cluster_space):
        cs = build(parent, [3.0], ['Ti', 'Zr'])
        assert [real.constraints for real in cd.to_real_atoms(cs, cd.enumerate_candidates(cs, 1))] == [[]] * 3
