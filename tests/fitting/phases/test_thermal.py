"""Thermal averages against sums over all states of a small cell."""

from functools import cache

import numpy as np
import pytest
from ase.build import bulk
from ase.neighborlist import neighbor_list
from ase.units import kB
from mchammer import DataContainer
from mchammer.calculators import ClusterExpansionCalculator
from mchammer.ensembles import CanonicalAnnealing, SemiGrandCanonicalEnsemble
from mchammer.observers import ShortRangeOrderObserver
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from systems import adsorbates, all_occupations, paper, slab, small_pool, sublattices, ternary

import ce_design as cd
from ce_design.fitting.phases.reweighting import N_BLOCKS, count_independent, find_peak, peak_responses

CELLS = {paper: (3, 2, 2), ternary: (2, 2, 2), sublattices: (2, 2, 1), slab: (2, 2, 1), adsorbates: (4, 2, 1)}


@cache
def fitted(system, noise=0.001):
    """A fit to an alloy that orders by its nearest pairs."""
    cs, rng = system(), np.random.default_rng(0)
    radii = np.array([row['radius'] if row['order'] == 2 else np.inf for row in cs.as_list])
    truth = np.where(radii < radii.min() + 0.01, 0.08, 0.0)
    # Without a preference for like second neighbours, fcc is too frustrated to order.
    truth[np.isclose(radii, np.sqrt(2) * radii.min())] = -0.02
    structures = cd.TrainingSetDesigner(cs, small_pool(cs)).select(len(cs) + 10, random_seed=0).structures
    values = cd.get_cluster_vectors(cs, structures) @ truth + rng.normal(0, noise, len(structures))
    return cd.fit_cluster_expansion(cs, structures, values)


class AllStates:
    """Every occupation of a cell, or those at one composition, with exact averages for any parameters."""

    def __init__(self, system, canonical=False, potentials=None):
        self.fit, self.potentials = fitted(system), potentials or {}
        states = all_occupations(system(), system().primitive_structure.repeat(CELLS[system]))
        if canonical:
            formulas = [state.get_chemical_formula() for state in states]
            commonest = max(sorted(set(formulas)), key=formulas.count)
            states = [state for state, formula in zip(states, formulas) if formula == commonest]
        self.states = states
        self.totals = len(states[0]) * cd.get_cluster_vectors(system(), states)
        self.work = np.array([sum(mu * s.symbols.count(name) for name, mu in self.potentials.items()) for s in states])

    def chances(self, parameters, temperature):
        return softmax((self.work - self.totals @ parameters) / (kB * temperature))

    def peak(self, parameters, low=100, high=3000):
        def minus_heat_capacity(temperature):
            enthalpies = self.totals @ parameters - self.work
            return -np.cov(enthalpies, aweights=self.chances(parameters, temperature), ddof=0) / temperature**2

        grid = np.geomspace(low, high, 30)
        best = 1 + np.argmin([minus_heat_capacity(temperature) for temperature in grid[1:-1]])
        return minimize_scalar(minus_heat_capacity, bounds=(grid[best - 1], grid[best + 1])).x

    def container(self, temperature, n_frames=2000, parameters=None):
        """A run of perfectly independent frames."""
        parameters = self.fit.parameters if parameters is None else parameters
        conditions = {'temperature': temperature} | {f'mu_{name}': mu for name, mu in self.potentials.items()}
        container = DataContainer(self.states[0], conditions, {'ensemble_name': 'SemiGrandCanonicalEnsemble'})
        rng = np.random.default_rng(round(temperature))
        for step, k in enumerate(rng.choice(len(self.states), n_frames, p=self.chances(parameters, temperature))):
            record = {'potential': self.totals[k] @ parameters, 'occupations': self.states[k].numbers.tolist()}
            container.append(step, record)
        return container


@pytest.mark.parametrize('system', CELLS)
def test_errors_equal_the_spread_over_posterior_draws(system):
    exact = AllStates(system)
    fit, container = exact.fit, exact.container(2000)
    draws = fit.sample_parameters(400, random_seed=0)
    first, second = neighbor_list('ij', exact.states[0], 3.0)

    def same_neighbours(structure):
        return np.mean(structure.numbers[first] == structure.numbers[second])

    same = np.array([same_neighbours(state) for state in exact.states])
    references = {'energy': lambda p: exact.totals @ p / len(exact.states[0]), same_neighbours: lambda p: same}
    for observable, values in references.items():
        result = fit.thermal_average(container, observable)
        mean = exact.chances(fit.parameters, 2000) @ values(fit.parameters)
        assert abs(result.value - mean) < 4 * result.sampling_error < 0.1
        assert result.error == pytest.approx(np.std([exact.chances(p, 2000) @ values(p) for p in draws]), rel=0.25)
        assert not result.caveats


