"""The format of a campaign file, and the migrations to it. docs/campaign_format.md describes it.

A campaign is an ASE database with one row per structure. ASE rewrites all keys of a row at each update, so what
must not be lost lives in tables of its own. The rows' keys show it, and carry users' changes back.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from time import time
from typing import Any

import numpy as np
from ase import Atoms
from ase.io import jsonio
from ase.io.formats import UnknownFileTypeError
from icet import ClusterSpace

from ce_design import __version__
from ce_design._support.arrays import read_only
from ce_design._support.atomic import staged
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.icet_files import cluster_space_from_dict, cluster_space_to_dict
from ce_design.candidates.recipes import settings_from_json, settings_to_json
from ce_design.fitting.phases.ground_states import GroundStateDomain
from ce_design.fitting.units import ENERGY, Quantity
from ce_design.fitting.values import Result, evaluate_entries, structure_entries
from ce_design.io.campaign_data.objects import (
    Blobs,
    Data,
    atoms_to_text,
    describe_candidates,
    describe_domain,
    describe_prior,
    restore_domain,
    restore_prior,
)
from ce_design.io.campaign_data.records import UNNAMED, Contents, Record, Value, list_results
from ce_design.io.database import (
    Database,
    connect,
    file_kind,
    has_table,
    private_copy,
    save_copy,
    transaction,
)
from ce_design.lattice.equivalence import ID_KEY
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.real_atoms import real_atoms

FORMAT_VERSION = 3
SECTION = 'ce_design'

# The fields of a Design that a round holds as they are.
_ROUND_ENTRIES = ('tau', 'lower_bound', 'random_seed', 'stop_reason', 'n_base_structures', 'sigma', 'versions')
_ROUND_ARRAYS = ('costs', 'prefix_taus', 'history')

_TABLES = (
    'ce_header (name TEXT PRIMARY KEY, content TEXT)',
    'ce_rounds (number INTEGER PRIMARY KEY, content TEXT)',
    'ce_blobs (digest TEXT PRIMARY KEY, content BLOB)',
    """ce_structures (
        id TEXT PRIMARY KEY, row INTEGER, revision INTEGER, round INTEGER, formula TEXT, ideal TEXT, status TEXT,
        problem TEXT, relaxed TEXT, relaxation TEXT, row_energy REAL)""",
    """ce_values (
        sequence INTEGER PRIMARY KEY AUTOINCREMENT, time REAL, id TEXT, name TEXT, number REAL, unit TEXT, per TEXT,
        per_site REAL, doubt TEXT, is_current INTEGER)""",
)


def is_campaign(path: Path) -> bool:
    """Whether this package wrote the file. A locked or damaged database raises an error that says so."""
    return path.is_file() and _read_version(path) is not None


@contextmanager
def create(path: Path, cluster_space: ClusterSpace, overwrite: bool, format: str = 'db') -> Iterator[Database]:
    """A new campaign file, which appears only once it is complete."""
    check_new_name(path, format)
    with staged(path, overwrite) as scratch, transaction(scratch, writes=True) as database:
        _start_tables(database, cluster_space_to_dict(cluster_space))
        yield database


@contextmanager
def reading(path: Path) -> Iterator[Database]:
    """A campaign in the present format. The file is left as it is, so an old one is migrated in a copy."""
    if _check_version(path) == FORMAT_VERSION:
        with transaction(path, writes=False) as database:
            yield database
    else:
        with private_copy(path) as database:
            _migrate(database)
            yield database


@contextmanager
def writing(path: Path) -> Iterator[Database]:
    """A transaction on a campaign. An old one is migrated within it, so that a kill leaves it as it was."""
    _check_version(path)
    if file_kind(path) == 'json':
        raise ValueError(
            f"{path} can be read but not changed, since ASE's JSON format cannot keep a campaign safe; convert it "
            f'with Campaign.convert, or with: ce-design convert {path} {path.with_suffix(".db")}'
        )
    with transaction(path, writes=True) as database:
        _migrate(database)
        yield database


def convert(path: Path, target: Path) -> None:
    """Write a campaign of any version, with all of its users' rows, to a new file in the present format."""
    _check_version(path)
    check_new_name(target)
    with staged(target, overwrite=False) as scratch, private_copy(path) as database:
        _migrate(database)
        save_copy(database, scratch)


