"""Find the molecules among real atoms, and put each one's stand-in in the place of its anchor."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from ase.neighborlist import neighbor_list
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components, minimum_spanning_tree
from scipy.spatial.distance import cdist

from ce_design._support.arrays import Array
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.species import Species
from ce_design.mapping.cell_matching import Geometry
from ce_design.mapping.limits import MappingLimits
from ce_design.mapping.relaxed import best_readings
from ce_design.mapping.sites import get_sites

# A bond holds up to this many times its length in the species. That takes in peroxide for O2, but no hydrogen bond.
LONGEST_BOND = 1.3
# An atom's role in its molecule takes in the atoms up to this many bonds away, which covers small adsorbates.
ROLE_DEPTH = 3

# A way to read a group of atoms: for each that takes a site, its index and icet's atomic number.
type Option = list[tuple[int, int]]


class Graph(NamedTuple):
    """Atoms grouped by their bonds, and for each atom a label that tells its place in its group."""

    groups: list[list[int]]
    roles: list[int]

    def shape(self, group: list[int]) -> tuple[int, ...]:
        """Equal for groups with the same atoms and bonds."""
        return tuple(sorted(self.roles[atom] for atom in group))


class Molecules:
    """The species of a lattice, as they are told apart by their elements and bonds.

    Attributes
    ----------
    first_form
        For each of icet's atomic numbers, the lowest of those that look the same, such as the valences of an element.
    """

    def __init__(self, lattice: Lattice) -> None:
        self._lattice = lattice
        species = {number: own for number, own in sorted(lattice.species_of.items()) if number > 0}
        self._molecules = [own for own in species.values() if own.element is None]
        self._cutoffs = _bond_cutoffs(self._molecules)
        # By the shape of a group, and by the role of its anchor, the first species that looks like that.
        self._anchors: dict[tuple[int, ...], dict[int, int]] = defaultdict(dict)
        self._single_atoms: dict[int, int] = {}
        self.first_form = np.arange(len(chemical_symbols))
        for number, own in species.items():
            graph = self._graph(Atoms(own.numbers, own.positions))
            first = self._anchors[graph.shape(graph.groups[0])].setdefault(graph.roles[0], number)
            self.first_form[number] = first
            if own.element:
                self._single_atoms[int(own.numbers[0])] = first

    def collapse(self, structure: Atoms, geometry: Geometry, limits: MappingLimits) -> tuple[Array, Array]:
        """The atoms that stand on sites, and the first form of each one's species."""
        graph = self._graph(structure)
        choices = [self._options(structure, graph, group) for group in graph.groups]
        certain = [entry for options in choices if len(options) == 1 for entry in options[0]]
        doubtful = [options for options in choices if len(options) > 1]
        chosen = self._settle_by_sites(geometry, certain, doubtful, limits) if doubtful else []
        atoms, numbers = np.array(sorted(certain + chosen)).T
        return atoms, numbers

    def _graph(self, structure: Atoms) -> Graph:
        numbers = structure.numbers.tolist()
        first = second = np.zeros(0, dtype=int)
        if self._cutoffs:
            periodic = Atoms(numbers, structure.positions, cell=structure.cell, pbc=structure.cell.lengths() > 0)
            first, second = neighbor_list('ij', periodic, self._cutoffs)
        bonds = coo_array((np.ones(len(first)), (first, second)), shape=(len(numbers), len(numbers))).tocsr()
        groups = defaultdict(list)
        for atom, group in enumerate(connected_components(bonds, directed=False)[1]):
            groups[group].append(atom)

        # Each round folds the neighbours' roles into an atom's own, which tells HCO from COH.
        neighbours = np.split(bonds.indices, bonds.indptr[1:-1])
        roles = numbers
        for _ in range(ROLE_DEPTH):
            roles = [hash((role, *sorted(roles[k] for k in near))) for role, near in zip(roles, neighbours)]
        return Graph(list(groups.values()), roles)

    def _options(self, structure: Atoms, graph: Graph, group: list[int]) -> list[Option]:
        """Each molecule that a group can be, with each atom that can be its anchor; and its atoms one by one."""
        anchors = self._anchors.get(graph.shape(group), {})
        options = [[(atom, anchors[graph.roles[atom]])] for atom in group if graph.roles[atom] in anchors]
        elements = structure.numbers[group].tolist()
        if len(group) > 1 and set(elements) <= set(self._single_atoms):
            options.append([(atom, self._single_atoms[element]) for atom, element in zip(group, elements)])
        if not options:
            raise ValueError(
                f'a molecule has dissociated or reacted: the {Atoms(elements).get_chemical_formula()} at '
                f'{structure.positions[group[0]].round(2).tolist()} Å is no species of the lattice, whose molecules '
                f'are {", ".join(own.label for own in self._molecules)}'
            )
        return options

    def _settle_by_sites(
        self, geometry: Geometry, certain: Option, doubtful: list[list[Option]], limits: MappingLimits
    ) -> Option:
        """Choose for each group the option that lies closest to sites, once the other atoms have placed the lattice.

        So the lower end of N2 is its anchor, and H on an oxygen of the support is no OH.
        """
        first_options = [entry for options in doubtful for entry in options[0]]
        known = certain or first_options
        sites = get_sites(self._lattice, tuple(self.first_form), vacant_anywhere=True)
        readings = best_readings(sites, geometry.take(*np.array(known).T), limits)
        entries = sorted({entry for options in doubtful for option in options for entry in option})
        atoms, numbers = np.array(entries).T

        best, least_total = first_options, np.inf
        for reading in readings:
            displacements = sites.nearest(geometry.positions[atoms] @ reading.transform + reading.shift, numbers)[2]
            distance_of = dict(zip(entries, np.linalg.norm(displacements, axis=1)))
            chosen, total = [], 0.0
            for options in doubtful:
                farthest = [max(distance_of[entry] for entry in option) for option in options]
                chosen += options[np.argmin(farthest)]
                total += min(farthest)
            if total < least_total:
                best, least_total = chosen, total
        return best


def _bond_cutoffs(molecules: list[Species]) -> dict[tuple[int, int], float]:
    """For each pair of elements that holds some molecule together, the longest distance in Å that is a bond."""
    cutoffs: dict[tuple[int, int], float] = {}
    for molecule in molecules:
        bonds = minimum_spanning_tree(cdist(molecule.positions, molecule.positions)).tocoo()
        for first, second, length in zip(molecule.numbers[bonds.row], molecule.numbers[bonds.col], bonds.data):
            pair = int(min(first, second)), int(max(first, second))
            cutoffs[pair] = max(cutoffs.get(pair, 0), LONGEST_BOND * length)
    return cutoffs
