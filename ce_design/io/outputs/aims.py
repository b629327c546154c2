"""The output of FHI-aims. It can write "Have a nice day" after a run that did not converge."""

import io
import re
from pathlib import Path

import ase.io.aims
import numpy as np
from ase import Atoms

from ce_design.io.outputs.runs import NOT_A_MINIMUM, Run, ends
from ce_design.io.outputs.text import from_last, read_text
from ce_design.lattice.real_atoms import get_results

SCF_FAILURE = 'not converged: the electronic loop ran out of steps (sc_iter_limit) or time'
MULLIKEN_SPINS = 'Summary of the per-atom spin analysis'


def read_aims(path: Path) -> Run:
    """Read the last run in the file."""
    text = from_last('Invoking FHI-aims', read_text(path))
    is_relaxation = 'Geometry relaxation:' in text or 'Present geometry is' in text
    last_loop = from_last('Begin self-consistency loop', text)
    if 'SELF-CONSISTENCY CYCLE DID NOT CONVERGE' in last_loop or 'SCF cycle not converged' in last_loop:
        return Run([], is_relaxation, SCF_FAILURE)
    if 'Have a nice day' not in text:
        return Run([], is_relaxation, may_go_on=True)
    if 'Self-consistency cycle converged' not in last_loop:
        return Run([], is_relaxation, SCF_FAILURE)
    if 'Molecular dynamics: Attempting to update' in text or 'information for previous time-step' in text:
        return Run(failure=NOT_A_MINIMUM)

    # ASE's own test only wants the closing line among the last five, which a queue's epilogue upsets.
    frames = ends(ase.io.aims.read_aims_output(io.StringIO(text), slice(None), non_convergence_ok=True))
    _add_moments(frames[-1], last_loop)
    if is_relaxation and 'Present geometry is converged' not in from_last('Present geometry is', text):
        early_stop = 'the relaxation ran out of ionic steps (max_relaxation_steps) or time, or gave up'
        return Run(frames, is_relaxation, early_stop=early_stop)
    return Run(frames, is_relaxation)


def _add_moments(structure: Atoms, last_loop: str) -> None:
    """Add the moments of a Mulliken analysis after the last electronic loop, or else those of a Hirshfeld analysis."""
    if MULLIKEN_SPINS in last_loop:
        table = from_last(MULLIKEN_SPINS, last_loop).split('| Total')[0]
        moments = re.findall(r'^ *\| +\d+ +(-?\d+\.\d+)', table, flags=re.MULTILINE)
    else:
        analysis = from_last('Performing Hirshfeld analysis', last_loop)
        moments = re.findall(r'Hirshfeld spin moment *: *(-?\d+\.\d+)', analysis)
    if len(moments) == len(structure):
        get_results(structure)['magmoms'] = np.array(moments, dtype=float)
