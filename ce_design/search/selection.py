"""Selection by count, budget or target τ, with errors that say what would work."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from time import perf_counter
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ce_design._support.arrays import Array, read_only
from ce_design._support.checks import (
    as_numbers,
    check_amounts,
    check_count,
    check_indices,
    check_positive,
    check_semidefinite,
)
from ce_design._support.parallel import one_thread
from ce_design._support.seeds import Seed, resolve_seed
from ce_design.linear_model.basis import WhitenedBasis
from ce_design.linear_model.tau import Objective
from ce_design.linear_model.tolerances import MAX_PARAMETERS
from ce_design.linear_model.updates import greedy_order
from ce_design.search.bracket import Bracket
from ce_design.search.problem import Limits, RowPool
from ce_design.search.solver import RowSelection, SearchOptions, solve

FINITE = 1e300
QUICK = SearchOptions(random_seed=0, effort=0.3)


@dataclass(frozen=True)
class Request:
    """What a user asks for. With a target, the count and the budget are upper limits."""

    count: int | None = None
    budget: float | None = None
    target_tau: float | None = None
    by_cost: bool = False

    def __post_init__(self) -> None:
        if self.count is None and self.budget is None and self.target_tau is None:
            raise ValueError('Say how much to select: give a number of structures, a budget or a target τ.')
        if self.count is not None:
            check_count(self.count, 'The number of structures')
        if self.budget is not None:
            check_positive(self.budget, 'budget')
        if self.target_tau is not None:
            check_positive(self.target_tau, 'target_tau')


def search_options(
    random_seed: Seed, effort: float, time_limit: float | None, n_jobs: int | None = None, hedge: bool = False
) -> SearchOptions:
    """Check a user's options, and start the clock."""
    deadline = np.inf if time_limit is None else perf_counter() + check_positive(time_limit, 'time_limit')
    effort = check_positive(effort, 'effort')
    return SearchOptions(resolve_seed(random_seed), effort, deadline, time_limit is not None, n_jobs, hedge)


