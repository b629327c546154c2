"""The options of the commands that change a campaign or report on it."""

from argparse import BooleanOptionalAction
from pathlib import Path
from typing import Any

from ce_design.cli.arguments.common import add_command, add_outputs
from ce_design.cli.arguments.parent import add_space
from ce_design.cli.arguments.run import add_run_command, add_surrogate_command
from ce_design.cli.arguments.values import add_values


def add_campaign_commands(commands: Any) -> None:
    """Add status, run, surrogate, import, update and convert."""
    _add_status(commands)
    add_run_command(commands)
    add_surrogate_command(commands)
    _add_import(commands)
    _add_update(commands)
    convert = add_command(
        commands, 'convert', 'copy a campaign, such as a JSON file, to a new .db', needs_campaign=True
    )
    convert.add_argument('target', type=Path, metavar='NEW', help='the new file')


def _add_status(commands: Any) -> None:
    status = add_command(commands, 'status', 'show what is done, planned and failed, and whether to stop')
    status.add_argument('--all', action='store_true', help='list every structure')
    status.add_argument('--key', help='list the values of one property, such as mixing_energy or volume')
    status.add_argument(
        '--per', choices=['site', 'atom', 'formula', 'cell'], help='list values per site, atom, formula unit or cell'
    )
    status.add_argument('--give-up', nargs='*', metavar='ID', help='mark these planned structures, or all, as failed')
    progress = status.add_argument_group('whether to stop')
    progress.add_argument(
        '--progress',
        action=BooleanOptionalAction,
        help='fit each round, and forecast the next (default: unless that would take long)',
    )
    progress.add_argument(
        '-n', '--n-structures', type=int, metavar='N', help='the size of the round to forecast (default: as the last)'
    )
    add_outputs(status, {'--plot': 'a picture of the error, round by round'})


def _add_import(commands: Any) -> None:
    command = add_command(
        commands, 'import', 'record results in a campaign, or start one with them', needs_campaign=True
    )
    command.add_argument(
        'data', type=Path, nargs='+', metavar='RESULTS', help='files, folders, a table of ids and values, or a campaign'
    )
    add_space(command).add_argument('--cluster-space', type=Path, metavar='FILE', help="one of icet's files")
    values = add_values(command)
    values.add_argument('--overwrite', action='store_true', help='replace values that differ')
    values.add_argument('--accept', action='store_true', help='record also values that the fit finds impossible')
    values.add_argument(
        '--limits',
        nargs='+',
        metavar='NAME=VALUE',
        help='how far structures may have relaxed, such as strain=0.2; the campaign keeps them',
    )


def _add_update(commands: Any) -> None:
    update = add_command(commands, 'update', 'change which results count, and what they mean', needs_campaign=True)
    update.add_argument('--exclude', nargs='+', metavar='ID', help='leave these finished structures out of fits')
    update.add_argument('--include', nargs='*', metavar='ID', help='bring back these excluded structures, or all')
    update.add_argument(
        '--accept', nargs='*', metavar='ID', help='use the held-back values of these structures, or all'
    )
    update.add_argument(
        '--rename', nargs=2, metavar=('OLD', 'NEW'), help='rename a property, or join two; energy stands for totals'
    )
    update.add_argument(
        '--references',
        nargs='+',
        metavar='FORMULA=EV',
        help='fit totals less these energies per formula unit, as in Ag=-2.83 O2=-9.86; or end-members, or none',
    )
    update.add_argument('--name', help='the property that those totals become (default: mixing or formation energy)')
