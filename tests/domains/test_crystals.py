"""Infinite crystals against Gauss quadrature over icet's own averages."""

from functools import cache

import numpy as np
import pytest
from ase.build import bulk
from ase.data import atomic_numbers
from hypothesis import given
from hypothesis import strategies as st
from icet import ClusterExpansion, ClusterSpace
from mchammer.calculators import ClusterExpansionCalculator
from mchammer.ensembles import SemiGrandCanonicalEnsemble
from scipy.special import roots_jacobi, roots_legendre
from systems import (
    OXYFLUORIDE_CHARGES,
    YSZ_CHARGES,
    all_occupations,
    icet_vectors,
    oxyfluoride,
    paper,
    second_moments,
    slab,
    sublattices,
    ternary,
    ysz,
)

import ce_design as cd


def gauss(low, high, n=6):
    nodes, weights = roots_legendre(n)
    return zip(low + (high - low) * (nodes + 1) / 2, weights * (high - low) / 2)


def assert_quadrature(domain, vector_at, points):
    nodes, weights = zip(*points)
    expected = second_moments(np.array([vector_at(node) for node in nodes]), weights)
    np.testing.assert_allclose(domain.matrix, expected, rtol=0, atol=1e-10)


def random_alloy(cs, concentrations):
    """Each cluster function as the product of its sites' mean point functions, from icet's own listing."""

    def mean(letter, function):
        site = next(s for s in cs.get_sublattices(cs.primitive_structure) if s.symbol == letter).indices[0]
        species = cs.species_maps[site]
        fractions = {species[atomic_numbers[symbol]]: c for symbol, c in concentrations[letter].items()}
        return sum(c * cs.evaluate_cluster_function(len(species), function, s) for s, c in fractions.items())

    mean = cache(mean)
    factors = [map(mean, r['sublattices'], r['multicomponent_vector'], strict=True) for r in cs.as_list[1:]]
    return np.array([1] + [np.prod([*own]) for own in factors])


def ternary_alloy(node):
    return random_alloy(ternary(), {'A': {'Ag': node[0], 'Au': node[1], 'Pd': 1 - sum(node)}})


@given(st.floats(0, 1), st.floats(0, 1), st.floats(0, 1))
def test_one_composition_equals_icets_random_alloy(a, b, c):
    concentrations = {'A': {'Ag': a, 'Au': 1 - a}, 'B': {'Ag': b, 'Au': (1 - b) * c, 'Pd': (1 - b) * (1 - c)}}
    vector = random_alloy(sublattices(), concentrations)
    domain = cd.FixedCompositionDomain(sublattices(), concentrations)
    np.testing.assert_allclose(domain.matrix, np.outer(vector, vector), atol=1e-10)


def test_whole_simplex():
    points = [((x, y), u * v) for x, u in gauss(0, 1) for y, v in gauss(0, 1 - x)]
    assert_quadrature(cd.UniformCompositionDomain(ternary()), ternary_alloy, points)


def test_ranges_that_cut_a_pentagon():
    domain = cd.UniformCompositionDomain(ternary(), ranges={'Ag': (0.1, 0.7), 'Au': (0, 0.5)})
    strips = [*gauss(0.1, 0.5), *gauss(0.5, 0.7)]
    assert_quadrature(domain, ternary_alloy, [((x, y), u * v) for x, u in strips for y, v in gauss(0, min(0.5, 1 - x))])


def test_linear_constraints_down_to_a_line_and_a_point():
    half = cd.UniformCompositionDomain(ternary(), inequalities=[({'Au': 1, 'Ag': -1}, 0)])
    strips = [*gauss(0, 0.5), *gauss(0.5, 1)]
    assert_quadrature(half, ternary_alloy, [((x, y), u * v) for x, u in strips for y, v in gauss(0, min(x, 1 - x))])
    line = cd.UniformCompositionDomain(ternary(), equalities=[({'Ag': 1, 'Au': -2}, 0)])
    assert_quadrature(line, ternary_alloy, [((2 * y, y), v) for y, v in gauss(0, 1 / 3)])
    point = cd.UniformCompositionDomain(ternary(), ranges={'Ag': (0.6, 1), 'Au': (0.4, 1)})
    assert_quadrature(point, ternary_alloy, [((0.6, 0.4), 1)])


