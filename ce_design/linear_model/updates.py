"""Rank-one updates in numpy, for the steps that run once per row of a design."""

import numpy as np

from ce_design._support.arrays import Array
from ce_design.linear_model.basis import WhitenedBasis


class Posterior:
    """M and G = MDM of a design in a basis, as rows come and go."""

    def __init__(self, basis: WhitenedBasis, rows: Array) -> None:
        self._spectrum = basis.spectrum
        self._information = basis.ridged + rows.T @ rows
        self._refresh()

    @property
    def tau(self) -> float:
        """τ, with the search's small ridge."""
        return float(np.diag(self.inverse) @ self._spectrum)

    def add(self, row: Array, sign: int = 1) -> None:
        """Add a row or, with a sign of −1, take one out."""
        self._information += np.outer(sign * row, row)
        image = self.inverse @ row
        denominator = 1 + sign * (row @ image)
        self._wear += max(denominator, 1 / max(denominator, 1e-12)) ** 2
        if self._wear > 1e6:
            self._refresh()
            return
        step = -sign / denominator * image
        mixed = self.sensitivity @ row + (self._spectrum @ image**2) / 2 * step
        self.inverse += np.outer(step, image)
        self.sensitivity += np.column_stack([step, mixed]) @ np.vstack([mixed, step])

    def _refresh(self) -> None:
        inverse = np.linalg.inv(self._information)
        self.inverse = (inverse + inverse.T) / 2
        self.sensitivity = (self.inverse * self._spectrum) @ self.inverse
        self._wear = 0.0


def greedy_order(rows: Array, basis: WhitenedBasis, costs: Array, n_first: int = 0) -> Array:
    """Order rows so that each lowers τ most per cost, given those before. The first ``n_first`` lead."""
    images = rows @ np.linalg.inv(basis.ridged)
    prices = np.maximum(costs, 1e-9 * (costs.max(initial=0) or 1.0))
    left = np.ones(len(rows), dtype=bool)
    order = np.zeros(len(rows), dtype=np.int64)
    for place in range(len(rows)):
        denominators = 1 + np.einsum('ij,ij->i', images, rows)
        gains = np.where(left, np.abs(images**2 @ basis.spectrum / denominators) / prices, -1)
        best = order[place] = np.argmax(gains[:n_first] if place < n_first else gains)
        left[best] = False
        images -= np.outer(images @ rows[best] / denominators[best], images[best])
    return order
