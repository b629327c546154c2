"""One search under given limits: relax, screen, anneal, and score the result from scratch."""

from contextlib import nullcontext
from dataclasses import dataclass, replace
from time import perf_counter

import numpy as np

from ce_design._support.arrays import Array, read_only
from ce_design._support.parallel import one_thread
from ce_design.linear_model.basis import WhitenedBasis
from ce_design.linear_model.tau import Objective
from ce_design.search.chains import Chain, Landscape, run_chains
from ce_design.search.hedge import discount_extremes, steady_least_squares
from ce_design.search.problem import Limits, RowPool
from ce_design.search.relaxation import Relaxation, largest, relax, tighten

STEPS_PER_ROW = 160
RELAXATION_ROUNDS = 6
# Modelled seconds: small problems get more chains than STEPS_PER_ROW gives, and huge ones fewer steps.
LEAST_SECONDS, MOST_SECONDS = 0.06, 20.0


@dataclass(frozen=True)
class RowSelection:
    """The rows that a search picked.

    Attributes
    ----------
    indices
        The rows, ordered so that each prefix is a good design.
    tau
        Their τ, computed from scratch.
    lower_bound
        No design within the same limits has a lower τ.
    history
        The searched objective along the annealing chain that found them.
    random_seed
        The seed that repeats the search.
    stop_reason
        ``'finished'``, ``'time limit'`` or ``'interrupted'``.
    """

    indices: Array
    tau: float
    lower_bound: float
    history: Array
    random_seed: int
    stop_reason: str = 'finished'

    @property
    def efficiency(self) -> float:
        """``lower_bound / tau``: at 0.9, no design has a τ more than 10% lower."""
        return self.lower_bound / self.tau


@dataclass(frozen=True)
class SearchOptions:
    """How hard to search. With ``use_all_time``, longer chains follow until they agree or time is up."""

    random_seed: int
    effort: float = 1.0
    deadline: float = np.inf
    use_all_time: bool = False
    n_jobs: int | None = None
    hedge: bool = False


