"""Give up a little τ for two things that τ does not see. docs/benchmarks.md measures both.

Truncation error is larger in extreme structures, which τ favours, so the search takes their noise as
higher. And many users fit by plain least squares whatever the prior, so a design that is large enough for
that is also made well conditioned.
"""

from time import perf_counter

import numpy as np

from ce_design._support.arrays import Array
from ce_design.linear_model.basis import WhitenedBasis
from ce_design.linear_model.tau import Information, Objective
from ce_design.search.chains import Landscape
from ce_design.search.kernel import swap_gain
from ce_design.search.noise import NoiseModel
from ce_design.search.problem import RowPool
from ce_design.search.relaxation import largest

# The noise variance of a row is its leverage in the pool to this power.
NOISE_POWER = 0.5
# The polish minimises log τ plus this share of the log of the least-squares τ for the pool.
LEAST_SQUARES_SHARE = 0.25
N_SWEEPS = 2


def discount_extremes(pool: RowPool) -> RowPool:
    """The pool with each row divided by its relative noise."""
    noise = NoiseModel.create(pool.factor / np.sqrt(len(pool)), NOISE_POWER)
    variances = np.concatenate([noise.variances(chunk) for chunk in pool.chunks()])
    return RowPool(pool.matrix, pool.available, np.sqrt(variances.mean() / variances))


def steady_least_squares(
    landscape: Landscape, plain: Array, data_rows: Array, members: Array, deadline: float
) -> Array:
    """Swap rows until the design has the pool's rank and suits least squares, if it is large enough.

    ``plain`` are the landscape's rows as they are, and ``data_rows`` the fixed rows.
    """
    span = Information(data_rows, plain)
    if Information(data_rows).rank + len(members) < span.rank:
        return members
    whitened = plain @ span.whitener
    n_near = 2 * len(members) + 200
    near = np.union1d(largest(landscape.chances, n_near), largest(np.sum(whitened**2, axis=1), span.rank))
    near = np.union1d(near, members)
    if Information(data_rows, plain[near]).rank < span.rank:
        near = np.arange(len(plain))
    costs, members = landscape.limits.costs[near], np.searchsorted(near, members)
    unaided = Objective.create(plain.T @ plain / len(plain), None).given(data_rows)
    basis = WhitenedBasis.create(unaided, plain * np.sqrt(len(members) / len(plain)))
    bayesian = _Swaps(landscape.rows[near], landscape.basis, members)
    least_squares = _Swaps(plain[near] @ basis.transform, basis, members)

    for sweep in range(10 * N_SWEEPS):
        # An unmeasured direction scores about 1 / RIDGE, and closing it comes before all else.
        if not (is_singular := least_squares.tau > 1e3) and (sweep >= N_SWEEPS or perf_counter() > deadline):
            break
        for place in range(len(members)):
            is_singular = is_singular and least_squares.tau > 1e3
            ratios = least_squares.ratios(members[place])
            changes = np.log(bayesian.ratios(members[place])) + LEAST_SQUARES_SHARE * np.log(ratios)
            changes -= 100 * is_singular * (ratios < 1 - 0.1 / span.rank)
            changes[members] = np.inf
            changes[costs - costs[members[place]] > landscape.limits.budget - costs[members].sum()] = np.inf
            if changes.min() < -1e-3 / len(members):
                leaving, members[place] = members[place], np.argmin(changes)
                for swaps in (bayesian, least_squares):
                    swaps.swap(leaving, members[place], members)
    return near[members]


class _Swaps:
    """The images xM of all rows, which price the swap of one member against any of them."""

    def __init__(self, rows: Array, basis: WhitenedBasis, members: Array) -> None:
        self._rows, self._basis = rows, basis
        self._refresh(members)

    def ratios(self, member: int) -> Array:
        """τ after swapping a member for each row, over τ now."""
        image, d, f = self._images[member], self._d, self._f
        gains = swap_gain(d[member], f[member], d, f, self._rows @ image, self._images @ (self._basis.spectrum * image))
        return np.maximum(1 - gains / self.tau, 1e-9)

    def swap(self, leaving: int, entering: int, members: Array) -> None:
        """Follow a swap, which has made ``members`` the design."""
        pair = self._rows[[entering, leaving]]
        images = self._images[[entering, leaving]]
        core = np.diag([1.0, -1.0]) + images @ pair.T
        if not 1e-3 < abs(np.linalg.det(core)) < 1e3:
            self._refresh(members)
            return
        steps = np.linalg.solve(core, images)
        self.tau -= float(np.sum(steps * images @ self._basis.spectrum))
        self._images -= self._rows @ images.T @ steps
        self._measure()

    def _refresh(self, members: Array) -> None:
        inverse = np.linalg.inv(self._basis.ridged + self._rows[members].T @ self._rows[members])
        self.tau, self._images = float(inverse.diagonal() @ self._basis.spectrum), self._rows @ inverse
        self._measure()

    def _measure(self) -> None:
        self._d = np.einsum('ij,ij->i', self._images, self._rows)
        self._f = np.einsum('ij,ij->i', self._images, self._images * self._basis.spectrum)
