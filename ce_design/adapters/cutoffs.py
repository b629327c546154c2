"""Wide cluster spaces, so that nobody has to guess cutoffs. The prior keeps the extra parameters harmless."""

from collections.abc import Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from ase import Atoms
from icet import ClusterSpace
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from ce_design._support.arrays import Array
from ce_design._support.checks import check_count
from ce_design.adapters.cluster_spaces import build_cluster_space, with_cutoffs
from ce_design.adapters.cluster_tables import ClusterTables, get_cluster_tables
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.parent import SYMMETRY_TOLERANCE
from ce_design.linear_model.tolerances import MAX_PARAMETERS

# How many active neighbours the pairs, triplets and quadruplets reach. Half as many raise the error by 6%.
N_NEIGHBOURS = {2: 350, 3: 90, 4: 55}
# Twice as many parameters lower the error on published data by only 1%, and slow the searches.
USUAL_PARAMETERS = 600
# A site's bonds end this far beyond its nearest active neighbour. It takes in both near shells of bcc.
BOND_RATIO = 1.2
# In Å. Cutoffs are multiples of the step, and the shortest holds no pair at all.
CUTOFF_STEP, LONGEST_CUTOFF = 0.01, 20.0
# In Å: how far a cutoff stays from its last shell. The odd digits keep typed lengths off the rounding boundary.
CLEARANCE = 0.001234
# icet lists the clusters of inactive sites too. These limits on sites × neighbours^(order − 1), which for pairs
# also counts each symmetry operation, keep it to a second or two for each order.
MOST_WORK = {2: 6e5, 3: 1e6, 4: 1e7}
# Clusters are counted around this many sites, spread over the cell.
N_CENTRES = 24


def propose_cluster_space(
    structure: Atoms,
    chemical_symbols: Sequence | None = None,
    *,
    max_parameters: int | None = None,
    periodicity: str | None = None,
    symmetry_tolerance: float = SYMMETRY_TOLERANCE,
) -> ClusterSpace:
    """Return a wide icet ClusterSpace for a parent cell, with no cutoffs to guess.

    Pairs reach about 350 active neighbours, triplets 90 and quadruplets 55, as far as the limit on the
    parameters allows. No cluster reaches across the vacuum of a slab or a particle. Design and fit in this
    space, and let :meth:`Fit.compact` make the model small again.

    Parameters
    ----------
    structure
        The parent cell.
    chemical_symbols
        The species that all sites allow, or one list for each site, as :func:`build_cluster_space` takes them.
    max_parameters
        The most parameters that the space may have. By default 600 or, for a parent with so little symmetry
        that its singlets and bonds alone need more, as many as those need, up to 5,000.
    periodicity, symmetry_tolerance
        As in :func:`build_cluster_space`.

    Returns
    -------
    ClusterSpace
        The space. Its ``cutoffs`` are the proposed ones, in Å.

    Examples
    --------
    >>> import ce_design as cd
    >>> from ase.build import bulk
    >>> cs = cd.propose_cluster_space(bulk('Ag', a=4.09), ['Ag', 'Pd'], max_parameters=100)
    >>> len(cs.cutoffs), len(cs) <= 100
    (3, True)
    """
    singlets_only = build_cluster_space(
        structure, [CUTOFF_STEP], chemical_symbols, periodicity=periodicity, symmetry_tolerance=symmetry_tolerance
    )
    return widen(singlets_only, max_parameters)


def widen(cluster_space: ClusterSpace, max_parameters: int | None = None) -> ClusterSpace:
    """The proposed space for the parent and the species of a cluster space."""
    tables = get_cluster_tables(cluster_space)
    n_fixed = int(np.sum(tables.orders < 2))
    limit = MAX_PARAMETERS if max_parameters is None else check_count(max_parameters, 'max_parameters')
    if n_fixed > limit:
        raise ValueError(
            f'The singlets of this parent alone need {n_fixed:,} parameters, and the limit is {limit:,}; restore '
            "the parent's symmetry, let fewer sites vary, or raise `max_parameters`."
        )
    neighbours = _Neighbours(tables.lattice)
    room = (max_parameters or USUAL_PARAMETERS) - n_fixed
    bonds = _Bonds(neighbours.bond_length, limit - n_fixed)

    # Counting by geometry misses the extra orbits of symmetric clusters, so icet's own count has the last word.
    estimates = {order: neighbours.estimate_parameters(order) for order in N_NEIGHBOURS}
    wide = with_cutoffs(cluster_space, _choose_cutoffs(estimates, room, bonds), proposed=True)
    cutoffs = _choose_cutoffs(_count_parameters(wide), room, bonds)
    return wide if cutoffs == list(wide.cutoffs) else with_cutoffs(cluster_space, cutoffs, proposed=True)


def orbit_diameters(tables: ClusterTables) -> Array:
    """For each orbit, the longest distance within one of its clusters, in Å."""
    diameters = []
    for terms in tables.terms:
        positions = (tables.lattice.basis[terms.clusters[..., 0]] + terms.clusters[..., 1:]) @ tables.lattice.cell
        diameters.append(np.linalg.norm(positions[:, :, None] - positions[:, None], axis=-1).max())
    return np.array(diameters)


