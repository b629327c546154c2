"""The surroundings of the lattice's sites, and the nearest site to an atom."""

from collections.abc import Iterable, Iterator
from functools import cached_property, lru_cache
from itertools import product
from typing import NamedTuple

import numpy as np
from ase.geometry import minkowski_reduce
from scipy.spatial import KDTree

from ce_design._support.arrays import Array
from ce_design.lattice.lattice import Lattice

# In Å. Sites that may be vacant can lie closer than two atoms ever do. They are then alternatives for one atom, which
# has about this much room whichever it takes.
ROOM_OF_ALTERNATIVES = 2.4
# A rare site is far from its like, yet its atom is held by its bonds. So a spacing is at most this many bond
# lengths (the edge of a tetrahedron has 1.63), or this many Å where the nearest site is too close for a bond.
MAX_SPACING_IN_BONDS = 1.65
ORDINARY_SPACING = 3.0
# Sites count as neighbours up to this many times the shortest distance, which leaves out the second shell of bcc.
NEIGHBOUR_SHELL = 1.1
# That shell lies at 1.15, and so within this many.
CLOSE_SECOND_SHELL = 1.2


class NeighbourPairs(NamedTuple):
    """NeighbourPairs of neighbours: a basis site, its neighbour as (basis site, x, y, z), and their vector."""

    starts: Array
    ends: Array
    vectors: Array


