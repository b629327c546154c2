"""The convex relaxation, in which rows take weights from 0 to 1. It screens the pool and supplies the bound's dual."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from time import perf_counter

import numpy as np
from scipy.linalg import cho_factor, cho_solve

from ce_design._support.arrays import Array
from ce_design._support.progress import progress_bar
from ce_design.linear_model.basis import WhitenedBasis
from ce_design.linear_model.factors import squared_norms
from ce_design.search.problem import Limits, RowPool, largest
from ce_design.search.relaxed.bound import Dual, Scan, leaves_directions_unmeasured, scan_pool

# A short design has many more parameters than rows, so that a step costs nearly as much as a scan of the pool.
STEPS_PER_ROUND, STEPS_PER_SHORT_ROUND = 6, 3
# The rounds end once no row can lower the relaxed τ by this share.
TOLERANCE = 2e-3
# Each round admits this many rows for each of a design, and at least this many.
ENTERING_PER_ROW, LEAST_ENTERING = 3, 100
# The first round starts from this many times as many, spread evenly over the pool.
FIRST_ENTERINGS = 2
# Rows leave the active set below this share of the top weight, and enter at this share times the remaining gap.
LEAVING_WEIGHT, ENTERING_WEIGHT = 2e-3, 0.3
# Each step repeats the last change of the weights to this power.
MOMENTUM = 0.7
# A weight or a gradient that reached zero could never grow again, so they stay above these shares of the largest.
LEAST_WEIGHT, LEAST_GRADIENT = 1e-40, 1e-12
# With a count and a budget, bisection finds the price that meets the budget, from zero up to this.
HIGHEST_PRICE, N_BISECTIONS = 30.0, 14
# A short design measures almost none of the directions beyond twice its rows, and a few more.
SPARE_DIRECTIONS = 20


@dataclass(frozen=True)
class RelaxedDesign:
    """Each row's weight at the last iterate, with the best dual and its scan of the pool."""

    weights: Array
    merits: Array
    dual: Dual
    scan: Scan


class _Aim:
    """The L that the weights serve.

    Fractional weights could measure every direction, but n rows measure only n. So in a short design each
    principal direction has a share from 0 to 1 in which it is measured, and the shares sum to n. The rest
    of a direction's uncertainty stays whatever the weights, and is taken out of L.
    """

    def __init__(self, basis: WhitenedBasis, limits: Limits) -> None:
        self._basis = basis
        self._n_rows = limits.most_rows
        self.is_short = leaves_directions_unmeasured(basis, limits)
        if not self.is_short:
            self.root = basis.domain_root
            return
        self._whole = np.ascontiguousarray(basis.principal_root[:, : 2 * self._n_rows + SPARE_DIRECTIONS])
        self._whole_image = basis.known_covariance @ self._whole
        self._shares = np.ones(self._whole.shape[1])
        self.root = self._whole

    def refocus(self, solve: Callable[[Array], Array], dual: Array) -> Array:
        """Move the shares to the directions that the design measures best. Returns H for the new L."""
        if not self.is_short:
            return dual
        residual = self._whole - self._basis.ridged @ dual
        variances = np.abs(np.einsum('ij,ij->j', residual, self._whole_image - dual))
        self._shares = _fill(self._shares * np.sqrt(variances), np.ones(len(variances)), self._n_rows)
        self.root = self._whole - (1 - self._shares) * residual
        return solve(self.root)


def relax(
    pool: RowPool,
    basis: WhitenedBasis,
    limits: Limits,
    n_rounds: int,
    deadline: float,
    start: tuple[Array, Array] | None = None,
) -> RelaxedDesign:
    """Alternate between weighting a few active rows and looking through the pool for better ones.

    ``start`` holds the weights and merits of an earlier relaxation of these rows, perhaps under other limits.
    """
    aim = _Aim(basis, limits)
    n_entering = max(ENTERING_PER_ROW * limits.most_rows, aim.root.shape[1], LEAST_ENTERING)
    if start is None:
        weights = np.zeros(len(pool))
        weights[np.linspace(0, len(pool) - 1, FIRST_ENTERINGS * n_entering).astype(np.int64)] = 1
    else:
        weights = _admit(start[0], largest(start[1], n_entering), ENTERING_WEIGHT)
    weights[limits.cheapest(n_entering)] = weights.max()

    best: tuple[Dual, Scan] | None = None
    with progress_bar('Screening', n_rounds) as bar:
        for rounds_left in reversed(range(n_rounds)):
            active = np.flatnonzero(weights)
            rows = pool[active] @ basis.transform
            weights[active], dual = _reweight(rows, weights[active], basis, aim, limits.take(active), deadline)
            scan = scan_pool(pool, basis, limits, dual)
            if best is None or scan.scale > best[1].scale:
                best = dual, scan
            bar.update()
            if not rounds_left or scan.scale > 1 - TOLERANCE or perf_counter() > deadline:
                break
            weights = _admit(weights, largest(scan.merits, n_entering), ENTERING_WEIGHT * (1 - best[1].scale))
            if limits.count is not None:
                cheapest = limits.cheapest(limits.count)
                weights[cheapest] = np.maximum(weights[cheapest], LEAVING_WEIGHT)
    assert best is not None
    return RelaxedDesign(weights, scan.merits, *best)


