"""Results from any source: files, folders, tables and objects."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np

from ce_design._support.checks import list_some
from ce_design.fitting.values import PENDING, Entry, Result, check_convention, evaluate_entries, with_value
from ce_design.io.sources import Source, read_entries
from ce_design.io.tables import Table, read_table
from ce_design.lattice.equivalence import ID_KEY

TABLE_ENDINGS = ('.csv', '.tsv', '.tab', '.txt')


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
    return evaluate_entries(entries, key, per)


def _is_table(source: Source) -> bool:
    return isinstance(source, str | Path) and Path(source).suffix.lower() in TABLE_ENDINGS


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
            f'It is not clear what the ids in the column {table.id_column!r} of {origin} refer to; say with `match`: '
            f"'index' counts the structures from 0, 'id' from 1, or name a key "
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
                f'The id {identifier!r} of {origin} fits {len(found)} structures by {chosen}; check `match`.'
            )
        if not np.array_equal(values.setdefault(found[0], value), value, equal_nan=True):
            raise ValueError(f'{origin} gives the id {identifier!r} two different values; keep one.')
    results = [Result(entry.origin, entry.structure, entry.keys.get(ID_KEY)) for entry in entries]
    return [
        with_value(result, values[index], per) if index in values else replace(result, problem=PENDING, is_pending=True)
        for index, result in enumerate(results)
    ]


def _normal_id(label: object) -> str:
    """Spreadsheets change the letter case of text, and write 7 as 7.0 or 007."""
    text = str(label).lower()
    whole = text.replace(',', '.').split('.')
    return str(int(whole[0])) if whole[0].isdigit() and not ''.join(whole[1:]).strip('0') else text
