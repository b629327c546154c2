import numpy as np
import pytest
from ase.build import bulk
from icet import ClusterSpace
from systems import YSZ_CHARGES, icet_vectors, paper, plain_tau, small_pool, ternary, ysz

import ce_design as cd


def test_select(cs):
    pool = small_pool(cs)
    designer = cd.TrainingSetDesigner(cs, list(pool), base_structures=pool[:3])
    design = designer.select(len(cs) // 2, required=[10, pool[20].repeat((2, 1, 1))], random_seed=1)
    assert len(set(design.indices)) == len(cs) // 2 and design.indices.min() >= 3
    assert set(design.indices[:2]) == {10, 20}
    vectors = icet_vectors(cs, design.structures)
    np.testing.assert_allclose(vectors, icet_vectors(cs, pool[design.indices]), atol=1e-12)
    rows, precision = np.vstack([icet_vectors(cs, pool[:3]), vectors]), cd.DecayPrior().get_matrix(cs)
    expected = [plain_tau(rows[: 3 + k], designer.domain.matrix, precision) for k in range(len(design) + 1)]
    np.testing.assert_allclose(design.prefix_taus, expected, rtol=1e-5)
    assert design.tau == pytest.approx(designer.score(design.structures))
    assert design.efficiency > 0.5 and design.gains.sum() == pytest.approx(1)
    assert design.cost == sum(np.count_nonzero(s.numbers) ** 3 for s in design.structures)


def test_a_design_of_the_pools_rank_has_that_rank(cs):
    pool = small_pool(cs)
    rank = np.linalg.matrix_rank(icet_vectors(cs, pool))
    for prior in (cd.DecayPrior(), cd.DecayPrior(0.3), None):
        design = cd.TrainingSetDesigner(cs, pool, prior=prior).select(rank, random_seed=0)
        assert np.linalg.matrix_rank(icet_vectors(cs, design.structures)) == rank


def test_least_squares_under_charge_balance():
    pool = cd.enumerate_candidates(ysz(), 4, charges=YSZ_CHARGES)
    rank = np.linalg.matrix_rank(icet_vectors(ysz(), pool))
    designer = cd.TrainingSetDesigner(ysz(), pool, prior=None)
    assert rank < len(ysz()) and designer.select(rank).tau < np.inf
    with pytest.raises(ValueError, match=f'least squares needs {rank}'):
        designer.select(rank - 1)


def test_seeds():
    designer = cd.TrainingSetDesigner(ternary(), cd.enumerate_candidates(ternary(), 5))
    first = designer.select(25)
    for n_jobs in (1, 2):
        again = designer.select(25, random_seed=first.random_seed, n_jobs=n_jobs)
        assert again.indices.tolist() == first.indices.tolist()
    assert len({designer.select(5, random_seed=np.random.default_rng(1)).random_seed for _ in range(2)}) == 1


def test_equivalent_structures_are_never_both_picked():
    pool = list(cd.enumerate_candidates(paper(), 3))
    candidates = [s.repeat((1, 1, 2)) for s in pool] + pool
    designer = cd.TrainingSetDesigner(paper(), candidates, base_structures=[pool[4].repeat(2)])
    assert sorted(designer.select(9).indices) == [10, 11, 12, 13, 15, 16, 17, 18, 19]
    with pytest.raises(ValueError, match='10 structures were asked for, but only 9 distinct'):
        designer.select(10)
    with pytest.raises(ValueError, match='Entry 0 of required is equivalent to a base structure'):
        designer.select(5, required=[4])


def test_distinct_structures_with_one_cluster_vector_can_both_be_picked():
    cs = ClusterSpace(bulk('Ag', a=4.0), [3.0], ['Ag', 'Pd'])
    pool = list(cd.enumerate_candidates(cs, 4))
    assert len(np.unique(icet_vectors(cs, pool).round(9), axis=0)) < len(cd.TrainingSetDesigner(cs, pool).select(29))


def test_weights_count_as_repeats():
    pool = cd.enumerate_candidates(paper(), 4)
    weights = np.arange(len(pool)) % 3 + 1
    designer = cd.TrainingSetDesigner(paper(), pool, prior=None, weights=weights)
    assert designer.score(pool, weights) == pytest.approx(designer.score(pool[np.repeat(range(len(pool)), weights)]))
    design = designer.select(12, random_seed=0)
    assert design.tau == pytest.approx(designer.score(design.structures, weights[design.indices]))


def test_a_required_structure_need_not_be_a_candidate():
    large = cd.enumerate_candidates(paper(), 6)[-1]
    design = cd.TrainingSetDesigner(paper(), cd.enumerate_candidates(paper(), 4)).select(8, required=[large])
    assert design.indices[0] == -1 and design.structures[0] == large


def test_budgets_and_targets(cs):
    pool = small_pool(cs)
    designer, costs = cd.TrainingSetDesigner(cs, pool, sigma=0.01), np.array([cd.cubic_cost(s) for s in pool])
    smallest = np.argsort(costs, kind='stable')[:30]
    design = designer.select(budget=costs[smallest].sum(), random_seed=0)
    assert design.cost <= costs[smallest].sum() and design.tau < designer.score(pool[smallest])
    free = designer.select(20, cost=len, random_seed=0)
    budget = (free.cost + np.sort(pool.n_sites)[:20].sum()) / 2
    both = designer.select(20, budget=budget, cost=len, random_seed=0)
    assert len(both) == 20 and sum(map(len, both.structures)) <= budget < free.cost
    assert both.tau < designer.score(pool[np.argsort(pool.n_sites, kind='stable')[:20]])

    target = designer.select(15, random_seed=0).tau * 1.001
    smallest_design = designer.select(target_mev=10 * np.sqrt(target), random_seed=0)
    assert len(smallest_design) == 15 and smallest_design.tau <= target
    cheapest = designer.select(target_tau=target, cost=cd.cubic_cost, effort=0.3, random_seed=0)
    assert cheapest.tau <= target and cheapest.cost <= smallest_design.cost


def test_a_target_that_is_met_needs_nothing():
    pool = cd.enumerate_candidates(paper(), 4)
    design = cd.TrainingSetDesigner(paper(), pool, base_structures=pool[:20]).select(target_tau=10)
    assert len(design) == 0 and 'structures' in str(design)


def test_learning_curve():
    designer = cd.TrainingSetDesigner(paper(), cd.enumerate_candidates(paper(), 5), prior=None, sigma=0.002)
    curve = designer.learning_curve([5, 10, 20, 57], random_seed=0)
    assert curve['tau'][0] == np.inf and curve['tau'].is_monotonic_decreasing
    assert curve['tau'][3] == pytest.approx(designer.score(cd.enumerate_candidates(paper(), 5)))
    assert curve['error_mev'][1] == pytest.approx(2 * np.sqrt(curve['tau'][1]))
    by_cost = designer.learning_curve(budgets=[500, 2000], random_seed=0)
    assert (by_cost['cost'] <= [500, 2000]).all() and (by_cost['lower_bound'] > 0.5 * by_cost['tau']).all()


def test_bad_structures_are_named():
    good, foreign, shifted = bulk('Ag', a=4.0), bulk('Cu', a=4.0), bulk('Ag', a=4.0).repeat(3)
    shifted.positions[3] += [1.0, 0.3, 0]
    with pytest.raises(cd.MappingError, match='Structure 1 of candidates: it holds Cu.*1 more') as caught:
        cd.TrainingSetDesigner(paper(), [good, foreign, shifted])
    assert 'off the lattice' in caught.value.causes[2]
    with pytest.raises(ValueError, match=r'prior has shape \(3, 3\)'):
        cd.TrainingSetDesigner(paper(), prior=np.eye(3))
    with pytest.raises(ValueError, match='no candidates'):
        cd.TrainingSetDesigner(paper()).select(3)


def test_a_structure_without_atoms_is_never_picked():
    cs = ClusterSpace(bulk('Ag', a=4.0), [3.0], ['Ag', 'X'])
    pool = list(cd.enumerate_candidates(cs, 2))
    empty = pool[0].copy()
    empty.numbers[:] = 0
    n_real = sum(structure.numbers.any() for structure in pool)
    with pytest.raises(ValueError, match=f'only {n_real} distinct'):
        cd.TrainingSetDesigner(cs, [empty, *pool]).select(n_real + 1)


def test_settings_carry_cells_and_ranges_into_the_next_round():
    first = cd.TrainingSetDesigner(paper()).generate(3, 8, ranges={'Pd': (0, 0.25)}, effort=0.1, random_seed=0)
    designer = cd.TrainingSetDesigner(paper(), base_structures=first.structures, settings=first.settings)
    assert designer.score() == pytest.approx(first.tau)
    assert designer.audit().to_dataframe()['A:Pd'].max() <= 0.25
    second = designer.generate(2, effort=0.1, random_seed=0)
    assert second.settings == first.settings
    assert all(len(structure) == 8 and structure.symbols.count('Pd') <= 2 for structure in second.structures)


@pytest.mark.parametrize('prior', ['learned', cd.DecayPrior(), cd.DecayPrior(0.1)])
def test_a_fit_as_sigma_gives_the_error_that_it_claims(prior):
    pool = cd.enumerate_candidates(paper(), 5)
    vectors = icet_vectors(paper(), pool)
    values = vectors[:20] @ np.geomspace(0.1, 0.001, 9) + np.random.default_rng(0).normal(0, 0.002, 20)
    fit = cd.fit_cluster_expansion(paper(), pool[:20], values, per='site')
    domain = cd.EmpiricalDomain(paper(), pool)
    prior = fit.prior if prior == 'learned' else prior
    designer = cd.TrainingSetDesigner(paper(), pool, domain=domain, prior=prior, base_structures=pool[:20], sigma=fit)
    claimed = 1000 * np.sqrt(np.sum(fit.covariance * domain.matrix))
    # A prior that leaves a higher τ than the fit's own raises the error with it; none lowers it.
    taus = [plain_tau(vectors[:20], domain.matrix, own.get_matrix(paper())) for own in (prior, fit.prior)]
    assert designer.audit().error_mev == pytest.approx(claimed * np.sqrt(max(taus[0] / taus[1], 1)), rel=1e-3)
    assert designer.select(target_mev=0.8 * claimed, random_seed=0).error_mev <= 0.8 * claimed


@pytest.mark.parametrize(
    'goal, message',
    [
        ({'target_mev': 1}, 'sigma'),
        ({'target_mev': -1}, 'target_mev'),
        ({'target_mev': 1, 'target_tau': 1}, 'not both'),
    ],
)
def test_a_bad_target_in_mev_is_refused(goal, message):
    designer = cd.TrainingSetDesigner(paper(), cd.enumerate_candidates(paper(), 3))
    with pytest.raises(ValueError, match=message):
        designer.select(**goal)
    with pytest.raises(ValueError, match=message):
        designer.generate(supercells=4, **goal)


def test_a_fit_in_another_space_is_no_sigma():
    pool = cd.enumerate_candidates(paper(), 4)
    fit = cd.fit_cluster_expansion(paper(), pool, np.random.default_rng(0).normal(size=len(pool)))
    with pytest.raises(ValueError, match='`sigma` is a fit in another cluster space'):
        cd.TrainingSetDesigner(ternary(), sigma=fit)


def test_a_selection_in_a_proposed_space_is_not_hedged():
    cs = cd.propose_cluster_space(bulk('Ag', a=4.0), ['Ag', 'Pd'], max_parameters=30)
    design = cd.TrainingSetDesigner(cs, cd.enumerate_candidates(cs, 6)).select(10, random_seed=0)
    assert design.history[-1] == pytest.approx(design.tau, rel=1e-3)
