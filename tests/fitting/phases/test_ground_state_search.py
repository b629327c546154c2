import numpy as np
import pytest
from scipy.optimize import linprog
from systems import (
    YSZ_CHARGES,
    adsorbates,
    all_occupations,
    closest,
    paper,
    sublattices,
    ternary,
    total_charge,
    ysz,
)

import ce_design as cd


def synthetic_fit(cs, pool=None, **options):
    pool = cd.sample_candidates(cs, 45, [7, 10], n_shapes=3, random_seed=0) if pool is None else pool
    rng = np.random.default_rng(2)
    parameters = rng.normal(0, 0.05, len(cs)) * 0.85 ** np.arange(len(cs))
    parameters = np.abs(parameters)  # Repulsion gives many ordered phases.
    parameters[1] += 3  # Total energies have large references.
    values = cd.get_cluster_vectors(cs, pool) @ parameters + rng.normal(0, 1e-4, len(pool))
    return cd.fit_cluster_expansion(cs, pool, values, **options)


def floor(fit, structures, at):
    """The lowest energy of any mixture of the structures, at the composition of each of ``at``."""
    species = sorted({symbol for symbols in fit.cluster_space.chemical_symbols for symbol in symbols})

    def fractions(pool):
        return np.array([[list(s.symbols).count(symbol) / len(s) for symbol in species] for s in pool])

    energies, phases = fit.predict(structures)[0], fractions(structures).T
    mixtures = [linprog(energies, A_eq=phases, b_eq=row) for row in np.unique(fractions(at), axis=0)]
    return np.array([mixture.fun if mixture.success else np.inf for mixture in mixtures])


@pytest.mark.parametrize(
    ('system', 'repeats'), [(paper, (2, 2, 2)), (ternary, (1, 2, 3)), (sublattices, (1, 1, 3)), (adsorbates, (2, 3, 1))]
)
def test_annealing_finds_the_hull_of_a_small_cell(system, repeats):
    cs = system()
    cell = cs.primitive_structure.repeat(np.where(cs.primitive_structure.cell.lengths() > 12, 1, repeats).tolist())
    everything = all_occupations(cs, cell)
    fit = synthetic_fit(cs)
    found = list(cd.anneal_candidates(fit, cell, random_seed=0))
    known = list(fit.structures)
    best = floor(fit, everything + known, everything)
    np.testing.assert_allclose(floor(fit, found + known, everything), best, atol=1e-7)


def test_annealing_beats_the_best_of_2000_samples():
    fit = synthetic_fit(ternary())
    options = {'ranges': {'Ag': (0.25, 0.25), 'Au': (0.25, 0.25)}, 'random_seed': 0}
    sampled = fit.predict(cd.sample_candidates(ternary(), 2000, 48, **options))[0]
    found = fit.predict(cd.anneal_candidates(fit, 48, effort=0.1, **options))[0]
    assert np.median(found) < sampled.min() - sampled.std()


def test_filters_hold_and_threads_change_nothing():
    fit = synthetic_fit(ysz(), cd.enumerate_candidates(ysz(), 4, charges=YSZ_CHARGES))
    options = {'charges': YSZ_CHARGES, 'min_distance': {'X': 3.0}, 'ranges': {'Y': (0.2, 0.6)}}
    found = cd.anneal_candidates(fit, 8, effort=0.05, random_seed=0, **options)
    assert len(found) > 3
    for structure in found:
        assert total_charge(structure, YSZ_CHARGES) == 0 and closest(structure, 'X', 'X') >= 3
        assert 0.2 <= structure.symbols.count('Y') / 8 <= 0.6
    assert list(found) == list(cd.anneal_candidates(fit, 8, effort=0.05, random_seed=0, n_jobs=2, **options))


def test_a_fit_of_volumes_is_refused():
    fit = synthetic_fit(paper(), quantity=cd.Quantity('volume', 'Å³'))
    with pytest.raises(ValueError, match='needs a fit of energies'):
        cd.anneal_candidates(fit, 8)
