"""VASP's vasprun.xml and OUTCAR.

The tags are those of the VASP wiki. VASP 5 writes "EDIFF is reached" also when it has run out of electronic steps,
so these are counted.
"""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase import Atoms

from ce_design.io.outputs.runs import NOT_A_MINIMUM, SAME_ENERGY, USUAL_FMAX, Run
from ce_design.io.outputs.text import from_last, parse_ends, read_text
from ce_design.lattice.real_atoms import get_results

# A loop that ends before NELM with a last change above this many times EDIFF was stopped from outside.
ABORTED_ABOVE = 100
# In eV. A last change below this is converged, whatever EDIFF is: vasprun.xml has eight decimals, and EDIFF may be 0.
NEGLIGIBLE_CHANGE = 1e-6
# Values of IBRION. The passive ones move no atom, or leave that to another program.
MINIMISERS = (1, 2, 3)
FINITE_DIFFERENCES = (5, 6)
PASSIVE = (-1, 7, 8, 11, 12)
# From this ICHARG on, the density is kept fixed.
FIXED_DENSITY = 10


class Tags(NamedTuple):
    """The INCAR tags that say when a run ends, with VASP's defaults."""

    nelm: float = 60
    ediff: float = 1e-4
    nsw: float = 0
    ibrion: float = -1
    ediffg: float = 1e-3
    icharg: float = 2

    @property
    def moves_atoms(self) -> bool:
        """Whether VASP itself leaves the initial geometry."""
        return self.ibrion not in PASSIVE and (self.nsw > 1 or self.ibrion in FINITE_DIFFERENCES)

    @property
    def is_relaxation(self) -> bool:
        """Whether the atoms or the cell move to a minimum."""
        return self.moves_atoms and self.ibrion in MINIMISERS


def read_vasprun(path: Path) -> Run:
    """Read vasprun.xml. The OUTCAR of the same run, if it is there, adds the moments and why the run ended."""
    text = read_text(path)
    tags = _read_tags(text[text.find('<parameters>') :], r'name="{}">\s*([-+.\dE]+)')
    beside = find_outcar(path)
    outcar = read_text(beside) if beside else ''
    if '</modeling>' not in text:
        return _unfinished(tags, outcar)

    frames = parse_ends(_for_ase(text), path, 'vasp-xml')
    # An OUTCAR with another last energy was left by another run.
    if not abs(_last_free_energy(outcar) - get_results(frames[-1]).get('free_energy', np.nan)) < SAME_ENERGY:
        outcar = ''
    _add_moments(frames[-1], outcar)

    steps = [_free_energies(step) for step in text.split('<calculation>')[1:]]
    # Each ionic step lists the energies of its electronic steps, and then its own.
    electronic = steps[-1][:-1]
    last_change = electronic[-1] - electronic[-2] if len(electronic) > 1 else 0.0
    run = Run(frames, tags.is_relaxation, _find_failure(tags, len(electronic), last_change, outcar))
    if not tags.is_relaxation:
        return run
    if outcar or len(steps) >= tags.nsw:
        return _with_ionic_verdict(run, tags, len(steps), outcar)
    # vasprun.xml does not say whether VASP converged or was stopped.
    if len(steps) > 1 and abs(steps[-1][-1] - steps[-2][-1]) < tags.ediffg:
        return run
    return replace(run, fmax=max(-tags.ediffg, USUAL_FMAX))


def read_outcar(path: Path) -> Run:
    """Read OUTCAR."""
    text = read_text(path)
    tags = _read_tags(text[text.find('Startparameter') + 1 :], r'\b{}\s*=\s*([-+.\dE]+)')
    if 'General timing and accounting' not in text:
        return _unfinished(tags, text)

    frames = parse_ends(text, path, 'vasp-out')
    _add_moments(frames[-1], text)
    n_ionic, n_electronic = re.findall(r'Iteration\s*(\d+)\(\s*(\d+)\)', text)[-1]
    last_change = _number(re.findall(r'total energy-change \(2\. order\) :\s*([^\s(]+)', text)[-1])
    run = Run(frames, tags.is_relaxation, _find_failure(tags, int(n_electronic), last_change, text))
    return _with_ionic_verdict(run, tags, int(n_ionic), text) if tags.is_relaxation else run


