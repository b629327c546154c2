"""Rank-one updates of a design, for the steps that run once per row.

With M the inverse information, d(a, b) = aMbᵀ and f(a, b) = aMDMbᵀ.
"""

from bisect import bisect_left

import numpy as np
from numba.extending import register_jitable
from scipy.linalg import blas

from ce_design._support.arrays import Array
from ce_design.linear_model.basis import RIDGE, WhitenedBasis
from ce_design.linear_model.factors import invert
from ce_design.linear_model.tau import Information, Objective
from ce_design.linear_model.tolerances import LEAST_PRICE

# Denominators stop here, so that a move that would make the design singular scores badly but finitely.
LEAST_DENOMINATOR = 1e-13
# An update that shrinks a variance by more than this has lost five digits, so M is computed afresh.
MOST_SHRINKAGE = 1e5
# Once the wear of its updates adds up to this, G has lost six digits and is computed afresh.
MAX_WEAR = 1e6
# An update costs in proportion to the rows that are tracked, so long designs are followed in parts.
ROWS_PER_PART = 400


@register_jitable
def swap_gain(d_out: Array, f_out: Array, d_in: Array, f_in: Array, d_both: Array, f_both: Array) -> Array:
    """The fall in τ when one row leaves and another enters (Woodbury's identity)."""
    numerator = (1 - d_out) * f_in + 2 * d_both * f_both - (1 + d_in) * f_out
    return numerator / np.maximum((1 + d_in) * (1 - d_out) + d_both * d_both, LEAST_DENOMINATOR)


class TrackedRows:
    """Some rows x with their images xM and xMD, which price each row's entry into a design or its exit.

    An update takes time in proportion to the number of tracked rows, and never forms M.

    Attributes
    ----------
    tau
        τ of the design, over the directions that it measures.
    """

    def __init__(self, rows: Array, images: Array, weighted_images: Array, tau: float) -> None:
        self.tau = tau
        self._rows = rows
        # One array lets one BLAS call update both halves in place.
        self._both = np.ascontiguousarray(np.hstack([images, weighted_images]))
        self._images, self._weighted = np.hsplit(self._both, 2)
        self._own_terms: tuple[Array, Array] | None = None

    @classmethod
    def from_information(cls, rows: Array, information: Information, domain: Array) -> TrackedRows:
        """Track rows for a design with this information. Only those that it measures may be added."""
        images = rows @ information.whitener @ information.whitener.T
        return cls(rows, images, images @ domain, information.measured_tau(domain))

    @classmethod
    def from_basis(cls, rows: Array, basis: WhitenedBasis, design_rows: Array) -> TrackedRows:
        """Track rows for a design, both given in the basis, with the search's small ridge."""
        inverse = invert(basis.ridged + design_rows.T @ design_rows)
        images = rows @ inverse
        return cls(rows, images, images * basis.spectrum, float(inverse.diagonal() @ basis.spectrum))

    @property
    def leverages(self) -> Array:
        """d(x, x) of each row. At 1, a member is the only one to measure some direction."""
        return self._measure()[0]

    def gains(self) -> Array:
        """The fall in τ if each row were added."""
        d, f = self._measure()
        return f / (1 + d)

    def losses(self) -> Array:
        """The rise in τ if each row, as a member, were removed."""
        d, f = self._measure()
        return f / np.maximum(1 - d, LEAST_DENOMINATOR)

    def swap_gains(self, member: int) -> Array:
        """The fall in τ if each row took the place of this member."""
        d, f = self._measure()
        d_both = self._rows @ self._images[member]
        f_both = self._weighted @ self._images[member]
        return swap_gain(d[member], f[member], d, f, d_both, f_both)

    def add(self, index: int) -> float:
        """Add a tracked row to the design. Returns the factor by which its variance shrinks."""
        return self._update(index, 1)

    def remove(self, index: int) -> float:
        """Take a tracked row out of the design. Returns the factor by which its variance grows."""
        return 1 / self._update(index, -1)

    def _update(self, index: int, sign: int) -> float:
        """The formula of Sherman and Morrison. Returns its denominator."""
        overlaps = self._images @ self._rows[index]
        denominator = max(1 + sign * overlaps[index], LEAST_DENOMINATOR)
        self.tau -= sign * float(self._images[index] @ self._weighted[index]) / denominator
        blas.dger(-sign / denominator, self._both[index].copy(), overlaps, a=self._both.T, overwrite_a=True)
        self._own_terms = None
        return denominator

    def _measure(self) -> tuple[Array, Array]:
        """d(x, x) and f(x, x) of each row."""
        if self._own_terms is None:
            d = np.einsum('ij,ij->i', self._images, self._rows)
            f = np.einsum('ij,ij->i', self._images, self._weighted)
            self._own_terms = d, f
        return self._own_terms


