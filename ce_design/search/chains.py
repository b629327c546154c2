"""Independent annealing chains, advanced in short stages so that a search can stop at any time."""

from dataclasses import dataclass, field
from time import perf_counter

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.parallel import one_thread, run_jobs
from ce_design._support.progress import progress_bar
from ce_design.linear_model.basis import WhitenedBasis
from ce_design.search.kernel import anneal
from ce_design.search.problem import Limits

# Temperatures are in relative τ, times the number of rows.
HOT, COLD, COLD_WITH_BUDGET = 0.4, 0.02, 0.002
SECONDS_PER_STAGE = 0.25
HISTORY_POINTS = 200


@dataclass(frozen=True)
class Landscape:
    """The rows that a search may pick, in a basis, with their relaxed weights and proposal chances."""

    rows: Array
    basis: WhitenedBasis
    limits: Limits
    weights: Array
    chances: Array

    @property
    def typical_count(self) -> int:
        """About how many rows a good design has."""
        return self.limits.count or max(1, round(self.weights.sum()))

    @property
    def seconds_per_step(self) -> float:
        """A fixed model of the time per proposal, so that effort does not depend on the machine."""
        size = self.rows.shape[1]
        return 1e-7 + 1.5e-10 * (size + 20) * (size + 2 * self.typical_count)

    def round_weights(self, rng: np.random.Generator) -> Array:
        """A random design within the limits that favours rows of high weight."""
        limits = self.limits
        order = np.argsort(-self.weights * rng.uniform(0.5, 1, len(self.weights)), kind='stable')
        if limits.count is None:
            return order[np.cumsum(limits.costs[order]) <= limits.budget]
        if limits.costs[order[: limits.count]].sum() > limits.budget:
            order = np.argsort(limits.costs, kind='stable')
        return order[: limits.count]


@dataclass
class Chain:
    """One annealing run, with the best design that it has seen."""

    rng: np.random.Generator
    members: Array
    best: Array
    n_steps: int
    price: float
    step: int = 0
    best_tau: float = np.inf
    finished: bool = False
    history: list[float] = field(default_factory=list)

    @classmethod
    def start(cls, landscape: Landscape, rng: np.random.Generator, n_steps: int) -> 'Chain':
        """A chain at a rounding of the relaxation."""
        members = landscape.round_weights(rng)
        return cls(rng, members, members, n_steps, price=1 / landscape.limits.budget)

    def offer(self, landscape: Landscape, proposals: Array, temperatures: Array) -> Array:
        """Run the kernel over ``proposals``, and return τ at each."""
        limits, basis = landscape.limits, landscape.basis
        capacity = limits.count or min(2 * limits.most_rows + 5, len(landscape.rows))
        members, best = np.zeros((2, capacity + 1), dtype=np.int64)
        members[: len(self.members)], best[: len(self.best)] = self.members, self.best
        trace = np.zeros(len(proposals))
        count, self.price, best_count, self.best_tau = anneal(
            landscape.rows, limits.costs, basis.ridged, basis.spectrum,
            members, len(self.members), limits.budget, self.price, limits.count is None,
            proposals, self.rng.random(len(proposals)), temperatures,
            best, len(self.best), self.best_tau, trace,
        )  # fmt: skip
        self.members, self.best = members[:count], best[:best_count]
        return trace


def advance(landscape: Landscape, chain: Chain, seconds_left: float) -> Chain:
    """Take one stage of annealing or, once that is over, one pass of exchange from the best design."""
    most = max(200, int(SECONDS_PER_STAGE / landscape.seconds_per_step))
    if seconds_left <= 0 and chain.best_tau < np.inf:
        chain.finished = True
        return chain
    with one_thread():
        if chain.step < chain.n_steps:
            steps = np.arange(chain.step, min(chain.step + most, chain.n_steps))
            cold = COLD if landscape.limits.count else COLD_WITH_BUDGET
            # The chain lingers while hot, where designs with few spare rows find their basin.
            temperatures = HOT * (cold / HOT) ** ((steps / chain.n_steps) ** 2) / landscape.typical_count
            proposals = np.searchsorted(np.cumsum(landscape.chances)[:-1], chain.rng.random(len(steps)))
            trace = chain.offer(landscape, proposals, temperatures)
            chain.history += trace[steps % -(-chain.n_steps // HISTORY_POINTS) == 0].tolist()
            chain.step += len(steps)
        else:
            before, chain.members, chain.price = chain.best_tau, chain.best, 0.0
            proposals = np.argsort(-landscape.chances, kind='stable')[: min(4 * most, chain.n_steps)]
            chain.offer(landscape, proposals, np.full(len(proposals), 1e-13))
            chain.finished = chain.best_tau > before * (1 - 1e-7)
    return chain


def run_chains(landscape: Landscape, chains: list[Chain], deadline: float, n_jobs: int | None) -> None:
    """Advance the chains to their end or the deadline. After an interrupt they hold their last state."""
    with progress_bar('Annealing', sum(chain.n_steps for chain in chains)) as bar:
        while running := [index for index, chain in enumerate(chains) if not chain.finished]:
            # Stages go out in small groups, so that the deadline is checked often.
            group = running if n_jobs not in (None, 1) or deadline == np.inf else running[:1]
            jobs = [(landscape, chains[index], deadline - perf_counter()) for index in group]
            for index, chain in zip(group, list(run_jobs(advance, jobs, n_jobs))):
                chains[index] = chain
            bar.update(sum(chain.step for chain in chains) - bar.n)
            if perf_counter() > deadline:
                break
