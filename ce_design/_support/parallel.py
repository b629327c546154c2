"""Compilation, threads, progress and seeds, shared by every layer."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

import numba
import numpy as np
import scipy.linalg  # noqa: F401  (compiled code calls SciPy's BLAS, which must be loaded to be limited)
from joblib import Parallel, delayed
from numpy.typing import ArrayLike, NDArray
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

Array = NDArray[Any]
Seed = int | np.random.Generator | None

_progress_shown = ContextVar('progress_shown', default=False)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile with numba, and cache the result on disk where some folder is writable."""
    options = {'nogil': True, 'error_model': 'numpy', 'fastmath': {'reassoc', 'contract', 'nsz', 'arcp'}}
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:
        return numba.njit(**options)(function)


@cache
def _thread_controller() -> ThreadpoolController:
    return ThreadpoolController()


def one_thread() -> AbstractContextManager[Any]:
    """Limit BLAS to one thread: small products run faster, and round the same for any ``n_jobs``."""
    return _thread_controller().limit(limits=1, user_api='blas')


def run_jobs(function: Callable[..., Any], jobs: Sequence[tuple], n_jobs: int | None) -> Iterator[Any]:
    """Yield ``function(*job)`` in order. Kernels release the GIL, so threads are the default backend."""
    results = Parallel(n_jobs=n_jobs, prefer='threads', return_as='generator')
    return results(delayed(function)(*job) for job in jobs)


@contextmanager
def show_progress() -> Iterator[None]:
    """Within this context, work that takes over a second shows a progress bar on standard error."""
    token = _progress_shown.set(True)
    try:
        yield
    finally:
        _progress_shown.reset(token)


def progress_bar(description: str, total: float) -> tqdm:
    """A bar that stays hidden outside :func:`show_progress`."""
    return tqdm(
        desc=description,
        total=total,
        delay=1.0,
        leave=False,
        disable=not _progress_shown.get(),
        bar_format='{desc}: {percentage:3.0f}%|{bar}| {elapsed}<{remaining}',
    )


def resolve_seed(random_seed: Seed) -> int:
    """Return an integer that reproduces the run, drawing one if none is given."""
    if random_seed is None or isinstance(random_seed, np.random.Generator):
        return int(np.random.default_rng(random_seed).integers(2**31))
    if not isinstance(random_seed, int | np.integer) or random_seed < 0:
        raise ValueError(f'random_seed is {random_seed!r}; give an integer from 0 up, a Generator or None.')
    return int(random_seed)


def read_only(values: ArrayLike, dtype: type = float) -> Array:
    """Return a copy that cannot be changed in place."""
    copy: Array = np.array(values, dtype=dtype)
    copy.flags.writeable = False
    return copy
