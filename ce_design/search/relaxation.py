"""The convex relaxation, in which rows take weights from 0 to 1, and the lower bound that it gives.

For D = LLᵀ and any matrix H, every design A = A₀ + Σ xᵀx has τ ≥ (L : H)² / (HᵀAH : I). The denominator
is linear in the design, so its largest value is easy to find. The bound therefore holds at any iterate,
and for singular designs too.
"""

from dataclasses import dataclass
from time import perf_counter

import numpy as np
from scipy.linalg import eigh

from ce_design._support.arrays import Array
from ce_design.linear_model.basis import WhitenedBasis
from ce_design.search.problem import Limits, RowPool

STEPS_PER_ROUND = 6
TOLERANCE = 2e-3


@dataclass(frozen=True)
class Relaxation:
    """A lower bound on τ, and each row's weight and merit at the last iterate."""

    lower_bound: float
    weights: Array
    merits: Array


def relax(pool: RowPool, basis: WhitenedBasis, limits: Limits, n_rounds: int, deadline: float) -> Relaxation:
    """Solve the relaxation approximately, and bound τ from below."""
    needed = basis.spectrum > 0
    return _solve(pool, basis, np.diag(np.sqrt(basis.spectrum))[:, needed], limits, n_rounds, deadline)


def tighten(bound: float, pool: RowPool, basis: WhitenedBasis, limits: Limits, n_rounds: int, deadline: float) -> float:
    """Raise a bound for designs with fewer rows than parameters.

    Fractional weights measure every direction, but n rows leave p − n at their prior variance. So split D
    into a part that pays for those, and a remainder that the relaxation bounds.
    """
    n_unmeasured = len(basis.spectrum) - limits.most_rows
    if n_unmeasured <= 0 or perf_counter() > deadline:
        return bound
    variances, directions = eigh(np.diag(basis.spectrum), basis.ridged)
    variances = np.maximum(variances - 1e-9 * variances[-1], 0)
    floor = variances[:n_unmeasured].sum()
    excess = variances[n_unmeasured:] - variances[n_unmeasured - 1]
    if floor < 0.01 * bound:
        return bound
    remainder = basis.ridged @ directions[:, n_unmeasured:] * np.sqrt(excess)
    rest = _solve(pool, basis, remainder, limits, n_rounds, deadline).lower_bound if excess.any() else 0
    return max(bound, floor + rest)


def _solve(
    pool: RowPool, basis: WhitenedBasis, root: Array, limits: Limits, n_rounds: int, deadline: float
) -> Relaxation:
    """Alternate between weighting a few active rows and looking through the pool for better ones."""
    n_entering = min(len(pool), max(2 * limits.most_rows, len(root), 100))
    active = np.unique(np.linspace(0, len(pool) - 1, 3 * n_entering).astype(np.int64))
    if limits.budget < np.inf:
        active = np.union1d(active, largest(-limits.costs, n_entering))
    weights = np.zeros(len(pool))
    weights[active] = 1.0
    lower_bound = 0.0
    for _ in range(n_rounds):
        rows = pool[active] @ basis.transform
        weights[active], dual = _reweight(rows, weights[active], basis, root, limits.take(active))
        tau = float(np.sum(root * dual))
        image = basis.transform @ dual
        total, merits = limits.best_total(np.concatenate([_norms(chunk @ image) for chunk in pool.chunks()]))
        lower_bound = max(lower_bound, tau**2 / (total + np.sum(dual * (basis.known @ dual))))
        if lower_bound > (1 - TOLERANCE) * tau or perf_counter() > deadline:
            break
        entering = largest(merits, n_entering)
        weights[weights < 2e-3 * weights.max()] = 0
        weights[entering] = np.maximum(weights[entering], 0.3 * (1 - lower_bound / tau) * weights.max())
        if limits.count is not None and limits.budget < np.inf:
            cheapest = largest(-limits.costs, limits.count)
            weights[cheapest] = np.maximum(weights[cheapest], 1e-3)
        active = np.flatnonzero(weights)
    return Relaxation(lower_bound, weights, merits)


def _reweight(rows: Array, weights: Array, basis: WhitenedBasis, root: Array, limits: Limits) -> tuple[Array, Array]:
    """Multiplicative steps with momentum. Returns the weights, and H = A⁻¹L for them."""

    def evaluate(trial: Array) -> tuple[float, Array]:
        scaled = rows * np.sqrt(trial)[:, None]
        dual = np.linalg.inv(basis.ridged + scaled.T @ scaled) @ root
        return float(np.sum(root * dual)), dual

    weights = previous = _fit_limits(weights, np.ones(len(rows)), limits)
    tau, dual = evaluate(weights)
    power = 1.0
    for _ in range(STEPS_PER_ROUND):
        gradient = _norms(rows @ dual)
        gradient = gradient / (gradient.max() or 1.0) + 1e-12
        trial = _fit_limits(weights * (weights / previous) ** 0.7, gradient, limits, power)
        trial_tau, trial_dual = evaluate(trial)
        previous = weights
        if trial_tau < tau:
            weights, tau, dual = trial, trial_tau, trial_dual
        else:
            power /= 2
    return weights, dual


def _fit_limits(weights: Array, gradient: Array, limits: Limits, power: float = 0.0) -> Array:
    """Multiply the weights by (gradient / price)^power, with prices that make them meet the limits."""
    if limits.count is None:
        return _fill(weights * (gradient / limits.prices) ** power, limits.prices, 1.0)
    ones = np.ones(len(weights))
    proposal = weights * gradient**power
    result = _fill(proposal, ones, limits.count)
    if result @ limits.costs <= limits.budget:
        return result
    low, high = 0.0, 30.0
    for _ in range(14):
        middle = (low + high) / 2
        result = _fill(proposal * np.exp(-np.minimum(middle * limits.count * limits.prices, 60)), ones, limits.count)
        low, high = (middle, high) if result @ limits.costs > limits.budget else (low, middle)
    return result


def _fill(weights: Array, prices: Array, total: float) -> Array:
    """Scale the weights, none above one, so that their price is ``total``."""
    weights = np.maximum(weights, 1e-40 * weights.max())
    full = np.zeros(len(weights), dtype=bool)
    while not full.all():
        scaled = weights * max(total - prices @ full, 1e-12) / (prices @ (weights * ~full))
        over = (scaled > 1) & ~full
        if not over.any():
            return np.where(full, 1.0, scaled)
        full |= over
    return np.ones(len(weights))


def _norms(rows: Array) -> Array:
    return np.einsum('ij,ij->i', rows, rows)


def largest(values: Array, count: int) -> Array:
    """The positions of the ``count`` largest values, in no order."""
    count = min(count, len(values))
    return np.argpartition(values, -count)[-count:]
