"""The library's messages in the command's terms.

The library writes a Python keyword in backticks, as in `per`. The command shows its own flag in that place.
"""

import re
import sys

from ce_design.cli.arguments.parser import list_flags

# Keywords whose flag has another name.
RENAMED = {'ranges': '--range', 'random_seed': '--seed', 'n_jobs': '--jobs', 'supercells': '--size'}


def with_flags(message: object) -> str:
    """The text of a message, with a flag for each keyword that has one."""
    flags = list_flags() | RENAMED
    return re.sub(r'`(\w+)`', lambda found: flags.get(found[1], found[0]), str(message))


def report(kind: str, message: object) -> None:
    """Print an error or a warning in one line."""
    print(f'ce-design: {kind}: {" ".join(with_flags(message).split())}', file=sys.stderr)
