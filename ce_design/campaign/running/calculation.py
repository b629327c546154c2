"""The calculation of one structure, as a worker does it. It never touches the campaign's file."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from copy import deepcopy
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator

from ce_design._support.checks import check_count, check_positive
from ce_design.calculators.relaxation import check_relaxation, relax
from ce_design.fitting.values import Result
from ce_design.lattice.lattice import Lattice

type Calculator = BaseCalculator | Callable[[], BaseCalculator]

# A program's error can hold its whole output, of which the status shows this many characters.
MAX_PROBLEM_LENGTH = 300


class Outcome(NamedTuple):
    """The result of a calculation. ``is_error`` marks one that the calculator itself broke off."""

    result: Result
    is_error: bool = False


@dataclass(frozen=True)
class Calculation:
    """How structures are calculated. ``is_shared`` says that several are at once, so each needs its own calculator."""

    lattice: Lattice
    calculator: Calculator
    fmax: float
    max_steps: int
    is_shared: bool

    def __post_init__(self) -> None:
        if not self._is_factory:
            check_relaxation(self.calculator, self.fmax, self.max_steps)
        check_positive(self.fmax, '`fmax`')
        check_count(self.max_steps, '`max_steps`', least=0)

    def __call__(self, identifier: str, atoms: Atoms) -> Outcome:
        """Relax the real atoms of one structure."""
        calculator = self._make_calculator()
        try:
            with _own_directory(calculator, identifier):
                relaxed = relax(self.lattice, atoms, calculator, fmax=self.fmax, max_steps=self.max_steps)
        except Exception as error:
            text = ' '.join(f'{type(error).__name__}: {error}'.split())[:MAX_PROBLEM_LENGTH]
            return Outcome(Result(identifier, id=identifier, problem=f'the calculator raised {text}'), is_error=True)
        if relaxed.converged:
            return Outcome(Result(identifier, relaxed.atoms, identifier, relaxed.energy))
        force = np.linalg.norm(relaxed.atoms.get_forces(), axis=1).max()
        problem = (
            f'the relaxation did not converge in {relaxed.n_steps} steps (largest force {force:.2g} eV/Å); '
            'raise `max_steps`, and `retry`'
        )
        return Outcome(Result(identifier, id=identifier, problem=problem))

    @property
    def _is_factory(self) -> bool:
        is_calculator = hasattr(self.calculator, 'get_potential_energy') and not isinstance(self.calculator, type)
        return callable(self.calculator) and not is_calculator

    def _make_calculator(self) -> Any:
        if not self._is_factory:
            return deepcopy(self.calculator) if self.is_shared else self.calculator
        calculator = self.calculator()
        check_relaxation(calculator, self.fmax, self.max_steps)
        return calculator


@contextmanager
def _own_directory(calculator: Any, identifier: str) -> Iterator[None]:
    """Keep the files of each structure apart, or two calculations could read each other's output."""
    shared = getattr(calculator, 'directory', None)
    if not isinstance(shared, str | Path):
        yield
        return
    own = Path(shared) / identifier
    calculator.directory = own if isinstance(shared, Path) else str(own)
    try:
        yield
    finally:
        calculator.directory = shared
        # ASE makes the folder even for a calculator that writes nothing.
        with suppress(OSError):
            own.rmdir()
