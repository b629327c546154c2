"""How likely the data are under a prior, and the prior of a family that makes them most likely (empirical Bayes)."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import gammaln

from ce_design._support.arrays import Array
from ce_design.linear_model.bayes.covariance import Covariance
from ce_design.linear_model.bayes.regression import Kernel, Regression

# A hyperparameter stays within this many of its standard deviations.
REACH = 4.0
# The step of the finite differences, in standard deviations. Truncation and rounding are then both about 1e-7.
DIFFERENCE = 1e-7
# The search stops when the log evidence changes by less than this per standard deviation.
FLAT_SLOPE = 0.01
# The gradient is gathered from bands of this many parameters, so that no p × p matrix is formed.
BAND = 128


class PriorFamily(NamedTuple):
    """Prior covariances that depend on a few hyperparameters, each of which is standard normal beforehand.

    Attributes
    ----------
    covariance
        Takes the hyperparameters to C. The sparse part of every C has its entries in the same places.
    """

    covariance: Callable[[Array], Covariance]
    n_hyperparameters: int

    def derivatives(self, steps: Array) -> Iterator[tuple[csr_array, Array]]:
        """∂S/∂h and ∂U/∂h for each hyperparameter h, where C = S + UUᵀ."""
        centre = self.covariance(steps)
        for shifted in steps + DIFFERENCE * np.eye(len(steps)):
            covariance = self.covariance(shifted)
            sparse = covariance.sparse.copy()
            sparse.data = (sparse.data - centre.sparse.data) / DIFFERENCE
            yield sparse, (covariance.factor - centre.factor) / DIFFERENCE


def can_learn(regression: Regression) -> bool:
    """Whether the data say anything of the prior. The first spare row only sets the scale of σ."""
    return regression.n_spare >= 2 and not regression.is_exact


def log_evidence(regression: Regression, kernel: Kernel) -> float:
    """The log marginal likelihood of the contrasts, with σ integrated out under the prior dσ²/σ².

    That is a multivariate t: log Γ(ν/2) − (ν/2) log(π yᵀK⁻¹y) − ½ log |K|, for ν spare rows.
    """
    if not regression.n_spare or regression.is_exact:
        return np.nan
    half = regression.n_spare / 2
    log_determinant = sum(sign * own.log_determinant for sign, own in _signed_kernels(regression, kernel))
    return float(gammaln(half) - half * np.log(np.pi * kernel.misfit) - log_determinant / 2)


def learn(regression: Regression, family: PriorFamily, first_guess: Array | None = None) -> Array:
    """The most probable hyperparameters, given the data of ``regression``."""

    def loss(steps: Array) -> tuple[float, Array]:
        kernel = Kernel(regression.contrasts, family.covariance(steps))
        by_entry, by_factor = _evidence_gradient(regression, kernel)
        slopes = [sparse.data @ by_entry + np.vdot(factor, by_factor) for sparse, factor in family.derivatives(steps)]
        return steps @ steps / 2 - (log_evidence(regression, kernel) - start), steps - slopes

    origin = np.zeros(family.n_hyperparameters) if first_guess is None else first_guess
    if not can_learn(regression):
        return origin
    # Measuring from the start keeps the search the same in any unit of the values.
    start = log_evidence(regression, regression.kernel)
    bounds = [(-REACH, REACH)] * len(origin)
    return minimize(loss, origin, jac=True, method='L-BFGS-B', bounds=bounds, options={'gtol': FLAT_SLOPE}).x


def fisher_information(regression: Regression, family: PriorFamily, steps: Array) -> Array:
    """What the data tell of the hyperparameters while σ is unknown: ½ tr(AᵢAⱼ) − tr Aᵢ tr Aⱼ / 2ν, Aᵢ = K⁻¹∂ᵢK."""
    products = np.zeros((len(steps), len(steps)))
    traces = np.zeros(len(steps))
    for sign, kernel in _signed_kernels(regression, Kernel(regression.contrasts, family.covariance(steps))):
        whitened = kernel.whiten(kernel.contrasts.rows)
        shared = whitened @ kernel.covariance.factor
        changes = np.zeros((len(steps), len(whitened), len(whitened)))
        for change, (sparse, factor) in zip(changes, family.derivatives(steps)):
            from_factor = whitened @ factor @ shared.T
            change += whitened @ (sparse @ whitened.T) + from_factor + from_factor.T
        products += sign * np.tensordot(changes, changes, axes=([1, 2], [1, 2]))
        traces += sign * np.trace(changes, axis1=1, axis2=2)
    return (products - np.outer(traces, traces) / regression.n_spare) / 2


def _signed_kernels(regression: Regression, kernel: Kernel) -> list[tuple[int, Kernel]]:
    """Ties act as data but belong to the prior, so what they explain alone is taken out again."""
    if regression.tie_contrasts is None:
        return [(1, kernel)]
    return [(1, kernel), (-1, Kernel(regression.tie_contrasts, kernel.covariance))]


def _evidence_gradient(regression: Regression, kernel: Kernel) -> tuple[Array, Array]:
    """The derivative of the log evidence by each entry of S and of U (Rasmussen and Williams, 2006, Eq. 5.9)."""
    entries = kernel.covariance.sparse.tocoo()
    factor = kernel.covariance.factor
    precision = regression.n_spare / kernel.misfit
    by_entry = np.zeros(entries.nnz)
    by_factor = np.zeros_like(factor)
    for sign, own in _signed_kernels(regression, kernel):
        whitened = own.whiten(own.contrasts.rows)
        pulls = own.whiten(own.contrasts.values) @ whitened
        by_entry += precision * pulls[entries.row] * pulls[entries.col]
        by_entry -= sign * _gram_entries(whitened, entries.row, entries.col)
        by_factor += precision * np.outer(pulls, pulls @ factor) - sign * whitened.T @ (whitened @ factor)
    return by_entry / 2, by_factor


def _gram_entries(matrix: Array, rows: Array, columns: Array) -> Array:
    """Some entries of MᵀM near its diagonal, in the order of their rows."""
    entries = np.zeros(len(rows))
    for start in range(0, matrix.shape[1], BAND):
        band = slice(*np.searchsorted(rows, [start, start + BAND]))
        if len(columns[band]):
            first, last = columns[band].min(), columns[band].max()
            block = matrix[:, start : start + BAND].T @ matrix[:, first : last + 1]
            entries[band] = block[rows[band] - start, columns[band] - first]
    return entries
