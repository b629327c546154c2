"""The one way in for users' structures: Atoms, pools and StructureContainers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from ase import Atoms
from icet import ClusterSpace, StructureContainer

from ce_design._support.arrays import Array
from ce_design.adapters.cluster_tables import ClusterTables, get_cluster_tables
from ce_design.lattice.pool import StructurePool
from ce_design.mapping.limits import MappingLimits
from ce_design.mapping.structures import MappingError, list_atoms, map_each

Structures: TypeAlias = Iterable[Atoms] | StructureContainer | Atoms


@dataclass(frozen=True)
class MappedStructures:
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

    def vectors(self, tables: ClusterTables, n_jobs: int | None = None) -> Array:
        """The cluster vectors."""
        return tables.vectors(self.pool, n_jobs) if self.stored_vectors is None else self.stored_vectors


def put_on_lattice(
    tables: ClusterTables,
    structures: Structures,
    name: str = 'structures',
    labels: Sequence[str] = (),
    limits: MappingLimits | None = None,
) -> MappedStructures:
    """Put structures on the lattice, or raise an error that names those that do not fit."""
    if isinstance(structures, StructurePool) and structures.lattice.fingerprint == tables.lattice.fingerprint:
        return MappedStructures(structures)
    stored_vectors = None
    if isinstance(structures, StructureContainer):
        tables.check_same(get_cluster_tables(structures.cluster_space), f'StructureContainer of {name}')
        if any(len(entry.cluster_vector) != len(tables) for entry in structures):
            raise ValueError(
                f'The StructureContainer of {name} was filled before its cluster space was merged or pruned; '
                'fill a new one.'
            )
        stored_vectors = structures.get_fit_data(key=None)[0].reshape(len(structures), len(tables))
        structures = [entry.structure for entry in structures]
    originals = list_atoms(structures, name)
    pool, exact, causes, _ = map_each(tables.lattice, originals, limits=limits)
    if causes:
        raise MappingError(causes, name, labels)
    return MappedStructures(pool, originals, exact, stored_vectors)


def get_cluster_vectors(cluster_space: ClusterSpace, structures: Structures, *, n_jobs: int | None = None) -> Array:
    """Return icet's cluster vectors of many structures at once.

    Structures in the same cell share their set-up. Relaxed ones are mapped onto the lattice first.

    Parameters
    ----------
    cluster_space
        The cluster space.
    structures
        One or many ASE Atoms, ideal or relaxed, or an icet StructureContainer.
    n_jobs
        The number of threads.

    Returns
    -------
    numpy.ndarray
        The vectors, of shape (number of structures, number of parameters).

    Examples
    --------
    >>> import ce_design as cd
    >>> from ase.build import bulk
    >>> from icet import ClusterSpace
    >>> cs = ClusterSpace(bulk('Ag', a=4.0), [3.0], ['Ag', 'Pd'])
    >>> cd.get_cluster_vectors(cs, [bulk('Ag', a=4.1), bulk('Pd', a=3.9)]).round(6).tolist()
    [[1.0, 1.0, 1.0], [1.0, -1.0, 1.0]]
    """
    tables = get_cluster_tables(cluster_space)
    return put_on_lattice(tables, structures).vectors(tables, n_jobs)


def map_to_lattice(
    cluster_space: ClusterSpace, structures: Structures, *, limits: MappingLimits | None = None
) -> list[Atoms]:
    """Return the ideal structures that relaxed, rotated or rounded ones stand for.

    Parameters
    ----------
    cluster_space
        The cluster space, whose parent gives the lattice.
    structures
        One or many ASE Atoms, or an icet StructureContainer. Vacancies may be absent.
    limits
        How far they may have relaxed; by default ``MappingLimits()``.

    Returns
    -------
    list of Atoms
        The structures as icet takes them, with vacancies as X, each with a copy of the input's ``info``.

    Raises
    ------
    MappingError
        If any is off the lattice or ambiguous; its ``causes`` lists them all.

    Examples
    --------
    >>> import ce_design as cd
    >>> from ase.build import bulk
    >>> from icet import ClusterSpace
    >>> cs = ClusterSpace(bulk('Ag', a=4.0), [3.0], ['Ag', 'X'])
    >>> relaxed = bulk('Ag', a=4.1, cubic=True).repeat(2)[1:]
    >>> relaxed.rattle(0.05)
    >>> cd.map_to_lattice(cs, relaxed)[0].get_chemical_formula()
    'Ag31X'
    """
    mapped = put_on_lattice(get_cluster_tables(cluster_space), structures, limits=limits)
    return [mapped.structure(index) for index in range(len(mapped))]
