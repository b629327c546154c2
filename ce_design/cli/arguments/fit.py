"""The options of fit."""

import argparse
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
        '-o --output': "icet's ClusterExpansion file",
        '--plot': 'a parity plot',
        '--hull': 'a hull plot',
    }
    output = add_outputs(fit, files)
    output.add_argument(
        '--compact',
        action=argparse.BooleanOptionalAction,
        help='write a model with few orbits that keeps the calculated ground states (default: if the cutoffs were '
        'proposed)',
    )
    output.add_argument(
        '--show-per',
        choices=['site', 'atom', 'formula'],
        default='site',
        help='plot values per site (the default), atom or formula unit; the model stays per site',
    )
