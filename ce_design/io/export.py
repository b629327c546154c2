"""Structures on their way out to DFT: real atoms, in the files that a code needs."""

import shutil
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import ase.io
import numpy as np
from ase import Atoms
from ase.constraints import FixedLine, FixedPlane
from ase.data import chemical_symbols
from ase.io.formats import UnknownFileTypeError, filetype, ioformats
from icet import ClusterSpace

from ce_design._support.atomic import staged
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.structures import Structures, put_on_lattice
from ce_design.fitting.surrogates.surrogate import Surrogate
from ce_design.io.export_inputs import VaspInputs, fit_hubbard_card, prepare_espresso_options
from ce_design.lattice.equivalence import ID_KEY, structure_ids
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.real_atoms import decorate, real_atoms
from ce_design.lattice.site_settings import build_constraints, read_freedom

IDEAL_FILE = 'ideal.extxyz'
INPUT_NAMES = {'vasp': 'POSCAR', 'aims': 'geometry.in'}
# The formats that hold initial moments and constraints: along the axes only, or along any line or plane.
AXES_ONLY = ('vasp', 'espresso-in', 'aims', 'extxyz')
ANY_DIRECTION = ('castep-cell', 'traj', 'json', 'db')


def to_real_atoms(cluster_space: ClusterSpace, structures: Structures) -> list[Atoms]:
    """Turn structures into the atoms to calculate, for a calculator or a workflow of your own.

    Parameters
    ----------
    cluster_space
        It says what the species are, and what the sites carry.
    structures
        Structures on its lattice, such as ``design.structures``.

    Returns
    -------
    list of ase.Atoms
        Without vacancies or stand-ins, grouped by element, with constraints, initial moments and tags, and with the
        id in ``info['ce_id']``.

    Examples
    --------
    >>> import ce_design as cd
    >>> from ase.build import bulk
    >>> cs = cd.build_cluster_space(bulk('Fe', a=2.87), [3.0], ['Fe_up@2.2', 'Fe_down@2.2'])
    >>> atoms = cd.to_real_atoms(cs, cd.enumerate_candidates(cs, 2))[-1]
    >>> atoms.get_chemical_formula(), sorted(atoms.get_initial_magnetic_moments().tolist())
    ('Fe2', [-2.2, 2.2])
    """
    tables = get_cluster_tables(cluster_space)
    mapped = put_on_lattice(tables, structures)
    converted = [real_atoms(tables.lattice, mapped.structure(index)) for index in range(len(mapped))]
    for structure, identifier in zip(converted, structure_ids(mapped.pool)):
        structure.info[ID_KEY] = identifier
    return converted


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