@pytest.mark.parametrize(('system', 'potentials'), [(paper, None), (ternary, None), (slab, {'Pd': 0.02})])
def test_an_ordering_temperature_and_its_error(system, potentials):
    exact = AllStates(system, canonical=potentials is None, potentials=potentials)
    peak = exact.peak(exact.fit.parameters)
    result = exact.fit.ordering_temperature([exact.container(peak * f, 1000) for f in (1.6, 0.6, 0.85, 1.2)])
    assert abs(result.value - peak) < 4 * result.sampling_error < 0.25 * peak
    spread = np.std(
        [exact.peak(draw, 0.6 * peak, 1.6 * peak) for draw in exact.fit.sample_parameters(100, random_seed=0)]
    )
    assert result.error == pytest.approx(spread, rel=0.3)
    with pytest.raises(ValueError, match='add lower temperatures'):
        exact.fit.ordering_temperature([exact.container(peak * f, 200) for f in (2, 3, 4)])


def test_a_real_run_with_concentrations_and_observers():
    fit, cell = fitted(paper), paper().primitive_structure.repeat(3)
    cell.symbols[:13] = 'Pd'
    calculator = ClusterExpansionCalculator(cell, fit.cluster_expansion)
    options = {'random_seed': 0, 'chemical_potentials': {'Ag': 0, 'Pd': 0.1}}
    ensemble = SemiGrandCanonicalEnsemble(cell, calculator, 1500, **options)
    observer = ShortRangeOrderObserver(paper(), cell, radius=3.0, interval=27)
    ensemble.attach_observer(observer)
    ensemble.run(27 * 300)
    container = ensemble.data_container
    palladium = fit.thermal_average(container, 'Pd', start=0)
    assert palladium.value == pytest.approx(container.get('Pd_count').mean() / 27) and 0 < palladium.error < 0.05
    own, icets = (fit.thermal_average(container, o) for o in ('sro_Pd_Ag_1', 'sro_Ag_Pd_1'))
    assert (own.value, own.error) == pytest.approx((icets.value, icets.error)) and own.value < 0
    assert fit.thermal_average(container, 'energy', start=0).value == pytest.approx(
        container.get('potential').mean() / 27
    )
    with pytest.raises(ValueError, match="give 'energy', a species .Ag, Pd.*sro_Ag_Pd_1"):
        fit.thermal_average(container, 'Cu')

    annealing = CanonicalAnnealing(cell, calculator, 900, 100, n_steps=27 * 80, random_seed=0)
    annealing.run()
    with pytest.raises(ValueError, match='no run at one temperature'):
        fit.thermal_average(annealing.data_container, 'energy')


def test_a_design_for_the_result_shrinks_its_error():
    exact = AllStates(ternary, canonical=True)
    fit, cs = exact.fit, ternary()
    result = fit.thermal_average(exact.container(900), 'sro_Ag_Pd_1')
    known = {'prior': fit.prior, 'base_structures': fit.structures}
    candidates = cd.enumerate_candidates(cs, 6)
    aimed = cd.TrainingSetDesigner(cs, candidates, domain=result.domain, **known)
    design = aimed.select(target_tau=result.target_tau(result.error / 2), random_seed=0)
    assert design.tau <= aimed.score() / 4
    general = cd.TrainingSetDesigner(cs, candidates, **known).select(len(design), random_seed=0)
    assert aimed.score(general.structures) > 1.3 * design.tau


def test_a_target_agrees_with_a_designer_that_knows_the_fit():
    exact = AllStates(paper, canonical=True)
    fit, cs = exact.fit, paper()
    result = fit.thermal_average(exact.container(900, 500), 'energy')
    known = {'prior': fit.prior, 'base_structures': fit.structures, 'sigma': fit}
    designer = cd.TrainingSetDesigner(cs, cd.enumerate_candidates(cs, 6), domain=result.domain, **known)
    assert designer.sigma * np.sqrt(designer.score()) == pytest.approx(result.error)
    assert designer.score() == pytest.approx(result.target_tau(result.error))
    assert not result.domain.recipe['reusable']
    # An error of short-range order is no number of meV.
    order = fit.thermal_average(exact.container(900, 100), 'sro_Ag_Pd_1')
    assert cd.TrainingSetDesigner(cs, domain=order.domain, **known).sigma is None


