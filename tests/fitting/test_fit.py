from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from systems import adsorbates, icet_vectors, paper, slab, small_pool, ternary
from trainstation import Optimizer

import ce_design as cd
from ce_design.fitting.learning import EXPONENT_SPREAD, SMOOTHNESS_SPREAD
from ce_design.fitting.priors import USUAL_SMOOTHNESS
from ce_design.fitting.units import Quantity

SIGMA = 0.002
# The numbers that a fit learns on a binary, before the data: the exponents and the logarithm of the smoothness.
START = np.array([*cd.DecayPrior().exponents, np.log(USUAL_SMOOTHNESS)])
SPREAD = np.array([*EXPONENT_SPREAD, SMOOTHNESS_SPREAD])


def prior_with(numbers):
    strength, order_decay, _, smoothness = np.exp(numbers)
    return cd.DecayPrior(strength, order_decay=order_decay, radial_decay=numbers[2], smoothness=smoothness)


def synthetic(cs, structures, seed=0, prior=None):
    """Values drawn from the model itself, on top of large reference energies."""
    rng, precision = np.random.default_rng(seed), (prior or cd.DecayPrior()).get_matrix(cs)
    draw = np.linalg.solve(np.linalg.cholesky(precision).T, rng.normal(size=len(cs)))
    parameters = np.where(precision.diagonal() < 1e-6, -3.0, SIGMA * draw)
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
    wrap = (lambda base: cd.CoupledPrior([[2, 3]], 3.0, base)) if coupled else (lambda base: base)
    fit = cd.fit_cluster_expansion(cs, structures, values, prior=wrap(cd.DecayPrior()))
    roots = np.sqrt(fit.effective_weights)
    values, vectors = values * roots, vectors * roots[:, None]
    contrasts = np.linalg.svd(vectors[:, :3])[0][:, 3:]

    def deviance(exponents):
        base = prior_with(exponents)
        rows = contrasts.T @ vectors[:, 3:]
        covariance = rows @ np.linalg.inv(wrap(base).get_matrix(cs)[3:, 3:]) @ rows.T + np.eye(len(rows))
        misfit = values @ contrasts @ np.linalg.solve(covariance, contrasts.T @ values)
        return (
            len(rows) * np.log(misfit) + np.linalg.slogdet(covariance)[1] + np.sum(((exponents - START) / SPREAD) ** 2)
        )

    base = fit.prior.base if coupled else fit.prior
    best = minimize(deviance, START, method='Nelder-Mead').x
    np.testing.assert_allclose([*base.exponents, np.log(base.smoothness)], best, atol=0.02)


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


def test_few_structures_give_honest_intervals_when_the_prior_is_uncertain():
    """Truths are drawn from the priors that the fit allows for, so its intervals must hold on average."""
    cs = cd.propose_cluster_space(ternary().primitive_structure, ['Ag', 'Au', 'Pd'], max_parameters=80)
    pool, rng, scores = cd.sample_candidates(cs, 120, range(4, 13), random_seed=0), np.random.default_rng(0), []
    for seed in range(60):
        truth = prior_with(START + SPREAD * np.clip(rng.normal(size=4), -2, 2))
        values = synthetic(cs, pool, seed, truth)
        mean, deviation = cd.fit_cluster_expansion(cs, pool[:20], values[:20], min_distance={}).predict(pool[20:])
        scores.append((mean - values[20:]) / deviation)
    assert np.mean(np.abs(scores) < 1.645) == pytest.approx(0.9, abs=0.03)


def test_one_covariance_serves_predictions_draws_and_targets(cs):
    pool = cd.sample_candidates(cs, 60, range(2, 9), random_seed=1)
    fit = cd.fit_cluster_expansion(cs, pool[:20], synthetic(cs, pool[:20]), min_distance={})
    vectors = cd.get_cluster_vectors(cs, pool)
    variances = np.sum(vectors @ fit.covariance * vectors, axis=1)
    np.testing.assert_allclose(fit.predict(pool)[1] ** 2, variances + fit.sigma**2, rtol=1e-5)
    np.testing.assert_allclose(np.var(fit.sample_parameters(4000, 0) @ vectors.T, axis=0), variances, rtol=0.15)
    domain = cd.EmpiricalDomain(cs, pool)
    tau = cd.TrainingSetDesigner(cs, domain=domain, prior=fit.prior).score(pool[:20])
    assert fit.effective_sigma(domain) ** 2 * tau == pytest.approx(variances.mean(), rel=1e-5)


def test_the_learned_prior_gives_the_same_fit_again(cs):
    pool = small_pool(cs)[::2]
    fit = cd.fit_cluster_expansion(cs, pool, synthetic(cs, pool))
    again = cd.fit_cluster_expansion(
        cs, pool, fit.values, prior=fit.prior.get_matrix(cs), weights=fit.effective_weights
    )
    np.testing.assert_allclose(again.parameters, fit.parameters, atol=1e-9)


