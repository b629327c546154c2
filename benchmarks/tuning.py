"""Whether each default still wins when a data set is left out of the tuning."""

import numpy as np
import pandas as pd
from common import parse, rms, show
from datasets import EMT_SETS, PUBLISHED, load
from dft_savings import FITTERS, HEADLINE_MULTIPLES
from joblib import Parallel, delayed

import ce_design as cd
from ce_design.search import hedge

DEFAULTS = {'noise power': hedge.NOISE_POWER, 'share': hedge.LEAST_SQUARES_SHARE, 'prior': cd.DecayPrior()}
VARIANTS = {
    'defaults': {},
    'noise power 0': {'noise power': 0.0},
    'noise power 1': {'noise power': 1.0},
    'least-squares share 0': {'share': 0.0},
    'prior 20, 0.4, 3': {'prior': cd.DecayPrior(20, order_decay=0.4, radial_decay=3)},
    'prior 3 times narrower': {'prior': cd.DecayPrior(cd.DecayPrior().strength / 3)},
    'prior 3 times wider': {'prior': cd.DecayPrior(cd.DecayPrior().strength * 3)},
}


def measure(name, folder, n_splits):
    data, rows = load(name, folder), []
    for variant, changes in VARIANTS.items():
        settings = DEFAULTS | changes
        hedge.NOISE_POWER, hedge.LEAST_SQUARES_SHARE = settings['noise power'], settings['share']
        for seed in range(n_splits):
            pool, held_out = data.split(seed)
            designer = cd.TrainingSetDesigner(data.cluster_space, data.pick(pool), prior=settings['prior'])
            for multiple in HEADLINE_MULTIPLES:
                picked = pool[designer.select(round(multiple * data.rank), effort=0.2, random_seed=seed).indices]
                for fitter in ('Bayesian', 'least squares')[: 1 + (multiple >= 1)]:
                    error = rms(data.vectors[held_out] @ FITTERS[fitter](data, picked) - data.values[held_out])
                    rows.append((name, variant, fitter, np.log(error)))
    return pd.DataFrame(rows, columns=['set', 'variant', 'fitter', 'error'])


if __name__ == '__main__':
    arguments = parse(__doc__, splits=20)
    jobs = (delayed(measure)(name, arguments.data, arguments.splits) for name in PUBLISHED + EMT_SETS)
    for fitter, results in pd.concat(Parallel(n_jobs=-1)(jobs)).groupby('fitter'):
        table = results.pivot_table('error', 'variant', 'set', sort=False)
        table -= table.loc['defaults']
        wins = sum(table.drop(columns=name).mean(axis=1) > 0 for name in table)
        summary = (100 * np.expm1(table.assign(mean=table.mean(axis=1)))).round(1)
        summary['folds that keep the default'] = wins
        show(f'{fitter}: change in the held-out error, in percent', summary.iloc[1:].reset_index())
