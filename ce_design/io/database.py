"""ASE databases with transactions, and with errors that say what is wrong with the file."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import ase.db

from ce_design._support.atomic import SQLITE_HEADER

# An ASE database. Within the contexts below, its `connection` is an open SQLite connection.
Database = Any

# How long to wait for another program's change, as long as ASE does.
LOCK_WAIT_SECONDS = 20.0


def file_kind(path: Path) -> str | None:
    """``'db'`` for SQLite, ``'json'`` for JSON, or ``None``, by the first bytes of a file."""
    with path.open('rb') as file:
        start = file.read(len(SQLITE_HEADER))
    if start == SQLITE_HEADER:
        return 'db'
    return 'json' if start.startswith(b'{') else None


def connect(path: Path) -> Database:
    """Open a database. SQLite locks by itself, and ASE's lock file would outlive a killed process."""
    return ase.db.connect(path, type=file_kind(path) or 'db', use_lock_file=False)


def has_table(database: Database, name: str) -> bool:
    """Whether an open SQLite database has this table."""
    return bool(database.connection.execute('SELECT 1 FROM sqlite_master WHERE name = ?', [name]).fetchone())


@contextmanager
def transaction(path: Path, *, writes: bool) -> Iterator[Database]:
    """One consistent view of an SQLite file. Changes take effect together or not at all, while others wait."""
    with plain_errors(path), _wrap(sqlite3.connect(path, timeout=LOCK_WAIT_SECONDS), path) as database:
        database.connection.execute('BEGIN IMMEDIATE' if writes else 'BEGIN')
        yield database
        database.connection.commit()


@contextmanager
def private_copy(path: Path) -> Iterator[Database]:
    """A temporary SQLite copy of a database of either kind, with the same row ids."""
    # SQLite takes the empty name for a temporary file that it deletes itself.
    with plain_errors(path), _wrap(sqlite3.connect(''), path) as copy:
        if file_kind(path) == 'json':
            _copy_json(connect(path), copy)
        else:
            with transaction(path, writes=False) as source:
                # Reading takes the lock, for which a backup would wait without end.
                has_table(source, 'systems')
                source.connection.backup(copy.connection)
        yield copy


def save_copy(database: Database, path: Path) -> None:
    """Write an open SQLite database to a new file, without its unused space."""
    database.connection.commit()
    database.connection.execute('VACUUM INTO ?', [str(path)])


@contextmanager
def _wrap(connection: sqlite3.Connection, path: Path) -> Iterator[Database]:
    """ASE's interface to a connection. What has not been committed when the context ends is rolled back."""
    database: Database = ase.db.connect(path, type='db', use_lock_file=False)
    database.connection = connection
    # ASE counts its calls, and commits whenever the count is a multiple of 5,000. From here it never is.
    database.change_count = 0.5
    with closing(connection):
        yield database


def _copy_json(source: Database, target: Database) -> None:
    # This makes ASE create its tables.
    target.count()
    target.connection.execute("INSERT INTO sqlite_sequence VALUES ('systems', 0)")
    for row in sorted(source.select(), key=lambda row: row.id):
        target.connection.execute("UPDATE sqlite_sequence SET seq = ? WHERE name = 'systems'", [row.id - 1])
        target.write(row, row.key_value_pairs, dict(row.data))
    target.metadata = source.metadata


@contextmanager
def plain_errors(path: Path) -> Iterator[None]:
    """Turn SQLite's errors into ones that name the file and the remedy."""
    try:
        yield
    except sqlite3.DatabaseError as error:
        if 'locked' in str(error):
            raise TimeoutError(f'{path} is locked by another program; try again when that has finished.') from error
        if 'readonly' in str(error) or 'unable to open' in str(error):
            raise PermissionError(f'{path} or its folder is read-only; work on a copy, or allow writing.') from error
        if 'disk is full' in str(error) or 'I/O error' in str(error):
            raise OSError(f'{path} is unchanged, because the disk failed ({error}); check its free space.') from error
        raise ValueError(f'{path} is damaged ({error}); restore it from a copy.') from error
