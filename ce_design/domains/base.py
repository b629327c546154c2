"""The base class of all domains."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from icet import ClusterSpace
from numpy.typing import ArrayLike

from ce_design._support.arrays import Array, read_only
from ce_design._support.checks import check_count, check_semidefinite
from ce_design._support.seeds import Seed, resolve_seed
from ce_design.adapters.cluster_tables import ClusterTables, get_cluster_tables
from ce_design.candidates.recipes import array_to_text, settings_to_json
from ce_design.compositions.region import Region, free_region
from ce_design.lattice.pool import StructurePool

# So many cluster vectors are copied at a time.
ROWS_PER_CHUNK = 20_000


class Population(NamedTuple):
    """Structures, each with its share. The shares sum to one."""

    pool: StructurePool
    shares: Array


class DomainMatrix:
    """D = ⟨xᵀx⟩ over a population of structures (Mueller and Ceder, 2010, Eq. 22).

    Use a subclass, or this class to give a matrix of your own a description.

    Parameters
    ----------
    cluster_space
        The cluster space whose cluster vectors are x.
    matrix
        D, symmetric and positive semidefinite, of shape (p, p) for p parameters.
    description
        The population in words.

    Attributes
    ----------
    matrix
        D, of shape (p, p), in icet's basis and column order.
    description
        The population in words.
    """

    # The kind and the JSON arguments of a domain that its constructor's arguments describe.
    _made_from: tuple[str, dict[str, Any]] | None = None
    _reusable = True
    # Whether σ√τ has the unit of the fitted values. It has not where D is the gradient of, say, a temperature.
    _in_fit_unit = True
    # The structures that the matrix is the average of, where it is no closed formula.
    _population: Population | None = None

    def __init__(self, cluster_space: ClusterSpace, matrix: ArrayLike, description: str = 'a given matrix') -> None:
        tables = get_cluster_tables(cluster_space)
        self._store(tables, check_semidefinite(matrix, len(tables), 'domain'), description)

    @property
    def mean(self) -> Array:
        """⟨x⟩, of shape (p,). It is the first row of D, because every cluster vector starts with 1."""
        return self.matrix[0]

    @property
    def recipe(self) -> dict[str, Any]:
        """How the domain was made, as JSON data, from which a campaign makes it again.

        Its keys are ``kind``, ``arguments``, ``description`` and ``reusable``. The last is false for a domain that
        follows from one round's candidates or fit, so that the next round makes its own. ``in_fit_unit`` is
        there, and false, for the domain of a result in another unit, such as an ordering temperature.
        """
        kind, arguments = self._ingredients()
        recipe = {'kind': kind, 'arguments': arguments, 'description': self.description, 'reusable': self._reusable}
        return recipe if self._in_fit_unit else recipe | {'in_fit_unit': False}

    def sample(self, n_structures: int, *, random_seed: Seed = None) -> StructurePool:
        """Draw structures from the population. Infinite crystals give cells of about 100 active sites.

        Parameters
        ----------
        n_structures
            How many to draw. The same structure can come up more than once.
        random_seed
            An integer or a Generator that makes the draw repeatable.

        Returns
        -------
        StructurePool
            The structures, with vacancies as X.
        """
        count = check_count(n_structures, 'n_structures')
        return self._draw(count, np.random.default_rng(resolve_seed(random_seed)))

    def sample_compositions(self, n_compositions: int, *, random_seed: Seed = None) -> pd.DataFrame:
        """Draw compositions from the population.

        Parameters
        ----------
        n_compositions
            How many to draw.
        random_seed
            An integer or a Generator that makes the draw repeatable.

        Returns
        -------
        pandas.DataFrame
            Site fractions, with a column such as ``A:Ag`` for each species of each sublattice or site class.
        """
        count = check_count(n_compositions, 'n_compositions')
        rng = np.random.default_rng(resolve_seed(random_seed))
        region = self._region()
        return region.to_dataframe(self._draw_fractions(count, rng, region))

    def __repr__(self) -> str:
        return f'{type(self).__name__}: {self.description}'

    def _store(self, tables: ClusterTables, matrix: Array, subject: str, *conditions: str) -> None:
        """Set the matrix, and the description from what the population is and the conditions that it meets."""
        self.tables = tables
        self.matrix = read_only((matrix + matrix.T) / 2)
        self._conditions = '; '.join(condition for condition in conditions if condition)
        self.description = f'{subject}, with {self._conditions}' if self._conditions else subject

    def _store_population(self, tables: ClusterTables, population: Population, subject: str, *conditions: str) -> None:
        self._population = population
        self._store(tables, second_moments(tables.vectors(population.pool), population.shares), subject, *conditions)

    @property
    def _subject(self) -> str:
        """The description without its conditions."""
        return self.description.removesuffix(f', with {self._conditions}')

    def _remember(self, kind: str, **arguments: Any) -> None:
        self._made_from = (kind, settings_to_json(arguments))

    def _ingredients(self) -> tuple[str, dict[str, Any]]:
        """The kind and the arguments of the recipe."""
        return self._made_from or ('matrix', {'matrix': array_to_text(self.matrix), 'size': len(self.matrix)})

    def _region(self) -> Region:
        """The groups of sites by which compositions are reported."""
        return free_region(self.tables.lattice)

    def _draw(self, count: int, rng: np.random.Generator) -> StructurePool:
        if self._population is None:
            return self._build_structures(count, rng)
        pool, shares = self._population
        return pool.take(rng.choice(len(pool), count, p=shares))

    def _build_structures(self, count: int, rng: np.random.Generator) -> StructurePool:
        """New random structures, for a domain that is a closed formula."""
        raise ValueError(f'{self!r} is a matrix with no structures behind it; sample from another domain.')

    def _draw_fractions(self, count: int, rng: np.random.Generator, region: Region) -> Array:
        return self._draw(count, rng).fractions(region.groups)


def resolve_domain(cluster_space: ClusterSpace, domain: DomainMatrix | ArrayLike) -> DomainMatrix:
    """Return a domain of this cluster space, from a domain or a plain array."""
    if not isinstance(domain, DomainMatrix):
        return DomainMatrix(cluster_space, domain)
    get_cluster_tables(cluster_space).check_same(domain.tables, 'domain')
    return domain


def second_moments(vectors: Array, shares: Array) -> Array:
    """Σ share · xᵀx, without a second copy of a large pool."""
    matrix = np.zeros((vectors.shape[1], vectors.shape[1]))
    for start in range(0, len(vectors), ROWS_PER_CHUNK):
        part = slice(start, start + ROWS_PER_CHUNK)
        scaled = vectors[part] * np.sqrt(shares[part, None])
        matrix += scaled.T @ scaled
    return matrix
