"""The campaign file: an ASE database with one row per structure. docs/campaigns.md gives the format."""

import base64
import json
import shutil
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from math import isqrt
from pathlib import Path
from typing import Any

import ase.db
import ase.io
import numpy as np
from ase import Atoms
from icet import ClusterSpace

from ce_design import __version__
from ce_design._support.arrays import Array, read_only
from ce_design._support.atomic import staged
from ce_design.adapters.icet_files import cluster_space_to_dict
from ce_design.fitting.priors import CoupledPrior, DecayPrior, RidgePrior, resolve_prior
from ce_design.io.export import for_dft
from ce_design.lattice.equivalence import ID_KEY

FORMAT_VERSION = 1
SECTION = 'ce_design'

Database = Any

_PRIORS = {kind.__name__: kind for kind in (DecayPrior, RidgePrior, CoupledPrior)}


@dataclass(frozen=True)
class Record:
    """One structure of a campaign. ``status`` is planned, done or failed, and ``value`` is per site."""

    id: str
    ideal: Atoms
    round: int = 0
    status: str = 'planned'
    value: float = np.nan
    problem: str = ''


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
            header = {
                'format_version': FORMAT_VERSION,
                'cluster_space': cluster_space_to_dict(cluster_space),
                'rounds': [],
            }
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


def pack(matrix: Array) -> str:
    """A symmetric matrix as text: its upper triangle, row by row, as little-endian doubles in base64."""
    return base64.b64encode(matrix[np.triu_indices(len(matrix))].astype('<f8').tobytes()).decode()


def unpack(text: str) -> Array:
    """The inverse of :func:`pack`."""
    values = np.frombuffer(base64.b64decode(text), '<f8')
    size = isqrt(2 * len(values))
    matrix = np.zeros((size, size))
    matrix[np.triu_indices(size)] = values
    return matrix + np.triu(matrix, 1).T


def describe_prior(cluster_space: ClusterSpace, prior: Any) -> dict[str, Any] | None:
    """A prior as JSON data: its fields or, for any other kind, its matrix."""
    if prior is None:
        return None
    if type(prior) not in _PRIORS.values():
        return {'kind': 'matrix', 'matrix': pack(np.asarray(resolve_prior(cluster_space, prior)))}
    fields = asdict(prior)
    if isinstance(prior, CoupledPrior):
        fields['base'] = describe_prior(cluster_space, prior.base)
    return {'kind': type(prior).__name__, **fields}


def restore_prior(record: dict[str, Any] | None) -> Any:
    """The inverse of :func:`describe_prior`."""
    if record is None:
        return None
    if record['kind'] == 'matrix':
        return read_only(unpack(record['matrix']))
    fields = {name: restore_prior(value) if name == 'base' else value for name, value in record.items()}
    return _PRIORS[fields.pop('kind')](**fields)


def describe_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Settings as JSON data, whose keys cannot be pairs of species."""
    distances = settings.get('min_distance')
    return settings | {'min_distance': list(distances.items())} if distances else settings


def restore_settings(record: dict[str, Any]) -> dict[str, Any]:
    """The inverse of :func:`describe_settings`."""
    distances = {key if isinstance(key, str) else tuple(key): value for key, value in record.get('min_distance') or ()}
    return record | {'min_distance': distances} if distances else record
