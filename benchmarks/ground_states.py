"""The calculations that it takes to find a hull within 1 meV per site."""

import numpy as np
import peers
from common import parse, show
from datasets import load

import ce_design as cd
from ce_design.compositions.hull import HullFinder, overall_fractions

SETS = ['agpd', 'cuagau', 'zro']
STRATEGIES = ['random', 'smallest_first', 'atat', 'lowest_predicted', 'ce_design']
TOLERANCE = 1e-3
FIRST_BATCH = 10
BATCH = 3


class Search:
    """Reveals a value only when its structure is picked. All strategies start from the pure end members."""

    def __init__(self, data, seed):
        self.data = data
        self.pool = data.pool
        self.rng = np.random.default_rng(seed)
        fractions = overall_fractions(data.pool)[1]
        self.finder = HullFinder(fractions)
        self.true_floor = self.finder.floor(data.values)
        self.ends = np.flatnonzero(fractions.max(axis=1) == 1).tolist()

    def revealed_floor(self, picked):
        revealed = np.full(len(self.pool), np.inf)
        revealed[picked] = self.data.values[picked]
        return self.finder.floor(revealed)

    def run(self, next_batch):
        """The picks, up to the one that settles the hull."""
        picked = list(self.ends)
        while True:
            for index in next_batch(picked):
                if index not in picked:
                    picked.append(index)
                if np.max(self.revealed_floor(picked) - self.true_floor) <= TOLERANCE:
                    return picked

    def fit(self, picked):
        return cd.fit_cluster_expansion(self.data.cluster_space, self.pool[picked], self.data.values[picked])

    def random(self, picked):
        return self.rng.permutation(len(self.pool))

    def smallest_first(self, picked):
        return peers.smallest_first(self.data.costs, self.rng)

    def atat(self, picked):
        """Predicted ground states first, smallest first; otherwise the most variance reduction per cost."""
        data = self.data
        by_size = self.smallest_first(picked)
        if len(picked) < FIRST_BATCH:
            return by_size[:FIRST_BATCH]
        order = by_size[~np.isin(by_size, picked)]
        heights = self.finder.heights(data.vectors @ self.fit(picked).parameters)
        new = order[heights[order] == 0]
        if len(new):
            return new[:BATCH]
        information = data.vectors[picked].T @ data.vectors[picked] + 1e-4 * np.eye(len(data.cluster_space))
        images = data.vectors[order] @ np.linalg.inv(information)
        gains = np.sum(images**2, axis=1) / (1 + np.sum(images * data.vectors[order], axis=1)) / data.costs[order]
        return [order[np.argmax(gains)]]

    def lowest_predicted(self, picked):
        """The structures that the fit puts lowest against the calculated hull."""
        if len(picked) < FIRST_BATCH:
            return self.smallest_first(picked)[:FIRST_BATCH]
        heights = self.data.vectors @ self.fit(picked).parameters - self.revealed_floor(picked)
        heights[picked] = np.inf
        return np.argsort(heights)[:BATCH]

    def ce_design(self, picked):
        options = {'base_structures': self.pool[picked]}
        if len(picked) >= FIRST_BATCH:
            fit = self.fit(picked)
            options |= {'prior': fit.prior, 'domain': cd.GroundStateDomain(fit, self.pool, random_seed=self.rng)}
        designer = cd.TrainingSetDesigner(self.data.cluster_space, self.pool, **options)
        return designer.select(max(BATCH, FIRST_BATCH - len(picked)), effort=0.3, random_seed=self.rng).indices


def main():
    arguments = parse(__doc__, splits=7)
    for name in SETS:
        data = load(name, arguments.data)
        rows = []
        for strategy in STRATEGIES:
            searches = [Search(data, seed) for seed in range(arguments.splits)]
            runs = [search.run(getattr(search, strategy)) for search in searches]
            counts = [len(picked) for picked in runs]
            rows.append({
                'strategy': strategy,
                'median': np.median(counts),
                'least': min(counts),
                'most': max(counts),
                'usually found last': np.bincount([picked[-1] for picked in runs]).argmax(),
            })  # fmt: skip
        n_ground_states = np.sum(searches[0].finder.heights(data.values) == 0)
        show(f'{name}: calculations to settle the hull, which has {n_ground_states} ground states', rows)


if __name__ == '__main__':
    main()
