"""The lower convex hull of energy against composition, for any number of species."""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linprog
from scipy.spatial import ConvexHull

from ce_design._support.arrays import Array
from ce_design.lattice.pool import StructurePool

# In eV per site: a height below this is rounding.
ON_HULL = 1e-7
# Fractions that agree to this many decimals are one composition.
FRACTION_DECIMALS = 9
# Compositions that spread less than this along some direction do not vary along it.
LEAST_SPREAD = 1e-6
# A facet whose unit normal points down by less than this is a wall of the body, and no part of its floor.
LEAST_TILT = 1e-5
# Scaled energies lie between −1 and 1. One point above them all keeps the body from being flat.
LID_HEIGHT = 3.0
# A linear program takes energies in this unit, in eV, so that its own tolerance lies far below ON_HULL.
PROGRAM_UNIT = 1e-3


class Mixture(NamedTuple):
    """The lowest mixture of structures at one composition."""

    shares: Array  # of each structure; they sum to one
    tangent: Array  # the common tangent plane of its phases, at each structure's composition


def overall_fractions(pool: StructurePool) -> tuple[list[str], Array]:
    """The species of the active sites, and each one's share of those sites in each structure."""
    groups = pool.lattice.active_sublattices
    species = sorted({symbol for group in groups for symbol in group.symbols})
    n_active = sum(len(group.sites) for group in groups)
    fractions = np.zeros((len(pool), len(species)))
    columns = [(group, symbol) for group in groups for symbol in group.symbols]
    for (group, symbol), on_group in zip(columns, pool.fractions(groups).T):
        fractions[:, species.index(symbol)] += on_group * len(group.sites) / n_active
    return species, fractions


class HullFinder:
    """Finds hulls for many sets of energies on one set of compositions."""

    def __init__(self, fractions: Array) -> None:
        rounded = fractions.round(FRACTION_DECIMALS)
        self._order = np.lexsort(rounded.T)
        in_order = rounded[self._order]
        is_first = np.append(True, np.any(in_order[1:] != in_order[:-1], axis=1))
        self._firsts = np.flatnonzero(is_first)
        self._composition = np.empty(len(fractions), dtype=int)
        self._composition[self._order] = np.cumsum(is_first) - 1
        distinct = fractions[self._order[self._firsts]]
        # Charge balance and Σ = 1 leave fewer dimensions than species.
        coordinates, spreads, _ = np.linalg.svd(distinct - distinct.mean(axis=0), full_matrices=False)
        self._points = coordinates[:, spreads > LEAST_SPREAD]
        self._linear_terms = np.column_stack([self._points, np.ones(len(distinct))])

    def heights(self, energies: Array) -> Array:
        """How far each energy lies above the lower hull."""
        heights = energies - self.floor(energies)
        return np.where(heights < ON_HULL, 0, heights)

    def floor(self, energies: Array) -> Array:
        """The lower hull at each structure's composition. Infinite energies take no part in it."""
        lowest = self._lowest(energies)
        known = np.isfinite(lowest)
        points = self._points
        if points.shape[1] == 0:
            return np.full(len(energies), lowest[0])

        # Without the plane of the reference energies, qhull sees a body of even proportions.
        plane = self._mean_plane(lowest)
        scale = max(np.abs(lowest - plane)[known].max(), ON_HULL)
        body = np.column_stack([points, (lowest - plane) / scale])[known]
        lid = [*points[known].mean(axis=0), LID_HEIGHT]

        # Each facet is the plane slopes · point + upward · energy + offset = 0.
        facets = ConvexHull(np.vstack([body, lid]), qhull_options='QJ').equations
        lower = facets[facets[:, -2] < -LEAST_TILT]
        slopes, upward, offsets = lower[:, :-2], lower[:, -2], lower[:, -1]
        floor = np.max((points @ slopes.T + offsets) / -upward, axis=1)
        return (plane + scale * floor)[self._composition]

    def lowest_mixture(self, energies: Array, index: int) -> Mixture:
        """What the structure ``index`` decomposes into. Infinite energies take no part."""
        lowest = self._lowest(energies)
        known = np.flatnonzero(np.isfinite(lowest))
        plane = self._mean_plane(lowest)
        terms = self._linear_terms
        costs = (lowest - plane)[known] / PROGRAM_UNIT
        solution = linprog(costs, A_eq=terms[known].T, b_eq=terms[self._composition[index]])

        shares = np.zeros(len(energies))
        for place in np.flatnonzero(solution.x > 0):
            rivals = np.flatnonzero(self._composition == known[place])
            shares[rivals[np.argmin(energies[rivals])]] = solution.x[place]
        tangent = plane + PROGRAM_UNIT * terms @ solution.eqlin.marginals
        return Mixture(shares, tangent[self._composition])

    def _lowest(self, energies: Array) -> Array:
        """The lowest energy at each distinct composition."""
        return np.minimum.reduceat(energies[self._order], self._firsts)

    def _mean_plane(self, lowest: Array) -> Array:
        known = np.isfinite(lowest)
        return self._linear_terms @ np.linalg.lstsq(self._linear_terms[known], lowest[known])[0]
