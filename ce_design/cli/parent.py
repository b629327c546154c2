"""Turn the text of options into a parent and its cluster space."""

import re
import warnings
from argparse import Namespace
from pathlib import Path
from typing import NamedTuple

from ase import Atoms
from ase.build import bulk
from ase.collections import g2
from ase.data import atomic_numbers
from icet import ClusterSpace

from ce_design.adapters.cluster_spaces import build_cluster_space, describe_cluster_space, with_cutoffs
from ce_design.adapters.cutoffs import propose_cluster_space
from ce_design.adapters.icet_files import is_icet_file
from ce_design.io.sources import read_structures
from ce_design.lattice.occupancies import apply_occupancies, read_occupancies
from ce_design.lattice.parent import complete_cell, find_gaps
from ce_design.lattice.species import MOLECULES, Species

ONE_SUBLATTICE = ('sc', 'fcc', 'bcc', 'hcp', 'diamond')
# Placeholder formulas: H marks the first sublattice and He the second.
TWO_SUBLATTICES = dict.fromkeys(('rocksalt', 'cesiumchloride', 'zincblende', 'wurtzite'), 'HHe') | {'fluorite': 'HHe2'}
# In Å. A lattice parameter outside these is in another unit.
SHORTEST_PARAMETER = 0.5
LONGEST_PARAMETER = 100
# In lower case these are more likely molecules than nobelium, copernicium and nihonium.
NO_ELEMENTS_IN_PRACTICE = ('no', 'cn', 'nh')


class SpeciesList(NamedTuple):
    """One entry of --species: the text before its equals sign, if any, and the species after it."""

    sites: str
    species: list[Species]

    def __str__(self) -> str:
        return ','.join(species.label for species in self.species)


def parse_cluster_space(arguments: Namespace, stored: ClusterSpace | None) -> ClusterSpace:
    """The cluster space of the options, or the stored one, with other cutoffs if those are given."""
    if stored is not None:
        return _adjust_stored(arguments, stored)
    if arguments.lattice and arguments.species:
        parent, allowed = _named_lattice(arguments.lattice, _parse_lists(arguments, has_surface=False))
    elif arguments.structure:
        parent, allowed = _read_parent(arguments)
    else:
        missing = '--species' if arguments.lattice else '--lattice or --structure'
        raise ValueError(f'The cluster space is not complete; give {missing}, or a campaign database.')
    if all(len(species) == 1 for species in allowed):
        given = f'--species is {" ".join(arguments.species)}' if arguments.species else 'Every site is full'
        raise ValueError(f'{given}, so no site can vary; give --species with commas between them, as in Ag,Pd.')

    options = {'periodicity': arguments.periodicity, 'symmetry_tolerance': arguments.symmetry_tolerance}
    options = {name: value for name, value in options.items() if value is not None}
    if arguments.cutoffs is None:
        return propose_cluster_space(parent, allowed, **options)
    return build_cluster_space(parent, arguments.cutoffs, allowed, **options)


def _adjust_stored(arguments: Namespace, stored: ClusterSpace) -> ClusterSpace:
    settled = ['lattice', 'structure', 'species', 'molecule', 'symmetry_tolerance']
    if not is_icet_file(arguments.source):
        # A campaign's ids depend on it.
        settled.append('periodicity')
    if given := [f'--{name.replace("_", "-")}' for name in settled if getattr(arguments, name) is not None]:
        raise ValueError(f'The file already holds a cluster space; leave out {" and ".join(given)}.')
    if arguments.periodicity:
        stored = describe_cluster_space(stored, periodicity=arguments.periodicity)
    if arguments.cutoffs in (None, list(stored.cutoffs)):
        return stored
    return with_cutoffs(stored, arguments.cutoffs)


def _parse_numbers(text: str, lengths: tuple[int, ...], message: str) -> list[float]:
    try:
        numbers = [float(part) for part in text.split(':')]
    except ValueError:
        raise ValueError(message) from None
    if len(numbers) not in lengths:
        raise ValueError(message)
    return numbers


def _parse_symbol(text: str) -> str:
    if text.capitalize() not in atomic_numbers:
        raise ValueError(f'{text!r} is no chemical symbol; use symbols such as Ag, and X for a vacancy.')
    return text.capitalize()


def _named_lattice(text: str, lists: list[SpeciesList]) -> tuple[Atoms, list[list]]:
    kind, _, rest = text.lower().partition(':')
    if kind not in (*ONE_SUBLATTICE, *TWO_SUBLATTICES):
        kinds = ', '.join([*ONE_SUBLATTICE, *TWO_SUBLATTICES])
        raise ValueError(f'--lattice names {kind!r}; give one of {kinds}, or a file with --structure.')
    message = (
        f'--lattice is {text!r}; give lengths from {SHORTEST_PARAMETER} to {LONGEST_PARAMETER} Å, as in fcc:4.09 or '
        'hcp:2.95:4.68.'
    )
    lengths = _parse_numbers(rest, (1, 2) if kind in ('hcp', 'wurtzite') else (1,), message)
    if not all(SHORTEST_PARAMETER <= length <= LONGEST_PARAMETER for length in lengths):
        raise ValueError(message)
    parent = bulk(TWO_SUBLATTICES.get(kind, 'H'), kind, **dict(zip('ac', lengths)))
    if len(lists) != parent.numbers.max():
        raise ValueError(
            f'{kind} has {parent.numbers.max()} sublattice(s), but --species has {len(lists)} list(s); '
            'give one list for each, with commas between its species.'
        )
    return parent, [lists[number - 1].species for number in parent.numbers]


