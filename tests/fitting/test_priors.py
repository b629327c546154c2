from dataclasses import replace

import numpy as np
import pytest
from ase.build import fcc111
from ase.data import chemical_symbols
from icet import ClusterSpace
from systems import adsorbates, icet_vectors, merged, paper, plain_tau, slab, sublattices, ternary

import ce_design as cd


def test_decay_prior():
    rows = paper().as_list
    widths = [
        5 * np.sqrt(r['multiplicity'] / 6) * 0.5 ** (r['order'] - 2) * max(r['radius'] / 2**0.5, 1) ** -2
        for r in rows[2:]
    ]
    diagonal = cd.DecayPrior(5, order_decay=0.5, radial_decay=2).get_matrix(paper()).diagonal()
    np.testing.assert_allclose(diagonal[2:], np.array(widths) ** -2)
    assert diagonal[:2].max() < 1e-6


def test_coupled_prior_penalises_differences_of_ecis():
    parameters, rows = np.random.default_rng(0).normal(size=len(slab())), slab().as_list
    ecis = {row['orbit_index']: value / row['multiplicity'] for row, value in zip(rows, parameters)}
    penalty = parameters @ cd.CoupledPrior([[0, 1], [2, 3, 4]], 0.5, base=None).get_matrix(slab()) @ parameters
    assert penalty == pytest.approx(sum((ecis[a] - ecis[b]) ** 2 for a, b in [(0, 1), (2, 3), (2, 4), (3, 4)]) / 0.25)
    with pytest.raises(ValueError, match='differ in order'):
        cd.CoupledPrior([[0, 3]]).get_matrix(slab())
    with pytest.raises(ValueError, match='has only orbits'):
        cd.CoupledPrior([[0, 99]]).get_matrix(slab())


def test_coupled_prior_ties_the_inner_layers_by_default():
    cs = ClusterSpace(fcc111('Au', (1, 1, 8), a=4.0, vacuum=8, periodic=True), [3.0], ['Au', 'Pd'])
    tied = cd.CoupledPrior(base=None).get_matrix(cs).diagonal() > 0
    heights = cs.primitive_structure.positions[:, 2]
    for orbit, is_tied in zip(cs.orbit_list.orbits, tied[1:]):
        own = np.array(orbit.representative_cluster.positions)[:, 2]
        assert is_tied == (own.min() > heights.min() + 0.1 and own.max() < heights.max() - 0.1)


def test_groups_may_come_from_an_iterator():
    assert cd.CoupledPrior(zip([0, 2], [1, 3])) == cd.CoupledPrior([[0, 1], [2, 3]])


class OrderPrior(cd.Prior):
    def __init__(self, sign=1):
        self.sign = sign

    def get_matrix(self, cluster_space):
        return self.sign * np.diag([10.0 ** (row['order'] - 4) for row in cluster_space.as_list])


def test_a_subclass_works_like_its_matrix():
    pool, matrix = cd.enumerate_candidates(paper(), 4), OrderPrior().get_matrix(paper())
    vectors, values = icet_vectors(paper(), pool), np.random.default_rng(0).normal(size=len(pool))
    fit = cd.fit_cluster_expansion(paper(), pool, values, prior=OrderPrior())
    np.testing.assert_allclose(fit.parameters, np.linalg.solve(vectors.T @ vectors + matrix, vectors.T @ values))
    designer = cd.TrainingSetDesigner(paper(), pool, prior=OrderPrior())
    assert designer.score(pool) == pytest.approx(plain_tau(vectors, designer.domain.matrix, matrix))
    assert 'OrderPrior' in str(designer.select(5, random_seed=0))
    with pytest.raises(ValueError, match='matrix of OrderPrior is not positive semidefinite'):
        cd.fit_cluster_expansion(paper(), pool, values, prior=OrderPrior(-1))
    with pytest.raises(TypeError, match='get_matrix'):
        cd.Prior()


def test_the_default_is_diagonal(cs):
    matrix = cd.DecayPrior().get_matrix(cs)
    np.testing.assert_array_equal(matrix, np.diag(matrix.diagonal()))


@pytest.mark.parametrize('system', [ternary, sublattices, adsorbates, merged])
def test_a_species_covariance_can_make_two_species_alike(system):
    """If only the contrast of the last species counts, swapping the first two leaves just an even share."""
    cs = system()
    maps = max(cs.species_maps, key=len)
    numbers = sorted(maps, key=maps.get)
    contrast = np.array([cs.evaluate_cluster_function(3, a, 2) for a in range(2)])
    species = tuple(chemical_symbols[number] for number in numbers)
    prior = cd.DecayPrior(species_covariances={species: np.outer(contrast, contrast) + 1e-9 * np.eye(2)})
    structures = list(cd.sample_candidates(cs, 5, 6, random_seed=0))
    before = icet_vectors(cs, structures)
    for structure in structures:
        sites = next(s.indices for s in cs.get_sublattices(structure) if len(s.chemical_symbols) == 3)
        structure.numbers[sites] = np.where(
            structure.numbers[sites] == numbers[0], numbers[1], structure.numbers[sites]
        )
    is_interaction = np.array([row['order'] > 1 for row in cs.as_list])
    changes = (icet_vectors(cs, structures) - before)[:, is_interaction]

    def spread(prior):
        precision = prior.get_matrix(cs)[np.ix_(is_interaction, is_interaction)]
        return np.trace(changes @ np.linalg.solve(precision, changes.T))

    assert abs(spread(prior)) < 1e-6 * spread(cd.DecayPrior())
    assert spread(replace(prior, even_share=0.3)) == pytest.approx(0.3 * spread(cd.DecayPrior()), rel=1e-6)
    with pytest.raises(ValueError, match='share from 0 to 1'):
        replace(prior, even_share=25)


@pytest.mark.parametrize(('matrix', 'message'), [(np.eye(3), r'shape \(2, 2\)'), (np.ones((2, 2)), 'singular')])
def test_bad_species_covariances(matrix, message):
    with pytest.raises(ValueError, match=message):
        cd.DecayPrior(species_covariances={('Pd', 'Ag', 'Au'): matrix})
