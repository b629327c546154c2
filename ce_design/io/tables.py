"""Tables of ids and values, as people and spreadsheets save them."""

import csv
import io
import re
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from ce_design.fitting.units import find_unit, property_name, usual_unit
from ce_design.fitting.values import UNCONVERGED, is_marked_unconverged

# A million results take less. The same number bounds the cells, rows times columns, that are held in memory.
MAX_BYTES = 10**8
MAX_COLUMNS = 10_000
# What people type for a calculation without a value. Any other word counts as a failure too, once the header is known.
WAITING = {'', '-', '--', 'running', 'pending', 'queued', 'planned', 'todo'}
FAILED = {'nan', 'na', 'n/a', '#n/a', 'none', 'null', 'failed', 'error', 'inf', '-inf'}
ID_NAMES = {'id', 'ce_id', 'index', 'name', 'label', 'structure', 'structure_id', 'folder'}
# With a decimal point or comma, and with Fortran's exponents.
NUMBER = re.compile(r'[+-]?(\d+[.,]?\d*|[.,]\d+)([ed][+-]?\d+)?')
THOUSANDS = re.compile(r'[+-]?[1-9]\d{0,2},\d{3}')


class Table(NamedTuple):
    """Two columns of a table. A value is a number, or the text that stands in its place.

    ``title`` is the text above the header.
    """

    id_column: str
    value_column: str
    ids: list[str]
    values: list[float | str]
    title: str = ''


class Row(NamedTuple):
    """The cells of a line, whose number counts from 1."""

    line: int
    cells: list[str]


def read_table(path: Path, value_column: str | None, id_column: str | None) -> Table:
    """Read two columns, named in any letter case and spacing. Title rows and empty rows are passed over."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f'{path} is larger than {MAX_BYTES:,} bytes; give a table with one row per structure.')
    try:
        text = path.read_text(encoding='utf-8-sig')
    except UnicodeDecodeError:
        raise ValueError(f'{path} is not UTF-8 text; save it as "CSV UTF-8".') from None
    separator = _find_separator(text)
    all_rows = _split(path, text, separator)
    header, rows = _find_header(path, all_rows, value_column)
    above = all_rows[: len(all_rows) - len(rows)]
    title = ' '.join(cell for row in above if row.cells != header for cell in row.cells)
    rows = _data_rows(path, header, rows)
    id_place = _find_id_column(path, header, rows, id_column, value_column)
    value_place = _find_value_column(path, header, rows, value_column, id_place)

    for line, cells in rows:
        if cells[value_place] and not cells[id_place]:
            raise ValueError(
                f'Line {line} of {path} has the value {cells[value_place]} but no id; add the id, or delete the line.'
            )
    rows = [row for row in rows if row.cells[id_place]]
    values = _read_values(path, {line: cells[value_place] for line, cells in rows}, separator)
    values = [UNCONVERGED if _is_unconverged(header, row, value) else value for row, value in zip(rows, values)]
    return Table(header[id_place], header[value_place], [row.cells[id_place] for row in rows], values, title)


def _is_unconverged(header: list[str], row: Row, value: float | str) -> bool:
    """Whether the row has a number that its own column "converged" speaks against."""
    return not isinstance(value, str) and is_marked_unconverged(dict(zip(header, row.cells)))


def _find_separator(text: str) -> str:
    """The first of tab, semicolon, bar and comma that most lines with numbers hold, or else the space."""
    lines = [line.strip(' ') for line in re.sub(r'"[^"]*"', '0', text).split('\n') if not line.startswith('#')]
    lines = [line for line in lines if re.search(r'\d', line)] or lines
    # If every comma stands between digits while spaces part the cells, the commas mark decimals.
    has_decimal_commas = not re.search(r'\D,|,\D', text) and all(' ' in line for line in lines)
    for separator in '\t;|' if has_decimal_commas else '\t;|,':
        if 2 * sum(separator in line for line in lines) >= len(lines):
            return separator
    return ' '


def _split(path: Path, text: str, separator: str) -> list[Row]:
    """The rows that hold a letter or a digit, with their cells as text."""
    lines = text.split('\n')
    if separator == ' ':
        lines = [' '.join(line.split()) for line in lines]
    # NumPy writes its header as a comment.
    lines = [re.sub(r'^# ?', '#', line) for line in lines]
    width = 1 + max(line.count(separator) for line in lines)
    if width > MAX_COLUMNS or width * len(lines) > MAX_BYTES:
        raise ValueError(f'{path} has a line with {width:,} cells; give a table with one row per structure.')
    try:
        # Only this engine tells a missing cell from an empty one.
        frame = pd.read_csv(
            io.StringIO('\n'.join(lines)),
            sep=separator,
            names=range(width),
            dtype=object,
            keep_default_na=False,
            skip_blank_lines=False,
            skipinitialspace=True,
            engine='python',
        )
    except (pd.errors.ParserError, pd.errors.EmptyDataError, csv.Error) as error:
        raise ValueError(f'{path} is no table ({error}); check its quotation marks.') from None
    rows = [
        Row(line, [cell.strip() for cell in cells if isinstance(cell, str)])
        for line, cells in enumerate(frame.itertuples(index=False), start=1)
    ]
    if separator == ' ':
        rows = [Row(line, _join_units(cells)) for line, cells in rows]
    return [row for row in rows if re.search(r'[^\W_]', ''.join(row.cells))]


def _join_units(cells: list[str]) -> list[str]:
    """Between spaces, "energy (eV)" is one cell."""
    one_per_line = '\n'.join(cells)
    joined = re.sub(r'\n[(\[][^)\]]*[)\]]', lambda unit: unit[0].replace('\n', ' '), one_per_line)
    return joined.split('\n')


def _tidy(cell: str) -> str:
    return cell.lower().replace('−', '-').replace('–', '-')


def _is_number(cell: str) -> bool:
    return bool(NUMBER.fullmatch(_tidy(cell)))


def _is_own_id(cell: str) -> bool:
    return cell.lower().startswith('ce_') and cell.lower() != 'ce_id'


def _is_data(row: Row) -> bool:
    has_value = any(_is_number(cell) or _is_own_id(cell) or cell.lower() in FAILED for cell in row.cells)
    return len(row.cells) > 1 and has_value and not row.cells[0].startswith('#')


def _simplify(name: str) -> str:
    """A column's name without its unit, letter case and spacing."""
    return property_name(name).replace('_', '')


