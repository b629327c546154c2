"""The example of Mueller and Ceder, Phys. Rev. B 82, 184107 (2010)."""

import numpy as np
import pytest
from ase.build import bulk
from systems import paper

import ce_design as cd

# τ of all structures of up to 3, 4 and 5 atoms, and of the best 10 of those.
TABLE = {
    'isotropic': (47.161458, 3.033635, 2.039065, 7.303347),
    'cell': (0.893913, 0.101639, 0.055373, 0.274240),
    'all': (0.294271, 0.072435, 0.036298, 0.101195),
    'uniform': (0.541984, 0.178484, 0.107335, 0.301040),
}
DOMAINS = {
    'isotropic': cd.IsotropicDomain,
    'cell': lambda cs: cd.SupercellDomain(cs, bulk('Ag', a=4.0, cubic=True).repeat(2)),
    'all': cd.AllStructuresDomain,
    'uniform': cd.UniformCompositionDomain,
}


def designer(name):
    return cd.TrainingSetDesigner(
        paper(), cd.enumerate_candidates(paper(), 5), domain=DOMAINS[name](paper()), prior=None
    )


def test_counts():
    assert [len(cd.enumerate_candidates(paper(), size)) for size in (3, 4, 5)] == [10, 29, 57]


@pytest.mark.parametrize('name', TABLE)
def test_fixed_sets(name):
    taus = [designer(name).score(cd.enumerate_candidates(paper(), size)) for size in (3, 4, 5)]
    assert taus == pytest.approx(TABLE[name][:3], abs=1e-6)


@pytest.mark.parametrize('name', TABLE)
def test_optimum_from_19_of_20_seeds(name):
    search = designer(name)
    assert sum(abs(search.select(10, random_seed=seed).tau - TABLE[name][3]) < 1e-6 for seed in range(20)) >= 19


def test_closed_forms():
    orders = np.array([row['order'] for row in paper().as_list])
    sums = orders[:, None] + orders
    fixed = cd.FixedCompositionDomain(paper(), {'Ag': 0.8, 'Pd': 0.2})
    np.testing.assert_allclose(fixed.matrix, 0.6**sums, atol=1e-14)
    np.testing.assert_allclose(DOMAINS['uniform'](paper()).matrix, (sums % 2 == 0) / (sums + 1), atol=1e-14)
    np.testing.assert_array_equal(DOMAINS['all'](paper()).matrix, sums == 0)
    wrapped = np.diag(1 / np.array([1, 32, 192, 48, 192, 48, 256, 384, 64]))
    np.testing.assert_allclose(DOMAINS['cell'](paper()).matrix, wrapped, atol=1e-14)


def test_the_best_set_for_all_structures_fails_at_the_pure_elements():
    search = designer('all')
    curve = search.tau_vs_composition(search.select(10, effort=3, random_seed=0), [{'Ag': 1}, {'Pd': 1}])
    assert sorted(curve['tau']) == pytest.approx([90.87, 158.71], abs=0.01)
