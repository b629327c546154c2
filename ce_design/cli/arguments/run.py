"""The options of run and surrogate."""

from pathlib import Path
from typing import Any

from ce_design.cli.arguments.common import add_command


def add_run_command(commands: Any) -> None:
    """Add run."""
    run = add_command(
        commands,
        'run',
        'calculate the planned structures with an ASE calculator; several copies can run at once',
        needs_campaign=True,
    )
    group = _add_calculator(run, required=True)
    group.add_argument('--jobs', type=int, metavar='N', help='the number of structures to calculate at once')
    group.add_argument('--retry', action='store_true', help='calculate the failed structures again too')
    group.add_argument(
        '--from-surrogate', action='store_true', help="start from the geometries that the campaign's surrogate found"
    )
    rounds = run.add_argument_group('further rounds')
    rounds.add_argument(
        '--target-mev',
        type=float,
        metavar='MEV',
        help="design, calculate and fit until the model's uncertainty is this many meV per site",
    )
    rounds.add_argument('--target-tau', type=float, metavar='TAU', help='the same, until tau is this low')
    rounds.add_argument(
        '-n',
        '--n-structures',
        type=int,
        metavar='N',
        help='the most structures in a round (default: half as many as are done, and at least 10)',
    )
    rounds.add_argument(
        '--max-structures', type=int, metavar='N', help='stop when all rounds together hold this many (default: 200)'
    )
    rounds.add_argument('--seed', type=int, metavar='N', help='repeat the designs of an earlier run')


def add_surrogate_command(commands: Any) -> None:
    """Add surrogate."""
    command = add_command(
        commands,
        'surrogate',
        'label candidates with a cheap calculator, so that later rounds and fits need less DFT',
        needs_campaign=True,
    )
    group = _add_calculator(command, required=False)
    group.add_argument('-n', '--n-structures', type=int, metavar='N', help='the candidates to label (default: 400)')
    command.add_argument('--file', type=Path, metavar='FILE', help='keep the surrogate in this file instead')
    command.add_argument('--remove', action='store_true', help='go on without a surrogate')


def _add_calculator(command: Any, *, required: bool) -> Any:
    """Add the choice of a calculator, and of how far it relaxes."""
    group = command.add_argument_group('calculation')
    group.add_argument(
        '--calculator',
        required=required,
        metavar='NAME',
        help="one of ASE's, such as emt, or MODULE:FUNCTION for a function or class that returns one",
    )
    group.add_argument(
        '--option',
        nargs='+',
        action='extend',
        default=[],
        metavar='NAME=VALUE',
        help="the calculator's keywords, written as for export",
    )
    group.add_argument('--fmax', type=float, help='the largest force that may remain, in eV/angstrom (default: 0.02)')
    group.add_argument(
        '--max-steps', type=int, metavar='N', help='the most steps of a relaxation; 0 relaxes nothing (default: 300)'
    )
    return group