class Selector:
    """Picks from ``pool``, with ``costs`` per row, on top of rows that every design must hold."""

    def __init__(
        self, objective: Objective, pool: RowPool, costs: Array, required: Array, required_costs: Array
    ) -> None:
        self._objective, self._pool, self._costs = objective, pool, costs
        self._required, self._required_costs = required, required_costs
        self._given = objective.given(required)

    def select(self, request: Request, options: SearchOptions) -> RowSelection:
        """Return indices into the pool's matrix, after those of the required rows, which are −1, −2, …"""
        if request.target_tau is None:
            found = self._solve(request.count, request.budget, options)
            if found.tau == np.inf:
                raise ValueError(self._explain_infinite(request, found))
        else:
            found = self._reach(request, request.target_tau, options)
        rows = np.vstack([self._required, self._pool[found.indices]])
        costs = np.concatenate([self._required_costs, self._costs[found.indices]])
        indices = np.concatenate([-1 - np.arange(len(self._required)), self._pool.available[found.indices]])
        with one_thread():
            basis = WhitenedBasis.create(self._objective, rows)
            prices = costs if request.by_cost else np.ones(len(rows))
            order = greedy_order(rows @ basis.transform, basis, prices, len(self._required))
        return replace(found, indices=read_only(indices[order], int))

    def trace(
        self, counts: Iterable[int] | None, budgets: Iterable[float] | None, options: SearchOptions
    ) -> list[tuple[int, float, float, float]]:
        """The size, cost, τ and lower bound of a design for each count and each budget."""
        if counts is None and budgets is None:
            size = len(self._given.domain)
            counts = np.unique(np.clip(np.rint(size * np.geomspace(0.25, 4, 9)), 1, len(self._pool))).astype(int)
        requests = [Request(count=count) for count in (() if counts is None else counts)]
        requests += [Request(budget=budget) for budget in (() if budgets is None else budgets)]
        points = []
        for request in requests:
            found = self._solve(request.count, request.budget, options)
            if found.stop_reason == 'interrupted':
                break
            points.append(
                (request.count or len(found.indices), self._costs[found.indices].sum(), found.tau, found.lower_bound)
            )
        return points

    def count_to_reach(self, target: float, hedge: bool = False) -> int | None:
        """The fewest rows that a quick search needs for a τ, or for any finite one; ``None`` if none do."""
        target = min(target, FINITE)
        if not self._given.tau(self._pool.factor) <= target:
            return None
        return len(self._required) + len(
            self._reach(Request(target_tau=target), target, replace(QUICK, hedge=hedge)).indices
        )

    def _solve(self, count: int | None, budget: float | None, options: SearchOptions) -> RowSelection:
        n_required, spent = len(self._required), self._required_costs.sum()
        if count is not None and count < n_required:
            raise ValueError(f'{n_required} structures are required, but only {count} asked for; raise the count.')
        if count is not None and count > n_required + len(self._pool):
            raise ValueError(
                f'{count} structures were asked for, but only {n_required + len(self._pool)} distinct candidates '
                'are left to pick; ask for fewer, or add candidates.'
            )
        picks = None if count is None else count - n_required
        if budget is None:
            return solve(self._given, self._pool, Limits(self._costs, picks), options)
        least = spent + np.sort(self._costs)[: int(not n_required) if picks is None else picks].sum()
        # Sums of the same costs in another order differ in their last digit.
        budget *= 1 + 1e-13
        if least > budget:
            raise ValueError(f'The budget is {budget:g}, but the cheapest design costs {least:g}; raise the budget.')
        return solve(self._given, self._pool, Limits(self._costs, picks, max(budget - spent, 1e-300)), options)

    def _reach(self, request: Request, target: float, options: SearchOptions) -> RowSelection:
        """Find the least count, or the least cost, at which the search reaches the target."""
        options = replace(options, use_all_time=False)
        n_required, spent = len(self._required), self._required_costs.sum()
        nothing = solve(self._given, self._pool, Limits(self._costs, 0), options)
        if nothing.tau <= target:
            return nothing
        floor = self._given.tau(self._pool.factor)
        if floor > target:
            raise ValueError(
                f'The target τ is {target:.4g}, but all {len(self._pool) + n_required} candidates together reach '
                f'only {floor:.4g}; raise the target, or add candidates.'
            )
        most = min(request.count or np.inf, n_required + len(self._pool))
        if request.by_cost:
            cheapest = self._costs.min(where=self._costs > 0, initial=self._costs.max())
            low, ceiling, step = (spent, min(request.budget or np.inf, spent + self._costs.sum()), cheapest or 1.0)
        else:
            low, ceiling, step = n_required, most, max(1, len(self._given.domain) // 2)

        def attempt(amount: float) -> RowSelection:
            if not request.by_cost:
                return self._solve(int(amount), None, options)
            found = self._solve(None, amount or step, options)
            return found if n_required + len(found.indices) <= most else self._solve(int(most), amount, options)

        # No budget below this buys another design: it pays for one cheapest row, or for the free ones alone.
        least = spent + (self._costs.min() or 0.99 * step) if request.by_cost else 0
        bracket, best = Bracket(target, low, ceiling, is_count=not request.by_cost), None
        amount: float | None = min(low + step, ceiling)
        while amount is not None:
            trial = attempt(amount)
            bracket.record(amount, trial.tau)
            best = trial if trial.tau <= target else best
            if trial.stop_reason == 'interrupted':
                return replace(best or trial, stop_reason='interrupted')
            amount = bracket.next_amount() if bracket.high > least else None
            if best and amount is not None and perf_counter() > options.deadline:
                return replace(best, stop_reason='time limit')
        if best is None:
            raise ValueError(
                f'The target τ is {target:.4g}, but the given count or budget reaches only {trial.tau:.4g}; '
                'raise one of them, or the target.'
            )
        return replace(best, stop_reason=trial.stop_reason)

    def _explain_infinite(self, request: Request, found: RowSelection) -> str:
        domain = self._given.domain
        if missing := self._given.information(self._pool.factor).count_unmeasured(domain):
            return (
                f'No set has a finite τ: all candidates together leave {missing} direction(s) of the domain '
                'unmeasured. Add larger or more varied candidates, narrow the domain, or use a prior.'
            )
        if found.stop_reason != 'finished':
            return f'The search stopped ({found.stop_reason}) before it found a finite τ; give it more time.'
        count = max(self.count_to_reach(FINITE) or 0, 1 + (request.count or 0) * (request.budget is None))
        if request.budget is None or count > (request.count or count):
            return (
                f'No set of {request.count} structures was found with a finite τ: least squares needs {count} '
                f'for this domain. Ask for at least {count}, or use a prior.'
            )
        cheapest = self._reach(Request(target_tau=FINITE, by_cost=True), FINITE, QUICK)
        cost = self._required_costs.sum() + self._costs[cheapest.indices].sum()
        return (
            f'No set within the budget of {request.budget:g} was found with a finite τ: least squares needs '
            f'{count} structures and a budget of about {cost:g}. Raise the budget, or use a prior.'
        )


def select_rows(
    matrix: ArrayLike,
    n_rows: int | None = None,
    *,
    domain: ArrayLike,
    prior: ArrayLike | None = None,
    base_rows: ArrayLike | None = None,
    required: Any = (),
    budget: float | None = None,
    cost: ArrayLike | None = None,
    target_tau: float | None = None,
    effort: float = 1.0,
    time_limit: float | None = None,
    n_jobs: int | None = None,
    random_seed: Seed = None,
) -> RowSelection:
    """Pick the rows of a matrix that minimise τ, for users of other cluster-expansion codes.

    Parameters
    ----------
    matrix
        One correlation vector per candidate, of shape (N, p). It is not copied.
    n_rows
        How many rows to pick.
    domain
        D, of shape (p, p), such as ``matrix.T @ matrix / len(matrix)``.
    prior
        Λ, of shape (p, p). ``None`` is least squares.
    base_rows
        Rows that are already calculated, of shape (m, p).
    required
        Indices of rows that must be picked.
    cost
        One number per row; a budget needs it.

    The other parameters are those of :meth:`TrainingSetDesigner.select`.
    """
    options = search_options(random_seed, effort, time_limit, n_jobs)
    request = Request(n_rows, budget, target_tau, by_cost=cost is not None)
    rows = _check_rows(matrix, 'matrix')
    size = rows.shape[1]
    if budget is not None and cost is None:
        raise ValueError('A budget needs costs; give cost, with one number per row.')
    precision = None if prior is None else check_semidefinite(prior, size, 'prior')
    objective = Objective.create(check_semidefinite(domain, size, 'domain'), precision)
    if base_rows is not None:
        objective = objective.given(_check_rows(base_rows, 'base_rows', size))
    costs = check_amounts(cost, len(rows), 'cost')
    fixed = check_indices(required, len(rows), 'required')
    pool = RowPool(rows, np.delete(np.arange(len(rows)), fixed))
    found = Selector(objective, pool, costs[pool.available], rows[fixed], costs[fixed]).select(request, options)
    return replace(found, indices=read_only([i if i >= 0 else fixed[-1 - i] for i in found.indices], int))


def _check_rows(values: ArrayLike, name: str, width: int | None = None) -> Array:
    is_real_array = isinstance(values, np.ndarray) and values.dtype.kind in 'fiu'
    rows = np.asarray(values) if is_real_array else as_numbers(values, name)
    if rows.ndim != 2 or not 0 < rows.shape[1] <= MAX_PARAMETERS or width not in (None, rows.shape[1]):
        columns = width or f'1 to {MAX_PARAMETERS}'
        raise ValueError(f'{name} has shape {rows.shape}; give one row per structure, with {columns} columns.')
    bad = np.flatnonzero(~np.isfinite(rows.sum(axis=1)))
    if len(bad):
        raise ValueError(f'Row {bad[0]} of {name} holds NaN or infinity; remove that row.')
    return rows
