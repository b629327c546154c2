import numpy as np
import pytest
from ase.build import bulk
from systems import (
    OXYFLUORIDE_CHARGES,
    YSZ_CHARGES,
    adsorbates,
    closest,
    icet_vectors,
    oxyfluoride,
    paper,
    plain_tau,
    random_occupation,
    ternary,
    total_charge,
    ysz,
)

import ce_design as cd
from ce_design.candidates.walk.kernel import new_energy
from ce_design.design.generation import schedule, trials
from ce_design.design.generation.score import Score, expand_score


def icet_tau(design):
    cs = design.cluster_space
    return plain_tau(icet_vectors(cs, design.structures), design.domain.matrix, design.prior.get_matrix(cs))


@pytest.mark.parametrize('power', [0.0, 0.75])
def test_whatever_lowers_the_quadratic_model_lowers_tau(power):
    rng, size = np.random.default_rng(0), 7
    others, domain, leverage = (rng.normal(size=(10, size)) for _ in range(3))
    domain, leverage = domain.T @ domain, leverage.T @ leverage

    def tau(vector):
        return plain_tau(np.vstack([others, vector / (vector @ leverage @ vector) ** (power / 2)]), domain)

    inverse = np.linalg.inv(others.T @ others)
    score = Score(inverse, inverse @ domain @ inverse, plain_tau(others, domain), leverage, power)
    vector, energy = rng.normal(size=size), new_energy(size, False)
    expand_score(score, vector, energy)
    slopes = [np.log(tau(vector + step) / tau(vector - step)) / 2e-6 for step in 1e-6 * np.eye(size)]
    np.testing.assert_allclose(energy.gradient, slopes, atol=1e-8)
    steps = rng.normal(size=(400, size))
    changes = steps @ energy.gradient + 2 * np.sum(steps @ energy.curvature[:, :size] * steps, axis=1)
    lowers_tau = np.array([tau(vector + step) < tau(vector) for step in steps])
    assert 10 < np.sum(changes < 0) < 390 and lowers_tau[changes < 0].all()
    # With no hedge the model is no mere bound.
    assert power > 0 or not lowers_tau[changes > 0].any()


def test_generate_beats_random_occupations(cs):
    cell, rng = (
        cs.primitive_structure.repeat((4, 4, 1) if len(cs.primitive_structure) > 1 else 3),
        np.random.default_rng(0),
    )
    base = [random_occupation(cs, cell, rng) for _ in range(2)]
    designer = cd.TrainingSetDesigner(cs, base_structures=base)
    design = designer.generate(len(cs), [cell], effort=0.2, random_seed=0)
    assert design.lower_bound is None and design.efficiency is None
    assert {len(s) for s in design.structures} == {len(cell)} and len(set(design.ids)) == len(cs)
    assert design.tau == pytest.approx(designer.score(design.structures))
    assert design.tau < 0.5 * designer.score(cd.sample_candidates(cs, len(cs), cell, random_seed=0))
    assert designer.generate(len(cs), [cell], effort=0.2, random_seed=0, n_jobs=2).ids == design.ids


def test_generate_finds_the_optimum_of_a_small_cell():
    cell = paper().primitive_structure.repeat(2)
    pool = cd.sample_candidates(paper(), 16, cell, random_seed=0)
    designer = cd.TrainingSetDesigner(paper(), pool, base_structures=[bulk('Ag', a=4.0)])
    design = designer.generate(6, cell, hedge=False, random_seed=0)
    assert design.tau == pytest.approx(designer.select(6, hedge=False).tau, rel=0.02)
    assert all('Pd' in s.symbols for s in design.structures)


