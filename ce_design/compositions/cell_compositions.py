"""The compositions that a region allows in a finite cell, as paths through a small graph.

A large cell has too many compositions to list. Choosing the number of atoms of one species at a time,
only the partial sums of the constraints matter for what may follow, and few of those differ.
"""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from ce_design._support.arrays import Array
from ce_design.compositions.polytope import build_polytopes
from ce_design.compositions.region import Region
from ce_design.linear_model.hashing import hash_rows

MAX_EDGES = 2 * 10**7
MAX_SIZE_SEARCHED = 512


class TooManyCompositions(ValueError):
    """The graph of a cell would not fit in memory."""


@dataclass(frozen=True)
class Layer:
    """The choices for one species: edge e leads from ``sources[e]``, in rising order, to ``targets[e]``."""

    sources: Array
    targets: Array
    counts: Array


class CellCompositions:
    """The allowed numbers of atoms, for each species of each group, in ``size`` primitive cells."""

    def __init__(self, region: Region, size: int) -> None:
        self.region, self.size = region, size
        self.layers = _drop_dead_ends(_explore(region, size))

    @classmethod
    def not_empty(cls, region: Region, size: int) -> 'CellCompositions':
        """The compositions, or an error that names the constraints at fault."""
        compositions = cls(region, size)
        if compositions.is_empty:
            raise ValueError(explain_no_fit(region, size, f'the cell of {size} primitive cells'))
        return compositions

    @property
    def is_empty(self) -> bool:
        """Whether no composition is allowed."""
        return len(self.layers[0].counts) == 0

    @property
    def log_n_occupations(self) -> float:
        """The logarithm of the number of allowed occupations."""
        sizes = [self.size * len(group.sites) + 1 for group in self.region.groups]
        return float(self._weigh(by_occupation=True)[1] + gammaln(sizes).sum())

    def chances(self, *, by_occupation: bool) -> list[Array]:
        """Each edge's chance given its source, if all compositions, or all occupations, are equally likely."""
        return self._weigh(by_occupation)[0]

    def to_array(self) -> Array:
        """Every allowed composition, as a row of counts."""
        nodes, counts = np.zeros(1, dtype=np.int64), np.zeros((1, 0), dtype=np.int64)
        for layer in self.layers:
            first, last = np.searchsorted(layer.sources, [nodes, nodes + 1])
            paths = np.repeat(np.arange(len(nodes)), last - first)
            edges = np.arange(len(paths)) + (last - np.cumsum(last - first))[paths]
            nodes, counts = layer.targets[edges], np.column_stack([counts[paths], layer.counts[edges]])
        return counts

    def sample(self, count: int, rng: np.random.Generator, *, by_occupation: bool = False) -> Array:
        """Random compositions, as rows of counts."""
        nodes, columns = np.zeros(count, dtype=np.int64), []
        for layer, chances in zip(self.layers, self.chances(by_occupation=by_occupation)):
            # Each source's chances sum to one, so source k owns the stretch from k to k + 1.
            edges = np.searchsorted(np.cumsum(chances), nodes + rng.random(count))
            first, last = np.searchsorted(layer.sources, [nodes, nodes + 1])
            edges = np.clip(edges, first, last - 1)
            nodes = layer.targets[edges]
            columns.append(layer.counts[edges])
        return np.column_stack(columns)

    def nearest(self, fractions: Array) -> Array:
        """The allowed counts that come closest to some fractions."""
        wanted = fractions * self.region.sites_per_fraction(self.size)
        remaining, totals = np.zeros(1), []
        for layer, target in zip(self.layers[::-1], wanted[::-1]):
            totals.append((layer.counts - target) ** 2 + remaining[layer.targets])
            remaining = np.minimum.reduceat(totals[-1], _firsts(layer))
        node, counts = 0, []
        for layer, total in zip(self.layers, totals[::-1]):
            first, last = np.searchsorted(layer.sources, [node, node + 1])
            edge = first + np.argmin(total[first:last])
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

    def _weigh(self, by_occupation: bool) -> tuple[list[Array], float]:
        remaining, chances = np.zeros(1), []
        for layer in self.layers[::-1]:
            weights = remaining[layer.targets] - by_occupation * gammaln(layer.counts + 1)
            remaining = np.logaddexp.reduceat(weights, _firsts(layer))
            scaled = np.exp(weights - remaining[layer.sources])
            chances.append(scaled / np.bincount(layer.sources, scaled)[layer.sources])
        return chances[::-1], remaining[0]


