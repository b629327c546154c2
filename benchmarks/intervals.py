"""The share of held-out values inside the 90% intervals of a fit."""

import numpy as np
from common import parse, show
from datasets import PUBLISHED, load

import ce_design as cd

arguments, rows = parse(__doc__, splits=20), []
for name in PUBLISHED:
    data, shares = load(name, arguments.data), {}
    for seed in range(arguments.splits):
        pool, held_out = data.split(seed)
        designer = cd.TrainingSetDesigner(data.cluster_space, data.pick(pool))
        sets = {
            'whole pool': pool,
            'random, rank': np.random.default_rng(seed).permutation(pool)[: data.rank],
            **{
                f'design, {m:g} rank': pool[designer.select(round(m * data.rank), random_seed=seed).indices]
                for m in (0.5, 1, 1.5)
            },
        }
        for label, picked in sets.items():
            fit = cd.fit_cluster_expansion(data.cluster_space, data.pick(picked), data.values[picked])
            mean, deviation = fit.predict(data.pick(held_out))
            shares.setdefault(label, []).append(100 * np.mean(np.abs(mean - data.values[held_out]) < 1.645 * deviation))
    rows.append({'set': name} | {label: round(np.mean(values), 1) for label, values in shares.items()})
show('Held-out values inside the 90% interval, in percent', rows)
