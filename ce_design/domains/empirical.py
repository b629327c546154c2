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
from ce_design.adapters.trajectories import DataContainers, is_data_container, read_runs
from ce_design.candidates.recipes import array_to_text, pool_to_json
from ce_design.compositions.region import Region
from ce_design.domains.base import DomainMatrix, Population, second_moments
from ce_design.lattice.pool import StructurePool


class EmpiricalDomain(DomainMatrix):
    """The average over given structures, such as candidates or a Monte Carlo trajectory.

    Parameters
    ----------
    cluster_space
        The cluster space.
    structures
        Atoms, a pool, a StructureContainer or an mchammer data container; see :meth:`from_data_containers`.
    weights
        One number from zero up for each structure. By default all count equally.

    Attributes
    ----------
    weights
        Each structure's share; they sum to one.

    Examples
    --------
    >>> from ase.build import bulk
    >>> from icet import ClusterSpace
    >>> import ce_design as cd
    >>> cs = ClusterSpace(bulk('Ag', a=4.0), [5.0], ['Ag', 'Pd'])
    >>> cd.EmpiricalDomain(cs, cd.enumerate_candidates(cs, 4))
    EmpiricalDomain: 29 given structures
    """

    def __init__(self, cluster_space: ClusterSpace, structures: Structures, weights: ArrayLike | None = None) -> None:
        tables = get_cluster_tables(cluster_space)
        if is_data_container(structures):
            (run,) = read_runs(tables, [structures], None)
            self._average(tables, run.pool, run.vectors, weights)
        else:
            mapped = put_on_lattice(tables, structures)
            self._average(tables, mapped.pool, mapped.vectors(tables), weights)

    @classmethod
    def from_data_containers(
        cls, cluster_space: ClusterSpace, data_containers: DataContainers, *, start: int | None = None
    ) -> EmpiricalDomain:
        """The average over the trajectories of Monte Carlo runs.

        Parameters
        ----------
        cluster_space
            The cluster space.
        data_containers
            One or more mchammer data containers that hold a trajectory.
        start
            The first trial step to use. By default each run's equilibration is found from its cluster vectors,
            as the cut within the first half that leaves the least standard error (MSER).

        Returns
        -------
        EmpiricalDomain
            The domain, in which each run has the same weight.
        """
        tables = get_cluster_tables(cluster_space)
        runs = read_runs(tables, data_containers, start)
        pool = StructurePool.join([run.pool for run in runs])
        weights = np.concatenate([np.full(len(run.pool), 1 / len(run.pool)) for run in runs])
        return cls._from_vectors(tables, pool, np.vstack([run.vectors for run in runs]), weights)

    @classmethod
    def _from_vectors(
        cls, tables: ClusterTables, pool: StructurePool, vectors: Array, weights: Array
    ) -> EmpiricalDomain:
        domain = cls.__new__(cls)
        domain._average(tables, pool, vectors, weights)
        return domain

    def _average(self, tables: ClusterTables, pool: StructurePool, vectors: Array, weights: ArrayLike | None) -> None:
        self._pool = pool
        self.weights = _shares(weights, len(pool), 'structures')
        self._population = Population(pool, self.weights)
        n_used = np.count_nonzero(self.weights)
        self._store(tables, second_moments(vectors, self.weights), f'{n_used:,} given structures')
        # A subclass derives its weights from something else, such as a fit, which the next round replaces.
        self._reusable = type(self) is EmpiricalDomain

    def _ingredients(self) -> tuple[str, dict[str, Any]]:
        used = np.flatnonzero(self.weights)
        pool = self._pool if len(used) == len(self._pool) else self._pool.take(used)
        return 'empirical', {'structures': pool_to_json(pool), 'weights': array_to_text(self.weights[used])}


class MixtureDomain(DomainMatrix):
    """A weighted mixture of domains.

    Parameters
    ----------
    domains
        Domains of one cluster space.
    weights
        One number from zero up for each domain. By default all count equally.

    Attributes
    ----------
    domains
        The parts.
    weights
        Each part's share; they sum to one.

    Examples
    --------
    >>> from ase.build import bulk
    >>> from icet import ClusterSpace
    >>> import ce_design as cd
    >>> cs = ClusterSpace(bulk('Ag', a=4.0), [5.0], ['Ag', 'Pd'])
    >>> ranges = {'Pd': (0, 0.5)}
    >>> parts = [cd.OrderedDomain(cs, 6, ranges=ranges), cd.UniformCompositionDomain(cs, ranges=ranges)]
    >>> cd.MixtureDomain(parts, [3, 1])
    MixtureDomain: 75% ordered structures of up to 6 cells + 25% random alloys, with Pd ≤ 0.5
    """

    def __init__(self, domains: Iterable[DomainMatrix], weights: ArrayLike | None = None) -> None:
        self.domains = tuple(domains)
        self.weights = _shares(weights, len(self.domains), 'domains')
        first = self.domains[0]
        for index, domain in enumerate(self.domains):
            if not isinstance(domain, DomainMatrix):
                raise TypeError(f'Domain {index} is a {type(domain).__name__}; wrap it as DomainMatrix(cs, matrix).')
            first.tables.check_same(domain.tables, f'domain at index {index}')
        matrix = np.tensordot(self.weights, [domain.matrix for domain in self.domains], 1)
        self._store(first.tables, matrix, *self._describe())
        self._reusable = all(domain._reusable for domain in self.domains)
        self._in_fit_unit = all(domain._in_fit_unit for domain in self.domains)

    def _describe(self) -> tuple[str, str]:
        """The parts with their shares, and the conditions if all parts have the same."""
        conditions = {domain._conditions for domain in self.domains}
        shared = conditions.pop() if len(conditions) == 1 else ''
        parts = []
        for weight, domain in zip(self.weights, self.domains):
            own = f' ({domain._conditions})' if domain._conditions != shared else ''
            parts.append(f'{100 * weight:.3g}% {domain._subject}{own}')
        return ' + '.join(parts), shared

    def _ingredients(self) -> tuple[str, dict[str, Any]]:
        return 'mixture', {'domains': [domain.recipe for domain in self.domains], 'weights': self.weights.tolist()}

    def _region(self) -> Region:
        return max((domain._region() for domain in self.domains), key=lambda region: len(region.groups))

    def _split(self, count: int, rng: np.random.Generator) -> list[tuple[DomainMatrix, int]]:
        """The parts that some of ``count`` draws fall on, each with its number."""
        numbers = rng.multinomial(count, self.weights)
        return [(domain, number) for domain, number in zip(self.domains, numbers) if number]

    def _build_structures(self, count: int, rng: np.random.Generator) -> StructurePool:
        pools = [domain._draw(number, rng) for domain, number in self._split(count, rng)]
        return StructurePool.join(pools).take(rng.permutation(count))

    def _draw_fractions(self, count: int, rng: np.random.Generator, region: Region) -> Array:
        parts = [domain._draw_fractions(number, rng, region) for domain, number in self._split(count, rng)]
        return rng.permutation(np.vstack(parts))


def _shares(weights: ArrayLike | None, length: int, name: str) -> Array:
    amounts = check_amounts(weights, length, 'weights')
    if not amounts.any():
        raise ValueError(f'There are no {name} with a weight above zero; give at least one.')
    return read_only(amounts / amounts.sum())
