"""Narrow a pool down to the rows that are worth proposing, in a way that several searches can share."""

from time import perf_counter

import numpy as np

from ce_design._support.arrays import Array
from ce_design.linear_model.basis import WhitenedBasis
from ce_design.search.annealing.chains import Landscape
from ce_design.search.options import SearchOptions
from ce_design.search.problem import Limits, RowPool, largest
from ce_design.search.relaxed.bound import bound_tau, scan_pool
from ce_design.search.relaxed.weights import RelaxedDesign, relax

# Rounds of the relaxation at an effort of 1: for the bound, where it only screens, and to adjust to the hedge.
BOUND_ROUNDS, SCREENING_ROUNDS, LEAST_ROUNDS = 6, 3, 2
# With this many parameters for each row or more, rounds are dear and the hedge gains little. Its chains then
# propose rows by the weights without the hedge, which the bound has left.
WIDE_RATIO = 3
# No relaxation takes more than this share of the time that is left.
TIME_SHARE = 0.3
# A large pool is cut to a shortlist of this many rows, and the annealer gets this many of those.
# For large designs, both grow to so many for each row.
SHORTLIST_LENGTH, SHORTLIST_PER_ROW = 20_000, 40
LANDSCAPE_LENGTH, LANDSCAPE_PER_ROW = 3000, 10
# A hedged search also keeps this many of the most extreme rows for each parameter. They hold any rare
# direction that least squares needs.
EXTREMES_PER_PARAMETER = 3
# A shortlist gains the best rows of the pool if the bound is this share lower with them than without.
SHORTLIST_LOSS = 0.01
# Up to this many parameters a small pool is cheap to screen afresh, and a count then gives the same design
# on the way to a target as on its own.
MOST_UNSHARED = 100
# A basis and a shortlist serve designs up to this many times larger or smaller than they were made for.
REACH = 5
# The chance of a proposal falls off beyond this many of the best rows for each row of a design, or this many.
FAVOURED_PER_ROW, LEAST_FAVOURED = 3, 30