def solve(objective: Objective, pool: RowPool, limits: Limits, options: SearchOptions) -> RowSelection:
    """Return the best design found, as unordered positions in the pool. Its τ may be infinite."""
    affordable = np.flatnonzero(limits.costs <= limits.budget)
    if limits.most_rows == 0 or limits.most_rows == len(affordable):
        chosen = affordable[: limits.most_rows]
        tau = objective.tau(pool[chosen])
        return RowSelection(chosen, tau, tau, read_only([tau]), options.random_seed)
    if len(affordable) < len(pool):
        part = RowPool(pool.matrix, pool.available[affordable])
        found = solve(objective, part, limits.take(affordable), options)
        return replace(found, indices=affordable[found.indices])

    with one_thread() if len(pool) * pool.matrix.shape[1] < 5e6 else nullcontext():
        if objective.tau(pool.factor) == np.inf:
            return RowSelection(affordable[:0], np.inf, np.inf, read_only([]), options.random_seed)
        basis = WhitenedBasis.create(objective, pool.factor * np.sqrt(limits.most_rows / len(pool)))
        n_rounds = max(2, round(RELAXATION_ROUNDS * np.sqrt(options.effort)))
        relaxation = relax(pool, basis, limits, n_rounds, _share_of(options.deadline, 0.3))
        lower_bound = tighten(relaxation.lower_bound, pool, basis, limits, n_rounds, _share_of(options.deadline, 0.2))
        searched = discount_extremes(pool) if options.hedge else pool
        if options.hedge:
            relaxation = relax(searched, basis, limits, max(2, n_rounds // 2), _share_of(options.deadline, 0.3))
        kept, landscape = _screen(searched, basis, limits, relaxation)
    with one_thread():
        chains, stop_reason = _anneal(landscape, options)
        # The ridge can flatter a singular design, so the leading chains are scored exactly.
        leaders = sorted(chains, key=lambda chain: chain.best_tau)
        tau, winner = np.inf, leaders[0]
        for chain in leaders:
            if chain.best_tau < tau * (1 - 1e-4) and (exact := objective.tau(searched[kept[chain.best]])) < tau:
                tau, winner = exact, chain
        members = winner.best
        if options.hedge:
            members = steady_least_squares(landscape, pool[kept], objective.data_rows, members, options.deadline)
            tau = objective.tau(pool[kept[members]])
    history = read_only([*winner.history, winner.best_tau])
    return RowSelection(kept[members], tau, min(lower_bound, tau), history, options.random_seed, stop_reason)


def _share_of(deadline: float, share: float) -> float:
    now = perf_counter()
    return now + share * (deadline - now)


def _screen(pool: RowPool, basis: WhitenedBasis, limits: Limits, relaxation: Relaxation) -> tuple[Array, Landscape]:
    """Keep the rows that the relaxation favours, and propose them by their weight and merit."""
    n_kept = max(3000, 10 * limits.most_rows)
    kept = np.union1d(np.flatnonzero(relaxation.weights), largest(relaxation.merits, n_kept))
    if pool.scales is not None:
        # The most extreme rows hold any rare direction that least squares needs.
        kept = np.union1d(kept, largest(-pool.scales, 3 * len(basis.spectrum)))
    if limits.budget < np.inf:
        kept = np.union1d(kept, largest(-limits.costs, limits.most_rows))
    weights = relaxation.weights[kept]
    places = np.argsort(np.argsort(-relaxation.merits[kept], kind='stable'))
    by_merit = 1 / (1 + (places / max(3 * weights.sum(), 30)) ** 2)
    by_weight = np.sqrt(weights)
    chances = 0.5 * by_weight / by_weight.sum() + 0.5 * by_merit / by_merit.sum()
    return kept, Landscape(pool[kept] @ basis.transform, basis, limits.take(kept), weights, chances)


def _anneal(landscape: Landscape, options: SearchOptions) -> tuple[list[Chain], str]:
    rng = np.random.default_rng(options.random_seed)
    count, step_time = landscape.typical_count, landscape.seconds_per_step
    wanted = min(STEPS_PER_ROW * count, max(MOST_SECONDS / step_time, 20 * count))
    total = options.effort * max(wanted, LEAST_SECONDS / step_time)
    n_chains = int(np.clip(total // max(wanted / 2, 4000), 1, 16))
    n_steps = max(int(total / n_chains), 4 * count)
    rounds = [(n_chains, n_steps)]
    if options.deadline < np.inf:
        # A short first chain measures the machine's pace and leaves a design to fall back on.
        rounds.insert(0, (1, 4 * count))
    chains: list[Chain] = []
    running: list[Chain] = []
    pace = step_time
    try:
        while rounds:
            n_chains, n_steps = rounds.pop(0)
            started = perf_counter()
            affordable = 0.7 * (options.deadline - started) / pace / n_chains
            if chains and affordable < 2 * count:
                return chains, 'time limit'
            length = int(min(n_steps, affordable)) if chains else n_steps
            running = [Chain.start(landscape, child, length) for child in rng.spawn(n_chains)]
            run_chains(landscape, running, options.deadline, options.n_jobs)
            pace = min((perf_counter() - started) / (n_chains * length), 4 * step_time if not chains else np.inf)
            chains += running
            if length < n_steps:
                return chains, 'time limit'
            if options.use_all_time and not rounds and not _agree(chains):
                rounds.append((2, int(1.5 * n_chains * n_steps)))
    except KeyboardInterrupt:
        if not chains and not running:
            raise
        return chains + running, 'interrupted'
    return chains, 'finished'


def _agree(chains: list[Chain]) -> bool:
    """Whether the four longest chains all ended at the best τ seen."""
    best = min(chain.best_tau for chain in chains)
    return len(chains) > 5 and all(chain.best_tau < best * (1 + 1e-8) for chain in chains[-4:])
