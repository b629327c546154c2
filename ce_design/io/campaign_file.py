"""The campaign file: an ASE database with one row per structure. docs/campaigns.md gives the format."""

import json
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ase.db
import numpy as np
from ase import Atoms
from icet import ClusterSpace

from ce_design import __version__
from ce_design._support.atomic import staged
from ce_design.adapters.icet_files import to_recipe
from ce_design.io.export import ID_KEY, Record, for_dft

FORMAT_VERSION = 1
SECTION = 'ce_design'

Database = Any


def connect(path: Path) -> Database:
    """Open a database. SQLite locks by itself, and ASE's lock file would outlive a killed process."""
    with path.open('rb') as file:
        is_json = file.read(1) == b'{'
    return ase.db.connect(path, type='json' if is_json else 'db', use_lock_file=False)


def is_campaign(path: Path) -> bool:
    """Whether this package wrote the file."""
    try:
        return path.is_file() and path.stat().st_size > 0 and SECTION in connect(path).metadata
    except (sqlite3.DatabaseError, ValueError):
        return False


def read_header(database: Database) -> dict[str, Any]:
    """How the campaign was made: its cluster space and its rounds."""
    header = database.metadata[SECTION]
    if header['format_version'] > FORMAT_VERSION:
        raise ValueError(
            f'{Path(database.filename).name} has format version {header["format_version"]}, but ce_design '
            f'{__version__} reads up to version {FORMAT_VERSION}; upgrade ce_design.'
        )
    return dict(header)


def write_header(database: Database, header: dict[str, Any]) -> None:
    """Replace the header, and keep the user's own metadata."""
    plain = json.loads(json.dumps(header, default=lambda value: np.asarray(value).tolist()))
    database.metadata = database.metadata | {SECTION: plain}


def open_campaign(path: Path) -> Database:
    """Open an existing campaign file."""
    if not path.is_file():
        raise FileNotFoundError(f'{path} does not exist; give the database that a design was written to.')
    if not is_campaign(path):
        raise ValueError(f'{path} was not written by ce_design; give the database that a design was written to.')
    return connect(path)


@contextmanager
def create(path: Path, cluster_space: ClusterSpace, overwrite: bool, format: str = 'db') -> Iterator[Database]:
    """A new campaign file, which appears only once it is complete."""
    if overwrite and is_campaign(path) and any('ce_value' in row or 'energy' in row for row in connect(path).select()):
        raise FileExistsError(f'{path} holds results, which overwriting would lose; add to it, or delete it yourself.')
    with staged(path, overwrite) as scratch:
        with ase.db.connect(scratch, type='db', use_lock_file=False) as database:
            header = {'format_version': FORMAT_VERSION, 'cluster_space': to_recipe(cluster_space), 'rounds': []}
            write_header(database, header)
            yield database
        if format == 'json':
            source, target = connect(scratch), scratch.with_name('rows')
            with ase.db.connect(target, type='json', use_lock_file=False) as copy:
                for row in source.select():
                    copy.write(row.toatoms(), row.key_value_pairs, row.data)
                copy.metadata = source.metadata
            target.replace(scratch)


@contextmanager
def transaction(path: Path) -> Iterator[Database]:
    """Changes that take effect together or not at all, while other writers wait."""
    database = connect(path)
    if database.type == 'json':
        with staged(path, overwrite=True) as scratch:
            yield connect(Path(shutil.copy(path, scratch)))
        return
    with database:
        database.connection.execute('BEGIN IMMEDIATE')
        # ASE commits whenever this count reaches a multiple of 5,000.
        database.change_count = 0.5
        yield database


def read_records(database: Database) -> dict[str, Record]:
    """The campaign's structures by id. Rows that users added themselves are passed over."""
    records = {}
    for row in database.select(ID_KEY):
        if 'ce_ideal' in row.data and row[ID_KEY] not in records:
            arrays, status = row.data['ce_ideal'], row.get('ce_status')
            if status not in ('planned', 'done', 'failed') or (status == 'done' and 'ce_value' not in row):
                status = 'planned'
            ideal = Atoms(
                arrays['numbers'], arrays['positions'], cell=arrays['cell'], pbc=True, info={ID_KEY: row[ID_KEY]}
            )
            value = row.ce_value if status == 'done' else np.nan
            records[row[ID_KEY]] = Record(
                row[ID_KEY], ideal, row.get('ce_round', 0), status, value, row.get('ce_problem', '')
            )
    return records


def store_records(database: Database, records: Iterable[Record]) -> None:
    """Update the keys of known rows, and add the others.

    A new row's own atoms are ready for DFT, and the ideal ones travel in its data.
    """
    rows = {row[ID_KEY]: row.id for row in reversed(list(database.select(ID_KEY, include_data=False)))}
    for record in records:
        keys = {ID_KEY: record.id, 'ce_round': record.round, 'ce_status': record.status}
        keys |= {'ce_value': float(record.value)} if record.status == 'done' else {}
        keys |= {'ce_problem': record.problem} if record.problem else {}
        if record.id in rows:
            database.update(rows[record.id], delete_keys=['ce_problem'], **keys)
        else:
            arrays = {
                'numbers': record.ideal.numbers,
                'positions': record.ideal.positions,
                'cell': record.ideal.cell.array,
            }
            database.write(for_dft(record.ideal), keys, {'ce_ideal': arrays})
