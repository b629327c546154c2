"""The compositions that a region allows in a finite cell, as paths through a small graph.

A large cell has too many compositions to list. Choosing the number of atoms of one species at a time,
only the partial sums of the constraints matter for what may follow, and few of those differ. Each
distinct set of partial sums is a node, and each choice an edge.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from ce_design._support.arrays import Array
from ce_design.compositions.polytope import build_polytopes
from ce_design.compositions.region import Region
from ce_design.linear_model.hashing import hash_rows

# More edges for one species would take gigabytes.
MAX_EDGES = 2 * 10**7
# In primitive cells; far above what DFT can calculate.
MAX_SIZE_SEARCHED = 512
# Partial sums that agree to so many decimals differ only by rounding.
SUM_DECIMALS = 10


class TooManyCompositions(ValueError):
    """The graph of a cell would not fit in memory."""


@dataclass(frozen=True)
class Layer:
    """The choices for one species.

    Edge e stands for ``counts[e]`` atoms. It leads from the node ``sources[e]``, in rising order, to ``targets[e]``.
    """

    sources: Array
    targets: Array
    counts: Array

    @cached_property
    def bounds(self) -> Array:
        """Node n has the edges ``bounds[n]`` to ``bounds[n + 1]``."""
        return np.concatenate([[0], np.cumsum(np.bincount(self.sources))])


class CellCompositions:
    """The allowed numbers of atoms, for each species of each group, in ``size`` primitive cells."""

    def __init__(self, region: Region, size: int) -> None:
        self.region = region
        self.size = size
        self.layers = _drop_dead_ends(_build_layers(region, size))

    @classmethod
    def not_empty(cls, region: Region, size: int) -> CellCompositions:
        """The compositions, or an error that names the constraints at fault."""
        compositions = cls(region, size)
        if compositions.is_empty:
            raise ValueError(explain_no_fit(region, size, f'the cell of {size} primitive cells'))
        return compositions

    @property
    def is_empty(self) -> bool:
        """Whether no composition is allowed."""
        return len(self.layers[0].counts) == 0

    @cached_property
    def log_n_compositions(self) -> float:
        """The logarithm of the number of allowed compositions."""
        return self._weigh_paths(by_occupation=False)[1]

    @cached_property
    def log_n_occupations(self) -> float:
        """The logarithm of the number of allowed occupations."""
        return self._weigh_paths(by_occupation=True)[1] + self._log_site_permutations

    def log_n_orderings(self, counts: Array) -> Array:
        """The logarithm of the number of occupations, for each row of counts."""
        return self._log_site_permutations - gammaln(counts + 1).sum(axis=1)

    def chances(self, *, by_occupation: bool) -> list[Array]:
        """Each edge's chance given its source, if all compositions, or all occupations, are equally likely."""
        return self._weigh_paths(by_occupation)[0]

    def to_array(self) -> Array:
        """Every allowed composition, as a row of counts."""
        nodes = np.zeros(1, dtype=np.int64)
        counts = np.zeros((1, 0), dtype=np.int64)
        for layer in self.layers:
            # Each path so far branches into all edges of the node that it has reached.
            n_edges = np.diff(layer.bounds)[nodes]
            paths = np.repeat(np.arange(len(nodes)), n_edges)
            first_branches = np.cumsum(n_edges) - n_edges
            edges = layer.bounds[nodes][paths] + np.arange(len(paths)) - first_branches[paths]
            nodes = layer.targets[edges]
            counts = np.column_stack([counts[paths], layer.counts[edges]])
        return counts

    def sample(self, count: int, rng: np.random.Generator, *, by_occupation: bool = False) -> Array:
        """Random compositions, as rows of counts."""
        nodes = np.zeros(count, dtype=np.int64)
        columns = []
        for layer, chances in zip(self.layers, self.chances(by_occupation=by_occupation)):
            # Each source's chances sum to one, so source k owns the stretch from k to k + 1.
            edges = np.searchsorted(np.cumsum(chances), nodes + rng.random(count))
            edges = np.clip(edges, layer.bounds[nodes], layer.bounds[nodes + 1] - 1)
            nodes = layer.targets[edges]
            columns.append(layer.counts[edges])
        return np.column_stack(columns)

    def nearest(self, wanted: Array, importance: Array | None = None) -> Array:
        """The allowed counts with the least squared distance to the wanted ones, each weighted by its importance."""
        importance = np.ones(len(wanted)) if importance is None else importance
        # Backwards: for each edge, the least distance of any path that goes on through it.
        least_after = np.zeros(1)
        distances: list[Array] = []
        for layer, count, weight in zip(self.layers[::-1], wanted[::-1], importance[::-1]):
            distances.insert(0, weight * (layer.counts - count) ** 2 + least_after[layer.targets])
            least_after = np.minimum.reduceat(distances[0], layer.bounds[:-1])
        node = 0
        counts = []
        for layer, of_edges in zip(self.layers, distances):
            first, last = layer.bounds[node : node + 2]
            edge = first + np.argmin(of_edges[first:last])
            node = layer.targets[edge]
            counts.append(layer.counts[edge])
        return np.array(counts)

    def occupy(self, counts: Array, rng: np.random.Generator) -> Array:
        """A random occupation of the cell for each row of counts."""
        occupations = np.zeros((len(counts), self.size * len(self.region.lattice)), dtype=np.int8)
        for sites, part in zip(self.region.group_sites(self.size), self.region.slices):
            species = np.tile(np.arange(part.stop - part.start, dtype=np.int8), len(counts))
            ordered = np.repeat(species, counts[:, part].ravel()).reshape(len(counts), len(sites))
            occupations[:, sites] = rng.permuted(ordered, axis=1)
        return occupations

    @property
    def _log_site_permutations(self) -> float:
        return float(sum(gammaln(self.size * len(group.sites) + 1) for group in self.region.groups))

    def _weigh_paths(self, by_occupation: bool) -> tuple[list[Array], float]:
        """The chances of the edges, and the logarithm of the summed weights of all paths.

        A path weighs one or, by occupation, one over the product of the factorials of its counts.
        """
        log_after = np.zeros(1)
        chances: list[Array] = []
        for layer in self.layers[::-1]:
            log_weights = log_after[layer.targets]
            if by_occupation:
                log_weights = log_weights - gammaln(layer.counts + 1)
            log_after = np.logaddexp.reduceat(log_weights, layer.bounds[:-1])
            shares = np.exp(log_weights - log_after[layer.sources])
            chances.insert(0, shares / np.bincount(layer.sources, shares)[layer.sources])
        return chances, float(log_after[0])


