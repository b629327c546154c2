"""A ClusterSpace as array tables, which can be pickled and do not change when the original does."""

from dataclasses import dataclass
from functools import cached_property
from math import prod
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from ase import Atoms
from icet import ClusterSpace

from ce_design._support.arrays import Array
from ce_design.adapters.archives import get_description
from ce_design.adapters.counting import Block, Counter, build_counter, count_pool
from ce_design.lattice.lattice import Lattice, fingerprint
from ce_design.lattice.parent import SHORTEST_BOND
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.tolerances import MAX_PARAMETERS

# 800 MB of doubles.
MAX_TABLE_ENTRIES = 10**8
# Our cluster vectors and icet's differ by rounding alone, about 1e-15.
AGREES_WITH_ICET = 1e-10
# In Å. While a cluster space has only singlets, a gap is judged by whether pairs of this length cross it.
USUAL_CUTOFF = 8.0

# Merging or pruning gives a cluster space a new orbit list, and copies share theirs.
_known_tables: WeakKeyDictionary[Any, ClusterTables] = WeakKeyDictionary()


@dataclass(frozen=True)
class Terms:
    """What each cluster of an orbit adds: Σ weight · Π point function, to a column per term.

    ``functions`` has the shape (number of terms, order); function 0 is the constant, and icet's first is 1.
    """

    clusters: Array
    functions: Array
    columns: Array
    weights: Array


