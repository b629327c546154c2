import numpy as np
import pytest
from scipy.optimize import linprog
from systems import YSZ_CHARGES, adsorbates, closest, icet_vectors, paper, small_pool, ternary, ysz

import ce_design as cd
from ce_design.compositions.hull import HullFinder, overall_fractions


def on_hull(structures, energies):
    species = sorted({symbol for structure in structures for symbol in structure.symbols})
    fractions = np.array([[s.symbols.count(symbol) / len(s) for symbol in species] for s in structures])
    return energies < np.array([linprog(energies, A_eq=fractions.T, b_eq=row).fun for row in fractions]) + 1e-7


def test_each_ground_state_is_listed_once_with_its_fate(cs):
    pool, rng = small_pool(cs)[:60], np.random.default_rng(1)
    vectors = icet_vectors(cs, pool)
    values = vectors @ rng.normal(0, 0.02, len(cs)) + rng.normal(0, 0.01, len(pool))
    fit = cd.fit_cluster_expansion(cs, [*pool[:40], pool[0].repeat((2, 1, 1))], [*values[:40], values[0]])
    table = fit.ground_states([*pool, *pool[30:50]])
    found = {
        status: set(table['candidate'][table['status'] == status])
        for status in ('kept', 'lost', 'invented', 'predicted')
    }

    predicted = vectors @ fit.parameters
    true, modelled = (set(np.flatnonzero(on_hull(pool[:40], e[:40]))) for e in (values, predicted))
    assert (found['kept'], found['lost'], found['invented']) == (true & modelled, true - modelled, modelled - true)
    assert set(np.flatnonzero(on_hull(pool, predicted))) - set(range(40)) <= found['predicted'] <= set(range(40, 60))
    assert table['id'].is_unique and ('does not' in table.attrs['verdict']) == (true != modelled)
    assert (table['probability'][table['status'] == 'invented'] == 0).all()


def test_the_verdict_names_a_lost_phase():
    pool = cd.enumerate_candidates(paper(), 4)
    values = icet_vectors(paper(), pool)[:, 2] * -0.05
    assert (
        cd.fit_cluster_expansion(paper(), pool, values)
        .ground_states()
        .attrs['verdict']
        .startswith('The model reproduces')
    )
    values[-1] = -0.051
    table = cd.fit_cluster_expansion(paper(), pool, values).ground_states()
    (lost,) = table[table['status'] == 'lost'].itertuples()
    assert (lost.energy, lost.probability) == pytest.approx((-0.051, 1)) and lost.predicted_height > 0.001
    assert f'loses {pool[-1].get_chemical_formula("metal")} ({lost.id})' in table.attrs['verdict']


def test_screening_leaves_the_chances_as_they_are():
    cs, rng = ternary(), np.random.default_rng(0)
    pool = small_pool(cs)
    vectors = icet_vectors(cs, pool)
    values = vectors @ (rng.normal(0, 0.05, len(cs)) * 0.8 ** np.arange(len(cs))) + rng.normal(0, 0.002, len(pool))
    fit = cd.fit_cluster_expansion(cs, pool[:30], values[:30])
    domain = cd.GroundStateDomain(fit, pool, n_samples=1000)
    assert len(domain.contenders) < 0.8 * len(pool[30:])

    finder = HullFinder(overall_fractions(pool)[1])
    draws = rng.multivariate_normal(fit.parameters, fit.covariance, 1000) @ vectors.T
    draws += rng.normal(0, fit.sigma, draws.shape)
    draws[:, :30] = values[:30]
    np.testing.assert_allclose(
        domain.probabilities, np.mean([finder.heights(d) == 0 for d in draws], axis=0), atol=0.07
    )


def test_total_and_mixing_energies_agree_with_vacancies_and_charges():
    cs, rng = ysz(), np.random.default_rng(0)
    pool = cd.enumerate_candidates(cs, 4, charges=YSZ_CHARGES)
    mixing = icet_vectors(cs, pool) @ rng.normal(0, 0.05, len(cs)) + rng.normal(0, 0.001, len(pool))
    references = {'Zr': -8.5, 'Y': -6.4, 'O': -4.9, 'X': 0}
    totals = mixing * pool.n_sites + [sum(references[symbol] for symbol in s.symbols) for s in pool]
    first = cd.fit_cluster_expansion(cs, pool[::2], mixing[::2]).ground_states(pool)
    second = cd.fit_cluster_expansion(cs, pool[::2], totals[::2], per='cell').ground_states(pool)
    assert first[['id', 'status']].equals(second[['id', 'status']]) and 'predicted' in set(first['status'])
    np.testing.assert_allclose(first['probability'], second['probability'], atol=0.1)


def test_a_fit_at_one_composition_claims_no_energy_at_another():
    pool = cd.enumerate_candidates(paper(), 6, ranges={'Pd': (0.5, 0.5)})
    values = 0.05 * icet_vectors(paper(), pool)[:, 2] + np.random.default_rng(0).normal(0, 0.001, len(pool))
    fit = cd.fit_cluster_expansion(paper(), pool, values)
    assert fit.ground_states(pool).query('probability == 1')['candidate'].tolist() == [np.argmin(values)]
    table = fit.ground_states(cd.enumerate_candidates(paper(), 4))
    np.testing.assert_array_equal(np.isinf(table['deviation']), table['Pd'] != 0.5)


def test_candidates_that_break_the_minimum_distance_are_refused():
    cs = adsorbates()
    pool = cd.enumerate_candidates(cs, 5, min_distance={'O': 3.0})
    fit = cd.fit_cluster_expansion(cs, pool, np.random.default_rng(0).normal(0, 0.01, len(pool)))
    assert len(fit.ground_states(pool)) > 2
    with pytest.raises(ValueError, match='knows nothing of closer pairs'):
        fit.ground_states(cd.enumerate_candidates(cs, 2))
    assert all(closest(s, 'O', 'O') >= 3 for s in cd.anneal_candidates(fit, 9, effort=0.05, random_seed=0))