class _Counts(NamedTuple):
    """All clusters of one order up to a cutoff, ``reach``: their diameters, and the parameters that each brings."""

    diameters: Array
    parameters: Array
    reach: float

    def total(self, cutoffs: Array | float) -> Array:
        """The number of parameters within each cutoff."""
        order = np.argsort(self.diameters)
        totals = np.concatenate([[0], np.cumsum(self.parameters[order])])
        return totals[np.searchsorted(self.diameters[order], cutoffs + CLEARANCE)]

    def longest_cutoff(self, room: float, longest: float) -> float:
        """The longest cutoff up to ``longest`` that brings at most ``room`` parameters, or zero."""
        cutoffs = _round_up(self.diameters)
        fits = (cutoffs <= min(longest, self.reach)) & (self.total(cutoffs) <= room)
        return float(cutoffs[fits].max(initial=0))


class _Bonds(NamedTuple):
    """The pairs that may go beyond the usual room: up to this length, and up to this many parameters."""

    length: float
    room: int


def _choose_cutoffs(counts: dict[int, _Counts], room: float, bonds: _Bonds) -> list[float]:
    """Give each order an equal share of the room that the lower orders have left."""
    cutoffs: list[float] = []
    for order, clusters in counts.items():
        n_orders_left = max(N_NEIGHBOURS) + 1 - order
        cutoff = clusters.longest_cutoff(room / n_orders_left, min(cutoffs, default=np.inf))
        if order == 2:
            cutoff = max(cutoff, clusters.longest_cutoff(bonds.room, bonds.length))
        if cutoff == 0:
            break
        cutoffs.append(cutoff)
        room -= float(clusters.total(cutoff))
    return cutoffs or [CUTOFF_STEP]


def _count_parameters(cluster_space: ClusterSpace) -> dict[int, _Counts]:
    tables = get_cluster_tables(cluster_space)
    diameters = orbit_diameters(tables)
    counts = {}
    for order, cutoff in enumerate(cluster_space.cutoffs, 2):
        orbits = tables.orbits[tables.orders == order]
        counts[order] = _Counts(diameters[orbits], np.ones(len(orbits)), cutoff)
    return counts


def _round_up(lengths: Array | float) -> Array:
    return np.round(np.ceil((lengths + CLEARANCE) / CUTOFF_STEP) * CUTOFF_STEP, 8)


class _Neighbours:
    """The active sites around a few active centres, on this side of any vacuum."""

    def __init__(self, lattice: Lattice) -> None:
        active = np.flatnonzero(lattice.n_species > 1)
        heights = 1 / np.linalg.norm(np.linalg.inv(lattice.cell), axis=0)
        repeats = np.ceil(LONGEST_CUTOFF / heights + np.ptp(lattice.basis, axis=0)).astype(int)
        shifts = np.array(list(product(*(range(-n, n + 1) for n in repeats))))
        is_across = shifts[:, ~lattice.periodic].any(axis=1)
        home = lattice.basis[active] @ lattice.cell
        images = home + (shifts @ lattice.cell)[:, None]
        vacuum = KDTree(images[is_across].reshape(-1, 3)).query(home)[0].min() if is_across.any() else np.inf

        self._positions = images[~is_across].reshape(-1, 3)
        self._n_functions = np.tile(lattice.n_species[active] - 1, np.count_nonzero(~is_across))
        centres = home[np.linspace(0, len(home) - 1, min(len(home), N_CENTRES)).round().astype(int)]
        # Column 0 is the centre itself. Where a particle runs out of sites, the distances are infinite.
        self._distances, self._indices = KDTree(self._positions).query(centres, max(N_NEIGHBOURS.values()) + 1)

        n_operations = len(lattice.symmetry.rotations)
        self._orbits_per_cluster = len(home) / len(centres) / n_operations
        longest = min(LONGEST_CUTOFF, vacuum) - 2 * CUTOFF_STEP
        self.bond_length = min(BOND_RATIO * float(self._distances[:, 1].max()), longest)
        affordable = _affordable_cutoffs(lattice, centres, shifts)
        affordable[2] = max(affordable[2], self.bond_length)
        self._reaches = {order: min(cutoff, longest) for order, cutoff in affordable.items()}

    def estimate_parameters(self, order: int) -> _Counts:
        """A lower estimate, which takes every cluster to have no symmetry of its own (Burnside's lemma)."""
        last_neighbour = np.median(self._distances[:, N_NEIGHBOURS[order]])
        reach = float(_round_up(min(self._reaches[order], last_neighbour)))
        diameters, parameters = [], []
        for distances, indices in zip(self._distances, self._indices):
            sites = indices[distances < reach + CLEARANCE][: 2 * N_NEIGHBOURS[order]]
            separations = cdist(self._positions[sites], self._positions[sites])
            members = [(0, *others) for others in combinations(range(1, len(sites)), order - 1)]
            clusters = np.array(members, dtype=int).reshape(-1, order)
            diameters.append(separations[clusters[:, :, None], clusters[:, None]].max(axis=(1, 2)))
            parameters.append(self._n_functions[sites][clusters].prod(axis=1))
        # Each cluster is met once from each of its sites.
        weights = np.concatenate(parameters) * self._orbits_per_cluster / order
        return _Counts(np.concatenate(diameters), weights, reach)


def _affordable_cutoffs(lattice: Lattice, centres: Array, shifts: Array) -> dict[int, float]:
    """For each order, the cutoff up to which icet builds the space quickly."""
    sites = KDTree((lattice.basis + shifts[:, None]).reshape(-1, 3) @ lattice.cell)
    cutoffs = {}
    for order, work in MOST_WORK.items():
        n_images = len(lattice.symmetry.rotations) if order == 2 else 1
        n_neighbours = int((work / n_images / len(lattice)) ** (1 / (order - 1)))
        cutoffs[order] = float(np.median(sites.query(centres, [min(n_neighbours + 1, sites.n)])[0]))
    return cutoffs
