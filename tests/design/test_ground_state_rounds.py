from functools import cache
from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pytest
from ase.calculators.emt import EMT
from systems import paper, small_pool, ternary

import ce_design as cd


@cache
def first_round(system):
    cs, rng = system(), np.random.default_rng(0)
    pool = cd.enumerate_candidates(cs, 8) if system is paper else small_pool(cs)
    parameters = np.abs(rng.normal(0, 0.03, len(cs))) * 0.8 ** np.arange(len(cs))
    values = cd.get_cluster_vectors(cs, pool) @ parameters + rng.normal(0, 0.002, len(pool))
    fit = cd.fit_cluster_expansion(cs, pool[:20], values[:20])
    return pool, fit, cd.GroundStateDomain(fit, pool, n_samples=100)


def designer_for(system, **options):
    pool, fit, domain = first_round(system)
    return cd.TrainingSetDesigner(system(), pool, **{'domain': domain, 'base_structures': fit.structures} | options)


def open_chances(system):
    chances = first_round(system)[2].probabilities.copy()
    chances[:20] = -1
    return chances


@pytest.mark.parametrize('system', [paper, ternary])
def test_half_of_a_round_are_the_likeliest(system):
    chances = open_chances(system)
    design = designer_for(system).select(10, effort=0.1, random_seed=0)
    assert len(set(design.indices)) == 10
    np.testing.assert_array_equal(np.sort(chances[design.indices[:5]]), np.sort(chances)[-5:])


def test_the_domain_holds_only_what_is_not_calculated():
    pool, _, domain = first_round(ternary)
    weights = np.maximum(open_chances(ternary), 0)
    np.testing.assert_allclose(domain.matrix, cd.EmpiricalDomain(ternary(), pool, weights).matrix, atol=1e-12)


def test_planned_weightless_and_required_structures():
    pool, fit, _ = first_round(paper)
    chances = open_chances(paper)
    planned, weightless, required = np.argsort(-chances)[:3]
    weights = np.arange(len(pool)) != weightless
    designer = designer_for(paper, base_structures=fit.structures + pool[[planned]], weights=weights.astype(float))
    for given in ([required], iter([pool[required]]), pool[[required]], pool[required]):
        picks = designer.select(3, required=given, effort=0.1, random_seed=0).indices
        # The required structure and the likeliest one lead, in the order that lowers τ faster.
        assert required in picks[:2] and not {planned, weightless} & set(picks)
        assert sorted(chances[picks[:2]]) == np.sort(chances)[-4:-2].tolist()


@pytest.mark.parametrize('limits', [{'budget': 1500}, {'budget': 700, 'n_structures': 4}, {'budget': 130}])
def test_the_likeliest_stay_within_a_budget(limits):
    design = designer_for(paper).select(**limits, effort=0.1, random_seed=0)
    assert design.cost <= limits['budget'] and len(design) == limits.get('n_structures', len(design))
    assert open_chances(paper)[design.indices].max() > 0


def test_generate_finds_what_sampling_cannot():
    _, fit, _ = first_round(paper)
    designer = cd.TrainingSetDesigner(paper(), domain=cd.GroundStateDomain(fit), base_structures=fit.structures)
    ranges = {'Pd': (0.375, 0.375)}
    design = designer.generate(4, 32, ranges=ranges, effort=0.1, random_seed=0)
    assert [structure.symbols.count('Pd') for structure in design] == [12] * 4
    assert list(design.indices) == [-1] * 4 and len(set(design.ids)) == 4
    sampled = cd.sample_candidates(paper(), 2000, 32, ranges=ranges, random_seed=0)
    assert fit.predict(design.structures[:2])[0].max() < fit.predict(sampled)[0].min()


def test_generate_fills_its_count_when_all_anneals_end_in_known_structures():
    pool = cd.enumerate_candidates(paper(), 4)
    values = -0.05 * cd.get_cluster_vectors(paper(), pool)[:, 2] + np.random.default_rng(0).normal(0, 1e-4, len(pool))
    domain = cd.GroundStateDomain(cd.fit_cluster_expansion(paper(), pool, values))
    designer = cd.TrainingSetDesigner(paper(), domain=domain, base_structures=pool)
    design = designer.generate(40, 10, effort=0.01, reduce_cells=True, random_seed=0)
    assert len(set(design.ids)) == 40 and not designer.audit(design.structures).duplicates


def test_by_command(run):
    run('select --lattice fcc:4.0 --species Ag,Pd --cutoffs 6 --max-size 5 -n 14 --effort 0.1 --seed 0 -o c.db')
    campaign = cd.Campaign('c.db')
    campaign.export('runs')
    for folder in Path('runs').iterdir():
        structure = ase.io.read(folder / 'POSCAR')
        structure.calc = EMT()
        structure.get_potential_energy()
        ase.io.write(folder / 'result.extxyz', structure)
    run('import c.db runs')
    assert 'possible ground states' in run('generate c.db --domain ground-states --size 16 -n 2 --effort 0.05 --seed 0')
    # The next round keeps the aim and the cells.
    assert 'possible ground states' in run('generate c.db -n 2 --effort 0.05 --seed 0')
    assert [row.natoms for row in ase.db.connect('c.db').select()][14:] == [16] * 4


def test_once_the_hull_is_settled_the_nearest_follow():
    pool = cd.enumerate_candidates(paper(), 5)
    values = -0.05 * cd.get_cluster_vectors(paper(), pool)[:, 2] + np.random.default_rng(0).normal(0, 1e-4, len(pool))
    domain = cd.GroundStateDomain(cd.fit_cluster_expansion(paper(), pool[:29], values[:29]), pool, n_samples=30)
    assert 'no candidate is likely to beat' in domain.description
    picks = cd.TrainingSetDesigner(paper(), pool, domain=domain, base_structures=pool[:29]).select(4).indices
    assert all(pool[index] in domain.contenders[:4] for index in picks)
    assert values[picks].max() < np.median(values[29:])
