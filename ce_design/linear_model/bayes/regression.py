"""Bayesian linear regression in the n × n kernel, so that many parameters cost little.

Values are y = Xθ + noise of variance σ², and θ has the prior covariance σ²C outside some free directions. This is
Eqs. 15 and 16 of Mueller and Ceder (2010), in the form of Rasmussen and Williams (2006), Sections 2.1 and 2.7.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag, cho_solve, cholesky, solve_triangular
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from ce_design._support.arrays import Array
from ce_design.linear_model.bayes.covariance import Covariance

# The precision that stands for "the prior says nothing" in a matrix Λ. Anything up to ten times this is free.
FREE = 1e-8
# Rows measure a free direction if its singular value is above this share of the largest. Rounding leaves 1e-14.
MEASURED = 1e-9
# Rounding leaves eigenvalues of up to this share of a matrix's largest.
ROUNDING = 1e-14


class GaussianPrior(NamedTuple):
    """A prior with a mean of zero, for noise of unit variance.

    Attributes
    ----------
    covariance
        C, of shape (p, p).
    free
        Orthonormal columns, of shape (p, number of free directions), along which the prior is flat.
    ties
        Rows L, of shape (number of ties, p), that add LᵀL to the precision. They act as data with the value zero.
    """

    covariance: Covariance
    free: Array
    ties: Array

    @classmethod
    def from_precision(cls, precision: Array) -> GaussianPrior:
        """The prior for a matrix Λ. Each independent block is inverted alone, so a diagonal Λ is quick."""
        labels = connected_components(csr_array(precision), directed=False)[1]
        order = np.argsort(labels, kind='stable')
        covariances, free_parts = [], []
        for members in np.split(order, np.cumsum(np.bincount(labels))[:-1]):
            strengths, directions = np.linalg.eigh(precision[np.ix_(members, members)])
            is_held = strengths > 10 * FREE + ROUNDING * strengths[-1]
            covariances.append(directions[:, is_held] / strengths[is_held] @ directions[:, is_held].T)
            free_parts.append(directions[:, ~is_held])
        restore = np.argsort(order)
        covariance = Covariance.from_sparse(csr_array(block_diag(*covariances))[restore][:, restore])
        return cls(covariance, block_diag(*free_parts)[restore], np.zeros((0, len(precision))))


class Contrasts:
    """What is left of some data once the free directions have taken all that they can explain.

    Attributes
    ----------
    rows, values
        At most p + 1 rows that say the same of the other directions as the data do.
    n_spare
        The number of data beyond those that the free directions use up. σ rests on these.
    free_solver
        Of shape (p, n): takes values to their least-squares parameters along the free directions.
    unmeasured
        The free directions that the data miss, as orthonormal columns.
    """

    def __init__(self, rows: Array, values: Array, free: Array) -> None:
        free_rows = rows @ free
        left, sizes, right = np.linalg.svd(free_rows, full_matrices=len(rows) < free.shape[1])
        rank = int(np.sum(sizes > MEASURED * sizes.max(initial=0)))
        left = left[:, :rank]
        self.n_spare = len(rows) - rank
        self.free_solver = free @ (right[:rank].T / sizes[:rank]) @ left.T
        self.unmeasured = free @ right[rank:].T

        data = np.column_stack([rows, values])
        data -= left @ (left.T @ data)
        if len(data) > data.shape[1]:
            data = np.asarray(np.linalg.qr(data, mode='r'))
        self.rows = np.ascontiguousarray(data[:, :-1])
        self.values = data[:, -1]


class Kernel:
    """The covariance K = XCXᵀ + I of some contrasts, factored.

    Attributes
    ----------
    misfit
        yᵀK⁻¹y: the squared residuals plus the prior's penalty.
    """

    def __init__(self, contrasts: Contrasts, covariance: Covariance) -> None:
        self.contrasts = contrasts
        self.covariance = covariance
        matrix = covariance.of_rows(contrasts.rows)
        # The second term keeps the matrix positive where a very wide prior rounds the noise away.
        matrix[np.diag_indices_from(matrix)] += max(1, ROUNDING * np.trace(matrix))
        self._factor = cholesky(matrix, lower=True, check_finite=False)
        self.misfit = float(np.sum(self.whiten(contrasts.values) ** 2))

    @property
    def log_determinant(self) -> float:
        """log |K|."""
        return 2 * float(np.log(self._factor.diagonal()).sum())

    @property
    def mean(self) -> Array:
        """The posterior mean CXᵀK⁻¹y, before the free directions take the rest."""
        weights = cho_solve((self._factor, True), self.contrasts.values, check_finite=False)
        return self.covariance @ (weights @ self.contrasts.rows)

    def whiten(self, columns: Array) -> Array:
        """L⁻¹ times the columns, for K = LLᵀ."""
        return solve_triangular(self._factor, columns, lower=True, check_finite=False)

    def posterior_covariance(self) -> Array:
        """C − CXᵀK⁻¹XC, the covariance about ``mean`` for unit noise."""
        explained = self._explained()
        return self.covariance.toarray() - explained.T @ explained

    def posterior_variances(self, rows: Array) -> Array:
        """xMxᵀ for each row x and that covariance M, which is not formed."""
        prior_variances = np.einsum('ij,ji->i', rows, self.covariance @ rows.T)
        return prior_variances - np.sum((self._explained() @ rows.T) ** 2, axis=0)

    def _explained(self) -> Array:
        return self.whiten((self.covariance @ self.contrasts.rows.T).T)


class Regression:
    """The posterior for one prior. ``rows`` and ``values`` are scaled to equal noise.

    Attributes
    ----------
    contrasts, tie_contrasts
        Those of the ties and the data together, and those of the ties alone.
    n_spare
        The number of data beyond those that the free directions use up.
    """

    def __init__(self, rows: Array, values: Array, prior: GaussianPrior) -> None:
        self.rows = rows
        self.values = values
        self.prior = prior
        self._all_rows = np.vstack([prior.ties, rows])
        self._all_values = np.concatenate([np.zeros(len(prior.ties)), values])
        self.contrasts = Contrasts(self._all_rows, self._all_values, prior.free)
        self.tie_contrasts = Contrasts(prior.ties, np.zeros(len(prior.ties)), prior.free) if len(prior.ties) else None
        self.n_spare = self.contrasts.n_spare - (self.tie_contrasts.n_spare if self.tie_contrasts else 0)
        self.kernel = Kernel(self.contrasts, prior.covariance)

    def reweighted(self, shares: Array, covariance: Covariance) -> Regression:
        """The regression in which each row keeps a share of its weight, with another prior covariance."""
        roots = np.sqrt(shares)
        return Regression(self.rows * roots[:, None], self.values * roots, self.prior._replace(covariance=covariance))

    @cached_property
    def parameters(self) -> Array:
        """The posterior mean."""
        mean = self.kernel.mean
        return mean + self.contrasts.free_solver @ (self._all_values - self._all_rows @ mean)

    @cached_property
    def residuals(self) -> Array:
        """Each value less its prediction."""
        return self.values - self.rows @ self.parameters

    @cached_property
    def slacks(self) -> Array:
        """One less each row's leverage, or NaN if it alone measures a free direction.

        A row's residual in a fit without it is its residual over this.
        """
        first = len(self.prior.ties)
        free_leverages = np.einsum('ij,ji->i', self.rows, self.contrasts.free_solver[:, first:])
        centred = self.rows - self.rows @ self.contrasts.free_solver @ self._all_rows
        leverages = free_leverages + self.kernel.posterior_variances(centred)
        return np.where(free_leverages < 1 - MEASURED, np.maximum(1 - leverages, ROUNDING), np.nan)

    def studentized_residuals(self) -> Array:
        """The size of each leave-one-out residual over the deviation that the other rows give it.

        Under the model these follow Student's t with ``n_spare`` − 1 degrees of freedom.
        """
        if self.n_spare < 3 or self.is_exact:
            return np.zeros(len(self.rows))
        own_misfits = np.nan_to_num(self.residuals**2 / self.slacks)
        other_misfits = np.maximum(self.kernel.misfit - own_misfits, ROUNDING * self.kernel.misfit)
        return np.sqrt(own_misfits * (self.n_spare - 1) / other_misfits)

    @property
    def is_exact(self) -> bool:
        """Whether the free directions explain the values, but for rounding."""
        return bool(np.linalg.norm(self.contrasts.values) <= 100 * ROUNDING * np.linalg.norm(self.values))

    def unit_covariance(self) -> Array:
        """M = (XᵀX + Λ)⁻¹ within the measured directions (Eq. 16)."""
        return self.add_free_part(self.kernel.posterior_covariance(), 1.0)

    def add_free_part(self, covariance: Array, noise_variance: float) -> Array:
        """The covariance of all measured directions, from that about a kernel's mean."""
        solver = self.contrasts.free_solver
        covariance = covariance - solver @ (self._all_rows @ covariance)
        covariance -= covariance @ self._all_rows.T @ solver.T
        covariance += noise_variance * (solver @ solver.T)
        return (covariance + covariance.T) / 2

    def noise_variance(self, kernel: Kernel) -> float:
        """The mean of σ² over its posterior, as in Student's t; NaN if no row is spare."""
        # With one or two spare rows the mean is infinite, and a wide finite value stands in.
        return kernel.misfit / max(self.n_spare - 2, 0.5) if self.n_spare else np.nan
