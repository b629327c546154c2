"""DFT as a multiple of a surrogate plus a correction: y = b·Xu + c·r + Xv + noise, where s = Xu + r is the surrogate.

The exported parameters are bu + v. The residual r only explains noise of the training values. Every prior here is
symmetric about zero and counts in σ and in the surrogate's spread, so the surrogate's sign and unit drop out.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ce_design._support.arrays import Array
from ce_design.fitting.surrogates.expansion import Expansion
from ce_design.linear_model.bayes.covariance import Covariance
from ce_design.linear_model.bayes.evidence import PriorFamily, learn
from ce_design.linear_model.bayes.posterior_average import AveragedPosterior
from ce_design.linear_model.bayes.regression import ROUNDING, GaussianPrior, Regression

# The width of b: mixing energies are about ten times the noise σ. Its logarithm differs this much between systems.
SIGNAL = 10.0
SIGNAL_SPREAD = 1.3
# The mean and the deviation of c / b. What the surrogate's expansion truncates, that of DFT mostly truncates too.
RESIDUAL_SHARE = 0.7
RESIDUAL_SPREAD = 0.4
# This share of the correction's variance follows u², as a surrogate errs most where its interactions are strong.
SHAPE_SHARE = 0.4


class Columns(NamedTuple):
    """What a surrogate adds to a regression. All these columns have the prior width of b.

    Attributes
    ----------
    rows
        The columns of b, of c's own part, and of the errors of u that the data can see, of shape (n, k).
    export
        Of shape (p, k): takes their coefficients to parameters.
    unseen
        The rest of the covariance of u.
    """

    rows: Array
    export: Array
    unseen: Array

    @classmethod
    def create(cls, expansion: Expansion, rows: Array, residuals: Array) -> Columns:
        """The columns for scaled rows and residuals. A residual is NaN where the surrogate has no value."""
        known = np.nan_to_num(residuals)
        # Where s is known, an error of u is also one of r, with the other sign.
        exposed = rows * np.where(np.isnan(residuals), 1, 1 - RESIDUAL_SHARE)[:, None]
        responses = exposed @ expansion.covariance
        variances, directions = np.linalg.eigh(responses @ exposed.T)
        is_seen = variances > np.sqrt(ROUNDING) * variances[-1]
        roots = np.sqrt(variances[is_seen])
        seen = responses.T @ directions[:, is_seen] / roots
        scale_column = rows @ expansion.parameters + RESIDUAL_SHARE * known
        return cls(
            rows=np.column_stack([scale_column, RESIDUAL_SPREAD * known, directions[:, is_seen] * roots]),
            export=np.column_stack([expansion.parameters, np.zeros(len(seen)), seen]),
            unseen=expansion.covariance - seen @ seen.T,
        )


class CorrectedSurrogate:
    """The posterior if the surrogate is of use, with the numbers of its prior learned.

    Parameters
    ----------
    plain
        The regression without the surrogate, for its data, free directions and ties.
    correction
        The priors that v may have.
    expansion, residuals
        The surrogate, and its r for each row, scaled as the row is.
    """

    def __init__(self, plain: Regression, correction: PriorFamily, expansion: Expansion, residuals: Array) -> None:
        self._plain = plain
        self._correction = correction
        self._columns = Columns.create(expansion, plain.rows, residuals)
        # Where r is not known, σ holds it already.
        self._explained_noise = expansion.noise_variance * np.mean(~np.isnan(residuals))
        self._size = len(expansion.parameters)

        family = PriorFamily(self._covariance, correction.n_hyperparameters + 1)
        steps = learn(self._regress(np.zeros(family.n_hyperparameters)), family)
        self.posterior = AveragedPosterior(self._regress(steps), family, steps)

    @property
    def steps(self) -> Array:
        """The most probable hyperparameters of the correction."""
        return self.posterior.learned_steps[:-1]

    @cached_property
    def parameters(self) -> Array:
        """bu + v."""
        return self._export(self.posterior.parameters)

    @property
    def scale(self) -> tuple[float, float]:
        """b and its standard deviation."""
        variance = self.posterior.measured_covariance[self._size, self._size]
        return float(self.posterior.parameters[self._size]), float(np.sqrt(max(variance, 0)))

    @cached_property
    def measured_covariance(self) -> Array:
        """The covariance of the parameters, with the doubt about b and about u."""
        covariance = self._export(self._export(self.posterior.measured_covariance).T)
        return covariance + np.sum(np.square(self.scale)) * self._columns.unseen

    @property
    def noise_variance(self) -> float:
        """The noise about the exported model, which does not know c·r."""
        return self.posterior.noise_variance + self._variance_of_residuals

    def leave_one_out(self) -> tuple[Array, Array]:
        """Each row's residual from the exported model of a fit without it, and the variance of that residual."""
        regression = self.posterior.estimate.regression
        residuals, variances = self.posterior.leave_one_out()
        unexported = self._columns.rows - self._plain.rows @ self._columns.export
        shifts = regression.rows @ regression.unit_covariance()[:, self._size :]
        shifts *= (np.sqrt(self.posterior.shares) * residuals)[:, None]
        residuals = residuals + np.sum(unexported * (regression.parameters[self._size :] - shifts), axis=1)
        # The column of the empty cluster is 1 before a row is scaled by the root of its weight.
        weights = self._plain.rows[:, 0] ** 2
        return residuals, variances + weights * self._variance_of_residuals

    @property
    def _variance_of_residuals(self) -> float:
        """The mean square of c·r. The first two added coefficients, b and c's own part, give c."""
        own = slice(self._size, self._size + 2)
        to_c = np.array([RESIDUAL_SHARE, RESIDUAL_SPREAD])
        mean = to_c @ self.posterior.parameters[own]
        variance = to_c @ self.posterior.measured_covariance[own, own] @ to_c
        return float((mean**2 + variance) * self._explained_noise)

    def _export(self, coefficients: Array) -> Array:
        return coefficients[: self._size] + self._columns.export @ coefficients[self._size :]

    def _regress(self, steps: Array) -> Regression:
        plain = self._plain
        added = (0, self._columns.rows.shape[1])
        free = np.pad(plain.prior.free, [added, (0, 0)])
        ties = np.pad(plain.prior.ties, [(0, 0), added])
        rows = np.hstack([plain.rows, self._columns.rows])
        return Regression(rows, plain.values, GaussianPrior(self._covariance(steps), free, ties))

    def _covariance(self, steps: Array) -> Covariance:
        """The correction's C, and then the variance of b for each added column. Built by hand to keep C's zeros."""
        correction = self._correction.covariance(steps[:-1])
        own = correction.sparse
        added = np.arange(self._columns.rows.shape[1])
        variance = (SIGNAL * np.exp(SIGNAL_SPREAD * steps[-1])) ** 2
        entries = np.concatenate([own.data, np.full(len(added), variance)])
        columns = np.concatenate([own.indices, self._size + added])
        row_starts = np.concatenate([own.indptr, own.nnz + 1 + added])
        sparse = csr_array((entries, columns, row_starts), shape=(self._size + len(added),) * 2)
        return Covariance(sparse, np.pad(correction.factor, [(0, len(added)), (0, 0)]))


