"""The ``ce-design`` command."""

import sys
import warnings
from collections.abc import Sequence

from ce_design.cli.arguments.parser import build_parser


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
            warnings.showwarning = lambda message, *_, **__: _report('warning', message)
            run(arguments)
    except (ValueError, OSError) as error:
        _report('error', error)
        return 2
    except KeyboardInterrupt:
        _report('error', 'interrupted')
        return 130
    return 0


def _report(kind: str, message: object) -> None:
    print(f'ce-design: {kind}: {" ".join(str(message).split())}', file=sys.stderr)