def _find_header(path: Path, rows: list[Row], value_column: str | None) -> tuple[list[str], list[Row]]:
    """The header is the row that names the value column, or else one of the rows of words above the values."""
    if value_column:
        for index, row in enumerate(rows):
            names_it = _simplify(value_column) in map(_simplify, row.cells)
            if names_it and len(row.cells) > 1 and not _is_remark(rows, index):
                return row.cells, rows[index + 1 :]

    above: list[int] = []
    for index, row in enumerate(rows):
        if not _is_data(row) and any(row.cells[1:]):
            above.append(index)
        elif _is_data(row) and above:
            # The nearest row can be a first result such as "run1,crashed", so one with a usual name comes first.
            named = [place for place in above if any(map(_is_usual_name, rows[place].cells))]
            place = (named or above)[-1]
            return rows[place].cells, rows[place + 1 :]

    first = next((index for index, row in enumerate(rows) if _is_data(row)), None)
    if first is not None and len(rows[first].cells) == 2:
        return ['', value_column or 'energy'], rows[first:]
    raise ValueError(f'{path} has no header with an id column and a value column above rows of numbers; add one.')


def _is_remark(rows: list[Row], index: int) -> bool:
    """Whether a row that names the value column is a title, because the next row names it too or is a header."""
    following = rows[index + 1 : index + 2]
    return any(not _is_data(row) and any(map(_is_usual_name, row.cells)) for row in following)


def _is_usual_name(cell: str) -> bool:
    name = property_name(cell)
    return name in ID_NAMES or bool(usual_unit(name))


