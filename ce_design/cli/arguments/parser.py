"""The parser of all commands."""

import argparse
from functools import cache
from typing import NoReturn

from ce_design import __version__
from ce_design.cli.arguments.campaign import add_campaign_commands
from ce_design.cli.arguments.design import add_design_commands
from ce_design.cli.arguments.export import add_export_command
from ce_design.cli.arguments.fit import add_fit_command

EXAMPLE = """example:
  ce-design select --lattice fcc:4.09 --species Ag,Pd --max-size 8 -n 30 -o batch.db
  ce-design export batch.db runs
  ce-design import batch.db runs
  ce-design fit batch.db -o model.ce
  ce-design select batch.db -n 20"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f'ce-design: error: {message}; see {self.prog} --help\n')


def build_parser() -> argparse.ArgumentParser:
    """The parser of all commands."""
    parser = _Parser(
        prog='ce-design',
        description='Choose the training structures of a cluster expansion.',
        epilog=EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument('--version', action='version', version=f'ce-design {__version__}')
    commands = parser.add_subparsers(dest='command', required=True, metavar='COMMAND')

    add_design_commands(commands)
    add_fit_command(commands)
    add_campaign_commands(commands)
    add_export_command(commands)
    for command in commands.choices.values():
        command.add_argument('--debug', action='store_true', help='show the traceback of an error')
    return parser


@cache
def list_flags() -> dict[str, str]:
    """Each option's flag, by the name under which its value is kept."""
    commands = next(action for action in build_parser()._actions if isinstance(action.choices, dict)).choices
    options = [action for command in dict(commands or {}).values() for action in command._actions]
    return {option.dest: option.option_strings[-1] for option in options if option.option_strings}