def find_outcar(vasprun: Path) -> Path | None:
    """The OUTCAR beside a vasprun.xml that has the same suffix, such as OUTCAR.relax2.gz."""
    name = re.sub(r'\.(gz|bz2|xz)$', '', vasprun.name).replace('.xml', '').replace('vasprun', 'OUTCAR')
    paths = [vasprun.with_name(name + ending) for ending in ('', '.gz', '.bz2', '.xz')]
    return next((path for path in paths if 'OUTCAR' in name and path.is_file()), None)


def _read_tags(text: str, pattern: str) -> Tags:
    matches = {name: re.search(pattern.format(name.upper()), text) for name in Tags._fields}
    return Tags(**{name: float(match[1]) for name, match in matches.items() if match})


def _unfinished(tags: Tags, outcar: str) -> Run:
    if 'I REFUSE TO CONTINUE' in outcar:
        return Run([], tags.is_relaxation, 'VASP stopped with an error; see the end of OUTCAR')
    return Run([], tags.is_relaxation, may_go_on=True)


def _find_failure(tags: Tags, n_steps: int, last_change: float, outcar: str) -> str | None:
    """Why the last electronic loop gave no ground state, if so."""
    if tags.icharg >= FIXED_DENSITY or (tags.moves_atoms and not tags.is_relaxation):
        return f'{NOT_A_MINIMUM} (IBRION = {tags.ibrion:g}, ICHARG = {tags.icharg:g})'
    limit = tags.ediff if n_steps >= tags.nelm else ABORTED_ABOVE * tags.ediff
    is_declared = tags.ediff > 0 and 'EDIFF was not reached' in from_last('aborting loop', outcar)
    if 'aborting loop because hard stop was set' in outcar:
        return 'not converged: the electronic loop was cut short by STOPCAR (LABORT)'
    if is_declared or not abs(last_change) <= max(limit, NEGLIGIBLE_CHANGE):
        return (
            f'not converged: the electronic loop ended after {n_steps} steps (NELM = {tags.nelm:g}), '
            f'with a last change of {abs(last_change):.2g} eV'
        )
    return None


def _with_ionic_verdict(run: Run, tags: Tags, n_steps: int, outcar: str) -> Run:
    if 'reached required accuracy' in outcar:
        return run
    if tags.ediffg == 0:
        # This asks for NSW steps and sets no criterion.
        return replace(run, fmax=USUAL_FMAX)
    if n_steps >= tags.nsw:
        return replace(run, early_stop=f'the relaxation ran out of ionic steps (NSW = {tags.nsw:g})')
    return replace(run, early_stop=f'the relaxation was stopped after {n_steps} ionic steps, as by STOPCAR')


def _for_ase(text: str) -> str:
    """Mend the symbols that VASP cuts short, and drop the bulky parts, which ASE would hold in memory."""
    text = re.sub(r'<c>X\s*</c>', '<c>Xe</c>', text)
    text = re.sub(r'<c>r\s*</c>', '<c>Zr</c>', text)
    return re.sub(r'<(projected|dos|eigenvalues)>.*?</\1>', '', text, flags=re.DOTALL)


def _number(text: str) -> float:
    """Fortran fills a field with asterisks when the number does not fit."""
    return np.nan if '*' in text else float(text)


def _free_energies(step: str) -> list[float]:
    return [_number(text) for text in re.findall(r'name="e_fr_energy">([^<]+)<', step)]


def _last_free_energy(outcar: str) -> float:
    energies = re.findall(r'free  energy   TOTEN\s*=\s*(\S+)', outcar)
    return _number(energies[-1]) if energies else np.nan


def _add_moments(structure: Atoms, outcar: str) -> None:
    """Add the last table of collinear moments, which may come after the last ionic step."""
    if 'magnetization (x)' not in outcar or 'magnetization (y)' in outcar:
        return
    totals = re.findall(r'^ *\d+ .* (\S+) *$', from_last('magnetization (x)', outcar), flags=re.MULTILINE)
    get_results(structure)['magmoms'] = np.array([_number(total) for total in totals[: len(structure)]])
