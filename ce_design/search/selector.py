"""Selection by count, budget or target τ, with errors that say what would work."""

from collections.abc import Iterable
from dataclasses import replace
from time import perf_counter
from typing import NamedTuple

import numpy as np

from ce_design._support.arrays import Array, read_only
from ce_design._support.parallel import one_thread
from ce_design.linear_model.tau import Objective
from ce_design.linear_model.updates import order_rows
from ce_design.search.bracket import Bracket
from ce_design.search.options import Request, SearchOptions
from ce_design.search.problem import Limits, RowPool
from ce_design.search.solver import RowSelection, Solver

# The target that any finite τ reaches.
FINITE = np.finfo(float).max
# The search behind an audit's advice or an error's.
QUICK = SearchOptions(random_seed=0, effort=0.3)
# Such advice may name this share more rows than are needed. It spends as many steps on a large design as on
# a usual one, since τ then depends little on the picks.
ADVICE_RESOLUTION = 0.02
# Sums of the same costs in another order differ by less than this share.
COST_ROUNDING = 1e-13
# With a prior, designs seldom need more rows than this, however many parameters there are. Learning curves
# centre on that size, and the search for a target starts from half of it.
USUAL_COUNT = 100
# The default counts of a learning curve, as multiples of the usual one.
CURVE_MULTIPLES = np.geomspace(0.25, 4, 9)


class CurvePoint(NamedTuple):
    """One design of a learning curve."""

    n_structures: int
    cost: float
    tau: float
    lower_bound: float