def add_row(inverse: Array, sensitivity: Array, row: Array, sign: int = 1) -> tuple[float, float]:
    """Update M and G = MDM in place as a row comes or, with a sign of −1, goes.

    This serves where the rows are not known beforehand, and so cannot be tracked. Both matrices must be
    C-contiguous. Returns the change in τ, and the denominator 1 ± xMxᵀ.
    """
    image = inverse @ row
    response = sensitivity @ row
    denominator = max(1 + sign * (row @ image), LEAST_DENOMINATOR)
    step = -sign / denominator * image
    mixed = response + (row @ response) / 2 * step
    blas.dger(1.0, step, image, a=inverse.T, overwrite_a=True)
    blas.dgemm(1.0, np.column_stack([step, mixed]), np.vstack([mixed, step]), 1.0, sensitivity.T, overwrite_c=True)
    return -sign * (row @ response) / denominator, denominator


def wear_of(denominator: float) -> float:
    """How much an update with this denominator enlarges the rounding errors of G."""
    return max(denominator, 1 / denominator) ** 2


def prefix_taus(objective: Objective, rows: Array) -> Array:
    """τ with the first 0, 1, …, n rows added. The last is computed from scratch."""
    taus = np.full(len(rows) + 1, np.inf)
    count = 0
    if not objective.has_full_prior:
        count = bisect_left(range(len(taus)), True, key=lambda n: objective.tau(rows[:n]) < np.inf)
    while count < len(rows):
        part = _follow(objective.information(rows[:count]), objective.domain, rows[count : count + ROWS_PER_PART])
        taus[count : count + len(part)] = part
        count += len(part)
    taus[-1] = objective.tau(rows)
    return taus


def _follow(information: Information, domain: Array, rows: Array) -> list[float]:
    """τ now and after each row, until one opens a new direction or the updates have lost too many digits."""
    tracked = TrackedRows.from_information(rows, information, domain)
    taus = [tracked.tau]
    for index, is_measured in enumerate(information.measures(rows)):
        if not is_measured:
            break
        shrinkage = tracked.add(index)
        if shrinkage > MOST_SHRINKAGE or tracked.tau < taus[0] / MOST_SHRINKAGE:
            break
        taus.append(tracked.tau)
    return taus


def order_rows(objective: Objective, rows: Array, costs: Array, n_first: int = 0) -> Array:
    """Order a design's rows so that each lowers τ most per cost, given those before. The first ``n_first`` lead."""
    # A trace of the whole design keeps τ finite from the start.
    tracked = TrackedRows.from_information(rows, objective.information(np.sqrt(RIDGE) * rows), objective.domain)
    prices = np.maximum(costs, LEAST_PRICE * (costs.max(initial=0) or 1.0))
    order = np.zeros(len(rows), dtype=np.int64)
    for place in range(len(rows)):
        merits = np.abs(tracked.gains()) / prices
        merits[order[:place]] = -np.inf
        order[place] = np.argmax(merits[:n_first] if place < n_first else merits)
        tracked.add(order[place])
    return order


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
        self._wear += wear_of(add_row(self.inverse, self.sensitivity, row, sign)[1])
        if self._wear > MAX_WEAR:
            self._refresh()

    def _refresh(self) -> None:
        self.inverse = invert(self._information)
        self.sensitivity = (self.inverse * self._spectrum) @ self.inverse
        self._wear = 0.0