def smallest_size(region: Region, above: int = 0) -> int | None:
    """The least number of primitive cells, above a given one, that holds an allowed composition."""
    sizes = range(above + 1, MAX_SIZE_SEARCHED + 1) if region.lattice.periodic.any() else ()
    try:
        return next((size for size in sizes if not CellCompositions(region, size).is_empty), None)
    except TooManyCompositions:
        return None


def explain_no_fit(region: Region, size: int, place: str) -> str:
    """Why no composition fits ``size`` primitive cells, and which cell would do."""
    # A region that is empty in itself gets the better message from here.
    build_polytopes(region)
    culprits = region.blame(lambda part: CellCompositions(part, size).is_empty)
    least = smallest_size(region)
    if least is None:
        return (
            f'No composition of {place} satisfies {culprits}, nor of any cell of a usual size; widen the constraints.'
        )
    return (
        f'No composition of {place} satisfies {culprits}. The smallest cell that fits has {least} primitive cells '
        f'({least * len(region.lattice)} sites); use such a cell or a multiple of it, or widen the constraints.'
    )


class _Nodes(NamedTuple):
    """Partial compositions."""

    n_free: Array  # the sites of the present group that have no species yet
    sums: Array  # what the counts so far add to each constraint


def _build_layers(region: Region, size: int) -> list[Layer]:
    """One layer for each species of each group, with the edges that break no constraint for certain."""
    rows, lows, highs = region.count_limits(size)
    n_sites = region.sites_per_fraction(size)
    least, most = _count_bounds(rows, lows, highs, n_sites)
    nodes = _Nodes(np.zeros(1, dtype=np.int64), np.zeros((1, len(rows))))
    layers = []
    for index, group in enumerate(region.group_of_fraction):
        part = region.slices[group]
        if index == part.start:
            nodes = nodes._replace(n_free=np.full(len(nodes.sums), n_sites[index]))
        options = np.arange(least[index], most[index] + 1)
        if len(nodes.sums) * len(options) > MAX_EDGES:
            raise TooManyCompositions(
                f'A cell of {size} primitive cells has too many compositions under these constraints; '
                'use a smaller cell or narrower ranges.'
            )

        # The group's later species must be able to fill the sites that are left.
        later = slice(index + 1, part.stop)
        n_free = nodes.n_free[:, None] - options
        sources, chosen = np.nonzero((n_free >= least[later].sum()) & (n_free <= most[later].sum()))
        counts = options[chosen]
        ends = _Nodes(n_free[sources, chosen], nodes.sums[sources] + np.outer(counts, rows[:, index]))

        lowest = ends.sums - _most_to_add(region, -rows, n_sites, index, ends.n_free)
        highest = ends.sums + _most_to_add(region, rows, n_sites, index, ends.n_free)
        possible = np.all((lowest <= highs) & (highest >= lows), axis=1)
        certain = (lowest >= lows) & (highest <= highs)
        nodes, targets = _merge_nodes(_Nodes(ends.n_free[possible], ends.sums[possible]), certain[possible])
        layers.append(Layer(sources[possible], targets, counts[possible]))
    return layers


