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
    group.add_argument('--table', type=Path, metavar='FILE', help='a table with the values of the given structures')
    group.add_argument('--match', metavar='HOW', help="what the table's ids are: index (from 0), id (from 1), or a key")
    group.add_argument('--pattern', metavar='NAME', help='the output file in each folder, such as OUTCAR')
    return group