class Screening:
    """A basis for designs within about these limits, a shortlist of the pool, and the latest weights and merits."""

    def __init__(self, basis: WhitenedBasis, limits: Limits) -> None:
        pool_size = len(limits.costs)
        self.basis = basis
        self._limits = limits
        self._shortlist = np.arange(pool_size)
        self._weights = np.zeros(pool_size)
        self._merits = np.zeros(pool_size)
        self._last_relaxed: Limits | None = None

    def serves(self, limits: Limits) -> bool:
        """Whether a search within these limits can use this screening."""
        own = self._limits
        if len(self._shortlist) < len(own.costs):
            # A shortlist leaves out what was too dear then, and has the cheapest rows only under a budget.
            has_same_kind = (limits.budget < np.inf) == (own.budget < np.inf)
            if not has_same_kind or len(limits.affordable) > len(own.affordable):
                return False
        elif len(self.basis.spectrum) <= MOST_UNSHARED:
            return limits is own
        return 1 / REACH <= limits.most_rows / own.most_rows <= REACH

    def shorten(self, pool: RowPool, searched: RowPool, limits: Limits, options: SearchOptions) -> None:
        """Cut a large pool to its shortlist. ``searched`` is the pool with any hedge."""
        length = max(SHORTLIST_LENGTH, SHORTLIST_PER_ROW * limits.most_rows)
        if len(limits.affordable) <= 2 * length:
            return
        positions, _ = self.relax(pool, limits, SCREENING_ROUNDS, options)
        favoured = self._favour(searched, limits, positions, length)
        if searched.scales is not None:
            discounted = self._merits[positions] * searched.scales[positions] ** 2
            favoured = np.union1d(favoured, positions[largest(discounted, length // 2)])
        self._shortlist = np.union1d(favoured, limits.cheapest(length))
        self._last_relaxed = None

    def relax(
        self, pool: RowPool, limits: Limits, n_rounds: int, options: SearchOptions
    ) -> tuple[Array, RelaxedDesign]:
        """Relax the affordable rows of the shortlist, from the latest weights. Also returns their positions."""
        positions = self._affordable(limits)
        start = (self._weights[positions], self._merits[positions]) if self._weights.any() else None
        n_rounds = max(LEAST_ROUNDS, round(n_rounds * np.sqrt(options.effort)))
        deadline = options.share_of_time(TIME_SHARE)
        relaxation = relax(pool.take(positions), self.basis, limits.take(positions), n_rounds, deadline, start)
        self._weights[:] = 0
        self._weights[positions] = relaxation.weights
        self._merits[positions] = relaxation.merits
        self._last_relaxed = limits
        return positions, relaxation

    def bound(self, pool: RowPool, limits: Limits, options: SearchOptions) -> float:
        """A τ that no design from the whole pool is below. It takes one pass over a large pool, or two."""
        positions, relaxation = self.relax(pool, limits, BOUND_ROUNDS, options)
        everything = limits.affordable
        if len(positions) == len(everything):
            return bound_tau(self.basis, limits, relaxation.dual, relaxation.scan)
        whole_pool, whole_limits = pool.take(everything), limits.take(everything)
        scan = scan_pool(whole_pool, self.basis, whole_limits, relaxation.dual)
        if scan.scale < (1 - SHORTLIST_LOSS) * relaxation.scan.scale and perf_counter() < options.deadline:
            self._merits[everything] = scan.merits
            self._shortlist = np.union1d(self._shortlist, everything[largest(scan.merits, SHORTLIST_LENGTH)])
            _, relaxation = self.relax(pool, limits, BOUND_ROUNDS, options)
            scan = scan_pool(whole_pool, self.basis, whole_limits, relaxation.dual)
        return bound_tau(self.basis, limits, relaxation.dual, scan)

    def lay_out(self, pool: RowPool, limits: Limits, options: SearchOptions) -> tuple[Array, Landscape]:
        """The positions of the rows that the relaxation favours, and a landscape that proposes by weight and merit."""
        plain = RowPool(pool.matrix, pool.available)
        is_wide = WIDE_RATIO * limits.most_rows <= len(self.basis.spectrum)
        # Weights from the bound or an earlier search are only adjusted, to other limits or to the hedge.
        if not self._weights.any():
            self.relax(plain, limits, BOUND_ROUNDS, options)
        if self._last_relaxed is not limits:
            self.relax(plain if is_wide else pool, limits, SCREENING_ROUNDS, options)
        elif pool.scales is not None and not is_wide:
            self.relax(pool, limits, LEAST_ROUNDS, options)
        length = max(LANDSCAPE_LENGTH, LANDSCAPE_PER_ROW * limits.most_rows)
        kept = self._favour(pool, limits, self._affordable(limits), length)
        weights = self._weights[kept]
        places = np.argsort(np.argsort(-self._merits[kept], kind='stable'))
        n_favoured = max(FAVOURED_PER_ROW * weights.sum(), LEAST_FAVOURED)
        by_merit = 1 / (1 + (places / n_favoured) ** 2)
        by_weight = np.sqrt(weights)
        chances = (by_weight / by_weight.sum() + by_merit / by_merit.sum()) / 2
        return kept, Landscape(pool[kept] @ self.basis.transform, self.basis, limits.take(kept), weights, chances)

    def _affordable(self, limits: Limits) -> Array:
        return self._shortlist[limits.costs[self._shortlist] <= limits.budget]

    def _favour(self, pool: RowPool, limits: Limits, positions: Array, length: int) -> Array:
        """Of these positions, ``length`` of the highest merit, and those that a design may need for other reasons."""
        parts = [
            largest(self._merits[positions], length),
            np.flatnonzero(self._weights[positions]),
            limits.take(positions).cheapest(limits.most_rows),
        ]
        if pool.scales is not None:
            parts.append(largest(-pool.scales[positions], EXTREMES_PER_PARAMETER * len(self.basis.spectrum)))
        return positions[np.unique(np.concatenate(parts))]
