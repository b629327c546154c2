"""The one way in for users' structures: Atoms, pools and StructureContainers."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from ase import Atoms
from icet import ClusterSpace, StructureContainer

from ce_design._support.arrays import Array
from ce_design.adapters.cluster_tables import ClusterTables, get_cluster_tables
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.pool import StructurePool
from ce_design.mapping.limits import MappingLimits
from ce_design.mapping.structures import MappingError, ideal_with_settings, list_atoms, map_each

type Structures = Iterable[Atoms] | StructureContainer | Atoms


@dataclass(frozen=True)
class MappedStructures:
    """Structures on the lattice, beside the Atoms that the user gave.

    Attributes
    ----------
    pool
        The ideal structures.
    originals
        The user's Atoms, unless a pool was given.
    exact
        Whether icet takes each original as it is.
    stored_vectors
        The cluster vectors that a StructureContainer held.
    limits
        The limits that the originals were mapped within.
    """

    pool: StructurePool
    originals: Sequence[Atoms] = ()
    exact: Array = field(default_factory=lambda: np.zeros(0, dtype=bool))
    stored_vectors: Array | None = None
    limits: MappingLimits | None = None

    def __len__(self) -> int:
        return len(self.pool)

    def structure(self, index: int) -> Atoms:
        """A fresh Atoms that icet accepts, with the constraints, initial moments and tags of a user's candidate."""
        if not self.originals:
            return self.pool[index]
        original = self.originals[index]
        if self.exact[index]:
            structure = original.copy()
        elif original.calc is None and _has_settings(original):
            structure = ideal_with_settings(self.pool.lattice, original, self.limits)
        else:
            structure = self.pool[index]
        structure.info = dict(original.info)
        structure.pbc = True
        return structure

    def vectors(self, tables: ClusterTables, n_jobs: int | None = None) -> Array:
        """The cluster vectors."""
        return tables.vectors(self.pool, n_jobs) if self.stored_vectors is None else self.stored_vectors


def _has_settings(structure: Atoms) -> bool:
    return bool(structure.constraints or structure.get_initial_magnetic_moments().any() or structure.get_tags().any())


def put_on_lattice(
    tables: ClusterTables,
    structures: Structures,
    name: str = 'structures',
    labels: Sequence[str] = (),
    limits: MappingLimits | None = None,
) -> MappedStructures:
    """Put structures on the lattice, or raise an error that names those that do not fit."""
    lattice = tables.lattice
    if isinstance(structures, StructurePool) and structures.lattice.fingerprint == lattice.fingerprint:
        return MappedStructures(_on_lattice(structures, lattice, name))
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
    pool, exact, causes, _ = map_each(lattice, originals, limits=limits, are_ideal=stored_vectors is not None)
    if causes:
        raise MappingError(causes, name, labels)
    return MappedStructures(pool, originals, exact, stored_vectors, limits)


def _on_lattice(pool: StructurePool, lattice: Lattice, name: str) -> StructurePool:
    """A pool of the same sites and elements, with this lattice's description and periodicity."""
    own = pool.lattice
    if own is lattice:
        return pool
    if own.stand_ins and lattice.stand_ins and own.material_fingerprint != lattice.material_fingerprint:
        raise ValueError(
            f'The {name} were made for the species {", ".join(own.species)}, but the cluster space has '
            f'{", ".join(lattice.species)}; make them anew for this cluster space.'
        )
    return replace(pool, lattice=lattice)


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
