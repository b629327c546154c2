"""Threads and joblib workers."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import cache
from typing import Any

import scipy.linalg  # noqa: F401  (compiled code calls SciPy's BLAS, which must be loaded to be limited)
from joblib import Parallel, delayed
from threadpoolctl import ThreadpoolController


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
