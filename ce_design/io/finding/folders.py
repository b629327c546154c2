"""Results in a tree of folders: which files are outputs, and which of them belong to one structure."""

import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import ase.io

from ce_design._support.checks import list_some
from ce_design.fitting.values import PENDING, Entry
from ce_design.io import campaign_file
from ce_design.io.export import IDEAL_FILE
from ce_design.io.finding.files import FileContents, describe_error, read_file
from ce_design.io.finding.stages import RANKS, StageOutput, choose_final, place_in_order, stage_of
from ce_design.io.outputs.optimizers import is_next_step
from ce_design.io.outputs.readers import TRAJECTORY, find_reader, plain_name
from ce_design.io.outputs.runs import ConvergenceLimits, Run
from ce_design.io.outputs.vasp import find_outcar
from ce_design.lattice.equivalence import ID_KEY

STRUCTURE_ENDINGS = ('.extxyz', '.xyz', '.db')
# The folder of a stage: relax2, 02_static, or CASM's run.0 and run.final.
STAGE_FOLDER = re.compile(rf'(0?\d[\W_])?(?:(?:{"|".join(RANKS)})[\W_]?)+\d?|run\.(\d+|final)', re.IGNORECASE)
# Beside a structure's own outputs, these hold other kinds of calculation.
SIDE_FOLDER = re.compile(r'(\d+[\W_])?(bands?|p?dos|nscf|phonons?|phonopy|elastic|bader|neb|error)([\W_\d].*)?', re.I)
# Words in the name of an output that do not tell one structure from another.
COMMON_WORDS = {*RANKS, 'aims', 'espresso', 'pw', 'pwscf', 'qe', 'gpaw', 'out', 'output', 'result', 'results', 'log'}
# How far above an output its ideal.extxyz is looked for, when the output itself is named.
LEVELS_UP = 4


class Search(NamedTuple):
    """What to look for: the user's pattern for the names of outputs, and the limits to judge them by."""

    pattern: str | None = None
    limits: ConvergenceLimits = ConvergenceLimits()


def read_folder(folder: Path, search: Search) -> list[Entry]:
    """The entries at any depth below a folder, or an error that says what it holds instead."""
    entries = list(_walk(folder, search, set(), has_id=find_ideal(folder) is not None))
    if not entries:
        seen = sorted({path.name for path in folder.rglob('*') if path.is_file()})
        wanted = f'file that fits {search.pattern!r}' if search.pattern else 'output of a known code'
        raise ValueError(
            f'{folder} and its subfolders hold no {wanted}; their files: {list_some(seen)}. '
            'Name the output with `pattern`.'
        )
    return entries


def with_folder_id(entry: Entry, folder: Path) -> Entry:
    """The entry with the id of the nearest ideal.extxyz in or above ``folder``.

    If that file is damaged the entry gets no id, and is then known by its structure alone.
    """
    ideal = find_ideal(folder)
    if ideal is None:
        return entry
    try:
        identifier = ase.io.read(ideal, format='extxyz', do_not_split_by_at_sign=True).info[ID_KEY]
    except Exception:
        return replace(entry, problem=f'{entry.problem}; {ideal} is damaged') if entry.problem else entry
    return replace(entry, keys={ID_KEY: identifier} | entry.keys)


def find_ideal(folder: Path) -> Path | None:
    """The nearest ideal.extxyz in or above a folder."""
    paths = [above / IDEAL_FILE for above in (folder, *folder.resolve().parents[:LEVELS_UP])]
    return next((path for path in paths if path.is_file()), None)


def _walk(folder: Path, search: Search, visited: set[Path], has_id: bool) -> Iterator[Entry]:
    """The entries of a folder and of all below it. All outputs below a folder with an id are that structure's."""
    # Links can lead in a circle, or to a folder that has been read.
    if folder.resolve() in visited:
        return
    try:
        paths, others = _gather(folder, search, visited, has_id)
        queued = [] if search.pattern else _queued_stages(folder, paths)
    except OSError as error:
        yield Entry(str(folder), None, {}, problem=f'it cannot be listed ({error.strerror})', is_pending=True)
        return
    below = [entry for other in others for entry in _walk(other, search, visited, (other / IDEAL_FILE).is_file())]
    outputs, collections = _read_all(folder, paths, search.limits, has_id)

    if any(entry.total is not None or entry.problem for entry in below) and not has_id:
        outputs, collections = _without_overviews(folder, outputs, collections)
    # Files without an energy are inputs, unless they are all that there is.
    calculated = [output for output in outputs if output.entry.total is not None or output.entry.problem]
    if calculated:
        outputs = calculated
        collections = [] if has_id else [entry for entry in collections if entry.total is not None]
    elif collections:
        outputs = []

    if not has_id:
        yield from (_final_entry(folder, group, queued) for group in _by_structure(outputs))
    elif not collections:
        entry = _final_entry(folder, outputs, queued)
        # A run that was put aside, or only prepares the real one, leaves its structure waiting.
        if calculated and not search.pattern and all(output.is_superseded for output in outputs):
            problem = f'{outputs[0].path} is named like an earlier stage; to use it, choose it with `pattern`'
            entry = replace(entry, problem=problem, is_pending=True)
        yield with_folder_id(entry, folder)
    yield from collections
    yield from below


