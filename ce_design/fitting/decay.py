"""The covariance of the parameters under a decay prior, as a function of the numbers that a fit learns."""

from collections.abc import Mapping
from functools import lru_cache
from itertools import combinations_with_replacement

import numpy as np
from scipy.linalg import expm
from scipy.sparse import csr_array

from ce_design._support.arrays import Array
from ce_design.adapters.cluster_tables import ClusterTables, Terms
from ce_design.fitting.smooth_pairs import smooth_directions
from ce_design.linear_model.bayes.covariance import Covariance

type SpeciesCovariances = Mapping[tuple[str, ...], Array]

# At least this share of each orbit's covariance ignores the species, so that Λ exists however lopsided they are.
LEAST_EVEN_SHARE = 1e-7


class DecayCovariance:
    """Builds C for one cluster space. It is zero for the empty cluster and the singlets, which are free.

    Two parameters of one orbit have the covariance w w′ ρ, for their widths w and w′. Think of the orbit's
    interaction as a tensor with one index of point functions for each site. Its entries have the covariance
    Π S[a, a′] over the sites, for each site's species covariance S. A parameter is the sum of the entries
    that symmetry makes equivalent, and ρ is the covariance of two such sums, scaled to one where each S is I.
    The pairs have a smooth part on top, which all their orbits share.

    Attributes
    ----------
    sublattices
        The species of each sublattice that has three or more, and so a species covariance.
    """

    def __init__(self, tables: ClusterTables) -> None:
        self._n_parameters = len(tables)
        self._offsets, self._slopes = _decay_terms(tables)
        self._smooth = smooth_directions(tables, -self._slopes[:, 2], np.exp(2 * self._offsets))
        self.sublattices = [group.symbols for group in tables.lattice.sublattices if len(group.symbols) > 2]

        parts = [self._products(tables, terms) for terms in tables.terms if terms.clusters.shape[1] > 1]
        nothing = (np.zeros(0, dtype=int), np.zeros(0), np.zeros((max(tables.orders), 0), dtype=int))
        places, self._weights, self._factors = (np.concatenate(arrays, axis=-1) for arrays in zip(nothing, *parts))
        places, self._entry_of_product = np.unique(places, return_inverse=True)
        self._rows, self._columns = np.divmod(places, len(tables))
        self._row_starts = np.searchsorted(self._rows, np.arange(len(tables) + 1))

    def __call__(
        self, exponents: Array, smoothness: float, species_covariances: SpeciesCovariances, even_share: float
    ) -> Covariance:
        """C for a prior's numbers. A sublattice without a species covariance has the identity."""
        matrices = [species_covariances.get(species, np.eye(len(species) - 1)) for species in self.sublattices]
        numbers = np.concatenate([[1.0], *(np.ravel(matrix) for matrix in matrices)])
        correlations = np.bincount(self._entry_of_product, self._weights * numbers[self._factors].prod(axis=0))
        even_share = max(even_share, LEAST_EVEN_SHARE)
        correlations = correlations * (1 - even_share) + even_share * (self._rows == self._columns)
        widths = np.exp(self._offsets + self._slopes @ exponents)
        entries = widths[self._rows] * widths[self._columns] * correlations
        sparse = csr_array((entries, self._columns, self._row_starts), shape=(self._n_parameters,) * 2)
        if not smoothness:
            return Covariance.from_sparse(sparse)
        return Covariance(sparse, np.exp(exponents[0]) * smoothness * self._smooth)

    def _products(self, tables: ClusterTables, terms: Terms) -> tuple[Array, Array, Array]:
        """The products that sum to an orbit's ρ: the place of each in C, its weight, and where its factors are.

        Factors index a list of 1 and then the entries of all species covariances. By symmetry, the first
        term of a parameter can stand for all of them on one side.
        """
        columns, firsts, counts = np.unique(terms.columns, return_index=True, return_counts=True)
        left, right = np.indices((len(columns), len(terms.columns))).reshape(2, -1)
        starts = np.cumsum([1] + [(len(species) - 1) ** 2 for species in self.sublattices])
        factors = np.zeros((max(tables.orders), len(left)), dtype=np.int32)
        for position, site in enumerate(terms.clusters[0, :, 0]):
            species = tables.lattice.symbols[site]
            if species in self.sublattices:
                functions = terms.functions[:, position] - 1
                entries = functions[firsts[left]] * (len(species) - 1) + functions[right]
                factors[position] = starts[self.sublattices.index(species)] + entries
        weights = np.sqrt(counts[left] / counts[terms.columns[right] - columns[0]])
        return columns[left] * len(tables) + terms.columns[right], weights, factors


@lru_cache(maxsize=4)
def get_decay_covariance(tables: ClusterTables) -> DecayCovariance:
    """The builder for a cluster space, kept for the next fit."""
    return DecayCovariance(tables)


def n_distortions(n_species: int) -> int:
    """How many numbers :func:`distort` takes for a sublattice."""
    return n_species * (n_species - 1) // 2


def distort(covariance: Array, steps: Array) -> Array:
    """A species covariance with the same trace, stretched by the exponential of a symmetric matrix of ``steps``."""
    logarithm = np.zeros_like(covariance)
    for (a, b), step in zip(combinations_with_replacement(range(len(covariance)), 2), steps):
        # The √2 makes every direction among the point functions equally likely.
        logarithm[a, b] = logarithm[b, a] = step if a == b else step / np.sqrt(2)
    root = np.linalg.cholesky(covariance)
    stretched = root @ expm(logarithm) @ root.T
    return stretched * np.trace(covariance) / np.trace(stretched)


def _decay_terms(tables: ClusterTables) -> tuple[Array, Array]:
    """Offsets and slopes that give the logarithms of the widths from the exponents."""
    interactions = np.flatnonzero(tables.orders > 1).tolist()
    nearest = min(interactions, key=lambda k: (tables.orders[k], tables.radii[k].round(8)), default=0)
    sizes = np.log(np.maximum(tables.radii / (tables.radii[nearest] or 1.0), 1))
    offsets = np.log(tables.multiplicities / tables.multiplicities[nearest]) / 2
    return offsets, np.column_stack([np.ones(len(tables)), tables.orders - 2, -sizes])
