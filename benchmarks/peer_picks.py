"""What each selector picks from a split of a data set. The slow ones keep their picks on disk."""

import json

import numpy as np
import peers
from datasets import OUTPUT

import ce_design as cd

# Training-set sizes, as multiples of the rank.
MULTIPLES = [0.35, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 4.5]
PEERS = ['icet', 'smol', 'random', 'smallest first', 'greedy', 'greedy per cost']


def counts_for(data):
    """The sizes at which curves are measured: those that every split's pool can supply with a choice."""
    return [count for multiple in MULTIPLES if (count := round(multiple * data.rank)) < 0.62 * len(data.values)]


def kept_on_disk(folder, data, seed, count, choose):
    """Indices into the data set, from a function that chooses among the pool's."""
    path = OUTPUT / folder / f'{data.name}-{seed}-{count}.json'
    if not path.exists():
        pool = data.split(seed)[0]
        picked = pool[choose(pool)]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(picked.tolist()))
    return np.array(json.loads(path.read_text()))


def icet_picks(data, seed, count):
    def choose(pool):
        return peers.icet_annealing(data.cluster_space, data.pick(pool), count, seed)

    return kept_on_disk('icet', data, seed, count, choose)


def own_picks(data, seed, count, wide=False):
    """The default design, in the proposed space or at the stated cutoffs."""

    def choose(pool):
        designer = cd.TrainingSetDesigner(data.wide_space if wide else data.cluster_space, data.pool[pool])
        return designer.select(count, random_seed=seed).indices

    return kept_on_disk('designs/wide' if wide else 'designs/stated', data, seed, count, choose)


def picks_of(peer, data, seed, count):
    """Indices into the data set."""
    pool, rng = data.split(seed)[0], np.random.default_rng([seed, 1])
    if peer == 'icet':
        return icet_picks(data, seed, count)
    if peer == 'smol':
        return pool[peers.smol_gaussian(data.vectors[pool], count, seed)]
    if peer == 'random':
        return rng.permutation(pool)[:count]
    if peer == 'smallest first':
        return pool[peers.smallest_first(data.costs[pool], rng)[:count]]
    costs = data.costs[pool] if peer == 'greedy per cost' else np.ones(len(pool))
    return pool[peers.greedy(data.vectors[pool], np.eye(data.vectors.shape[1]), costs, count)]
