"""Structures and their keys, from files, folders, databases and objects."""

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import ase.io
from ase import Atoms
from ase.io.formats import filetype, open_with_compression
from icet import StructureContainer

from ce_design._support.checks import list_some
from ce_design.adapters.icet_files import is_icet_file, read_container_rows
from ce_design.fitting.values import PENDING, Entry, container_entries, structure_entries
from ce_design.io import campaign_file
from ce_design.io.export import IDEAL_FILE
from ce_design.lattice.equivalence import ID_KEY

# What DFT codes and ASE scripts usually leave in a folder, the most telling first.
OUTPUT_FILES = ('vasprun.xml*', 'OUTCAR*', 'aims.out', '*.pwo', '*.castep', '*.gpw', '*.traj', '*.extxyz', '*.xyz')

# An output without its closing line is still running, or was killed, and its last energy is not final.
CLOSING_LINES = {
    'vasp-out': b'General timing and accounting',
    'vasp-xml': b'</modeling>',
    'espresso-out': b'JOB DONE',
    'aims-output': b'Have a nice day',
}

Source = Any


def read_entries(source: Source, pattern: str | None, origin: str = 'the given structures') -> Iterator[Entry]:
    """The entries of Atoms, a container, a file, a folder, or a list of these."""
    if isinstance(source, Atoms | StructureContainer):
        yield from structure_entries(source, origin)
    elif isinstance(source, str | Path):
        yield from _from_path(Path(source), pattern)
    elif isinstance(source, Iterable):
        for index, part in enumerate(source):
            yield from read_entries(part, pattern, f'{origin} [{index}]')
    else:
        raise TypeError(f'{origin} is a {type(source).__name__}; give files, folders or ASE Atoms.')


def _from_path(path: Path, pattern: str | None) -> Iterator[Entry]:
    if path.suffix.lower() in ('.xlsx', '.xls', '.ods'):
        raise ValueError(f'{path} is a workbook; save its sheet as "CSV UTF-8".')
    if not path.exists():
        raise FileNotFoundError(f'{path} does not exist; check its name.')
    if path.is_dir():
        folders = [path] if _outputs(path, pattern) or (path / IDEAL_FILE).exists() else sorted(path.iterdir())
        folders = [folder for folder in folders if folder.is_dir() and not folder.name.startswith('.')]
        if not folders:
            raise ValueError(f'{path} holds no output file and no subfolders; name the file with `pattern`.')
        yield from (_from_folder(folder, pattern) for folder in folders)
    elif is_icet_file(path):
        yield from container_entries(read_container_rows(path), str(path))
    else:
        try:
            entries = _from_file(path)
        except Exception as error:
            raise ValueError(f'ASE cannot read {path} ({_reason(error)}); give a complete structure file.') from None
        yield from entries


def _from_file(path: Path) -> list[Entry]:
    format = filetype(str(path))
    if format in ('db', 'json'):
        rows = campaign_file.connect(path).select()
        return [
            Entry(f'{path} [id {row.id}]', row.toatoms(), {'id': row.id, **row.key_value_pairs}, row.get('energy'))
            for row in rows
        ]
    own = _own_id(path.parent)
    if format in CLOSING_LINES:
        with open_with_compression(str(path), 'rb') as file:
            if not any(CLOSING_LINES[format] in line for line in deque(file, maxlen=200)):
                return [Entry(str(path), None, own, problem='its output is unfinished')]
    frames = ase.io.read(path, ':', format=format, do_not_split_by_at_sign=True)
    # A DFT code's output holds the steps of one relaxation, and only the last is its result.
    if len(frames) > 1 and (own or format not in ('extxyz', 'xyz', 'traj', 'cif')):
        frames = frames[-1:]
    entries = list(read_entries(frames, None, str(path)))
    return [
        replace(entry, keys=own | entry.keys, origin=entry.origin if len(frames) > 1 else str(path))
        for entry in entries
    ]


def _own_id(folder: Path) -> dict[str, str]:
    ideal = folder / IDEAL_FILE
    return {ID_KEY: ase.io.read(ideal, do_not_split_by_at_sign=True).info[ID_KEY]} if ideal.is_file() else {}


def _outputs(folder: Path, pattern: str | None) -> list[Path]:
    for name in [pattern] if pattern else OUTPUT_FILES:
        found = [path for path in sorted(folder.glob(name)) if path.name != IDEAL_FILE]
        if found := [path for path in found if pattern or path.stem != 'structure']:
            return found
    return []


def _from_folder(folder: Path, pattern: str | None) -> Entry:
    outputs, own = _outputs(folder, pattern), _own_id(folder)
    if len(outputs) > 1:
        raise ValueError(f'{folder} holds {list_some([path.name for path in outputs])}; choose with `pattern`.')
    if not outputs:
        return Entry(str(folder), None, own, problem=PENDING)
    try:
        return replace(_from_file(outputs[0])[-1], origin=str(outputs[0]))
    except Exception as error:
        return Entry(str(outputs[0]), None, own, problem=f'ASE cannot read it ({_reason(error)})')


def _reason(error: Exception) -> str:
    return ' '.join(f'{type(error).__name__}: {error}'.split())[:200].rstrip(': ')


def read_structures(source: Source) -> list[Atoms]:
    """The structures of any source of results, with or without values."""
    entries = list(read_entries(source, None))
    for entry in entries:
        if entry.structure is None:
            raise ValueError(f'{entry.origin}: {entry.problem}.')
    return [entry.structure for entry in entries]