def read_header(database: Database) -> Data:
    """The entries that hold for the whole campaign."""
    return {name: json.loads(text) for name, text in database.connection.execute('SELECT * FROM ce_header')}


def rewrite_header(database: Database) -> None:
    """Write without changing anything, which fails if the file or its folder is read-only."""
    _write_header(database, {'format_version': FORMAT_VERSION})


def read_rounds(database: Database) -> list[Data]:
    """How each round was designed."""
    return [
        json.loads(text) for (text,) in database.connection.execute('SELECT content FROM ce_rounds ORDER BY number')
    ]


def add_round(database: Database, contents: Contents, design: Any) -> None:
    """Store a ``Design`` as the next round, and its structures as planned."""
    blobs = Blobs()
    # A domain that belongs to one fit, such as that of a thermal average, holds for its own round only.
    choice = 'given' if design.domain_is_given and design.domain._reusable else 'default'
    if isinstance(design.domain, GroundStateDomain):
        choice = 'ground-states'
    data = {name: getattr(design, name) for name in (*_ROUND_ENTRIES, *_ROUND_ARRAYS, 'indices', 'ids')}
    data['cluster_space'] = cluster_space_to_dict(design.cluster_space)
    data['domain'] = describe_domain(blobs, design.domain) | {'choice': choice}
    data['prior'] = describe_prior(blobs, design.cluster_space, design.prior)
    data['settings'] = settings_to_json(design.settings)
    data['candidates'] = describe_candidates(blobs, design.candidates, design.settings)
    number = _append_round(database, data, blobs)

    lattice = get_cluster_tables(design.cluster_space).lattice
    contents.header['cluster_space'] = data['cluster_space']
    if design.surrogate is not None:
        contents.keep_surrogate(design.surrogate.to_dict())
    for identifier, ideal in zip(design.ids, design._ideal_structures):
        contents.records[identifier] = Record(identifier, ideal, lattice.formula(ideal), number)
    store(database, contents, lattice)


def read_blobs(database: Database, *entries: Data | str | None) -> Blobs:
    """The large data that these rounds, or parts of rounds, refer to."""
    text = json.dumps(entries)
    execute = database.connection.execute
    digests = [digest for (digest,) in execute('SELECT digest FROM ce_blobs') if digest in text]
    return Blobs(execute('SELECT * FROM ce_blobs WHERE digest = ?', [digest]).fetchone() for digest in digests)


def restore_round(blobs: Blobs, data: Data) -> Data:
    """The fields of a ``Design``, other than its structures, from a stored round."""
    cluster_space = cluster_space_from_dict(data['cluster_space'])
    return {
        **{name: data[name] for name in _ROUND_ENTRIES},
        **{name: read_only(data[name]) for name in _ROUND_ARRAYS},
        'indices': read_only(data['indices'], int),
        'cluster_space': cluster_space,
        'domain': restore_domain(blobs, cluster_space, data['domain']),
        'domain_is_given': data['domain']['choice'] != 'default',
        'prior': restore_prior(blobs, data['prior']),
        'settings': settings_from_json(data['settings']),
    }


def read_contents(database: Database) -> Contents:
    """The header and the structures, with what users have changed in the rows. Deleted rows are left out."""
    header = read_header(database)
    contents = Contents(header, stored_header=dict(header))
    rows = {row.id: row for row in database.select(include_data=False)}
    for row_id, revision, record in _read_records(database):
        if row_id not in rows:
            continue
        row = rows[row_id]
        contents.stored_records[record.id] = record
        if row.get('ce_revision', 0) == revision and ID_KEY in row:
            record = _with_users_changes(record, row, header.get('main_property'))
        else:
            # Another program has written old keys back. As a new object, the record is stored again.
            record = replace(record)
        contents.records[record.id] = record
        given_up_by_user = record.status == 'failed' and not record.problem
        if row.get('energy') not in (None, record.row_energy) and not given_up_by_user:
            contents.row_results.append(_row_result(row, record.id))
            contents.row_energies[record.id] = row.energy
    return contents


