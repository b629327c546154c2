"""Turn the text of options into a parent and its cluster space."""

import re
from argparse import Namespace

from ase import Atoms
from ase.build import bulk
from ase.data import atomic_numbers
from icet import ClusterSpace

from ce_design.adapters.cluster_spaces import build_cluster_space, with_cutoffs
from ce_design.io.sources import read_structures

ONE_SUBLATTICE = ('sc', 'fcc', 'bcc', 'hcp', 'diamond')
# Placeholder formulas: H marks the first sublattice and He the second.
TWO_SUBLATTICES = dict.fromkeys(('rocksalt', 'cesiumchloride', 'zincblende', 'wurtzite'), 'HHe') | {'fluorite': 'HHe2'}


def parse_cluster_space(arguments: Namespace, stored: ClusterSpace | None) -> ClusterSpace:
    """The cluster space of the options, or the stored one, with other cutoffs if those are given."""
    if stored is not None:
        if arguments.lattice or arguments.structure or arguments.species:
            raise ValueError('The file already holds a cluster space; leave out --lattice, --structure and --species.')
        if arguments.cutoffs in (None, list(stored.cutoffs)):
            return stored
        return with_cutoffs(stored, arguments.cutoffs)
    given = {
        '--lattice or --structure': arguments.lattice or arguments.structure,
        '--species': arguments.species,
        '--cutoffs': arguments.cutoffs,
    }
    if missing := [name for name, value in given.items() if not value]:
        raise ValueError(f'The cluster space is not complete; give {" and ".join(missing)}, or a campaign database.')
    entries = [text.rpartition('=')[::2] for text in arguments.species]
    lists = [
        (sites, [parse_symbol(name) for name in re.split(r'[,\s]+', names.strip(', '))]) for sites, names in entries
    ]
    if arguments.lattice:
        parent, allowed = _named_lattice(arguments.lattice, [symbols for _, symbols in lists])
    else:
        parent = read_structures(arguments.structure)[-1]
        allowed = _assign_species(parent, lists)
    if all(len(symbols) == 1 for symbols in allowed):
        raise ValueError(
            f'--species is {" ".join(arguments.species)}, so no site can vary; join species with commas, as in Ag,Pd.'
        )
    return build_cluster_space(parent, arguments.cutoffs, allowed)


def parse_numbers(text: str, lengths: tuple[int, ...], message: str) -> list[float]:
    try:
        numbers = [float(part) for part in text.split(':')]
    except ValueError:
        raise ValueError(message) from None
    if len(numbers) not in lengths:
        raise ValueError(message)
    return numbers


def parse_symbol(text: str) -> str:
    if text.capitalize() not in atomic_numbers:
        raise ValueError(f'{text!r} is no chemical symbol; use symbols such as Ag, and X for a vacancy.')
    return text.capitalize()


def _named_lattice(text: str, lists: list[list[str]]) -> tuple[Atoms, list[list[str]]]:
    kind, _, rest = text.lower().partition(':')
    if kind not in (*ONE_SUBLATTICE, *TWO_SUBLATTICES):
        kinds = ', '.join([*ONE_SUBLATTICE, *TWO_SUBLATTICES])
        raise ValueError(f'--lattice names {kind!r}; give one of {kinds}, or a file with --structure.')
    message = f'--lattice is {text!r}; give lengths from 0.5 to 100 Å, as in fcc:4.09 or hcp:2.95:4.68.'
    lengths = parse_numbers(rest, (1, 2) if kind in ('hcp', 'wurtzite') else (1,), message)
    if not all(0.5 <= length <= 100 for length in lengths):
        raise ValueError(message)
    parent = bulk(TWO_SUBLATTICES.get(kind, 'H'), kind, **dict(zip('ac', lengths)))
    if len(lists) != parent.numbers.max():
        raise ValueError(
            f'{kind} has {parent.numbers.max()} sublattice(s), but --species has {len(lists)} list(s); '
            'give one list for each, with commas between its species.'
        )
    return parent, [lists[number - 1] for number in parent.numbers]


def _assign_species(parent: Atoms, lists: list[tuple[str, list[str]]]) -> list[list[str]]:
    present = parent.get_chemical_symbols()
    if len(lists) == 1 and not lists[0][0] and len(set(present)) == 1:
        return [lists[0][1]] * len(parent)
    assigned: dict[int, list[str]] = {}
    for sites, symbols in lists:
        indices = _site_indices(sites, present) if sites else [k for k, own in enumerate(present) if own in symbols]
        if not indices or any(assigned.setdefault(index, symbols) != symbols for index in indices):
            raise ValueError(
                f'It is not clear which sites of {parent.get_chemical_formula()} take {",".join(symbols)}; name them '
                f'by element or by index, as in {present[0]}={",".join(symbols)} or 0-1={",".join(symbols)}.'
            )
    return [assigned.get(index, [symbol]) for index, symbol in enumerate(present)]


def _site_indices(text: str, present: list[str]) -> list[int]:
    indices: list[int] = []
    for part in text.split(','):
        if found := re.fullmatch(r'(\d+)(?:-(\d+))?', part):
            if int(found[2] or found[1]) >= len(present):
                raise ValueError(f'--species names the site {part}, but the sites count from 0 to {len(present) - 1}.')
            indices += range(int(found[1]), int(found[2] or found[1]) + 1)
        else:
            indices += [index for index, own in enumerate(present) if own == parse_symbol(part)]
    return indices