def _gather(folder: Path, search: Search, visited: set[Path], has_id: bool) -> tuple[list[Path], list[Path]]:
    """The files in a folder and in the subfolders of its stages, and the subfolders of other structures."""
    visited.add(folder.resolve())
    children = sorted(child for child in folder.iterdir() if not child.name.startswith('.'))
    paths = [child for child in children if child.is_file() and _is_wanted(child, search.pattern)]
    subfolders = [child for child in children if child.is_dir()]
    is_calculation = has_id or any(map(find_reader, paths)) or any(STAGE_FOLDER.fullmatch(s.name) for s in subfolders)

    others = []
    for subfolder in subfolders:
        if is_calculation and SIDE_FOLDER.fullmatch(subfolder.name) and not search.pattern:
            continue
        if (subfolder / IDEAL_FILE).is_file() or not (has_id or STAGE_FOLDER.fullmatch(subfolder.name)):
            others.append(subfolder)
        elif subfolder.resolve() not in visited:
            more_paths, more_others = _gather(subfolder, search, visited, has_id)
            paths += more_paths
            others += more_others
    # An OUTCAR is read together with the vasprun.xml of its run.
    companions = {find_outcar(path) for path in paths if 'vasprun' in path.name}
    return [path for path in paths if path not in companions], others


def _is_wanted(path: Path, pattern: str | None) -> bool:
    if path.name == IDEAL_FILE:
        return False
    if pattern:
        return path.match(pattern)
    name = Path(plain_name(path))
    is_exported = name.stem == 'structure' and path.with_name(IDEAL_FILE).exists()
    if name.suffix in STRUCTURE_ENDINGS:
        return not is_exported and not (name.suffix == '.db' and _is_campaign(path))
    return find_reader(path) is not None and not (is_exported and name.suffix == '.traj')


def _is_campaign(path: Path) -> bool:
    """A campaign often lies among its own runs; it counts as a source only when it is named."""
    try:
        return campaign_file.is_campaign(path)
    except ValueError, OSError:
        return True


def _read_all(
    folder: Path, paths: list[Path], limits: ConvergenceLimits, has_id: bool
) -> tuple[list[StageOutput], list[Entry]]:
    """The files that hold one calculation each, and the entries of those that hold many structures."""
    outputs, collections = [], []
    for path in paths:
        try:
            entries, run = read_file(path, limits, has_id)
        except Exception as error:
            problem = f'ASE cannot read it ({describe_error(error)})'
            entries, run = FileContents([Entry(str(path), None, {}, problem=problem)], Run())
        if run is None:
            collections += entries
        else:
            relative = path.relative_to(folder)
            outputs.append(StageOutput(relative, entries[0], run, place_in_order(folder, relative)))
    return outputs, collections


def _without_overviews(
    folder: Path, outputs: list[StageOutput], collections: list[Entry]
) -> tuple[list[StageOutput], list[Entry]]:
    """Files of structures above the folders of runs are copies or inputs; only the outputs of codes stay."""
    kept = [output for output in outputs if output.run.is_relaxation or _is_from_code(folder / output.path)]
    dropped = collections + [output.entry for output in outputs if not any(output is other for other in kept)]
    if names := sorted({entry.origin.split(' [')[0] for entry in dropped if entry.total is not None}):
        warnings.warn(
            f'The results are taken from the subfolders of {folder}; to read {list_some(names)} too, name it.',
            stacklevel=2,
        )
    return kept, []


def _is_from_code(path: Path) -> bool:
    return find_reader(path) not in (None, TRAJECTORY)


def _by_structure(outputs: list[StageOutput]) -> list[list[StageOutput]]:
    """Split the outputs of a folder without an id, which may hold one structure's stages or many structures."""
    by_label = defaultdict(list)
    for output in outputs:
        by_label[_label(output.path)].append(output)
    groups = list(by_label.values()) if len(by_label.keys() - {''}) > 1 else [outputs]

    split = []
    for group in filter(None, groups):
        split += [group] if _is_one_structure(group) else [[output] for output in group]
    return split


def _is_one_structure(outputs: list[StageOutput]) -> bool:
    """Names such as relax1 and relax2 can count stages or structures; the atoms tell which."""
    formulas = set()
    series = defaultdict(list)
    for output in outputs:
        if (structure := output.entry.structure) is not None:
            formulas.add(structure.get_chemical_formula())
            series[re.sub(r'\d+', '', str(output.path))].append(structure)
    are_steps = all(is_next_step(*pair) for structures in series.values() for pair in pairwise(structures))
    return len(formulas) <= 1 and are_steps


def _label(path: Path) -> str:
    """What is left of a file's name without its ending, its code and its stage: 'Cu3Au' of Cu3Au.relax2.out."""
    if re.match('vasprun|OUTCAR|slurm', path.name):
        return ''
    stem = re.sub(r'\.(out|pwo|castep|gpw|txt|log|traj|extxyz|xyz)\b.*', '', path.name.lower())
    words = re.findall(r'[^\W_]+', stem)
    return '_'.join(word for word in words if re.sub(r'\d$', '', word) not in COMMON_WORDS)


def _queued_stages(folder: Path, paths: list[Path]) -> list[str]:
    """The folders of stages that hold inputs at most: jobs in the queue."""
    started = {path.relative_to(folder).parts[0] for path in paths}
    stages = [child for child in sorted(folder.iterdir()) if child.is_dir() and STAGE_FOLDER.fullmatch(child.name)]
    return [stage.name for stage in stages if stage.name not in started and not any(map(Path.is_dir, stage.iterdir()))]


def _final_entry(folder: Path, outputs: list[StageOutput], queued: list[str]) -> Entry:
    if not outputs:
        return Entry(str(folder), None, {}, problem=PENDING, is_pending=True)
    entry = choose_final(folder, outputs)
    reached = max(output.order.folder for output in outputs)
    later = [stage for stage in queued if stage_of(stage) > reached]
    if later and not entry.problem:
        return replace(entry, problem=f'its stage {later[0]} has no output yet', is_pending=True)
    return entry