def store(database: Database, contents: Contents, lattice: Lattice) -> None:
    """Write what has changed since the contents were read."""
    main = contents.main_property
    revision = contents.header['revision'] + 1
    _write_header(database, contents.header | {'main_property': main, 'revision': revision})
    _write_blobs(database, contents.new_blobs)
    if contents.header.get('surrogate') != contents.stored_header.get('surrogate'):
        database.connection.execute('DELETE FROM ce_blobs WHERE digest = ?', [contents.stored_header.get('surrogate')])
    shows_another_property = main != contents.stored_header.get('main_property')
    row_ids = dict(database.connection.execute('SELECT id, row FROM ce_structures'))
    for record in contents.records.values():
        stored = contents.stored_records.get(record.id)
        keys = _row_keys(record, main) | {'ce_revision': revision}
        if stored is None:
            ideal = {'numbers': record.ideal.numbers, 'positions': record.ideal.positions, 'cell': record.ideal.cell[:]}
            row_id = database.write(real_atoms(lattice, record.ideal), keys, {'ce_ideal': ideal})
            _write_record(database, record, row_id, revision)
        elif record is not stored or (shows_another_property and record.values):
            database.update(row_ids[record.id], delete_keys=['ce_value', 'ce_problem'], **keys)
            _write_record(database, record, row_ids[record.id], revision)


def read_campaign_results(path: Path, key: str | None = None) -> list[Result]:
    """A campaign's values of one property, by default the main one; none if it has no such property."""
    with reading(path) as database:
        contents = read_contents(database)
    name = key or contents.main_property or ENERGY
    return [result for result in list_results(contents, str(path)) if result.quantity.name == name]


# The rows, which users read and change through ASE.


def _row_keys(record: Record, main_property: str | None) -> Data:
    keys: Data = {ID_KEY: record.id, 'ce_round': record.round, 'ce_status': record.status}
    if np.isfinite(record.accepted(main_property)):
        keys['ce_value'] = float(record.accepted(main_property))
    if record.problem:
        keys['ce_problem'] = record.problem
    return keys


def _with_users_changes(record: Record, row: Any, main_property: str | None) -> Record:
    """The record with a ``ce_value`` or ``ce_status`` that its user has set. Other states are the user's own."""
    status, number = row.get('ce_status'), row.get('ce_value')
    is_number = isinstance(number, int | float) and np.isfinite(number)
    if status == 'done' and is_number and number != record.accepted(main_property):
        old = record.values.get(main_property or ENERGY)
        quantity = old.quantity.on_lattice() if old else Quantity(main_property or ENERGY)
        record = replace(record, values=record.values | {quantity.name: Value(number, quantity, number)})
    if status != record.status and (status in ('planned', 'failed') or (status == 'done' and record.values)):
        record = replace(record, status=status, problem='')
    return record


def _row_result(row: Any, identifier: str) -> Result:
    (result,) = evaluate_entries(list(structure_entries(row.toatoms(), f'row {row.id}')), None, None)
    return replace(result, id=identifier)


# The campaign's own tables.


def _read_records(database: Database) -> Iterator[tuple[int, int, Record]]:
    """Each stored record, after the id of its row and the revision that last wrote it."""
    values: dict[str, dict[str, Value]] = {}
    query = 'SELECT id, name, unit, per, number, per_site, doubt, sequence FROM ce_values WHERE is_current'
    for identifier, name, unit, per, number, *rest in database.connection.execute(query):
        values.setdefault(identifier, {})[name] = Value(number, Quantity(name, unit, per), *rest)
    cursor = database.connection.execute('SELECT * FROM ce_structures ORDER BY row')
    columns = [column[0] for column in cursor.description]
    for entries in cursor.fetchall():
        stored = dict(zip(columns, entries))
        ideal = jsonio.decode(stored['ideal'])
        ideal.info[ID_KEY] = stored['id']
        record = Record(
            ideal=ideal,
            values=values.get(stored['id'], {}),
            relaxed=jsonio.decode(stored['relaxed']) if stored['relaxed'] else None,
            relaxation=json.loads(stored['relaxation']),
            **{name: stored[name] for name in ('id', 'formula', 'round', 'status', 'problem', 'row_energy')},
        )
        yield stored['row'], stored['revision'], record


