"""The search beside its peers: quality, speed, budgets and large pools."""

import tracemalloc

import numpy as np
import peers
from ase.build import bulk
from common import show, timed
from icet import ClusterSpace

import ce_design as cd

# Species, cutoffs, largest cell, picks; then the τ of R's od_KL after 30 s, and the best τ known before.
CASES = {
    'binary': (['Ag', 'Pd'], [9, 6, 5], 10, 60, 0.3726, 0.3683),
    'ternary': (['Ag', 'Au', 'Pd'], [8, 5, 4.2], 7, 160, 0.3507, 0.3424),
}
N_SEEDS = 10


def tau_of(vectors, domain):
    return (
        np.sum(np.linalg.inv(vectors.T @ vectors) * domain) if np.linalg.matrix_rank(vectors) == len(domain) else np.inf
    )


def race(name):
    species, cutoffs, max_size, count, od_kl, best_known = CASES[name]
    cs = ClusterSpace(bulk('Ag', a=4.0), cutoffs, species)
    structures = list(cd.enumerate_candidates(cs, max_size))
    vectors = cd.get_cluster_vectors(cs, structures)
    domain = vectors.T @ vectors / len(vectors)
    cd.TrainingSetDesigner(cs, structures).select(count)
    rows = [{'method': 'od_KL, quoted', 'tau': od_kl}, {'method': 'best known, quoted', 'tau': best_known}]

    def add(method, pick, n_seeds):
        runs = [timed(lambda seed=seed: pick(seed)) for seed in range(n_seeds)]
        taus = [tau_of(vectors[picked], domain) for picked, _ in runs]
        rows.append(
            {
                'method': method,
                'tau': np.median(taus),
                'worst tau': max(taus),
                'seconds': np.median([t for _, t in runs]),
            }
        )

    def rows_with(**options):
        return lambda seed: cd.select_rows(vectors, count, domain=domain, random_seed=seed, **options).indices

    add('plain exchange', lambda _: peers.plain_exchange(vectors, domain, count), 3)
    add('select_rows, effort=0.05', rows_with(effort=0.05), N_SEEDS)
    add('select_rows', rows_with(), N_SEEDS)
    add('select_rows, time_limit=10', rows_with(time_limit=10), 1)
    add('icet, from Atoms', lambda seed: peers.icet_annealing(cs, structures, count, seed), 3)
    for label, options in (('defaults', {}), ('prior=None', {'prior': None})):
        add(
            f'designer, from Atoms, {label}',
            lambda seed, options=options: (
                cd.TrainingSetDesigner(cs, structures, **options).select(count, random_seed=seed).indices
            ),
            N_SEEDS,
        )
    rows.append({'method': 'lower bound', 'tau': cd.select_rows(vectors, count, domain=domain).lower_bound})
    show(f'{name}: least-squares τ of {count} picks from {len(vectors)} candidates with {len(cs)} parameters', rows)

    costs, rows = np.array([cd.cubic_cost(s) for s in structures]), []
    order = peers.smallest_first(costs, np.random.default_rng(0))
    for budget in count * np.array([75, 150, 300]):
        found = cd.select_rows(vectors, domain=domain, budget=budget, cost=costs, random_seed=0)
        smallest = order[np.cumsum(costs[order]) <= budget]
        greedy = peers.greedy(vectors, domain, costs, budget=budget)
        taus = {'smallest first': tau_of(vectors[smallest], domain), 'greedy per cost': tau_of(vectors[greedy], domain)}
        rows.append({'budget': budget, 'ce_design': found.tau, 'lower bound': found.lower_bound, **taus})
    show(f'{name}: τ under a budget', rows)


def large_pools():
    rng, rows = np.random.default_rng(0), []
    mixing = rng.normal(size=(200, 200))
    for length in (100_000, 300_000, 1_000_000):
        pool = rng.normal(size=(length, 200)) @ mixing
        pool *= rng.uniform(0.5, 1.5, (length, 1))
        domain = pool.T @ pool / length
        _, product = timed(lambda pool=pool: len(pool @ mixing), 3)
        tracemalloc.start()
        found, seconds = timed(lambda pool=pool, domain=domain: cd.select_rows(pool, 400, domain=domain, random_seed=0))
        extra = tracemalloc.get_traced_memory()[1] / pool.nbytes
        tracemalloc.stop()
        rows.append(
            {
                'rows': length,
                'seconds': seconds,
                'products': seconds / product,
                'extra memory / pool': extra,
                'efficiency': found.efficiency,
            }
        )
    show('400 picks from large pools of 200 parameters', rows)


if __name__ == '__main__':
    for case in CASES:
        race(case)
    large_pools()
