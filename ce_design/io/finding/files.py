"""The entries of one file: a code's output, a database, or any file of structures that ASE reads."""

import warnings
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import ase.io
from ase.io.formats import filetype

from ce_design.fitting.values import Entry, structure_entries
from ce_design.io.database import connect
from ce_design.io.outputs.optimizers import as_relaxation
from ce_design.io.outputs.readers import find_reader
from ce_design.io.outputs.runs import ConvergenceLimits, Run, find_problem
from ce_design.lattice.real_atoms import get_results

# How much of a library's error is quoted.
LONGEST_REASON = 200


class FileContents(NamedTuple):
    """The entries of a file, and the run if the file holds one calculation."""

    entries: list[Entry]
    run: Run | None = None


def read_file(path: Path, limits: ConvergenceLimits, has_id: bool) -> FileContents:
    """Read one file, which ``has_id`` if it lies in a structure's folder. A relaxation's steps give one entry."""
    reader = find_reader(path)
    if reader and not path.stat().st_size:
        return _of_run(path, Run(may_go_on=True), limits)
    if reader:
        # ASE passes on the codes' own warnings, and announces changes to its readers.
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')
            found = reader.read(path)
        if found is None:
            return FileContents([])
    else:
        format = filetype(str(path.absolute()))
        if format in ('db', 'json'):
            return FileContents([judge_single_point(entry, limits) for entry in _database_entries(path)])
        found = ase.io.read(path.absolute(), ':', format=format, do_not_split_by_at_sign=True)

    if isinstance(found, Run):
        return _of_run(path, found, limits)
    if len(found) == 1:
        return _of_run(path, Run(found), limits)
    if run := as_relaxation(found, has_id):
        return _of_run(path, run, limits)
    return FileContents([judge_single_point(entry, limits) for entry in structure_entries(found, str(path))])


def judge_single_point(entry: Entry, limits: ConvergenceLimits) -> Entry:
    """Judge a lone structure with an energy. It counts as a single point, unless the user has set limits."""
    if entry.structure is None or entry.total is None or limits == ConvergenceLimits():
        return entry
    return replace(entry, problem=find_problem(Run([entry.structure]), limits))


def describe_error(error: Exception) -> str:
    """A library's error in one short line."""
    return ' '.join(f'{type(error).__name__}: {error}'.split())[:LONGEST_REASON].rstrip(': ')


def _of_run(path: Path, run: Run, limits: ConvergenceLimits) -> FileContents:
    problem = find_problem(run, limits)
    is_pending = problem is not None and run.may_go_on
    if not run.frames:
        return FileContents([Entry(str(path), None, {}, None, problem, is_pending)], run)
    last = run.frames[-1]
    energy = get_results(last).get('energy')
    return FileContents([Entry(str(path), last, dict(last.info), energy, problem, is_pending, run.relaxes_cell)], run)


def _database_entries(path: Path) -> list[Entry]:
    return [
        Entry(f'{path} [id {row.id}]', row.toatoms(), {'id': row.id, **row.key_value_pairs}, row.get('energy'))
        for row in connect(path).select()
    ]
