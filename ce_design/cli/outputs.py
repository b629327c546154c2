"""The files that a command writes."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ce_design._support.atomic import check_writable, staged

# The options that name a file to write.
OUTPUT_OPTIONS = ('output', 'plot', 'hull')


def save_plot(path: Path | None, draw: Callable[[], Any]) -> None:
    """Draw and save a picture, if one was asked for. ``draw`` returns matplotlib's axes."""
    if path is not None:
        with staged(path, overwrite=True) as scratch:
            draw().figure.savefig(scratch, dpi=150, format=path.suffix[1:] or 'png')
        print(f'Wrote {path}.')


def check_outputs(arguments: Namespace) -> None:
    """Refuse output files that cannot be written, before any work is done."""
    for name in OUTPUT_OPTIONS:
        path = getattr(arguments, name, None)
        if path is None:
            continue
        if arguments.source and path.resolve() == arguments.source.resolve():
            raise ValueError(f'{path} is both read and written; leave out -o, or choose another name.')
        check_writable(path, overwrite=True)
        if path.is_file() and not arguments.force:
            raise FileExistsError(f'{path} exists; choose another name, or overwrite it with --force.')
