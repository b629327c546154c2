"""Selection alone: what each peer needs to reach our held-out error, at the same cutoffs and with the same fitter."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import parse, rms, show
from datasets import OUTPUT, PUBLISHED, load
from peer_picks import PEERS, counts_for, own_picks, picks_of
from workflow_curves import geometric_mean, label_axes, needed

import ce_design as cd

# The sizes of our training sets, as multiples of the rank.
HEADLINE_MULTIPLES = (0.5, 1.0, 1.5)
RIDGE_ALPHAS = np.geomspace(1e-6, 10, 22)


def ridge(data, picked):
    """Ridge regression with a free intercept, and its strength from the leave-one-out error."""
    vectors, values = data.vectors[picked], data.values[picked]
    left, sizes, right = np.linalg.svd(vectors - vectors.mean(axis=0), full_matrices=False)
    projected, centred = left.T @ (values - values.mean()), values - values.mean()
    kept = sizes**2 / (sizes**2 + RIDGE_ALPHAS[:, None])
    residuals = (centred - (kept * projected) @ left.T) / np.maximum(1 - 1 / len(picked) - kept @ left.T**2, 1e-12)
    alpha = RIDGE_ALPHAS[np.argmin(np.sum(residuals**2, axis=1))]
    parameters = sizes / (sizes**2 + alpha) * projected @ right
    parameters[0] = values.mean() - vectors.mean(axis=0) @ parameters
    return parameters


FITTERS = {
    'Bayesian': lambda data, picked: data.fit(picked).parameters,
    'ridge': ridge,
    'least squares': lambda data, picked: np.linalg.lstsq(data.vectors[picked], data.values[picked], rcond=1e-9)[0],
}


def in_rounds(data, seed, counts):
    """A round at each count, with the prior learned so far."""
    pool = data.split(seed)[0]
    picks = [own_picks(data, seed, counts[0])]
    for count in counts[1:]:
        known = {'prior': data.fit(picks[-1]).prior, 'base_structures': data.pool[picks[-1]]}
        designer = cd.TrainingSetDesigner(data.cluster_space, data.pool[pool], **known)
        design = designer.select(count - len(picks[-1]), random_seed=seed)
        picks.append(np.concatenate([picks[-1], pool[design.indices]]))
    return picks


def all_picks(data, seed):
    """For each selector, its training sets in growing size."""
    pool = data.split(seed)[0]
    counts = [round(multiple * data.rank) for multiple in HEADLINE_MULTIPLES]
    budgets = [np.sort(data.costs[pool])[:count].sum() for count in counts]
    designer = cd.TrainingSetDesigner(data.cluster_space, data.pool[pool])
    return {
        'ce_design': [own_picks(data, seed, count) for count in counts],
        'no hedge': [pool[designer.select(count, hedge=False, random_seed=seed).indices] for count in counts],
        'rounds': in_rounds(data, seed, counts),
        'budget': [pool[designer.select(budget=budget, random_seed=seed).indices] for budget in budgets],
        'whole pool': [pool],
    } | {peer: [picks_of(peer, data, seed, count) for count in counts_for(data)] for peer in PEERS}


def measure(data, seed):
    held_out = data.split(seed)[1]
    for selector, picks in all_picks(data, seed).items():
        for step, picked in enumerate(picks):
            for fitter, fit in FITTERS.items():
                error = 1000 * rms(data.vectors[held_out] @ fit(data, picked) - data.values[held_out])
                yield data.name, selector, fitter, step, len(picked), data.costs[picked].sum(), error


def peer_curve(group, peer):
    """A peer's curve ends with the whole pool, with which it counts as reaching any error."""
    return pd.concat([group[group['selector'] == peer], group[group['selector'] == 'whole pool']])


def savings(curves, fitter='Bayesian', own='ce_design', axis='count'):
    """Per set and peer: what the peer needs over what we need, as a geometric mean over our three sizes."""
    rows = {}
    for name, group in curves[curves['fitter'] == fitter].groupby('set', sort=False):
        ours = group[group['selector'] == own]
        rows[name] = {}
        for peer in PEERS:
            curve = peer_curve(group, peer)
            rows[name][peer] = geometric_mean(needed(curve[axis], curve['error'], ours['error']) / ours[axis])
    table = pd.DataFrame(rows).T
    table.loc['all'] = table.apply(geometric_mean)
    return table.round(2)


def draw(curves, axis, own, path):
    figure, axes = plt.subplots(3, 3, figsize=(11, 9.3), layout='constrained')
    for (name, group), ax in zip(curves[curves['fitter'] == 'Bayesian'].groupby('set', sort=False), axes.flat):
        for peer in PEERS:
            curve = peer_curve(group, peer)
            ax.loglog(curve[axis], curve['error'], label=peer, linewidth=1)
        ours = group[group['selector'] == own]
        ax.loglog(ours[axis], ours['error'], 'ko-', markersize=4, label='ce_design')
        label_axes(ax, name, 'Calculations' if axis == 'count' else 'Cost (atoms³)')
    figure.legend(*ax.get_legend_handles_labels(), loc='outside upper center', ncols=7, frameon=False)
    figure.savefig(path, dpi=90)


def main():
    arguments = parse(__doc__, splits=10)
    warnings.simplefilter('ignore')
    sets = [load(name, arguments.data) for name in PUBLISHED]
    rows = [row for data in sets for seed in range(arguments.splits) for row in measure(data, seed)]
    results = pd.DataFrame(rows, columns=['set', 'selector', 'fitter', 'step', 'count', 'cost', 'error'])
    results.to_csv(OUTPUT / 'dft_savings.csv', index=False)
    curves = results.groupby(['set', 'selector', 'fitter', 'step'], sort=False).median().reset_index()

    show('Calculations, one batch, Bayesian fit', savings(curves).reset_index(names='set'))
    modes = {
        'ridge': savings(curves, 'ridge'),
        'least squares': savings(curves, 'least squares'),
        'no hedge': savings(curves, own='no hedge'),
        'no hedge, least squares': savings(curves, 'least squares', 'no hedge'),
        'rounds': savings(curves, own='rounds'),
        'cost': savings(curves, own='budget', axis='cost'),
    }
    means = pd.DataFrame({mode: table.loc['all'] for mode, table in modes.items()}).T
    show('Other fitters and modes', means.reset_index(names='mode'))
    errors = curves[(curves['fitter'] == 'Bayesian') & curves['selector'].isin(['ce_design', 'whole pool'])]
    errors = errors.pivot(index='set', columns=['selector', 'step'], values='error')
    show('Median error in meV per site', errors.reset_index())
    draw(curves, 'count', 'ce_design', OUTPUT / 'error_by_count.png')
    draw(curves, 'cost', 'budget', OUTPUT / 'error_by_cost.png')


if __name__ == '__main__':
    main()
