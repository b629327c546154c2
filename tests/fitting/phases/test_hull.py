import numpy as np
import pytest
from icet import ClusterExpansion
from scipy.optimize import linprog
from systems import paper, small_pool

import ce_design as cd


def test_the_hull_of_any_cluster_expansion_equals_a_linear_program(cs):
    pool = small_pool(cs)[:40]
    model = ClusterExpansion(cs, np.random.default_rng(0).normal(0, 0.1, len(cs)))
    energies = np.array([model.predict(structure) for structure in pool])
    species = sorted({symbol for structure in pool for symbol in structure.symbols})
    fractions = np.array([[s.symbols.count(symbol) / len(s) for symbol in species] for s in pool])
    floors = [linprog(energies, A_eq=fractions.T, b_eq=row).fun for row in fractions]
    np.testing.assert_allclose(cd.get_hull(model, pool)['height'], energies - floors, atol=1e-6)


def test_a_structure_with_two_values_competes_with_the_lower():
    pool = cd.enumerate_candidates(paper(), 2)
    fit = cd.fit_cluster_expansion(paper(), [*pool, pool[2]], [0, 0, 0.1, 0.05, -0.1])
    hull = cd.get_hull(fit, [pool[2].repeat(2)])
    assert hull['value'][[2, 4, 5]].tolist() == [-0.1] * 3 and hull['height'][3] == pytest.approx(0.15)
    np.testing.assert_allclose(hull['predicted'][:4], fit.predict(pool)[0])