def test_dirichlet():
    def beta(a, b):
        nodes, weights = roots_jacobi(6, b - 1, a - 1)
        return zip((nodes + 1) / 2, weights)

    domain = cd.DirichletCompositionDomain(ternary(), {'Ag': 0.5, 'Au': 0.3, 'Pd': 0.2}, sharpness=7)
    assert_quadrature(
        domain, ternary_alloy, [((x, (1 - x) * y), u * v) for x, u in beta(3.5, 3.5) for y, v in beta(2.1, 1.4)]
    )


def test_charge_ties_the_sublattices_of_zirconia():
    def alloy(y):
        return random_alloy(ysz(), {'A': {'O': 1 - y / 4, 'X': y / 4}, 'B': {'Y': y, 'Zr': 1 - y}})

    assert_quadrature(cd.UniformCompositionDomain(ysz(), charges=YSZ_CHARGES), alloy, gauss(0, 1))
    assert_quadrature(
        cd.UniformCompositionDomain(ysz(), charges=YSZ_CHARGES, ranges={'X': (0.01, 0.05)}), alloy, gauss(0.04, 0.2)
    )


def test_shared_species_under_charge_balance():
    """With Li alone on the tetrahedral sites and no Mn²⁺, Mn⁴⁺ or vacancy on the others, F = 2 − 2t − 1 − 2m."""

    def alloy(node):
        t, m = node
        cations = {'Li': 1 - m, 'Tc': m, 'Mn': 0, 'Re': 0, 'X': 0}
        fluorine = 1 - 2 * t - 2 * m
        concentrations = {'A': {'F': fluorine, 'O': 1 - fluorine}, 'B': cations, 'C': {'Li': t, 'X': 1 - t, 'Mn': 0}}
        return random_alloy(oxyfluoride(), concentrations)

    ranges = {'B': dict.fromkeys(['Mn', 'Re', 'X'], (0, 0)), 'C': {'Mn': (0, 0)}}
    domain = cd.UniformCompositionDomain(oxyfluoride(), charges=OXYFLUORIDE_CHARGES, ranges=ranges)
    assert_quadrature(domain, alloy, [((t, m), u * v) for t, u in gauss(0, 0.5, 4) for m, v in gauss(0, 0.5 - t, 4)])


def test_segregation_in_a_slab():
    """No cluster wraps in a 2 × 2 cell, so independent sites there average to the infinite alloy."""
    cell = slab().primitive_structure.repeat((2, 2, 1))
    inner = np.abs(cell.positions[:, 2] - cell.positions[:, 2].mean()) < 0.1
    structures = all_occupations(slab(), cell)
    vectors, gold = icet_vectors(slab(), structures), np.array([s.numbers == 79 for s in structures])

    @cache
    def alloy(node):
        chances = np.where(inner, node[1], node[0])
        return np.prod(np.where(gold, chances, 1 - chances), axis=1) @ vectors

    assert cd.get_site_classes(slab())['sites'].map(len).to_dict() == {'A1': 2, 'A2': 1}
    fixed = cd.FixedCompositionDomain(slab(), {'A1': {'Au': 0.9, 'Pd': 0.1}, 'A2': {'Au': 0.2, 'Pd': 0.8}})
    assert_quadrature(fixed, alloy, [((0.9, 0.2), 1)])
    free = cd.UniformCompositionDomain(slab(), ranges={'A1': {'Au': (0.5, 1)}})
    assert_quadrature(free, alloy, [((x, y), u * v) for x, u in gauss(0.5, 1) for y, v in gauss(0, 1)])
    tied = cd.UniformCompositionDomain(slab(), ranges={'Au': (0.5, 0.5)}, per_site_class=True)
    assert_quadrature(tied, alloy, [((x, 1.5 - 2 * x), u) for x, u in gauss(0.25, 0.75)])


