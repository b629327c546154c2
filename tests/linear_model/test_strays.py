import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax

from ce_design.linear_model.bayes.evidence import log_evidence
from ce_design.linear_model.bayes.regression import GaussianPrior, Regression
from ce_design.linear_model.bayes.strays import LOG_CHANCES, VARIANCES, Estimate, matching_variances


@given(st.integers(6, 20), st.integers(2, 30), st.floats(0, 100), st.integers(0, 99))
def test_the_matching_variance_gives_the_mean_of_the_mixture(n_rows, n_parameters, miss, seed):
    """By brute force: a whole regression for each size of the first row's noise, weighted by its evidence."""
    rng = np.random.default_rng(seed)
    rows = rng.normal(size=(n_rows, n_parameters))
    values = rows @ rng.normal(size=n_parameters) + rng.normal(size=n_rows) + miss * (np.arange(n_rows) == 0)
    prior = GaussianPrior.from_precision(np.eye(n_parameters))
    shares = rng.uniform(0.2, 1, n_rows)

    def regress(first_variance):
        roots = np.sqrt([1 / first_variance, *shares[1:]])
        return Regression(rows * roots[:, None], values * roots, prior)

    regressions = [regress(variance) for variance in VARIANCES]
    evidences = np.array([log_evidence(each, each.kernel) for each in regressions]) - np.log(VARIANCES) / 2
    expected = softmax(LOG_CHANCES + evidences) @ [each.parameters for each in regressions]
    variance = matching_variances(Estimate(regress(1 / shares[0]), shares, np.zeros(0)))[0]
    assert regress(variance).parameters == pytest.approx(expected, abs=1e-7)


def test_a_row_that_alone_measures_a_free_direction_keeps_its_weight():
    rows = np.column_stack([np.ones(10), np.arange(10) == 3])
    values = np.random.default_rng(0).normal(size=10) + 100 * rows[:, 1]
    regression = Regression(rows, values, GaussianPrior.from_precision(np.zeros((2, 2))))
    assert matching_variances(Estimate(regression, np.ones(10), np.zeros(0)))[3] == 1
