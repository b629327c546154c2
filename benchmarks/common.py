"""Timing, tables and arguments, shared by the benchmarks."""

import argparse
from pathlib import Path
from time import perf_counter

import numpy as np
import pandas as pd


def timed(function, repeats=1):
    """The last result and the median time."""
    times = []
    for _ in range(repeats):
        start = perf_counter()
        result = function()
        times.append(perf_counter() - start)
    return result, float(np.median(times))


def show(title, rows):
    table = rows if isinstance(rows, pd.DataFrame) else pd.DataFrame(rows)
    print(f'\n{title}\n{table.to_string(index=False, float_format=lambda value: f"{value:.4g}")}', flush=True)


def parse(description, splits=None):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument('data', type=Path, help='the folder with the published data sets')
    if splits:
        parser.add_argument('--splits', type=int, default=splits)
    return parser.parse_args()


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))
