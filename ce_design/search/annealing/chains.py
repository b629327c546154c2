"""Independent annealing chains, advanced in short stages so that a search can stop at any time."""

from dataclasses import dataclass
from math import ceil
from time import perf_counter

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.parallel import one_thread, run_jobs
from ce_design._support.progress import progress_bar
from ce_design.linear_model.basis import WhitenedBasis
from ce_design.search.annealing.kernel import Schedule, anneal
from ce_design.search.annealing.state import Problem, State, create_state, set_members
from ce_design.search.problem import Limits

# Temperatures are in relative τ, times the number of rows. At FROZEN, only moves that lower τ are taken.
HOT = 0.4
COLD = 0.02
COLD_WITH_BUDGET = 0.002
FROZEN = 1e-13
# The deadline and Ctrl-C are checked after each stage of so many modelled seconds, or of at least so many steps.
SECONDS_PER_STAGE = 0.25
LEAST_STAGE = 200
# A pass of exchange makes few moves, so it can offer the rows of this many stages.
STAGES_PER_EXCHANGE = 4
# Passes of exchange end once one lowers τ by less than this share.
EXCHANGE_TOLERANCE = 1e-7
# In a wide space a pass takes long, so they end sooner.
WIDE_EXCHANGE_TOLERANCE = 1e-3
# A design may cross its budget during the search, to twice the rows that the budget buys and this many more.
SPARE_ROWS = 5
# Below this, designs gained nothing from colder or shorter chains.
LEAST_CROWDING = 0.2
# A chain's history keeps τ at about this many of its steps, which is enough for a plot.
HISTORY_POINTS = 200
# The model of a step's time: a fixed part, and a part per product in its loops over the parameters.
SECONDS_PER_STEP = 1e-7
SECONDS_PER_PRODUCT = 1.5e-10
# Starting such a loop takes about as long as this many products.
LOOP_OVERHEAD = 20
# A random start scales each relaxed weight by a factor from this to 1, so that chains start apart.
LEAST_WEIGHT_FACTOR = 0.5


@dataclass(frozen=True)
class Landscape:
    """The rows that a search may pick, in a basis, with their relaxed weights and proposal chances."""

    rows: Array
    basis: WhitenedBasis
    limits: Limits
    weights: Array
    chances: Array

    @property
    def problem(self) -> Problem:
        """The landscape as plain arrays, which the kernel takes."""
        return Problem(
            rows=self.rows,
            costs=self.limits.costs,
            known=self.basis.ridged,
            spectrum=self.basis.spectrum,
            budget=float(self.limits.budget),
            is_resizable=self.limits.count is None,
        )

    @property
    def typical_count(self) -> int:
        """About how many rows a good design has."""
        return self.limits.count or max(1, round(self.weights.sum()))

    @property
    def crowding(self) -> float:
        """A design's rows for each direction of the domain, up to 1, by which temperatures and steps scale.

        In a wide space most swaps change τ little. A chain there melts at the usual heat, and settles soon.
        """
        return float(np.clip(self.typical_count / np.count_nonzero(self.basis.spectrum), LEAST_CROWDING, 1))

    @property
    def capacity(self) -> int:
        """The most rows that a design has during the search."""
        return self.limits.count or min(2 * self.limits.most_rows + SPARE_ROWS, len(self.rows))

    @property
    def seconds_per_step(self) -> float:
        """A fixed model of the time per proposal, so that effort does not depend on the machine."""
        size = self.rows.shape[1]
        return SECONDS_PER_STEP + SECONDS_PER_PRODUCT * (size + LOOP_OVERHEAD) * (size + 2 * self.typical_count)

    def round_weights(self, rng: np.random.Generator) -> Array:
        """A random design within the limits that favours rows of high weight."""
        limits = self.limits
        order = np.argsort(-self.weights * rng.uniform(LEAST_WEIGHT_FACTOR, 1, len(self.weights)), kind='stable')
        if limits.count is None:
            return order[np.cumsum(limits.costs[order]) <= limits.budget]
        if limits.costs[order[: limits.count]].sum() > limits.budget:
            order = np.argsort(limits.costs, kind='stable')
        return order[: limits.count]


