"""τ from scratch, for regular and singular designs (Mueller and Ceder, 2010, Eqs. 20 and 21)."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ce_design._support.arrays import Array
from ce_design.linear_model.factors import column_scales, compress, invert_triangle, square_root
from ce_design.linear_model.tolerances import RANK_TOLERANCE

# A row is measured if no more than this share of its length lies in unmeasured directions.
LEAK_TOLERANCE = 1e-7
# The domain reaches into a direction if its value there passes what rounding leaves: this share of the
# terms that cancel in that direction, plus this share of its trace.
CANCELLATION_ERROR, TRACE_ERROR = 1e-11, 1e-14


class Information:
    """The matrix A = RᵀR of some rows R, split into measured and unmeasured directions.

    It is factored from the rows, because forming A would square the condition number.

    Parameters
    ----------
    blocks
        The rows, in one or more arrays of p columns.

    Attributes
    ----------
    whitener
        T of shape (p, rank) with TᵀAT = I.
    rank
        The number of measured directions.
    """

    def __init__(self, *blocks: Array) -> None:
        rows = compress(*blocks)
        scales = column_scales(np.linalg.norm(rows, axis=0))
        inverse = invert_triangle(rows / scales)
        if inverse is not None:
            self.rank = len(scales)
            self.whitener = inverse / scales[:, None]
            self._unmeasured = inverse[:, :0]
            return
        _, values, vectors = np.linalg.svd(rows / scales)
        self.rank = int(np.sum(values > RANK_TOLERANCE * values.max(initial=0)))
        directions = vectors.T / scales[:, None]
        self.whitener = directions[:, : self.rank] / values[: self.rank]
        self._unmeasured = directions[:, self.rank :]

    @cached_property
    def null_space(self) -> Array:
        """Orthonormal columns, of shape (p, p − rank), that the rows do not measure."""
        return np.linalg.qr(self._unmeasured)[0]

    def count_unmeasured(self, domain: Array) -> int:
        """The number of directions of the domain that lie outside the measured ones."""
        values, vectors = np.linalg.eigh(self.null_space.T @ domain @ self.null_space)
        term_sizes = np.sqrt(np.abs(np.diag(domain))) @ np.abs(self.null_space @ vectors)
        rounding = CANCELLATION_ERROR * term_sizes**2 + TRACE_ERROR * np.trace(domain)
        return int(np.sum(values > rounding))

    def measures(self, rows: Array) -> Array:
        """Whether each row lies within the measured directions."""
        leaks = np.linalg.norm(rows @ self.null_space, axis=-1)
        return leaks <= LEAK_TOLERANCE * np.linalg.norm(rows, axis=-1)

    def tau(self, domain: Array) -> float:
        """A⁻¹ : D, or infinity if D reaches into an unmeasured direction."""
        return np.inf if self.count_unmeasured(domain) else self.measured_tau(domain)

    def measured_tau(self, domain: Array) -> float:
        """The part of τ that lies in the measured directions."""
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
    def create(cls, domain: Array, precision: Array | None) -> Objective:
        """The objective with no data; a precision of ``None`` is least squares."""
        if not domain.any():
            raise ValueError('The domain is zero, so every set scores τ = 0; give a non-zero domain.')
        nothing = np.zeros((0, len(domain)))
        return cls(domain, nothing if precision is None else compress(square_root(precision)), nothing)

    @property
    def has_full_prior(self) -> bool:
        """Whether the prior covers every direction, so that τ is finite for any rows."""
        return len(self.prior_rows) == len(self.domain)

    @cached_property
    def known_rows(self) -> Array:
        """Rows whose Gram matrix is Λ plus the information of the fixed data."""
        return compress(self.prior_rows, self.data_rows)

    def given(self, rows: Array) -> Objective:
        """The objective once ``rows`` are part of every design."""
        return Objective(self.domain, self.prior_rows, compress(self.data_rows, rows))

    def without_data(self) -> Objective:
        """The objective with the prior alone."""
        return Objective(self.domain, self.prior_rows, self.data_rows[:0])

    def information(self, rows: Array) -> Information:
        """XᵀX + Λ with ``rows`` added."""
        return Information(self.known_rows, rows)

    def tau(self, rows: Array) -> float:
        """τ with ``rows`` added."""
        return self.information(rows).tau(self.domain)
