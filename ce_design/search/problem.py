"""A selection problem: the pool, and the limits on a design."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.optimize import minimize_scalar

from ce_design._support.arrays import Array
from ce_design._support.progress import progress_bar
from ce_design.linear_model.factors import compress, squared_norms
from ce_design.linear_model.tolerances import LEAST_PRICE

# A chunk of this many numbers stays in the processor's cache between its copy and its use.
CHUNK_ELEMENTS = 2**16
# A pass that updates a p × p matrix takes chunks of at least this many times p rows, so that each update pays.
ROWS_PER_UPDATE = 4
# The budget's multiplier is sought in so many steps, from zero to this many times the total without a budget.
MULTIPLIER_STEPS, MULTIPLIER_REACH = 25, 10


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

    def take(self, positions: Array) -> RowPool:
        """A part of the pool."""
        return RowPool(self.matrix, self.available[positions], None if self.scales is None else self.scales[positions])

    def chunks(self, rows_per_column: int = 1) -> Iterator[Array]:
        """The rows, a few at a time, but at least so many for each column."""
        width = self.matrix.shape[1]
        step = max(CHUNK_ELEMENTS // width, rows_per_column * width)
        with progress_bar('Scanning the candidates', len(self)) as bar:
            for start in range(0, len(self), step):
                chunk = self[start : start + step]
                yield chunk
                bar.update(len(chunk))

    def squared_norms(self, transform: Array) -> Array:
        """‖xT‖² of each row x."""
        return np.concatenate([squared_norms(chunk @ transform) for chunk in self.chunks()])

    @cached_property
    def gram(self) -> Array:
        """The sum of xᵀx over the rows x."""
        gram = np.zeros((self.matrix.shape[1], self.matrix.shape[1]))
        for chunk in self.chunks(rows_per_column=ROWS_PER_UPDATE):
            gram += chunk.T @ chunk
        return gram

    @cached_property
    def factor(self) -> Array:
        """At most p rows with that Gram matrix. Ten times slower to find, they also keep the pool's exact rank."""
        factor = np.zeros((0, self.matrix.shape[1]))
        for chunk in self.chunks(rows_per_column=ROWS_PER_UPDATE):
            factor = compress(factor, chunk)
        return factor


@dataclass(frozen=True)
class Limits:
    """What a design may hold: exactly ``count`` rows, rows that cost at most ``budget``, or both."""

    costs: Array
    count: int | None = None
    budget: float = np.inf

    def take(self, positions: Array) -> Limits:
        """The same limits on a part of the pool."""
        return Limits(self.costs[positions], self.count, self.budget)

    @cached_property
    def prices(self) -> Array:
        """The costs as shares of the budget, kept above zero so that they can divide."""
        return np.maximum(self.costs / self.budget, LEAST_PRICE)

    @cached_property
    def affordable(self) -> Array:
        """The positions of the rows that fit the budget on their own."""
        return np.flatnonzero(self.costs <= self.budget)

    @cached_property
    def most_rows(self) -> int:
        """The size of the largest design allowed."""
        if self.count is not None:
            return self.count
        return int(np.searchsorted(np.cumsum(np.sort(self.costs)), self.budget, side='right'))

    def cheapest(self, count: int) -> Array:
        """The positions of the cheapest rows, which a design under a budget may need; none without a budget."""
        return largest(-self.costs, count) if self.budget < np.inf else np.zeros(0, dtype=np.int64)

    def best_total(self, values: Array) -> tuple[float, Array]:
        """Bound the sum of non-negative values over any allowed design from above.

        Also returns each row's merit: its value set against what it uses of the limits.
        """
        if self.count is None:
            merits = values / self.prices
            return self._fill_budget(values, merits), merits
        count = self.count

        # Every non-negative multiplier of the budget gives a bound, so a rough search for the best will do.
        def total(multiplier: float) -> float:
            net = values - multiplier * self.costs / self.budget
            return float(multiplier + np.partition(net, -count)[-count:].sum())

        unlimited = total(0)
        if self.budget == np.inf:
            return unlimited, values
        bounds = (0, MULTIPLIER_REACH * unlimited)
        found = minimize_scalar(total, bounds=bounds, method='bounded', options={'maxiter': MULTIPLIER_STEPS})
        return min(found.fun, unlimited), values - found.x * self.prices

    def _fill_budget(self, values: Array, merits: Array) -> float:
        """The fractional knapsack: whole rows by falling merit, then a part of the next."""
        order = np.argsort(-merits)
        spent = np.concatenate([[0], np.cumsum(self.costs[order])])
        total = np.concatenate([[0], np.cumsum(values[order])])
        return float(np.interp(self.budget, spent, total))


def largest(values: Array, count: int) -> Array:
    """The positions of the ``count`` largest values, in no order."""
    count = min(count, len(values))
    return np.argpartition(values, -count)[-count:]