class Sites:
    """The sites of a lattice, arranged for looking up.

    Attributes
    ----------
    occupation_of
        ``occupation_of[b, z]`` is the occupation that an atom of atomic number z gives site b, or −1.
    hosts
        Whether site b takes atomic number z. Vacancies have z = 0.
    positions
        The sites of the primitive cell, in Å.
    never_vacant
        Whether each site always holds an atom.
    open_axes
        Unit vectors, as rows, that span the directions without periodicity.
    """

    def __init__(self, lattice: Lattice, occupation_of: Array) -> None:
        self.lattice = lattice
        self.occupation_of = occupation_of
        self.hosts = occupation_of >= 0
        self.positions = lattice.basis @ lattice.cell
        self.never_vacant = ~self.hosts[:, 0]
        self.open_axes = open_axes(lattice.cell[lattice.periodic])

        # In a reduced cell, the nearest image of a site lies in the cell itself or in one that touches it.
        reduced, axes = minkowski_reduce(lattice.cell, pbc=lattice.periodic)
        self._inverse = np.linalg.inv(reduced)
        self._axes = np.array(axes, dtype=np.int64)
        around = np.array(list(product(*[(0, -1, 1) if periodic else (0,) for periodic in lattice.periodic])))
        cells = (around @ self._axes)[:, None] - self._cells_of(self.positions)
        self._image_cells = cells.reshape(-1, 3)
        self._image_sites = np.tile(np.arange(len(lattice)), len(around))
        self._images = self.positions[self._image_sites] + self._image_cells @ lattice.cell
        self._trees: dict[int, tuple[KDTree, Array]] = {}

    def nearest(self, points: Array, numbers: Array) -> tuple[Array, Array, Array]:
        """For ``points[..., i, :]``, the nearest site that takes ``numbers[i]``.

        Returns its basis site, its primitive cell as three integers, and the displacement from it in Å.
        """
        cells = self._cells_of(points)
        wrapped = points - cells @ self.lattice.cell
        found = np.empty(points.shape[:-1], dtype=np.int64)
        for number in set(numbers.tolist()):
            tree, images = self._tree(number)
            atoms = numbers == number
            found[..., atoms] = images[tree.query(wrapped[..., atoms, :])[1]]
        return self._image_sites[found], cells + self._image_cells[found], wrapped - self._images[found]

    @cached_property
    def spacings(self) -> Array:
        """Each site's spacing in Å: the distance to the nearest site that takes the same element."""
        spacings = np.empty(len(self.lattice))
        for site, distances, alike in self._surroundings():
            spacing = ROOM_OF_ALTERNATIVES if self._has_alternatives[site] else distances[alike].min(initial=np.inf)
            spacings[site] = min(spacing, max(MAX_SPACING_IN_BONDS * distances.min(), ORDINARY_SPACING))
        # A particle of one site has no neighbour.
        return np.where(np.isfinite(spacings), spacings, ORDINARY_SPACING)

    @cached_property
    def _has_alternatives(self) -> Array:
        """Whether each site is one of several close ones for the same atom, as split and interstitial sites are."""
        found = np.empty(len(self.lattice), dtype=bool)
        for site, distances, alike in self._surroundings():
            both_filled = self.never_vacant[site] & self.never_vacant[self._image_sites]
            found[site] = np.any(alike & ~both_filled & (distances < ROOM_OF_ALTERNATIVES))
        return found

    @cached_property
    def element_spacings(self) -> Array:
        """By atomic number, the mean spacing of the sites that take it, in Å."""
        return self.spacings @ self.hosts / np.maximum(self.hosts.sum(axis=0), 1)

    @cached_property
    def framework(self) -> Array:
        """Which sites hold the lattice together: those that are never vacant, or all if there are none."""
        return self.never_vacant if self.never_vacant.any() else np.ones(len(self.lattice), dtype=bool)

    @cached_property
    def bonds(self) -> NeighbourPairs:
        """The pairs of sites that are each among the other's nearest. An atom with alternatives has no fixed bonds."""
        reach = NEIGHBOUR_SHELL * np.array([distances.min() for _, distances, _ in self._surroundings()])
        reach = np.where(np.isfinite(reach) & ~self._has_alternatives, reach, 0)
        return self._pairs(
            distances <= np.minimum(reach[site], reach[self._image_sites])
            for site, distances, _ in self._surroundings()
        )

    @cached_property
    def sublattice_neighbours(self) -> NeighbourPairs:
        """The pairs of nearest sites in the framework that take the same element."""
        neighbours = []
        for site, distances, alike in self._surroundings():
            partners = alike & self.framework[site] & self.framework[self._image_sites]
            reach = NEIGHBOUR_SHELL * distances[partners].min(initial=np.inf)
            neighbours.append(partners & (distances <= reach))
        return self._pairs(neighbours)

    @cached_property
    def close_second_neighbours(self) -> NeighbourPairs:
        """The like sites of the framework that are hardly farther apart than its nearest ones, as in bcc."""
        neighbours = []
        for site, distances, alike in self._surroundings():
            in_framework = self.framework[site] & self.framework[self._image_sites]
            nearest = distances[in_framework].min(initial=np.inf)
            in_shell = (distances > NEIGHBOUR_SHELL * nearest) & (distances < CLOSE_SECOND_SHELL * nearest)
            neighbours.append(alike & in_framework & in_shell)
        return self._pairs(neighbours)

    def rigid_atoms(self, numbers: Array) -> Array:
        """The atoms whose sites are never vacant, so that their pattern is known; all, if those are too few."""
        rigid = ~np.any(self.hosts[:, numbers] & ~self.never_vacant[:, None], axis=0)
        # It takes three points to fix an orientation.
        return np.flatnonzero(rigid) if rigid.sum() >= 3 else np.arange(len(numbers))

    def _pairs(self, partners: Iterable[Array]) -> NeighbourPairs:
        """The pairs that these masks give: one for each site, over the images."""
        listed = [np.flatnonzero(mask) for mask in partners]
        starts = np.repeat(np.arange(len(listed)), [len(images) for images in listed])
        images = np.concatenate(listed)
        cells = self._image_cells[images] - self._image_cells[starts]
        ends = np.column_stack([self._image_sites[images], cells])
        return NeighbourPairs(starts, ends, self._images[images] - self._images[starts])

    def _cells_of(self, points: Array) -> Array:
        """The lattice vector, as three integers, that takes each point out of the reduced cell."""
        return (np.floor(points @ self._inverse).astype(np.int64) * self.lattice.periodic) @ self._axes

    def _tree(self, number: int) -> tuple[KDTree, Array]:
        """A search tree of the images that take this element, and their indices."""
        if number not in self._trees:
            images = np.flatnonzero(self.hosts[self._image_sites, number])
            self._trees[number] = KDTree(self._images[images]), images
        return self._trees[number]

    def _surroundings(self) -> Iterator[tuple[int, Array, Array]]:
        """Each site, its distance to every other image, and whether that takes an element that the site takes."""
        elements = self.hosts[:, 1:]
        for site in range(len(self.lattice)):
            distances = np.linalg.norm(self._images - self._images[site], axis=1)
            distances[site] = np.inf
            alike = np.asarray(elements[:, elements[site]].any(axis=1))[self._image_sites]
            alike[site] = False
            yield site, distances, alike


@lru_cache(maxsize=8)
def get_sites(lattice: Lattice, first_form: tuple[int, ...] = (), *, vacant_anywhere: bool = False) -> Sites:
    """The sites of a lattice.

    With ``first_form``, a site that takes icet's atomic number z takes ``first_form[z]`` in its place.
    """
    table = lattice.occupation_of.copy()
    for number, first in enumerate(first_form):
        if number != first:
            table[:, first] = np.where(table[:, first] >= 0, table[:, first], table[:, number])
            table[:, number] = -1
    if vacant_anywhere:
        table[:, 0] = 0
    return Sites(lattice, table)


def open_axes(vectors: Array) -> Array:
    """Unit vectors, as rows, that span the directions perpendicular to these periodic vectors."""
    return np.linalg.svd(vectors)[2][len(vectors) :] if len(vectors) else np.eye(3)
