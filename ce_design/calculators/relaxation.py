"""Relax real atoms with any ASE calculator, moving what the parent lets move."""

import warnings
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator, PropertyNotImplementedError
from ase.calculators.singlepoint import SinglePointCalculator
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS

from ce_design._support.checks import check_count, check_positive
from ce_design.lattice.lattice import Lattice

# In eV/Å. The energy of a metal is then within about 0.1 meV per atom of its minimum.
FMAX = 0.02
# Cells of up to a hundred atoms take a few dozen steps; one that takes this many is leaving the lattice.
MAX_STEPS = 300


class Relaxed(NamedTuple):
    """The end of a relaxation.

    Attributes
    ----------
    atoms
        The last geometry, with its energy, forces, stress and moments as far as the calculator gave them.
    energy
        The total energy in eV.
    converged
        Whether all that may move is at rest. It is also true of a single point.
    n_steps
        The number of steps taken.
    """

    atoms: Atoms
    energy: float
    converged: bool
    n_steps: int


def relax(
    lattice: Lattice, atoms: Atoms, calculator: BaseCalculator, *, fmax: float = FMAX, max_steps: int = MAX_STEPS
) -> Relaxed:
    """Relax a copy of some real atoms within their constraints, and the cell too if the lattice has no vacuum.

    A calculator without stress leaves the cell as it is, and one without forces the atoms too; both give a warning.
    Errors of the calculator pass through.

    Parameters
    ----------
    lattice
        The parent lattice.
    atoms
        What ``real_atoms`` makes of an ideal structure, or a better start.
    calculator
        Any ASE calculator.
    fmax
        The largest force that may remain, in eV/Å. It also limits the stress times the volume per atom, in eV.
    max_steps
        The most steps to take. Zero asks for a single point.
    """
    check_relaxation(calculator, fmax, max_steps)
    atoms = atoms.copy()
    if not len(atoms):
        return _finish(atoms, {'energy': 0.0}, converged=True, n_steps=0)
    atoms.calc = calculator
    _check_finite(atoms.get_potential_energy(), 'the energy')
    if max_steps == 0 or not _gives(atoms, 'forces', 'nothing is relaxed'):
        return _finish(atoms, _get_results(atoms), converged=True, n_steps=0)

    moves_cell = lattice.periodic.all() and _gives(atoms, 'stress', 'the cell keeps the size of the parent')
    optimizer = BFGS(FrechetCellFilter(atoms) if moves_cell else atoms, logfile=None)  # type: ignore[arg-type]
    optimizer.attach(lambda: _check_finite(atoms.get_forces(), 'forces'))
    with warnings.catch_warnings():
        # SciPy reports errors of 1e-13 in the filter's matrix logarithm.
        warnings.filterwarnings('ignore', 'logm result may be inaccurate')
        converged = bool(optimizer.run(fmax=fmax, steps=max_steps))
    return _finish(atoms, _get_results(atoms), converged, optimizer.nsteps)


def check_relaxation(calculator: Any, fmax: float, max_steps: int) -> None:
    """Refuse arguments with which every relaxation would fail."""
    if isinstance(calculator, type) or not hasattr(calculator, 'get_potential_energy'):
        raise TypeError(f'`calculator` is {calculator!r}; give an ASE calculator, such as EMT().')
    check_positive(fmax, '`fmax`')
    check_count(max_steps, '`max_steps`', least=0)


def _gives(atoms: Atoms, name: str, consequence: str) -> bool:
    """Whether the calculator gives this property. Some list it, but leave it out unless their input asks for it."""
    try:
        value = getattr(atoms, f'get_{name}')()
    except PropertyNotImplementedError, AttributeError:
        warnings.warn(f'The calculator gives no {name}, so {consequence}.', stacklevel=2)
        return False
    _check_finite(value, name)
    return True


def _check_finite(values: Any, name: str) -> None:
    if not np.isfinite(values).all():
        raise ValueError(f'The calculator gave NaN or infinity for {name}; check that it suits these elements.')


def _get_results(atoms: Atoms) -> dict[str, Any]:
    energy = float(atoms.get_potential_energy())
    _check_finite(energy, 'the energy')
    known = getattr(atoms.calc, 'results', {})
    names = ('free_energy', 'forces', 'stress', 'magmom', 'magmoms')
    return {name: known[name] for name in names if name in known} | {'energy': energy}


def _finish(atoms: Atoms, results: dict[str, Any], converged: bool, n_steps: int) -> Relaxed:
    """Part the atoms from the calculator, which goes on to the next structure."""
    atoms.calc = SinglePointCalculator(atoms, **results)
    return Relaxed(atoms, results['energy'], converged, n_steps)
