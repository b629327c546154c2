"""Domains made of given structures, or of other domains."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from icet import ClusterSpace
from numpy.typing import ArrayLike

from ce_design._support.arrays import Array, read_only
from ce_design._support.checks import check_amounts
from ce_design.adapters.cluster_tables import ClusterTables, get_cluster_tables
from ce_design.adapters.structures import Structures, put_on_lattice
from ce_design.adapters.trajectories import DataContainers, is_data_container, read_trajectories
from ce_design.candidates.recipes import array_to_text, pool_to_json
from ce_design.compositions.region import Region
from ce_design.domains.base import DomainMatrix
from ce_design.lattice.pool import StructurePool

ROWS_PER_CHUNK = 20_000


class EmpiricalDomain(DomainMatrix):
    """The average over given structures, such as candidates or a Monte Carlo trajectory.

    ``structures`` may be an mchammer data container; see :meth:`from_data_containers`.

    Attributes
    ----------
    weights
        Each structure's share; they sum to one.
    """

    def __init__(self, cluster_space: ClusterSpace, structures: Structures, weights: ArrayLike | None = None) -> None:
        tables = get_cluster_tables(cluster_space)
        if is_data_container(structures):
            structures = read_trajectories(tables, structures, None)[0]
        mapped = put_on_lattice(tables, structures)
        self._average(tables, mapped.pool, mapped.vectors(tables), weights)

    @classmethod
    def from_data_containers(
        cls, cluster_space: ClusterSpace, data_containers: DataContainers, *, start: int | None = None
    ) -> 'EmpiricalDomain':
        """The average over the trajectories of one or more mchammer data containers, each with equal weight.

        Trial steps before ``start`` are skipped. By default each run's equilibration is found from its
        cluster vectors, as the cut within the first half that leaves the least standard error (MSER).
        """
        pools = read_trajectories(get_cluster_tables(cluster_space), data_containers, start)
        weights = np.concatenate([np.full(len(pool), 1 / len(pool)) for pool in pools])
        return cls(cluster_space, StructurePool.join(pools), weights)

    @classmethod
    def _from_vectors(
        cls, tables: ClusterTables, pool: StructurePool, vectors: Array, weights: Array
    ) -> 'EmpiricalDomain':
        domain = cls.__new__(cls)
        domain._average(tables, pool, vectors, weights)
        return domain

    def _average(self, tables: ClusterTables, pool: StructurePool, vectors: Array, weights: ArrayLike | None) -> None:
        self._pool, self.weights = pool, _shares(weights, len(pool), 'structures')
        self._store(
            tables, second_moments(vectors, self.weights), f'{np.count_nonzero(self.weights):,} given structures'
        )
        # A subclass derives its weights from something else, such as a fit, which the next round replaces.
        self._reusable = type(self) is EmpiricalDomain

    def _ingredients(self) -> tuple[str, dict[str, Any]]:
        used = np.flatnonzero(self.weights)
        pool = self._pool if len(used) == len(self._pool) else self._pool.take(used)
        return 'empirical', {'structures': pool_to_json(pool), 'weights': array_to_text(self.weights[used])}

    def _draw(self, count: int, rng: np.random.Generator) -> StructurePool:
        return self._pool.take(rng.choice(len(self._pool), count, p=self.weights))


class MixtureDomain(DomainMatrix):
    """A weighted mixture of domains of one cluster space. The weights are scaled to sum to one."""

    def __init__(self, domains: Iterable[DomainMatrix], weights: ArrayLike | None = None) -> None:
        self.domains = tuple(domains)
        self.weights = _shares(weights, len(self.domains), 'domains')
        for index, domain in enumerate(self.domains):
            if not isinstance(domain, DomainMatrix):
                raise TypeError(f'Domain {index} is a {type(domain).__name__}; wrap it as DomainMatrix(cs, matrix).')
            self.domains[0].tables.check_same(domain.tables, f'domain at index {index}')
        matrix = np.tensordot(self.weights, [domain.matrix for domain in self.domains], 1)
        text = ' + '.join(f'{100 * w:.3g}% {domain.description}' for w, domain in zip(self.weights, self.domains))
        self._store(self.domains[0].tables, matrix, text)
        self._reusable = all(domain._reusable for domain in self.domains)

    def _ingredients(self) -> tuple[str, dict[str, Any]]:
        return 'mixture', {'domains': [domain.recipe for domain in self.domains], 'weights': self.weights.tolist()}

    def _region(self) -> Region:
        return max((domain._region() for domain in self.domains), key=lambda region: len(region.groups))

    def _split(self, count: int, rng: np.random.Generator) -> list[tuple[DomainMatrix, int]]:
        return [(domain, n) for domain, n in zip(self.domains, rng.multinomial(count, self.weights)) if n]

    def _draw(self, count: int, rng: np.random.Generator) -> StructurePool:
        pools = [domain._draw(number, rng) for domain, number in self._split(count, rng)]
        return StructurePool.join(pools).take(rng.permutation(count))

    def _draw_fractions(self, count: int, rng: np.random.Generator, region: Region) -> Array:
        parts = [domain._draw_fractions(number, rng, region) for domain, number in self._split(count, rng)]
        return rng.permutation(np.vstack(parts))


def second_moments(vectors: Array, shares: Array) -> Array:
    """Σ share · xᵀx, without a second copy of a large pool."""
    matrix = np.zeros((vectors.shape[1], vectors.shape[1]))
    for start in range(0, len(vectors), ROWS_PER_CHUNK):
        part = slice(start, start + ROWS_PER_CHUNK)
        scaled = vectors[part] * np.sqrt(shares[part, None])
        matrix += scaled.T @ scaled
    return matrix


def _shares(weights: ArrayLike | None, length: int, name: str) -> Array:
    amounts = check_amounts(weights, length, 'weights')
    if not amounts.any():
        raise ValueError(f'There are no {name} with a weight above zero; give at least one.')
    return read_only(amounts / amounts.sum())