def test_the_fit_learns_which_species_differ():
    """Pd differs from Ag and Au, which act as one species."""
    pool = cd.sample_candidates(ternary(), 140, range(3, 10), random_seed=0)
    merged = list(pool)
    for structure in merged:
        structure.symbols[structure.symbols == 'Au'] = 'Ag'
    values = synthetic(ternary(), merged, prior=cd.DecayPrior(40))
    learned = cd.fit_cluster_expansion(ternary(), pool[:20], values[:20])
    ((species, covariance),) = learned.prior.species_covariances
    functions = np.array([[ternary().evaluate_cluster_function(3, a, s) for s in range(3)] for a in range(2)])
    pd_against_the_rest = functions[:, species.index('Pd')]
    assert abs(np.linalg.eigh(covariance)[1][:, -1] @ pd_against_the_rest) > 0.98
    blind = replace(learned.prior, species_covariances=())
    plain = cd.fit_cluster_expansion(ternary(), pool[:20], values[:20], prior=blind, learn_prior=False)
    errors = [np.std(fit.predict(pool[20:])[0] - values[20:]) for fit in (learned, plain)]
    assert errors[0] < 0.9 * errors[1]


def test_what_the_data_cannot_tell():
    pool = cd.enumerate_candidates(paper(), 6)
    equal = pool[np.flatnonzero([2 * s.symbols.count('Ag') == len(s) for s in pool])]
    deviations = cd.fit_cluster_expansion(paper(), equal, synthetic(paper(), equal)).predict([equal[0], pool[0]])[1]
    assert deviations[0] < 3 * SIGMA and deviations[1] == np.inf
    two = cd.fit_cluster_expansion(paper(), pool[:2], [1.0, 2.0])
    assert np.isnan(two.sigma) and 'unknown, with so few structures' in str(two)
    with pytest.raises(ValueError, match='too few structures'):
        two.compact()
    flat = cd.fit_cluster_expansion(paper(), pool[:30], np.zeros(30))
    assert flat.sigma == 0 and len(flat.compact()) == 2 and len(flat.outliers) == 0


def test_a_fit_prints_in_its_own_unit():
    pool = cd.enumerate_candidates(paper(), 4)
    values = synthetic(paper(), pool)
    volume = cd.fit_cluster_expansion(paper(), pool, values, quantity=Quantity('volume', 'Å³'))
    assert f'{volume.sigma:.3g} Å³ per site' in str(volume) and 'meV' not in str(volume)
    np.testing.assert_allclose(volume.to_dataframe('cell')['value'], values * pool.n_sites)
    length = cd.fit_cluster_expansion(paper(), pool, values, quantity=Quantity('length', 'Å', 'intensive'))
    np.testing.assert_array_equal(length.predict(pool, per='cell')[0], volume.predict(pool)[0])


def test_pairs_that_the_training_set_excludes_are_not_predicted():
    cs = adsorbates()
    allowed, everything = cd.enumerate_candidates(cs, 5, min_distance={'O': 3}), cd.enumerate_candidates(cs, 2)
    with pytest.raises(ValueError, match='keep O–O'):
        cd.fit_cluster_expansion(cs, allowed, synthetic(cs, allowed)).predict(everything)
    unchecked = cd.fit_cluster_expansion(cs, allowed, synthetic(cs, allowed), min_distance={})
    assert np.isfinite(unchecked.predict(everything)[0]).all()


def test_what_least_squares_leaves_open_is_infinitely_uncertain_also_without_a_noise():
    pool = cd.enumerate_candidates(paper(), 4)
    vectors = icet_vectors(paper(), pool)
    fit = cd.fit_cluster_expansion(paper(), pool[:4], [0.0, 0.1, -0.1, 0.05], prior=None)
    is_open = [np.linalg.matrix_rank(np.vstack([vectors[:4], vector])) > 4 for vector in vectors]
    assert np.isnan(fit.sigma) and any(is_open)
    assert np.isinf(fit.predict(pool)[1]).tolist() == is_open


def test_a_structure_calculated_twice_does_not_shrink_the_errors(cs):
    pool = small_pool(cs)[::3]
    values = synthetic(cs, pool)
    repeated = [*pool, *(structure.repeat((2, 1, 1)) for structure in pool[:10])]
    twice = cd.fit_cluster_expansion(cs, repeated, [*values, *values[:10]])
    weighted = cd.fit_cluster_expansion(cs, pool, values, weights=[2] * 10 + [1] * (len(pool) - 10))
    assert twice.sigma == pytest.approx(weighted.sigma, rel=1e-3)
    np.testing.assert_allclose(twice.loo_residuals[-10:], weighted.loo_residuals[:10], atol=1e-3 * SIGMA)


@pytest.mark.parametrize('size', [15, 1e4])
def test_stray_values_hardly_bend_the_fit(cs, size):
    pool = cd.sample_candidates(cs, 160, range(2, 13), random_seed=0)
    values = synthetic(cs, pool)
    spoiled = values[:100].copy()
    spoiled[[40, 70]] += [size * SIGMA, -2 * size * SIGMA]
    fit = cd.fit_cluster_expansion(cs, pool[:100], spoiled, min_distance={})
    without = cd.fit_cluster_expansion(cs, pool[:100], spoiled, weights=spoiled == values[:100], min_distance={})
    assert np.std(fit.predict(pool[100:])[0] - without.predict(pool[100:])[0]) < 0.15 * SIGMA
    assert fit.effective_weights[[40, 70]].max() < 0.05 and np.median(fit.effective_weights) > 0.9
    assert fit.outliers[0] == 70 and fit.sigma / without.sigma == pytest.approx(np.sqrt(1 + 2 * 10**2 / 100), rel=0.15)
    np.testing.assert_allclose(fit.loo_residuals[[40, 70]], without.loo_residuals[[40, 70]], atol=0.3 * SIGMA)
