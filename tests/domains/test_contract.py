"""What every domain promises, on every lattice."""

import json

import numpy as np
import pytest
from systems import paper, second_moments, small_pool, ternary

import ce_design as cd
from ce_design.domains.recipes import rebuild_domain


def some_composition(cs):
    fractions = {2: [0.25, 0.75], 3: [0.25, 0.25, 0.5]}
    active = cs.get_sublattices(cs.primitive_structure).active_sublattices
    return {s.symbol: dict(zip(s.chemical_symbols, fractions[len(s.chemical_symbols)])) for s in active}


def some_range(cs):
    return {'A': {next(iter(some_composition(cs)['A'])): (0.2, 0.7)}}


def cell(cs):
    return cs.primitive_structure.repeat((2, 2, 1))


def ground_states(cs):
    pool, rng = small_pool(cs), np.random.default_rng(0)
    known = pool[::3]
    values = cd.get_cluster_vectors(cs, known) @ rng.normal(size=len(cs)) + rng.normal(0, 0.1, len(known))
    return cd.GroundStateDomain(cd.fit_cluster_expansion(cs, known, values), pool, n_samples=30)


DOMAINS = {
    'fixed': lambda cs: cd.FixedCompositionDomain(cs, some_composition(cs)),
    'uniform': cd.UniformCompositionDomain,
    'ranges': lambda cs: cd.UniformCompositionDomain(cs, ranges=some_range(cs)),
    'classes': lambda cs: cd.UniformCompositionDomain(cs, ranges=some_range(cs), per_site_class=True),
    'dirichlet': lambda cs: cd.DirichletCompositionDomain(cs, some_composition(cs), 5),
    'all': cd.AllStructuresDomain,
    'cell': lambda cs: cd.SupercellDomain(cs, cell(cs)),
    'cell fixed': lambda cs: cd.SupercellDomain(cs, cell(cs), concentrations=some_composition(cs)),
    'cell uniform': lambda cs: cd.SupercellDomain(cs, cell(cs), concentrations='uniform', ranges=some_range(cs)),
    'ordered': lambda cs: cd.OrderedDomain(cs, 4),
    'isotropic': cd.IsotropicDomain,
    'empirical': lambda cs: cd.EmpiricalDomain(cs, small_pool(cs)[:20], np.arange(20)),
    'mixture': lambda cs: cd.MixtureDomain([cd.OrderedDomain(cs, 2), cd.UniformCompositionDomain(cs)], [3, 1]),
    'default': lambda cs: cd.TrainingSetDesigner(cs, small_pool(cs)).domain,
    'ground states': ground_states,
}


@pytest.mark.parametrize('kind', DOMAINS)
def test_contract(cs, kind):
    domain = DOMAINS[kind](cs)
    matrix, mean = domain.matrix, domain.mean
    assert isinstance(domain, cd.DomainMatrix)
    assert matrix.shape == (len(cs), len(cs)) and mean.shape == (len(cs),)
    assert matrix[0, 0] == pytest.approx(1)
    assert not matrix.flags.writeable and not mean.flags.writeable
    np.testing.assert_array_equal(matrix, matrix.T)
    assert np.linalg.eigvalsh(matrix - np.outer(mean, mean))[0] > -1e-12
    assert type(domain).__name__ in str(domain) and len(domain.description) > 10

    recipe = json.loads(json.dumps(domain.recipe))
    rebuilt = rebuild_domain(cs, recipe)
    np.testing.assert_allclose(rebuilt.matrix, matrix, rtol=0, atol=1e-12)
    assert rebuilt.description == domain.description
    assert recipe['reusable'] == (kind not in ('default', 'ground states'))
    assert '"matrix"' not in json.dumps(recipe)

    pool = small_pool(cs)[:25]
    tau = cd.TrainingSetDesigner(cs, domain=domain).score(pool)
    assert tau == pytest.approx(cd.TrainingSetDesigner(cs, domain=np.array(matrix)).score(pool))
    with pytest.raises(ValueError, match='another cluster space'):
        cd.TrainingSetDesigner(ternary() if cs is paper() else paper(), domain=domain)

    if kind == 'isotropic':
        with pytest.raises(ValueError, match='no structures behind it'):
            domain.sample(1)
        return
    samples = domain.sample(1500, random_seed=0)
    np.testing.assert_allclose(second_moments(cd.get_cluster_vectors(cs, samples)), matrix, atol=0.07)
    assert list(domain.sample(3, random_seed=1)) == list(domain.sample(3, random_seed=1))
    compositions = domain.sample_compositions(50, random_seed=0)
    assert compositions.to_numpy().min() > -1e-12
    np.testing.assert_allclose(compositions.T.groupby(lambda name: name.split(':')[0]).sum(), 1)
