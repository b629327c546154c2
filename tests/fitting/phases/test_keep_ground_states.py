import numpy as np
import pytest
from fitting.phases.test_ground_states import on_hull
from icet import ClusterSpace
from scipy.optimize import minimize
from systems import icet_vectors, paper, slab, small_pool, sublattices, ternary

import ce_design as cd
from ce_design.fitting.phases.keep_ground_states import MARGIN, hull_keeper
from ce_design.fitting.units import Quantity


def noisy_fit(cs, seed=0, **options):
    """A fit whose noise hides its hull. No two structures have the same cluster vector."""
    pool, rng = small_pool(cs)[:40], np.random.default_rng(seed)
    vectors, distinct = np.unique(icet_vectors(cs, pool).round(9) + 0.0, axis=0, return_index=True)
    values = vectors @ (rng.normal(0, 0.03, len(cs)) * 0.7 ** np.arange(len(cs))) + rng.normal(0, 0.002, len(vectors))
    return cd.fit_cluster_expansion(cs, pool[distinct], values, **options)


def model_hull(model, structures):
    return on_hull(structures, np.array([model.predict(structure) for structure in structures]))


def test_in_a_narrow_space_the_report_is_true(cs):
    fit = noisy_fit(cs)
    model = fit.compact()
    calculated, modelled = on_hull(fit.structures, fit.values), model_hull(model, fit.structures)
    report = model.metadata['calculated_hull']
    assert report.startswith(f'{modelled[calculated].sum()} of {calculated.sum()} ground states kept')
    assert ('invents' in report) == modelled[~calculated].any()
    assert modelled[calculated].sum() >= model_hull(fit.cluster_expansion, fit.structures)[calculated].sum()


@pytest.mark.parametrize(
    ('system', 'has_domain'), [(ternary, False), (ternary, True), (sublattices, False), (slab, False)]
)
def test_in_a_wide_space_the_hull_is_kept(system, has_domain):
    narrow = system()
    cs = ClusterSpace(
        narrow.primitive_structure, [1.8 * narrow.cutoffs[0], 1.5 * narrow.cutoffs[1]], narrow.chemical_symbols
    )
    fit = noisy_fit(cs)
    domain = cd.FixedCompositionDomain(cs, {'Ag': 0.5, 'Au': 0.25, 'Pd': 0.25}) if has_domain else None
    calculated = on_hull(fit.structures, fit.values)
    plain, model = fit.compact(domain, keep_hull=False), fit.compact(domain)
    assert (model_hull(plain, fit.structures) != calculated).any() and 'calculated_hull' not in plain.metadata
    np.testing.assert_array_equal(model_hull(model, fit.structures), calculated)
    assert len(model) < len(cs) and model.metadata['calculated_hull'].endswith('none invented')


def test_the_change_is_the_least_that_the_posterior_allows():
    # In a phase-separating binary, the one rule for each structure is to lie above the line between the ends.
    cs = paper()
    pool = cd.enumerate_candidates(cs, 5)
    vectors = icet_vectors(cs, pool)
    values = np.where(np.abs(vectors[:, 1]) == 1, 0, 0.001 + 0.1 * np.maximum(-vectors[:, 2], 0))
    fit = cd.fit_cluster_expansion(cs, pool, values)
    ends = vectors[np.argsort(vectors[:, 1])[[0, -1]]]
    mixed = vectors[np.abs(vectors[:, 1]) < 1]
    rules = mixed - np.column_stack([1 - mixed[:, 1], 1 + mixed[:, 1]]) / 2 @ ends
    assert (rules @ fit.parameters).min() < 0
    root = np.linalg.cholesky(fit.covariance)

    def least_distance(margin):
        constraint = {'type': 'ineq', 'fun': lambda z: 1000 * (rules @ (fit.parameters + root @ z) - margin)}
        return minimize(lambda z: z @ z, np.zeros(len(cs)), constraints=constraint, tol=1e-10).fun

    corrected = hull_keeper(fit, fit.covariance).most_probable(fit.parameters)
    distance = np.sum(np.linalg.solve(root, corrected - fit.parameters) ** 2)
    assert (rules @ corrected).min() > 0
    assert least_distance(0) < distance < least_distance(MARGIN) * 1.001


def test_equal_cluster_vectors_are_named():
    cs = paper().copy()
    cs.prune_orbit_list(list(range(2, len(cs) - 1)))
    pool = cd.enumerate_candidates(cs, 4)
    vectors = icet_vectors(cs, pool)
    values = 0.05 * vectors[:, 2] + np.random.default_rng(0).normal(0, 0.001, len(pool))
    model = cd.fit_cluster_expansion(cs, pool, values).compact()
    assert model_hull(model, pool)[on_hull(pool, values)].all()
    assert 'invents' in model.metadata['calculated_hull']
    assert 'same cluster vector as' in model.metadata['calculated_hull']


@pytest.mark.parametrize(
    'quantity', [Quantity('volume', 'Å³'), Quantity('gap', 'eV', 'intensive'), Quantity('hardness', '')]
)
def test_other_quantities_have_no_hull_to_keep(quantity):
    fit = noisy_fit(ternary(), quantity=quantity)
    model = fit.compact()
    np.testing.assert_array_equal(model.parameters, fit.compact(keep_hull=False).parameters)
    assert 'calculated_hull' not in model.metadata


def test_exact_values_and_one_composition():
    cs = paper()
    pool = cd.enumerate_candidates(cs, 6, ranges={'Pd': (0.5, 0.5)})
    for values in (np.zeros(len(pool)), icet_vectors(cs, pool)[:, 2:4] @ [0.05, -0.01]):
        model = cd.fit_cluster_expansion(cs, pool, values).compact()
        np.testing.assert_array_equal(model_hull(model, pool), on_hull(pool, values))