def follow_shape(family: PriorFamily, expansion: Expansion) -> PriorFamily:
    """The same priors, wider where the surrogate's parameters are large and narrower elsewhere."""
    centre = family.covariance(np.zeros(family.n_hyperparameters)).sparse.tocoo()
    variances = centre.diagonal()
    squares = expansion.parameters**2 * variances.sum() / np.sum(expansion.parameters**2)
    ratios = np.divide(squares, variances, out=np.ones(len(squares)), where=variances > 0)
    stretches = np.sqrt(1 - SHAPE_SHARE + SHAPE_SHARE * ratios)
    factors = stretches[centre.row] * stretches[centre.col]

    def covariance(steps: Array) -> Covariance:
        stretched = family.covariance(steps)
        stretched.sparse.data = stretched.sparse.data * factors
        return stretched

    return PriorFamily(covariance, family.n_hyperparameters)


def widen_covariance(covariance: Covariance, expansion: Expansion) -> Covariance:
    """The prior that a design assumes: C + β uuᵀ, for the variance β of b."""
    return covariance.with_direction(SIGNAL * expansion.parameters)


def widen_precision(precision: Array, expansion: Expansion) -> Array:
    """The prior of :func:`widen_covariance` as a matrix Λ, by the formula of Sherman and Morrison."""
    pull = precision @ expansion.parameters
    return precision - np.outer(pull, pull) / (SIGNAL**-2 + expansion.parameters @ pull)
