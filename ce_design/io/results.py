"""Results from any source: files, folders, tables and objects."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase import Atoms

from ce_design._support.arrays import Array
from ce_design._support.checks import list_some
from ce_design.fitting.units import ENERGY, Quantity, describe_values, find_unit, property_name, split_label, usual_unit
from ce_design.fitting.values import PENDING, Entry, Result, evaluate_entries, with_value
from ce_design.io.campaign_file import is_campaign, read_campaign_results
from ce_design.io.finding.folders import Search
from ce_design.io.outputs.readers import find_reader
from ce_design.io.outputs.runs import NO_STEP_YET, SAME_ENERGY, ConvergenceLimits
from ce_design.io.sources import Source, read_entries
from ce_design.io.tables import WAITING, Table, read_table
from ce_design.lattice.equivalence import ID_DIGITS, ID_KEY

TABLE_ENDINGS = ('.csv', '.tsv', '.tab', '.txt')
# When no key is given, a table's only column of numbers is the total energy if it has one of these names.
ENERGY_NAMES = ('e', 'e0', 'etot', 'e_tot', 'e_total', 'toten', 'total', 'total_energy', 'energies', 'value')
# A table counts from the wrong number if, one row further, the compositions explain its values this many times better.
# With this many rows beyond the number of elements, chance does not do that.
MISCOUNT_FACTOR = 4
LEAST_SPARE_ROWS = 10


class ValueRequest(NamedTuple):
    """Which values to read. The fields are keywords of :func:`read_results`."""

    key: str | None
    per: str | None
    unit: str | None
    table: str | Path | None
    match: str | None


def read_results(
    source: Source,
    *,
    key: str | None = None,
    per: str | None = None,
    unit: str | None = None,
    name: str | None = None,
    table: str | Path | None = None,
    match: str | None = None,
    pattern: str | None = None,
    fmax: float | None = None,
    smax: float | None = None,
) -> list[Result]:
    """Read calculated values, with their structures or ids. Only converged runs give a value.

    Parameters
    ----------
    source
        A DFT output, a file that ASE reads, a folder with outputs at any depth, a StructureContainer or its file,
        a campaign's file, a table of ids and values (``.csv``, ``.tsv``), a dict of values by id, Atoms, or a
        list of these.
    key
        The database key, ``info`` entry or column that holds the values. By default, the total energy.
    per
        ``'cell'``, ``'atom'``, ``'site'`` or ``'intensive'``. It must be given unless the values are a
        calculator's totals or lengths, or their name says it, as in ``energy (eV/atom)``.
    unit
        The unit of a key or column whose name states none, such as ``'Ry'``. By default energies are in eV,
        and volumes in Å³.
    name
        The name to keep the values under, by default that of the key or column. ``'energy'`` joins them to
        the total energies from calculators.
    table
        A table that holds the values of the structures in ``source``.
    match
        What the table's ids are: ``'index'`` (the position in ``source``, from 0), ``'id'`` (from 1, as in
        a database), or the name of a key. By default, the key that the id column is named after.
    pattern
        The output file in each folder, such as ``'OUTCAR'`` or ``'relax2/*.out'``. By default outputs are
        recognised by their names and contents, and the last stage is taken.
    fmax
        In eV/Å. A run counts if its last forces are below this, in place of its own criterion; this also holds
        for single points. ``math.inf`` accepts every relaxation that has ended.
    smax
        In GPa. A run counts only if its last stress is below this.

    Returns
    -------
    list of Result
        One for each calculation, also for those that are running or did not converge.

    Examples
    --------
    >>> import ce_design as cd
    >>> [result] = cd.read_results({'ce_1': -1.0}, per='cell', unit='Ry')
    >>> result.state, round(result.value, 4), result.quantity
    ('done', -13.6057, Quantity(name='energy', unit='eV', per='cell'))
    """
    for keyword, limit in (('fmax', fmax), ('smax', smax)):
        if limit is not None and not (isinstance(limit, Real) and limit > 0):
            raise ValueError(f'{keyword} is {limit!r}; give `{keyword}` a number above zero.')
    parts = list(source) if isinstance(source, Iterator | list | tuple) else [source]
    if parts and all(isinstance(part, Result) for part in parts):
        results = parts
    else:
        search = Search(pattern, ConvergenceLimits(fmax, smax))
        results = _read_parts(parts, ValueRequest(key, per, unit, table, match), search)
    return [_renamed(result, property_name(name)) for result in results] if name else results


def _read_parts(parts: list[Source], request: ValueRequest, search: Search) -> list[Result]:
    results: list[Result] = []
    structures = []
    for part in parts:
        if isinstance(part, Mapping):
            given = Table('', request.key or ENERGY, list(map(str, part)), list(part.values()))
            results += _by_id(given, 'the given values', request)
        elif _is_table(part):
            results += _by_id(read_table(Path(part), request.key, request.match), str(part), request)
        elif recorded := _from_campaign(part, request):
            results += recorded
        else:
            structures.append(part)
    entries = _read_together(structures, search)
    if request.table is not None and structures:
        values = read_table(Path(request.table), request.key, request.match)
        return results + _join(entries, values, str(request.table), request)
    return results + evaluate_entries(entries, request.key, request.per, request.unit)


def _read_together(sources: list[Source], search: Search) -> list[Entry]:
    """The entries. An optimiser that has taken no step is finished if all the other relaxations keep their cells."""
    entries = list(read_entries(sources, search))
    shown = {entry.relaxes_cell for entry in entries} - {None}
    if shown == {False} and any(NO_STEP_YET in str(entry.problem) for entry in entries):
        return list(read_entries(sources, Search(search.pattern, search.limits._replace(cells_are_fixed=True))))
    return entries


def _is_table(source: Source) -> bool:
    if not isinstance(source, str | Path) or Path(source).suffix.lower() not in TABLE_ENDINGS:
        return False
    # GPAW's output is a .txt file too.
    return find_reader(Path(source)) is None


def _from_campaign(source: Source, request: ValueRequest) -> list[Result]:
    """A campaign's values of the requested property. For any other key it is read as a plain database."""
    if request.table is not None or not isinstance(source, str | Path) or not is_campaign(Path(source)):
        return []
    return read_campaign_results(Path(source), request.key and property_name(request.key))


