"""The options of select, generate and audit."""

import argparse
from pathlib import Path
from typing import Any

from ce_design.cli.arguments.common import add_command, add_outputs, add_prior
from ce_design.cli.arguments.parent import add_space

NEXT_ROUND = 'a campaign gets them as its next round'


def add_design_commands(commands: Any) -> None:
    """Add select, generate and audit."""
    select = add_command(commands, 'select', f'pick the best structures from candidates; {NEXT_ROUND}')
    add_space(select)
    _add_candidates(select)
    _add_objective(select)
    _add_search(select)

    generate = add_command(commands, 'generate', f'design the occupations of large cells; {NEXT_ROUND}')
    add_space(generate)
    cells = _add_filters(generate)
    cells.add_argument('--size', type=int, nargs='+', default=[], metavar='N', help='cell sizes, in primitive cells')
    cells.add_argument('--supercell', type=Path, nargs='+', default=[], metavar='FILE', help='cells to use')
    cells.add_argument('--reduce-cells', action='store_true', help='shrink structures that repeat within their cell')
    _add_objective(generate)
    _add_search(generate)

    audit = add_command(commands, 'audit', 'judge a set of structures that you already have')
    add_space(audit)
    _add_candidates(audit)
    _add_objective(audit)
    add_outputs(audit, {'--plot': 'a picture of tau against composition'})


def _add_filters(command: argparse.ArgumentParser) -> Any:
    group = command.add_argument_group('structures')
    many: dict[str, Any] = {'nargs': '+', 'action': 'extend'}
    group.add_argument(
        '--range',
        **many,
        metavar='[A:]SPECIES=LOW:HIGH',
        help='site fractions, optionally on one sublattice or site class: Pd=0:0.5 or B:X=0:1/6',
    )
    group.add_argument(
        '--charges',
        **many,
        metavar='SPECIES=Q',
        help='keep structures neutral: Zr=4 Y=3 O=-2 (default: the valences; none allows any charge)',
    )
    group.add_argument(
        '--min-distance',
        **many,
        metavar='SPECIES-SPECIES=R',
        help='in angstrom, such as O-O=3, O2--O2-=3, or CO=3 for one species',
    )
    return group


def _add_candidates(command: argparse.ArgumentParser) -> None:
    group = _add_filters(command).add_mutually_exclusive_group()
    group.add_argument('--max-size', type=int, metavar='N', help='enumerate candidates up to N primitive cells')
    group.add_argument('--candidates', type=Path, nargs='+', metavar='FILE', help='read the candidates instead')


def _add_objective(command: argparse.ArgumentParser) -> None:
    group = command.add_argument_group('what to predict')
    group.add_argument(
        '--base', '--data', type=Path, nargs='+', default=[], metavar='FILE', help='structures that you have'
    )
    group.add_argument(
        '--domain',
        choices=['default', 'uniform', 'ordered', 'all', 'isotropic', 'ground-states'],
        help='the population to predict. A campaign keeps that of its last round; otherwise it is the candidates and '
        'some random alloys. ground-states aims at the convex hull, and needs a campaign with results.',
    )
    add_prior(group)


def _add_search(command: argparse.ArgumentParser) -> None:
    amount = command.add_argument_group('how much')
    amount.add_argument('-n', '--n-structures', type=int, metavar='N', help='the number of structures')
    amount.add_argument('--budget', type=float, metavar='COST', help='the most that the batch may cost, in atoms cubed')
    amount.add_argument('--target-tau', type=float, metavar='TAU', help='as few structures as reach this tau')
    amount.add_argument(
        '--target-mev',
        type=float,
        metavar='MEV',
        help="the same for the model's uncertainty in meV per site, in a campaign with at least ten results",
    )
    search = command.add_argument_group('search')
    search.add_argument('--seed', type=int, metavar='N', help='repeat an earlier run')
    search.add_argument('--effort', type=float, default=1.0, help='scale the length of the search (default: 1)')
    search.add_argument('--no-hedge', action='store_true', help='minimise tau alone; do not discount extreme cells')
    search.add_argument('--time-limit', type=float, metavar='SECONDS', help='stop the search after this long')
    search.add_argument('--jobs', type=int, metavar='N', help='the number of parallel workers')
    output = add_outputs(command, {'-o --output': 'a .db starts a campaign; any format that ASE writes works'})
    output.add_argument('--format', help='an ASE format, if the name does not tell; vasp gives a folder per structure')
