"""The ``ce-design`` command."""

import sys
import warnings
from collections.abc import Sequence
from contextlib import redirect_stdout

from ce_design.cli.arguments.parser import build_parser
from ce_design.cli.messages import Output, report
lazy from ce_design.cli.dispatch import run  # so that --help does not wait for icet

MISTAKE, INTERRUPTED = 2, 130


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. A user's mistake gives one line on standard error and the exit code 2."""
    arguments = build_parser().parse_args(argv)
    try:
        with warnings.catch_warnings(), redirect_stdout(Output(sys.stdout)):
            warnings.showwarning = lambda message, *_, **__: report('warning', message)
            run(arguments)
    except (ValueError, OSError) as error:
        if arguments.debug:
            raise
        report('error', error)
        return MISTAKE
    except KeyboardInterrupt:
        report('error', 'interrupted')
        return INTERRUPTED
    return 0
