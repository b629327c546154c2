"""The one way to write a file: all or nothing, and never over a campaign that holds results."""

import mmap
import os
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

SQLITE_HEADER = b'SQLite format 3\0'

# A row of a campaign with an energy or a value, in any version of the format.
_ROWS_WITH_RESULTS = """
    SELECT 1 FROM keys JOIN systems USING (id)
    WHERE key = 'ce_value' OR (key = 'ce_id' AND energy IS NOT NULL)
"""


def check_writable(path: Path, overwrite: bool) -> None:
    """Refuse a path that is taken, or whose folder is missing."""
    if path.is_dir() and any(path.iterdir()):
        raise FileExistsError(f'The folder {path} exists and is not empty; choose another name.')
    if path.is_file():
        _protect_results(path)
        if not overwrite:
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


def _protect_results(path: Path) -> None:
    """Refuse a campaign with results, and a database that cannot show that it is none."""
    remedy = 'choose another name, or delete it yourself'
    try:
        holds_results = _holds_results(path)
    except sqlite3.DatabaseError as error:
        raise FileExistsError(f'{path} is locked or damaged ({error}), and may hold results; {remedy}.') from None
    if holds_results:
        raise FileExistsError(f'{path} holds results, which overwriting would lose; {remedy}.')


def _holds_results(path: Path) -> bool:
    if path.stat().st_size == 0:
        return False
    with path.open('rb') as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        if content[: len(SQLITE_HEADER)] != SQLITE_HEADER:
            # A JSON campaign, whole or cut off, or a database that has lost its header.
            has_values = content.find(b'ce_value') >= 0 or content.find(b'energy') >= 0
            return has_values and content.find(b'ce_ideal') >= 0
    with closing(sqlite3.connect(path, timeout=1)) as connection:
        # A running change may be the one that brings the first results.
        connection.execute('BEGIN IMMEDIATE' if os.access(path, os.W_OK) else 'BEGIN')
        tables = {name for (name,) in connection.execute('SELECT name FROM sqlite_master')}
        if 'ce_values' in tables and connection.execute('SELECT 1 FROM ce_values').fetchone():
            return True
        return {'keys', 'systems'} <= tables and bool(connection.execute(_ROWS_WITH_RESULTS).fetchone())
