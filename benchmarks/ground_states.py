"""The calculations that it takes to find the hull of Ag-Pd within 1 meV per atom."""

import numpy as np
import peers
from common import parse, show
from datasets import load

import ce_design as cd
from ce_design.compositions.hull import HullFinder

TOLERANCE, FIRST_BATCH, BATCH = 1e-3, 10, 3


class Search:
    """Reveals a value only when its structure is picked. All strategies start from the pure elements."""

    def __init__(self, data, seed):
        self.data, self.seed, self.rng = data, seed, np.random.default_rng(seed)
        self.fractions = np.array([s.symbols.count('Pd') / len(s) for s in data.structures])
        self.finder = HullFinder(self.fractions[:, None])
        self.true_heights = self.finder.heights(data.values)
        self.ends = np.flatnonzero(self.fractions % 1 == 0).tolist()

    def is_settled(self, picked):
        revealed = np.full(len(self.fractions), np.inf)
        revealed[picked] = self.data.values[picked]
        return np.max(self.finder.floor(revealed) - self.finder.floor(self.data.values)) <= TOLERANCE

    def count(self, next_batch):
        picked = list(self.ends)
        while True:
            for index in next_batch(picked):
                picked += [index] * (index not in picked)
                if self.is_settled(picked):
                    return len(picked)

    def fit(self, picked):
        return cd.fit_cluster_expansion(self.data.cluster_space, self.data.pick(picked), self.data.values[picked])

    def random(self, picked):
        return self.rng.permutation(len(self.fractions))

    def smallest_first(self, picked):
        return peers.smallest_first(self.data.costs, self.rng)

    def atat(self, picked):
        """Predicted ground states first, smallest first; otherwise the most variance reduction per cost."""
        data = self.data
        if len(picked) < FIRST_BATCH:
            return self.smallest_first(picked)[:FIRST_BATCH]
        predicted = data.vectors @ self.fit(picked).parameters
        order = [index for index in self.smallest_first(picked) if index not in picked]
        heights = self.finder.heights(predicted)
        if new := [index for index in order if heights[index] == 0]:
            return new[:BATCH]
        images = data.vectors[order] @ np.linalg.inv(
            data.vectors[picked].T @ data.vectors[picked] + 1e-4 * np.eye(len(data.cluster_space))
        )
        gains = np.sum(images**2, axis=1) / (1 + np.sum(images * data.vectors[order], axis=1)) / data.costs[order]
        return [order[np.argmax(gains)]]

    def ce_design(self, picked):
        data = self.data
        options = {'base_structures': data.pick(picked)}
        if len(picked) >= FIRST_BATCH:
            fit = self.fit(picked)
            options |= {'prior': fit.prior, 'domain': cd.GroundStateDomain(fit, data.structures, random_seed=self.rng)}
        designer = cd.TrainingSetDesigner(data.cluster_space, data.structures, **options)
        return designer.select(max(BATCH, FIRST_BATCH - len(picked)), effort=0.3, random_seed=self.rng).indices


def main():
    arguments = parse(__doc__, splits=20)
    data, rows = load('agpd', arguments.data), []
    for name in ('random', 'smallest_first', 'atat', 'ce_design'):
        searches = [Search(data, seed) for seed in range(arguments.splits)]
        counts = [search.count(getattr(search, name)) for search in searches]
        rows.append({'strategy': name, 'median': np.median(counts), 'least': min(counts), 'most': max(counts)})
    show(f'Calculations to settle the hull, which has {np.sum(searches[0].true_heights == 0)} ground states', rows)


if __name__ == '__main__':
    main()
