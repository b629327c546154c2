"""Particles and wires map wherever they lie and however they are turned."""

from functools import cache

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.cluster import Decahedron, Icosahedron, Octahedron
from icet import ClusterSpace
from scipy.spatial.distance import pdist
from systems import random_occupation

import ce_design as cd
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.mapping.structures import map_each

SHAPES = {
    'octahedron': Octahedron('Pd', 4, 1, latticeconstant=3.9),
    'icosahedron': Icosahedron('Pd', 3, latticeconstant=3.9),
    'decahedron': Decahedron('Pd', 3, 2, 0, latticeconstant=3.9),
    'cuboctahedron': Octahedron('Pd', 3, 1, latticeconstant=3.9),
}


@cache
def particle(shape, *species):
    parent = Atoms(SHAPES[shape].numbers, SHAPES[shape].positions, pbc=True)
    parent.center(vacuum=8)
    return ClusterSpace(parent, [3.0], ['Au', 'Pd', *species])


def tumble(ideal, rng):
    structure = ideal[ideal.numbers > 0]
    structure.positions *= 0.96
    structure.rattle(0.08, rng=rng)
    structure.rotate(rng.uniform(20, 180), rng.normal(size=3))
    structure.translate(rng.normal(0, 10, 3))
    structure.wrap()
    return structure[rng.permutation(len(structure))]


def distances_by_pair(ideal):
    """The same for two particles if any rotation, fivefold ones too, turns one into the other."""
    kinds = pdist(ideal.numbers[:, None], lambda first, second: first[0] + second[0])
    distances = ideal.get_all_distances(mic=True)[np.triu_indices(len(ideal), 1)]
    return np.concatenate([np.sort(distances[kinds == kind]) for kind in np.unique(kinds)])


@pytest.mark.parametrize('shape', ['octahedron', 'icosahedron', 'decahedron'])
@pytest.mark.parametrize('n_vacancies', [0, 4])
def test_a_particle_shrunk_turned_and_across_its_box(shape, n_vacancies):
    cs, rng = particle(shape, 'X') if n_vacancies else particle(shape), np.random.default_rng(0)
    ideal = cs.primitive_structure.copy()
    ideal.numbers = rng.choice([46, 79], len(ideal))
    ideal.numbers[rng.choice(len(ideal), n_vacancies, replace=False)] = 0
    structure = tumble(ideal, rng)
    (mapped,) = cd.map_to_lattice(cs, structure)
    np.testing.assert_allclose(distances_by_pair(mapped), distances_by_pair(ideal), atol=1e-6)

    hinted = map_each(get_cluster_tables(cs).lattice, [structure], [ideal])
    np.testing.assert_allclose(cs.get_cluster_vector(hinted.pool[0]), cs.get_cluster_vector(ideal), atol=1e-12)
    assert hinted.relaxations[0].dilation == pytest.approx(np.log(0.96), abs=0.015)


def test_a_particle_without_a_cell():
    cs, rng = particle('octahedron'), np.random.default_rng(0)
    ideal = random_occupation(cs, cs.primitive_structure, rng)
    (whole,) = cd.map_to_lattice(cs, tumble(ideal, rng))
    structure = Atoms(whole.numbers, whole.positions)
    structure.rotate(30, 'x')
    np.testing.assert_allclose(cd.get_cluster_vectors(cs, structure)[0], cs.get_cluster_vector(ideal), atol=1e-12)


def test_a_particle_of_another_shape_or_size_is_refused():
    for other, text in [
        (Icosahedron('Pd', 2, 3.9), 'off the lattice'),
        (SHAPES['octahedron'], 'cannot hold its 38 Pd'),
    ]:
        with pytest.raises(cd.MappingError, match=text):
            cd.map_to_lattice(particle('cuboctahedron'), other)


def test_a_fragment_that_fits_in_several_places_is_ambiguous():
    fragment = Atoms('Au2Pd', [(0, 0, 0), (2.75, 0, 0), (1.38, 2.39, 0)])
    with pytest.raises(cd.MappingError, match='ambiguous'):
        cd.map_to_lattice(particle('octahedron', 'X'), fragment)


def test_a_wire_turned_about_its_axis():
    parent = bulk('Pd', a=3.9, cubic=True).repeat((2, 1, 1))
    parent.center(vacuum=8, axis=(0, 1))
    cs, rng = ClusterSpace(parent, [3.0], ['Au', 'Pd']), np.random.default_rng(0)
    ideal = random_occupation(cs, parent.repeat((1, 1, 3)), rng)
    structure = ideal.copy()
    structure.rotate(50, 'z', center='COP')
    structure.rattle(0.05, rng=rng)
    np.testing.assert_allclose(cd.get_cluster_vectors(cs, structure)[0], cs.get_cluster_vector(ideal), atol=1e-12)
