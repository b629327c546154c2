"""GPAW's text output and its .gpw files. ASE drives GPAW's relaxations, so neither says whether one converged."""

import re
from pathlib import Path

import ase.io

from ce_design.io.outputs.runs import USUAL_FMAX, Run, get_results
from ce_design.io.outputs.text import from_last, parse_ends, read_text

ULM_SIGNATURES = (b'- of Ulm', b'AFFormat')


def read_gpaw_text(path: Path) -> Run:
    """Read the text output. Several geometries in it count as a relaxation."""
    text = from_last('  ___ ___ ___ _ _ _', read_text(path))
    is_relaxation = text.count('\nPositions:') > 1
    last_step = from_last('Positions:', text)
    if 'Did not converge' in last_step:
        return Run([], is_relaxation, 'not converged: the electronic loop ran out of steps (maxiter)')
    # GPAW writes its timings when the script ends.
    if not re.search(r'^Timing:', last_step, flags=re.MULTILINE):
        return Run([], is_relaxation, may_go_on=True)
    if not re.search(r'Converged (after|in) \d+', last_step):
        return Run([], is_relaxation, 'not converged: the script ended within an electronic loop')
    return Run(parse_ends(text, path, 'gpaw-out'), is_relaxation, fmax=USUAL_FMAX if is_relaxation else None)


def read_gpw(path: Path) -> Run:
    """Read a .gpw file. One that was written within an electronic loop holds no energy."""
    with path.open('rb') as file:
        # For any other content ASE calls GPAW's old reader, which evaluates what it finds.
        if not file.read(len(ULM_SIGNATURES[0])).startswith(ULM_SIGNATURES):
            raise ValueError('it is compressed, or older than GPAW 1.2; unpack it, or give the text output')
    structure = ase.io.read(path, format='gpw', do_not_split_by_at_sign=True)
    return Run([structure]) if 'energy' in get_results(structure) else Run(may_go_on=True)
