"""The options of export."""

from pathlib import Path
from typing import Any

from ce_design.cli.arguments.common import add_command


def add_export_command(commands: Any) -> None:
    """Add export."""
    export = add_command(
        commands, 'export', 'write one folder per planned structure, ready for DFT', needs_campaign=True
    )
    export.add_argument(
        'folder', type=Path, metavar='FOLDER', help='where the folders go; existing ones stay as they are'
    )
    export.add_argument(
        '--format', default='vasp', help='an ASE format, such as espresso-in, aims or lammps-data (default: vasp)'
    )
    export.add_argument(
        '--option',
        nargs='+',
        action='extend',
        default=[],
        metavar='NAME=VALUE',
        help='options of the writer, such as kspacing=0.03 ecutwfc=50 pseudopotentials.Ag=Ag.upf. A value is a '
        'number, true or false, a list such as [4,4,1], a JSON object or text, and a dot names an entry.',
    )
    export.add_argument(
        '--template',
        dest='templates',
        nargs='+',
        action='extend',
        default=[],
        type=Path,
        metavar='FILE',
        help="files to put into each folder, such as a job script. An INCAR gets each structure's moments, and a "
        "POTCAR is cut down to each structure's elements.",
    )
    export.add_argument(
        '--from-surrogate',
        action='store_true',
        help="start from the geometry that the campaign's surrogate relaxed each structure to",
    )