def _renamed(result: Result, name: str) -> Result:
    unit = result.quantity.unit or usual_unit(name)
    if usual_unit(name) not in ('', unit):
        raise ValueError(f'name is {name!r}, but the values are in {unit}; give another `name`.')
    return replace(result, quantity=Quantity(name, unit, result.per))


def _describe_column(table: Table, origin: str, request: ValueRequest) -> tuple[Quantity, float]:
    """The quantity in a table's value column, and the factor that converts it to that quantity's unit."""
    unit = request.unit
    if not unit and not split_label(table.value_column).unit:
        unit = split_label(request.key or '').unit or None
        _check_title(table, origin, unit)
    quantity, factor = describe_values(table.value_column, request.per, unit, f'the values of {origin}')
    if request.key is None and quantity.name in ('', *ENERGY_NAMES) and quantity.unit in ('', 'eV'):
        quantity = Quantity(ENERGY, 'eV', quantity.per)
    return quantity, factor


def _check_title(table: Table, origin: str, unit: str | None) -> None:
    """Refuse to take energies for eV below a title such as "Energies in Ry", which may or may not mean them."""
    name = property_name(table.value_column)
    if unit or not (usual_unit(name) == 'eV' or name in ENERGY_NAMES):
        return
    for word in re.findall(r'(?:\bin\s|\bunits?\b[\s:=]|[(\[])\s*([a-z]+(?:/mol)?)\b', table.title, re.IGNORECASE):
        kept_unit, factor = find_unit(word) or ('', 1.0)
        if kept_unit == 'eV' and factor != 1:
            raise ValueError(f'The title of {origin} names {word}, but its column has no unit; give it with `unit`.')


def _with_cells(result: Result, cells: list[float | str], quantity: Quantity, factor: float) -> Result:
    """The result with what the rows of its id say. A number replaces a word, but two numbers must agree."""
    numbers = list(dict.fromkeys(cell for cell in cells if not isinstance(cell, str)))
    result = replace(result, quantity=quantity)
    if len(numbers) > 1:
        return replace(result, problem=f'it has different values ({list_some(numbers)}); keep one', is_pending=False)
    if not numbers and (not cells or cells[-1] in WAITING):
        return replace(result, problem=PENDING, is_pending=True)
    return with_value(result, (numbers or cells)[-1], quantity, factor)


