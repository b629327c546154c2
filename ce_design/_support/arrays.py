"""The array type of all annotations, and read-only copies for frozen results."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

type Array = NDArray[Any]


def read_only(values: ArrayLike, dtype: type = float) -> Array:
    """Return a copy that cannot be changed in place."""
    copy: Array = np.array(values, dtype=dtype)
    copy.flags.writeable = False
    return copy
