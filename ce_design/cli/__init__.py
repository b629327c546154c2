"""The ``ce-design`` command."""

import sys
import warnings
from collections.abc import Sequence

from ce_design.cli.arguments.parser import build_parser
from ce_design.cli.messages import report


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command. A user's mistake gives one line on standard error and the exit code 2."""
    arguments = build_parser().parse_args(argv)
    # A terminal that cannot show τ or Å still gets the rest.
    if hasattr(sys.stdout, 'reconfigure'):
        sys.stdout.reconfigure(errors='replace')
    try:
        # Imported only now, so that --help does not wait for icet.
        from ce_design.cli.dispatch import run

        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: report('warning', message)
            run(arguments)
    except (ValueError, OSError) as error:
        if arguments.debug:
            raise
        report('error', error)
        return 2
    except KeyboardInterrupt:
        report('error', 'interrupted')
        return 130
    return 0
