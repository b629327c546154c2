"""Other ways to choose training structures. Each returns indices into the pool."""

import importlib.util
from functools import cache
from pathlib import Path

import numpy as np
from icet.input_output.logging_tools import set_log_config
from icet.tools.training_set_generation import structure_selection_annealing

ICET_STEPS = 10_000

set_log_config(level='ERROR')


def icet_annealing(cluster_space, structures, count, seed):
    np.random.seed(seed)
    return np.array(structure_selection_annealing(cluster_space, structures, count, ICET_STEPS)[0])


@cache
def smol_module():
    """smol's own selection file, loaded alone because the rest of smol needs pymatgen."""
    package = importlib.util.find_spec('smol')
    if package is None:
        raise SystemExit('This benchmark needs smol: pip install --no-deps smol==0.5.7')
    path = Path(package.origin).parent / 'cofe' / 'wrangling' / 'select.py'
    spec = importlib.util.spec_from_file_location('smol_select', path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def smol_gaussian(vectors, count, seed):
    np.random.seed(seed)
    return smol_module().gaussian_select(vectors, count)


def smallest_first(costs, rng):
    return np.lexsort([rng.random(len(costs)), costs])


def greedy(vectors, domain, costs, count=None, budget=np.inf, ridge=1e-4):
    """Add the row that lowers τ most per cost, again and again."""
    images, picked = vectors / ridge, []
    while len(picked) < (count or len(vectors)):
        denominators = 1 + np.sum(images * vectors, axis=1)
        gains = np.sum(images @ domain * images, axis=1) / denominators / np.maximum(costs, 1)
        gains[picked] = -np.inf
        gains[costs > budget - costs[picked].sum()] = -np.inf
        best = np.argmax(gains)
        if gains[best] == -np.inf:
            break
        picked.append(best)
        images = images - np.outer(images @ vectors[best], images[best]) / denominators[best]
    return np.array(picked)


def plain_exchange(vectors, domain, count):
    """From a greedy start, make the best of all swaps until none helps."""
    picked = greedy(vectors, domain, np.ones(len(vectors)), count)
    while True:
        images = vectors @ np.linalg.inv(vectors[picked].T @ vectors[picked])
        weighted = images @ domain
        d, f = np.sum(images * vectors, axis=1), np.sum(images * weighted, axis=1)
        d_both, f_both = images[picked] @ vectors.T, weighted[picked] @ images.T
        slack = 1 - d[picked, None]
        gains = (slack * f + 2 * d_both * f_both - (1 + d) * f[picked, None]) / ((1 + d) * slack + d_both**2)
        gains[:, picked] = 0
        leaving, entering = np.unravel_index(np.argmax(gains), gains.shape)
        if gains[leaving, entering] < 1e-10:
            return picked
        picked[leaving] = entering
