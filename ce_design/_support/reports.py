"""Results that print as a short table, in a terminal and in a notebook."""

from collections.abc import Sequence
from html import escape

import pandas as pd

MAX_ROWS = 16


class Report:
    """A title, some named facts and a table. Subclasses supply them."""

    def _facts(self) -> Sequence[tuple[str, str]]:
        raise NotImplementedError

    def _table(self) -> pd.DataFrame:
        raise NotImplementedError

    def __str__(self) -> str:
        facts, table = self._facts(), self._table()
        width = max(len(name) for name, _ in facts)
        lines = [type(self).__name__, *(f'  {name:{width}} : {text}' for name, text in facts)]
        if len(table):
            lines += ['', table.to_string(max_rows=MAX_ROWS, min_rows=MAX_ROWS - 4, float_format=_short, na_rep='')]
        return '\n'.join(lines)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        cell = '<td style="text-align: left">{}</td>'
        facts = ''.join(
            f'<tr>{cell.format(escape(name))}{cell.format(escape(text))}</tr>' for name, text in self._facts()
        )
        table = self._table()
        rows = table.to_html(max_rows=MAX_ROWS, float_format=_short, na_rep='') if len(table) else ''
        return f'<h4>{type(self).__name__}</h4><table>{facts}</table>{rows}'


def _short(value: float) -> str:
    return f'{value:.0f}' if 1e3 <= abs(value) < 1e7 else f'{value:.4g}'
