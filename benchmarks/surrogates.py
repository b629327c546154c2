"""The workflow figure with and without a surrogate, and what a useless or disguised surrogate does."""

import warnings

import numpy as np
import pandas as pd
from common import parse, rms, show
from datasets import OUTPUT, load
from peer_picks import kept_on_disk, own_picks
from peer_workflows import workflow_errors
from workflow import NINETY_PERCENT, savings, usable_multiples, with_mean

import ce_design as cd

SETS = ['cuagau', 'sicaln', 'agcunipd', 'zro', 'sige', 'agpd']
# The safety figures are taken with this many structures beyond those that the singlets use up.
SPARE = (8, 24)
KJ_PER_MOL = 96.485


def make_surrogate(data, seed, values):
    """The surrogate knows the pool only, so the held-out structures are new to it too."""
    pool = data.split(seed)[0]
    return cd.Surrogate(data.wide_space, data.pool[pool], values[pool])


def picks_with(surrogate, kind, data, seed, count):
    def choose(pool):
        designer = cd.TrainingSetDesigner(data.wide_space, data.pool[pool], surrogate=surrogate)
        return designer.select(count, random_seed=seed).indices

    return kept_on_disk(f'designs/surrogate/{kind}', data, seed, count, choose)


def judge(data, seed, picks, surrogate=None):
    """The held-out error of the exported model in meV per site, and the percentage inside its 90% intervals."""
    held_out = data.split(seed)[1]
    fit = cd.fit_cluster_expansion(data.wide_space, data.pool[picks], data.values[picks], surrogate=surrogate)
    mean, deviation = fit.predict(data.pool[held_out])
    misses = np.abs(mean - data.values[held_out])
    return {
        'error': 1000 * rms(misses),
        'inside': 100 * np.mean(misses < NINETY_PERCENT * deviation),
        'trust': np.nan if surrogate is None else fit.trust.probability,
    }


def measure_curve(data, surrogates, least_error):
    """Rows for each size and split. The curve ends once it has reached every peer's error, as no figure needs more."""
    rows = []
    for multiple in usable_multiples(data):
        count = round(multiple * data.rank)
        for seed, surrogate in enumerate(surrogates):
            if surrogate is None:
                picks = own_picks(data, seed, count, wide=True)
            else:
                picks = picks_with(surrogate, 'as given', data, seed, count)
            rows.append({'count': count, 'seed': seed} | judge(data, seed, picks, surrogate))
        if np.median([row['error'] for row in rows[-len(surrogates) :]]) <= least_error:
            break
    return pd.DataFrame(rows)


def measure_savings(data, values, n_splits):
    peers = workflow_errors(data, n_splits)
    surrogates = [make_surrogate(data, seed, values) for seed in range(n_splits)]
    row = {'set': data.name}
    for name, own in (('without', [None] * n_splits), ('with', surrogates)):
        results = measure_curve(data, own, np.min(list(peers.values())))
        results.to_csv(OUTPUT / f'surrogate-{data.name}-{name}.csv', index=False)
        curve = results.groupby('count').agg({'error': 'median', 'inside': 'mean', 'trust': 'median'}).reset_index()
        show(f'{data.name}, {name} the surrogate', curve)
        saved = savings(data, curve, peers)
        row |= {name: saved['icet with ARDR'], f'{name}, against the best': saved['the best workflow']}
    return row


def measure_safety(data, values, seed):
    """Each surrogate makes its own design. The fit with it is compared with the fit of the same picks without it."""
    noise = np.random.default_rng([seed, 2]).normal(size=len(values))
    plain = {spare: judge(data, seed, own_picks(data, seed, data.n_free + spare, wide=True)) for spare in SPARE}
    for kind, own in (('noise', noise), ('wrong sign and unit', -KJ_PER_MOL * values)):
        surrogate = make_surrogate(data, seed, own)
        for spare in SPARE:
            picks = picks_with(surrogate, kind, data, seed, data.n_free + spare)
            result = judge(data, seed, picks, surrogate)
            yield result | {
                'set': data.name,
                'surrogate': kind,
                'spare': spare,
                'ratio': result['error'] / judge(data, seed, picks)['error'],
                'ratio with the design': result['error'] / plain[spare]['error'],
            }


def show_safety(results):
    results.to_csv(OUTPUT / 'surrogate-safety.csv', index=False)
    table = results.groupby(['surrogate', 'spare', 'set'], sort=False).agg(
        median_ratio=('ratio', 'median'),
        worst_ratio=('ratio', 'max'),
        median_with_the_design=('ratio with the design', 'median'),
        inside=('inside', 'mean'),
        trust=('trust', 'median'),
    )
    show('Error over that without the surrogate, and percent inside the 90% interval', table.sort_index().reset_index())


def main():
    arguments = parse(__doc__, splits=10)
    warnings.simplefilter('ignore')
    sets = [(load(name, arguments.data), np.loadtxt(arguments.data / 'surrogate' / f'{name}.txt')) for name in SETS]
    table = pd.DataFrame(measure_savings(data, values, arguments.splits) for data, values in sets)
    show('Calculations saved', with_mean(table.set_index('set')))
    seeds = range(arguments.splits)
    show_safety(pd.DataFrame(row for seed in seeds for pair in sets for row in measure_safety(*pair, seed)))


if __name__ == '__main__':
    main()