class Selector:
    """Picks from ``pool``, with ``costs`` per row, on top of the ``required`` rows that every design must hold."""

    def __init__(
        self, objective: Objective, pool: RowPool, costs: Array, required: Array, required_costs: Array
    ) -> None:
        self._objective = objective
        self._pool = pool
        self._costs = costs
        self._required = required
        self._required_costs = required_costs
        self._with_required = objective.given(required)
        self._solver = Solver(self._with_required, pool)

    def select(self, request: Request, options: SearchOptions) -> RowSelection:
        """Return an ordered design. Its indices count the required rows first, then those of the pool."""
        if request.target_tau is None:
            found = self._solver.solve(self._limits(request.count, request.budget), options)
            if found.tau == np.inf:
                raise ValueError(self._explain_infinite(request, found))
        else:
            found, limits = self._reach(request, request.target_tau, options)
            lower_bound = 0.0 if found.stop_reason == 'interrupted' else self._solver.bound(limits, options)
            found = replace(found, lower_bound=min(lower_bound, found.tau))
        n_required = len(self._required)
        rows = np.vstack([self._required, self._pool[found.indices]])
        costs = np.concatenate([self._required_costs, self._costs[found.indices]])
        indices = np.concatenate([np.arange(n_required), n_required + found.indices])
        with one_thread():
            order = order_rows(self._objective, rows, costs if request.by_cost else np.ones(len(rows)), n_required)
        return replace(found, indices=read_only(indices[order], int))

    def trace(
        self, counts: Iterable[int] | None, budgets: Iterable[float] | None, options: SearchOptions
    ) -> list[CurvePoint]:
        """A design for each count and each budget. Ctrl-C keeps those that are done."""
        if counts is None and budgets is None:
            usual = np.rint(self._usual_count * CURVE_MULTIPLES).astype(int)
            counts = np.unique(np.clip(usual, 1, len(self._pool)))
        requests = [Request(count=count) for count in (() if counts is None else counts)]
        requests += [Request(budget=budget) for budget in (() if budgets is None else budgets)]
        points = []
        for request in requests:
            found = self._solver.solve(self._limits(request.count, request.budget), options)
            if found.stop_reason == 'interrupted':
                break
            count = request.count or len(found.indices)
            points.append(CurvePoint(count, self._costs[found.indices].sum(), found.tau, found.lower_bound))
        return points

    def count_to_reach(self, target: float, hedge: bool = False) -> int | None:
        """The fewest rows that a quick search needs for a τ, or for any finite one; ``None`` if none do."""
        target = min(target, FINITE)
        if self._solver.least_tau > target:
            return None
        found, _ = self._reach(Request(target_tau=target), target, replace(QUICK, hedge=hedge), is_advice=True)
        return len(self._required) + len(found.indices)

    @property
    def _usual_count(self) -> int:
        size = len(self._objective.domain)
        return min(size, USUAL_COUNT) if self._objective.has_full_prior else size

    def _limits(self, count: int | None, budget: float | None) -> Limits:
        """Check a count and a budget, and return what they leave once the required rows are in."""
        n_required = len(self._required)
        if count is not None and count < n_required:
            raise ValueError(f'{n_required} structures are required, but only {count} asked for; raise the count.')
        if count is not None and count > n_required + len(self._pool):
            raise ValueError(
                f'{count} structures were asked for, but only {n_required + len(self._pool)} distinct candidates '
                'are left to pick; ask for fewer, or add candidates.'
            )
        n_picks = None if count is None else count - n_required
        if budget is None:
            return Limits(self._costs, n_picks)
        spent = self._required_costs.sum()
        fewest_picks = max(1 - n_required, 0) if n_picks is None else n_picks
        least = spent + np.sort(self._costs)[:fewest_picks].sum()
        budget *= 1 + COST_ROUNDING
        if least > budget:
            raise ValueError(f'The budget is {budget:g}, but the cheapest design costs {least:g}; raise the budget.')
        return Limits(self._costs, n_picks, max(budget - spent, COST_ROUNDING * budget))

    def _reach(
        self, request: Request, target: float, options: SearchOptions, is_advice: bool = False
    ) -> tuple[RowSelection, Limits]:
        """The design of the least count, or the least cost, that reaches the target, and the limits that gave it."""
        options = replace(options, use_all_time=False)
        limits = Limits(self._costs, 0)
        trial = self._solver.search(limits, options)
        if trial.tau <= target:
            return trial, limits
        n_candidates = len(self._required) + len(self._pool)
        if self._solver.least_tau > target:
            raise ValueError(
                f'The target τ is {target:.4g}, but all {n_candidates} candidates together reach '
                f'only {self._solver.least_tau:.4g}; raise the target, or add candidates.'
            )
        most_rows = min(request.count or n_candidates, n_candidates)
        if request.by_cost:
            bracket, first = self._bracket_cost(request, target)
        else:
            bracket, first = self._bracket_count(most_rows, target, ADVICE_RESOLUTION if is_advice else 0.0)
        best = None
        for amount in bracket.amounts(first):
            limits = self._limits(None, amount) if request.by_cost else self._limits(int(amount), None)
            share = min(1.0, USUAL_COUNT / amount) if is_advice and self._objective.has_full_prior else 1.0
            trial = self._solver.search(limits, replace(options, effort=share * options.effort))
            if len(self._required) + len(trial.indices) > most_rows:
                limits = self._limits(most_rows, amount)
                trial = self._solver.search(limits, options)
            bracket.record(amount, trial.tau)
            if trial.tau <= target:
                best = trial, limits
            if trial.stop_reason == 'interrupted':
                best = best or (trial, limits)
                break
            if request.by_cost and best is not None and amount == first:
                # The first budget is the least that buys anything.
                break
            if best is not None and perf_counter() > options.deadline:
                trial = replace(trial, stop_reason='time limit')
                break
        if best is None:
            raise ValueError(
                f'The target τ is {target:.4g}, but the given count or budget reaches only {trial.tau:.4g}; '
                'raise one of them, or the target.'
            )
        return replace(best[0], stop_reason=trial.stop_reason), best[1]

    def _bracket_count(self, most_rows: int, target: float, resolution: float) -> tuple[Bracket, float]:
        """The counts that may reach a target, and the first to try."""
        n_required = len(self._required)
        first = min(n_required + max(1, self._usual_count // 2), most_rows)
        return Bracket(target, n_required, most_rows, is_count=True, resolution=resolution), first

    def _bracket_cost(self, request: Request, target: float) -> tuple[Bracket, float]:
        """The budgets that may reach a target, and the first to try."""
        spent = self._required_costs.sum()
        paid = self._costs[self._costs > 0]
        cheapest = paid.min() if len(paid) else 1.0
        ceiling = min(request.budget or np.inf, spent + max(paid.sum(), cheapest))
        # The least budget that buys anything: one cheapest row or, with half of that, the free rows alone.
        first = spent + (cheapest if len(paid) == len(self._costs) else cheapest / 2)
        return Bracket(target, spent, ceiling, is_count=False), min(first, ceiling)

    def _explain_infinite(self, request: Request, found: RowSelection) -> str:
        everything = self._with_required.information(self._solver.pool_rows)
        n_unmeasured = everything.count_unmeasured(self._objective.domain)
        if n_unmeasured:
            return (
                f'No set has a finite τ: all candidates together leave {n_unmeasured} direction(s) of the domain '
                'unmeasured. Add larger or more varied candidates, narrow the domain, or use a prior.'
            )
        if found.stop_reason != 'finished':
            return f'The search stopped ({found.stop_reason}) before it found a finite τ; give it more time.'
        needed = self.count_to_reach(FINITE) or 1
        if request.count is not None and (request.budget is None or needed > request.count):
            needed = max(needed, request.count + 1)
            return (
                f'No set of {request.count} structures was found with a finite τ: least squares needs {needed} '
                f'for this domain. Ask for at least {needed}, or use a prior.'
            )
        cheapest, _ = self._reach(Request(target_tau=FINITE, by_cost=True), FINITE, QUICK)
        cost = self._required_costs.sum() + self._costs[cheapest.indices].sum()
        return (
            f'No set within the budget of {request.budget:g} was found with a finite τ: least squares needs '
            f'{needed} structures and a budget of about {cost:g}. Raise the budget, or use a prior.'
        )
