import pickle

import numpy as np
import pytest
from ase.build import bulk, make_supercell
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from icet import ClusterSpace, StructureContainer
from systems import SYSTEMS, icet_vectors, paper, random_occupation, small_pool, ternary

import ce_design as cd
from ce_design.adapters.cluster_tables import get_cluster_tables


@given(st.sampled_from(list(SYSTEMS)), arrays(int, (3, 3), elements=st.integers(-2, 2)), st.integers(0, 1000))
def test_equal_to_icet_for_shuffled_unwrapped_and_left_handed_cells(name, matrix, seed):
    matrix = matrix + np.diag([1, 0, 2])
    assume(0 < abs(round(np.linalg.det(matrix))) <= 12)
    cs, rng = SYSTEMS[name](), np.random.default_rng(seed)
    structure = random_occupation(cs, make_supercell(cs.primitive_structure, matrix), rng)
    expected = cs.get_cluster_vector(structure)
    structure = structure[rng.permutation(len(structure))]
    structure.positions += rng.integers(-2, 3, (len(structure), 3)) @ structure.cell
    structure.cell[0] *= rng.choice([-1, 1])
    np.testing.assert_allclose(cd.get_cluster_vectors(cs, [structure])[0], expected, rtol=0, atol=1e-12)


def test_pools_equal_icet(cs):
    pool = small_pool(cs)
    expected = icet_vectors(cs, pool)
    for structures in (pool, list(pool), iter(pool)):
        np.testing.assert_allclose(cd.get_cluster_vectors(cs, structures), expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize('species', [['Ag', 'Au', 'Cu', 'Pd'], ['Ag', 'Au', 'Cu', 'Ni', 'Pd', 'X']])
def test_many_species(species):
    cs = ClusterSpace(bulk('Ag', a=4.0), [4.1, 4.1, 2.9], species)
    structure = random_occupation(cs, cs.primitive_structure.repeat((3, 2, 1)), np.random.default_rng(0))
    np.testing.assert_allclose(cd.get_cluster_vectors(cs, structure)[0], cs.get_cluster_vector(structure), atol=1e-12)


def test_a_designer_keeps_the_cluster_space_that_it_was_given():
    cs = ClusterSpace(bulk('Ag', a=4.0), [5.0, 3.0], ['Ag', 'Pd'])
    pool = cd.enumerate_candidates(cs, 4)
    designer, size = cd.TrainingSetDesigner(cs, pool), len(cs)
    cs.prune_orbit_list([2])
    assert cd.get_cluster_vectors(cs, pool).shape[1] == size - 1
    assert designer.select(8, random_seed=0).to_structure_container().get_fit_data(key=None)[0].shape == (8, size)


def test_snapshots_can_be_pickled(cs):
    pool = small_pool(cs)
    tables, copy = pickle.loads(pickle.dumps((get_cluster_tables(cs), pool)))
    np.testing.assert_array_equal(tables.vectors(copy), cd.get_cluster_vectors(cs, pool))


def test_containers_go_in_with_their_stored_vectors():
    container = StructureContainer(paper())
    for structure in cd.enumerate_candidates(paper(), 3):
        container.add_structure(structure)
    container[0].cluster_vector[1] = 0.123
    assert cd.get_cluster_vectors(paper(), container)[0, 1] == 0.123
    with pytest.raises(ValueError, match='StructureContainer .* another cluster space'):
        cd.get_cluster_vectors(ternary(), container)


def test_wrong_types_are_named():
    with pytest.raises(TypeError, match='Entry 1 of structures is a str'):
        cd.get_cluster_vectors(paper(), [bulk('Ag', a=4.0), 'POSCAR'])
    with pytest.raises(TypeError, match='give an icet ClusterSpace'):
        cd.enumerate_candidates(bulk('Ag'), 2)
