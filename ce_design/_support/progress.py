"""Progress bars, which stay hidden unless a user asks for them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tqdm import tqdm

_progress_shown = ContextVar('progress_shown', default=False)


@contextmanager
def show_progress() -> Iterator[None]:
    """Within this context, work that takes over a second shows a progress bar on standard error.

    Yields
    ------
    None
        Use it as ``with cd.show_progress(): ...``.
    """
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
