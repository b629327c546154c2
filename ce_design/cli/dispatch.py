"""Run the command that was chosen."""

from argparse import Namespace

import ce_design as cd
from ce_design.cli.commands.campaign import run_convert, run_import, run_status, run_update
from ce_design.cli.commands.design import run_audit, run_generate, run_select
from ce_design.cli.commands.export import run_export
from ce_design.cli.commands.fit import run_fit
from ce_design.cli.commands.run import run_calculations, run_surrogate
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
        'run': run_calculations,
        'surrogate': run_surrogate,
        'import': run_import,
        'update': run_update,
        'convert': run_convert,
        'export': run_export,
    }
    with cd.show_progress():
        commands[arguments.command](arguments)