def _write_record(database: Database, record: Record, row_id: int, revision: int) -> None:
    columns = {name: getattr(record, name) for name in ('formula', 'round', 'status', 'problem', 'row_energy')}
    columns['ideal'] = atoms_to_text(record.ideal)
    columns['relaxed'] = None if record.relaxed is None else atoms_to_text(record.relaxed)
    columns['relaxation'] = _to_json(record.relaxation)
    columns |= {'row': row_id, 'revision': revision}
    execute = database.connection.execute
    execute('INSERT OR IGNORE INTO ce_structures (id) VALUES (?)', [record.id])
    assignments = ', '.join(f'{name} = :{name}' for name in columns)
    execute(f'UPDATE ce_structures SET {assignments} WHERE id = :id', columns | {'id': record.id})

    # A value that is replaced stays in the table, as no longer current.
    execute('UPDATE ce_values SET is_current = 0 WHERE id = ?', [record.id])
    for value in record.values.values():
        sequence = value.sequence
        if sequence is None:
            arrival = [time(), record.id, value.number, value.per_site]
            sequence = execute(
                'INSERT INTO ce_values (time, id, number, per_site) VALUES (?, ?, ?, ?)', arrival
            ).lastrowid
        execute(
            'UPDATE ce_values SET name = ?, unit = ?, per = ?, doubt = ?, is_current = 1 WHERE sequence = ?',
            [value.quantity.name, value.quantity.unit, value.quantity.per, value.doubt, sequence],
        )


def _append_round(database: Database, data: Data, blobs: Blobs) -> int:
    """Store a round, and return its number."""
    _write_blobs(database, blobs)
    return int(database.connection.execute('INSERT INTO ce_rounds (content) VALUES (?)', [_to_json(data)]).lastrowid)


def _write_blobs(database: Database, blobs: Blobs) -> None:
    database.connection.executemany('INSERT OR IGNORE INTO ce_blobs VALUES (?, ?)', blobs.items())


def _write_header(database: Database, entries: Data) -> None:
    rows = [(name, _to_json(content)) for name, content in entries.items()]
    database.connection.executemany('INSERT OR REPLACE INTO ce_header VALUES (?, ?)', rows)


def _to_json(content: Any) -> str:
    return json.dumps(content, default=lambda numbers: np.asarray(numbers).tolist())


def _start_tables(database: Database, cluster_space: Data) -> None:
    for table in _TABLES:
        database.connection.execute(f'CREATE TABLE {table}')
    database.connection.execute('CREATE INDEX ce_values_by_id ON ce_values (id)')
    _write_header(database, {'cluster_space': cluster_space, 'revision': 0})
    _write_version(database)


def _write_version(database: Database) -> None:
    # The metadata lets a release without the tables refuse the file by its version.
    database.metadata = database.metadata | {SECTION: {'format_version': FORMAT_VERSION}}
    _write_header(database, {'format_version': FORMAT_VERSION})


# Versions.


def check_new_name(path: Path, format: str = 'db') -> None:
    """Refuse to start a campaign in JSON."""
    if format == 'json' or path.suffix.lower() == '.json':
        raise ValueError(f"ASE's JSON format cannot keep a campaign safe; write {path.with_suffix('.db')} instead.")


def _read_version(path: Path) -> int | None:
    """The format version of a file, or ``None`` if it is no campaign."""
    kind = file_kind(path)
    if kind == 'json':
        try:
            return connect(path).metadata.get(SECTION, {}).get('format_version')
        except ValueError, KeyError, UnknownFileTypeError:
            return None
    if kind is None:
        return None
    with transaction(path, writes=False) as database:
        if has_table(database, 'ce_header'):
            return read_header(database)['format_version']
        if not has_table(database, 'information'):
            return None
        # Only the version is fetched, because the metadata of version 1 can be large.
        query = f"SELECT json_extract(value, '$.{SECTION}.format_version') FROM information WHERE name = 'metadata'"
        (version,) = database.connection.execute(query).fetchone() or [None]
    if version in range(2, FORMAT_VERSION + 1):
        raise ValueError(f'{path} is damaged: it has the rows of a campaign, but not its tables; use the original.')
    return version


