"""Structures and their keys, from files, folders, databases and objects."""

from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from ase import Atoms
from icet import StructureContainer

from ce_design.adapters.icet_files import is_icet_file, read_container_rows
from ce_design.fitting.values import Entry, container_entries, structure_entries
from ce_design.io.finding.files import describe_error, judge_single_point, read_file
from ce_design.io.finding.folders import Search, find_ideal, read_folder, with_folder_id

Source = Any


def read_entries(source: Source, search: Search, origin: str = 'the given structures') -> Iterator[Entry]:
    """The entries of Atoms, a container, a file, a folder, or a list of these."""
    if isinstance(source, Atoms | StructureContainer):
        yield from (judge_single_point(entry, search.limits) for entry in structure_entries(source, origin))
    elif isinstance(source, str | Path):
        yield from _from_path(Path(source), search)
    elif isinstance(source, Iterable):
        parts = list(source)
        for index, part in enumerate(parts):
            if len(parts) > 1 and isinstance(part, str | Path):
                yield from _one_of_many(Path(part), search)
            else:
                yield from read_entries(part, search, f'{origin} [{index}]')
    else:
        raise TypeError(f'{origin} is a {type(source).__name__}; give files, folders or ASE Atoms.')


def read_structures(source: Source) -> list[Atoms]:
    """The structures of any source of results, with or without values. A relaxation gives its last one."""
    structures = []
    for entry in read_entries(source, Search()):
        if entry.structure is None:
            raise ValueError(f'{entry.origin}: {entry.problem}.')
        structures.append(entry.structure)
    return structures


def _one_of_many(path: Path, search: Search) -> list[Entry]:
    """Among many paths, as from runs/*, one that gives nothing is reported and does not stop the rest."""
    try:
        return _from_path(path, search)
    except ValueError as error:
        entry = Entry(str(path), None, {}, problem=str(error).rstrip('.'))
        return [entry if path.is_dir() else with_folder_id(entry, path.parent)]


def _from_path(path: Path, search: Search) -> list[Entry]:
    if path.suffix.lower() in ('.xlsx', '.xls', '.ods'):
        raise ValueError(f'{path} is a workbook; save its sheet as "CSV UTF-8".')
    if not path.exists():
        raise FileNotFoundError(f'{path} does not exist; check its name.')
    if path.is_dir():
        return read_folder(path, search)
    if is_icet_file(path):
        return list(container_entries(read_container_rows(path), str(path)))
    try:
        entries, run = read_file(path, search.limits, has_id=find_ideal(path.parent) is not None)
    except Exception as error:
        raise ValueError(f'ASE cannot read {path} ({describe_error(error)}); give a complete structure file.') from None
    if not entries:
        raise ValueError(f'{path} holds no structure with an energy; give the output of a self-consistent run.')
    return [with_folder_id(entries[0], path.parent)] if run else entries