def _most_to_add(region: Region, rows: Array, n_sites: Array, index: int, n_free: Array) -> Array:
    """The most that the species after the one at ``index`` can add to each row, for each number of free sites."""
    group = region.group_of_fraction[index]
    most = np.zeros((len(n_free), len(rows)))
    end = region.slices[group].stop
    if index + 1 < end:
        most += np.outer(n_free, rows[:, index + 1 : end].max(axis=1))
    for part in region.slices[group + 1 :]:
        most += n_sites[part.start] * rows[:, part].max(axis=1)
    return most


def _merge_nodes(nodes: _Nodes, certain: Array) -> tuple[_Nodes, Array]:
    """The distinct nodes, and the index among them of each given one.

    A sum whose constraint is ``certain`` to hold, whatever follows, does not tell nodes apart.
    """
    open_sums = np.where(certain, 0, nodes.sums.round(SUM_DECIMALS))
    # Sorting one hash per node is far quicker than sorting rows.
    hashes = hash_rows(np.hstack([open_sums, certain])).round(SUM_DECIMALS - 1)
    order = np.lexsort([hashes, nodes.n_free])
    is_new = np.ones(len(order), dtype=bool)
    is_new[1:] = (np.diff(hashes[order]) != 0) | (np.diff(nodes.n_free[order]) != 0)
    indices = np.empty(len(order), dtype=np.int64)
    indices[order] = np.cumsum(is_new) - 1
    firsts = order[is_new]
    return _Nodes(nodes.n_free[firsts], nodes.sums[firsts]), indices


def _count_bounds(rows: Array, lows: Array, highs: Array, n_sites: Array) -> tuple[Array, Array]:
    """The limits on each count that constraints on it alone imply."""
    least = np.zeros(len(n_sites))
    most = n_sites.astype(float)
    for row, low, high in zip(rows, lows, highs):
        if np.count_nonzero(row) == 1:
            index = np.flatnonzero(row)[0]
            lower, upper = sorted([low / row[index], high / row[index]])
            least[index] = max(least[index], np.ceil(lower))
            most[index] = min(most[index], np.floor(upper))
    return least.astype(np.int64), most.astype(np.int64)


def _drop_dead_ends(layers: list[Layer]) -> list[Layer]:
    """Keep the edges that lie on a complete path, and number the nodes anew."""
    alive = np.unique(layers[-1].targets)
    pruned: list[Layer] = []
    for layer in layers[::-1]:
        kept = np.isin(layer.targets, alive)
        targets = np.searchsorted(alive, layer.targets[kept])
        alive, sources = np.unique(layer.sources[kept], return_inverse=True)
        pruned.insert(0, Layer(sources, targets, layer.counts[kept]))
    return pruned
