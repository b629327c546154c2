"""Factors and rank-one updates, against plain inverses."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from systems import plain_tau

from ce_design.linear_model import updates
from ce_design.linear_model.factors import compress, square_root, whiten
from ce_design.linear_model.tau import Information, Objective
from ce_design.linear_model.updates import TrackedRows, add_row, order_rows, prefix_taus

seeds = st.integers(0, 10_000)


def problem(seed):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(3, 5))
    return rng.normal(size=(9, 5)), root.T @ root, np.diag(rng.uniform(0.1, 2, 5))


@given(seeds, st.integers(1, 6))
def test_factors_keep_the_matrix_and_its_rank(seed, rank):
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(20, rank)) @ rng.normal(size=(rank, 6)) * np.geomspace(1, 100, 6)
    gram = rows.T @ rows
    for factor in (square_root(gram), compress(compress(rows[:8]), rows[8:]), compress(rows[:2], rows[2:])):
        np.testing.assert_allclose(factor.T @ factor, gram, atol=1e-10 * gram.max())
        assert Information(factor).rank == rank
    np.testing.assert_allclose(whiten(gram).T @ gram @ whiten(gram), np.eye(rank), atol=1e-6)


@given(seeds)
def test_tracked_rows_price_every_move(seed):
    rows, domain, prior = problem(seed)
    tracked = TrackedRows.from_information(rows, Objective.create(domain, prior).information(rows[[0, 1, 8]]), domain)
    tracked.add(2)
    tracked.remove(8)

    def tau(*members):
        return plain_tau(rows[list(members)], domain, prior)

    assert tracked.tau == pytest.approx(tau(0, 1, 2))
    assert tracked.tau - tracked.gains()[5] == pytest.approx(tau(0, 1, 2, 5))
    assert tracked.tau + tracked.losses()[1] == pytest.approx(tau(0, 2))
    assert tracked.tau - tracked.swap_gains(1)[5] == pytest.approx(tau(0, 2, 5))


@given(seeds)
def test_add_row_works_in_place(seed):
    rows, domain, prior = problem(seed)
    inverse = np.linalg.inv(prior)
    sensitivity = inverse @ domain @ inverse
    changes = [add_row(inverse, sensitivity, rows[index], sign)[0] for index, sign in ((0, 1), (1, 1), (0, -1))]
    expected = np.linalg.inv(prior + np.outer(rows[1], rows[1]))
    np.testing.assert_allclose(inverse, expected, atol=1e-9)
    np.testing.assert_allclose(sensitivity, expected @ domain @ expected, atol=1e-7)
    assert sum(changes) == pytest.approx(plain_tau(rows[1:2], domain, prior) - plain_tau(rows[:0], domain, prior))


@pytest.mark.parametrize('has_prior', [True, False])
def test_prefixes_are_exact_across_parts(monkeypatch, has_prior):
    monkeypatch.setattr(updates, 'ROWS_PER_PART', 2)
    rows, domain, prior = problem(0)
    taus = prefix_taus(Objective.create(domain, prior if has_prior else None), rows)
    first = 0 if has_prior else 5
    assert np.isinf(taus[:first]).all()
    assert taus[first:] == pytest.approx([plain_tau(rows[:n], domain, prior * has_prior) for n in range(first, 10)])


@given(seeds)
def test_each_row_in_the_order_gains_most_for_its_cost(seed):
    rows, domain, prior = problem(seed)
    costs = np.arange(1.0, 10)
    order = order_rows(Objective.create(domain, prior), rows, costs).tolist()
    for place in range(len(rows)):
        before = plain_tau(rows[order[:place]], domain, prior)
        merits = [(before - plain_tau(rows[[*order[:place], k]], domain, prior)) / costs[k] for k in order[place:]]
        assert merits[0] == pytest.approx(max(merits), rel=1e-3)
