"""A prior covariance that is never written out, so that many parameters cost little."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from ce_design._support.arrays import Array


@dataclass(frozen=True)
class Covariance:
    """C = S + UUᵀ.

    Attributes
    ----------
    sparse
        S, of shape (p, p): small blocks of parameters that vary on their own.
    factor
        U, of shape (p, k): a few directions along which many parameters vary together.
    """

    sparse: csr_array
    factor: Array

    @classmethod
    def from_sparse(cls, sparse: csr_array) -> Covariance:
        """The covariance without shared directions."""
        return cls(sparse, np.zeros((sparse.shape[0], 0)))

    def __matmul__(self, columns: Array) -> Array:
        return self.sparse @ columns + self.factor @ (self.factor.T @ columns)

    def of_rows(self, rows: Array) -> Array:
        """XCXᵀ."""
        shared = rows @ self.factor
        return rows @ (self.sparse @ rows.T) + shared @ shared.T

    def toarray(self) -> Array:
        """C itself."""
        return self.sparse.toarray() + self.factor @ self.factor.T

    def with_direction(self, direction: Array) -> Covariance:
        """C + ddᵀ."""
        return Covariance(self.sparse, np.column_stack([self.factor, direction]))
