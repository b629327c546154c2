"""τ as a function of one structure, given the rest of a batch, and the walk that lowers it."""

from typing import NamedTuple

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled
from ce_design.candidates.walk_kernel import Cell, Energy, Taboo, new_energy, walk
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
    return expand_score(score, vector, energy)


@compiled
def expand_score(score: Score, vector: Array, energy: Energy) -> float:
    """Fill ``energy`` with a quadratic model of log τ around ``vector``, and return τ there.

    With the present gain λ = rest − τ, another x has a lower τ just if λ (noise + xMxᵀ) − xGxᵀ < 0. The noise is
    replaced by its tangent in xBxᵀ, which lies above it. So a walk needs one quadratic form in place of three,
    and whatever lowers that form lowers τ (Dinkelbach's method for ratios).
    """
    inverse, sensitivity, rest, leverage, power = score
    by_inverse = inverse @ vector
    by_sensitivity = sensitivity @ vector
    by_leverage = leverage @ vector
    own_leverage = max(by_leverage @ vector, LEAST_LEVERAGE)
    noise = own_leverage**power
    denominator = noise + by_inverse @ vector
    gain = by_sensitivity @ vector / denominator
    tau = rest - gain

    scale = 1 / (denominator * abs(tau))
    slope = power * noise / own_leverage
    gradient, curvature = energy
    for row in range(len(vector)):
        gradient[row] = 2 * scale * (gain * (by_inverse[row] + slope * by_leverage[row]) - by_sensitivity[row])
        for column in range(np.uint64(row + 1)):
            spread = inverse[row, column] + slope * leverage[row, column]
            curvature[row, column] = scale * (gain * spread - sensitivity[row, column])
        curvature[row, row] /= 2
    return tau
