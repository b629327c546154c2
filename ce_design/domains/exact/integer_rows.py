"""Finding equal rows of integers by 64-bit hashes, which sort much faster than the rows do."""

import numpy as np

from ce_design._support.arrays import Array


def hash_integers(*columns: Array) -> Array:
    """One number per row of these columns. It is not linear in them, so sums of hashes tell sets of rows apart."""
    # Odd multipliers lose no bits as the products overflow.
    *words, last = np.random.default_rng(0).integers(2**64, size=len(columns) + 1, dtype=np.uint64) | np.uint64(1)
    hashes = np.zeros(len(columns[0]), dtype=np.uint64)
    for word, column in zip(words, columns):
        hashes += word * column.astype(np.uint64)
    # Folding the high bits onto the low ones breaks the linearity.
    hashes ^= hashes >> np.uint64(32)
    hashes *= last
    return hashes ^ (hashes >> np.uint64(32))


def distinct_rows(*columns: Array) -> tuple[Array, Array]:
    """One row index for each distinct row of these columns, and for each row which of those it equals."""
    distinct, classes = np.unique(hash_integers(*columns), return_inverse=True)
    examples = np.zeros(len(distinct), dtype=np.int64)
    examples[classes] = np.arange(len(classes))
    return examples, classes
