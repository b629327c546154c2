"""The part of the pair ECIs that changes smoothly with distance, as strain and electrostatics make it."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from ce_design._support.arrays import Array
from ce_design.adapters.cluster_tables import ClusterTables, Terms

Species = tuple[str, ...]

# The smooth ECIs fall with this power of the distance.
DECAY = 2.25
# Those at the distances r and r′ have the correlation exp(−|ln r/r′| / this).
CORRELATION_LENGTH = 0.6
# The curve is straight between knots this far apart in ln r, so that any number of orbits needs few numbers.
KNOT_SPACING = 0.1


class _Bond(NamedTuple):
    """The pairs between two sublattices: their parameters, and how each depends on the numbers of the curves.

    ``loadings`` has the shape (parameters, knots, point functions of the first sublattice, those of the second).
    """

    first: Species
    second: Species
    columns: Array
    loadings: Array


class SmoothPairs:
    """Builds U, for which UUᵀ is the covariance of the smooth part, with a width of one at the nearest pair.

    Each two point functions of two sublattices have one random curve J(r), which all their orbits share. A
    parameter is its multiplicity times J.

    Parameters
    ----------
    tables
        The cluster space.
    log_sizes, relative_multiplicities
        For each parameter, ln(r/r₁) and m/m₁, against the nearest pair.
    """

    def __init__(self, tables: ClusterTables, log_sizes: Array, relative_multiplicities: Array) -> None:
        self._n_parameters = len(tables)
        widths = relative_multiplicities * np.exp(-DECAY * log_sizes)
        entries = _tensor_entries(tables)
        self._bonds = []
        for (first, second), tensors in entries.items():
            columns = np.array(list(tensors))
            curves = widths[columns, None] * _curve_basis(log_sizes[columns])
            loadings = np.einsum('ck,cab->ckab', curves, np.array(list(tensors.values())))
            self._bonds.append(_Bond(first, second, columns, loadings))

    def __call__(self, species_covariances: Mapping[Species, Array]) -> Array:
        """U, of shape (p, k). A sublattice without a species covariance has the identity."""

        def root(species: Species) -> Array:
            return np.linalg.cholesky(species_covariances.get(species, np.eye(len(species) - 1)))

        blocks = [np.zeros((self._n_parameters, 0))]
        for bond in self._bonds:
            loadings = root(bond.first).T @ bond.loadings @ root(bond.second)
            blocks.append(np.zeros((self._n_parameters, loadings[0].size)))
            blocks[-1][bond.columns] = loadings.reshape(len(loadings), -1)
        return np.hstack(blocks)


def _tensor_entries(tables: ClusterTables) -> dict[tuple[Species, Species], dict[int, Array]]:
    """By pair of sublattices and by parameter, the weights with which its ECI averages the entries J[a, b]."""
    entries: dict[tuple[Species, Species], dict[int, Array]] = {}
    for terms in tables.terms:
        if terms.clusters.shape[1] == 2:
            first, second = (tables.lattice.symbols[site] for site in terms.clusters[0, :, 0])
            for column in np.unique(terms.columns).tolist():
                tensor = _mean_of_entries(terms, column, (len(first) - 1, len(second) - 1))
                if first == second:
                    # Either end of such a pair could be the first.
                    tensor = (tensor + tensor.T) / 2
                sublattices = (min(first, second), max(first, second))
                entries.setdefault(sublattices, {})[column] = tensor if first <= second else tensor.T
    return entries


def _mean_of_entries(terms: Terms, column: int, shape: tuple[int, int]) -> Array:
    tensor = np.zeros(shape)
    functions = terms.functions[terms.columns == column] - 1
    np.add.at(tensor, tuple(functions.T), 1 / len(functions))
    return tensor


def _curve_basis(log_sizes: Array) -> Array:
    """A row for each distance, which takes independent normal numbers to the random curve there."""
    knots = np.arange(0, log_sizes.max() + KNOT_SPACING, KNOT_SPACING)
    correlations = np.exp(-np.abs(knots[:, None] - knots) / CORRELATION_LENGTH)
    at_knots = np.linalg.cholesky(correlations)
    return np.column_stack([np.interp(log_sizes, knots, column) for column in at_knots.T])
