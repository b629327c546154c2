"""The posterior averaged over σ and over the prior's hyperparameters.

Few data cannot tell noise from many weak interactions, so the most probable σ can be far too small. Error bars
therefore come from a mixture over all the priors that the data allow.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, ndtri, softmax
from scipy.stats.qmc import Sobol

from ce_design._support.arrays import Array
from ce_design.linear_model.bayes.covariance import Covariance
from ce_design.linear_model.bayes.evidence import PriorFamily, can_learn, fisher_information, log_evidence
from ce_design.linear_model.bayes.regression import FREE, Kernel, Regression
from ce_design.linear_model.bayes.strays import Estimate, discount_strays, tame_wild

# Pairs of opposite draws of the hyperparameters. Sixteen times as many change a deviation by about 2%.
N_PAIRS = 16
# A row lies within the measured directions if less than this share of it is outside them.
OUTSIDE = 1e-7


class PriorMixture(NamedTuple):
    """Prior covariances, their posterior weights, and the log evidence of their family."""

    covariances: list[Covariance]
    weights: Array
    log_evidence: float


class AveragedPosterior:
    """The parameters of a regression and their spread. Its prior may be the most probable of a family.

    With a family, the parameters discount stray values. The spread discounts only wild ones, because unseen values
    stray as often as these. Everything is worked out on first use, so a fit that is only asked for its parameters
    stays quick.
    """

    def __init__(self, regression: Regression, family: PriorFamily | None = None, steps: Array | None = None) -> None:
        self.regression = regression
        self._family = family
        self._steps = steps

    @cached_property
    def estimate(self) -> Estimate:
        """The regression that gives the parameters."""
        if self._family is None or self._steps is None or not can_learn(self.regression):
            return self._undiscounted
        return discount_strays(self.regression, self._family, self._steps)

    @property
    def parameters(self) -> Array:
        """The estimate of θ."""
        return self.estimate.regression.parameters

    @property
    def shares(self) -> Array:
        """How much of its weight each row keeps in that estimate."""
        return self.estimate.shares

    @property
    def learned_steps(self) -> Array:
        """The hyperparameters of that estimate; none if the prior was fixed."""
        return self.estimate.steps

    @property
    def log_evidence(self) -> float:
        """The log marginal likelihood, averaged over the family."""
        return self.mixture.log_evidence

    @cached_property
    def mixture(self) -> PriorMixture:
        """The priors that the average runs over."""
        regression = self.regression
        if self._family is None or self._steps is None or not can_learn(regression):
            return PriorMixture([regression.kernel.covariance], np.ones(1), log_evidence(regression, regression.kernel))
        return sample_priors(regression, self._family, self._steps)

    @cached_property
    def noise_variance(self) -> float:
        """The posterior mean of σ²."""
        (regression, *_), mixture = self._tamed
        kernels = (Kernel(regression.contrasts, covariance) for covariance in mixture.covariances)
        return float(mixture.weights @ [regression.noise_variance(kernel) for kernel in kernels])

    @cached_property
    def measured_covariance(self) -> Array:
        """The mean of (θ − θ̂)(θ − θ̂)ᵀ for the regression's parameters θ̂, but for unmeasured free directions."""
        (regression, *_), mixture = self._tamed
        centre = regression.kernel.mean
        total = np.zeros((len(centre), len(centre)))
        for covariance, weight in zip(mixture.covariances, mixture.weights):
            kernel = Kernel(regression.contrasts, covariance)
            shift = kernel.mean - centre
            total += weight * regression.noise_variance(kernel) * kernel.posterior_covariance()
            total += np.outer(weight * shift, shift)
        return regression.add_free_part(total, self.noise_variance)

    @property
    def covariance(self) -> Array:
        """The same, with a huge variance along each unmeasured free direction."""
        unmeasured = self.regression.contrasts.unmeasured
        return self.measured_covariance + self.noise_variance / FREE * (unmeasured @ unmeasured.T)

    def variances(self, rows: Array) -> Array:
        """The variance of each row's prediction without the noise, or infinity if the data say nothing of it."""
        outside = np.linalg.norm(rows @ self.regression.contrasts.unmeasured, axis=1)
        variances = np.maximum(np.einsum('ij,ij->i', rows @ self.measured_covariance, rows), 0)
        return np.where(outside <= OUTSIDE * np.linalg.norm(rows, axis=1), variances, np.inf)

    def leave_one_out(self) -> tuple[Array, Array]:
        """Each scaled row's residual in a fit without it, and the variance of that residual."""
        tamed = self._tamed[0]
        noise_variance = tamed.regression.noise_variance(tamed.regression.kernel)
        return self.estimate.loo_residuals, noise_variance * (tamed.doubts + 1)

    def studentized_residuals(self) -> Array:
        """As :meth:`Regression.studentized_residuals`."""
        return self.regression.studentized_residuals()

    def unit_covariance(self) -> Array:
        """The M of a design with the same rows and the most probable prior."""
        return Regression(
            self.regression.rows, self.regression.values, self.estimate.regression.prior
        ).unit_covariance()

    def sample(self, n_samples: int, rng: np.random.Generator) -> Array:
        """Gaussian draws with ``covariance`` about the parameters, of shape (n_samples, p)."""
        return self.parameters + rng.standard_normal((n_samples, self._root.shape[1])) @ self._root.T

    @cached_property
    def _tamed(self) -> tuple[Estimate, PriorMixture]:
        """The regression and the priors that the spread comes from."""
        if self._family is not None and (tamed := tame_wild(self.regression, self._family, self.estimate)):
            return tamed, sample_priors(tamed.regression, self._family, tamed.steps)
        return self._undiscounted, self.mixture

    @property
    def _undiscounted(self) -> Estimate:
        return Estimate(self.regression, np.ones(len(self.regression.rows)), np.zeros(0))

    @cached_property
    def _root(self) -> Array:
        variances, directions = np.linalg.eigh(self.measured_covariance)
        unmeasured = self.regression.contrasts.unmeasured * np.sqrt(self.noise_variance / FREE)
        return np.hstack([directions * np.sqrt(np.maximum(variances, 0)), unmeasured])


def sample_priors(regression: Regression, family: PriorFamily, steps: Array) -> PriorMixture:
    """Importance sampling from Laplace's approximation about the most probable hyperparameters, ``steps``."""
    information, axes = np.linalg.eigh(fisher_information(regression, family, steps))
    widths = (1 + np.maximum(information, 0)) ** -0.5
    # Fixed quasi-random draws give the same error bars for the same data.
    draws = ndtri(Sobol(len(steps), seed=0).random(N_PAIRS))
    draws = np.vstack([draws, -draws])
    points = steps + draws @ (axes * widths @ axes.T)

    covariances = [family.covariance(point) for point in points]
    evidences = [log_evidence(regression, Kernel(regression.contrasts, covariance)) for covariance in covariances]
    log_weights = evidences + (np.sum(draws**2, axis=1) - np.sum(points**2, axis=1)) / 2
    family_evidence = logsumexp(log_weights) - np.log(len(points)) + np.log(widths).sum()
    # No single draw may rule the average (Ionides, 2008).
    weights = np.minimum(softmax(log_weights), len(points) ** -0.5)
    return PriorMixture(covariances, weights / weights.sum(), float(family_evidence))
