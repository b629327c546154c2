"""The hedge against truncation error, which is larger in extreme structures. τ favours just those."""

from dataclasses import dataclass

import numpy as np

from ce_design._support.arrays import Array
from ce_design.linear_model.tau import Information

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
    def create(cls, population: Array, power: float) -> 'NoiseModel':
        """The model for a population whose mean xᵀx is the Gram matrix of the rows ``population``."""
        information = Information(population)
        return cls(information.whitener / np.sqrt(max(information.rank, 1)), power)

    def variances(self, rows: Array) -> Array:
        """The relative noise variance of one row, or of each of several."""
        leverages = np.sum((rows @ self.whitener) ** 2, axis=-1)
        return np.maximum(leverages, LEAST_LEVERAGE) ** self.power

    def discount(self, rows: Array) -> Array:
        """One row or several, each divided by its noise."""
        return rows / np.sqrt(self.variances(rows))[..., None]
