"""A structure on its way out to DFT: its id, and the form that DFT codes need."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms
from ase.io.formats import UnknownFileTypeError, filetype, ioformats

from ce_design._support.atomic import staged
from ce_design.lattice.equivalence import ID_KEY
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.real_atoms import decorate, real_atoms

IDEAL_FILE = 'ideal.extxyz'


class Exporter:
    """Writes the structures of one lattice in one format."""

    def __init__(
        self, lattice: Lattice, format: str, options: Mapping[str, Any], templates: Iterable[str | Path] = ()
    ) -> None:
        self.lattice = lattice
        self.format = format
        self.options = dict(options)

    def write_folder(self, folder: Path, ideal: Atoms) -> None:
        """Write one structure's folder: the input for DFT, and the ideal structure with its id."""
        extensions = ioformats[self.format].extensions
        name = {'vasp': 'POSCAR', 'aims': 'geometry.in'}.get(
            self.format, f'structure.{(extensions or [self.format])[0]}'
        )
        with staged(folder, overwrite=False) as scratch:
            scratch.mkdir()
            bare = Atoms(ideal.numbers, ideal.positions, cell=ideal.cell, pbc=True, info={ID_KEY: ideal.info[ID_KEY]})
            ase.io.write(scratch / IDEAL_FILE, bare)
            if ideal.numbers.any():
                write_structures(scratch / name, real_atoms(self.lattice, ideal), self.format, self.options)

    def write_file(self, path: Path, ideals: Iterable[Atoms]) -> None:
        """Write many structures into one file."""
        convert = real_atoms if self.lattice.stand_ins else decorate
        write_structures(path, [convert(self.lattice, ideal) for ideal in ideals], self.format, self.options)


def for_dft(ideal: Atoms) -> Atoms:
    """The structure without its vacancies, grouped by species."""
    real = np.flatnonzero(ideal.numbers)
    structure = ideal[real[np.argsort(np.array(ideal.get_chemical_symbols())[real], kind='stable')]]
    structure.info = dict(ideal.info)
    return structure


def output_format(path: Path, format: str | None) -> str:
    """The name of the ASE format to write."""
    try:
        name = format or filetype(str(path), read=False)
    except UnknownFileTypeError:
        name = ''
    if name not in ioformats or not ioformats[name].can_write:
        raise ValueError(
            f'ASE cannot write the format {format or path.suffix or path.name!r}; '
            'use an ending such as .db or .extxyz, or name a format such as vasp.'
        )
    return name


def write_folder(folder: Path, ideal: Atoms, format: str, options: dict[str, Any]) -> None:
    """Write one structure's folder: the input for DFT, and the ideal structure with its id."""
    extensions = ioformats[format].extensions
    name = {'vasp': 'POSCAR', 'aims': 'geometry.in'}.get(format, f'structure.{extensions[0] if extensions else format}')
    with staged(folder, overwrite=False) as scratch:
        scratch.mkdir()
        bare = Atoms(ideal.numbers, ideal.positions, cell=ideal.cell, pbc=True, info={ID_KEY: ideal.info[ID_KEY]})
        ase.io.write(scratch / IDEAL_FILE, bare)
        if ideal.numbers.any():
            write_structures(scratch / name, for_dft(ideal), format, options)


def write_structures(path: Path, structures: Atoms | list[Atoms], format: str, options: dict[str, Any]) -> None:
    """Call ASE's writer, whose own errors rarely say what is missing."""
    try:
        ase.io.write(path, structures, format=format, **options)
    except OSError:
        raise
    except Exception as error:
        raise ValueError(
            f'ASE could not write the format {format} ({type(error).__name__}: {error}); pass the options that its '
            'writer needs to write() in Python, write one folder per structure, or choose another format.'
        ) from error
