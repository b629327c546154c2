"""The one way in for users' structures: Atoms, pools and StructureContainers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from ase import Atoms
from icet import ClusterSpace, StructureContainer

from ce_design._support.checks import list_some
from ce_design._support.parallel import Array, progress_bar
from ce_design.adapters.cluster_tables import Snapshot, take_snapshot
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.pool import StructurePool
from ce_design.mapping.ideal import EXACT, ON_LATTICE, read_ideal
from ce_design.mapping.relaxed import Mapper

Structures: TypeAlias = Iterable[Atoms] | StructureContainer | Atoms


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


@dataclass(frozen=True)
class Intake:
    """Structures on the lattice, with the Atoms that the user gave where those were ideal already."""

    pool: StructurePool
    originals: Sequence[Atoms] = ()
    exact: Array = field(default_factory=lambda: np.zeros(0, dtype=bool))
    stored_vectors: Array | None = None

    def __len__(self) -> int:
        return len(self.pool)

    def structure(self, index: int) -> Atoms:
        """A fresh Atoms that icet accepts."""
        if not self.originals:
            return self.pool[index]
        structure = self.originals[index].copy() if self.exact[index] else self.pool[index]
        structure.info, structure.pbc = dict(self.originals[index].info), True
        return structure

    def vectors(self, snapshot: Snapshot, n_jobs: int | None = None) -> Array:
        """The cluster vectors."""
        return snapshot.vectors(self.pool, n_jobs) if self.stored_vectors is None else self.stored_vectors


def take_in(snapshot: Snapshot, structures: Structures, name: str = 'structures', labels: Sequence[str] = ()) -> Intake:
    """Put structures on the lattice, or raise an error that names those that do not fit."""
    if isinstance(structures, StructurePool) and structures.lattice.fingerprint == snapshot.lattice.fingerprint:
        return Intake(structures)
    stored_vectors = None
    if isinstance(structures, StructureContainer):
        snapshot.check_same(take_snapshot(structures.cluster_space), f'StructureContainer of {name}')
        if any(len(entry.cluster_vector) != len(snapshot) for entry in structures):
            raise ValueError(
                f'The StructureContainer of {name} was filled before its cluster space was merged or pruned; '
                'fill a new one.'
            )
        stored_vectors = structures.get_fit_data(key=None)[0].reshape(len(structures), len(snapshot))
        structures = [entry.structure for entry in structures]
    originals = list_atoms(structures, name)
    pool, exact, causes = map_structures(snapshot.lattice, originals)
    if causes:
        raise MappingError(causes, name, labels)
    return Intake(pool, originals, exact, stored_vectors)


def list_atoms(structures: Structures, name: str) -> list[Atoms]:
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


def get_cluster_vectors(cluster_space: ClusterSpace, structures: Structures, *, n_jobs: int | None = None) -> Array:
    """Return icet's cluster vectors, of shape (number of structures, number of parameters).

    Structures in the same cell share their set-up. Relaxed ones are mapped onto the lattice first.
    """
    snapshot = take_snapshot(cluster_space)
    return take_in(snapshot, structures).vectors(snapshot, n_jobs)


def map_to_lattice(cluster_space: ClusterSpace, structures: Structures) -> list[Atoms]:
    """Return the ideal structures, with vacancies as X, that relaxed or rounded ones stand for.

    Raises
    ------
    MappingError
        If any is off the lattice or ambiguous; its ``causes`` lists them all.
    """
    intake = take_in(take_snapshot(cluster_space), structures)
    return [intake.structure(index) for index in range(len(intake))]
