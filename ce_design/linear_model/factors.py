"""Square roots and inverses of positive semidefinite matrices."""

import numpy as np
from scipy.linalg import lapack

from ce_design._support.arrays import Array
from ce_design.linear_model.tolerances import RANK_TOLERANCE

# Of a matrix with a unit diagonal, rounding leaves pivots of up to about 1e-14 in directions that are empty.
LEAST_PIVOT = 1e-12
# A column is scaled up by at most this much against the longest, or rounding noise would pass for a measurement.
MOST_COLUMN_GAIN = 1e5
# The number of columns that LAPACK updates at a time.
QR_BLOCK = 32


def squared_norms(rows: Array) -> Array:
    """The squared length of one row, or of each of several."""
    return np.einsum('...j,...j->...', rows, rows)


def column_scales(norms: Array) -> Array:
    """What to divide columns of these lengths by, so that their units do not decide the rank."""
    return np.maximum(norms, (norms.max() or 1.0) / MOST_COLUMN_GAIN)


def square_root(matrix: Array) -> Array:
    """Return rows R, of shape (rank, p), with RᵀR equal to a positive semidefinite matrix."""
    scales = np.sqrt(np.maximum(np.diag(matrix), 0))
    is_diagonal = np.count_nonzero(matrix) == np.count_nonzero(scales)
    if is_diagonal:
        return np.diag(scales)[scales > 0]
    scales[scales == 0] = 1
    triangle, order = _pivoted_cholesky(matrix / np.outer(scales, scales))
    return triangle[:, np.argsort(order)] * scales


def whiten(matrix: Array) -> Array:
    """Return W, of shape (p, rank), with WᵀAW = I for a positive semidefinite matrix A."""
    scales = column_scales(np.sqrt(np.diag(matrix)))
    triangle, order = _pivoted_cholesky(matrix / np.outer(scales, scales))
    rank = len(triangle)
    whitener = np.zeros((len(matrix), rank))
    if rank:
        whitener[order[:rank]] = lapack.dtrtri(triangle[:, :rank])[0]
    return whitener / scales[:, None]


def invert(matrix: Array) -> Array:
    """The inverse of a positive definite matrix, at a third of the cost of a general inverse."""
    triangle, has_failed = lapack.dpotrf(matrix.T)
    if has_failed:
        return np.linalg.pinv(matrix, hermitian=True)
    whitener = lapack.dtrtri(triangle, overwrite_c=True)[0]
    return whitener @ whitener.T


def compress(*blocks: Array) -> Array:
    """Return at most p rows with the Gram matrix of all these. If there are p, they form an upper triangle."""
    first = blocks[0]
    rest = np.vstack([first[:0], *blocks[1:]])
    size = first.shape[1]
    if len(first) + len(rest) < size:
        return np.vstack([first, rest])
    if len(first) != size or np.tril(first, -1).any():
        return np.asarray(np.linalg.qr(np.vstack([first, rest]), mode='r'))
    # Adding n rows to a triangle, such as the root of a prior, takes np² steps and not p³.
    return lapack.dtpqrt(0, min(size, QR_BLOCK), first, rest)[0] if len(rest) else first


def invert_triangle(rows: Array) -> Array | None:
    """The inverse of compressed rows, or ``None`` unless they surely have full rank."""
    if len(rows) < rows.shape[1]:
        return None
    inverse, has_zero_pivot = lapack.dtrtri(rows)
    with np.errstate(over='ignore', invalid='ignore'):
        condition_bound = np.linalg.norm(rows) * np.linalg.norm(inverse)
    return inverse if not has_zero_pivot and condition_bound < 1 / RANK_TOLERANCE else None


def _pivoted_cholesky(matrix: Array) -> tuple[Array, Array]:
    """An upper triangle of shape (rank, p) that is a root of the matrix with its columns in the returned order."""
    triangle, pivots, rank, _ = lapack.dpstrf(matrix, tol=LEAST_PIVOT)
    return np.triu(triangle[:rank]), pivots - 1
