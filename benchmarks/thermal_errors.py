"""The errors of Monte Carlo results, against the spread of direct runs with posterior draws."""

from functools import partial

import numpy as np
import pandas as pd
from ase.build import bulk
from ase.neighborlist import neighbor_list
from common import parse, show
from datasets import OUTPUT, load
from icet import ClusterSpace
from joblib import Memory
from mchammer.calculators import ClusterExpansionCalculator
from mchammer.ensembles import CanonicalEnsemble, SemiGrandCanonicalEnsemble
from monte_carlo import Simulation, cool, copper_gold, heat_capacity_peak, ordering_series, ordering_temperatures
from scipy.linalg import sqrtm

import ce_design as cd
from ce_design.fitting.phases.reweighting import count_independent

N_DRAWS = 24
N_SERIES = 2
# The direct runs cool through these multiples of the fit's ordering temperature, and average at three of them.
COOLING = 1.15 ** np.arange(4, -7, -1)
HOT, NEAR, COLD = COOLING[[1, 3, 6]]
# The runs are kept, so delete this folder after a change to the fit.
remember = Memory(OUTPUT / 'thermal_runs', verbose=0).cache


def fits(folder):
    """Fits to random subsets of falling size, each with the composition to simulate."""
    ternary = load('cuagau', folder)
    ternary_space = ClusterSpace(ternary.cluster_space.primitive_structure, [6.0, 3.5], ['Ag', 'Au', 'Cu'])
    binary_space = ClusterSpace(bulk('Cu', a=3.8), [5.5, 3.9], ['Au', 'Cu'])
    for name, cs, structures, values, counts, sizes in (
        ('Cu-Au', binary_space, *copper_gold(), {'Au': 27, 'Cu': 81}, (631, 150, 40)),
        ('Cu-Ag-Au', ternary_space, ternary.structures, ternary.values, {'Ag': 6, 'Au': 48, 'Cu': 54}, (1079, 250, 60)),
    ):
        order = np.random.default_rng(0).permutation(len(values))
        for size in sizes:
            picked = order[:size]
            yield (name, size), cd.fit_cluster_expansion(cs, [structures[k] for k in picked], values[picked]), counts


def balanced_draws(fit):
    """Posterior draws with exactly the posterior's mean and covariance, so that a few give a precise spread."""
    root = sqrtm(fit.covariance).real
    normal = np.linalg.solve(root, (fit.sample_parameters(N_DRAWS, random_seed=0) - fit.parameters).T).T
    left, _, right = np.linalg.svd(normal - normal.mean(axis=0), full_matrices=False)
    return fit.parameters + np.sqrt(N_DRAWS) * left @ right @ root


@remember(ignore=['fit'])
def series(key, fit, counts, seed):
    return ordering_series(fit.cluster_expansion, counts, seed)


@remember(ignore=['fit'])
def mchammer_run(key, fit, counts, temperature, is_open):
    """600 sweeps by mchammer itself, from a state that has settled."""
    potentials = dict.fromkeys(counts, 0.0) if is_open else None
    simulation = Simulation(fit.cluster_space, fit.parameters, counts, 0, potentials)
    cool(simulation, temperature * np.geomspace(1.6, 1, 6), 300)
    cell = simulation.pool(simulation.occupation[None])[0]
    calculator = ClusterExpansionCalculator(cell, fit.cluster_expansion)
    if is_open:
        ensemble = SemiGrandCanonicalEnsemble(cell, calculator, temperature, potentials, random_seed=0)
    else:
        ensemble = CanonicalEnsemble(cell, calculator, temperature, random_seed=0)
    ensemble.run(600 * len(cell))
    return ensemble.data_container


def mean_and_noise(values):
    return values.mean(), values.var() / count_independent(values)


