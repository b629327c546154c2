"""The bound itself against every subset, and searches with many more parameters than picks."""

from itertools import combinations
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from systems import plain_tau, second_moments

import ce_design as cd
from ce_design.linear_model.tau import Objective
from ce_design.search import options
from ce_design.search.options import SearchOptions
from ce_design.search.problem import Limits, RowPool
from ce_design.search.relaxed import screening
from ce_design.search.solver import Solver


def decaying_problem(seed, length, size):
    """Like a cluster space: one free parameter, and widths that fall off."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(length, size)) * rng.uniform(0.3, 2, (length, 1))
    rows[:, 0] = 1
    prior = np.diag(np.arange(size) ** rng.uniform(0.5, 3) * 10 ** rng.uniform(-3, 0) + 1e-8)
    return rows, second_moments(rows), prior


def solver(rows, domain, prior):
    return Solver(Objective.create(domain, prior), RowPool(rows, np.arange(len(rows))))


# A result's lower_bound is capped at its τ, which would hide a bound that is too high. So these ask the solver.
@pytest.mark.parametrize('size', [3, 8, 40])
@pytest.mark.parametrize('kind', ['count', 'budget', 'both'])
@given(seed=st.integers(0, 10_000), count=st.integers(1, 4), is_late=st.booleans(), is_shortened=st.booleans())
@example(seed=74, count=1, is_late=False, is_shortened=False)
def test_no_subset_is_below_the_bound(size, kind, seed, count, is_late, is_shortened):
    rows, domain, prior = decaying_problem(seed, 10, size)
    costs = np.random.default_rng(seed).uniform(1, 3, 10)
    budget = np.inf if kind == 'count' else np.sort(costs)[:count].sum() + 0.9
    limits = Limits(costs, None if kind == 'budget' else count, budget)
    subsets = [list(s) for s in combinations(range(10), count) if costs[list(s)].sum() <= budget]
    subsets += [[k] for k in range(10) if kind == 'budget' and costs[k] <= budget]
    best = min(plain_tau(rows[subset], domain, prior) for subset in subsets)
    lengths = {'SHORTLIST_LENGTH': 2 if is_shortened else 100, 'SHORTLIST_PER_ROW': 1}
    with patch.multiple(screening, **lengths):
        bound = solver(rows, domain, prior).bound(limits, SearchOptions(0, deadline=0 if is_late else np.inf))
    if np.sum(costs <= budget) == 1:
        # The solver leaves the bound open for the only design that there is, and the result takes that design's τ.
        bound = solver(rows, domain, prior).solve(limits, SearchOptions(0)).lower_bound
    assert 0 < bound <= best * (1 + 1e-7)


@given(st.integers(0, 10_000), st.integers(4, 8))
def test_no_least_squares_subset_is_below_the_bound(seed, count):
    rows, domain, _ = decaying_problem(seed, 10, 4)
    best = min(plain_tau(rows[list(subset)], domain) for subset in combinations(range(10), count))
    assert 0.3 * best < solver(rows, domain, None).bound(Limits(np.ones(10), count), SearchOptions(0)) <= best


def test_the_bound_knows_that_few_rows_measure_few_directions():
    """Each row measures one parameter almost exactly, so a tenth of each would seem to do."""
    variances = np.geomspace(1, 0.01, 50)
    found = cd.select_rows(30 * np.eye(50), 5, domain=np.diag(variances), prior=np.eye(50), random_seed=0)
    assert found.tau == pytest.approx(variances[5:].sum() + variances[:5].sum() / 901)
    assert found.efficiency > 0.99


def test_updates_do_not_drift_in_a_wide_space():
    rows, domain, prior = decaying_problem(0, 400, 200)
    found = cd.select_rows(rows, 10, domain=domain, prior=prior / 100, effort=10, random_seed=0)
    assert found.tau == pytest.approx(plain_tau(rows[found.indices], domain, prior / 100), rel=1e-9)
    assert found.history[-1] == pytest.approx(found.tau, rel=1e-2)
    assert found.history.min() == pytest.approx(found.history[-1], rel=1e-8)


def test_the_searches_for_a_target_share_their_scans_of_a_large_pool(monkeypatch):
    rows, domain, prior = decaying_problem(0, 5000, 12)
    unshortened = cd.select_rows(rows, 9, domain=domain, prior=prior, random_seed=0)
    lengths = []
    chunks = RowPool.chunks
    monkeypatch.setattr(RowPool, 'chunks', lambda pool, **more: lengths.append(len(pool)) or chunks(pool, **more))
    monkeypatch.setattr(screening, 'SHORTLIST_LENGTH', 1000)
    found = cd.select_rows(rows, domain=domain, prior=prior, target_tau=1.02 * unshortened.tau, random_seed=0)
    assert len(found.indices) == 9
    # One pass for the Gram matrix, those of the screening, and at most two for the bound.
    assert lengths.count(len(rows)) <= screening.SCREENING_ROUNDS + 3 < len(lengths) / 2


def test_a_time_limit_below_the_set_up_is_refused(monkeypatch):
    rows, domain, prior = decaying_problem(0, 50, 20)
    monkeypatch.setattr(options, '_seconds_per_multiplication', lambda: 1e-4)
    with pytest.raises(ValueError, match=r'set-up alone needs about \d+ s with 20 parameters.*`time_limit`'):
        cd.select_rows(rows, 5, domain=domain, prior=prior, time_limit=5)
