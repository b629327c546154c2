"""The commands that use an ASE calculator: run and surrogate."""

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
from ce_design.campaign.rounds import Rounds
from ce_design.cli.commands.export import parse_options
from ce_design.fitting.surrogates.surrogate import N_STRUCTURES

# Cheap labels need varied cells more than the very best ones.
QUICK_EFFORT = 0.1


@dataclass(frozen=True)
class NamedCalculator:
    """Makes the calculator that the user has named, also in a worker. Modules are sought in ``folder`` too."""

    name: str
    options: dict[str, Any]
    folder: Path

    @classmethod
    def from_arguments(cls, arguments: Namespace) -> NamedCalculator:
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


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    """Those of these options that the user gave, as keywords."""
    return {name: getattr(arguments, name) for name in names if getattr(arguments, name) is not None}


def run_calculations(arguments: Namespace) -> None:
    """Calculate and record. It is an error if every calculation failed, or if a target is out of reach."""
    report = cd.Campaign(arguments.source).run(
        NamedCalculator.from_arguments(arguments),
        n_jobs=arguments.jobs,
        from_surrogate=arguments.from_surrogate,
        retry=arguments.retry,
        random_seed=arguments.seed,
        **_given(arguments, 'fmax', 'max_steps', 'target_mev', 'target_tau', 'n_structures', 'max_structures'),
    )
    print(report)
    if _given(arguments, 'target_mev', 'target_tau') and not report.target_met:
        raise ValueError(f'The run stopped: {report.stop_reason}.')
    if not report.recorded:
        for name, cause in (report.failed | report.held).items():
            raise ValueError(f'No result could be used; the first, {name}: {cause}.')


def run_surrogate(arguments: Namespace) -> None:
    """Make, read, remove or show the surrogate."""
    choices = [arguments.calculator, arguments.file, arguments.remove]
    if len([choice for choice in choices if choice]) > 1:
        raise ValueError('Give only one of --calculator, --file and --remove.')
    if not arguments.calculator and (arguments.option or _given(arguments, 'n_structures', 'fmax', 'max_steps')):
        raise ValueError('-n, --option, --fmax and --max-steps need a --calculator; name one.')
    campaign = cd.Campaign(arguments.source)
    if arguments.calculator:
        campaign.set_surrogate(_label(campaign, arguments))
    elif arguments.file:
        campaign.set_surrogate(cd.Surrogate.read(campaign.cluster_space, arguments.file))
    elif arguments.remove:
        campaign.set_surrogate(None)
    print(campaign.surrogate or f'{arguments.source} has no surrogate.')


def _label(campaign: cd.Campaign, arguments: Namespace) -> cd.Surrogate:
    """Label the best of the candidates and all of the campaign's own structures, resuming from a file beside it."""
    calculator = NamedCalculator.from_arguments(arguments)()
    own = [record.ideal for record in campaign.status().records]
    path = campaign.path.with_name(f'{campaign.path.name}.surrogate.jsonl')
    count = N_STRUCTURES if arguments.n_structures is None else arguments.n_structures
    candidates: Any
    if Rounds.read(campaign.path).was_generated:
        # With one seed and none of the campaign's results, a second call makes the same cells, and so resumes.
        designer = cd.TrainingSetDesigner(campaign.cluster_space, settings=campaign.settings)
        candidates = designer.generate(count, effort=QUICK_EFFORT, random_seed=0).structures
    else:
        candidates = campaign.candidates()
    if not len(candidates):
        raise ValueError(f'{campaign.path} has no candidates to label; select or generate a round first.')
    options = _given(arguments, 'fmax', 'max_steps')
    surrogate = cd.Surrogate.from_calculator(
        campaign.cluster_space, calculator, candidates, count, path=path, **options
    )
    surrogate = surrogate.extended(calculator, own)
    surrogate.write(path, overwrite=True)
    return surrogate
