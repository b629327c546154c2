"""Many structures onto the lattice at once, with the reason for each that does not fit."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from ase import Atoms

from ce_design._support.arrays import Array
from ce_design._support.checks import list_some
from ce_design._support.progress import progress_bar
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.pool import StructurePool
from ce_design.mapping.ideal import EXACT, ON_LATTICE, read_ideal
from ce_design.mapping.limits import MappingLimits, Relaxation, check_limits
from ce_design.mapping.relaxed import MAX_ATOMS, map_relaxed
from ce_design.mapping.sites import Sites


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
) -> Mapped:
    """Map the structures that fit the lattice, and say why the others do not.

    ``hints`` are the ideal structures that the inputs started from, where those are known. A hint settles a tie, and
    never overrules where the atoms are.
    """
    limits = check_limits(limits)
    ideal, deviations = read_ideal(lattice, structures)
    is_ideal = deviations < ON_LATTICE
    relaxations = [Relaxation()] * len(ideal)
    if is_ideal.all():
        return Mapped(ideal, deviations < EXACT, {}, relaxations)

    sites = Sites(lattice, lattice.occupation_of)
    pools, causes = [ideal], {}
    indices = np.flatnonzero(is_ideal).tolist()
    with progress_bar('Mapping onto the lattice', len(structures) - len(ideal)) as bar:
        for index in np.flatnonzero(~is_ideal).tolist():
            try:
                pool, relaxation = _map_one(sites, structures[index], hints[index] if hints else None, limits)
            except ValueError as error:
                causes[index] = str(error)
            else:
                pools.append(pool)
                relaxations.append(relaxation)
                indices.append(index)
            bar.update()
    order = np.argsort(indices).astype(int)
    return Mapped(StructurePool.join(pools).take(order), deviations < EXACT, causes, [relaxations[k] for k in order])


def _map_one(
    sites: Sites, structure: Atoms, hint: Atoms | None, limits: MappingLimits
) -> tuple[StructurePool, Relaxation]:
    lattice = sites.lattice
    if not np.isfinite(structure.positions).all() or not np.isfinite(structure.cell.array).all():
        raise ValueError('its positions or cell hold NaN or infinity')
    foreign = set(structure.symbols) - {*lattice.species, 'X'}
    if foreign:
        raise ValueError(
            f'it holds {", ".join(sorted(foreign))}, but the cluster space allows only {", ".join(lattice.species)}'
        )
    present = structure.numbers > 0
    if not 0 < present.sum() <= MAX_ATOMS:
        raise ValueError(f'it is off the ideal lattice with {present.sum()} atoms, and mapping takes 1 to {MAX_ATOMS}')
    atoms = Atoms(structure.numbers[present], structure.positions[present], cell=structure.cell, pbc=structure.pbc)
    started_from = read_ideal(lattice, [] if hint is None else [hint])[0]
    return map_relaxed(sites, atoms, limits, started_from or None)


def map_structures(
    lattice: Lattice, structures: Sequence[Atoms], hints: Sequence[Atoms | None] = ()
) -> tuple[StructurePool, Array, dict[int, str]]:
    """The first three results of `map_each`."""
    return map_each(lattice, structures, hints)[:3]