def _check_version(path: Path) -> int:
    if not path.is_file():
        raise FileNotFoundError(f'{path} does not exist; give the database that a design was written to.')
    version = _read_version(path)
    if version is None and b'ce_ideal' in path.read_bytes():
        raise ValueError(
            f'{path} is damaged: it has the rows of a campaign, but no header that can be read; restore it from a '
            'copy or, if ASE still reads it, import its rows into a new campaign.'
        )
    if version is None:
        raise ValueError(f'{path} was not written by ce_design; give the database that a design was written to.')
    if version > FORMAT_VERSION:
        raise ValueError(
            f'{path} has format version {version}, but ce_design {__version__} reads up to version '
            f'{FORMAT_VERSION}; upgrade ce_design.'
        )
    return version


def _migrate(database: Database) -> None:
    """Bring a campaign to the present version. No row is changed."""
    if not has_table(database, 'ce_header'):
        _migrate_version_1(database)
    elif read_header(database)['format_version'] == 2:
        _migrate_version_2(database)


def _migrate_version_2(database: Database) -> None:
    """Its decay priors had no smooth part. In a proposed space they would now get one, unless they say so."""
    for number, text in database.connection.execute('SELECT number, content FROM ce_rounds').fetchall():
        data = json.loads(text)
        prior = data['prior'] or {}
        prior = prior.get('base') or prior
        if prior.get('kind') == 'DecayPrior' and data['cluster_space'].get('description', {}).get('cutoffs_proposed'):
            prior['smoothness'] = 0
            database.connection.execute('UPDATE ce_rounds SET content = ? WHERE number = ?', [_to_json(data), number])
    _write_version(database)


def _migrate_version_1(database: Database) -> None:
    """Fill the tables from the metadata and the rows."""
    old = database.metadata[SECTION]
    _start_tables(database, old['cluster_space'])
    _write_header(database, {'main_property': UNNAMED.name})
    blobs = Blobs()
    for data in old['rounds']:
        data['domain'] = _migrate_matrices(blobs, data['domain']) | {'is_matrix': True, 'choice': _domain_choice(data)}
        data['prior'] = _migrate_matrices(blobs, data['prior'])
        data['candidates'] = describe_candidates(blobs, (), settings_from_json(data['settings']))
        data['sigma'] = None
        _append_round(database, data, blobs)
    seen = set()
    for row in database.select(ID_KEY, sort='id'):
        # Users' own rows, such as copies of a planned one, stay theirs.
        if 'ce_ideal' in row.data and row[ID_KEY] not in seen:
            seen.add(row[ID_KEY])
            _write_record(database, _migrate_row(row), row.id, revision=0)


def _migrate_row(row: Any) -> Record:
    ideal = Atoms(**row.data['ce_ideal'], pbc=True)
    record = Record(row[ID_KEY], ideal, ideal.get_chemical_formula('metal'), row.get('ce_round', 0))
    if 'ce_value' in row:
        record = replace(record, values={UNNAMED.name: Value(row.ce_value, UNNAMED, row.ce_value)})
    status = row.get('ce_status')
    if status == 'failed' or (status == 'done' and record.values):
        record = replace(record, status=status, problem=row.get('ce_problem', ''))
    return record


def _migrate_matrices(blobs: Blobs, data: Any) -> Any:
    """A domain or a prior with its matrices moved out into blobs."""
    if data is not None and 'matrix' in data:
        data['matrix'] = blobs.put(data['matrix'])
    if data is not None and 'base' in data:
        data['base'] = _migrate_matrices(blobs, data['base'])
    return data


def _domain_choice(data: Data) -> str:
    """How a round's domain was chosen, which version 1 tells only by its description."""
    description = data['domain']['description']
    if description.endswith('weighted by their chances') and '%' not in description:
        return 'ground-states'
    # The default is mostly the candidates or, without any, a mixture in equal parts.
    default_starts = ('50% ', '33.3% ', '100% ') if 'supercells' in data['settings'] else ()
    return 'default' if description.startswith(('90% the ', *default_starts)) else 'given'
