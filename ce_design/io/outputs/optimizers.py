"""The steps of ASE's optimisers, in a trajectory or another file of frames."""

import io
import re
from itertools import pairwise
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.io.trajectory import TrajectoryReader

from ce_design.io.outputs.runs import NOT_A_MINIMUM, USUAL_FMAX, Run, displacements, ends
from ce_design.io.outputs.text import read_bytes, read_text
from ce_design.lattice.equivalence import ID_KEY
from ce_design.lattice.real_atoms import get_results

# In Å. Optimisers move an atom by at most 0.2 a step, while another arrangement moves one by a bond length.
LONGEST_STEP = 0.7
# A step that changes the cell by more than this fraction leads to another supercell.
LARGEST_STRAIN = 0.3
# In eV: the optimisers' logs have six decimals.
LOG_ROUNDING = 1e-5


def read_trajectory(path: Path) -> Run | list[Atoms]:
    """The run, if an optimiser or molecular dynamics wrote this trajectory, and otherwise its frames."""
    with TrajectoryReader(io.BytesIO(read_bytes(path))) as trajectory:
        if not len(trajectory):
            return Run(is_relaxation=True, may_go_on=True)
        description = trajectory.description or {}
        if description.get('type') == 'molecular-dynamics':
            return Run([trajectory[-1]], failure=NOT_A_MINIMUM)
        if description.get('type') != 'optimization':
            return list(trajectory)
        n_steps = len(trajectory) - 1
        frames = [trajectory[index] for index in sorted({0, n_steps})]
    if not np.array_equal(frames[0].numbers, frames[-1].numbers):
        raise ValueError('it holds the relaxations of several structures; write one trajectory for each')

    fmax = description.get('fmax') or USUAL_FMAX
    # Older versions of ASE record neither fmax nor the limit on the steps.
    max_steps = description.get('max_steps') or np.inf
    logged_force = _logged_force(path, frames[-1])
    if logged_force is not None and logged_force <= fmax:
        return Run(frames, is_relaxation=True)
    early_stop = None
    if logged_force is not None:
        early_stop = f'in step {n_steps} the optimiser is at a force of {logged_force:.3g} eV/Å, above {fmax:.3g}'
    may_go_on = n_steps != max_steps
    return Run(
        frames, is_relaxation=True, early_stop=early_stop, fmax=fmax, may_go_on=may_go_on, is_at_start=n_steps == 0
    )


def as_relaxation(frames: list[Atoms], has_id: bool) -> Run | None:
    """The run, if these frames are steps of one structure. In the folder of an id, the steps may be of any length."""
    if len(frames) < 2 or 'energy' not in get_results(frames[-1]):
        return None
    if has_id:
        are_steps = all(np.array_equal(frame.numbers, frames[0].numbers) for frame in frames)
    else:
        are_steps = all(is_next_step(before, after) for before, after in pairwise(frames))
    return Run(ends(frames), is_relaxation=True, fmax=USUAL_FMAX, may_go_on=True) if are_steps else None


def is_next_step(before: Atoms, after: Atoms) -> bool:
    """Whether these are the same atoms at nearly the same places."""
    if not np.array_equal(before.numbers, after.numbers) or before.info.get(ID_KEY) != after.info.get(ID_KEY):
        return False
    deformation = np.linalg.solve(before.cell.complete(), after.cell.complete())
    is_same_cell = np.abs(deformation - np.eye(3)).max() < LARGEST_STRAIN
    return bool(is_same_cell and np.linalg.norm(displacements(before, after), axis=1).max(initial=0) < LONGEST_STEP)


def _logged_force(trajectory: Path, last: Atoms) -> float | None:
    """The optimiser's own last force, which includes the cell's, from a log that ends with this frame's energy."""
    results = get_results(last)
    energies = np.array([results[name] for name in ('energy', 'free_energy') if name in results])
    for log in (trajectory.with_suffix('.log'), trajectory.with_suffix('.txt')):
        text = read_text(log) if log.is_file() else ''
        steps = re.findall(r'^\w+: .* \d\d:\d\d:\d\d +(-?\d+\.\d+)\*? +(\d+\.\d+)$', text, flags=re.MULTILINE)
        if steps and np.any(np.abs(energies - float(steps[-1][0])) < LOG_ROUNDING):
            return float(steps[-1][1])
    return None
