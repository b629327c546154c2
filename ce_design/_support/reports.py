"""Results that print as a short summary, in a terminal and in a notebook."""

from collections.abc import Sequence
from html import escape
from math import floor, isfinite, log10
from textwrap import wrap
from typing import Any

import pandas as pd

MAX_ROWS = 16
LINE_WIDTH = 100
# Beyond these sizes, a power of ten reads better than a row of zeros.
SMALLEST_PLAIN, LARGEST_PLAIN = 1e-4, 1e12


def format_number(value: float, digits: int = 4) -> str:
    """A number as people write it: 1,310,720 or 0.5213, with this many significant digits or all whole ones."""
    if value == 0 or not isfinite(value) or not SMALLEST_PLAIN <= abs(value) < LARGEST_PLAIN:
        return f'{value:.{digits}g}'
    if value == round(value):
        return f'{value:,.0f}'
    n_decimals = max(digits - 1 - floor(log10(abs(value))), 0)
    return f'{value:,.{n_decimals}f}'


class Report:
    """A title, some named facts and a table. Subclasses supply them."""

    def _facts(self) -> Sequence[tuple[str, str]]:
        raise NotImplementedError

    def _table(self) -> pd.DataFrame:
        return pd.DataFrame()

    def __str__(self) -> str:
        lines = [type(self).__name__, format_facts(self._facts())]
        table = self._table()
        if len(table):
            lines += ['', table.to_string(min_rows=MAX_ROWS - 4, **_table_options(table))]
        return '\n'.join(lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        left = 'style="text-align: left; vertical-align: top"'
        facts = [
            f'<tr><th {left}>{escape(name)}</th><td {left}>{escape(text)}</td></tr>' for name, text in self._facts()
        ]
        table = self._table()
        rows = table.to_html(**_table_options(table)) if len(table) else ''
        return f'<p><b>{type(self).__name__}</b></p><table>{"".join(facts)}</table>{rows}'


def format_facts(facts: Sequence[tuple[str, str]]) -> str:
    """Names and their texts, as aligned lines."""
    name_width = max(len(name) for name, _ in facts)
    return '\n'.join(line for name, text in facts for line in _wrap_fact(f'  {name:{name_width}} : ', text))


def _table_options(table: pd.DataFrame) -> dict[str, Any]:
    """How pandas should write a table. A column of round fractions, such as a grid, gets two decimals."""
    numbers = table.select_dtypes(float)
    is_round = (numbers.round(2) == numbers.round(10)).all() & (numbers.abs() <= 1).all()
    formatters = dict.fromkeys(numbers.columns[is_round], '{:.2f}'.format)
    return {'max_rows': MAX_ROWS, 'formatters': formatters, 'float_format': format_number, 'na_rep': ''}


def _wrap_fact(label: str, text: str) -> list[str]:
    """A fact's lines, the later ones aligned under the first. Paths and ids stay in one piece."""
    width = max(LINE_WIDTH - len(label), LINE_WIDTH // 2)
    first, *others = wrap(text, width, break_long_words=False, break_on_hyphens=False) or ['']
    return [label + first, *(' ' * len(label) + line for line in others)]
