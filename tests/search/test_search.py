"""The search on plain arrays, against every subset."""

from fractions import Fraction
from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from systems import plain_tau, second_moments

import ce_design as cd
from ce_design.linear_model.tau import Objective
from ce_design.search.annealing import chains
from ce_design.search.bracket import Bracket

seeds = st.integers(0, 10_000)


def small_problem(seed, size=4):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(11, size)) * rng.uniform(0.3, 2, (11, 1))
    root = rng.normal(size=(rng.integers(1, size + 1), size))
    prior = np.diag(rng.uniform(0.01, 2, size)) if seed % 2 else None
    return rows, root.T @ root, prior, rng.integers(1, 5, 11) ** 3.0


def best_subset(rows, domain, prior, allowed):
    sizes = range(1 if prior is not None else rows.shape[1], len(rows) + 1)
    subsets = [list(s) for size in sizes for s in combinations(range(len(rows)), size) if allowed(list(s))]
    return min(plain_tau(rows[s], domain, 0 if prior is None else prior) for s in subsets)


def assert_optimal(found, optimum):
    assert found.tau == pytest.approx(optimum, rel=1e-8)
    assert found.lower_bound > 0


@given(seeds, st.integers(4, 8))
def test_counts(seed, count):
    rows, domain, prior, _ = small_problem(seed)
    found = cd.select_rows(rows, count, domain=domain, prior=prior, random_seed=seed)
    assert_optimal(found, best_subset(rows, domain, prior, lambda s: len(s) == count))


@given(seeds, st.integers(1, 5))
def test_fewer_rows_than_parameters(seed, count):
    rows, domain, prior, _ = small_problem(2 * seed + 1, size=8)
    found = cd.select_rows(rows, count, domain=domain, prior=prior, random_seed=seed)
    assert_optimal(found, best_subset(rows, domain, prior, lambda s: len(s) == count))


@given(seeds, st.floats(0.05, 0.7), st.sampled_from([None, 5]))
def test_budgets(seed, share, count):
    rows, domain, prior, costs = small_problem(seed)
    budget = np.sort(costs)[:5].sum() + share * np.sort(costs)[5:].sum()
    found = cd.select_rows(rows, count, domain=domain, prior=prior, budget=budget, cost=costs, random_seed=seed)
    assert costs[found.indices].sum() <= budget
    assert_optimal(
        found, best_subset(rows, domain, prior, lambda s: costs[s].sum() <= budget and count in (None, len(s)))
    )


@given(seeds)
def test_base_and_required_rows(seed):
    rows, domain, _, _ = small_problem(seed)
    base = np.random.default_rng(seed).normal(size=(2, 4))
    found = cd.select_rows(rows, 5, domain=domain, base_rows=base, required=[7, 2], random_seed=seed)
    assert set(found.indices[:2]) == {2, 7}
    assert_optimal(found, best_subset(rows, domain, base.T @ base, lambda s: len(s) == 5 and {2, 7} <= set(s)))


@given(seeds)
def test_the_bound_holds_when_time_runs_out(seed):
    rows, domain, prior, _ = small_problem(seed)
    found = cd.select_rows(rows, 6, domain=domain, prior=prior, time_limit=1e-9, random_seed=seed)
    assert found.stop_reason == 'time limit'
    assert (
        found.lower_bound
        <= best_subset(rows, domain, prior, lambda s: len(s) == 6) * (1 + 1e-9)
        <= found.tau * (1 + 2e-9)
    )


@given(seeds)
def test_targets(seed):
    rows, domain, prior, costs = small_problem(seed)
    target = 1.0001 * best_subset(rows, domain, prior, lambda s: len(s) == 6)
    assert len(cd.select_rows(rows, domain=domain, prior=prior, target_tau=target, random_seed=0).indices) == 6
    cheapest = cd.select_rows(
        rows, domain=domain, prior=prior, target_tau=target, cost=costs, effort=0.3, random_seed=0
    )
    subsets = [list(s) for size in range(1 if prior is not None else 4, 12) for s in combinations(range(11), size)]
    cheaper = [s for s in subsets if costs[s].sum() < costs[cheapest.indices].sum()]
    assert cheapest.tau <= target
    assert all(plain_tau(rows[s], domain, 0 if prior is None else prior) > target for s in cheaper)


@given(seeds, st.booleans(), st.booleans())
def test_the_bracket_closes_on_any_falling_curve(seed, is_count, is_smooth):
    rng = np.random.default_rng(seed)
    taus = 1 / np.cumsum(np.linspace(1, 0.5, 3000) if is_smooth else rng.exponential(size=3000) ** 4)
    answer = rng.integers(1, 3000)
    bracket, amount, n_attempts = Bracket(taus[answer], 0, 2999, is_count), 10, 0
    while amount is not None:
        bracket.record(amount, np.interp(amount, np.arange(3000), taus))
        amount, n_attempts = bracket.next_amount(), n_attempts + 1
    assert bracket.low < answer + 1e-6 and taus[int(np.ceil(bracket.high))] <= taus[answer]
    assert bracket.high - bracket.low <= (1 if is_count else 0.0031 * bracket.high)
    assert n_attempts <= (10 if is_smooth else 30)


@given(st.integers(1, 2999))
def test_a_rough_bracket_ends_just_above_the_answer(answer):
    taus = 1 / np.sqrt(np.arange(1, 3001))
    bracket = Bracket(taus[answer], 0, 2999, is_count=True, resolution=0.02)
    for amount in bracket.amounts(10):
        bracket.record(amount, taus[int(amount)])
    assert answer <= bracket.high <= answer / 0.98


