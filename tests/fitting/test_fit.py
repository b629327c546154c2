import numpy as np
import pytest
from scipy.optimize import minimize
from systems import adsorbates, icet_vectors, paper, slab, small_pool, ternary
from trainstation import Optimizer

import ce_design as cd
from ce_design.fitting.learning import EXPONENT_SPREAD

SIGMA = 0.002


def synthetic(cs, structures, seed=0, prior=None):
    """Values drawn from the model itself, on top of large reference energies."""
    rng, precision = np.random.default_rng(seed), (prior or cd.DecayPrior()).get_matrix(cs).diagonal()
    parameters = np.where(precision < 1e-6, -3.0, SIGMA * rng.normal(size=len(cs)) / np.sqrt(precision))
    return cd.get_cluster_vectors(cs, structures) @ parameters + rng.normal(0, SIGMA, len(structures))


def test_a_fixed_prior_equals_trainstation(cs):
    structures = small_pool(cs)[::2]
    values, precision = synthetic(cs, structures), cd.DecayPrior().get_matrix(cs)
    options = {
        'fit_method': 'least-squares-with-reg-matrix',
        'reg_matrix': np.where(precision > 1e-7, precision, 0),
        'standardize': False,
        'train_size': 1.0,
    }
    optimizer = Optimizer((icet_vectors(cs, structures), values), check_condition=False, **options)
    optimizer.train()
    for fit in (
        cd.fit_cluster_expansion(cs, structures, values, prior=precision),
        cd.fit_cluster_expansion(cs, structures, values, learn_prior=False),
    ):
        np.testing.assert_allclose(fit.cluster_expansion.parameters, optimizer.parameters, atol=1e-9)
        assert fit.predict(structures[:1])[0][0] == pytest.approx(fit.cluster_expansion.predict(structures[0]))


def test_weights_and_leave_one_out_against_refitting():
    structures = cd.enumerate_candidates(paper(), 4)
    values, weights = synthetic(paper(), structures), np.arange(29) % 3
    fit = cd.fit_cluster_expansion(paper(), structures, values, weights=weights, learn_prior=False)
    repeats = np.repeat(range(29), weights)
    repeated = cd.fit_cluster_expansion(paper(), structures[repeats], values[repeats], learn_prior=False)
    np.testing.assert_allclose(fit.parameters, repeated.parameters, atol=1e-10)
    for index in (0, 4, 20):
        without = cd.fit_cluster_expansion(
            paper(), structures, values, weights=weights * (np.arange(29) != index), learn_prior=False
        )
        assert fit.loo_residuals[index] == pytest.approx(
            values[index] - without.predict(structures[index])[0][0], abs=1e-9
        )


@pytest.mark.parametrize('coupled', [False, True])
def test_the_learned_prior_maximises_the_marginal_likelihood(coupled):
    cs, structures = slab(), cd.enumerate_candidates(slab(), 3)[::4]
    values, vectors = synthetic(cs, structures, prior=cd.DecayPrior(60)), icet_vectors(slab(), structures)
    contrasts = np.linalg.svd(vectors[:, :3])[0][:, 3:]
    wrap = (lambda base: cd.CoupledPrior([[2, 3]], 3.0, base)) if coupled else (lambda base: base)

    def deviance(exponents):
        base = cd.DecayPrior(np.exp(exponents[0]), order_decay=np.exp(exponents[1]), radial_decay=exponents[2])
        rows = contrasts.T @ vectors[:, 3:]
        covariance = rows @ np.linalg.inv(wrap(base).get_matrix(cs)[3:, 3:]) @ rows.T + np.eye(len(rows))
        misfit = values @ contrasts @ np.linalg.solve(covariance, contrasts.T @ values)
        return (
            len(rows) * np.log(misfit)
            + np.linalg.slogdet(covariance)[1]
            + np.sum(((exponents - start) / EXPONENT_SPREAD) ** 2)
        )

    start = cd.DecayPrior().exponents
    learned = cd.fit_cluster_expansion(cs, structures, values, prior=wrap(cd.DecayPrior())).prior
    np.testing.assert_allclose(
        (learned.base if coupled else learned).exponents, minimize(deviance, start, method='Nelder-Mead').x, atol=0.02
    )


