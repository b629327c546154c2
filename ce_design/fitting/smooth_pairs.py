"""The part of the pair ECIs that changes smoothly with distance, as strain and electrostatics make it."""

import numpy as np

from ce_design._support.arrays import Array
from ce_design.adapters.cluster_tables import ClusterTables, Terms
from ce_design.linear_model.factors import compress

type Species = tuple[str, ...]

# The smooth ECIs fall with this power of the distance.
DECAY = 2.0
# Those at the distances r and r′ have the correlation exp(−|ln r/r′| / this).
CORRELATION_LENGTH = 0.35
# The curve is straight between knots this far apart in ln r, so that any number of orbits needs few numbers.
KNOT_SPACING = 0.05


def smooth_directions(tables: ClusterTables, log_sizes: Array, relative_multiplicities: Array) -> Array:
    """U, for which UUᵀ is the covariance of the smooth part, with a width of one at the nearest pair.

    Each two point functions of two sublattices have one random curve J(r), which all their orbits share. A parameter
    is its multiplicity times J. The arguments give ln(r/r₁) and m/m₁ for each parameter, against the nearest pair.
    """
    widths = relative_multiplicities * np.exp(-DECAY * log_sizes)
    blocks = [np.zeros((len(tables), 0))]
    for tensors in _tensor_entries(tables).values():
        columns = np.array(list(tensors))
        curves = widths[columns, None] * _curve_basis(log_sizes[columns])
        loadings = np.einsum('ck,cab->kabc', curves, np.array(list(tensors.values())))
        directions = compress(loadings.reshape(-1, len(columns))).T
        blocks.append(np.zeros((len(tables), directions.shape[1])))
        blocks[-1][columns] = directions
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