def _admit(weights: Array, entering: Array, share: float) -> Array:
    """New weights, without the slight ones, and with at least this share of the top weight on the entering rows."""
    top = weights.max() or 1.0
    weights = np.where(weights < LEAVING_WEIGHT * top, 0, weights)
    weights[entering] = np.maximum(weights[entering], share * top)
    return weights


def _reweight(
    rows: Array, weights: Array, basis: WhitenedBasis, aim: _Aim, limits: Limits, deadline: float
) -> tuple[Array, Dual]:
    """Multiplicative steps with momentum. Returns the weights and their dual."""

    def factorise(trial: Array) -> Callable[[Array], Array]:
        """A function that multiplies by A⁻¹, for the design with these weights."""
        scaled = rows * np.sqrt(trial)[:, None]
        information = basis.ridged + scaled.T @ scaled
        factor = cho_factor(information.T, lower=True, overwrite_a=True, check_finite=False)
        return partial(cho_solve, factor, check_finite=False)

    weights = previous = _fit_limits(weights, np.ones(len(rows)), limits)
    solve = factorise(weights)
    dual = aim.refocus(solve, solve(aim.root))
    power = 1.0
    for _ in range(STEPS_PER_SHORT_ROUND if aim.is_short else STEPS_PER_ROUND):
        if perf_counter() > deadline:
            break
        gradient = squared_norms(rows @ dual)
        gradient = gradient / (gradient.max() or 1.0) + LEAST_GRADIENT
        trial = _fit_limits(weights * (weights / previous) ** MOMENTUM, gradient, limits, power)
        solve = factorise(trial)
        trial_dual = solve(aim.root)
        previous = weights
        if np.vdot(aim.root, trial_dual) < np.vdot(aim.root, dual):
            weights = trial
            dual = aim.refocus(solve, trial_dual)
        else:
            power /= 2
    return weights, Dual(dual, aim.root)


def _fit_limits(weights: Array, gradient: Array, limits: Limits, power: float = 0.0) -> Array:
    """Multiply the weights by (gradient / price)^power, with prices that make them meet the limits."""
    if limits.count is None:
        return _fill(weights * (gradient / limits.prices) ** power, limits.prices, 1.0)
    ones = np.ones(len(weights))
    proposal = weights * gradient**power
    result = _fill(proposal, ones, limits.count)
    if result @ limits.costs <= limits.budget:
        return result
    low, high = 0.0, HIGHEST_PRICE
    for _ in range(N_BISECTIONS):
        price = (low + high) / 2
        discounts = np.maximum(np.exp(-price * limits.count * limits.prices), LEAST_WEIGHT)
        result = _fill(proposal * discounts, ones, limits.count)
        if result @ limits.costs > limits.budget:
            low = price
        else:
            high = price
    return result


def _fill(weights: Array, prices: Array, total: float) -> Array:
    """Scale the weights, none above one, so that their price is ``total``."""
    weights = np.maximum(weights, LEAST_WEIGHT * (weights.max() or 1.0))
    is_full = np.zeros(len(weights), dtype=bool)
    while not is_full.all():
        left = max(total - prices[is_full].sum(), LEAST_WEIGHT)
        scaled = weights * left / (prices[~is_full] @ weights[~is_full])
        is_over = (scaled > 1) & ~is_full
        if not is_over.any():
            return np.where(is_full, 1.0, scaled)
        is_full |= is_over
    return np.ones(len(weights))