def test_sigma_and_intervals_are_calibrated(cs):
    pool, inside, sigmas = cd.sample_candidates(cs, 300, range(2, 13), random_seed=0), [], []
    for seed in range(8):
        values = synthetic(cs, pool, seed)
        fit = cd.fit_cluster_expansion(cs, pool[:60], values[:60])
        mean, deviation = fit.predict(pool[60:])
        inside.append(np.mean(np.abs(mean - values[60:]) < 1.645 * deviation))
        sigmas.append(fit.sigma)
    assert np.mean(inside) == pytest.approx(0.9, abs=0.05) and np.mean(sigmas) == pytest.approx(SIGMA, rel=0.15)


def test_huge_reference_energies_change_nothing():
    structures = cd.enumerate_candidates(ternary(), 4)
    values, offsets = (synthetic(ternary(), structures), np.array([-1e3 * s.numbers.mean() for s in structures]))
    plain, shifted = (cd.fit_cluster_expansion(ternary(), structures, v) for v in (values, values + offsets))
    assert shifted.sigma == pytest.approx(plain.sigma, rel=1e-3)
    np.testing.assert_allclose(shifted.predict(structures)[0] - offsets, plain.predict(structures)[0], atol=1e-4)


def test_outliers():
    structures = cd.enumerate_candidates(paper(), 5)
    values = synthetic(paper(), structures)
    assert len(cd.fit_cluster_expansion(paper(), structures, values).outliers) == 0
    values[33] += 10 * SIGMA
    fit = cd.fit_cluster_expansion(paper(), structures, values)
    assert fit.outliers.tolist() == [33] and structures[33].get_chemical_formula('metal') in str(fit)


def test_conventions():
    cs, structures = adsorbates(), cd.enumerate_candidates(adsorbates(), 4)
    values, real = synthetic(cs, structures), [s[s.numbers > 0] for s in structures]
    totals = values * [len(s) for s in structures]
    expected = cd.fit_cluster_expansion(cs, structures, values).parameters
    for per, given in (('cell', totals), ('atom', totals / [len(s) for s in real])):
        fit = cd.fit_cluster_expansion(cs, real, given, per=per)
        np.testing.assert_allclose(fit.parameters, expected, atol=1e-8)
        np.testing.assert_allclose(fit.predict(real, per=per)[0], given, atol=0.15)
        with pytest.warns(UserWarning, match='check `per`'):
            cd.fit_cluster_expansion(cs, real, given)


def test_bad_values():
    structures = cd.enumerate_candidates(paper(), 2)
    with pytest.raises(ValueError, match='structures 2 are NaN'):
        cd.fit_cluster_expansion(paper(), structures, [0, 1, np.nan, 2])
    with pytest.raises(ValueError, match='there are 4 structures'):
        cd.fit_cluster_expansion(paper(), structures, [0, 1])
    with pytest.raises(ValueError, match="per is 'formula'"):
        cd.fit_cluster_expansion(paper(), structures, np.ones(4), per='formula')


@pytest.mark.parametrize('system', [paper, ternary, adsorbates])
def test_ground_state_chances(system):
    cs, pool = system(), small_pool(system())
    values = synthetic(cs, pool, prior=cd.DecayPrior(40))
    complete = cd.fit_cluster_expansion(cs, pool, values)
    on_hull = complete.hull()['height'].to_numpy() == 0
    np.testing.assert_array_equal(cd.GroundStateDomain(complete, pool, n_samples=5).probabilities, on_hull)
    chances = cd.GroundStateDomain(cd.fit_cluster_expansion(cs, pool[::2], values[::2]), pool).probabilities
    assert chances[on_hull].mean() > 0.5 and chances[~on_hull].mean() < 0.1
