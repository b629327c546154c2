import json
from fractions import Fraction

import numpy as np
import pytest
from icet import ClusterSpace
from systems import adsorbates, paper, ternary

import ce_design as cd
from ce_design.candidates.recipes import pool_from_json, pool_to_json, rebuild_pool
from ce_design.domains.recipes import rebuild_domain

FILTERS = {'ranges': {'N': np.array([0, 0.4]), 'O': (0, Fraction(1, 3))}, 'min_distance': {('N', 'O'): 3.0}}
POOLS = {
    'enumerated': lambda cs: cd.enumerate_candidates(cs, np.int64(5), **FILTERS),
    'sampled': lambda cs: cd.sample_candidates(
        cs, 20, [np.int64(8), cs.primitive_structure.repeat((3, 3, 1))], **FILTERS
    ),
    'one size': lambda cs: cd.sample_candidates(cs, 20, 9, n_shapes=2, random_seed=np.random.default_rng(0)),
    'sum of slices': lambda cs: cd.enumerate_candidates(cs, 3)[::2] + cd.enumerate_candidates(cs, 2)[1:],
}


@pytest.mark.parametrize('kind', POOLS)
def test_a_pool_comes_back_from_json(kind):
    pool = POOLS[kind](adsorbates())
    data = json.loads(json.dumps(pool_to_json(pool)))
    assert ('settings' in data) == (kind != 'sum of slices')
    assert list(pool_from_json(adsorbates(), data)) == list(pool)


def test_generated_designs_have_no_pool():
    assert rebuild_pool(paper(), {'supercells': [np.eye(3, dtype=int).tolist()], 'ranges': None}) is None


def test_a_domain_comes_back_under_other_cutoffs():
    def domain(cs):
        return cd.MixtureDomain([cd.OrderedDomain(cs, 3), cd.EmpiricalDomain(cs, cd.enumerate_candidates(cs, 3)[::2])])

    narrow = ClusterSpace(ternary().primitive_structure, [3.0], ternary().chemical_symbols)
    np.testing.assert_allclose(rebuild_domain(narrow, domain(ternary()).recipe).matrix, domain(narrow).matrix)
    given = cd.DomainMatrix(narrow, domain(narrow).matrix)
    np.testing.assert_array_equal(rebuild_domain(narrow, given.recipe).matrix, given.matrix)
