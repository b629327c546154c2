"""What each peer picks from a split of a data set. icet's picks are slow, so they are kept on disk."""

import json

import numpy as np
import peers
from datasets import OUTPUT

# Training-set sizes, as multiples of the rank.
MULTIPLES = [0.35, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0, 4.5]
PEERS = ['icet', 'smol', 'random', 'smallest first', 'greedy', 'greedy per cost']


def counts_for(data):
    """The sizes at which curves are measured: those that every split's pool can supply with a choice."""
    return [count for multiple in MULTIPLES if (count := round(multiple * data.rank)) < 0.62 * len(data.values)]


def icet_picks(data, seed, count):
    path = OUTPUT / 'icet' / f'{data.name}-{seed}-{count}.json'
    if not path.exists():
        pool = data.split(seed)[0]
        picked = pool[peers.icet_annealing(data.cluster_space, data.pick(pool), count, seed)]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(picked.tolist()))
    return np.array(json.loads(path.read_text()))


def peer_picks(data, seed, peer):
    """One array of indices into the data set for each count."""
    pool, counts, rng = data.split(seed)[0], counts_for(data), np.random.default_rng([seed, 1])
    if peer == 'icet':
        return [icet_picks(data, seed, count) for count in counts]
    if peer == 'smol':
        return [pool[peers.smol_gaussian(data.vectors[pool], count, seed)] for count in counts]
    if peer == 'random':
        order = rng.permutation(len(pool))
    elif peer == 'smallest first':
        order = peers.smallest_first(data.costs[pool], rng)
    else:
        costs = data.costs[pool] if peer == 'greedy per cost' else np.ones(len(pool))
        order = peers.greedy(data.vectors[pool], np.eye(data.vectors.shape[1]), costs, counts[-1])
    return [pool[order[:count]] for count in counts]
