"""The walks that propose new members for a batch, run side by side on threads."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from ce_design._support.arrays import Array
from ce_design.candidates.walker import Walker
from ce_design.design.generation.budget import Budget
from ce_design.design.generation.cells import AllowedCells
from ce_design.design.generation.draft import Draft, Member
from ce_design.design.generation.score import anneal

# A walk from a random occupation starts this hot, and cools to the temperature of its sweep.
FRESH_TEMPERATURE = 0.4
# Setting up a walk takes about as long as this many steps, so none is shorter.
LEAST_STEPS = 50


class Start(NamedTuple):
    """Where a walk starts, and the temperature of each of its steps."""

    member: Member
    temperatures: Array


class Turn(NamedTuple):
    """The walks that compete for one place in a batch."""

    place: int | None  # None for a further member
    starts: list[Start]
    room: float  # the most that the winner may cost


class Trial(NamedTuple):
    """Where a walk ended, and τ of the batch with that structure."""

    member: Member
    tau: float


class TrialRunner:
    """Starts and runs walks against ``draft``.

    Attributes
    ----------
    map
        How turns are run: the built-in, or that of a thread pool.
    """

    def __init__(self, cells: AllowedCells, draft: Draft, budget: Budget, rng: np.random.Generator) -> None:
        self._tables = cells.tables
        self._prepared = {walker: walker.prepare(cells.tables.local_counter) for walker in cells.walkers}
        self._draft = draft
        self._budget = budget
        self._rng = rng
        self.map: Callable[..., Iterator[Any]] = map

    def describe(self, walker: Walker, occupation: Array) -> Member:
        """An occupation as a member."""
        pool = walker.as_pool(occupation)
        return Member(walker, occupation, self._tables.vectors(pool)[0], float(self._budget.cost(pool)[0]))

    def resume(self, member: Member, temperature: float, steps_per_site: float) -> Start:
        """A walk that goes on from a member."""
        return Start(member, np.full(_count_steps(member.walker, steps_per_site), temperature))

    def restart(
        self, walker: Walker, index: int | None, room: float, temperature: float, steps_per_site: float
    ) -> Start | None:
        """A walk from a random occupation for the place ``index``, if the one drawn is new and within ``room``."""
        for occupation in walker.draw(1, self._rng):
            member = self.describe(walker, occupation)
            if member.cost <= room and self._draft.is_new(member.vector, index):
                return Start(member, np.geomspace(FRESH_TEMPERATURE, temperature, _count_steps(walker, steps_per_site)))
        return None

    def run(self, turns: list[Turn]) -> list[list[Trial]]:
        """The trials of each turn. All see the draft as it is now, so the order of the work does not matter."""
        ends = list(self.map(self._walk, turns, self._rng.spawn(len(turns))))
        # A user's cost function need not be safe for threads, so it runs here.
        return [[self._with_cost(trial) for trial in trials] for trials in ends]

    def _walk(self, turn: Turn, rng: np.random.Generator) -> Iterable[Trial]:
        score = self._draft.score(turn.place)
        taboo = self._draft.taboo(turn.place)
        trials = []
        for member, temperatures in turn.starts:
            walker = member.walker
            cell = walker.limit_atoms(self._prepared[walker], self._budget.max_atoms(turn.room))
            occupation = member.occupation.copy()
            vector = member.vector.copy()
            scaled = temperatures / (max(len(self._draft.members), 1) * walker.n_active)
            tau = anneal(cell, score, taboo, occupation, vector, scaled, rng)
            trials.append(Trial(Member(walker, occupation, vector, member.cost), tau))
        return trials

    def _with_cost(self, trial: Trial) -> Trial:
        member = trial.member
        cost = float(self._budget.cost(member.walker.as_pool(member.occupation))[0])
        return Trial(Member(member.walker, member.occupation, member.vector, cost), trial.tau)


def _count_steps(walker: Walker, steps_per_site: float) -> int:
    return max(int(steps_per_site * walker.n_active), LEAST_STEPS)
