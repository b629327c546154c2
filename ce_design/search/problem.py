"""A selection problem: the pool, and the limits on a design."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize_scalar

from ce_design._support.arrays import Array
from ce_design.linear_model.tau import compress

CHUNK_ELEMENTS = 2**20


@dataclass(frozen=True)
class RowPool:
    """The rows ``matrix[available]``, which may be too many to copy, each times its scale."""

    matrix: Array
    available: Array
    scales: Array | None = None

    def __len__(self) -> int:
        return len(self.available)

    def __getitem__(self, positions: Array | slice) -> Array:
        rows = np.asarray(self.matrix[self.available[positions]], dtype=float)
        return rows if self.scales is None else rows * self.scales[positions, None]

    def chunks(self) -> Iterator[Array]:
        """The rows, a few megabytes at a time."""
        width = self.matrix.shape[1]
        step = max(CHUNK_ELEMENTS // width, 4 * width)
        for start in range(0, len(self), step):
            yield self[start : start + step]

    @cached_property
    def factor(self) -> Array:
        """At most p rows with the Gram matrix of the whole pool."""
        factor = np.zeros((0, self.matrix.shape[1]))
        for chunk in self.chunks():
            factor = compress(np.vstack([factor, chunk]))
        return factor


@dataclass(frozen=True)
class Limits:
    """What a design may hold: exactly ``count`` rows, rows that cost at most ``budget``, or both."""

    costs: Array
    count: int | None = None
    budget: float = np.inf

    def take(self, positions: Array) -> 'Limits':
        """The same limits on a part of the pool."""
        return Limits(self.costs[positions], self.count, self.budget)

    @cached_property
    def prices(self) -> Array:
        """The costs as shares of the budget, kept above zero so that they can divide."""
        return np.maximum(self.costs / self.budget, 1e-9)

    @cached_property
    def most_rows(self) -> int:
        """The size of the largest design allowed."""
        if self.count is not None:
            return self.count
        return int(np.searchsorted(np.cumsum(np.sort(self.costs)), self.budget, side='right'))

    def best_total(self, values: Array) -> tuple[float, Array]:
        """Bound the sum of non-negative values over any allowed design from above.

        Also returns each row's merit: its value set against what it uses of the limits.
        """
        if self.count is None:
            merits = values / self.prices
            order = np.argsort(-merits)
            prices = self.costs[order] / self.budget
            room = 1 - (np.cumsum(prices) - prices)
            return float(values[order] @ np.clip(room / np.maximum(prices, 1e-300), 0, 1)), merits
        count = self.count
        if self.budget == np.inf:
            return float(np.partition(values, -count)[-count:].sum()), values

        # Every non-negative multiplier of the budget gives a bound.
        def total(multiplier: float) -> float:
            net = values - multiplier * self.costs / self.budget
            return float(multiplier + np.partition(net, -count)[-count:].sum())

        found = minimize_scalar(total, bounds=(0, 10 * total(0)), method='bounded', options={'maxiter': 25})
        return min(found.fun, total(0)), values - found.x * self.prices