def test_the_gradient_of_a_broad_peak():
    """Eight free spins have a peak but no two phases, so Clapeyron's relation does not hold for their pairs."""
    rng = np.random.default_rng(0)
    n_up = np.array([state.bit_count() for state in range(2**8)])
    vectors = np.column_stack([n_up, n_up * (n_up - 1) / 2])
    parameters = np.array([0.1, 0.0])

    def exact_peak(parameters):
        def minus_heat_capacity(t):
            return -np.cov(vectors @ parameters, aweights=softmax(-vectors @ parameters / (kB * t)), ddof=0) / t**2

        return minimize_scalar(minus_heat_capacity, bounds=(250, 1500)).x

    slopes = np.array([exact_peak(parameters + step) - exact_peak(parameters - step) for step in 1e-4 * np.eye(2)])
    temperatures = exact_peak(parameters) * np.array([0.6, 1, 1.6])
    runs = [rng.choice(vectors, 30_000, p=softmax(-vectors @ parameters / (kB * t))) for t in temperatures]
    energies, frames = [run @ parameters for run in runs], np.vstack(runs)
    peak = find_peak(temperatures, energies)
    without = [find_peak(temperatures, energies, block) for block in range(N_BLOCKS)]
    responses, _ = peak_responses(peak, without, frames, np.eye(2))
    assert responses @ frames == pytest.approx(slopes / 2e-4, rel=0.1)
    assert peak.clapeyron @ frames != pytest.approx(slopes / 2e-4, rel=0.2)


def test_a_run_with_another_model_is_corrected_to_the_fit():
    exact = AllStates(ternary, canonical=True)
    fit, other = exact.fit, 1.1 * exact.fit.parameters
    result = fit.thermal_average(exact.container(1500, 3000, other), 'energy')
    mean = exact.chances(fit.parameters, 1500) @ exact.totals @ fit.parameters / len(exact.states[0])
    assert abs(result.value - mean) < 3 * result.sampling_error < abs(result.correction)
    peak = exact.peak(fit.parameters)
    result = fit.ordering_temperature([exact.container(peak * f, 1000, other) for f in (0.7, 1.1, 1.6)])
    assert result.correction == pytest.approx(-0.1 * peak, rel=0.1)
    assert result.value == pytest.approx(peak, rel=0.06)
    hotter = [exact.container(peak * f, 200, 1.6 * fit.parameters) for f in (1, 1.6, 2.5)]
    assert 'lower `tolerance`' in str(fit.ordering_temperature(hotter))


def test_labelled_species_in_a_proposed_space_with_its_compact_model():
    cs = cd.propose_cluster_space(bulk('Fe', 'bcc', a=2.87), ['Fe_up', 'Fe_down'], max_parameters=30)
    structures, rng = cd.enumerate_candidates(cs, 5), np.random.default_rng(0)
    values = 0.06 * cd.get_cluster_vectors(cs, structures)[:, 2] + rng.normal(0, 0.001, len(structures))
    fit = cd.fit_cluster_expansion(cs, structures, values)
    cell = structures[0].repeat(4)
    up, down = cs.chemical_symbols[0]
    calculator = ClusterExpansionCalculator(cell, fit.compact())
    ensemble = SemiGrandCanonicalEnsemble(cell, calculator, 2500, {up: 0, down: 0.1}, random_seed=0)
    ensemble.run(150 * len(cell))
    shares = [fit.thermal_average(ensemble.data_container, label).value for label in ('Fe_up', 'Fe_down')]
    assert sum(shares) == pytest.approx(1) and abs(shares[0] - shares[1]) > 0.05
    assert fit.thermal_average(ensemble.data_container, 'sro_Fe_up_Fe_down_1').value < -0.03


def test_doubtful_results_say_so():
    exact = AllStates(paper, canonical=True)
    rough = fitted(paper, noise=0.05)
    assert 'too uncertain' in str(rough.thermal_average(exact.container(900, 200, rough.parameters), 'energy'))
    assert 'run longer' in str(exact.fit.thermal_average(exact.container(900, 70), lambda s: float(s.numbers[0])))
    assert 'never changes' in str(exact.fit.thermal_average(exact.container(1, 70), 'sro_Ag_Pd_1'))
    with pytest.raises(ValueError, match='no error to shrink'):
        exact.fit.thermal_average(exact.container(900, 70), 'Pd').target_tau(0.01)
    with pytest.raises(ValueError, match='not those of this fit'):
        exact.fit.thermal_average(exact.container(900, 200, -exact.fit.parameters), 'energy')
    with pytest.raises(ValueError, match='at least 32'):
        exact.fit.thermal_average(exact.container(900, 20), 'energy')


@pytest.mark.parametrize('memory', [0, 0.5, 0.9])
def test_independent_samples_of_an_autoregressive_series(memory):
    series = np.random.default_rng(0).normal(size=50_000)
    for step in range(1, len(series)):
        series[step] += memory * series[step - 1]
    assert count_independent(series) == pytest.approx(len(series) * (1 - memory) / (1 + memory), rel=0.15)