def smallest_size(region: Region, above: int = 0) -> int | None:
    """The least number of primitive cells, above a given one, that holds an allowed composition."""
    sizes = range(above + 1, MAX_SIZE_SEARCHED + 1) if region.lattice.periodic.any() else ()
    try:
        return next((size for size in sizes if not CellCompositions(region, size).is_empty), None)
    except TooManyCompositions:
        return None


def explain_no_fit(region: Region, size: int, place: str) -> str:
    """Why no composition fits ``size`` primitive cells, and which cell would do."""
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


def _firsts(layer: Layer) -> Array:
    return np.flatnonzero(np.diff(layer.sources, prepend=-1))


def _explore(region: Region, size: int) -> list[Layer]:
    rows, lows, highs = region.count_limits(size)
    n_sites = region.sites_per_fraction(size)
    least, most = _count_bounds(rows, lows, highs, n_sites)
    used, sums, layers = np.zeros(1, dtype=np.int64), np.zeros((1, len(rows))), []
    for index, group in enumerate(region.group_of_fraction):
        end = region.slices[group].stop
        options = np.arange(least[index], most[index] + 1)
        if len(used) * len(options) > MAX_EDGES:
            raise TooManyCompositions(
                f'A cell of {size} primitive cells has too many compositions under these constraints; '
                'use a smaller cell or narrower ranges.'
            )
        left = n_sites[index] - used[:, None] - options
        sources, picked = np.nonzero((left >= least[index + 1 : end].sum()) & (left <= most[index + 1 : end].sum()))
        counts, left = options[picked], left[sources, picked]
        totals = sums[sources] + np.outer(counts, rows[:, index])

        # What the species still to come can add to each constraint, at least and at most.
        limits = []
        for extreme in (np.min, np.max):
            later = sum(extreme(rows[:, part], axis=1) * n_sites[part.start] for part in region.slices[group + 1 :])
            own = np.outer(left, extreme(rows[:, index + 1 : end], axis=1)) if index + 1 < end else 0
            limits.append(totals + own + later)
        possible = np.all((limits[0] <= highs) & (limits[1] >= lows), axis=1)
        settled = (limits[0] >= lows) & (limits[1] <= highs)
        sources, counts, left, totals = sources[possible], counts[possible], left[possible], totals[possible]
        # Sums that can no longer break their constraint need not be told apart.
        hashes = hash_rows(np.where(settled[possible], np.pi, totals.round(10)))
        _, first, targets = np.unique(left + 1j * hashes.round(9), return_index=True, return_inverse=True)
        used, sums = (n_sites[index] - left[first]) * (index + 1 < end), totals[first]
        layers.append(Layer(sources, targets, counts))
    return layers


def _count_bounds(rows: Array, lows: Array, highs: Array, n_sites: Array) -> tuple[Array, Array]:
    """The limits on each count that constraints on it alone imply."""
    least, most = np.zeros(len(n_sites)), n_sites.astype(float)
    for row, low, high in zip(rows, lows, highs):
        if np.count_nonzero(row) == 1:
            index = np.flatnonzero(row)[0]
            ends = sorted([low / row[index], high / row[index]])
            least[index], most[index] = (max(least[index], np.ceil(ends[0])), min(most[index], np.floor(ends[1])))
    return least.astype(np.int64), most.astype(np.int64)


def _drop_dead_ends(layers: list[Layer]) -> list[Layer]:
    alive, pruned = np.unique(layers[-1].targets), []
    for layer in layers[::-1]:
        kept = np.isin(layer.targets, alive)
        targets = np.searchsorted(alive, layer.targets[kept])
        alive, sources = np.unique(layer.sources[kept], return_inverse=True)
        pruned.append(Layer(sources, targets, layer.counts[kept]))
    return pruned[::-1]
