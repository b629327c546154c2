"""Tables of ids and values, as people and spreadsheets save them."""

import csv
import io
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

MAX_BYTES = 10**8
MISSING = {'', '-', '--', 'nan', 'na', 'n/a', '#n/a', 'none', 'null', 'failed', 'error', 'inf', '-inf'}
_NUMBER = re.compile(r'[+-]?(\d+[.,]?\d*|[.,]\d+)([ed][+-]?\d+)?')
_THOUSANDS = re.compile(r'[+-]?[1-9]\d{0,2},\d{3}')


@dataclass(frozen=True)
class Table:
    """The ids and values of a table; a missing value is NaN."""

    id_column: str
    value_column: str
    ids: list[str]
    values: list[float]


def read_table(path: Path, value_column: str | None, id_column: str | None) -> Table:
    """Read two columns, named in any letter case and spacing. Title rows and empty rows are passed over."""
    if path.stat().st_size > MAX_BYTES:
        raise ValueError(f'{path} is larger than {MAX_BYTES:,} bytes; give a table with one row per structure.')
    try:
        text = path.read_text(encoding='utf-8-sig')
    except UnicodeDecodeError:
        raise ValueError(f'{path} is not UTF-8 text; save it as "CSV UTF-8".') from None
    splits = {delimiter: _split(text, delimiter) for delimiter in ('\t', ';', '|', ',', ' ')}
    delimiter = max(splits, key=lambda d: round(_regularity(splits[d]) - 0.3 * (d in ', ') - 0.1 * (d == ' '), 6))
    header, rows = _find_header(path, splits[delimiter], value_column)
    id_place = _find_id_column(path, header, rows, id_column, value_column)
    value_place = _find_value_column(path, header, rows, value_column, id_place)

    entries = []
    for line, cells in rows:
        if len(cells) > len(header) and any(cells[len(header) :]):
            raise ValueError(
                f'Line {line} of {path} has {len(cells)} cells for {len(header)} columns; '
                'if its numbers have decimal commas, separate the columns with semicolons.'
            )
        identifier, value = (cells[place] if place < len(cells) else '' for place in (id_place, value_place))
        if not identifier and value:
            raise ValueError(f'Line {line} of {path} has the value {value} but no id; add the id, or delete the line.')
        if identifier and [cell.lower() for cell in cells] != [name.lower() for name in header]:
            entries.append((line, identifier, _tidy(value)))
    values = _read_numbers(path, entries, delimiter)
    return Table(header[id_place], header[value_place], [identifier for _, identifier, _ in entries], values)


Rows = list[tuple[int, list[str]]]


def _split(text: str, delimiter: str) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    try:
        rows = [(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error:
        return []
    if delimiter == ' ':
        rows = [(line, [cell for cell in cells if cell]) for line, cells in rows]
    return [(line, cells) for line, cells in rows if any(map(_simplify, cells))]


def _regularity(rows: Rows) -> float:
    """The share of rows that a delimiter cuts into the commonest number of cells, if that is above one."""
    widths = Counter(len(cells) for _, cells in rows if len(cells) > 1)
    return max(widths.values()) / len(rows) if widths else -1.0


def _tidy(cell: str) -> str:
    return cell.lower().replace('−', '-').replace('–', '-')


def _is_value(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(_tidy(cell)))


def _simplify(name: str) -> str:
    return re.sub(r'[\W_]+', '', name.lower())


def _is_own_id(cell: str) -> bool:
    return cell.lower().startswith('ce_') and cell.lower() != 'ce_id'


def _find_header(path: Path, rows: Rows, value_column: str | None) -> tuple[list[str], Rows]:
    """The header is the row that names the value column, or else the last one above the first values."""
    for index, (_, cells) in enumerate(rows):
        if value_column and len(cells) > 1 and _simplify(value_column) in map(_simplify, cells):
            return cells, rows[index + 1 :]
    is_data = [len(cells) > 1 and any(_is_value(cell) or _is_own_id(cell) for cell in cells) for _, cells in rows]
    for index in range(1, len(rows)):
        if is_data[index] and not is_data[index - 1] and any(rows[index - 1][1][1:]):
            return rows[index - 1][1], rows[index:]
    if any(is_data) and all(len(cells) == 2 for _, cells in rows[is_data.index(True) :]):
        return ['', value_column or 'value'], rows[is_data.index(True) :]
    raise ValueError(f'{path} has no header with an id column and a value column above rows of numbers; add one.')


def _place(path: Path, header: list[str], name: str) -> int:
    places = [place for place, cell in enumerate(header) if _simplify(cell) == _simplify(name)]
    if len(places) != 1:
        count = 'no column' if not places else 'several columns'
        raise ValueError(f'{path} has {count} named {name!r}; its columns are {", ".join(map(repr, header))}.')
    return places[0]


def _column(rows: Rows, place: int) -> list[str]:
    return [cells[place] for _, cells in rows if place < len(cells) and cells[place]]


def _find_id_column(path: Path, header: list[str], rows: Rows, name: str | None, value_column: str | None) -> int:
    """The named column, or that with a campaign's ids, or else the first with text or whole numbers."""
    if name and _simplify(name) in map(_simplify, header):
        return _place(path, header, name)
    taken = _place(path, header, value_column) if value_column else None
    columns = {place: _column(rows, place) for place in range(len(header)) if place != taken}
    own = [place for place, cells in columns.items() if any(map(_is_own_id, cells))]
    fractional = re.compile(r'[-−]|.*[.,]\d*[1-9]')
    others = [
        k for k, cells in columns.items() if cells and not any(_is_value(c) and fractional.match(c) for c in cells)
    ]
    if not own and not others:
        raise ValueError(f'{path} has no column of ids; add one, with a row for each result.')
    return (own or others)[0]


def _find_value_column(path: Path, header: list[str], rows: Rows, name: str | None, id_place: int) -> int:
    if name is not None:
        return _place(path, header, name)
    others = [place for place in range(len(header)) if place != id_place and (header[place] or _column(rows, place))]
    numeric = others if len(others) == 1 else [place for place in others if any(map(_is_value, _column(rows, place)))]
    if len(numeric) != 1:
        names = ', '.join(repr(header[place]) for place in numeric or others)
        raise ValueError(f'{path} has {len(numeric)} columns of numbers ({names}); name the one to use with `key`.')
    return numeric[0]


def _read_numbers(path: Path, entries: list[tuple[int, str, str]], delimiter: str) -> list[float]:
    for line, _, cell in entries:
        if cell not in MISSING and not _NUMBER.fullmatch(cell):
            raise ValueError(
                f'Line {line} of {path} has the value {cell!r}; give a plain number with no unit or thousands '
                'separator, or leave the cell empty for a failed calculation.'
            )
    commas = [(line, cell) for line, _, cell in entries if ',' in cell]
    has_points = any('.' in cell for _, _, cell in entries)
    if commas and (has_points or delimiter != ';' and all(_THOUSANDS.fullmatch(cell) for _, cell in commas)):
        raise ValueError(
            f'Line {commas[0][0]} of {path} has the value {commas[0][1]!r}, whose comma could mark decimals or '
            'thousands; write all values with a decimal point and no thousands separator.'
        )
    return [np.nan if cell in MISSING else float(cell.replace(',', '.').replace('d', 'e')) for _, _, cell in entries]
