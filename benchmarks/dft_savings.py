"""How many calculations, and how much cost, each peer needs to reach the default design's held-out error."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from common import parse, rms, show
from datasets import EMT_SETS, OUTPUT, PUBLISHED, load
from joblib import Parallel, delayed
from peer_picks import PEERS, counts_for, peer_picks

import ce_design as cd

HEADLINE_MULTIPLES = (0.5, 1.0, 1.5)
RIDGE_ALPHAS = np.geomspace(1e-6, 10, 22)
OWN = ['ce_design', 'ce_design, no hedge', 'ce_design, rounds', 'ce_design, budget']


def bayesian(data, picked):
    return cd.fit_cluster_expansion(data.cluster_space, data.pick(picked), data.values[picked])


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
    'Bayesian': lambda data, picked: bayesian(data, picked).parameters,
    'ridge': ridge,
    'least squares': lambda data, picked: np.linalg.lstsq(data.vectors[picked], data.values[picked], rcond=1e-9)[0],
}


def own_picks(data, seed, variant):
    pool, counts = data.split(seed)[0], counts_for(data)
    candidates = data.pick(pool)
    designer = cd.TrainingSetDesigner(data.cluster_space, candidates)
    if variant == 'ce_design, budget':
        budgets = [np.sort(data.costs[pool])[:count].sum() for count in counts]
        return [pool[designer.select(budget=budget, random_seed=seed).indices] for budget in budgets]
    if variant != 'ce_design, rounds':
        return [pool[designer.select(n, hedge=variant == 'ce_design', random_seed=seed).indices] for n in counts]
    picks = [pool[designer.select(counts[0], random_seed=seed).indices]]
    for count in counts[1:]:
        known = {'prior': bayesian(data, picks[-1]).prior, 'base_structures': data.pick(picks[-1])}
        design = cd.TrainingSetDesigner(data.cluster_space, candidates, **known).select(
            count - len(picks[-1]), random_seed=seed
        )
        picks.append(np.concatenate([picks[-1], pool[design.indices]]))
    return picks


def measure(name, folder, n_splits):
    """One row per split, selector, size and fitter. Every curve ends with the whole pool."""
    warnings.simplefilter('ignore')
    data, rows = load(name, folder), []
    steps = {count: count / data.rank for count in counts_for(data)}
    headline = [round(multiple * data.rank) for multiple in HEADLINE_MULTIPLES]
    for seed in range(n_splits):
        pool, held_out = data.split(seed)
        for selector in OWN + PEERS:
            picks = own_picks(data, seed, selector) if selector in OWN else peer_picks(data, seed, selector)
            for step, picked in zip([*steps, np.inf], [*picks, pool]):
                point = name, selector, step, step in headline, len(picked), data.costs[picked].sum()
                for fitter, fit in FITTERS.items():
                    rows.append(
                        (*point, fitter, 1000 * rms(data.vectors[held_out] @ fit(data, picked) - data.values[held_out]))
                    )
    return pd.DataFrame(rows, columns=['set', 'selector', 'step', 'headline', 'count', 'cost', 'fitter', 'error'])


def needed(curve, axis, errors):
    """Where a curve first reaches these errors. It counts as reaching any with the whole pool."""
    reached = np.minimum.accumulate(np.log(curve['error'].to_numpy())) - 1e-9 * np.arange(len(curve))
    return np.exp(np.interp(-np.log(errors), -reached, np.log(curve[axis])))


def savings(curves, fitter, own, axis):
    """Per set and peer: what the peer needs over what we need, as a geometric mean over the three sizes."""
    table = {}
    for name, group in curves[curves['fitter'] == fitter].groupby('set', sort=False):
        ours = group[(group['selector'] == own) & group['headline']]
        table[name] = {
            peer: np.exp(np.mean(np.log(needed(group[group['selector'] == peer], axis, ours['error']) / ours[axis])))
            for peer in PEERS
        }
    table = pd.DataFrame(table).T
    means = {'all': table, 'published': table.loc[PUBLISHED]}
    table = pd.concat([table, pd.DataFrame({name: np.exp(np.log(part).mean()) for name, part in means.items()}).T])
    return table.round(2).rename_axis('set').reset_index()


def draw(curves, axis, names, path):
    figure, axes = plt.subplots(-(-len(names) // 3), 3, figsize=(11, 3.1 * -(-len(names) // 3)), layout='constrained')
    own = 'ce_design' if axis == 'count' else 'ce_design, budget'
    for name, ax in zip(names, axes.flat):
        group = curves[(curves['set'] == name) & (curves['fitter'] == 'Bayesian')]
        for selector in [*PEERS, own]:
            curve = group[group['selector'] == selector]
            style = {'color': 'k', 'marker': 'o', 'markersize': 4} if selector == own else {'linewidth': 1}
            ax.loglog(curve[axis], curve['error'], label=selector, **style)
        ax.set(
            title=name,
            xlabel='Calculations' if axis == 'count' else 'Cost (atoms³)',
            ylabel='Held-out error (meV per site)',
        )
        for own_axis in (ax.xaxis, ax.yaxis) if axis == 'count' else (ax.yaxis,):
            own_axis.set_major_locator(plt.LogLocator(subs=(1, 1.5, 2, 3, 5, 7) if own_axis is ax.yaxis else (1, 2, 5)))
            own_axis.set_major_formatter('{x:g}')
        ax.tick_params(which='minor', labelleft=False, labelbottom=False)
    figure.legend(*ax.get_legend_handles_labels(), loc='outside upper center', ncols=7, frameon=False)
    figure.savefig(path, dpi=90)


def main():
    arguments = parse(__doc__, splits=20)
    names = PUBLISHED + EMT_SETS
    for name in EMT_SETS:
        load(name, arguments.data)
    results = pd.concat(Parallel(n_jobs=-1)(delayed(measure)(name, arguments.data, arguments.splits) for name in names))
    results.to_csv(OUTPUT / 'dft_savings.csv', index=False)
    curves = results.groupby(['set', 'selector', 'fitter', 'step', 'headline'], sort=False).median().reset_index()
    for fitter in FITTERS:
        show(f'Calculations, one batch, {fitter} fit', savings(curves, fitter, 'ce_design', 'count'))
    for variant in OWN[1:3]:
        for fitter in ('Bayesian', 'least squares'):
            show(f'Calculations, {variant}, {fitter} fit', savings(curves, fitter, variant, 'count').tail(2))
    show('Cost, Bayesian fit', savings(curves, 'Bayesian', 'ce_design, budget', 'cost'))
    errors = curves[(curves['fitter'] == 'Bayesian') & (curves['headline'] | (curves['step'] == np.inf))]
    errors = errors[errors['selector'].isin(['ce_design', 'icet', 'random'])]
    show(
        'Median error in meV per site',
        errors.pivot(index=['set', 'step'], columns='selector', values='error').reset_index(),
    )
    draw(curves, 'count', names, OUTPUT / 'error_by_count.png')
    draw(curves, 'cost', names, OUTPUT / 'error_by_cost.png')
    draw(curves, 'count', ['agpd', 'pt111_o_no', 'limnof'], OUTPUT / 'headline.png')


if __name__ == '__main__':
    main()
