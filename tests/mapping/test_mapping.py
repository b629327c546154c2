import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, make_supercell
from hypothesis import given
from hypothesis import strategies as st
from icet.tools import map_structure_to_reference
from systems import SYSTEMS, adsorbates, icet_vectors, paper, random_occupation, slab, sublattices, ternary

import ce_design as cd


def relax(ideal, rng, rotate=False):
    structure = ideal[ideal.numbers > 0]
    structure.rattle(0.06, rng=rng)
    structure.set_cell(structure.cell @ np.diag(1.03 + rng.normal(0, 0.015, 3)), scale_atoms=True)
    if rotate:
        structure.rotate(rng.uniform(0, 180), rng.normal(size=3), rotate_cell=True)
        structure.translate(rng.normal(size=3))
    structure.wrap()
    return structure[rng.permutation(len(structure))]


@given(st.sampled_from(list(SYSTEMS)), st.integers(0, 1000), st.booleans())
def test_relaxed_rotated_and_shuffled_without_vacancies(name, seed, rotate):
    cs, rng = SYSTEMS[name](), np.random.default_rng(seed)
    ideal = cd.sample_candidates(cs, 1, range(5, 13), random_seed=seed)[0]
    if name == 'sublattices':
        ideal.symbols[1] = 'Pd'
    np.testing.assert_allclose(
        cd.get_cluster_vectors(cs, relax(ideal, rng, rotate))[0], cs.get_cluster_vector(ideal), atol=1e-12
    )


def test_agrees_with_icets_mapping():
    rng = np.random.default_rng(0)
    relaxed = [relax(ideal, rng) for ideal in cd.sample_candidates(ternary(), 5, [6, 8], random_seed=0)]
    expected = [
        map_structure_to_reference(s, ternary().primitive_structure, suppress_warnings=True)[0] for s in relaxed
    ]
    np.testing.assert_allclose(
        icet_vectors(ternary(), cd.map_to_lattice(ternary(), relaxed)), icet_vectors(ternary(), expected), atol=1e-12
    )


@pytest.mark.parametrize('name', ['structure.cif', 'POSCAR'])
def test_file_round_trips(cs, tmp_path, name):
    ideal = cd.sample_candidates(cs, 1, 7, random_seed=1)[0]
    if cs is sublattices():
        ideal.symbols[1] = 'Pd'
    ase.io.write(tmp_path / name, ideal[ideal.numbers > 0])
    np.testing.assert_allclose(
        cd.get_cluster_vectors(cs, ase.io.read(tmp_path / name))[0], cs.get_cluster_vector(ideal), atol=1e-12
    )


def test_a_large_rotated_cell():
    rng = np.random.default_rng(0)
    ideal = random_occupation(ternary(), bulk('Ag', a=4.0, cubic=True).repeat(4), rng)
    np.testing.assert_allclose(
        cd.get_cluster_vectors(ternary(), relax(ideal, rng, True))[0], ternary().get_cluster_vector(ideal), atol=1e-12
    )


@pytest.mark.parametrize('vacuum', [None, 5, 20])
def test_a_slab_without_pbc_or_with_other_vacuum(vacuum):
    ideal = random_occupation(slab(), slab().primitive_structure.repeat((2, 3, 1)), np.random.default_rng(0))
    structure = ideal.copy()
    structure.pbc = [True, True, False]
    if vacuum is None:
        structure.cell[2] = 0
    else:
        structure.center(vacuum=vacuum, axis=2)
    np.testing.assert_allclose(
        cd.get_cluster_vectors(slab(), structure)[0], slab().get_cluster_vector(ideal), atol=1e-12
    )


def test_a_fully_vacant_sublattice():
    bare = adsorbates().primitive_structure.repeat((2, 2, 1))
    (mapped,) = cd.map_to_lattice(adsorbates(), bare[bare.numbers == 78])
    assert mapped.get_chemical_formula() == 'Pt12X4'


def test_what_left_the_lattice_is_named():
    on_bridge = adsorbates().primitive_structure.repeat((3, 3, 1))
    on_bridge = on_bridge[(on_bridge.numbers == 78) | (np.arange(36) == np.argmax(on_bridge.numbers != 78))]
    on_bridge.positions[on_bridge.numbers != 78] += [0, 1.2, 0]
    cases = [
        (adsorbates(), on_bridge, 'off the lattice'),
        (paper(), bulk('Ag', 'bcc', a=3.17, cubic=True), 'off the lattice'),
        (paper(), bulk('Ag', 'hcp', a=2.83), 'off the lattice'),
        (paper(), bulk('Ag', a=4.0).repeat(2)[:-1], 'off the lattice'),
        (paper(), bulk('Ag', a=8.0), 'in about this volume'),
        (paper(), Atoms('Ag2', [[0, 0, 0], [2, 2, 0]]), 'no cell'),
    ]
    for cs, structure, cause in cases:
        with pytest.raises(cd.MappingError, match=f'Structure 0 of structures: .*{cause}'):
            cd.get_cluster_vectors(cs, [structure])


def test_a_shift_between_sublattices_that_share_species_is_ambiguous():
    ideal = make_supercell(sublattices().primitive_structure, np.eye(3))
    ideal.symbols = 'AgAu'
    moved = ideal.copy()
    moved.rattle(0.03, seed=0)
    np.testing.assert_allclose(
        cd.get_cluster_vectors(sublattices(), moved)[0], sublattices().get_cluster_vector(ideal), atol=1e-12
    )
    moved.translate([0.7, 0.8, 0.75])
    with pytest.raises(cd.MappingError, match='ambiguous'):
        cd.get_cluster_vectors(sublattices(), moved)
