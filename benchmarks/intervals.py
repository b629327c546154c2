"""Error bars where they are hardest: on random picks, from small cells to large ones, and on an EMT quinary."""

import numpy as np
from ase.build import bulk
from common import parse, rms, show
from datasets import PUBLISHED, load, relaxed_energy
from icet import ClusterSpace
from workflow import NINETY_PERCENT

import ce_design as cd

METALS = ['Ag', 'Au', 'Cu', 'Pd', 'Pt']


def percent_inside(data, picked, unseen):
    mean, deviation = data.fit(picked, wide=True).predict(data.pool[unseen])
    return 100 * np.mean(np.abs(mean - data.values[unseen]) < NINETY_PERCENT * deviation)


def small_and_large(data):
    """The structures with cells below the median size, and the others. Where all are of one size, none is small."""
    sizes = data.pool.n_sites
    is_small = sizes < np.median(sizes)
    return np.flatnonzero(is_small), np.flatnonzero(~is_small)


def published(data, n_splits):
    shares = {}
    small, large = small_and_large(data)
    for seed in range(n_splits):
        pool, held_out = data.split(seed)
        rng = np.random.default_rng(seed)
        for label, count in (('half the rank', round(data.rank / 2)), ('the rank', data.rank)):
            shares.setdefault(f'random, {label}', []).append(
                percent_inside(data, rng.permutation(pool)[:count], held_out)
            )
            if len(small):
                inside = percent_inside(data, rng.permutation(small)[:count], large)
                shares.setdefault(f'small to large, {label}', []).append(inside)
    return {'set': data.name} | {label: round(np.mean(values), 1) for label, values in shares.items()}


def quinary(n_designs=3):
    """40 generated cells of 32 atoms predict 30 random cells of 125, all relaxed."""
    parent = bulk('Pd', a=3.9)
    narrow = ClusterSpace(parent, [5.6, 2.9], METALS)
    unseen = cd.sample_candidates(narrow, 30, parent.repeat(5), random_seed=0)
    truth = np.array([relaxed_energy(structure) for structure in unseen])
    for seed in range(n_designs):
        design = cd.TrainingSetDesigner(narrow).generate(40, bulk('Pd', a=3.9, cubic=True).repeat(2), random_seed=seed)
        energies = [relaxed_energy(structure) for structure in design.structures]
        for space in (narrow, cd.propose_cluster_space(parent, METALS)):
            mean, deviation = cd.fit_cluster_expansion(space, design.structures, energies).predict(unseen)
            claimed, error = 1000 * rms(deviation), 1000 * rms(mean - truth)
            yield {
                'design': seed,
                'parameters': len(space),
                'claimed': claimed,
                'error': error,
                'ratio': claimed / error,
            }


if __name__ == '__main__':
    arguments = parse(__doc__, splits=30)
    rows = [published(load(name, arguments.data), arguments.splits) for name in PUBLISHED]
    show('Unseen values inside the 90% interval, in percent', rows)
    show('EMT quinary, in meV per site', list(quinary()))
