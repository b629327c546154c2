"""Σ_T J_T W J_Tᵀ over many sets T, at a cost that hardly depends on their number.

Each J_T is a sum of the derivatives P of a few cases, J_T = Σ_c n_Tc P_c. So the sets enter only through the
numbers C_cd = Σ_T n_Tc n_Td, and the sum is Σ_cd C_cd P_c W P_dᵀ. See docs/theory.md.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csc_array, csr_array

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled
from ce_design.domains.exact.derivatives import Derivatives

# Few enough for the products of a quinary quadruplet to stay in the processor's cache.
COLUMNS_AT_ONCE = 16


class SharedSets(NamedTuple):
    """Sets T whose sites lie in the same groups."""

    counts: csr_array  # n, of shape (sets, cases)
    weights: Array
    sizes: Array  # per set: the index of its cell's size, which selects W


class _Sparse(NamedTuple):
    """A compressed sparse matrix, as numba takes it."""

    starts: Array
    indices: Array
    values: Array

    @classmethod
    def create(cls, matrix: csr_array | csc_array) -> _Sparse:
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.uint32), matrix.data)


def add_sets(sets: SharedSets, couplings: Array, derivatives: Derivatives, spans: Array, upper: Array) -> None:
    """Add the sum over some sets to the upper triangle of D; what lands below the diagonal is to be ignored.

    ``couplings`` holds W for each size. The cases are sorted by orbit, and ``spans`` gives for each the first
    column of its orbit, the end of those columns, and the number of codes that it may use.
    """
    cases = np.unique(sets.counts.indices).astype(np.int64)
    counts = sets.counts[:, cases].sorted_indices()
    by_set = _Sparse.create(counts)
    by_case = _Sparse.create(counts.multiply(sets.weights[:, None]).tocsc())
    _, orbit_starts = np.unique(spans[cases, 0], return_index=True)
    # Clusters of low order reach only the first codes. Cases with the same reach share a matrix product.
    widths = spans[cases, 2]
    band_starts = np.flatnonzero(np.diff(widths, prepend=-1))
    bands = np.column_stack([band_starts, [*band_starts[1:], len(cases)], widths[band_starts]])
    for start, end in zip(orbit_starts, [*orbit_starts[1:], len(cases)]):
        pairs = _count_pairs(by_set, by_case, sets.sizes, len(couplings), start, end)
        orbit_first, orbit_end, _ = spans[cases[start]]
        for first in range(orbit_first, orbit_end, COLUMNS_AT_ONCE):
            n_columns = min(COLUMNS_AT_ONCE, orbit_end - first)
            coupled = _couple(derivatives, cases[start:end], couplings, first, n_columns, widths[:end].max())
            _add_products(derivatives, cases[:end], bands, pairs, coupled, first, upper[:orbit_end])


@compiled
def _count_pairs(by_set: _Sparse, by_case: _Sparse, sizes: Array, n_sizes: int, start: int, end: int) -> Array:
    """C[size, d, c] for the cases d from ``start`` to ``end``, and all cases c before ``end``."""
    pairs = np.zeros((n_sizes, end - start, end))
    for case in range(start, end):
        for own in range(by_case.starts[case], by_case.starts[case + 1]):
            shared_set = by_case.indices[own]
            weight = by_case.values[own]
            size = sizes[shared_set]
            for other in range(np.uint64(by_set.starts[shared_set]), np.uint64(by_set.starts[shared_set + 1])):
                if by_set.indices[other] >= end:
                    break
                pairs[size, case - start, by_set.indices[other]] += weight * by_set.values[other]
    return pairs


@compiled
def _couple(derivatives: Derivatives, cases: Array, couplings: Array, first: int, n_columns: int, width: int) -> Array:
    """(P_d W)[size, d, column, code] for the cases d of one orbit, in ``n_columns`` columns from ``first``."""
    coupled = np.zeros((len(couplings), len(cases), n_columns, width))
    for size in range(len(couplings)):
        for index, case in enumerate(cases):
            for entry in range(derivatives.bounds[case], derivatives.bounds[case + 1]):
                column = derivatives.columns[entry] - first
                if not 0 <= column < n_columns:
                    continue
                own_code = derivatives.codes[entry]
                amount = derivatives.amounts[entry]
                for code in range(width):
                    coupled[size, index, column, code] += amount * couplings[size, own_code, code]
    return coupled


@compiled
def _add_products(
    derivatives: Derivatives, cases: Array, bands: Array, pairs: Array, coupled: Array, first: int, upper: Array
) -> None:
    """Add Σ_c P_c Σ_d C_cd (P_d W)ᵀ to the columns of D from ``first``, for which ``coupled`` holds P_d W."""
    n_sizes, n_own, n_columns, n_codes = coupled.shape
    pairs = pairs.reshape(n_sizes * n_own, len(cases))
    coupled = coupled.reshape(n_sizes * n_own, n_columns, n_codes)
    # The rows of D lie far apart in memory, so the sums are collected first.
    block = np.zeros((len(upper), n_columns))
    for band in range(len(bands)):
        start, end, width = bands[band, 0], min(bands[band, 1], len(cases)), bands[band, 2]
        if start >= end:
            break
        sums = np.ascontiguousarray(pairs[:, start:end]).T @ _first_codes(coupled, width)
        sums = sums.reshape(end - start, width, n_columns)
        for index, case in enumerate(cases[start:end]):
            for entry in range(derivatives.bounds[case], derivatives.bounds[case + 1]):
                row = derivatives.columns[entry]
                code = derivatives.codes[entry]
                amount = derivatives.amounts[entry]
                for column in range(n_columns):
                    block[row, column] += amount * sums[index, code, column]
    for row in range(len(block)):
        for column in range(n_columns):
            upper[row, first + column] += block[row, column]


@compiled
def _first_codes(coupled: Array, width: int) -> Array:
    """Each matrix of a stack, cut to its first codes, transposed and flattened."""
    n_matrices, n_columns, _ = coupled.shape
    part = np.empty((n_matrices, width, n_columns))
    for matrix in range(n_matrices):
        for code in range(width):
            for column in range(n_columns):
                part[matrix, code, column] = coupled[matrix, column, code]
    return part.reshape(n_matrices, width * n_columns)
