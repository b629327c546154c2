import numpy as np
import pytest
from scipy.integrate import quad
from scipy.linalg import null_space
from scipy.optimize import minimize
from scipy.sparse import csr_array
from scipy.special import softmax
from scipy.stats import multivariate_normal, norm

from ce_design.linear_model.bayes.covariance import Covariance
from ce_design.linear_model.bayes.evidence import PriorFamily, fisher_information, learn, log_evidence
from ce_design.linear_model.bayes.posterior_average import AveragedPosterior
from ce_design.linear_model.bayes.regression import GaussianPrior, Regression

N_PARAMETERS = 200
RNG = np.random.default_rng(0)
WIDTHS = np.r_[0, 3 / np.arange(1, N_PARAMETERS)]
ROWS = RNG.normal(size=(12, N_PARAMETERS))
VALUES = ROWS @ (WIDTHS * RNG.normal(size=N_PARAMETERS)) + RNG.normal(size=12) + 50 * ROWS[:, 0]
FAMILY = PriorFamily(lambda steps: Covariance.from_sparse(csr_array(np.diag(WIDTHS**2 * np.exp(2 * steps[0])))), 1)


def regression_at(steps):
    prior = GaussianPrior(FAMILY.covariance(steps), np.eye(N_PARAMETERS, 1), np.zeros((0, N_PARAMETERS)))
    return Regression(ROWS, VALUES, prior)


def test_the_evidence_is_the_gaussian_density_integrated_over_sigma():
    contrasts = null_space(ROWS[:, :1].T).T
    covariance = contrasts @ (ROWS * WIDTHS**2 @ ROWS.T + np.eye(12)) @ contrasts.T

    def density(log_variance):
        return multivariate_normal.pdf(contrasts @ VALUES, cov=np.exp(log_variance) * covariance)

    regression = regression_at([0])
    assert log_evidence(regression, regression.kernel) == pytest.approx(np.log(quad(density, -6, 8, epsabs=0)[0]))


def test_the_average_over_priors_equals_a_fine_grid():
    grid = np.linspace(-5, 5, 101)
    regressions = [regression_at([step]) for step in grid]
    logs = np.array([log_evidence(each, each.kernel) for each in regressions]) + norm.logpdf(grid)
    steps = learn(regression_at([0]), FAMILY)
    assert steps[0] == pytest.approx(grid[np.argmax(logs)], abs=0.1)

    posterior = AveragedPosterior(regression_at(steps), FAMILY, steps)
    noises = np.array([each.noise_variance(each.kernel) for each in regressions])
    shifts = [each.parameters - posterior.regression.parameters for each in regressions]
    variances = [
        noise * each.unit_covariance().diagonal() + shift**2 for noise, each, shift in zip(noises, regressions, shifts)
    ]
    assert posterior.noise_variance == pytest.approx(softmax(logs) @ noises, rel=0.15)
    np.testing.assert_allclose(posterior.covariance.diagonal(), softmax(logs) @ variances, rtol=0.05)
    assert posterior.mixture.log_evidence == pytest.approx(np.log(np.trapezoid(np.exp(logs), grid)), abs=0.05)


def test_shared_directions_are_learned_as_in_the_dense_formulas():
    directions = WIDTHS[:, None] * np.random.default_rng(1).normal(size=(N_PARAMETERS, 3))
    family = PriorFamily(lambda h: Covariance(FAMILY.covariance(h).sparse, directions * np.exp(h[1])), 2)
    contrasts = null_space(ROWS[:, :1].T).T
    own, shared = contrasts @ ROWS * WIDTHS, contrasts @ ROWS @ directions

    def parts(steps):
        return np.exp(2 * steps[0]) * own @ own.T, np.exp(2 * steps[1]) * shared @ shared.T

    def deviance(steps):
        kernel = sum(parts(steps)) + np.eye(11)
        misfit = VALUES @ contrasts.T @ np.linalg.solve(kernel, contrasts @ VALUES)
        return 11 * np.log(misfit) + np.linalg.slogdet(kernel)[1] + steps @ steps

    prior = GaussianPrior(family.covariance([0, 0]), np.eye(N_PARAMETERS, 1), np.zeros((0, N_PARAMETERS)))
    regression = Regression(ROWS, VALUES, prior)
    steps = learn(regression, family)
    np.testing.assert_allclose(steps, minimize(deviance, [0, 0]).x, atol=0.02)

    changes = [np.linalg.solve(sum(parts(steps)) + np.eye(11), 2 * part) for part in parts(steps)]
    expected = [[np.trace(a @ b) / 2 - np.trace(a) * np.trace(b) / 22 for a in changes] for b in changes]
    np.testing.assert_allclose(fisher_information(regression, family, steps), expected, rtol=1e-4)
