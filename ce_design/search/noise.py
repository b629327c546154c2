"""The hedge against truncation error, which is larger in extreme structures. τ favours just those."""

from dataclasses import dataclass

import numpy as np

from ce_design._support.arrays import Array
from ce_design.linear_model.factors import squared_norms, whiten
from ce_design.search.problem import RowPool

# A row of zeros would otherwise have no noise at all. The mean leverage is 1.
LEAST_LEVERAGE = 1e-3


@dataclass(frozen=True)
class NoiseModel:
    """Takes the noise variance of a row to be a power of its leverage in some population.

    Attributes
    ----------
    whitener
        W of shape (p, rank). The leverage of a row x is ‖xW‖², and its mean over the population is 1.
    power
        The power; at 0 all rows are equally noisy.
    """

    whitener: Array
    power: float

    @classmethod
    def from_second_moments(cls, second_moments: Array, power: float) -> NoiseModel:
        """The model for a population with this mean xᵀx."""
        whitener = whiten(second_moments)
        return cls(whitener / np.sqrt(max(whitener.shape[1], 1)), power)

    @property
    def rank(self) -> int:
        """The rank of the population."""
        return self.whitener.shape[1]

    def variances(self, rows: Array) -> Array:
        """The relative noise variance of one row, or of each of several."""
        leverages = squared_norms(rows @ self.whitener)
        return np.maximum(leverages, LEAST_LEVERAGE) ** self.power

    def discount(self, rows: Array) -> Array:
        """One row or several, each divided by its noise."""
        return rows / np.sqrt(self.variances(rows))[..., None]

    def discount_pool(self, pool: RowPool) -> RowPool:
        """The pool with each row divided by its noise, at a mean variance of 1."""
        variances = np.concatenate([self.variances(chunk) for chunk in pool.chunks()])
        return RowPool(pool.matrix, pool.available, np.sqrt(variances.mean() / variances))
