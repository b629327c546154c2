"""Anneal the occupations of a whole batch against τ, a few structures at a time."""

from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
from joblib import effective_n_jobs

from ce_design._support.arrays import Array
from ce_design._support.progress import progress_bar
from ce_design.design.generation.budget import Budget
from ce_design.design.generation.cells import AllowedCells
from ce_design.design.generation.draft import Draft, Member
from ce_design.design.generation.schedule import N_SWEEPS, Cooling, Sweep
from ce_design.design.generation.trials import Trial, TrialRunner, Turn
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.basis import WhitenedBasis
from ce_design.linear_model.tau import Objective
from ce_design.search.noise import NoiseModel
from ce_design.search.options import SearchOptions

# The noise variance of a structure is its leverage, among the domain and random occupations, to this power.
NOISE_POWER = 0.75
# This share of a batch walks at once, blind to each other's moves. It ignores n_jobs, so that the design does too.
SHARE_AT_ONCE = 1 / 8
MOST_AT_ONCE = 16
# At a fixed count, the whole budget is first taken to be worth this share of τ.
FIRST_PRICE = 0.1
# The price of cost then rises while less than this share of the budget is spare, and falls otherwise, by these
# logarithms per sweep.
SPARE_SHARE = 0.1
PRICE_RISE = 0.5
PRICE_FALL = 1.0


class BatchProblem(NamedTuple):
    """What stays the same throughout a search."""

    cells: AllowedCells
    objective: Objective
    base: StructurePool  # structures that must not be generated again
    budget: Budget
    probes: StructurePool  # random occupations of all the cells
    probe_vectors: Array


class BestBatch(NamedTuple):
    """The best batch of a search."""

    members: list[Member]
    history: list[float]  # τ at the start and after each sweep
    stop_reason: str


class BatchAnnealer:
    """Gives each structure of a batch of about ``count`` its turns to improve, given all the others."""

    def __init__(self, problem: BatchProblem, count: int, options: SearchOptions, rng: np.random.Generator) -> None:
        tables = problem.cells.tables
        typical = problem.probe_vectors / np.sqrt(len(problem.probes))
        population = (problem.objective.domain + typical.T @ typical) / 2
        noise = NoiseModel.from_second_moments(population, NOISE_POWER if options.hedge else 0.0)
        basis = WhitenedBasis.create(problem.objective, typical * np.sqrt(count))
        self._problem = problem
        self._n_threads = effective_n_jobs(options.n_jobs)
        self._rng = rng
        self._draft = Draft(basis, noise, tables.vectors(problem.base))
        self._runner = TrialRunner(problem.cells, self._draft, problem.budget, rng)
        self._schedule = Cooling(tables.local_counter, options)
        # In relative τ per unit of cost. It steers the choice among cells.
        self._price = FIRST_PRICE / problem.budget.total
        self._best: list[Member] = []
        self._best_rank: tuple[float, ...] = (np.inf,)
        self._history: list[float] = []

    def run(self, start: StructurePool) -> BestBatch:
        """Anneal from these structures. Ctrl-C ends the search with the best batch so far."""
        walkers = {walker.hnf.tobytes(): walker for walker in self._problem.cells.walkers}
        hnfs = start.hnfs[start.hnf_ids]
        members = [self._runner.describe(walkers[hnf.tobytes()], start.occupation(k)) for k, hnf in enumerate(hnfs)]
        self._draft.reset(members)
        try:
            with ThreadPoolExecutor(self._n_threads) as threads:
                self._runner.map = threads.map if self._n_threads > 1 else map
                self._cool()
            stop_reason = 'time limit' if self._schedule.is_shortened else 'finished'
        except KeyboardInterrupt:
            # The interrupt may have come in the middle of an update.
            self._draft.reset(self._draft.members)
            self._remember()
            stop_reason = 'interrupted'
        return BestBatch(self._best, self._history, stop_reason)

    def _cool(self) -> None:
        with progress_bar('Generating', N_SWEEPS) as bar:
            self._review()
            was_exploring = True
            sizes = {walker.n_active for walker in self._problem.cells.walkers}
            for sweep in self._schedule.sweeps(sizes_differ=len(sizes) > 1):
                if was_exploring and not sweep.explores:
                    self._draft.reset(self._best)
                was_exploring = sweep.explores
                self._prepare(sweep)
                count = len(self._draft.members)
                n_sites = sum(member.walker.n_active for member in self._draft.members)
                steps_per_site = self._schedule.steps_per_site(count, n_sites)
                at_once = int(np.clip(SHARE_AT_ONCE * count, 1, MOST_AT_ONCE))
                order = self._rng.permutation(count).tolist()
                for first in range(0, count, at_once):
                    if self._schedule.is_over():
                        break
                    places = order[first : first + at_once]
                    self._improve(places, sweep, steps_per_site)
                    bar.update(len(places) / count)
                self._review()

    def _prepare(self, sweep: Sweep) -> None:
        """What precedes each sweep: nothing, while the count is fixed."""

    def _review(self) -> None:
        """What follows the start and each sweep."""
        self._history.append(self._problem.objective.tau(self._draft.vectors))
        self._remember()

    def _remember(self) -> None:
        rank = self._rank()
        if rank < self._best_rank:
            self._best = list(self._draft.members)
            self._best_rank = rank

    def _rank(self) -> tuple[float, ...]:
        """How good the draft is; lower is better."""
        return (self._draft.tau,)

    def _improve(self, places: list[int], sweep: Sweep, steps_per_site: float) -> None:
        """Walk from the members in these places, and from other cells, and keep the best for each place."""
        walkers = self._problem.cells.walkers
        turns = []
        for index in places:
            room = self._room(index)
            starts = [self._runner.resume(self._draft.members[index], sweep.temperature, steps_per_site)]
            if sweep.explores and len(walkers) > 1:
                walker = walkers[self._rng.integers(len(walkers))]
                fresh = self._runner.restart(walker, index, room, sweep.temperature, steps_per_site)
                if fresh is not None:
                    starts.append(fresh)
            turns.append(Turn(index, starts, room))
        for index, trials in zip(places, self._runner.run(turns)):
            self._keep_best(index, trials, self._price if sweep.explores else 0.0)
            self._adapt_price()

    def _keep_best(self, index: int, trials: list[Trial], price: float) -> None:
        # Members that walked at the same time may have spent the room, or reached the same structure.
        room = self._room(index)
        affordable = [trial for trial in trials if trial.member.cost <= room]
        allowed = [trial for trial in affordable if self._draft.is_new(trial.member.vector, index)]
        if allowed:
            best = min(allowed, key=lambda trial: trial.tau / self._draft.tau + price * trial.member.cost)
            self._draft.replace(index, best.member)

    def _room(self, index: int | None = None) -> float:
        """What the budget leaves for the place ``index``, or for a further member."""
        freed = 0.0 if index is None else self._draft.members[index].cost
        return self._problem.budget.total - self._draft.cost + freed

    def _adapt_price(self) -> None:
        """Move the price so that the budget is just used up."""
        is_tight = self._room() < SPARE_SHARE * self._problem.budget.total
        self._price *= np.exp((PRICE_RISE if is_tight else -PRICE_FALL) / len(self._draft.members))
