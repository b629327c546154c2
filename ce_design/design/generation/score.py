"""τ as a function of one structure, given the rest of a batch, and the walk that lowers it."""

from typing import NamedTuple

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled
from ce_design.candidates.walk.kernel import Cell, Energy, Taboo, new_energy, walk
from ce_design.search.noise import LEAST_LEVERAGE

# The score is expanded anew after this many steps. Each time costs about as much as ten steps.
STEPS_PER_EXPANSION = 100


class Score(NamedTuple):
    """τ(x) = rest − xGxᵀ / (noise + xMxᵀ) for the cluster vector x of one more structure.

    That is the Sherman-Morrison update of Eq. 21 (Mueller and Ceder, 2010). The noise variance is (xBxᵀ)^power.
    """

    inverse: Array  # M of the other structures
    sensitivity: Array  # G = MDM
    rest: float  # τ of the other structures
    leverage: Array  # B
    power: float


class _Value(NamedTuple):
    """The score at one cluster vector."""

    tau: float
    gain: float  # rest − τ
    denominator: float
    noise_slope: float  # the derivative of the noise by xBxᵀ


@compiled
def anneal(
    cell: Cell,
    score: Score,
    taboo: Taboo,
    occupation: Array,
    vector: Array,
    temperatures: Array,
    rng: np.random.Generator,
) -> float:
    """Anneal an allowed occupation and its cluster vector in place, and return the final τ.

    There is one step per temperature, which is in relative τ.
    """
    energy = new_energy(len(vector), False)
    for start in range(0, len(temperatures), STEPS_PER_EXPANSION):
        expand_score(score, vector, energy)
        walk(cell, energy, taboo, occupation, vector, temperatures[start : start + STEPS_PER_EXPANSION], rng)
    return _evaluate(score, vector).tau


@compiled
def expand_score(score: Score, vector: Array, energy: Energy) -> None:
    """Fill ``energy`` with a quadratic model of log τ around ``vector``.

    With the present gain λ = rest − τ, another x has a lower τ just if λ (noise + xMxᵀ) − xGxᵀ < 0. The noise is
    replaced by its tangent in xBxᵀ, which lies above it. So a walk needs one quadratic form in place of three,
    and whatever lowers that form lowers τ (Dinkelbach's method for ratios).
    """
    inverse, sensitivity, _, leverage, _ = score
    tau, gain, denominator, noise_slope = _evaluate(score, vector)
    scale = 1 / (denominator * abs(tau))
    gradient, curvature = energy
    for row in range(len(vector)):
        # The gradient is 2xH. The rows before this one are complete up to here, and this one adds to them.
        own = 0.0
        for column in range(np.uint64(row)):
            spread = inverse[row, column] + noise_slope * leverage[row, column]
            entry = scale * (gain * spread - sensitivity[row, column])
            curvature[row, column] = entry
            gradient[column] += 2 * entry * vector[row]
            own += entry * vector[column]
        diagonal = scale * (gain * (inverse[row, row] + noise_slope * leverage[row, row]) - sensitivity[row, row])
        curvature[row, row] = diagonal / 2
        gradient[row] = 2 * (own + diagonal * vector[row])


@compiled
def _evaluate(score: Score, vector: Array) -> _Value:
    leverage = max(_quadratic_form(score.leverage, vector), LEAST_LEVERAGE)
    noise = leverage**score.power
    denominator = noise + _quadratic_form(score.inverse, vector)
    gain = _quadratic_form(score.sensitivity, vector) / denominator
    return _Value(score.rest - gain, gain, denominator, score.power * noise / leverage)


@compiled
def _quadratic_form(matrix: Array, vector: Array) -> float:
    """xAxᵀ from the lower triangle of a symmetric matrix, which halves the memory to be read."""
    total = 0.0
    for row in range(len(vector)):
        product = matrix[row, row] * vector[row] / 2
        for column in range(np.uint64(row)):
            product += matrix[row, column] * vector[column]
        total += product * vector[row]
    return 2 * total
