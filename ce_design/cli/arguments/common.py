"""Options that all commands share."""

import argparse
from pathlib import Path
from typing import Any

SOURCE = 'a campaign database, or a file from ClusterSpace.write or StructureContainer.write'


def add_outputs(command: argparse.ArgumentParser, outputs: dict[str, str]) -> Any:
    """Add an option for each file that the command can write, given as its flags and its help."""
    group = command.add_argument_group('output')
    for flags, text in outputs.items():
        group.add_argument(*flags.split(), type=Path, metavar='FILE', help=text)
    group.add_argument('--force', action='store_true', help='overwrite existing files')
    return group


def add_command(commands: Any, name: str, text: str, *, needs_campaign: bool = False) -> argparse.ArgumentParser:
    """Add a command, with the file that it works on."""
    command = commands.add_parser(name, help=text, description=f'{text[0].upper()}{text[1:]}.', allow_abbrev=False)
    if needs_campaign:
        command.add_argument('source', type=Path, metavar='CAMPAIGN', help='the campaign database')
    else:
        command.add_argument('source', type=Path, nargs='?', metavar='FILE', help=SOURCE)
    return command


def add_prior(group: Any) -> None:
    """Add the choice of the prior."""
    group.add_argument(
        '--prior',
        choices=['decay', 'ridge', 'none'],
        help='default: decay, which a fit adapts to the data; none is least squares',
    )
