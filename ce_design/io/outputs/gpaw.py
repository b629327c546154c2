"""GPAW's text output and its .gpw files. ASE drives GPAW's relaxations, so neither says whether one converged."""

import re
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from ce_design.io.outputs.runs import USUAL_FMAX, Run, ends
from ce_design.io.outputs.text import parse_ends, read_text
from ce_design.lattice.real_atoms import get_results

ULM_SIGNATURES = (b'- of Ulm', b'AFFormat')
SCF_FAILURE = 'not converged: the electronic loop ran out of steps (maxiter), or the script ended within it'


def read_gpaw_text(path: Path) -> Run:
    """Read the text output, in its older or its newer form. Several geometries in it count as a relaxation."""
    text = read_text(path)
    steps = re.split(r'^(?=Positions:|Atoms  #)', text, flags=re.MULTILINE)[1:] or ['']
    is_relaxation = len(steps) > 1
    if 'Did not converge' in steps[-1]:
        return Run([], is_relaxation, SCF_FAILURE)
    # GPAW writes its timings when the script ends.
    if not re.search(r'^[Tt]iming:', steps[-1], flags=re.MULTILINE):
        return Run([], is_relaxation, may_go_on=True)
    if not re.search(r'^Converged (after|in) \d+', steps[-1], flags=re.MULTILINE):
        return Run([], is_relaxation, SCF_FAILURE)

    if steps[-1].startswith('Positions:'):
        frames = parse_ends(text, path, 'gpaw-out')
    else:
        frames = ends([_parse_step(step) for step in steps])
    return Run(frames, is_relaxation, fmax=USUAL_FMAX if is_relaxation else None)


def read_gpw(path: Path) -> Run | None:
    """Read a .gpw file. One that was written within an electronic loop holds no energy, and gives ``None``."""
    with path.open('rb') as file:
        # For any other content ASE calls GPAW's old reader, which evaluates what it finds.
        if not file.read(len(ULM_SIGNATURES[0])).startswith(ULM_SIGNATURES):
            raise ValueError('it is compressed, or older than GPAW 1.2; unpack it, or give the text output')
    structure = ase.io.read(path, format='gpw', do_not_split_by_at_sign=True)
    return Run([structure]) if 'energy' in get_results(structure) else None


def _parse_step(step: str) -> Atoms:
    """One geometry of the newer form, which ASE reads only where GPAW is installed."""
    atoms = _table(step, 'Atoms  #')
    axes = _table(step, 'Unit cell  #')
    structure = Atoms(
        [row[1] for row in atoms],
        positions=np.array([row[2:5] for row in atoms], dtype=float),
        cell=np.array([row[1:4] for row in axes], dtype=float),
        pbc=[row[0] == 'yes' for row in axes],
    )
    results: dict[str, Any] = {}
    if energies := re.findall(r'Extrapolated: +(\S+)', step):
        results['energy'] = float(energies[-1])
    if forces := _table(step, 'Forces  #'):
        results['forces'] = np.array(forces, dtype=float)
    if stress := _table(step, 'Stress tensor'):
        results['stress'] = np.array(stress, dtype=float)
    if moments := _table(step, 'Local magnetic moments'):
        results['magmoms'] = np.array(moments, dtype=float)[:, 2]
    structure.calc = SinglePointCalculator(structure, **results)
    return structure


def _table(step: str, title: str) -> list[list[str]]:
    """The cells of the table under this title, without its two lines of heading; empty if there is none."""
    found = re.search(rf'^{title}.*\n\|.*\n\|-.*\n((?:\|.*\n)+)', step, flags=re.MULTILINE)
    lines = found[1].splitlines() if found else []
    return [[cell.strip() for cell in line.split('|')[1:-1]] for line in lines]
