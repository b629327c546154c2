"""Results of calculations, from files, folders, databases, tables and objects."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms
from ase.io.formats import filetype, open_with_compression
from icet import StructureContainer

from ce_design.adapters.icet_files import is_icet_file, read_container_rows
from ce_design.results import database
from ce_design.results.entries import ID_KEY, IDEAL_FILE
from ce_design.results.spreadsheets import Table, read_table
from ce_design.search.checks import list_some
from ce_design.runtime import Array

TABLE_ENDINGS = ('.csv', '.tsv', '.tab', '.txt')
# What DFT codes and ASE scripts usually leave in a folder, the most telling first.
OUTPUT_FILES = (
    'vasprun.xml*',
    'OUTCAR*',
    'aims.out',
    '*.pwo',
    '*.castep',
    '*.gpw',
    '*.traj',
    '*.extxyz',
    '*.xyz',
)

# An output without its closing line is still running, or was killed, and its last energy is not final.
CLOSING_LINES = {
    'vasp-out': b'General timing and accounting',
    'vasp-xml': b'</modeling>',
    'espresso-out': b'JOB DONE',
    'aims-output': b'Have a nice day',
}
PENDING = 'no value yet'

Source = Any


@dataclass(frozen=True)
class Result:
    """One calculation as it came back. ``structure`` may be relaxed, or absent if there is an ``id``.

    ``value`` is per ``per``: ``'cell'``, ``'atom'`` or ``'site'``. If it is NaN, ``problem`` says why.
    """

    origin: str
    structure: Atoms | None = None
    id: str | None = None
    value: float = np.nan
    per: str | None = None
    problem: str | None = None


def check_convention(per: str | None, what: str = 'the values') -> str:
    """Return ``'cell'``, ``'atom'`` or ``'site'``; ``'total'`` means the first."""
    if per not in ('cell', 'total', 'atom', 'site'):
        raise ValueError(
            f"per is {per!r}; say with per (--per) how {what} are normalised: 'cell' for totals, 'atom' for per real "
            "atom, or 'site' for per lattice site, vacant and inactive ones included."
        )
    return 'cell' if per == 'total' else str(per)


def per_site(values: Array | float, per: str, n_sites: Array | int, n_atoms: Array | int) -> Any:
    """Convert values to icet's convention."""
    return values * {'cell': 1 / n_sites, 'atom': n_atoms / n_sites, 'site': 1}[per]


def read_results(
    source: Source,
    *,
    key: str | None = None,
    per: str | None = None,
    table: str | Path | None = None,
    match: str | None = None,
    pattern: str | None = None,
) -> list[Result]:
    """Read calculated values, with their structures or ids.

    Parameters
    ----------
    source
        A file that ASE reads, a StructureContainer or its file, a folder with one subfolder per structure,
        a table of ids and values (``.csv``, ``.tsv``), a dict of values by id, Atoms, or a list of these.
    key
        The database key, ``info`` entry or column that holds the values. By default, the total energy.
    per
        ``'cell'``, ``'atom'`` or ``'site'``. It must be given for all but a calculator's total energy.
    table
        A table that holds the values of the structures in ``source``.
    match
        What the table's ids are: ``'index'`` (the position in ``source``, from 0), ``'id'`` (from 1, as in
        a database), or the name of a key. By default, the key that the id column is named after.
    pattern
        The output file in each folder, such as ``'OUTCAR'``. By default the usual names are tried.
    """
    if isinstance(source, Iterator):
        source = list(source)
    if isinstance(source, list) and source and all(isinstance(part, Result) for part in source):
        return source
    if isinstance(source, list) and any(map(_is_table, source)):
        options = {'key': key, 'per': per, 'table': table, 'match': match, 'pattern': pattern}
        return [result for part in source for result in read_results(part, **options)]  # type: ignore[arg-type]
    if isinstance(source, Mapping):
        return _by_id(Table('', key or 'value', list(source), list(source.values())), 'the given values', per)
    if _is_table(source):
        return _by_id(read_table(Path(source), key, match), str(source), per)
    entries = list(_entries(source, pattern))
    if table is not None:
        return _join(entries, read_table(Path(table), key, match), str(table), per, match)
    results = [_evaluate(entry, key, per) for entry in entries]
    readable = [entry for entry in entries if entry.structure is not None]
    if readable and all(result.problem == PENDING for result in results) and (key or not results[0].id):
        names = sorted(
            {name for entry in readable for name, value in entry.keys.items() if isinstance(value, Real)}
        )
        raise ValueError(
            f'No structure of {readable[0].origin.split(" [")[0]} has {f"the key {key!r}" if key else "an energy"}; '
            f'name one of its keys ({list_some(names)}) with key (--key), or give a table of values (--table).'
        )
    return results


