"""Calculated values: which structure each belongs to, and how it is normalised."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

from ce_design._support.checks import list_some
from ce_design._support.parallel import Array
from ce_design.io.export import ID_KEY
from ce_design.io.sources import PENDING, Entry, Source, read_entries
from ce_design.io.tables import Table, read_table

TABLE_ENDINGS = ('.csv', '.tsv', '.tab', '.txt')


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
    entries = list(read_entries(source, pattern))
    if table is not None:
        return _join(entries, read_table(Path(table), key, match), str(table), per, match)
    results = [_evaluate(entry, key, per) for entry in entries]
    readable = [entry for entry in entries if entry.structure is not None]
    if readable and all(result.problem == PENDING for result in results) and (key or not results[0].id):
        names = sorted({name for entry in readable for name, value in entry.keys.items() if isinstance(value, Real)})
        raise ValueError(
            f'No structure of {readable[0].origin.split(" [")[0]} has {f"the key {key!r}" if key else "an energy"}; '
            f'name one of its keys ({list_some(names)}) with key (--key), or give a table of values (--table).'
        )
    return results


def _is_table(source: Source) -> bool:
    return isinstance(source, str | Path) and Path(source).suffix.lower() in TABLE_ENDINGS


def _evaluate(entry: Entry, key: str | None, per: str | None) -> Result:
    result = Result(entry.origin, entry.structure, entry.keys.get(ID_KEY), problem=entry.problem)
    if key in (None, 'energy') and entry.total is not None:
        if per is not None and check_convention(per) != 'cell':
            raise ValueError(f"per is {per!r}, but a calculator's energy is the total of its cell; leave per out.")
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


def _join(entries: list[Entry], table: Table, origin: str, per: str | None, match: str | None) -> list[Result]:
    per = check_convention(per, f'the values of {origin}')
    names = {name.lower(): name for entry in entries for name in entry.keys}
    is_own = all(identifier.lower().startswith('ce_') for identifier in table.ids)
    chosen = (match or (ID_KEY if is_own else table.id_column)).lower()
    if chosen not in names and match not in ('index', 'id'):
        raise ValueError(
            f'It is not clear what the ids in the column {table.id_column!r} of {origin} refer to; say with match '
            f"(--match): 'index' counts the structures from 0, 'id' from 1, or name a key "
            f'({list_some(list(names.values()))}).'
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
