"""The whole workflow with no cutoffs given: calculations saved, error bars, and the compact model."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import parse, rms, show
from datasets import OUTPUT, PUBLISHED, load
from peer_picks import own_picks
from peer_workflows import REFERENCE, WORKFLOW_MULTIPLES, workflow_errors
from workflow_curves import geometric_mean, label_axes, needed

import ce_design as cd

# The sizes of our training sets, as multiples of the rank at the stated cutoffs.
MULTIPLES = (0.06, 0.09, 0.125, 0.175, 0.25, 0.35, 0.5, 0.75, 1.0, 1.5)
# The sizes at which the stated cutoffs, the error bars and the compact model are measured too.
DETAILED = (0.5, 1.0, 1.5)
# A 90% interval reaches this many standard deviations.
NINETY_PERCENT = 1.645


def usable_multiples(data):
    """Those that leave two structures beyond the singlets, which a fit needs to learn anything."""
    return [multiple for multiple in MULTIPLES if round(multiple * data.rank) >= data.n_free + 2]


def count_terms(model):
    return sum(row['multiplicity'] for row in model.get_cluster_space_copy().as_list[1:])


def measure(data, seed, multiple):
    """Design and fit one training set, and judge the fit on the held-out structures."""
    count, held_out = round(multiple * data.rank), data.split(seed)[1]
    unseen, truth = data.pool[held_out], data.values[held_out]
    fit = data.fit(own_picks(data, seed, count, wide=True), wide=True)
    mean, deviation = fit.predict(unseen)
    row = {'set': data.name, 'multiple': multiple, 'count': count, 'error': 1000 * rms(mean - truth)}
    if multiple not in DETAILED:
        return row
    stated_mean, stated_deviation = data.fit(own_picks(data, seed, count)).predict(unseen)
    compact = fit.compact()
    compact_mean = cd.get_cluster_vectors(compact.get_cluster_space_copy(), unseen) @ compact.parameters
    return row | {
        'stated': 1000 * rms(stated_mean - truth),
        'inside': 100 * np.mean(np.abs(mean - truth) < NINETY_PERCENT * deviation),
        'stated inside': 100 * np.mean(np.abs(stated_mean - truth) < NINETY_PERCENT * stated_deviation),
        'compact error ratio': rms(compact_mean - truth) / rms(mean - truth),
        'compact parameters': len(compact),
        'fewer terms': count_terms(fit.cluster_expansion) / count_terms(compact),
    }


def peer_counts(data):
    return np.array([round(multiple * data.rank) for multiple in WORKFLOW_MULTIPLES])


def savings(data, curve, peers):
    """The peers' counts over those at which our curve first reaches their errors."""
    targets = {'icet with ARDR': peers[REFERENCE], 'the best workflow': np.min(list(peers.values()), axis=0)}
    row = {'set': data.name, 'parameters': len(data.wide_space)}
    for name, errors in targets.items():
        ratios = peer_counts(data) / needed(curve['count'], curve['error'], errors)
        # An error that our curve never reaches counts as needing the whole pool.
        ratios = np.where(errors < curve['error'].min(), peer_counts(data) / len(data.split(0)[0]), ratios)
        row[name] = geometric_mean(ratios)
    return row


def draw(sets, curves, peers, path):
    n_rows = -(-len(sets) // 3)
    figure, axes = plt.subplots(n_rows, 3, figsize=(11, 3.1 * n_rows + 0.3), layout='constrained')
    for data, ax in zip(sets, axes.flat):
        curve, errors = curves[curves['set'] == data.name], peers[data.name]
        ax.loglog(curve['count'], curve['error'], 'ko-', markersize=4, label='ce_design, no cutoffs given')
        ax.loglog(peer_counts(data), errors[REFERENCE], 's-', label="icet's selector with ARDR")
        ax.loglog(peer_counts(data), np.min(list(errors.values()), axis=0), '^--', label='Best of seven workflows')
        label_axes(ax, data.name)
    figure.legend(*ax.get_legend_handles_labels(), loc='outside upper center', ncols=3, frameon=False)
    figure.savefig(path, dpi=90)


def with_mean(table):
    return pd.concat([table, table.apply(geometric_mean).to_frame('all').T]).rename_axis('set').reset_index()


def main():
    arguments = parse(__doc__, splits=10)
    warnings.simplefilter('ignore')
    sets = [load(name, arguments.data) for name in PUBLISHED]
    peers = {data.name: workflow_errors(data, arguments.splits) for data in sets}
    seeds = range(arguments.splits)
    results = pd.DataFrame(measure(data, seed, m) for seed in seeds for data in sets for m in usable_multiples(data))
    results.to_csv(OUTPUT / 'workflow.csv', index=False)

    curves = results.groupby(['set', 'multiple'], sort=False).median().reset_index()
    table = pd.DataFrame(savings(data, curves[curves['set'] == data.name], peers[data.name]) for data in sets)
    show('Calculations saved', with_mean(table.set_index('set')))

    detailed = results[results['multiple'].isin(DETAILED)]
    medians = detailed.groupby(['set', 'multiple'], sort=False).median()
    show('Median error in meV per site', medians[['error', 'stated']].unstack().reset_index())
    show('Error over that at the stated cutoffs', with_mean((medians['error'] / medians['stated']).unstack()))
    inside = detailed.groupby(['set', 'multiple'], sort=False)[['inside', 'stated inside']].mean()
    show('Held-out values inside the 90% interval, in percent', inside.unstack().round(1).reset_index())
    compact = detailed.groupby('set', sort=False)[['compact parameters', 'fewer terms', 'compact error ratio']]
    show('The compact model', with_mean(compact.agg(geometric_mean)))
    draw(sets, curves, peers, OUTPUT / 'workflow.png')
    draw([data for data in sets if data.name in ('agpd', 'cuagau', 'limnof')], curves, peers, OUTPUT / 'headline.png')


if __name__ == '__main__':
    main()
