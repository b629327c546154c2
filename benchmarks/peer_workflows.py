"""The held-out errors of the usual workflows: a selector, cutoffs and one of trainstation's fitters."""

import json

import numpy as np
import trainstation
from common import rms
from datasets import OUTPUT
from peer_picks import picks_of
from sklearn.model_selection import KFold

import ce_design as cd
from ce_design.adapters.cluster_spaces import with_cutoffs

# The sizes of the training sets, as multiples of the rank at the stated cutoffs.
WORKFLOW_MULTIPLES = (1.0, 1.5, 2.5)
REFERENCE = 'icet, ardr'
CROSS_VALIDATED = 'icet, ardr, cutoffs by cross-validation'


def train(vectors, values, method):
    # trainstation scales each column to unit variance, which would blow up one that holds only rounding noise.
    return trainstation.fit(vectors.round(12), values, method, check_condition=False)['parameters']


def cutoff_ladder(data):
    """The vectors in four spaces around the stated one, which a user might compare."""
    stated = np.array(data.cluster_space.cutoffs)
    ladder = [stated[:1], 0.75 * stated, stated, 1.15 * stated]
    spaces = [with_cutoffs(data.cluster_space, cutoffs.tolist()) for cutoffs in ladder]
    by_size = {len(space): space for space in spaces}
    return [cd.get_cluster_vectors(space, data.pool) for space in by_size.values()]


def cross_validation_error(vectors, values):
    folds = KFold(5, shuffle=True, random_state=0).split(values)
    residuals = [vectors[out] @ train(vectors[kept], values[kept], 'ardr') - values[out] for kept, out in folds]
    return rms(np.concatenate(residuals))


def measure_workflows(data, seed, ladder):
    held_out, errors = data.split(seed)[1], {}

    def record(workflow, vectors, picked, method):
        predicted = vectors[held_out] @ train(vectors[picked], data.values[picked], method)
        errors.setdefault(workflow, []).append(1000 * rms(predicted - data.values[held_out]))

    for multiple in WORKFLOW_MULTIPLES:
        count = round(multiple * data.rank)
        for selector in ('icet', 'random', 'smallest first'):
            for method in ('ardr', 'bayesian-ridge'):
                record(f'{selector}, {method}', data.vectors, picks_of(selector, data, seed, count), method)
        picked = picks_of('icet', data, seed, count)
        best = min(ladder, key=lambda vectors: cross_validation_error(vectors[picked], data.values[picked]))
        record(CROSS_VALIDATED, best, picked, 'ardr')
    return errors


def workflow_errors(data, n_splits):
    """For each workflow, the median error in meV per site at each multiple. Each split is kept on disk."""
    paths = [OUTPUT / 'workflows' / f'{data.name}-{seed}.json' for seed in range(n_splits)]
    missing = [seed for seed, path in enumerate(paths) if not path.exists()]
    ladder = cutoff_ladder(data) if missing else []
    for seed in missing:
        paths[seed].parent.mkdir(parents=True, exist_ok=True)
        paths[seed].write_text(json.dumps(measure_workflows(data, seed, ladder)))
    splits = [json.loads(path.read_text()) for path in paths]
    return {workflow: np.median([errors[workflow] for errors in splits], axis=0) for workflow in splits[0]}
