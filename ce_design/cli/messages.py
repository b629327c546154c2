"""The library's messages in the command's terms.

The library writes a Python keyword in backticks, as in `per`. The command shows its own flag in that place.
"""

import io
import os
import re
import sys
from typing import TextIO

from ce_design.cli.arguments.parser import list_flags

# Keywords whose flag has another name.
RENAMED = {'ranges': '--range', 'random_seed': '--seed', 'n_jobs': '--jobs', 'supercells': '--size'}


def with_flags(message: object) -> str:
    """The text of a message, with a flag for each keyword that has one."""
    return re.sub(r'`(\w+)`', lambda found: (list_flags() | RENAMED).get(found[1], found[0]), str(message))


def report(kind: str, message: object) -> None:
    """Print an error or a warning in one line."""
    print(f'ce-design: {kind}: {" ".join(with_flags(message).split())}', file=sys.stderr)


class Output(io.TextIOBase):
    """Standard output that shows flags for keywords, and never stops a command before its files are written."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        if isinstance(stream, io.TextIOWrapper):
            # A terminal that cannot show τ or Å still gets the rest.
            stream.reconfigure(errors='replace')

    def write(self, text: str) -> int:
        try:
            self._stream.write(with_flags(text))
            self._stream.flush()
        except BrokenPipeError:
            # The reader has left, as head does. All later output, Python's last flush included, goes nowhere.
            os.dup2(os.open(os.devnull, os.O_WRONLY), self._stream.fileno())
        return len(text)
