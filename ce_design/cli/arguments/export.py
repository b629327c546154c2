"""The options of export."""

from pathlib import Path
from typing import Any

from ce_design.cli.arguments.common import add_command


def add_export_command(commands: Any) -> None:
    """Add export."""
    export = add_command(
        commands, 'export', 'write one folder per planned structure, ready for DFT', needs_campaign=True
    )
    export.add_argument('folder', type=Path, metavar='FOLDER')
    export.add_argument('--format', default='vasp', help='an ASE format (default: vasp)')
