"""Bayesian linear regression, and the prior that makes the data most likely (empirical Bayes)."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import cholesky, solve_triangular
from scipy.optimize import minimize

from ce_design._support.arrays import Array
from ce_design.linear_model.tau import Information, square_root

# A direction with a precision below this is free: the prior says nothing about it.
FREE_BELOW = 1e-7
# A learned exponent stays within this many of its own standard deviations.
REACH = 4.0
# The widest learned width still counts as not free.
NARROWEST, WIDEST = 1e-6, 2e3


class Regression:
    """The posterior for rows and values of unit noise, given Λ (Mueller and Ceder, 2010, Eqs. 15 and 16).

    Attributes
    ----------
    n_spare
        The number of rows beyond those that the free directions use up; σ rests on these.
    misfit
        The squared residuals plus the prior's penalty.
    """

    def __init__(self, rows: Array, values: Array, precision: Array) -> None:
        self.information = Information(square_root(precision), rows)
        whitened = rows @ self.information.whitener
        self.parameters = self.information.whitener @ (whitened.T @ values)
        self.residuals = values - rows @ self.parameters
        self.leverages = np.sum(whitened**2, axis=1)
        centred, self.n_spare = remove_free_part(rows, values, precision)
        self.misfit = float(np.sum((centred - whitened @ (whitened.T @ centred)) * centred))

    @property
    def sigma(self) -> float:
        """The most likely noise, or NaN if no row is spare."""
        return float(np.sqrt(max(self.misfit, 0) / self.n_spare)) if self.n_spare else np.nan

    @property
    def loo_residuals(self) -> Array:
        """Each row's residual in a fit without it; NaN if that row alone measures some direction."""
        slack = 1 - self.leverages
        return np.where(slack > 1e-6, self.residuals / np.maximum(slack, 1e-6), np.nan)


def remove_free_part(rows: Array, values: Array, precision: Array) -> tuple[Array, int]:
    """The values less their least-squares fit along the free directions, and the rows that are then spare."""
    strengths, directions = np.linalg.eigh(precision)
    free = rows @ directions[:, strengths < FREE_BELOW + 1e-15 * strengths[-1]]
    solution, _, rank, _ = np.linalg.lstsq(free, values, rcond=1e-9)
    return values - free @ solution, int(rows.any(axis=1).sum() - rank)


@dataclass(frozen=True)
class PriorFamily:
    """Λ = ``fixed`` + diag(width⁻²) on the ``learned`` parameters, with log width = offsets + slopes @ exponents.

    The exponents have Gaussian priors of their own, about ``start``, which keep them sane on few data.
    """

    fixed: Array
    learned: Array
    offsets: Array
    slopes: Array
    start: Array
    spread: Array

    def precision(self, exponents: Array) -> tuple[Array, Array]:
        """Λ, and the part of its diagonal that responds to the exponents."""
        widths = np.exp(self.offsets + self.slopes @ exponents)
        diagonal = self.learned * np.clip(widths, NARROWEST, WIDEST) ** -2
        return self.fixed + np.diag(diagonal), diagonal * (widths > NARROWEST) * (widths < WIDEST)

    def learn(self, rows: Array, values: Array) -> Array:
        """The exponents that maximise the marginal likelihood, with σ at its own optimum."""
        values, n_spare = remove_free_part(rows, values, self.precision(self.start)[0])
        if n_spare < 2 or not values.any():
            return self.start
        gram, moments, identity = rows.T @ rows, rows.T @ values, np.eye(rows.shape[1])
        is_diagonal = not np.any(self.fixed - np.diag(self.fixed.diagonal()))

        def invert(matrix: Array) -> tuple[Array, float]:
            # The nudge keeps rounding from making a direction that the data miss negative.
            factor = cholesky(matrix * (1 + 1e-13 * identity), lower=True, check_finite=False)
            return solve_triangular(factor, identity, lower=True, check_finite=False), 2 * np.log(
                factor.diagonal()
            ).sum()

        def deviance(steps: Array) -> tuple[float, Array]:
            precision, responsive = self.precision(self.start + self.spread * steps)
            root, log_determinant = invert(gram + precision)
            if is_diagonal:
                prior_variances, prior_log_determinant = (1 / precision.diagonal(), np.log(precision.diagonal()).sum())
            else:
                prior_root, prior_log_determinant = invert(precision)
                prior_variances = np.sum(prior_root**2, axis=0)
            parameters = root.T @ (root @ moments)
            misfit = np.sum((values - rows @ parameters) ** 2) + parameters @ precision @ parameters
            value = n_spare * np.log(misfit) + log_determinant - prior_log_determinant + steps @ steps
            pulls = responsive * (n_spare * parameters**2 / misfit + np.sum(root**2, axis=0) - prior_variances)
            return value, 2 * steps - 2 * pulls @ self.slopes * self.spread

        bounds = [(-REACH, REACH)] * len(self.start)
        found = minimize(deviance, np.zeros(len(self.start)), jac=True, method='L-BFGS-B', bounds=bounds)
        return self.start + self.spread * found.x
