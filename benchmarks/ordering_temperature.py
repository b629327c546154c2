"""How many more EMT calculations halve the error of the ordering temperature of CuAu, for each way to pick them."""

import numpy as np
import pandas as pd
from ase.build import bulk
from common import rms, show
from datasets import OUTPUT
from joblib import Memory
from monte_carlo import copper_gold, ordering_series, ordering_temperatures

import ce_design as cd

COMPOSITION = {'Au': 54, 'Cu': 54}
N_STARTS = 6
N_FIRST = 30
COUNTS = (0, 8, 16, 32, 64, 128, 256, 512)
# After so many more calculations, the aimed and the default refits are simulated anew.
SIMULATED_COUNT = 32
# The runs are kept, so delete this folder after a change to the fit.
remember = Memory(OUTPUT / 'ordering_runs', verbose=0).cache

STRUCTURES, ENERGIES = copper_gold()
SPACE = cd.propose_cluster_space(bulk('Cu', a=3.8), ['Au', 'Cu'])


def fit_to(indices):
    return cd.fit_cluster_expansion(SPACE, STRUCTURES[indices], ENERGIES[indices])


@remember
def series(indices, seed, sweeps_per_frame):
    model = fit_to(indices).compact(tolerance=0.25 / 2**seed)
    return ordering_series(model, COMPOSITION, seed, sweeps_per_frame)


def simulate(indices, sweeps_per_frame=3):
    """The ordering temperature of a fit. A refused series is run again, with a larger compact model."""
    return ordering_temperatures(fit_to(indices), lambda seed: series(indices, seed, sweeps_per_frame), 1)[0]


def first_batch(seed):
    """The default design from a random half of the structures, so that the starts differ."""
    half = np.random.default_rng(seed).permutation(len(STRUCTURES))[::2]
    return half[cd.TrainingSetDesigner(SPACE, STRUCTURES[half]).select(N_FIRST, effort=0.1, random_seed=seed).indices]


def pickers(first, result, seed):
    """For each strategy, a function from a count to that many more structures."""

    def design_for(domain):
        known = {'prior': fit_to(first).prior, 'base_structures': STRUCTURES[first]}
        designer = cd.TrainingSetDesigner(SPACE, STRUCTURES, domain=domain, **known)
        return lambda count: designer.select(count, effort=0.1, random_seed=seed).indices

    shuffled = np.random.default_rng([1, seed]).permutation(np.setdiff1d(range(len(STRUCTURES)), first))
    return {'aimed': design_for(result.domain), 'default': design_for(None), 'random': lambda count: shuffled[:count]}


def count_to_halve(errors):
    """Where a curve over COUNTS first falls to half its start, by interpolation on logarithmic axes."""
    errors = np.asarray(errors)
    below = np.flatnonzero(errors <= errors[0] / 2)
    if not len(below):
        return np.inf
    pair = [below[0], below[0] - 1]
    totals = N_FIRST + np.array(COUNTS)[pair]
    return np.exp(np.interp(np.log(errors[0] / 2), np.log(errors[pair]), np.log(totals))) - N_FIRST


def first_order_errors(fit, first_result, reference, true_parameters):
    """What a refit claims along the first batch's gradient and along the true one, and its true error."""
    return {
        'first gradient': np.sqrt(first_result.gradient @ fit.covariance @ first_result.gradient),
        'true gradient': np.sqrt(reference.gradient @ fit.covariance @ reference.gradient),
        'true error': reference.gradient @ (fit.parameters - true_parameters),
    }


def main():
    everything = np.arange(len(STRUCTURES))
    reference = simulate(everything, 6)
    true_parameters = fit_to(everything).parameters
    print(reference)
    curves, to_simulate = [], []
    for seed in range(N_STARTS):
        first = first_batch(seed)
        result = simulate(first)
        print(f'Start {seed}: {result.value:.0f} ± {result.error:.0f} K, with {len(result.caveats)} caveats')
        to_simulate.append({'first batch': first})
        for strategy, pick in pickers(first, result, seed).items():
            for count in COUNTS:
                indices = np.concatenate([first, pick(count)]) if count else first
                errors = first_order_errors(fit_to(indices), result, reference, true_parameters)
                curves.append({'strategy': strategy, 'count': count, **errors})
                if count == SIMULATED_COUNT and strategy != 'random':
                    to_simulate[-1][strategy] = indices
    table = pd.DataFrame(curves).groupby(['strategy', 'count']).agg(rms)
    show('RMS errors in K over the starts, to first order', table.reset_index())
    show('Calculations that halve them', table.groupby('strategy').agg(count_to_halve).reset_index())

    rows = []
    for seed, training_sets in enumerate(to_simulate):
        try:
            results = {strategy: simulate(indices) for strategy, indices in training_sets.items()}
        except RuntimeError as error:
            print(f'Start {seed} is left out. {error}')
            continue
        for strategy, result in results.items():
            rows.append({'strategy': strategy, 'claimed': result.error, 'true': result.value - reference.value})
    table = pd.DataFrame(rows).groupby('strategy').agg(rms)
    show(f'RMS errors in K from new runs, after {SIMULATED_COUNT} more calculations', table.reset_index())


if __name__ == '__main__':
    main()
