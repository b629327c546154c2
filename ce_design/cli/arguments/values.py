"""The options that say which values to read, and which runs count."""

import argparse
from pathlib import Path
from typing import Any


def add_values(command: argparse.ArgumentParser) -> Any:
    """Add the options of ``read_results``, and return their group."""
    group = command.add_argument_group('values')
    group.add_argument('--key', help='the key or column that holds the values (default: the total energy)')
    group.add_argument(
        '--per',
        choices=['cell', 'total', 'atom', 'site', 'intensive'],
        help='how the values of a key or table are normalised; intensive ones, such as a lattice parameter, '
        'are never rescaled',
    )
    group.add_argument('--unit', help='the unit of a key or column whose name states none, such as Ry (default: eV)')
    group.add_argument('--name', help='keep the values under this name; energy joins them to total energies')
    group.add_argument('--table', type=Path, metavar='FILE', help='a table with the values of the given structures')
    group.add_argument('--match', metavar='HOW', help="what the table's ids are: index (from 0), id (from 1), or a key")
    group.add_argument('--pattern', metavar='NAME', help='the output file in each folder, such as OUTCAR')
    group.add_argument(
        '--fmax',
        type=float,
        metavar='EV_PER_Å',
        help="count a run if its last forces are below this, whatever its own criterion (default: the run's own)",
    )
    group.add_argument('--smax', type=float, metavar='GPA', help='count a run only if its last stress is below this')
    return group
