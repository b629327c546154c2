"""One number per row, to find equal rows quickly."""

import numpy as np

from ce_design._support.arrays import Array


def hash_rows(vectors: Array) -> Array:
    """One number per vector, which differs for different vectors."""
    return vectors @ np.sin(np.arange(vectors.shape[-1]) ** 2 + 1.0)