@pytest.mark.parametrize(
    ('system', 'charges', 'ranges'),
    [(ysz, YSZ_CHARGES, {'Y': (0.1, 0.6)}), (oxyfluoride, OXYFLUORIDE_CHARGES, {'F': (0.1, 0.6)})],
)
def test_generate_keeps_neutrality_and_ranges(system, charges, ranges):
    design = cd.TrainingSetDesigner(system()).generate(
        15, 16, charges=charges, ranges=ranges, hedge=False, effort=0.3, random_seed=0
    )
    counts = {s.symbols.count(*ranges) for s in design.structures}
    assert all(total_charge(s, charges) == 0 for s in design.structures)
    # τ alone seeks out the ends of the range; the hedge would discount them.
    assert min(counts) == 2 and 8 <= max(counts) <= 9
    assert 'neutrality' in design.domain.description


def test_generate_keeps_adsorbates_apart():
    apart = {'O': 3.0, 'N': 3.0, ('N', 'O'): 3.0}
    design = cd.TrainingSetDesigner(adsorbates()).generate(10, [12, 16], min_distance=apart, effort=0.3, random_seed=0)
    assert min(closest(s, a, b) for s in design.structures for a, b in ('OO', 'NN', 'NO')) > 3
    assert max(np.count_nonzero(np.isin(s.numbers, [7, 8])) for s in design.structures) >= 4


def test_generate_spends_a_budget_on_cells():
    designer = cd.TrainingSetDesigner(ternary())

    def designs(**options):
        return [designer.generate(20, hedge=False, effort=0.5, random_seed=seed, **options) for seed in range(4)]

    limited, unlimited = designs(supercells=[4, 12, 27], budget=20_000), designs(supercells=[4, 12, 27])
    assert all(d.cost <= 20_000 and {len(s) for s in d.structures} == {4, 12} for d in limited)
    # One run's τ scatters by 2%, so the means are compared.
    tau, cost = np.mean([(d.tau, d.cost) for d in limited], axis=0)
    assert tau < 1.03 * np.mean([d.tau for d in unlimited]) and cost < 0.3 * np.mean([d.cost for d in unlimited])
    assert tau < designer.generate(20, 4, hedge=False, random_seed=0).tau
    assert designer.generate(10, [4, 12], budget=70, cost=len, random_seed=0).cost <= 70
    with pytest.raises(ValueError, match='cheapest 20 structures found cost 34560'):
        designer.generate(20, 12, budget=1000)


def test_generated_cells_can_be_reduced():
    designer = cd.TrainingSetDesigner(paper())
    options = {'hedge': False, 'effort': 0.3, 'random_seed': 0}
    whole, reduced = (designer.generate(12, 16, reduce_cells=option, **options) for option in (False, True))
    np.testing.assert_allclose(icet_vectors(paper(), reduced), icet_vectors(paper(), whole), atol=1e-12)
    assert reduced.ids == whole.ids and reduced.cost < 0.8 * whole.cost


def test_generate_reaches_a_target_with_few_structures(cs):
    designer, options = cd.TrainingSetDesigner(cs, sigma=0.002), {'supercells': 8, 'effort': 0.1, 'random_seed': 0}
    target = designer.generate(16, **options).tau
    design = designer.generate(target_mev=2 * np.sqrt(target), **options)
    assert icet_tau(design) <= target < design.prefix_taus[-2]
    assert 14 <= len(design) <= 17 and len(set(design.ids)) == len(design)


def test_a_budget_alone_sets_the_count():
    designer, options = cd.TrainingSetDesigner(ternary()), {'hedge': False, 'effort': 0.2, 'random_seed': 0}
    assert len(designer.generate(supercells=8, budget=10.5 * 8**3, **options)) == 10
    design = designer.generate(supercells=[4, 12], budget=8000, **options)
    assert 8000 - 12**3 < design.cost <= 8000 and design.tau == pytest.approx(icet_tau(design))
    assert design.tau < min(designer.generate(count, [4, 12], budget=8000, **options).tau for count in (8, 20))
    assert designer.generate(supercells=[4, 12], budget=8000, n_jobs=2, **options).ids == design.ids


