"""Whether each default of the wide fit still wins when a data set is left out of the tuning."""

from unittest.mock import patch

import numpy as np
import pandas as pd
from common import parse, rms, show
from datasets import PUBLISHED, load
from peer_picks import own_picks

import ce_design as cd
from ce_design.adapters import cutoffs
from ce_design.fitting import learning
from ce_design.linear_model.bayes import strays

MULTIPLES = (0.35, 0.75, 1.5)
DEFAULTS = {
    'neighbours': cutoffs.N_NEIGHBOURS,
    'parameters': None,
    'species': learning.SPECIES_SPREAD,
    'prior': cd.DecayPrior(),
    'learn': True,
    'even share': learning.EVEN_SHARE,
    'least spare': strays.LEAST_SPARE,
}
VARIANTS = {
    'defaults': {},
    'half the neighbours': {'neighbours': {order: count // 2 for order, count in cutoffs.N_NEIGHBOURS.items()}},
    '1,200 parameters, 1.5 times the neighbours': {'neighbours': {2: 525, 3: 135, 4: 80}, 'parameters': 1200},
    'no species covariances': {'species': 0.0},
    'no share blind to the species': {'even share': 0.0},
    'no smooth part': {'prior': cd.DecayPrior(smoothness=0)},
    'stray values at full weight': {'least spare': np.inf},
    'nothing learned': {'learn': False},
}


def mean_log_error(data, settings, n_splits):
    """Every variant fits the default designs, so that chance in the picks cancels."""
    with patch.object(cutoffs, 'N_NEIGHBOURS', settings['neighbours']):
        space = cutoffs.widen(data.cluster_space, settings['parameters'])
    vectors, errors = cd.get_cluster_vectors(space, data.pool), []
    for seed in range(n_splits):
        held_out = data.split(seed)[1]
        for multiple in MULTIPLES:
            picked = own_picks(data, seed, round(multiple * data.rank), wide=True)
            with (
                patch.object(learning, 'SPECIES_SPREAD', settings['species']),
                patch.object(learning, 'EVEN_SHARE', settings['even share']),
                patch.object(strays, 'LEAST_SPARE', settings['least spare']),
            ):
                options = {'prior': settings['prior'], 'learn_prior': settings['learn'], 'min_distance': {}}
                fit = cd.fit_cluster_expansion(space, data.pool[picked], data.values[picked], **options)
            errors.append(rms(vectors[held_out] @ fit.parameters - data.values[held_out]))
    return np.mean(np.log(errors))


def main():
    arguments, errors = parse(__doc__, splits=10), {}
    for name in PUBLISHED:
        data = load(name, arguments.data)
        errors[name] = {key: mean_log_error(data, DEFAULTS | own, arguments.splits) for key, own in VARIANTS.items()}
    changes = pd.DataFrame(errors)
    changes = (changes - changes.loc['defaults']).drop('defaults')
    summary = (100 * np.expm1(changes.assign(mean=changes.mean(axis=1)))).round(1)
    summary['folds that keep the default'] = sum(changes.drop(columns=name).mean(axis=1) > 0 for name in PUBLISHED)
    show('Change in the held-out error, in percent', summary.reset_index(names='variant'))


if __name__ == '__main__':
    main()
