"""The options that describe the parent and its cluster space."""

import argparse
from pathlib import Path
from typing import Any


def add_space(command: argparse.ArgumentParser) -> Any:
    """Add the group of options that give a cluster space, and return it."""
    group = command.add_argument_group('cluster space')
    parent = group.add_mutually_exclusive_group()
    parent.add_argument('--lattice', metavar='KIND:A[:C]', help='such as fcc:4.09, hcp:2.95:4.68 or rocksalt:4.2')
    parent.add_argument(
        '--structure',
        type=Path,
        metavar='FILE',
        help='a parent cell that ASE reads; its constraints, initial moments and tags reach every export',
    )
    group.add_argument(
        '--species',
        nargs='+',
        action='extend',
        metavar='LIST',
        help='one list per sublattice, of elements, X for vacancies, ions, spins or molecules: Zr,Y O,X or '
        'Li+,Mn3+,Mn4+ O2- or Fe_up,Fe_down. A list takes the sites that hold one of its elements; O=CO,X or '
        "0,2-3=Y,X names them by element or index. Other sites follow a CIF's occupancies, or stay as they are.",
    )
    group.add_argument(
        '--molecule',
        nargs='+',
        action='extend',
        metavar='LABEL=FILE[:ANCHOR]',
        help='a molecule of your own for --species, with its z axis out of the surface. The atom with the index '
        'ANCHOR (default: 0) sits on the site.',
    )
    group.add_argument(
        '--cutoffs',
        type=float,
        nargs='+',
        metavar='R',
        help='in angstrom, for pairs, triplets, ... (default: wide ones are proposed)',
    )
    group.add_argument(
        '--periodicity',
        type=str.lower,
        choices=('bulk', 'slab', 'wire', 'particle'),
        help='by default a wide gap is vacuum unless clusters cross it',
    )
    group.add_argument(
        '--symmetry-tolerance',
        type=float,
        metavar='R',
        help='how far a symmetry operation may miss a site, in angstrom (default: 0.05)',
    )
    return group
