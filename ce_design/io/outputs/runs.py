"""What an output says of its run, and whether that counts as a result."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from ase import Atoms, units
from ase.stress import voigt_6_to_full_3x3_stress

from ce_design._support.arrays import Array
from ce_design.lattice.real_atoms import get_results

# In eV/Å, for a relaxation that does not state its own target: twice the default of ASE's optimisers.
USUAL_FMAX = 0.1
# ASE's cell filters hold each of the three rows of stress × volume per atom below fmax, which allows √3 fmax in all.
STRESS_PER_FMAX = 3**0.5
# Cell filters measure forces in the undeformed cell, so those of a converged run can lie a little above fmax.
DEFORMATION_ALLOWANCE = 1.25
# A displacement in Å, or a strain, below this is the rounding of a text output.
UNMOVED = 2e-5
# In eV: two files with energies this close hold the same result, with more or fewer digits.
SAME_ENERGY = 1e-4

RUNNING = 'its output is unfinished: the job is still running, or was killed'
NO_STEP_YET = 'its optimiser has taken no step, and the cell may have yet to relax'
NOT_A_MINIMUM = 'it is neither a relaxation nor a self-consistent single point'


class ConvergenceLimits(NamedTuple):
    """The user's own limits: the largest force in eV/Å, and the largest stress in GPa.

    ``cells_are_fixed`` says that the other runs show relaxations at a fixed cell.
    """

    fmax: float | None = None
    smax: float | None = None
    cells_are_fixed: bool = False


@dataclass(frozen=True)
class Run:
    """What an output says of its run.

    Attributes
    ----------
    frames
        The first and the last structure, or the only one. Empty if the run gave none.
    is_relaxation
        Whether it was meant to move the atoms or the cell to a minimum.
    failure
        Why its last energy is of no use, whatever the forces.
    early_stop
        Why the relaxation ended before it met its own criterion.
    fmax
        The force in eV/Å to judge it by, if the output does not say whether it converged.
    may_go_on
        Whether the job may still be running.
    is_at_start
        Whether it is an optimiser's first step, which does not show whether the cell is free to relax.
    """

    frames: list[Atoms] = field(default_factory=list)
    is_relaxation: bool = False
    failure: str | None = None
    early_stop: str | None = None
    fmax: float | None = None
    may_go_on: bool = False
    is_at_start: bool = False

    @property
    def relaxes_cell(self) -> bool | None:
        """Whether this relaxation changes the cell, or ``None`` if it does not show that."""
        if not self.is_relaxation or not self.frames or not _has_moved(self.frames[0], self.frames[-1]):
            return None
        return _strain(self.frames[0], self.frames[-1]) is not None


def find_problem(run: Run, limits: ConvergenceLimits) -> str | None:
    """Why this run is no result, or ``None`` if it is one. The user's ``fmax`` replaces the run's own criterion."""
    if run.failure:
        return run.failure
    if not run.frames:
        return RUNNING
    first, last = run.frames[0], run.frames[-1]
    if run.early_stop and (limits.fmax is None or 'forces' not in get_results(last)):
        return f'not converged: {run.early_stop}'

    strain = _strain(first, last)
    fmax = limits.fmax or run.fmax
    # Through a socket or a pipe, an optimiser can move the atoms of what the code takes for single points.
    if not fmax and not run.is_relaxation and _has_moved(first, last):
        fmax = USUAL_FMAX
    smax = limits.smax
    if fmax and strain is not None:
        smax = smax or _usual_smax(last, fmax)
        fmax = limits.fmax or DEFORMATION_ALLOWANCE * fmax

    verdict = 'not converged yet' if run.may_go_on else 'not converged'
    # Written with "not", so that a NaN fails.
    force = _largest_force(first, last) if fmax else 0.0
    if fmax and not force <= fmax:
        return f'{verdict}: a force of {force:.3g} eV/Å is left, above `fmax` ({fmax:.3g})'
    stress = _stress_left(last, strain)
    if smax and not stress <= smax:
        return f'{verdict}: a stress of {stress:.3g} GPa is left, above `smax` ({smax:.3g})'
    # In a cell of high symmetry the forces vanish from the start, and only the stress shows that work is left.
    cell_may_relax = run.is_at_start and last.pbc.all() and not limits.cells_are_fixed
    if cell_may_relax and fmax and not smax and not stress <= _usual_smax(last, fmax):
        return f'{NO_STEP_YET}: a stress of {stress:.3g} GPa is left; if the cell is fixed, set `smax` to inf'
    return None


def _usual_smax(structure: Atoms, fmax: float) -> float:
    """The largest stress in GPa that ASE's cell filters leave at this ``fmax``."""
    return DEFORMATION_ALLOWANCE * STRESS_PER_FMAX * fmax * len(structure) / structure.get_volume() / units.GPa


def ends(frames: list[Atoms]) -> list[Atoms]:
    """The first and the last frame, or the only one."""
    return frames[:1] + frames[1:][-1:]


def displacements(first: Atoms, last: Atoms) -> Array:
    """How far each atom has moved in Å, apart from being carried along by the cell or wrapped into it."""
    shifts = last.get_scaled_positions(wrap=False) - first.get_scaled_positions(wrap=False)
    shifts -= np.round(shifts) * last.pbc
    return shifts @ last.cell.complete()


def _has_moved(first: Atoms, last: Atoms) -> bool:
    return bool(np.any(np.abs(displacements(first, last)) > UNMOVED)) or _strain(first, last) is not None


def _largest_force(first: Atoms, last: Atoms) -> float:
    """The largest force in eV/Å that no constraint takes up; zero if the output has no forces."""
    forces = np.array(get_results(last).get('forces', np.zeros((len(last), 3))))
    for constraint in last.constraints:
        constraint.adjust_forces(last, forces)
    # Not every output lists its constraints, but a coordinate that stood still while the rest moved was fixed.
    if _has_moved(first, last):
        forces[np.abs(displacements(first, last)) <= UNMOVED] = 0
    return float(np.linalg.norm(forces, axis=1).max(initial=0))


def _strain(first: Atoms, last: Atoms) -> Array | None:
    """The logarithmic strain from the first cell to the last, or ``None`` if the cell stayed as it was."""
    deformation = np.linalg.solve(first.cell.complete(), last.cell.complete())
    squares, axes = np.linalg.eigh(deformation.T @ deformation)
    strain = axes @ np.diag(np.log(squares) / 2) @ axes.T
    return strain if np.abs(strain).max() > UNMOVED else None


def _stress_left(last: Atoms, strain: Array | None) -> float:
    """The stress in GPa along the strain, which leaves out fixed axes and a fixed volume; or else its largest part."""
    stress = np.array(get_results(last).get('stress', np.zeros(6))) / units.GPa
    if strain is None:
        return float(np.abs(stress).max())
    matrix = voigt_6_to_full_3x3_stress(stress) if stress.shape == (6,) else stress
    return float(abs(np.sum(matrix * strain)) / np.linalg.norm(strain))
