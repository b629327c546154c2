from functools import cache

import numpy as np
import pytest
import systems
from ase.build import bulk
from icet import ClusterSpace

import ce_design as cd
from ce_design import Surrogate


def rms(values):
    return np.sqrt(np.mean(np.square(values)))


class Problem:
    """A random expansion with truncation error, and a surrogate that has 80% of both, with errors of its own."""

    def __init__(self, cs, pool, seed=0, n_train=8):
        rng = np.random.default_rng(seed)
        self.cs, self.pool = cs, pool
        self.vectors = cd.get_cluster_vectors(cs, pool)
        is_free = np.array([row['order'] < 2 for row in cs.as_list])
        widths = np.where(is_free, 100, cd.DecayPrior().get_matrix(cs).diagonal() ** -0.5) * 1e-3
        self.parameters = rng.normal(0, widths)
        truncation = rng.normal(0, 1e-3, len(pool))
        self.values = self.vectors @ self.parameters + truncation
        self.cheap = 0.8 * self.values + self.vectors @ rng.normal(0, 0.05 * widths) + rng.normal(0, 3e-4, len(pool))
        self.train, self.test = np.split(rng.permutation(len(pool)), [is_free.sum() + n_train])

    def fit(self, cheap=None, labelled=slice(None), **options):
        surrogate = None if cheap is None else Surrogate(self.cs, self.pool[labelled], cheap[labelled])
        train = self.train
        return cd.fit_cluster_expansion(self.cs, self.pool[train], self.values[train], surrogate=surrogate, **options)

    def error(self, fit):
        return rms((self.vectors @ fit.parameters - self.values)[self.test])


@cache
def ternary():
    cs = ClusterSpace(bulk('Ag', a=4.0), [6.5, 4.1], ['Pd', 'Ag', 'Au'])
    return cs, cd.enumerate_candidates(cs, 4)


@pytest.mark.parametrize('system', ['ternary', 'sublattices', 'slab'])
def test_a_good_surrogate_lowers_the_error_and_the_export_is_plain_icet(system):
    cs = systems.SYSTEMS[system]()
    problem = Problem(cs, cd.sample_candidates(cs, 120, [3, 4, 5], random_seed=0))
    fit = problem.fit(problem.cheap)
    assert problem.error(fit) < 0.8 * problem.error(problem.fit())
    assert fit.trust.probability > 0.9
    assert fit.trust.scale == pytest.approx(1.25, abs=3 * fit.trust.scale_error)
    structure = problem.pool[int(problem.test[0])]
    assert fit.cluster_expansion.predict(structure) == pytest.approx(fit.predict(structure)[0][0])


def test_scale_sign_and_zero_do_not_matter():
    problem = Problem(*ternary())
    fit = problem.fit(problem.cheap)
    other = problem.fit(-96.5 * problem.cheap + problem.vectors[:, :3] @ [700, -40, 25])
    assert np.allclose(other.predict(problem.pool), fit.predict(problem.pool), atol=2e-6, rtol=0)
    assert other.trust.scale == pytest.approx(fit.trust.scale / -96.5, rel=1e-3)


@pytest.mark.parametrize('seed', range(4))
def test_noise_changes_nothing(seed):
    problem = Problem(*ternary(), seed)
    fit = problem.fit(np.random.default_rng(seed + 10).normal(size=len(problem.pool)))
    assert np.array_equal(fit.parameters, problem.fit().parameters)
    assert 'show no interactions' in fit.trust.summary


def test_the_energies_of_another_system_are_not_trusted():
    ratios, chances = [], []
    for seed in range(4):
        problem = Problem(*ternary(), seed)
        fit = problem.fit(Problem(*ternary(), seed + 10).values)
        ratios.append(problem.error(fit) / problem.error(problem.fit()))
        chances.append(fit.trust.probability)
    assert max(ratios) < 1.1
    assert np.mean(chances) < 0.5


@pytest.mark.parametrize('n_labelled', [25, None])
def test_error_bars_hold_with_few_labels_and_with_all(n_labelled):
    inside = []
    for seed in range(5):
        problem = Problem(*ternary(), seed)
        labelled = np.concatenate([problem.train, problem.test])[:n_labelled]
        mean, deviation = problem.fit(problem.cheap, labelled).predict(problem.pool[problem.test])
        inside.append(np.mean(np.abs(mean - problem.values[problem.test]) < 1.645 * deviation))
    assert 0.82 < np.mean(inside) < 0.99


