"""Many structures onto the lattice at once, with the reason for each that does not fit."""

from collections.abc import Iterable, Sequence

import numpy as np
from ase import Atoms

from ce_design._support.arrays import Array
from ce_design._support.checks import list_some
from ce_design._support.progress import progress_bar
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.pool import StructurePool
from ce_design.mapping.ideal import EXACT, ON_LATTICE, read_ideal
from ce_design.mapping.relaxed import Mapper


class MappingError(ValueError):
    """Some structures do not fit the lattice. ``causes`` maps the index of each to the reason."""

    def __init__(self, causes: dict[int, str], name: str = 'structures', labels: Sequence[str] = ()) -> None:
        self.causes = causes
        first, *others = causes
        more = (
            f' {len(others)} more do not fit either: {list_some([labels[k] for k in others] if labels else others)}.'
            if others
            else ''
        )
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


def map_structures(
    lattice: Lattice, structures: Sequence[Atoms], hints: Sequence[Atoms | None] = ()
) -> tuple[StructurePool, Array, dict[int, str]]:
    """Return those that fit the lattice, whether each input was exact, and why the others do not fit.

    ``hints`` are the ideal structures that the inputs started from, where those are known.
    """
    ideal, deviations = read_ideal(lattice, structures)
    others = np.flatnonzero(deviations >= ON_LATTICE).tolist()
    if not others:
        return ideal, deviations < EXACT, {}
    mapper, pools, causes = Mapper(lattice), [ideal], {}
    positions = np.flatnonzero(deviations < ON_LATTICE).tolist()
    with progress_bar('Mapping onto the lattice', len(others)) as bar:
        for index in others:
            try:
                pools.append(mapper.map(structures[index], hints[index] if hints else None))
                positions.append(index)
            except ValueError as error:
                causes[index] = str(error)
            bar.update()
    return StructurePool.join(pools).take(np.argsort(positions).astype(int)), deviations < EXACT, causes
