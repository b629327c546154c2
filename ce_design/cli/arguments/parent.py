"""The options that describe the parent and its cluster space."""

import argparse
from pathlib import Path
from typing import Any


def add_space(command: argparse.ArgumentParser) -> Any:
    group = command.add_argument_group('cluster space')
    parent = group.add_mutually_exclusive_group()
    parent.add_argument('--lattice', metavar='KIND:A[:C]', help='such as fcc:4.09, hcp:2.95:4.68 or rocksalt:4.2')
    parent.add_argument('--structure', type=Path, metavar='FILE', help='a parent cell that ASE reads')
    group.add_argument(
        '--species',
        nargs='+',
        action='extend',
        metavar='LIST',
        help='one list per sublattice, with X for vacancies: Zr,Y O,X. A list takes the sites that hold one of its '
        'species; Zr=Y,X or 0,2-3=Y,X names them by element or index. Other sites stay as they are.',
    )
    group.add_argument('--cutoffs', type=float, nargs='+', metavar='R', help='in angstrom, for pairs, triplets, ...')
    return group
