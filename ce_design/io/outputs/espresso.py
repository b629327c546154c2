"""The output of Quantum ESPRESSO's pw.x. It writes "JOB DONE" also when it has given up."""

import re
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.units import create_units

from ce_design.io.outputs.runs import NOT_A_MINIMUM, USUAL_FMAX, Run
from ce_design.io.outputs.text import from_last, parse_ends, read_text
from ce_design.lattice.real_atoms import get_results

# The value with which ASE reads this code.
RYDBERG = create_units('2006')['Ry']
# The threshold of the electronic loop is printed with two digits.
THRESHOLD_ROUNDING = 1.1

INTERRUPTIONS = {
    'Maximum CPU time exceeded': 'not converged: pw.x reached its time limit (max_seconds)',
    'Program stopped by user request': 'not converged: pw.x was stopped by an EXIT file',
    'Molecular Dynamics Calculation': NOT_A_MINIMUM,
}
EARLY_STOPS = {
    'The maximum number of steps has been reached': 'the relaxation ran out of ionic steps (nstep)',
    'Maximum number of iterations reached': 'the relaxation ran out of ionic steps (nstep)',
    'bfgs failed': 'the relaxation gave up (bfgs failed)',
}


def read_espresso(path: Path) -> Run | None:
    """Read the last run in the file. A band structure has no energy, and gives ``None``."""
    text = from_last('Program PWSCF', read_text(path))
    if 'Band Structure Calculation' in text:
        return None
    is_relaxation = bool(re.search('force convergence thresh|Geometry Optimization|Damped Dynamics', text))
    if failure := _find_failure(text):
        return Run([], is_relaxation, failure)
    if 'JOB DONE' not in text:
        return Run([], is_relaxation, may_go_on=True)

    frames = parse_ends(text, path, 'espresso-out')
    _take_last_values(frames[-1], text)
    # Older versions write "bfgs converged" also after they have given up on a second reset.
    if not is_relaxation or ('bfgs converged' in text and 'history already reset' not in text):
        return Run(frames, is_relaxation)
    early_stop = next((cause for line, cause in EARLY_STOPS.items() if line in text), None)
    return Run(frames, is_relaxation, early_stop=early_stop, fmax=USUAL_FMAX)


def _find_failure(text: str) -> str | None:
    if error := re.search(r'Error in routine\s+(\S+).*\n(.*)', text):
        return f'pw.x stopped with an error in {error[1]}: {error[2].strip()}'
    for line, cause in INTERRUPTIONS.items():
        if line in text:
            return cause
    if 'JOB DONE' not in text:
        return None
    # With scf_must_converge = .false., pw.x claims convergence when it runs out of steps; the accuracy tells.
    accuracies = re.findall(r'estimated scf accuracy\s*<\s*([-+.\dE]+)', text)
    threshold = re.search(r'convergence threshold\s*=\s*(\S+)', text)
    is_inaccurate = threshold and accuracies and float(accuracies[-1]) > THRESHOLD_ROUNDING * float(threshold[1])
    if is_inaccurate or 'convergence NOT achieved' in from_last('Self-consistent Calculation', text):
        return 'not converged: the electronic loop ran out of steps (electron_maxstep)'
    return None


def _take_last_values(structure: Atoms, text: str) -> None:
    """ASE takes the first energy and moments of a step, which for a hybrid functional precede the exact exchange."""
    results = get_results(structure)
    energy = re.findall(r'^!+\s+total energy\s+=\s+(\S+)', text, flags=re.MULTILINE)[-1]
    results['energy'] = results['free_energy'] = float(energy) * RYDBERG
    if moments := re.findall(r'^ *atom.* magn[:=]\s*(\S+)', text, flags=re.MULTILINE):
        results['magmoms'] = np.array(moments[-len(structure) :], dtype=float)
