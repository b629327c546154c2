"""Checks of the numbers and arrays that users pass in."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ce_design._support.arrays import Array

# A matrix that was saved or summed in another order is off by less than this share of its largest entry.
MATRIX_ROUNDING = 1e-9


def list_some(items: Sequence[object], most: int = 8) -> str:
    """The first few items, and how many more there are."""
    if not len(items):
        return 'none'
    text = ', '.join(map(str, items[:most]))
    return f'{text} and {len(items) - most} more' if len(items) > most else text


def check_count(value: Any, name: str, least: int = 1) -> int:
    """Return ``value`` as a whole number of at least ``least``."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f'{name} is {value!r}; give a whole number of at least {least}.')
    return int(value)


def check_positive(value: Any, name: str) -> float:
    """Return ``value`` as a finite number above zero."""
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f'{name} is {value!r}; give a finite number above zero.')
    return float(value)


def as_numbers(values: ArrayLike, name: str) -> Array:
    """Return ``values`` as an array of floats."""
    try:
        return np.asarray(values, dtype=float)
    except TypeError, ValueError:
        raise ValueError(f'{name} is a {type(values).__name__}; give an array of numbers.') from None


def check_amounts(values: ArrayLike | None, length: int, name: str) -> Array:
    """Return ``length`` finite, non-negative numbers; ``None`` gives ones."""
    if values is None:
        return np.ones(length)
    amounts = as_numbers(values, name)
    if amounts.shape != (length,):
        raise ValueError(f'{name} has shape {amounts.shape}; give {length} numbers, one for each entry.')
    bad = np.flatnonzero(~(np.isfinite(amounts) & (amounts >= 0)))
    if len(bad):
        raise ValueError(f'{name}[{bad[0]}] is {amounts[bad[0]]}; give finite numbers from zero up.')
    return amounts


def check_semidefinite(values: ArrayLike, size: int, name: str) -> Array:
    """Return a symmetric, positive semidefinite matrix of shape (size, size)."""
    matrix = as_numbers(values, f'The {name}')
    if matrix.shape != (size, size):
        raise ValueError(
            f'The {name} has shape {matrix.shape}, but there are {size} parameters; '
            f'give a matrix of shape ({size}, {size}).'
        )
    if not np.isfinite(matrix).all():
        raise ValueError(f'The {name} holds NaN or infinity; give finite numbers.')
    tolerance = MATRIX_ROUNDING * np.abs(matrix).max()
    if np.abs(matrix - matrix.T).max() > tolerance:
        raise ValueError(f'The {name} is not symmetric; give a symmetric, positive semidefinite matrix.')
    matrix = (matrix + matrix.T) / 2
    # Most priors are diagonal, and in a wide space their eigenvalues would take seconds.
    is_diagonal = np.count_nonzero(matrix) == np.count_nonzero(matrix.diagonal())
    lowest = matrix.diagonal().min() if is_diagonal else np.linalg.eigvalsh(matrix)[0]
    if lowest < -tolerance:
        raise ValueError(
            f'The {name} is not positive semidefinite (it has the eigenvalue {lowest:.3g}); '
            'build it as a sum of outer products, such as X.T @ X.'
        )
    return matrix


def check_indices(values: Any, length: int, name: str) -> Array:
    """Return distinct indices into ``length`` candidates."""
    indices = [check_count(value, f'An index in {name}', least=0) for value in values]
    if indices and max(indices) >= length:
        raise ValueError(f'{name} holds the index {max(indices)}, but there are only {length} candidates.')
    if len(set(indices)) < len(indices):
        raise ValueError(f'{name} holds an index twice; list each candidate once.')
    return np.array(indices, dtype=np.int64)