def _read_parent(arguments: Namespace) -> tuple[Atoms, list[list]]:
    given = _read_last(arguments.structure)
    parent = complete_cell(given)
    named = _assign_species(parent, _parse_lists(arguments, has_surface=bool(find_gaps(parent).widths.any())))
    parent, allowed = apply_occupancies(parent, named)
    parent.pbc = given.pbc
    return parent, allowed


def _read_last(path: Path) -> Atoms:
    # ASE's notes on the future of its readers are for programmers.
    with warnings.catch_warnings():
        warnings.simplefilter('ignore', FutureWarning)
        structures = read_structures(path)
    if not structures or len(structures[-1]) == 0:
        raise ValueError(f'ASE finds no atoms in {path}; give a structure file, such as a POSCAR or a CIF.')
    return structures[-1]


def _parse_lists(arguments: Namespace, has_surface: bool) -> list[SpeciesList]:
    own = _read_molecules(arguments.molecule or [])
    entries = []
    for text in arguments.species or []:
        sites, _, names = text.rpartition('=')
        entries.append((sites, re.split(r'[,\s]+', names.strip(', '))))
    all_names = [name for _, names in entries for name in names]
    if unused := [label for label in own if label not in all_names]:
        raise ValueError(f'--molecule gives {unused[0]}, but --species does not name it; add it to a list.')

    # CO may be cobalt beside an NI or a PT, in a crystal without a surface, and on a site of the host.
    in_capitals = any(_is_element_in_capitals(name) and name not in g2.names for name in all_names)
    lists = []
    for sites, names in entries:
        are_adsorbates = 'X' in names or 'x' in names or set(names) <= {*MOLECULES, *own}
        expects_molecules = has_surface and are_adsorbates and not in_capitals
        species = [own.get(name) or _parse_species(name, expects_molecules) for name in names]
        lists.append(SpeciesList(sites, species))
    return lists


def _is_element_in_capitals(name: str) -> bool:
    return len(name) == 2 and name.isupper() and name.capitalize() in atomic_numbers


def _parse_species(name: str, expects_molecules: bool) -> Species:
    """A species whose element may be typed in any letter case, as long as that leaves no doubt."""
    found = re.fullmatch(r'(?P<letters>[A-Za-z]{1,2})(?P<ending>(?:\d?[-+_@].*)?)', name)
    if not found or found['letters'].capitalize() not in atomic_numbers:
        return Species(name)
    letters = found['letters']
    element = letters.capitalize() + found['ending'].lower()
    if letters in MOLECULES and expects_molecules:
        return Species(name)
    if (_is_element_in_capitals(letters) and letters in g2.names) or letters in NO_ELEMENTS_IN_PRACTICE:
        raise ValueError(
            f'{name} could be an element or a molecule; write {element} for the element. For the molecule, write '
            f'{letters.upper()} beside X on a surface, with no element in capitals, or give it with --molecule.'
        )
    return Species(element)


def _read_molecules(entries: list[str]) -> dict[str, Species]:
    molecules = {}
    for entry in entries:
        found = re.fullmatch(r'(?P<label>[^=]+)=(?P<file>.+?)(?::(?P<anchor>\d+))?', entry)
        if not found:
            raise ValueError(f'--molecule is {entry!r}; give a label and a file, as in OOH=ooh.xyz or OOH=ooh.xyz:1.')
        atoms = _read_last(Path(found['file']))
        molecules[found['label']] = Species(found['label'], atoms, anchor=int(found['anchor'] or 0))
    return molecules


def _assign_species(parent: Atoms, lists: list[SpeciesList]) -> list[list | None]:
    """The list that each site takes, or None."""
    present = [set(shares) for shares in read_occupancies(parent)]
    if len(lists) == 1 and not lists[0].sites and len(set(parent.symbols)) == 1:
        return [lists[0].species for _ in parent]
    assigned: dict[int, SpeciesList] = {}
    for entry in lists:
        if entry.sites:
            indices = _site_indices(entry.sites, present)
        else:
            elements = {species.element for species in entry.species}
            indices = [index for index, own in enumerate(present) if own & elements]
        if not indices or any(str(assigned.get(index, entry)) != str(entry) for index in indices):
            raise ValueError(
                f'It is not clear which sites of {parent.get_chemical_formula()} take {entry}; name them by element '
                f'or by index, as in {parent.symbols[-1]}={entry} or 0-1={entry}.'
            )
        assigned |= dict.fromkeys(indices, entry)
    return [assigned[index].species if index in assigned else None for index in range(len(parent))]


def _site_indices(text: str, present: list[set[str]]) -> list[int]:
    indices: list[int] = []
    for part in text.split(','):
        found = re.fullmatch(r'(?P<first>\d+)(?:-(?P<last>\d+))?', part)
        if found:
            last = int(found['last'] or found['first'])
            if last >= len(present):
                raise ValueError(f'--species names the site {part}, but the sites count from 0 to {len(present) - 1}.')
            indices += range(int(found['first']), last + 1)
        else:
            symbol = _parse_symbol(part)
            indices += [index for index, own in enumerate(present) if symbol in own]
    return indices
