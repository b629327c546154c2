"""Domains under minimum distances, against lists of all occupations."""

from collections import Counter
from functools import cache

import numpy as np
import pytest
from ase.neighborlist import neighbor_list
from systems import (
    YSZ_CHARGES,
    adsorbates,
    all_occupations,
    closest,
    icet_vectors,
    paper,
    second_moments,
    total_charge,
    ysz,
)

import ce_design as cd
from ce_design.domains.defaults import domain_of_lattice
from ce_design.domains.recipes import rebuild_domain

RULE = {'O': 3.0, ('N', 'O'): 3.0}


def keeps_rule(structure):
    return closest(structure, 'O', 'O') > 3 and closest(structure, 'N', 'O') > 3


@cache
def forbidden_pairs_per_site():
    pool = cd.sample_candidates(adsorbates(), 60, [7, 9], random_seed=0)
    counts = []
    for structure in pool:
        first, second = neighbor_list('ij', structure, 3.0)
        pairs = np.column_stack([structure.numbers[first], structure.numbers[second]]).tolist()
        counts.append((pairs.count([8, 8]) / 2 + pairs.count([7, 8])) * 4 / len(structure))
    return np.linalg.lstsq(icet_vectors(adsorbates(), pool), counts)[0]


def assert_no_weight_on_forbidden_pairs(domain):
    """The number of forbidden pairs is linear in the cluster vector, so its mean square over a domain must vanish."""
    weights = forbidden_pairs_per_site()
    assert weights @ cd.UniformCompositionDomain(adsorbates()).matrix @ weights > 1
    assert weights @ domain.matrix @ weights == pytest.approx(0, abs=1e-10)
    assert all(map(keeps_rule, domain.sample(3, random_seed=0)))


def test_a_cell_equals_the_list_of_its_allowed_occupations():
    cs = paper()
    cell = cs.primitive_structure.repeat((2, 2, 2))
    allowed = [s for s in all_occupations(cs, cell) if closest(s, 'Pd', 'Pd') > 3]
    n_alike = Counter(s.symbols.count('Pd') for s in allowed)
    expected = second_moments(icet_vectors(cs, allowed), [1 / n_alike[s.symbols.count('Pd')] for s in allowed])
    domain = cd.SupercellDomain(cs, cell, concentrations='uniform', min_distance={'Pd': 3.0})
    np.testing.assert_allclose(domain.matrix, expected, atol=1e-12)


def test_a_cell_with_several_orderings_of_each_composition():
    cs = adsorbates()
    cell = cs.primitive_structure.repeat(np.where(cs.primitive_structure.cell.lengths() > 10, 1, 3))
    fractions = {'O': 1 / 9, 'N': 1 / 9, 'X': 7 / 9}
    sites = np.flatnonzero(cell.numbers != 78)
    allowed = []
    for site in sites[1:]:
        structure = cell.copy()
        structure.numbers[sites] = 0
        structure.numbers[[sites[0], site]] = 8, 7
        allowed += [structure] * int(keeps_rule(structure))
    domain = cd.SupercellDomain(cs, cell, concentrations=fractions, min_distance=RULE)
    vectors = icet_vectors(cs, allowed)
    # Three standard errors of 600 draws from two orderings.
    error = 3 * np.abs(vectors[0] - vectors[1]).max() / 2 / np.sqrt(600)
    assert len(allowed) == 2 and error > 0
    np.testing.assert_allclose(domain.mean, vectors.mean(axis=0), rtol=0, atol=error)


@pytest.mark.parametrize(
    'build',
    [
        lambda cs, pool: cd.TrainingSetDesigner(cs, pool).domain,
        lambda cs, pool: cd.TrainingSetDesigner(cs, pool[:4] + pool[20:24]).domain,
        lambda cs, pool: cd.TrainingSetDesigner(cs, list(cd.enumerate_candidates(cs, 8, min_distance=RULE))).domain,
        lambda cs, pool: (
            cd.TrainingSetDesigner(cs, cd.sample_candidates(cs, 20, 9, min_distance=RULE, random_seed=0)).domain
        ),
        lambda cs, pool: rebuild_domain(cs, cd.TrainingSetDesigner(cs, pool[:4]).domain.recipe),
        lambda cs, pool: rebuild_domain(cs, domain_of_lattice(cs, supercell=pool[-1], min_distance=RULE).recipe),
    ],
    ids=['pool', 'slices', 'list', 'sampled', 'stored slice', 'no candidates'],
)
def test_default_domains_hold_only_allowed_structures(build):
    domain = build(adsorbates(), cd.enumerate_candidates(adsorbates(), 6, min_distance=RULE))
    assert_no_weight_on_forbidden_pairs(domain)


def test_random_alloys_cover_the_compositions_that_the_rule_leaves():
    domain = cd.UniformCompositionDomain(adsorbates(), ranges={'N': (0, 0)}, min_distance={'O': 3.0})
    coverages = domain.sample_compositions(2000, random_seed=0)['A:O']
    # Hard hexagons cover at most a third of the sites, and jam at random near 0.23.
    assert 0.25 < coverages.max() <= 1 / 3
    assert coverages.mean() == pytest.approx(coverages.max() / 2, abs=0.02)
    assert domain.description == 'random alloys, with N = 0; O–O ≥ 3 Å'


def test_charges_hold_together_with_a_rule():
    domain = cd.UniformCompositionDomain(ysz(), charges=YSZ_CHARGES, min_distance={'X': 4.0})
    samples = domain.sample(10, random_seed=0)
    assert all(total_charge(s, YSZ_CHARGES) == 0 and closest(s, 'X', 'X') > 4 for s in samples)
    assert len({s.symbols.count('X') for s in samples}) > 2


def test_a_rule_that_cannot_be_kept():
    with pytest.raises(ValueError, match='No occupation was found that keeps Pd–Pd ≥ 3 Å'):
        cd.OrderedDomain(paper(), 3, ranges={'Pd': (0.5, 1)}, min_distance={'Pd': 3.0})
    with pytest.raises(ValueError, match='needs `concentrations`'):
        cd.SupercellDomain(paper(), paper().primitive_structure.repeat(2), min_distance={'Pd': 3.0})


def test_a_rule_reaches_from_the_design_to_the_prediction():
    cs = adsorbates()
    design = cd.TrainingSetDesigner(cs).generate(8, 7, min_distance=RULE, effort=0.1, random_seed=0)
    assert_no_weight_on_forbidden_pairs(design.domain)
    values = np.random.default_rng(0).normal(size=len(design))
    fit = cd.fit_cluster_expansion(cs, design.structures, values)
    small = cd.enumerate_candidates(cs, 3)
    is_allowed = np.array([keeps_rule(structure) for structure in small])
    assert np.isfinite(fit.predict(small[is_allowed])[0]).all()
    with pytest.raises(ValueError, match=f'{np.sum(~is_allowed)} of the given structures'):
        fit.predict(small)
    lifted = cd.fit_cluster_expansion(cs, design.structures, values, min_distance={})
    assert np.isfinite(lifted.predict(small)[0]).all()
