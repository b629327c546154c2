import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from ce_design._support.reports import Report, format_number


@given(st.floats(allow_nan=False, min_value=-1e300, max_value=1e300))
def test_a_printed_number_reads_back_to_four_digits(value):
    assert float(format_number(value).replace(',', '')) == pytest.approx(value, rel=6e-4, abs=0)


def test_a_summary_aligns_its_facts_and_columns():
    class Example(Report):
        def _facts(self):
            return [('cost', format_number(1310720.0)), ('empty', '')]

        def _table(self):
            return pd.DataFrame({'x': [0.0, 0.1, 1.0], 'tau': [np.nan, 12.3456, 0.25]})

    assert [line.rstrip() for line in str(Example()).splitlines()] == [
        'Example',
        '  cost  : 1,310,720',
        '  empty :',
        '',
        '     x    tau',
        '0 0.00',
        '1 0.10  12.35',
        '2 1.00 0.2500',
    ]
