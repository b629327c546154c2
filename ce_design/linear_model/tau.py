"""τ from scratch, for regular and singular designs (Mueller and Ceder, 2010, Eqs. 20 and 21)."""

from bisect import bisect_left
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from ce_design._support.arrays import Array

RANK_TOLERANCE = 1e-9


def square_root(matrix: Array) -> Array:
    """Return rows R, of shape (rank, p), with RᵀR equal to a positive semidefinite matrix."""
    scale = np.sqrt(np.maximum(np.diag(matrix), 0))
    if np.count_nonzero(matrix) == np.count_nonzero(scale):
        return np.diag(scale)[scale > 0]
    scale[scale == 0] = 1
    values, vectors = np.linalg.eigh(matrix / np.outer(scale, scale))
    kept = values > 1e-14 * values[-1]
    return (vectors[:, kept] * np.sqrt(values[kept])).T * scale


def compress(rows: Array) -> Array:
    """Return at most p rows with the same Gram matrix. If there are p, they form an upper triangle."""
    return np.asarray(np.linalg.qr(rows, mode='r')) if len(rows) >= rows.shape[1] else rows


def _invert_triangle(rows: Array) -> Array | None:
    """The inverse of compressed rows that surely have full rank, at a tenth of the cost of finding their rank."""
    if len(rows) < rows.shape[1]:
        return None
    inverse, has_zero_pivot = lapack.dtrtri(rows)
    with np.errstate(over='ignore', invalid='ignore'):
        condition_bound = np.linalg.norm(rows) * np.linalg.norm(inverse)
    return inverse if not has_zero_pivot and condition_bound < 1 / RANK_TOLERANCE else None


class Information:
    """The matrix A = RᵀR of some rows R, split into measured and unmeasured directions.

    It is factored from the rows, because forming A would square the condition number.

    Attributes
    ----------
    whitener
        T of shape (p, rank) with TᵀAT = I.
    rank
        The number of measured directions.
    """

    def __init__(self, *blocks: Array) -> None:
        rows = compress(np.vstack(blocks))
        norms = np.linalg.norm(rows, axis=0)
        # The floor keeps a column of rounding noise from passing for a measurement.
        scale = np.maximum(norms, 1e-5 * (norms.max() or 1.0))
        inverse = _invert_triangle(rows / scale)
        if inverse is not None:
            self.rank = len(scale)
            self.whitener = inverse / scale[:, None]
            self._unmeasured = inverse[:, :0]
            return
        _, values, vectors = np.linalg.svd(rows / scale)
        self.rank = int(np.sum(values > RANK_TOLERANCE * values.max(initial=0)))
        directions = vectors.T / scale[:, None]
        self.whitener = directions[:, : self.rank] / values[: self.rank]
        self._unmeasured = directions[:, self.rank :]

    @cached_property
    def null_space(self) -> Array:
        """Orthonormal columns, of shape (p, p − rank), that the rows do not measure."""
        return np.linalg.qr(self._unmeasured)[0]

    def count_unmeasured(self, domain: Array) -> int:
        """The number of directions of the domain that lie outside the measured ones."""
        values, vectors = np.linalg.eigh(self.null_space.T @ domain @ self.null_space)
        spread = np.sqrt(np.abs(np.diag(domain))) @ np.abs(self.null_space @ vectors)
        return int(np.sum(values > 1e-11 * spread**2 + 1e-14 * np.trace(domain)))

    def measures(self, rows: Array) -> Array:
        """Whether each row lies within the measured directions."""
        return np.linalg.norm(rows @ self.null_space, axis=-1) <= 1e-7 * np.linalg.norm(rows, axis=-1)

    def tau(self, domain: Array) -> float:
        """A⁻¹ : D, or infinity if D reaches into an unmeasured direction."""
        if self.count_unmeasured(domain):
            return np.inf
        return float(np.sum(self.whitener * (domain @ self.whitener)))

    def variances(self, rows: Array) -> Array:
        """x A⁻¹ xᵀ for each row x, or infinity where it is not measured (Eq. 11)."""
        return np.where(self.measures(rows), np.sum((rows @ self.whitener) ** 2, axis=1), np.inf)


@dataclass(frozen=True)
class Objective:
    """τ as a function of the rows added to what is already known.

    Attributes
    ----------
    domain
        D, of shape (p, p).
    prior_rows
        A square root of Λ.
    data_rows
        The rows that are in every design, each times the square root of its weight.
    """

    domain: Array
    prior_rows: Array
    data_rows: Array

    @classmethod
    def create(cls, domain: Array, precision: Array | None) -> 'Objective':
        """The objective with no data; a precision of ``None`` is least squares."""
        if not domain.any():
            raise ValueError('The domain is zero, so every set scores τ = 0; give a non-zero domain.')
        nothing = np.zeros((0, len(domain)))
        return cls(domain, nothing if precision is None else square_root(precision), nothing)

    @property
    def known_rows(self) -> Array:
        """Rows whose Gram matrix is Λ plus the information of the fixed data."""
        return np.vstack([self.prior_rows, self.data_rows])

    def given(self, rows: Array) -> 'Objective':
        """The objective once ``rows`` are part of every design."""
        return Objective(self.domain, self.prior_rows, compress(np.vstack([self.data_rows, rows])))

    def information(self, rows: Array) -> Information:
        """XᵀX + Λ with ``rows`` added."""
        return Information(self.known_rows, rows)

    def tau(self, rows: Array) -> float:
        """τ with ``rows`` added."""
        return self.information(rows).tau(self.domain)

    def prefix_taus(self, rows: Array) -> Array:
        """τ with the first 0, 1, …, n rows added."""
        taus = np.full(len(rows) + 1, np.inf)
        count = 0
        if self.tau(rows[:0]) == np.inf:
            count = bisect_left(range(len(taus)), True, key=lambda k: self.tau(rows[:k]) < np.inf)
        while count < len(taus):
            information = self.information(rows[:count])
            covariance = information.whitener @ information.whitener.T
            start = taus[count] = information.tau(self.domain)
            count += 1
            # Rank-one updates are safe until a row opens a new direction or τ loses five digits.
            while count < len(taus) and information.measures(rows[count - 1]):
                image = covariance @ rows[count - 1]
                denominator = 1 + rows[count - 1] @ image
                taus[count] = taus[count - 1] - image @ self.domain @ image / denominator
                if denominator > 1e5 or taus[count] < 1e-5 * start:
                    break
                covariance -= np.outer(image, image / denominator)
                count += 1
        return taus
