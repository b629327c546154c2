"""Writing files so that an interrupted write leaves the earlier data whole."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def check_writable(path: Path, overwrite: bool) -> None:
    """Refuse a path that is taken, or whose folder is missing."""
    if path.is_dir() and any(path.iterdir()):
        raise FileExistsError(f'The folder {path} exists and is not empty; choose another name.')
    if path.is_file() and not overwrite:
        raise FileExistsError(f'{path} exists; choose another name, or ask to overwrite it.')
    if not path.absolute().parent.is_dir():
        raise FileNotFoundError(f'The folder {path.parent} does not exist; create it, or choose another path.')


@contextmanager
def staged(path: Path, overwrite: bool) -> Iterator[Path]:
    """Yield a scratch path of the same name, and move what is written there into place in one step."""
    check_writable(path, overwrite)
    with tempfile.TemporaryDirectory(prefix='.ce-design-', dir=path.absolute().parent) as folder:
        scratch = Path(folder) / path.name
        yield scratch
        check_writable(path, overwrite)
        os.replace(scratch, path.resolve())
