"""Give up a little τ for two things that τ does not see. docs/benchmarks/savings.md measures both.

Truncation error is larger in extreme structures, which τ favours, so the search takes their noise as
higher. And many users fit by plain least squares whatever the prior, so a design that is large enough for
that is also made well conditioned.
"""

from time import perf_counter

import numpy as np

from ce_design._support.arrays import Array
from ce_design.linear_model.basis import RIDGE, WhitenedBasis
from ce_design.linear_model.factors import compress, squared_norms
from ce_design.linear_model.tau import Information, Objective
from ce_design.linear_model.updates import TrackedRows
from ce_design.search.annealing.chains import Landscape
from ce_design.search.noise import NoiseModel
from ce_design.search.problem import Limits, RowPool, largest

# The noise variance of a row is its leverage in the pool to this power.
NOISE_POWER = 0.5
# The polish minimises log τ plus this share of the log of the least-squares τ for the pool.
LEAST_SQUARES_SHARE = 0.25
# The polish passes over the design this often, and more often while the design lacks the pool's rank.
N_SWEEPS, MOST_SWEEPS = 2, 20
# It tries twice a design's rows of those that the search favours, and this many more.
SPARE_ROWS = 200
# An unmeasured direction scores about 1 / RIDGE in the least-squares τ, and all the measured ones about 1.
SINGULAR_TAU = RIDGE**-0.5
# A swap has closed one of k unmeasured directions if that τ falls by 1/k, or at least by this share of 1/rank.
CLOSING_SHARE = 0.1
# A swap must lower the polish's objective by this share of what one row is worth.
LEAST_GAIN = 1e-3
# Rounding can take τ after a swap below zero, so its ratio to τ before is cut off here.
LEAST_RATIO = 1e-9
# After a swap that changes a variance by a larger factor, M is computed afresh.
MOST_CHANGE = 1e3


def model_noise(pool: RowPool) -> NoiseModel:
    """The noise that a selection from this pool assumes."""
    return NoiseModel.from_second_moments(pool.gram / len(pool), NOISE_POWER)


def steady_least_squares(
    landscape: Landscape, plain: Array, data_rows: Array, members: Array, deadline: float
) -> Array:
    """Swap rows until the design has the pool's rank and suits least squares, if it is large enough.

    ``plain`` are the landscape's rows as they are, and ``data_rows`` the fixed rows.
    """
    factor = compress(plain)
    span = Information(factor, data_rows)
    if Information(data_rows).rank + len(members) < span.rank:
        return members
    favoured = largest(landscape.chances, 2 * len(members) + SPARE_ROWS)
    extreme = largest(squared_norms(plain @ span.whitener), span.rank)
    near = np.unique(np.concatenate([members, favoured, extreme]))
    if Information(data_rows, plain[near]).rank < span.rank:
        near = np.arange(len(plain))

    unaided = Objective.create(factor.T @ factor / len(plain), None).given(data_rows)
    basis = WhitenedBasis.create(unaided, factor * np.sqrt(len(members) / len(plain)))
    # Sorted, so that the result does not depend on the order in which the chain found them.
    members = np.searchsorted(near, np.sort(members))
    bayesian = _Swaps(landscape.rows[near], landscape.basis, members)
    least_squares = _Swaps(plain[near] @ basis.transform, basis, members)
    limits = landscape.limits.take(near)
    for sweep in range(MOST_SWEEPS):
        for place in range(len(members)):
            is_singular = least_squares.tau > SINGULAR_TAU
            if not is_singular and (sweep >= N_SWEEPS or perf_counter() > deadline):
                return near[members]
            entering = _best_swap(bayesian, least_squares, limits, members, members[place])
            if entering is not None:
                leaving = members[place]
                members[place] = entering
                bayesian.swap(leaving, entering, members)
                least_squares.swap(leaving, entering, members)
    return near[members]


def _best_swap(bayesian: _Swaps, least_squares: _Swaps, limits: Limits, members: Array, leaving: int) -> int | None:
    """The row that should replace a member, if any. Closing an unmeasured direction comes before all else."""
    room = limits.budget - limits.costs[members].sum() + limits.costs[leaving]
    is_allowed = limits.costs <= room
    is_allowed[members] = False
    ratios = least_squares.ratios(leaving)
    changes = np.log(bayesian.ratios(leaving)) + LEAST_SQUARES_SHARE * np.log(ratios)
    is_wanted = is_allowed & (changes < -LEAST_GAIN / len(members))
    if least_squares.tau > SINGULAR_TAU:
        closes_gap = is_allowed & (ratios < 1 - CLOSING_SHARE / least_squares.rank)
        is_wanted = closes_gap if closes_gap.any() else is_wanted
    return int(np.argmin(np.where(is_wanted, changes, np.inf))) if is_wanted.any() else None


class _Swaps:
    """Prices the swap of one member of a design against any of some rows, which are given in a basis."""

    def __init__(self, rows: Array, basis: WhitenedBasis, members: Array) -> None:
        self.rank = len(basis.spectrum)
        self._rows = rows
        self._basis = basis
        self._tracked = TrackedRows.from_basis(rows, basis, rows[members])

    @property
    def tau(self) -> float:
        """τ of the design."""
        return self._tracked.tau

    def ratios(self, member: int) -> Array:
        """τ after swapping a member for each row, over τ now."""
        return np.maximum(1 - self._tracked.swap_gains(member) / self.tau, LEAST_RATIO)

    def swap(self, leaving: int, entering: int, members: Array) -> None:
        """Follow a swap, which has made ``members`` the design."""
        shrinkage = self._tracked.add(entering)
        growth = self._tracked.remove(leaving)
        if max(shrinkage, growth) > MOST_CHANGE:
            self._tracked = TrackedRows.from_basis(self._rows, self._basis, self._rows[members])
