"""Searches of one pool under any limits: relax, screen, anneal, and score the result from scratch."""

from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ce_design._support.arrays import Array, read_only
from ce_design._support.parallel import one_thread
from ce_design._support.progress import progress_bar
from ce_design.linear_model.basis import WhitenedBasis
from ce_design.linear_model.factors import square_root
from ce_design.linear_model.tau import Objective
from ce_design.search.annealing.chains import Chain
from ce_design.search.annealing.rounds import run_rounds
from ce_design.search.hedge import model_noise, steady_least_squares
from ce_design.search.noise import NoiseModel
from ce_design.search.options import SearchOptions
from ce_design.search.problem import Limits, RowPool
from ce_design.search.relaxed.screening import Screening

# Pools of fewer numbers are scanned faster by one thread than by several.
LEAST_THREADED_SIZE = 5e6
# A chain is scored exactly if its own τ is this share below the best exact one.
LEAST_LEAD = 1e-4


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


class Solver:
    """Finds designs in one pool. Its searches share the basis and the shortlist, and start from each other's weights.

    Results hold unordered positions in the pool, and their τ may be infinite.
    """

    def __init__(self, objective: Objective, pool: RowPool) -> None:
        self._objective = objective
        self._pool = pool
        self._screening: Screening | None = None

    @cached_property
    def pool_rows(self) -> Array:
        """At most p rows with the information of the whole pool. With a full prior, their rank is of no account."""
        return square_root(self._pool.gram) if self._objective.has_full_prior else self._pool.factor

    @cached_property
    def least_tau(self) -> float:
        """τ of the whole pool."""
        return self._objective.tau(self.pool_rows)

    def solve(self, limits: Limits, options: SearchOptions) -> RowSelection:
        """The best design found, with a lower bound."""
        lower_bound = self.bound(limits, options)
        found = self.search(limits, options)
        return replace(found, lower_bound=min(lower_bound, found.tau))

    def bound(self, limits: Limits, options: SearchOptions) -> float:
        """A τ that no design within the limits is below; infinity where the search tries the only design there is."""
        if _is_forced(limits) or self._is_hopeless:
            return np.inf
        with self._threads():
            return self._screen(limits, options).bound(self._pool, limits, options)

    def search(self, limits: Limits, options: SearchOptions) -> RowSelection:
        """The best design found, with no better lower bound than zero. It scans only the shortlist."""
        if _is_forced(limits) or self._is_hopeless:
            n_chosen = limits.most_rows if _is_forced(limits) else 0
            chosen = limits.affordable[:n_chosen]
            tau = self._objective.tau(self._pool[chosen])
            return RowSelection(chosen, tau, 0.0, read_only([tau]), options.random_seed)

        with self._threads():
            searched = self._discounted_pool if options.hedge else self._pool
            kept, landscape = self._screen(limits, options).lay_out(searched, limits, options)
        with one_thread():
            chains, stop_reason = run_rounds(landscape, options)
            winner = self._best_chain(chains, searched.take(kept))
            members = winner.best
            data_rows = self._objective.data_rows
            if options.hedge and len(data_rows) + len(members) >= self._noise.rank:
                members = steady_least_squares(landscape, self._pool[kept], data_rows, members, options.deadline)
            tau = self._objective.tau(self._pool[kept[members]])
        history = read_only([*winner.history, winner.best_tau])
        return RowSelection(kept[members], tau, 0.0, history, options.random_seed, stop_reason)

    @property
    def _is_hopeless(self) -> bool:
        return not self._objective.has_full_prior and self.least_tau == np.inf

    @cached_property
    def _noise(self) -> NoiseModel:
        return model_noise(self._pool)

    @cached_property
    def _discounted_pool(self) -> RowPool:
        return self._noise.discount_pool(self._pool)

    def _threads(self) -> AbstractContextManager:
        return one_thread() if len(self._pool) * self._pool.matrix.shape[1] < LEAST_THREADED_SIZE else nullcontext()

    def _screen(self, limits: Limits, options: SearchOptions) -> Screening:
        """The screening of an earlier search if it serves these limits, or else a new one."""
        if self._screening is None or not self._screening.serves(limits):
            with progress_bar('Setting up', 3) as bar:
                typical_rows = self.pool_rows * np.sqrt(limits.most_rows / len(self._pool))
                bar.update()
                basis = WhitenedBasis.create(self._objective, typical_rows)
                bar.update()
                searched = self._discounted_pool if options.hedge else self._pool
                self._screening = Screening(basis, limits)
                self._screening.shorten(self._pool, searched, limits, options)
        return self._screening

    def _best_chain(self, chains: list[Chain], rows: RowPool) -> Chain:
        """Without a full prior the ridge can flatter a singular design, so the leading chains are scored exactly."""
        leaders = sorted(chains, key=lambda chain: chain.best_tau)
        winner = leaders[0]
        if self._objective.has_full_prior:
            return winner
        best_tau = np.inf
        for chain in leaders:
            if chain.best_tau > best_tau * (1 - LEAST_LEAD):
                break
            tau = self._objective.tau(rows[chain.best])
            if tau < best_tau:
                winner, best_tau = chain, tau
        return winner


def _is_forced(limits: Limits) -> bool:
    """Whether the limits leave no choice: they allow no row, or all that are affordable."""
    return limits.most_rows in (0, len(limits.affordable))