def _is_table(source: Source) -> bool:
    return isinstance(source, str | Path) and Path(source).suffix.lower() in TABLE_ENDINGS


def read_structures(source: Source) -> list[Atoms]:
    """The structures of any source of results, with or without values."""
    entries = list(_entries(source, None))
    for entry in entries:
        if entry.structure is None:
            raise ValueError(f'{entry.origin}: {entry.problem}.')
    return [entry.structure for entry in entries]


@dataclass(frozen=True)
class _Entry:
    origin: str
    structure: Atoms | None
    keys: dict[str, Any]
    total: float | None = None
    problem: str | None = None


def _entries(source: Source, pattern: str | None, origin: str = 'the given structures') -> Iterator[_Entry]:
    if isinstance(source, Atoms):
        energy = getattr(source.calc, 'results', {}).get('energy')
        is_current = energy is not None and not source.calc.check_state(source, tol=1e-6)
        yield _Entry(origin, source, dict(source.info), energy if is_current else None)
    elif isinstance(source, StructureContainer):
        yield from _from_container([(s.structure, s.user_tag, s.properties) for s in source], origin)
    elif isinstance(source, str | Path):
        yield from _from_path(Path(source), pattern)
    elif isinstance(source, Iterable):
        for index, part in enumerate(source):
            yield from _entries(part, pattern, f'{origin} [{index}]')
    else:
        raise TypeError(f'{origin} is a {type(source).__name__}; give files, folders or ASE Atoms.')


def _from_container(rows: list[tuple[Atoms, str | None, dict[str, Any]]], origin: str) -> Iterator[_Entry]:
    for index, (structure, tag, properties) in enumerate(rows):
        own = {ID_KEY: tag} if str(tag).startswith('ce_') else {}
        yield _Entry(f'{origin} [{index}]', structure, {'user_tag': tag, **own, **properties})


def _from_path(path: Path, pattern: str | None) -> Iterator[_Entry]:
    if path.suffix.lower() in ('.xlsx', '.xls', '.ods'):
        raise ValueError(f'{path} is a workbook; save its sheet as "CSV UTF-8".')
    if not path.exists():
        raise FileNotFoundError(f'{path} does not exist; check its name.')
    if path.is_dir():
        folders = (
            [path] if _outputs(path, pattern) or (path / IDEAL_FILE).exists() else sorted(path.iterdir())
        )
        folders = [folder for folder in folders if folder.is_dir() and not folder.name.startswith('.')]
        if not folders:
            raise ValueError(
                f'{path} holds no output file and no subfolders; name the file with pattern (--pattern).'
            )
        yield from (_from_folder(folder, pattern) for folder in folders)
    elif is_icet_file(path):
        yield from _from_container(read_container_rows(path), str(path))
    else:
        try:
            entries = _from_file(path)
        except Exception as error:
            raise ValueError(
                f'ASE cannot read {path} ({_reason(error)}); give a complete structure file.'
            ) from None
        yield from entries


def _from_file(path: Path) -> list[_Entry]:
    format = filetype(str(path))
    if format in ('db', 'json'):
        rows = database.connect(path).select()
        return [
            _Entry(
                f'{path} [id {row.id}]',
                row.toatoms(),
                {'id': row.id, **row.key_value_pairs},
                row.get('energy'),
            )
            for row in rows
        ]
    own = _own_id(path.parent)
    if format in CLOSING_LINES:
        with open_with_compression(str(path), 'rb') as file:
            if not any(CLOSING_LINES[format] in line for line in deque(file, maxlen=200)):
                return [_Entry(str(path), None, own, problem='its output is unfinished')]
    frames = ase.io.read(path, ':', format=format, do_not_split_by_at_sign=True)
    # A DFT code's output holds the steps of one relaxation, and only the last is its result.
    if len(frames) > 1 and (own or format not in ('extxyz', 'xyz', 'traj', 'cif')):
        frames = frames[-1:]
    entries = list(_entries(frames, None, str(path)))
    return [
        replace(entry, keys=own | entry.keys, origin=entry.origin if len(frames) > 1 else str(path))
        for entry in entries
    ]


