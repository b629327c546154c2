"""The options of the commands that change a campaign or report on it."""

import argparse
from pathlib import Path
from typing import Any

from ce_design.cli.arguments.common import add_command
from ce_design.cli.arguments.parent import add_space


def add_values(command: argparse.ArgumentParser) -> Any:
    group = command.add_argument_group('values')
    group.add_argument('--key', help='the key or column that holds the values (default: the total energy)')
    group.add_argument(
        '--per', choices=['cell', 'total', 'atom', 'site'], help='how the values of a key or table are normalised'
    )
    group.add_argument('--table', type=Path, metavar='FILE', help='a table with the values of the given structures')
    group.add_argument('--match', metavar='HOW', help="what the table's ids are: index (from 0), id (from 1), or a key")
    group.add_argument('--pattern', metavar='NAME', help='the output file in each folder, such as OUTCAR')
    return group


def add_campaign_commands(commands: Any) -> None:
    """Add status and import."""
    status = add_command(commands, 'status', 'show what is done, planned and failed')
    status.add_argument('--all', action='store_true', help='list every structure')
    status.add_argument('--give-up', nargs='*', metavar='ID', help='mark these planned structures, or all, as failed')

    record = add_command(
        commands, 'import', 'record results in a campaign, or start one with them', needs_campaign=True
    )
    record.add_argument(
        'data', type=Path, nargs='+', metavar='RESULTS', help='files, folders or a table of ids and values'
    )
    add_space(record).add_argument('--cluster-space', type=Path, metavar='FILE', help="one of icet's files")
    add_values(record).add_argument('--overwrite', action='store_true', help='replace values that differ')
