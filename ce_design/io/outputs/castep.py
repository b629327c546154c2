"""CASTEP's .castep file, to which each new run is appended."""

import re
from pathlib import Path

from ase import Atoms

from ce_design.io.outputs.runs import NOT_A_MINIMUM, Run
from ce_design.io.outputs.text import from_last, parse_ends, read_text
from ce_design.lattice.real_atoms import get_results

SCF_FAILURE = 'not converged: the electronic loop ran out of steps (max_scf_cycles)'


def read_castep(path: Path) -> Run:
    """Read the last run in the file."""
    text = from_last('CCC   AA    SSS  TTTTT', read_text(path))
    is_relaxation = bool(re.search(r'type of calculation\s*: geometry optimization', text))
    has_ended = bool(re.search(r'^Total time\s*=', text, flags=re.MULTILINE))
    last_loop = from_last('SCF loop', text)
    # A relaxation can go on after a bad loop; a single point aborts without its closing lines.
    if 'has not reached the groundstate' in last_loop and (has_ended or not is_relaxation):
        return Run([], is_relaxation, SCF_FAILURE)
    if not has_ended:
        return Run([], is_relaxation, may_go_on=True)
    if re.search(r'type of calculation\s*: (molecular dynamics|transition state)', text):
        return Run(failure=NOT_A_MINIMUM)

    frames = parse_ends(text, path, 'castep-castep')
    _include_dispersion(frames[-1], last_loop)
    if not is_relaxation or 'Geometry optimization completed successfully' in text:
        return Run(frames, is_relaxation)
    if 'Geometry optimization failed to converge' in text:
        return Run(frames, is_relaxation, early_stop='the relaxation ran out of ionic steps (geom_max_iter)')
    return Run(frames, is_relaxation, early_stop='the relaxation was stopped, as by its time limit (run_time)')


def _include_dispersion(structure: Atoms, last_loop: str) -> None:
    """ASE returns the energy without the dispersion correction, although the geometry was relaxed with it."""
    for label in ('dispersion corrected est. 0K energy', 'Dispersion corrected final energy'):
        if found := re.search(rf'{label}[^=\n]*=\s*(\S+)', last_loop):
            get_results(structure)['energy'] = float(found[1])
            return
