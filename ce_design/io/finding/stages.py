"""Which of the outputs of one structure is its result, as after a double relaxation or a restart."""

import re
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ase import Atoms

from ce_design._support.checks import list_some
from ce_design.fitting.values import Entry
from ce_design.io.outputs.readers import OUTCAR, READERS, VASPRUN, find_reader, plain_name
from ce_design.io.outputs.runs import SAME_ENERGY, Run, displacements

# The words by which people name the stages of a calculation, from the earliest to the last.
STAGES = (
    ('old', 'bak', 'backup', 'orig', 'prev', 'init', 'initial', 'start', 'input', 'pre', 'prerelax', 'preopt'),
    ('relax', 'relaxation', 'vc', 'vcrelax', 'opt', 'optimization', 'optimisation', 'geomopt', 'qn', 'bfgs'),
    ('restart', 'continue', 'rerun', 'retry'),
    ('static', 'scf', 'final', 'relaxed'),
)
SUPERSEDED = 0
USUAL_STAGE = 1
RANKS = {word: rank for rank, words in enumerate(STAGES) for word in words}
# In Å: two outputs this close hold the same geometry.
SAME_GEOMETRY = 1e-3


class Stage(NamedTuple):
    """How late a name sounds: its place in ``STAGES``, and then the numbers in it."""

    rank: int
    numbers: tuple[int, ...]


class Order(NamedTuple):
    """Sorts the outputs of one structure from the earliest to the last, by these fields in turn."""

    folder: Stage
    preference: int
    is_original: bool
    name: Stage


class StageOutput(NamedTuple):
    """An output below a structure's folder. ``path`` is relative to that folder."""

    path: Path
    entry: Entry
    run: Run
    order: Order

    @property
    def is_superseded(self) -> bool:
        """Whether its name or its folder's marks it as old or preliminary."""
        return SUPERSEDED in (self.order.folder.rank, self.order.name.rank)


def place_in_order(folder: Path, path: Path) -> Order:
    """The place of an output among those below ``folder``, as far as its name and its kind tell."""
    reader = find_reader(folder / path)
    name = plain_name(path)
    # A code overwrites its output, so a renamed copy, such as OUTCAR.relax1 or pw.out.1, is older.
    if reader in (VASPRUN, OUTCAR):
        is_copy = name not in ('vasprun.xml', 'OUTCAR')
    else:
        is_copy = bool(re.search(r'\.(out|pwo|castep|txt|log|traj)[\W_].', name))
    # The outputs of one run are ranked by the table of readers, with VASP's two as one.
    kind = READERS.index(VASPRUN if reader == OUTCAR else reader) if reader else len(READERS)
    return Order(stage_of(str(path.parent)), -kind, not is_copy, stage_of(name))


def stage_of(name: str) -> Stage:
    """The stage of a file or folder with this name. "old_static" is old, and "relax_final" is final."""
    ranks = [RANKS[word] for word in re.findall('[a-z]+', name.lower()) if word in RANKS]
    rank = SUPERSEDED if SUPERSEDED in ranks else max(ranks, default=USUAL_STAGE)
    return Stage(rank, tuple(map(int, re.findall('[0-9]+', name))))


def choose_final(folder: Path, outputs: list[StageOutput]) -> Entry:
    """The entry of the last stage. If the names leave several that disagree, the entry says so."""
    outputs = [output for output in outputs if not _precedes_a_relaxation(output, outputs)]
    finalists = _last(outputs)
    # People both keep old runs in numbered subfolders and continue runs there, so neither place wins by itself.
    if finalists[0].order.folder.rank == USUAL_STAGE:
        usual = [output for output in outputs if output.order.folder.rank == USUAL_STAGE]
        at_top = [output for output in usual if output.path.parent == Path()]
        in_subfolders = [output for output in usual if output.path.parent != Path()]
        finalists = _last(at_top) + _last(in_subfolders)

    # A run that failed is replaced by one that did not.
    rivals = [output for output in finalists if not output.entry.problem or output.entry.is_pending] or finalists
    if all(output.entry.problem for output in rivals):
        return rivals[0].entry
    totals = [np.nan if output.entry.problem else output.entry.total or 0.0 for output in rivals]
    if not np.ptp(totals) < SAME_ENERGY:
        names = list_some(sorted({str(output.path) for output in rivals}))
        problem = f'it is not clear which of {names} is final; choose with `pattern`'
        return Entry(str(folder), None, {}, problem=problem, is_pending=True)
    return _with_verdict_of_relaxation(rivals[0], outputs)


def _last(outputs: list[StageOutput]) -> list[StageOutput]:
    latest = max((output.order for output in outputs), default=None)
    return [output for output in outputs if output.order == latest]


def _with_verdict_of_relaxation(final: StageOutput, outputs: list[StageOutput]) -> Entry:
    """A single point is only as good as the relaxation that led to it, as when ASE's optimiser drives VASP."""
    relaxations = _last([output for output in outputs if output.run.is_relaxation and not output.is_superseded])
    if final.run.is_relaxation or not relaxations:
        return final.entry
    cause = relaxations[0]
    entry = replace(final.entry, relaxes_cell=cause.entry.relaxes_cell)
    if not all(output.entry.problem for output in relaxations):
        return entry
    return replace(entry, problem=f'{cause.entry.problem} (in {cause.path})', is_pending=cause.entry.is_pending)


def _precedes_a_relaxation(output: StageOutput, outputs: list[StageOutput]) -> bool:
    """Whether this is a single point at a geometry that a relaxation has since left."""
    if output.run.is_relaxation or output.entry.structure is None:
        return False
    relaxations = [other.run.frames for other in outputs if other.run.is_relaxation and other.run.frames]
    is_at_start = any(_is_same_geometry(output.entry.structure, frames[0]) for frames in relaxations)
    return is_at_start and not any(_is_same_geometry(output.entry.structure, frames[-1]) for frames in relaxations)


def _is_same_geometry(first: Atoms, second: Atoms) -> bool:
    if len(first) != len(second) or not np.allclose(first.cell, second.cell, atol=SAME_GEOMETRY):
        return False
    return bool(np.abs(displacements(first, second)).max(initial=0) < SAME_GEOMETRY)