def _own_id(folder: Path) -> dict[str, str]:
    ideal = folder / IDEAL_FILE
    return {ID_KEY: ase.io.read(ideal, do_not_split_by_at_sign=True).info[ID_KEY]} if ideal.is_file() else {}


def _outputs(folder: Path, pattern: str | None) -> list[Path]:
    for name in [pattern] if pattern else OUTPUT_FILES:
        found = [path for path in sorted(folder.glob(name)) if path.name != IDEAL_FILE]
        if found := [path for path in found if pattern or path.stem != 'structure']:
            return found
    return []


def _from_folder(folder: Path, pattern: str | None) -> _Entry:
    outputs, own = _outputs(folder, pattern), _own_id(folder)
    if len(outputs) > 1:
        raise ValueError(
            f'{folder} holds {list_some([path.name for path in outputs])}; choose with pattern (--pattern).'
        )
    if not outputs:
        return _Entry(str(folder), None, own, problem=PENDING)
    try:
        return replace(_from_file(outputs[0])[-1], origin=str(outputs[0]))
    except Exception as error:
        return _Entry(str(outputs[0]), None, own, problem=f'ASE cannot read it ({_reason(error)})')


def _reason(error: Exception) -> str:
    return ' '.join(f'{type(error).__name__}: {error}'.split())[:200].rstrip(': ')


def _evaluate(entry: _Entry, key: str | None, per: str | None) -> Result:
    result = Result(entry.origin, entry.structure, entry.keys.get(ID_KEY), problem=entry.problem)
    if key in (None, 'energy') and entry.total is not None:
        if per is not None and check_convention(per) != 'cell':
            raise ValueError(
                f"per is {per!r}, but a calculator's energy is the total of its cell; leave per out."
            )
        return with_value(result, entry.total, 'cell')
    if (key or 'energy') in entry.keys:
        return with_value(
            result, entry.keys[key or 'energy'], check_convention(per, f'the values of {key or "energy"!r}')
        )
    return replace(result, problem=entry.problem or PENDING)


def with_value(result: Result, value: Any, per: str) -> Result:
    """The result with this value or, if it is no finite number, with that as its problem."""
    if isinstance(value, Real) and np.isfinite(float(value)):
        return replace(result, value=float(value), per=per)
    return replace(result, problem=f'its value is {value}')


def _by_id(table: Table, origin: str, per: str | None) -> list[Result]:
    per = check_convention(per, f'the values of {origin}')
    return [
        with_value(Result(f'{origin} [{identifier}]', id=str(identifier).lower()), value, per)
        for identifier, value in zip(table.ids, table.values)
    ]


def _join(
    entries: list[_Entry], table: Table, origin: str, per: str | None, match: str | None
) -> list[Result]:
    per = check_convention(per, f'the values of {origin}')
    names = {name.lower(): name for entry in entries for name in entry.keys}
    is_own = all(identifier.lower().startswith('ce_') for identifier in table.ids)
    chosen = (match or (ID_KEY if is_own else table.id_column)).lower()
    if chosen not in names and match not in ('index', 'id'):
        raise ValueError(
            f'It is not clear what the ids in the column {table.id_column!r} of {origin} refer to; say with match '
            f"(--match): 'index' counts the structures from 0, 'id' from 1, or name a key ({list_some(list(names.values()))})."
        )
    places: dict[str, list[int]] = {}
    for index, entry in enumerate(entries):
        by_key = chosen in names and match != 'index'
        label = entry.keys.get(names[chosen]) if by_key else index + (match == 'id')
        places.setdefault(_normal_id(label), []).append(index)
    values: dict[int, float] = {}
    for identifier, value in zip(table.ids, table.values):
        found = places.get(_normal_id(identifier), [])
        if len(found) != 1:
            raise ValueError(
                f'The id {identifier!r} of {origin} fits {len(found)} structures by {chosen}; check match (--match).'
            )
        if not np.array_equal(values.setdefault(found[0], value), value, equal_nan=True):
            raise ValueError(f'{origin} gives the id {identifier!r} two different values; keep one.')
    results = [Result(entry.origin, entry.structure, entry.keys.get(ID_KEY)) for entry in entries]
    return [
        with_value(result, values[index], per) if index in values else replace(result, problem=PENDING)
        for index, result in enumerate(results)
    ]


def _normal_id(label: object) -> str:
    """Spreadsheets change the letter case of text, and write 7 as 7.0 or 007."""
    text = str(label).lower()
    whole = text.replace(',', '.').split('.')
    return str(int(whole[0])) if whole[0].isdigit() and not ''.join(whole[1:]).strip('0') else text
