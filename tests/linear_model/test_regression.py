import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ce_design.linear_model.bayes.regression import GaussianPrior, Regression


@given(st.integers(4, 30), st.integers(4, 12), st.integers(0, 3), st.integers(0, 3), st.integers(0, 99))
def test_the_kernel_form_equals_the_normal_equations(n_rows, n_parameters, n_free, n_ties, seed):
    rng = np.random.default_rng(seed)
    rows, values = rng.normal(size=(n_rows, n_parameters)), rng.normal(size=n_rows)
    root, ties = rng.normal(size=(n_parameters - n_free, n_parameters)), rng.normal(size=(n_ties, n_parameters))
    regression = Regression(rows, values, GaussianPrior.from_precision(root.T @ root)._replace(ties=ties))

    precision = root.T @ root + ties.T @ ties
    inverse = np.linalg.inv(rows.T @ rows + precision)
    parameters = inverse @ rows.T @ values
    np.testing.assert_allclose(regression.parameters, parameters, atol=1e-7)
    np.testing.assert_allclose(regression.unit_covariance(), inverse, atol=1e-7)
    np.testing.assert_allclose(regression.slacks, 1 - np.diag(rows @ inverse @ rows.T), atol=1e-7)
    assert regression.kernel.misfit == pytest.approx(values @ (values - rows @ parameters))
    assert regression.n_spare == n_rows - max(n_free - n_ties, 0)


def test_blocks_of_a_precision_may_be_interleaved():
    precision = np.array([[2.0, 0, 1, 0], [0, 0, 0, 0], [1, 0, 3, 0], [0, 0, 0, 5]])
    prior = GaussianPrior.from_precision(precision)
    np.testing.assert_allclose(prior.covariance.toarray(), np.linalg.pinv(precision), atol=1e-14)
    np.testing.assert_array_equal(np.abs(prior.free), [[0], [1], [0], [0]])