def test_isotropic_domain_is_the_identity_for_orthonormal_functions():
    expected = 0.5 ** np.array([row['order'] for row in ternary().as_list])
    np.testing.assert_allclose(cd.IsotropicDomain(ternary()).matrix, np.diag(expected), atol=1e-14)


def test_default_domain_is_candidates_and_their_alloys():
    pool = cd.enumerate_candidates(ternary(), 3)
    nodes = {(s.symbols.count('Ag') * 6 // len(s), s.symbols.count('Au') * 6 // len(s)) for s in pool}
    alloys = np.array([ternary_alloy(np.array(node) / 6) for node in nodes])
    expected = 0.9 * second_moments(icet_vectors(ternary(), pool)) + 0.1 * second_moments(alloys)
    np.testing.assert_allclose(cd.TrainingSetDesigner(ternary(), [*pool, pool[5]]).domain.matrix, expected, atol=1e-12)


def test_monte_carlo_without_its_equilibration():
    cs = ClusterSpace(bulk('Ag', a=4.0), [3.0], ['Ag', 'Pd'])
    start = cs.primitive_structure.repeat(6)
    calculator = ClusterExpansionCalculator(start, ClusterExpansion(cs, [0, 0, 0.02]))
    run = SemiGrandCanonicalEnsemble(
        start,
        calculator,
        2000,
        {'Ag': 0, 'Pd': 0},
        random_seed=1,
        ensemble_data_write_interval=20,
        trajectory_write_interval=20,
    )
    run.run(2000)
    vectors = icet_vectors(cs, run.data_container.get('trajectory'))
    given_start = cd.EmpiricalDomain.from_data_containers(cs, [run.data_container], start=1000)
    np.testing.assert_allclose(given_start.matrix, second_moments(vectors[50:]), atol=1e-12)
    assert cd.EmpiricalDomain(cs, run.data_container).matrix[1, 1] < 0.2 * second_moments(vectors)[1, 1]
    with pytest.raises(TypeError, match='pickles'):
        cd.EmpiricalDomain.from_data_containers(cs, 'run.dc')


@pytest.mark.parametrize(
    ('build', 'message'),
    [
        (lambda: cd.FixedCompositionDomain(paper(), {'Ag': 0.5, 'Pd': 0.6}), 'sum 1.1.*sum to one'),
        (lambda: cd.FixedCompositionDomain(paper(), {'Ag': 0.5, 'Cu': 0.5}), "'Cu'.*Ag, Pd"),
        (lambda: cd.FixedCompositionDomain(ysz(), {'Y': 0.5, 'Zr': 0.5}), 'leaves A open'),
        (lambda: cd.UniformCompositionDomain(sublattices(), ranges={'Ag': (0, 1)}), 'several sublattices'),
        (lambda: cd.UniformCompositionDomain(paper(), ranges={'Ag': (10, 50)}), '0 ≤ low ≤ high ≤ 1'),
        (lambda: cd.UniformCompositionDomain(paper(), ranges={'B': {'Ag': (0, 1)}}), "names 'B'"),
        (
            lambda: cd.UniformCompositionDomain(ternary(), ranges={'Ag': (0.6, 1), 'Pd': (0, 0.9), 'Au': (0.5, 1)}),
            'satisfies Ag ≥ 0.6 together with Au ≥ 0.5;',
        ),
        (
            lambda: cd.UniformCompositionDomain(ysz(), charges=YSZ_CHARGES, ranges={'X': (0.3, 1)}),
            'neutrality.*X ≥ 0.3',
        ),
        (lambda: cd.OrderedDomain(ysz(), 4, charges={'Zr': 4, 'Y': 3, 'O': 2}), 'satisfies charge neutrality'),
        (lambda: cd.UniformCompositionDomain(ysz(), charges={'Zr': 4, 'O': -2}), 'lacks Y'),
        (
            lambda: cd.MixtureDomain([cd.IsotropicDomain(paper()), cd.IsotropicDomain(ternary())]),
            'another cluster space',
        ),
        (lambda: cd.EmpiricalDomain(paper(), []), 'no structures'),
    ],
)
def test_bad_input(build, message):
    with pytest.raises(ValueError, match=message):
        build()