@dataclass(frozen=True, eq=False)
class ClusterTables:
    """Everything about a cluster space that this package needs.

    Attributes
    ----------
    point_functions
        ``point_functions[b, a, s]`` is function a on basis site b with occupation s, padded with zeros.
    orders, radii, multiplicities, orbits
        One entry per parameter, as in ``ClusterSpace.as_list``.
    names
        A description of each parameter.
    """

    lattice: Lattice
    point_functions: Array
    terms: list[Terms]
    orders: Array
    radii: Array
    multiplicities: Array
    orbits: Array
    names: list[str]

    def __len__(self) -> int:
        return len(self.orders)

    @cached_property
    def blocks(self) -> list[Block]:
        """The terms as tables over occupations."""
        return [self._tabulate(terms) for terms in self.terms]

    @cached_property
    def counter(self) -> Counter:
        """The tables for whole structures."""
        return build_counter(self.blocks, len(self.lattice), len(self))

    @cached_property
    def local_counter(self) -> Counter:
        """The tables for changes of one site."""
        return build_counter(self.blocks, len(self.lattice), len(self), local=True)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for cluster spaces that give the same cluster vectors."""
        arrays = [array for t in self.terms for array in (t.clusters, t.functions, t.columns)]
        return self.lattice.fingerprint + fingerprint(*arrays)

    def vectors(self, pool: StructurePool, n_jobs: int | None = None) -> Array:
        """The cluster vectors of a pool."""
        vectors = count_pool(self.counter, pool, n_jobs)
        vectors[:, 0] = 1
        return vectors

    def check_same(self, other: ClusterTables, name: str) -> None:
        """Raise unless ``other``, the cluster space of the named object, is this one."""
        if other is not self and other.fingerprint != self.fingerprint:
            raise ValueError(
                f'The {name} belongs to another cluster space ({other.summary}, against {self.summary}); build it '
                'from the same ClusterSpace, after any merging or pruning.'
            )

    @property
    def summary(self) -> str:
        """The species and the size, in a few words."""
        return f'{"-".join(self.lattice.species)} with {len(self)} parameters'

    def _tabulate(self, terms: Terms) -> Block:
        sites = terms.clusters[0, :, 0]
        shape = self.lattice.n_species[sites]
        first = terms.columns.min()
        table = np.zeros((*shape, terms.columns.max() - first + 1))
        np.add.at(table, (*terms.functions.T, terms.columns - first), terms.weights)
        # Each axis in turn goes from counting point functions to counting occupations.
        for axis, (site, size) in enumerate(zip(sites, shape)):
            table = np.moveaxis(np.tensordot(self.point_functions[site, :size, :size], table, (0, axis)), 0, axis)
        return Block(terms.clusters, table, int(first))


def get_cluster_tables(cluster_space: ClusterSpace) -> ClusterTables:
    """Return the tables of a cluster space in its present state, checked against icet."""
    if not isinstance(cluster_space, ClusterSpace):
        raise TypeError(f'cluster_space is a {type(cluster_space).__name__}; give an icet ClusterSpace.')
    if len(cluster_space) > MAX_PARAMETERS:
        raise ValueError(
            f'The cluster space has {len(cluster_space):,} parameters, but at most {MAX_PARAMETERS:,} are supported; '
            'shorten the cutoffs, above all those of the highest orders.'
        )
    key = cluster_space.orbit_list
    if key not in _known_tables:
        tables = _read(cluster_space)
        _verify(tables, cluster_space)
        _known_tables[key] = tables
    return _known_tables[key]


def _read_lattice(cluster_space: ClusterSpace) -> Lattice:
    parent = cluster_space.primitive_structure
    maps = cluster_space.species_maps
    numbers = np.full((len(parent), max(map(len, maps))), -1, dtype=np.int64)
    for site, species in enumerate(maps):
        numbers[site, list(species.values())] = list(species)
    description = get_description(cluster_space)
    cutoff = max(cluster_space.cutoffs)
    if cutoff < SHORTEST_BOND:
        cutoff = USUAL_CUTOFF
    return Lattice.from_parent(parent, numbers, cluster_space.symprec, description, cutoff)


class _Parameter(NamedTuple):
    order: int
    radius: float
    multiplicity: int
    orbit: int
    name: str


def _read(cluster_space: ClusterSpace) -> ClusterTables:
    lattice = _read_lattice(cluster_space)
    parent = cluster_space.primitive_structure
    letters = {site: group.name for group in lattice.sublattices for site in group.sites}
    terms = []
    parameters = [_Parameter(0, 0.0, 1, -1, 'the empty cluster')]
    n_entries = 0
    for index, orbit in enumerate(cluster_space.orbit_list.orbits):
        clusters = _read_clusters(orbit, parent, lattice)
        sites = clusters[0, :, 0]
        elements = orbit.cluster_vector_elements
        n_entries += prod(lattice.n_species[sites].tolist()) * len(elements)
        if n_entries > MAX_TABLE_ENTRIES:
            raise ValueError(
                f'The cluster space needs tables of over {MAX_TABLE_ENTRIES:,} numbers; '
                'shorten or drop the cutoffs of the highest orders.'
            )
        terms.append(_read_terms(clusters, elements, first_column=len(parameters)))
        for element in elements:
            vector = element['multicomponent_vector']
            name = _name(index, orbit.radius, [letters[site] for site in sites], vector, len(elements))
            parameters.append(_Parameter(len(sites), orbit.radius, element['multiplicity'], index, name))

    return ClusterTables(
        lattice,
        _read_point_functions(cluster_space, lattice),
        terms,
        orders=np.array([parameter.order for parameter in parameters]),
        radii=np.array([parameter.radius for parameter in parameters]),
        multiplicities=np.array([parameter.multiplicity for parameter in parameters]),
        orbits=np.array([parameter.orbit for parameter in parameters]),
        names=[parameter.name for parameter in parameters],
    )


def _read_clusters(orbit: Any, parent: Atoms, lattice: Lattice) -> Array:
    """Each site of each cluster as (basis site, x, y, z), moved from icet's cell ``parent`` to the lattice's."""
    to_scaled = np.linalg.inv(lattice.cell)
    to_own_axes = np.rint(parent.cell.array @ to_scaled).astype(np.int64)
    home_cells = np.rint(parent.positions @ to_scaled - lattice.basis).astype(np.int64)
    sites = [[(site.index, *site.unitcell_offset) for site in cluster.lattice_sites] for cluster in orbit.clusters]
    clusters = np.array(sites).astype(np.int64)
    clusters[..., 1:] = clusters[..., 1:] @ to_own_axes + home_cells[clusters[..., 0]]
    return clusters


def _read_terms(clusters: Array, elements: list[dict], first_column: int) -> Terms:
    """An element of the cluster vector is the mean over its clusters and over the permutations of their sites."""
    functions = []
    columns = []
    weights = []
    for column, element in enumerate(elements, first_column):
        permutations = element['site_permutations']
        for permutation in permutations:
            functions.append([element['multicomponent_vector'][place] + 1 for place in permutation])
            columns.append(column)
            weights.append(1 / (len(permutations) * len(clusters)))
    return Terms(clusters, np.array(functions), np.array(columns), np.array(weights))


def _read_point_functions(cluster_space: ClusterSpace, lattice: Lattice) -> Array:
    most_species = lattice.n_species.max()
    point_functions = np.zeros((len(lattice), most_species, most_species))
    for site, size in enumerate(lattice.n_species.tolist()):
        point_functions[site, 0, :size] = 1
        for a, s in np.ndindex(size - 1, size):
            point_functions[site, a + 1, s] = cluster_space.evaluate_cluster_function(size, a, s)
    return point_functions


def _name(orbit: int, radius: float, letters: list[str], vector: list[int], n_elements: int) -> str:
    kinds = {1: 'singlet', 2: 'pair', 3: 'triplet', 4: 'quadruplet'}
    details = [f'{kinds.get(len(letters), f"{len(letters)}-site cluster")} {"-".join(letters)}']
    if len(letters) > 1:
        details.append(f'radius {radius:.2f} Å')
    if n_elements > 1:
        details.append(f'functions {list(vector)}')
    return f'orbit {orbit} ({", ".join(details)})'


def _verify(tables: ClusterTables, cluster_space: ClusterSpace) -> None:
    """Compare with icet on a random structure in a skewed cell, which has no symmetry to hide a mistake."""
    lattice = tables.lattice
    hnf = np.array([[5, 0, 0], [2, 2, 0], [1, 1, 1]])
    occupation = np.random.default_rng(0).integers(np.tile(lattice.n_species, hnf.diagonal().prod()))
    probe = StructurePool.from_blocks(lattice, [(hnf, occupation[None])])
    error = np.abs(tables.vectors(probe)[0] - cluster_space.get_cluster_vector(probe[0])).max()
    if not error < AGREES_WITH_ICET:
        raise ValueError(
            f'The tables of this cluster space differ from icet by {error:.1e}, so no result would be safe. '
            'Use icet 4, and build the cluster space from a parent cell with exact symmetry.'
        )