class Exporter:
    """Writes the structures of one lattice in one format, with the same options and template files.

    With ``start``, the atoms go out as that surrogate relaxed them.
    """

    def __init__(
        self,
        lattice: Lattice,
        format: str,
        options: Mapping[str, Any],
        templates: Iterable[str | Path] | str | Path = (),
        start: Surrogate | None = None,
    ) -> None:
        self._lattice = lattice
        self._start = start
        self._format = format
        self._options = dict(options)
        extension = (ioformats[format].extensions or [format])[0]
        self._input_name = INPUT_NAMES.get(format, f'structure.{extension}')
        self._templates = _templates_by_name(templates, taken=(self._input_name, IDEAL_FILE))
        self._has_warned = False

        all_species = lattice.species_of.values()
        elements = sorted({chemical_symbols[number] for species in all_species for number in species.numbers})
        self._vasp = None
        if format == 'vasp':
            self._vasp = VaspInputs(elements, self._options, self._templates, _is_magnetic(lattice))
        elif format == 'espresso-in':
            self._options = prepare_espresso_options(elements, self._options)
        elif format == 'lammps-data':
            self._options.setdefault('specorder', elements)
        elif format == 'castep-cell':
            self._options.setdefault('magnetic_moments', 'initial')

    def write_folder(self, folder: Path, ideal: Atoms) -> None:
        """Write one structure's folder: the input for DFT, and the ideal structure with its id."""
        with staged(folder, overwrite=False) as scratch:
            scratch.mkdir()
            bare = Atoms(ideal.numbers, ideal.positions, cell=ideal.cell, pbc=True, info={ID_KEY: ideal.info[ID_KEY]})
            ase.io.write(scratch / IDEAL_FILE, bare)
            if ideal.numbers.any():
                self._write_input(scratch, self._fit_to_format(self._real_atoms(ideal)))

    def write_file(self, path: Path, ideals: Iterable[Atoms]) -> None:
        """Write many structures into one file. Ideal ones without stand-ins keep the X that icet needs."""
        if self._templates:
            raise ValueError('`templates` need a folder for each structure; ask for `folders`.')
        keeps_vacancies = not self._lattice.stand_ins and self._start is None
        structures = [
            decorate(self._lattice, ideal) if keeps_vacancies else self._real_atoms(ideal) for ideal in ideals
        ]
        _write_with_ase(path, list(map(self._fit_to_format, structures)), self._format, self._options)

    def _real_atoms(self, ideal: Atoms) -> Atoms:
        return real_atoms(self._lattice, ideal) if self._start is None else self._start.starting_atoms(ideal)

    def _write_input(self, folder: Path, structure: Atoms) -> None:
        options = self._options
        if self._format in ('vasp', 'espresso-in'):
            # These codes are always periodic; only the k-points follow pbc.
            multiples = structure.cell.array @ np.linalg.inv(self._lattice.cell)
            structure.pbc = ~multiples.round()[:, ~self._lattice.periodic].any(axis=1)
        if self._format == 'espresso-in' and options.get('additional_cards'):
            options = options | {'additional_cards': fit_hubbard_card(options['additional_cards'], structure)}
        _write_with_ase(folder / self._input_name, structure, self._format, options)
        for name, path in self._templates.items():
            shutil.copy(path, folder / name)
        if self._vasp is not None:
            for name, text in self._vasp.build_files(structure).items():
                (folder / name).write_text(text, 'utf-8', errors='surrogateescape')

    def _fit_to_format(self, structure: Atoms) -> Atoms:
        """Give the constraints the form that the writer understands. It would drop any other without a word."""
        freedom = read_freedom(structure)
        if freedom is not None and self._format == 'vasp':
            structure.constraints = build_constraints(freedom, structure.cell.array, scaled=True)
        if self._format in AXES_ONLY and any(isinstance(c, FixedLine | FixedPlane) for c in structure.constraints):
            raise ValueError(
                f'The format {self._format} can fix atoms only along its axes, and the constraints are oblique in '
                'some cells; fix whole atoms or their motion within the surface, or use the format traj.'
            )
        has_settings = freedom is not None or structure.get_initial_magnetic_moments().any()
        if has_settings and self._format not in (*AXES_ONLY, *ANY_DIRECTION) and not self._has_warned:
            self._has_warned = True
            warnings.warn(
                f'The format {self._format} may not hold the constraints and initial moments; set them in your '
                "code's own input, or use a format such as extxyz.",
                stacklevel=2,
            )
        return structure


def _is_magnetic(lattice: Lattice) -> bool:
    in_species = any(species.magnetic_moments is not None for species in lattice.species_of.values())
    return in_species or lattice.site_settings.magnetic_moments is not None


def _templates_by_name(templates: Iterable[str | Path] | str | Path, taken: tuple[str, ...]) -> dict[str, Path]:
    by_name: dict[str, Path] = {}
    for path in map(Path, [templates] if isinstance(templates, str | Path) else templates):
        if not path.is_file():
            raise FileNotFoundError(f'The template {path} is no file; check its name.')
        if path.name in (*taken, *by_name):
            raise ValueError(f'Each folder already gets a file {path.name}; rename the template {path}.')
        by_name[path.name] = path
    return by_name


def _write_with_ase(path: Path, structures: Atoms | list[Atoms], format: str, options: dict[str, Any]) -> None:
    """Call ASE's writer, whose own errors rarely say what is missing."""
    # These steer ase.io.write itself, and are no options of a writer.
    if reserved := sorted({'filename', 'images', 'format', 'append', 'parallel'} & set(options)):
        raise ValueError(f'{reserved[0]} is no option of a writer; leave it out.')
    try:
        with warnings.catch_warnings():
            # ASE announces changes to its writers, and misses a CASTEP program that a .cell file does not need.
            warnings.simplefilter('ignore', FutureWarning)
            warnings.filterwarnings('ignore', '(?s).*CASTEP (keywords|binary)')
            ase.io.write(path, structures, format=format, **options)
    except OSError:
        raise
    except Exception as error:
        raise ValueError(
            f'ASE could not write the format {format} ({type(error).__name__}: {error}); give the options that its '
            'writer needs, write one folder per structure, or choose another format.'
        ) from error
