"""The command that calculates the planned structures."""

import sys
from argparse import Namespace
from dataclasses import dataclass
from importlib import import_module
from operator import attrgetter
from pathlib import Path
from typing import Any

from ase.calculators.calculator import get_calculator_class
from ase.calculators.names import names as ase_calculators

import ce_design as cd
from ce_design.cli.commands.export import parse_options


@dataclass(frozen=True)
class NamedCalculator:
    """Makes the calculator that the user has named, also in a worker. Modules are sought in ``folder`` too."""

    name: str
    options: dict[str, Any]
    folder: Path

    @classmethod
    def from_arguments(cls, arguments: Namespace) -> 'NamedCalculator':
        """The calculator of --calculator and --option."""
        return cls(arguments.calculator, parse_options(arguments.option), Path.cwd())

    def __call__(self) -> Any:
        """A new calculator."""
        try:
            calculator = self._find()(**self.options)
        except Exception as error:
            raise ValueError(
                f'--calculator {self.name} cannot be made ({type(error).__name__}: {error}); name one of ASE, such '
                'as emt, or a function that returns one, as in my_module:make_calculator, and check its --option.'
            ) from error
        if not hasattr(calculator, 'get_potential_energy') or isinstance(calculator, type):
            raise ValueError(f'--calculator {self.name} gives {calculator!r}; let it return an ASE calculator.')
        return calculator

    def _find(self) -> Any:
        module, has_colon, function = self.name.partition(':')
        if not has_colon:
            if self.name.lower() not in ase_calculators:
                raise LookupError('ASE has none of this name')
            return get_calculator_class(self.name.lower())
        # At the end of the path, a file in this folder cannot take the place of an installed package.
        if str(self.folder) not in sys.path:
            sys.path.append(str(self.folder))
        return attrgetter(function)(import_module(module.removesuffix('.py')))


def given(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Those of these options that the user gave, as keywords."""
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}


def run_calculations(arguments: Namespace) -> None:
    """Calculate and record. It is an error if every calculation failed, or if a target is out of reach."""
    report = cd.Campaign(arguments.source).run(
        NamedCalculator.from_arguments(arguments),
        n_jobs=arguments.jobs,
        retry=arguments.retry,
        random_seed=arguments.seed,
        **given(arguments, 'fmax', 'max_steps', 'target_mev', 'target_tau', 'n_structures', 'max_structures'),
    )
    print(report)
    if given(arguments, 'target_mev', 'target_tau') and not report.target_met:
        raise ValueError(f'The run stopped: {report.stop_reason}.')
    if not report.recorded:
        for name, cause in (report.failed | report.held).items():
            raise ValueError(f'No result could be used; the first, {name}: {cause}.')
