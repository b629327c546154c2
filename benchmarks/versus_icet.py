"""Held-out error on Ag-Pd: the default design, random picks and icet's selector."""

import numpy as np
from common import parse, rms, show
from datasets import load
from peer_picks import icet_picks

import ce_design as cd

arguments = parse(__doc__, splits=10)
data, rows = load('agpd', arguments.data), []
for count in (41, 82):
    errors = {'ce_design': [], 'random': [], 'icet': []}
    for seed in range(arguments.splits):
        pool, held_out = data.split(seed)
        design = cd.TrainingSetDesigner(data.cluster_space, data.pick(pool)).select(count, random_seed=seed)
        picks = (
            pool[design.indices],
            np.random.default_rng(seed).permutation(pool)[:count],
            icet_picks(data, seed, count),
        )
        for name, picked in zip(errors, picks):
            fit = cd.fit_cluster_expansion(data.cluster_space, data.pick(picked), data.values[picked])
            errors[name].append(1000 * rms(data.vectors[held_out] @ fit.parameters - data.values[held_out]))
    rows.append({'structures': count} | {name: np.median(values) for name, values in errors.items()})
show('Median held-out error, meV per site', rows)
