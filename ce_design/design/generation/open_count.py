"""Annealing where the number of structures is open, and follows a budget or a target."""

import numpy as np

from ce_design._support.arrays import Array
from ce_design.design.generation.annealer import BatchAnnealer, BatchProblem
from ce_design.design.generation.draft import Member
from ce_design.design.generation.schedule import COLD, Sweep
from ce_design.design.generation.trials import Start, Turn
from ce_design.linear_model.tolerances import LEAST_PRICE
from ce_design.linear_model.updates import Posterior, TrackedRows
from ce_design.search.options import Request, SearchOptions

# Far above what DFT can afford in large cells, and still generated within minutes.
MAX_OPEN_COUNT = 2000
# A new member is the best of walks in this many cells.
N_CONTENDERS = 3
# No new member is left to find once this many random occupations in a row are known, or cost too much.
MOST_DRAWS = 200
# Where cells differ in cost, this share of the members makes room for others before each exploring sweep.
TURNOVER = 0.1


class OpenCountAnnealer(BatchAnnealer):
    """Between sweeps, the batch grows until the budget is spent or the target met, and sheds what it can spare."""

    def __init__(
        self, problem: BatchProblem, request: Request, options: SearchOptions, rng: np.random.Generator
    ) -> None:
        self._target = request.target_tau or 0.0
        self._by_cost = request.by_cost
        self._max_count = request.count or MAX_OPEN_COUNT
        costs = problem.budget.cost(problem.probes)
        self._costs_differ = self._by_cost and costs.min() < costs.max()
        affordable = problem.budget.total / max(np.median(costs), LEAST_PRICE)
        # Until a batch exists, its size is a guess: a target usually takes fewer structures than parameters.
        guess = len(problem.cells.tables) / 2 if self._target else np.inf
        count = int(np.clip(min(affordable, guess), 1, self._max_count))
        super().__init__(problem, count, options, rng)
        self._price = 0.0
        self._guessed_count = count

    def _prepare(self, sweep: Sweep) -> None:
        """Drop the least useful members. The sweep may make up for them; else others take their place."""
        if not self._draft.members:
            return
        tracked = self._track_members()
        worths = tracked.losses() / self._prices(self._draft.members)
        if self._by_cost:
            self._price = np.quantile(worths, TURNOVER) / tracked.tau
        if self._costs_differ and sweep.explores:
            n_dropped = int(np.ceil(TURNOVER * len(worths)))
        else:
            n_dropped = 1 if self._meets_target() else 0
        kept = np.sort(np.argsort(worths)[n_dropped:])
        self._draft.reset([self._draft.members[index] for index in kept])

    def _adapt_price(self) -> None:
        """The price stays that of the least useful members, which ``_prepare`` sets."""

    def _review(self) -> None:
        self._grow()
        if self._shed():
            # The posterior's ridge can hide a direction that shedding has left unmeasured.
            self._grow()
        super()._review()

    def _rank(self) -> tuple[float, ...]:
        """Batches that meet the target come first, by their price; the others follow by their τ."""
        if self._meets_target():
            return (0, self._prices(self._draft.members).sum(), self._draft.tau)
        return (1, self._draft.tau)

    def _meets_target(self) -> bool:
        return bool(self._target) and self._problem.objective.tau(self._draft.vectors) <= self._target

    def _grow(self) -> None:
        """Add the structures that gain most for their price, until the target is met or no more fit."""
        posterior = Posterior(self._draft.basis, self._plain_rows())
        while len(self._draft.members) < self._max_count:
            if posterior.tau <= self._target and self._meets_target():
                break
            member = None if self._draft.members and self._schedule.is_over() else self._find_member()
            if member is None:
                break
            self._draft.append(member)
            posterior.add(member.vector @ self._draft.basis.transform)

    def _find_member(self) -> Member | None:
        room = self._room()
        starts = self._draw_starts(room)
        if not starts:
            return None
        # Each start is a turn of its own, so that the walks run side by side.
        turns = [Turn(None, [start], room) for start in starts]
        trials = [trial for (trial,) in self._runner.run(turns) if trial.member.cost <= room]
        if not trials:
            return starts[0].member
        members = [trial.member for trial in trials]
        gains = self._draft.tau - np.array([trial.tau for trial in trials])
        return members[np.argmax(gains / self._prices(members))]

    def _draw_starts(self, room: float) -> list[Start]:
        walkers = self._problem.cells.walkers
        count = max(len(self._draft.members), self._guessed_count)
        steps_per_site = self._schedule.steps_per_site(count, count * np.mean([walker.n_active for walker in walkers]))
        starts: list[Start] = []
        for choice in self._rng.integers(len(walkers), size=MOST_DRAWS):
            start = self._runner.restart(walkers[choice], None, room, COLD, steps_per_site)
            if start is not None:
                starts.append(start)
            if len(starts) == min(N_CONTENDERS, len(walkers)):
                break
        return starts

    def _shed(self) -> bool:
        """Drop the least useful members for as long as the target holds. Returns whether any went."""
        tracked = self._track_members()
        prices = self._prices(self._draft.members)
        is_kept = np.ones(len(prices), dtype=bool)
        while True:
            can_go = np.flatnonzero(is_kept & (tracked.tau + tracked.losses() <= self._target))
            if not len(can_go):
                break
            leaving = can_go[np.argmin(tracked.losses()[can_go] / prices[can_go])]
            tracked.remove(leaving)
            is_kept[leaving] = False
        if is_kept.all():
            return False
        self._draft.reset([self._draft.members[index] for index in np.flatnonzero(is_kept)])
        return True

    def _plain_rows(self) -> Array:
        """The members in the basis, without the hedge: a target is set for τ itself."""
        return self._draft.vectors @ self._draft.basis.transform

    def _track_members(self) -> TrackedRows:
        rows = self._plain_rows()
        return TrackedRows.from_basis(rows, self._draft.basis, rows)

    def _prices(self, members: list[Member]) -> Array:
        """What each member counts for: its cost, or 1 where the fewest structures are wanted."""
        return np.array([max(member.cost, LEAST_PRICE) if self._by_cost else 1.0 for member in members])