def test_a_budget_counts_only_real_atoms():
    design = cd.TrainingSetDesigner(adsorbates()).generate(supercells=6, budget=70_000, effort=0.2, random_seed=0)
    assert 70_000 - 19**3 < sum(np.count_nonzero(s.numbers) ** 3 for s in design.structures) <= 70_000


def test_a_target_by_cost_takes_cheap_cells():
    designer = cd.TrainingSetDesigner(ternary())
    options = {'supercells': [4, 12], 'target_tau': 0.35, 'effort': 0.2, 'random_seed': 0}
    fewest, cheapest = designer.generate(**options), designer.generate(cost=cd.cubic_cost, **options)
    assert max(icet_tau(fewest), icet_tau(cheapest)) <= 0.35
    assert cheapest.cost < 0.7 * fewest.cost and {len(s) for s in cheapest.structures} == {4}
    capped = designer.generate(len(fewest) + 1, cost=cd.cubic_cost, **options)
    assert capped.tau <= 0.35 and len(capped) <= len(fewest) + 1


def test_a_target_for_least_squares_needs_the_rank():
    designer = cd.TrainingSetDesigner(paper(), prior=None)
    design = designer.generate(supercells=32, target_tau=1e12, effort=0.1, random_seed=0)
    assert len(design) == np.linalg.matrix_rank(icet_vectors(paper(), design.structures)) == len(paper())


def test_a_target_that_is_met_needs_nothing():
    first = cd.TrainingSetDesigner(paper()).generate(6, 8, effort=0.1, random_seed=0)
    designer = cd.TrainingSetDesigner(paper(), base_structures=first.structures)
    design = designer.generate(supercells=8, target_tau=1.01 * first.tau, reduce_cells=True)
    assert len(design) == 0 and design.tau == pytest.approx(first.tau)


@pytest.mark.parametrize(
    ('arguments', 'message'),
    [
        ({'supercells': 8}, 'budget'),
        ({'n_structures': 4}, 'supercells'),
        ({'supercells': 8, 'budget': 100}, 'cheapest drawn costs 512'),
        ({'supercells': 8, 'budget': 1e9}, 'buys over 2,000'),
        ({'supercells': 8, 'target_tau': 1e-9}, 'cannot reach'),
        ({'supercells': 8, 'target_tau': 0.3, 'n_structures': 5}, '5 structures found reach only'),
        ({'supercells': 8, 'target_tau': 0.3, 'budget': 2100}, '4 structures found reach only'),
        ({'supercells': 2, 'target_tau': 0.3}, 'larger cells|add cells'),
    ],
)
def test_what_cannot_be_generated_is_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        cd.TrainingSetDesigner(paper()).generate(**arguments, effort=0.1, random_seed=0)


def test_a_time_limit_shortens_the_cooling(monkeypatch):
    """The clock is a counter here, so the test does not depend on the machine's speed."""
    designer = cd.TrainingSetDesigner(ternary())
    ticks = iter(schedule.perf_counter() + 10.0 * np.arange(10_000))
    monkeypatch.setattr(schedule, 'perf_counter', lambda: next(ticks))
    design = designer.generate(10, 16, time_limit=500, effort=0.2, random_seed=0)
    assert design.stop_reason == 'time limit' and 3 <= len(design.history) <= 7
    assert len(design) == 10 and design.tau == pytest.approx(icet_tau(design)) and design.tau < 0.6 * design.history[0]


def test_an_interrupt_returns_the_best_batch(monkeypatch):
    calls, anneal = iter(range(25)), trials.anneal

    def interrupted(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return anneal(*arguments)

    monkeypatch.setattr(trials, 'anneal', interrupted)
    design = cd.TrainingSetDesigner(ternary()).generate(10, 16, hedge=False, random_seed=0)
    assert design.stop_reason == 'interrupted' and len(design) == 10
    assert design.tau == pytest.approx(icet_tau(design)) and design.tau < 0.6 * design.history[0]