def _by_id(table: Table, origin: str, request: ValueRequest) -> list[Result]:
    quantity, factor = _describe_column(table, origin, request)
    cells = defaultdict(list)
    for identifier, cell in zip(table.ids, table.values):
        # A shell loop over the exported folders writes their paths.
        in_path = re.search(rf'\bce_[0-9a-f]{{{ID_DIGITS}}}\b', identifier.lower())
        cells[in_path[0] if in_path else identifier.lower()].append(cell)
    return [
        _with_cells(Result(f'{origin} [{identifier}]', id=identifier), own_cells, quantity, factor)
        for identifier, own_cells in cells.items()
    ]


def _join(entries: list[Entry], table: Table, origin: str, request: ValueRequest) -> list[Result]:
    """The entries with their values from a table. A run that did not converge takes none."""
    quantity, factor = _describe_column(table, origin, request)
    places = defaultdict(list)
    for index, label in enumerate(_labels(entries, table, origin, request.match)):
        places[_normal_id(label)].append(index)

    cells = defaultdict(list)
    for identifier, cell in zip(table.ids, table.values):
        found = places[_normal_id(identifier)]
        if len(found) != 1:
            raise ValueError(f'The id {identifier!r} of {origin} fits {len(found)} structures; check `match`.')
        cells[found[0]].append(cell)
    if all(_normal_id(identifier).isdecimal() for identifier in table.ids):
        _check_counting(entries, cells, quantity.per, origin)
    return [
        _with_cells(entry.to_result(), cells[index], quantity, factor)
        if entry.problem in (None, PENDING)
        else replace(entry.to_result(), quantity=quantity)
        for index, entry in enumerate(entries)
    ]


def _check_counting(entries: list[Entry], cells: dict[int, list[float | str]], per: str, origin: str) -> None:
    """Refuse a table whose values belong to the next or the previous structure, as when one side counts from 0."""
    structures = {index: entry.structure for index, entry in enumerate(entries) if entry.structure}
    values = {index: own[-1] for index, own in cells.items() if isinstance(own[-1], float) and np.isfinite(own[-1])}
    for shift, neighbour in ((1, 'next'), (-1, 'previous')):
        indices = [index for index in values if index in structures and index + shift in structures]
        numbers = np.array([values[index] for index in indices])
        as_given = _unexplained([structures[index] for index in indices], numbers, per)
        shifted = _unexplained([structures[index + shift] for index in indices], numbers, per)
        if as_given > MISCOUNT_FACTOR * shifted:
            raise ValueError(
                f'Each value of {origin} fits the {neighbour} structure far better than its own; check `match`: '
                "'index' counts the structures from 0, and 'id' from 1."
            )


def _unexplained(structures: list[Atoms], values: Array, per: str) -> float:
    """The norm of what a value for each element leaves of the values, or NaN if they are too few to tell."""
    elements = sorted({number for structure in structures for number in structure.numbers})
    if len(structures) < len(elements) + LEAST_SPARE_ROWS:
        return np.nan
    amounts = np.array([np.bincount(own.numbers, minlength=elements[-1] + 1)[elements] for own in structures])
    if per != 'cell':
        amounts = amounts / amounts.sum(axis=1, keepdims=True)
    residuals = values - amounts @ np.linalg.lstsq(amounts, values, rcond=None)[0]
    # Values that the compositions give exactly leave only rounding, in either order.
    return max(float(np.linalg.norm(residuals)), SAME_ENERGY)


def _labels(entries: list[Entry], table: Table, origin: str, match: str | None) -> list[object]:
    """What the table calls each entry."""
    keys = {key.lower(): key for entry in entries for key in entry.keys}
    has_own_ids = all(identifier.lower().startswith('ce_') for identifier in table.ids)
    chosen = (match or (ID_KEY if has_own_ids else table.id_column.lstrip('#'))).lower()
    if match == 'index':
        return list(range(len(entries)))
    if chosen in keys:
        return [entry.keys.get(keys[chosen]) for entry in entries]
    if match == 'id':
        return list(range(1, len(entries) + 1))
    raise ValueError(
        f'It is not clear what the ids in the column {table.id_column!r} of {origin} refer to; say with `match`: '
        f"'index' counts the structures from 0, 'id' from 1, or name a key ({list_some(list(keys.values()))})."
    )


def _normal_id(label: object) -> str:
    """Spreadsheets change the letter case of text, and they and NumPy write 7 as 007, 7.0 or 7.000e+00."""
    text = str(label).lower()
    if re.fullmatch(r'\d+[.,]\d*(e\+\d\d)?', text):
        number = float(text.replace(',', '.'))
        return str(int(number)) if number.is_integer() else text
    return str(int(text)) if text.isdecimal() else text