def test_leave_one_out_is_that_of_the_exported_model():
    problem = Problem(*ternary(), n_train=20)
    surrogate = Surrogate(problem.cs, problem.pool, problem.cheap)
    pool, values = problem.pool[problem.train], problem.values[problem.train]
    options = {'surrogate': surrogate, 'prior': cd.DecayPrior(2.0), 'learn_prior': False}
    weights = np.linspace(0.5, 2, len(pool))
    fit = cd.fit_cluster_expansion(problem.cs, pool, values, weights=weights, **options)
    for index in (0, 7, 15):
        without = weights * (np.arange(len(pool)) != index)
        refit = cd.fit_cluster_expansion(problem.cs, pool, values, weights=without, **options)
        assert fit.loo_residuals[index] == pytest.approx(refit.loo_residuals[index], abs=0.03 * fit.loo_error)


def test_all_that_a_fit_offers_uses_the_surrogate():
    problem = Problem(*ternary())
    fit = problem.fit(problem.cheap)
    draws = fit.sample_parameters(4000, random_seed=0) @ problem.vectors.T
    mean, deviation = fit.predict(problem.pool)
    assert np.abs(draws.mean(axis=0) - mean).max() < 0.1 * deviation.max()
    assert np.allclose(np.hypot(draws.std(axis=0), fit.sigma), deviation, rtol=0.06)
    compact = fit.compact()
    assert rms(cd.get_cluster_vectors(compact.get_cluster_space_copy(), problem.pool) @ compact.parameters - mean) < (
        0.5 * rms(deviation)
    )
    assert len(fit.ground_states(problem.pool)) >= 3


def test_the_surrogate_shows_that_cutoffs_are_too_short():
    wide = ClusterSpace(bulk('Ag', a=4.0), [7.0, 5.0], ['Ag', 'Pd'])
    problem = Problem(wide, cd.enumerate_candidates(wide, 6))
    problem.cs = ClusterSpace(bulk('Ag', a=4.0), [3.0], ['Ag', 'Pd'])
    fit = problem.fit(problem.cheap)
    assert fit.judge_cutoffs().favours_wider
    assert fit.judge_cutoffs().wider_error < fit.judge_cutoffs().error
    assert ': trusted (' in str(fit)
    spoiled = problem.cheap.copy()
    spoiled[problem.test[0]] = -300
    assert problem.fit(spoiled).judge_cutoffs().error == pytest.approx(fit.judge_cutoffs().error, rel=0.1)


def test_wild_and_missing_values_are_left_out():
    problem = Problem(*ternary())
    spoiled = problem.cheap.copy()
    spoiled[problem.test[:4]] = [np.nan, np.inf, -300, 2]
    rest = np.sort(np.concatenate([problem.train, problem.test[4:]]))
    assert np.allclose(problem.fit(spoiled).parameters, problem.fit(problem.cheap, rest).parameters, atol=1e-9)


@pytest.mark.parametrize('prior', [cd.RidgePrior(1e-3), cd.CoupledPrior([[2, 3]])])
def test_other_priors_take_a_surrogate(prior):
    problem = Problem(*ternary())
    assert problem.error(problem.fit(problem.cheap, prior=prior)) <= problem.error(problem.fit(prior=prior)) * 1.001


def test_what_cannot_help_is_not_used_or_refused():
    problem = Problem(*ternary())
    flat = problem.fit(problem.vectors[:, 1] + 3)
    assert 'not used' in flat.trust.summary
    assert np.array_equal(flat.parameters, problem.fit().parameters)
    few = Problem(*ternary(), n_train=1)
    assert 'too few to judge' in few.fit(few.cheap).trust.summary
    with pytest.raises(ValueError, match='Least squares'):
        problem.fit(problem.cheap, prior=None)
    with pytest.raises(ValueError, match='another lattice'):
        cd.fit_cluster_expansion(systems.paper(), [bulk('Ag', a=4.0)], [0], surrogate=flat.surrogate)
    with pytest.raises(TypeError, match='give a Surrogate'):
        cd.fit_cluster_expansion(systems.paper(), [bulk('Ag', a=4.0)], [0], surrogate=[0.0])