def _data_rows(path: Path, header: list[str], rows: list[Row]) -> list[Row]:
    """The rows without comments and repeated headers, each as wide as the header."""
    n_named = max(place for place, name in enumerate(header) if name) + 1
    kept = []
    for line, cells in rows:
        if cells == header or (cells[0].startswith('#') and not re.fullmatch(r'#(\d+|N/A)', cells[0])):
            continue
        if len(cells) < n_named or any(cells[len(header) :]):
            raise ValueError(
                f'Line {line} of {path} has {len(cells)} cells for {len(header)} columns; give each column a name '
                'without spaces and each row a cell for it, and with decimal commas separate the cells by semicolons.'
            )
        kept.append(Row(line, cells + [''] * (len(header) - len(cells))))
    return kept


def _place(path: Path, header: list[str], name: str) -> int:
    """The column with this very name, or else with this name apart from its unit, letter case and spacing."""
    places = [place for place, cell in enumerate(header) if cell.lower() == name.lower()]
    places = places or [place for place, cell in enumerate(header) if _simplify(cell) == _simplify(name)]
    if len(places) != 1:
        count = 'several columns' if places else 'no column'
        raise ValueError(f'{path} has {count} named {name!r}; its columns are {", ".join(map(repr, header))}.')
    return places[0]


def _column(rows: list[Row], place: int) -> list[str]:
    return [row.cells[place] for row in rows if row.cells[place]]


def _find_id_column(path: Path, header: list[str], rows: list[Row], name: str | None, value_column: str | None) -> int:
    """The named column, or that with a campaign's ids, or else the first with text or whole numbers."""
    if name and _simplify(name) in map(_simplify, header):
        return _place(path, header, name)
    taken = _place(path, header, value_column) if value_column else None
    columns = {place: _column(rows, place) for place in range(len(header)) if place != taken}
    own = [place for place, cells in columns.items() if any(map(_is_own_id, cells))]
    others = [place for place, cells in columns.items() if cells and all(map(_can_be_id, cells))]
    if not own and not others:
        raise ValueError(f'{path} has no column of ids; add one, with a row for each result.')
    return (own or others)[0]


def _can_be_id(cell: str) -> bool:
    return not _is_number(cell) or (_to_number(cell) >= 0 and _to_number(cell).is_integer())


def _find_value_column(path: Path, header: list[str], rows: list[Row], name: str | None, id_place: int) -> int:
    if name is not None:
        return _place(path, header, name)
    others = [place for place in range(len(header)) if place != id_place and (header[place] or _column(rows, place))]
    numeric = others if len(others) == 1 else [place for place in others if any(map(_is_number, _column(rows, place)))]
    if len(numeric) != 1:
        names = ', '.join(repr(header[place]) for place in numeric or others)
        raise ValueError(f'{path} has {len(numeric)} columns of numbers ({names}); name the one to use with `key`.')
    return numeric[0]


def _to_number(cell: str) -> float:
    return float(_tidy(cell).replace(',', '.').replace('d', 'e'))


def _read_values(path: Path, cells: dict[int, str], separator: str) -> list[float | str]:
    """The number in each line's cell, or the word that stands there."""
    numbers = {line: cell for line, cell in cells.items() if _is_number(cell)}
    for line, cell in cells.items():
        is_known = line in numbers or _tidy(cell) in WAITING | FAILED
        if not is_known and (not numbers or re.search(r'\d', cell) or find_unit(cell.strip('()[]').split('/')[0])):
            raise ValueError(
                f'Line {line} of {path} has the value {cell!r}; give a plain number with no unit or thousands '
                'separator, or "failed". A unit goes in the header, as in "energy (Ry)".'
            )
    commas = [line for line, cell in numbers.items() if ',' in cell]
    has_points = any('.' in cell for cell in numbers.values())
    could_be_thousands = separator != ';' and all(THOUSANDS.fullmatch(_tidy(numbers[line])) for line in commas)
    if commas and (has_points or could_be_thousands):
        raise ValueError(
            f'Line {commas[0]} of {path} has the value {numbers[commas[0]]!r}, whose comma could mark decimals or '
            'thousands; write all values with a decimal point and no thousands separator.'
        )
    return [_to_number(cell) if line in numbers else _tidy(cell) for line, cell in cells.items()]
