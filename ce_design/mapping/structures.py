"""Many structures onto the lattice at once, with the reason for each that does not fit."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from scipy.linalg import polar

from ce_design._support.arrays import Array
from ce_design._support.checks import list_some
from ce_design._support.progress import progress_bar
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.site_settings import build_constraints, read_settings
from ce_design.mapping.cell_matching import read_geometry, without_vacancies
from ce_design.mapping.ideal import EXACT, FARTHEST, ON_LATTICE, read_ideal
from ce_design.mapping.limits import MappingLimits, Relaxation, check_limits
from ce_design.mapping.relaxed import MAX_ATOMS, as_pool, map_relaxed
from ce_design.mapping.sites import get_sites
from ce_design.mapping.species import Match, holds_stand_ins, match_real_atoms, may_be_real, read_hint, real_elements


class MappingError(ValueError):
    """Some structures do not fit the lattice.

    Parameters
    ----------
    causes
        The reason for each structure that does not fit, by its index. It is kept as the attribute ``causes``.
    name
        What the message calls the list of structures.
    labels
        What it calls each structure, in place of its index.
    """

    def __init__(self, causes: dict[int, str], name: str = 'structures', labels: Sequence[str] = ()) -> None:
        self.causes = causes
        first, *others = causes
        more = ''
        if others:
            names = [labels[index] for index in others] if labels else others
            more = f' {len(others)} more do not fit either: {list_some(names)}.'
        subject = labels[first] if labels else f'Structure {first} of {name}'
        super().__init__(f'{subject}: {causes[first]}.{more} Correct or remove what does not fit.')

    def __reduce__(self) -> tuple:
        return type(self), (self.causes,)


def list_atoms(structures: Iterable[Atoms] | Atoms, name: str) -> list[Atoms]:
    """A list of Atoms, from one or many."""
    if isinstance(structures, Atoms):
        return [structures]
    try:
        listed = list(structures) if not isinstance(structures, str) else [structures]
    except TypeError:
        raise TypeError(f'{name} is a {type(structures).__name__}; give a list of ASE Atoms.') from None
    for index, structure in enumerate(listed):
        if not isinstance(structure, Atoms):
            raise TypeError(f'Entry {index} of {name} is a {type(structure).__name__}; give ASE Atoms.')
    return listed


class Mapped(NamedTuple):
    """What became of each structure.

    Attributes
    ----------
    pool
        The ideal structures of those that fit, in order.
    exact
        For each input, whether icet takes it as it is.
    causes
        Why each of the others does not fit, by the index of the input.
    relaxations
        For each structure of the pool, how far the input lies from it.
    """

    pool: StructurePool
    exact: Array
    causes: dict[int, str]
    relaxations: list[Relaxation]


def map_each(
    lattice: Lattice,
    structures: Sequence[Atoms],
    hints: Sequence[Atoms | None] = (),
    limits: MappingLimits | None = None,
    *,
    are_ideal: bool = False,
) -> Mapped:
    """Map the structures that fit the lattice, and say why the others do not.

    ``hints`` are the ideal structures that the inputs started from, where those are known. A hint settles a tie, and
    never overrules where the atoms are; it also gives the valences that calculated moments do not show. With
    ``are_ideal``, the structures are known to hold icet's elements and no real atoms.
    """
    limits = check_limits(limits)
    ideal, deviations = read_ideal(lattice, structures)
    if lattice.stand_ins and not are_ideal:
        ideal = _set_aside_real_ones(ideal, deviations, structures, hints)
    is_ideal = deviations < ON_LATTICE
    relaxations = [Relaxation()] * len(ideal)
    if is_ideal.all():
        return Mapped(ideal, deviations < EXACT, {}, relaxations)

    pools, causes = [ideal], {}
    indices = np.flatnonzero(is_ideal).tolist()
    with progress_bar('Mapping onto the lattice', len(structures) - len(ideal)) as bar:
        for index in np.flatnonzero(~is_ideal).tolist():
            try:
                match = _map_one(lattice, structures[index], hints[index] if hints else None, limits)
            except ValueError as error:
                causes[index] = str(error)
            else:
                pools.append(match.pool)
                relaxations.append(match.reading.relaxation)
                indices.append(index)
            bar.update()
    order = np.argsort(indices).astype(int)
    return Mapped(StructurePool.join(pools).take(order), deviations < EXACT, causes, [relaxations[k] for k in order])


def _set_aside_real_ones(
    ideal: StructurePool, deviations: Array, structures: Sequence[Atoms], hints: Sequence[Atoms | None]
) -> StructurePool:
    """Drop those that only look ideal from the pool, and make their deviations infinite."""
    lattice = ideal.lattice
    if real_elements(lattice).isdisjoint(lattice.stand_ins):
        return ideal
    indices = np.flatnonzero(deviations < ON_LATTICE)
    is_real = [may_be_real(lattice, structures[k], bool(hints) and hints[k] is not None) for k in indices.tolist()]
    deviations[indices[is_real]] = np.inf
    return ideal.take(np.flatnonzero(np.logical_not(is_real)))


def _map_one(lattice: Lattice, structure: Atoms, hint: Atoms | None, limits: MappingLimits) -> Match:
    coordinates = np.concatenate([structure.positions, structure.cell.array])
    if not np.all(np.abs(coordinates) < FARTHEST):
        raise ValueError(f'its positions or cell hold NaN, infinity or lengths beyond {FARTHEST:,.0f} Å')
    present = np.flatnonzero(structure.numbers)
    if not 0 < len(present) <= MAX_ATOMS:
        raise ValueError(f'it is off the ideal lattice with {len(present)} atoms, and mapping takes 1 to {MAX_ATOMS}')

    is_real = bool(lattice.stand_ins) and not holds_stand_ins(lattice, structure)
    allowed = real_elements(lattice) if is_real else set(lattice.species_of)
    foreign = set(structure.numbers[present].tolist()) - allowed
    if foreign:
        names = ', '.join(sorted(chemical_symbols[number] for number in foreign))
        if foreign <= real_elements(lattice):
            raise ValueError(f'it mixes stand-in elements with the real {names}; give one kind or the other')
        raise ValueError(f'it holds {names}, but the cluster space allows only {", ".join(lattice.species)}')
    if is_real:
        return match_real_atoms(lattice, structure, hint, limits)

    sites = get_sites(lattice)
    geometry = read_geometry(lattice, without_vacancies(structure))
    reading = map_relaxed(sites, geometry, limits, read_hint(lattice, hint))
    return Match(as_pool(sites, [reading]), reading, present)


def ideal_with_settings(lattice: Lattice, structure: Atoms, limits: MappingLimits | None) -> Atoms:
    """The ideal structure of one that maps, with its atoms' constraints, initial moments and tags on their sites."""
    match = _map_one(lattice, structure, None, check_limits(limits))
    ideal, sites = match.pool[0], match.reading.atom_sites
    rotation = polar(match.reading.transform)[0]
    settings = read_settings(structure).take(match.atoms)
    if settings.tags is not None:
        tags = np.zeros(len(ideal), dtype=int)
        tags[sites] = settings.tags
        ideal.set_tags(tags)
    if settings.magnetic_moments is not None:
        own = settings.magnetic_moments
        moments = np.zeros((len(ideal), *own.shape[1:]))
        moments[sites] = own if own.ndim == 1 else own @ rotation
        ideal.set_initial_magnetic_moments(moments)
    if settings.freedom is not None:
        freedom = np.tile(np.eye(3), (len(ideal), 1, 1))
        freedom[sites] = rotation.T @ settings.freedom @ rotation
        ideal.constraints = build_constraints(freedom, ideal.cell.array)
    return ideal
