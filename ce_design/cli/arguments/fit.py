"""The options of fit."""

from pathlib import Path
from typing import Any

from ce_design.cli.arguments.common import add_command, add_outputs, add_prior
from ce_design.cli.arguments.parent import add_space
from ce_design.cli.arguments.values import add_values


def add_fit_command(commands: Any) -> None:
    """Add fit."""
    fit = add_command(commands, 'fit', 'fit a cluster expansion')
    add_space(fit)
    values = add_values(fit)
    values.add_argument('--data', type=Path, nargs='+', metavar='FILE', help='results, if not those of FILE')
    add_prior(fit)
    files = {
        '-o --output': "icet's ClusterExpansion file; a compact one if the cutoffs were proposed",
        '--plot': 'a parity plot',
        '--hull': 'a hull plot',
    }
    output = add_outputs(fit, files)
    output.add_argument('--all-orbits', action='store_true', help='write the whole model, never a compact one')
    output.add_argument(
        '--show-per',
        choices=['site', 'atom', 'formula'],
        default='site',
        help='show energies per site (the default), atom or formula unit; the model stays per site',
    )