@remember(ignore=['fit'])
def direct_runs(key, fit, counts, centre):
    """For each posterior draw, each result with the variance that sampling gives it."""
    results = []
    for seed, parameters in enumerate(balanced_draws(fit)):
        simulation = Simulation(fit.cluster_space, parameters, counts, seed)
        first, second = neighbor_list('ij', simulation.pool(simulation.occupation[None])[0], 3.0)
        gold, copper = simulation.species.index('Au'), simulation.species.index('Cu')
        n_sites = sum(counts.values())
        runs = cool(simulation, centre * COOLING, 250)
        result = {}
        for factor in (HOT, NEAR, COLD):
            occupations, energies = runs[centre * factor]
            unlike = np.mean((occupations[:, first] == gold) & (occupations[:, second] == copper), axis=1)
            result['energy', factor] = mean_and_noise(energies / n_sites)
            result['sro_Au_Cu_1', factor] = mean_and_noise(1 - unlike * n_sites**2 / (counts['Au'] * counts['Cu']))

        closer = heat_capacity_peak(runs) * np.array([1.15, 1.07, 1.0, 0.93])
        runs = cool(simulation, closer, 800) | {t: run for t, run in runs.items() if not closer[-1] < t < closer[0]}
        halves = [heat_capacity_peak(runs, half) for half in (0, 1)]
        result['ordering temperature', 1.0] = heat_capacity_peak(runs), (halves[0] - halves[1]) ** 2 / 4

        open_cell = Simulation(fit.cluster_space, parameters, counts, seed, dict.fromkeys(counts, 0.0))
        occupations, _ = cool(open_cell, [centre * HOT], 300)[centre * HOT]
        result['Au', HOT] = mean_and_noise(np.mean(occupations == gold, axis=1))
        results.append(result)
    return results


@remember(ignore=['fit'])
def central_temperature(key, fit, counts):
    return round(ordering_temperatures(fit, partial(series, key, fit, counts), 1)[0].value)


def compare(key, fit, counts):
    centre = central_temperature(key, fit, counts)
    draws = direct_runs(key, fit, counts, centre)
    for name, factor in draws[0]:
        values, noises = np.array([draw[name, factor] for draw in draws]).T
        spread = np.sqrt(max(values.var() - noises.mean(), 0))
        if name == 'ordering temperature':
            results = ordering_temperatures(fit, partial(series, key, fit, counts), N_SERIES)
        else:
            results = [fit.thermal_average(mchammer_run(key, fit, counts, centre * factor, name == 'Au'), name)]
        for result in results:
            yield {
                'system': key[0],
                'structures': key[1],
                'result': name,
                'T/Tc': round(factor, 2),
                'value': result.value,
                'direct': values.mean(),
                'error': result.error,
                'spread': spread,
                'ratio': result.error / spread,
                'caveats': ' | '.join(' '.join(caveat.split()[:5]) for caveat in result.caveats),
            }


def short_runs(fit, counts, temperature):
    """How often sampling alone puts an error 30% off that of a long run, with a caveat and without."""
    simulation = Simulation(fit.cluster_space, fit.parameters, counts, 0)
    simulation.run(temperature, 1, 200)
    long_run = fit.thermal_average(simulation.container(temperature, 4000, 3), 'sro_Au_Cu_1')
    for n_sweeps, n_runs in ((100, 40), (300, 40), (1000, 20)):
        for _ in range(n_runs):
            result = fit.thermal_average(simulation.container(temperature, n_sweeps), 'sro_Au_Cu_1')
            is_within = abs(result.error / long_run.error - 1) <= 0.3
            yield {'sweeps': n_sweeps, 'caveat': bool(result.caveats), 'within': is_within}


def main():
    tables = []
    for key, fit, counts in fits(parse(__doc__).data):
        tables.append(pd.DataFrame(compare(key, fit, counts)))
        if key == ('Cu-Au', 631):
            short = pd.DataFrame(short_runs(fit, counts, HOT * central_temperature(key, fit, counts)))
            show('Short runs', short.groupby(['sweeps', 'caveat'])['within'].agg(['sum', 'count']).reset_index())
        show(f'{key[0]}, fitted to {key[1]} structures', tables[-1].iloc[:, 2:])
    table = pd.concat(tables).assign(within=lambda t: abs(t['ratio'] - 1) <= 0.3, caveat=lambda t: t['caveats'] != '')
    show('Errors within 30% of the spread', table.groupby('caveat')['within'].agg(['sum', 'count']).reset_index())


if __name__ == '__main__':
    main()
