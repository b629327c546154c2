"""Random seeds that a result can record."""

import numpy as np

type Seed = int | np.random.Generator | None


def resolve_seed(random_seed: Seed) -> int:
    """Return an integer that reproduces the run, drawing one if none is given."""
    if random_seed is None or isinstance(random_seed, np.random.Generator):
        return int(np.random.default_rng(random_seed).integers(2**31))
    if not isinstance(random_seed, int | np.integer) or random_seed < 0:
        raise ValueError(f'random_seed is {random_seed!r}; give an integer from 0 up, a Generator or None.')
    return int(random_seed)
