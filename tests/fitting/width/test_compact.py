import numpy as np
import pytest
from icet import ClusterExpansion
from systems import closest, icet_vectors, paper, slab, sublattices, ternary, total_charge, ysz

import ce_design as cd
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.cutoffs import widen
from ce_design.fitting.width.compact import WideModel, choose_orbits
from ce_design.fitting.width.lookalikes import make_lookalikes


def noisy_fit(cs, wide, pool):
    """A fit in the wide space to a model of the narrow one."""
    rng = np.random.default_rng(0)
    values = cd.get_cluster_vectors(cs, pool) @ rng.normal(0, 0.02, len(cs)) + rng.normal(-3, 0.002, len(pool))
    return cd.fit_cluster_expansion(wide, pool, values)


def test_the_compact_model_matches_the_fit_as_closely_as_it_says(cs, tmp_path):
    wide, pool = widen(cs, 120), cd.sample_candidates(cs, 150, range(2, 9), random_seed=0)
    fit = noisy_fit(cs, wide, pool[:110])
    unseen = pool[110:]
    mean, deviation = fit.predict(unseen)
    fit.compact(cd.EmpiricalDomain(wide, unseen), tolerance=0.5, keep_hull=False).write(str(tmp_path / 'small.ce'))
    model = ClusterExpansion.read(str(tmp_path / 'small.ce'))
    difference = np.sqrt(np.mean(([model.predict(structure) for structure in unseen] - mean) ** 2))
    assert difference <= 0.5 * np.sqrt(np.mean(deviation**2))
    assert model.metadata['difference_from_the_fit'] == fit.quantity.format(difference)
    assert len(model) < len(wide) / 2
    assert model.metadata['parameters_kept'] == f'{len(model)} of {len(wide)}'


def test_the_default_domain_serves_unseen_structures():
    wide, pool = widen(paper()), cd.sample_candidates(paper(), 140, range(4, 13), random_seed=0)
    fit = noisy_fit(paper(), wide, pool[:40])
    model = fit.compact()
    mean, deviation = fit.predict(pool[40:])
    compact = icet_vectors(model.get_cluster_space_copy(), pool[40:]) @ model.parameters
    assert np.sqrt(np.mean(((compact - mean) / deviation) ** 2)) < 0.25
    assert len(model) < len(wide) / 3
    with pytest.raises(ValueError, match='tolerance is 0'):
        fit.compact(tolerance=0)


def test_each_step_takes_the_best_orbit(cs):
    tables, rng = get_cluster_tables(cs), np.random.default_rng(0)
    vectors, parameters = rng.normal(size=(100, len(cs))), rng.normal(size=len(cs))

    def left_over(orbits):
        kept = vectors[:, np.isin(tables.orbits, orbits) | (tables.orders < 2)]
        return np.sum((vectors @ parameters - kept @ np.linalg.lstsq(kept, vectors @ parameters)[0]) ** 2)

    def worth(orbit, taken):
        return (left_over(taken) - left_over([*taken, orbit])) / tables.multiplicities[
            tables.orbits == orbit
        ].sum() ** 0.5

    chosen = choose_orbits(tables, WideModel(parameters, vectors.T @ vectors, 1), 1e-3)
    assert sorted(chosen) == sorted(set(tables.orbits[tables.orders > 1]))
    for step, orbit in enumerate(chosen):
        assert orbit == max(chosen[step:], key=lambda other: worth(other, chosen[:step]))


def test_lookalikes_keep_compositions_and_distances():
    rules = {'charges': {'Zr': 4, 'Y': 3, 'O': -2}, 'min_distance': {'X': 3.0}}
    lookalikes = make_lookalikes(cd.enumerate_candidates(ysz(), 4, **rules), rules['min_distance'], 10)
    assert len(lookalikes) > 300
    for structure in lookalikes[::25]:
        assert total_charge(structure, rules['charges']) == 0 and closest(structure, 'X', 'X') >= 3


@pytest.mark.parametrize('system', [ternary, sublattices, slab])
def test_a_wild_value_does_not_coarsen_the_compact_model(system):
    cs, rng = system(), np.random.default_rng(0)
    pool = cd.sample_candidates(cs, 100, range(2, 9), random_seed=0)
    vectors = icet_vectors(cs, pool)
    truth = vectors @ (rng.normal(0, 0.05, len(cs)) * 0.9 ** np.arange(len(cs)))
    values = truth + rng.normal(0, 0.001, len(pool)) + 5 * (np.arange(len(pool)) == 50)
    model = cd.fit_cluster_expansion(cs, pool, values).compact()
    assert np.std(icet_vectors(model.get_cluster_space_copy(), pool) @ model.parameters - truth) < 0.002
