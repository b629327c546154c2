"""Parameters that a few stray values cannot bend.

A calculation that ends in another magnetic state, or relaxes far, misses any cluster expansion by many σ. So the
noise is taken as a mixture: mostly σ, and now and then far more. Each value gets the weight at which Gaussian noise
pulls the fit as hard as that mixture does, given all the other values.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from ce_design._support.arrays import Array
from ce_design.linear_model.bayes.evidence import PriorFamily, learn
from ce_design.linear_model.bayes.regression import ROUNDING, Regression

# One value in twenty strays. Half of those have twice the noise, a quarter four times the noise, and so on.
STRAY_CHANCE = 0.05
VARIANCES = 4.0 ** np.arange(21)
LOG_CHANCES = np.log([1 - STRAY_CHANCE, *(STRAY_CHANCE / np.sqrt(VARIANCES[1:]))])
# With fewer spare values, nothing tells a stray one from the rest.
LEAST_SPARE = 4
# All weights change at once, so each goes only half of the way, this many times.
N_STEPS = 6
# A wild value spoils the prior that it is judged by. Prior and weights are learned in turn, while some weight still
# changes by more than this factor.
MOST_ROUNDS, SETTLED = 5, 10
# A value that keeps less of its weight than this misses by over 10σ. It is a fault, and says nothing of unseen values.
WILD_SHARE = 0.02


class Estimate(NamedTuple):
    """The regression whose parameters a fit reports.

    Attributes
    ----------
    regression
        Its rows and values are the given ones times the roots of ``shares``.
    shares
        How much of its weight each row keeps.
    steps
        The most probable hyperparameters at these weights.
    """

    regression: Regression
    shares: Array
    steps: Array

    @property
    def loo_residuals(self) -> Array:
        """Each given value's residual in a fit without it."""
        return self.regression.residuals / self.regression.slacks / np.sqrt(self.shares)

    @property
    def doubts(self) -> Array:
        """The variance of each prediction by such a fit, in units of σ²."""
        return np.maximum(1 / self.regression.slacks - 1, 0) / self.shares


def discount_strays(regression: Regression, family: PriorFamily, steps: Array) -> Estimate:
    """Learn the weights and the prior together, from a regression at full weights with the prior at ``steps``."""
    estimate = Estimate(regression, np.ones(len(regression.rows)), steps)
    if regression.n_spare < LEAST_SPARE:
        return estimate

    for _ in range(MOST_ROUNDS):
        before = estimate.shares
        for _ in range(N_STEPS):
            shares = 2 / (1 / estimate.shares + matching_variances(estimate))
            estimate = Estimate(regression.reweighted(shares, estimate.regression.prior.covariance), shares, steps)
        steps = learn(estimate.regression, family, steps)
        estimate = Estimate(regression.reweighted(shares, family.covariance(steps)), shares, steps)
        if np.abs(np.log(estimate.shares / before)).max() < np.log(SETTLED):
            break
    return estimate


def tame_wild(regression: Regression, family: PriorFamily, estimate: Estimate) -> Estimate | None:
    """The regression in which no value counts as missing by over 10σ; None if none does."""
    shares = np.minimum(estimate.shares / WILD_SHARE, 1)
    if shares.min() == 1:
        return None
    steps = learn(regression.reweighted(shares, estimate.regression.prior.covariance), family, estimate.steps)
    return Estimate(regression.reweighted(shares, family.covariance(steps)), shares, steps)


def matching_variances(estimate: Estimate) -> Array:
    """For each row, the Gaussian noise variance that gives the mixture's posterior mean, if the others keep theirs."""
    regression = estimate.regression
    # A row that alone measures a free direction is met exactly at any weight.
    is_judged = ~np.isnan(regression.slacks)
    slacks = regression.slacks[is_judged]
    misfit = regression.kernel.misfit
    other_misfits = np.maximum(misfit - regression.residuals[is_judged] ** 2 / slacks, ROUNDING * misfit)
    surprises = estimate.loo_residuals[is_judged] ** 2 / other_misfits
    totals = estimate.doubts[is_judged, None] + VARIANCES

    # With σ integrated out, a leave-one-out residual follows Student's t.
    log_likelihoods = -np.log(totals) / 2 - regression.n_spare / 2 * np.log1p(surprises[:, None] / totals)
    pulls = softmax(LOG_CHANCES + log_likelihoods, axis=1) / totals
    variances = np.ones(len(is_judged))
    variances[is_judged] = pulls @ VARIANCES / pulls.sum(axis=1)
    return variances
