"""The lower convex hull of energy against composition, for any number of species."""

import numpy as np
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
        distinct, self._composition = np.unique(fractions.round(FRACTION_DECIMALS), axis=0, return_inverse=True)
        self._order = np.argsort(self._composition, kind='stable')
        self._firsts = np.searchsorted(self._composition[self._order], np.arange(len(distinct)))
        # Charge balance and Σ = 1 leave fewer dimensions than species.
        coordinates, spreads, _ = np.linalg.svd(distinct - distinct.mean(axis=0), full_matrices=False)
        self._points = coordinates[:, spreads > LEAST_SPREAD]

    def heights(self, energies: Array) -> Array:
        """How far each energy lies above the lower hull."""
        heights = energies - self.floor(energies)
        return np.where(heights < ON_HULL, 0, heights)

    def floor(self, energies: Array) -> Array:
        """The lower hull at each structure's composition. Infinite energies take no part in it."""
        lowest = np.minimum.reduceat(energies[self._order], self._firsts)
        known = np.isfinite(lowest)
        points = self._points
        if points.shape[1] == 0:
            return np.full(len(energies), lowest[0])

        # Without the plane of the reference energies, qhull sees a body of even proportions.
        linear_terms = np.column_stack([points, np.ones(len(points))])
        plane = linear_terms @ np.linalg.lstsq(linear_terms[known], lowest[known])[0]
        scale = max(np.abs(lowest - plane)[known].max(), ON_HULL)
        body = np.column_stack([points, (lowest - plane) / scale])[known]
        lid = [*points[known].mean(axis=0), LID_HEIGHT]

        # Each facet is the plane slopes · point + upward · energy + offset = 0.
        facets = ConvexHull(np.vstack([body, lid]), qhull_options='QJ').equations
        lower = facets[facets[:, -2] < -LEAST_TILT]
        slopes, upward, offsets = lower[:, :-2], lower[:, -2], lower[:, -1]
        floor = np.max((points @ slopes.T + offsets) / -upward, axis=1)
        return (plane + scale * floor)[self._composition]