class Chain:
    """One annealing run of ``n_steps``, from a rounding of the relaxation.

    Attributes
    ----------
    best, best_tau
        The best design seen, and its τ as the search has it: with the ridge, and with any hedge.
    history
        That τ along the run.
    """

    def __init__(self, landscape: Landscape, rng: np.random.Generator, n_steps: int) -> None:
        self.best = landscape.round_weights(rng)
        self.best_tau = np.inf
        self.history: list[float] = []
        self.n_steps = n_steps
        self.step = 0
        self.is_finished = False
        self._rng = rng
        self._state: State | None = create_state(landscape.rows.shape[1], landscape.capacity)
        set_members(self._state, self.best, price=1 / landscape.limits.budget)

    def cool(self, landscape: Landscape, most_steps: int) -> None:
        """Take the next steps of annealing."""
        steps = np.arange(self.step, min(self.step + most_steps, self.n_steps))
        cold = COLD if landscape.limits.count else COLD_WITH_BUDGET
        # The chain lingers while hot, where designs with few spare rows find their basin.
        cooling = (cold / HOT) ** ((steps / self.n_steps) ** 2)
        temperatures = HOT * cooling * landscape.crowding / landscape.typical_count
        proposals = np.searchsorted(np.cumsum(landscape.chances)[:-1], self._rng.random(len(steps)))
        trace = self.offer(landscape, proposals, temperatures)
        self.history += trace[steps % ceil(self.n_steps / HISTORY_POINTS) == 0].tolist()
        self.step += len(steps)

    def exchange(self, landscape: Landscape, most_steps: int) -> None:
        """Offer the likeliest rows to the best design, within the budget. The chain ends once none helps."""
        assert self._state is not None
        before = self.best_tau
        set_members(self._state, self.best, price=0.0)
        proposals = np.argsort(-landscape.chances, kind='stable')[: min(most_steps, self.n_steps)]
        self.offer(landscape, proposals, np.full(len(proposals), FROZEN))
        tolerance = WIDE_EXCHANGE_TOLERANCE if landscape.crowding == LEAST_CROWDING else EXCHANGE_TOLERANCE
        if not 0 < self.best_tau < before * (1 - tolerance):
            self.finish()

    def offer(self, landscape: Landscape, proposals: Array, temperatures: Array) -> Array:
        """Run the kernel over ``proposals``, and return τ at each."""
        assert self._state is not None
        schedule = Schedule(proposals, self._rng.random(len(proposals)), temperatures)
        trace = anneal(landscape.problem, self._state, schedule)
        tally = self._state.tally[0]
        if tally['best_tau'] < self.best_tau:
            self.best = self._state.best[: tally['best_count']].copy()
            self.best_tau = float(tally['best_tau'])
        return trace

    def finish(self) -> None:
        """End the chain, and free its matrices."""
        self.is_finished = True
        self._state = None


def advance(landscape: Landscape, chain: Chain, seconds_left: float) -> Chain:
    """Take one stage of annealing or, once that is over, one pass of exchange from the best design."""
    stage_length = max(LEAST_STAGE, int(SECONDS_PER_STAGE / landscape.seconds_per_step))
    with one_thread():
        if seconds_left <= 0 and chain.best_tau < np.inf:
            chain.finish()
        elif chain.step < chain.n_steps:
            chain.cool(landscape, stage_length)
        else:
            chain.exchange(landscape, STAGES_PER_EXCHANGE * stage_length)
    return chain


def run_chains(landscape: Landscape, chains: list[Chain], deadline: float, n_jobs: int | None) -> None:
    """Advance the chains to their end or the deadline. After an interrupt they hold their last state."""
    is_serial = n_jobs in (None, 1)
    with progress_bar('Annealing', sum(chain.n_steps for chain in chains)) as bar:
        while running := [index for index, chain in enumerate(chains) if not chain.is_finished]:
            # With one worker, one stage goes out at a time, so that the deadline is checked often.
            group = running[:1] if is_serial and deadline < np.inf else running
            jobs = [(landscape, chains[index], deadline - perf_counter()) for index in group]
            for index, chain in zip(group, list(run_jobs(advance, jobs, n_jobs))):
                chains[index] = chain
            bar.update(sum(chain.step for chain in chains) - bar.n)
            if perf_counter() > deadline:
                break