def test_free_rows_that_reach_the_target_cost_nothing():
    rows, domain, prior, costs = small_problem(1)
    costs[:6] = 0
    target = 1.01 * plain_tau(rows[:6], domain, prior)
    found = cd.select_rows(rows, domain=domain, prior=prior, target_tau=target, cost=costs, random_seed=0)
    assert found.tau <= target and not costs[found.indices].any()


@given(seeds)
def test_tau_does_not_depend_on_the_basis(seed):
    rows, domain, prior, _ = small_problem(2 * seed + 1)
    change = np.random.default_rng(seed).normal(size=(4, 4)) + 2 * np.eye(4)
    plain = cd.select_rows(rows, 5, domain=domain, prior=prior, random_seed=0)
    changed = cd.select_rows(
        rows @ change, 5, domain=change.T @ domain @ change, prior=change.T @ prior @ change, random_seed=0
    )
    assert changed.tau == pytest.approx(plain.tau, rel=1e-7)
    assert set(changed.indices) == set(plain.indices)


def exact_tau(chosen, domain):
    """Gauss-Jordan elimination in rational numbers."""
    rows = np.vectorize(Fraction)(chosen)
    table = np.hstack([rows.T @ rows, np.vectorize(Fraction)(domain)])
    for k in range(len(table)):
        table[k] /= table[k, k]
        table -= np.outer(table[:, k] * (np.arange(len(table)) != k), table[k])
    return float(np.trace(table[:, len(table) :]))


@pytest.mark.parametrize('rank_one', [False, True])
def test_tau_does_not_drift_on_ill_conditioned_pools(rank_one):
    rng = np.random.default_rng(0)
    plain = rng.normal(size=(300, 10))
    rows = plain * np.geomspace(1, 1e-5, 10) @ np.linalg.qr(rng.normal(size=(10, 10)))[0]
    domain = second_moments(rows[:1] if rank_one else rows)
    found = cd.select_rows(rows, 11, domain=domain, effort=10, random_seed=0)
    assert found.tau == pytest.approx(exact_tau(rows[found.indices], domain), rel=1e-5)
    assert found.history[:-1].min() >= found.tau * (1 - 1e-3)
    reference = cd.select_rows(
        plain, 11, domain=second_moments(plain[:1] if rank_one else plain), effort=10, random_seed=0
    )
    assert found.tau == pytest.approx(reference.tau, rel=0.03)


def test_singular_designs():
    rows = np.array([[1.0, 1, 0], [1, -1, 0], [1, 0, 0], [2, 0, 0]])
    assert Objective.create(np.diag([1.0, 0, 0]), None).tau(rows[2:]) == pytest.approx(1 / 5)
    assert Objective.create(np.diag([1.0, 1e-6, 0]), None).tau(rows[2:]) == np.inf
    assert cd.select_rows(rows, 1, domain=np.diag([1.0, 0, 0])).indices.tolist() == [3]
    with pytest.raises(ValueError, match='least squares needs 2'):
        cd.select_rows(rows, 1, domain=np.diag([1.0, 1, 0]))
    with pytest.raises(ValueError, match='leave 1 direction'):
        cd.select_rows(rows, 3, domain=np.eye(3))
    with pytest.raises(ValueError, match='budget of about 3'):
        cd.select_rows(rows, domain=np.diag([1.0, 1, 0]), budget=2.5, cost=[5, 2, 1, 1])


def test_a_rare_direction_in_a_large_pool_is_found():
    rows = np.random.default_rng(0).normal(size=(50_000, 12)).astype(np.float32)
    rows[:, -1] = np.arange(len(rows)) == 31_415
    found = cd.select_rows(rows, 20, domain=np.eye(12), random_seed=0)
    assert 31_415 in found.indices and found.efficiency > 0.7


@pytest.mark.parametrize('n_jobs', [1, 2])
def test_ctrl_c_keeps_the_best_design(monkeypatch, n_jobs):
    rows, calls, offer = np.random.default_rng(0).normal(size=(200, 8)), [], chains.Chain.offer

    def interrupt(*arguments):
        calls.append(1)
        if len(calls) > 6:
            raise KeyboardInterrupt
        return offer(*arguments)

    monkeypatch.setattr(chains.Chain, 'offer', interrupt)
    found = cd.select_rows(rows, 12, domain=np.eye(8), n_jobs=n_jobs, random_seed=0)
    assert found.stop_reason == 'interrupted'
    assert found.tau == pytest.approx(plain_tau(rows[found.indices], np.eye(8)))
    assert found.efficiency > 0.8


@pytest.mark.parametrize(
    ('change', 'message'),
    [
        ({'n_rows': 12}, '12 structures .* only 11'),
        ({'n_rows': 2.5}, 'whole number'),
        ({'n_rows': None}, 'Say how much'),
        ({'domain': np.eye(3)}, r'shape \(3, 3\).*\(4, 4\)'),
        ({'domain': np.diag([1, 1, 1, -1])}, 'not positive semidefinite.*-1'),
        ({'prior': np.triu(np.ones((4, 4)))}, 'not symmetric'),
        ({'matrix': np.full((5, 4), np.nan)}, 'Row 0 of matrix'),
        ({'budget': 3, 'cost': np.ones(11)}, 'cheapest design costs 5'),
        ({'budget': 3}, 'needs costs'),
        ({'required': [11]}, 'index 11'),
        ({'n_rows': None, 'target_tau': 1e-9}, 'together reach only'),
        ({'time_limit': -1}, 'time_limit is -1'),
        ({'random_seed': 'a'}, 'random_seed'),
    ],
)
def test_bad_input(change, message):
    with pytest.raises(ValueError, match=message):
        cd.select_rows(**{'matrix': small_problem(0)[0], 'n_rows': 5, 'domain': np.eye(4)} | change)
