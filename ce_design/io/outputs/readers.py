"""The table of readers: how each code's output is recognised, and what reads it."""

import lzma
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from ase import Atoms
from ase.io.formats import get_compression, open_with_compression

from ce_design.io.outputs import aims, castep, espresso, gpaw, optimizers, vasp
from ce_design.io.outputs.runs import Run

# Each code names itself within this many bytes, even below the warnings of MPI and of a queue.
HEAD_BYTES = 50_000


class Reader(NamedTuple):
    """A kind of output, known by a regular expression for its name or for its first bytes."""

    name: str | None
    signature: bytes | None
    read: Callable[[Path], Run | list[Atoms] | None]


VASPRUN = Reader(r'.*vasp.*\.xml.*', None, vasp.read_vasprun)
OUTCAR = Reader(r'.*OUTCAR.*', None, vasp.read_outcar)
TRAJECTORY = Reader(r'.*\.traj', rb'\A(- of Ulm|AFFormat)ASE-Trajectory', optimizers.read_trajectory)

# Where a folder holds several outputs of one run, the earliest in this table is used.
READERS = (
    VASPRUN,
    OUTCAR,
    Reader(r'aims\.out', rb'^ *Invoking FHI-aims', aims.read_aims),
    Reader(r'.*\.pwo', rb'^ *Program PWSCF ', espresso.read_espresso),
    Reader(r'.*\.castep', None, castep.read_castep),
    Reader(r'.*\.gpw', rb'\A(- of Ulm|AFFormat)GPAW', gpaw.read_gpw),
    TRAJECTORY,
    Reader(None, rb'^  ___ ___ ___ _ _ _|^ \| _ \|_\)\|_\|\|  \|', gpaw.read_gpaw_text),
)


def plain_name(path: Path) -> str:
    """The file's name without the ending of its compression."""
    return get_compression(path.name)[0]


def find_reader(path: Path) -> Reader | None:
    """The reader of this file, or ``None`` if it is no output of a known code."""
    name = plain_name(path)
    if name.endswith(('.tar', '.xyz', '.extxyz', '.csv', '.png', '.py', '.sh')):
        return None
    for reader in READERS:
        if reader.name and re.fullmatch(reader.name, name):
            return reader
    try:
        with open_with_compression(str(path), 'rb') as file:
            head = file.read(HEAD_BYTES)
    except OSError, EOFError, lzma.LZMAError, zlib.error:
        return None
    for reader in READERS:
        if reader.signature and re.search(reader.signature, head, flags=re.MULTILINE):
            return reader
    return None
