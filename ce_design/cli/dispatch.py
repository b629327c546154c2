"""Run the command that was chosen."""

import sqlite3
from argparse import Namespace

import ce_design as cd
from ce_design.cli.commands.campaign import run_import, run_status
from ce_design.cli.commands.design import run_audit, run_generate, run_select
from ce_design.cli.commands.export import run_export
from ce_design.cli.commands.fit import run_fit
from ce_design.cli.outputs import check_outputs


def run(arguments: Namespace) -> None:
    """Run the chosen command, after checking that it can write what it is asked to."""
    check_outputs(arguments)
    commands = {
        'select': run_select,
        'generate': run_generate,
        'audit': run_audit,
        'fit': run_fit,
        'status': run_status,
        'import': run_import,
        'export': run_export,
    }
    try:
        with cd.show_progress():
            commands[arguments.command](arguments)
    except sqlite3.DatabaseError as error:
        raise OSError(
            f'The database cannot be used ({error}); check that it is whole, writable and not in use.'
        ) from None
