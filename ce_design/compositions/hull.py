"""The lower convex hull of energy against composition, for any number of species."""

import numpy as np
from scipy.spatial import ConvexHull

from ce_design._support.arrays import Array
from ce_design.lattice.pool import StructurePool

# In eV per site: a height below this is rounding.
ON_HULL = 1e-7


def overall_fractions(pool: StructurePool) -> tuple[list[str], Array]:
    """The species of the active sites, and each one's share of those sites in each structure."""
    lattice = pool.lattice
    groups = lattice.active_sublattices
    species = sorted({symbol for group in groups for symbol in group.symbols})
    shares = [
        [len(group.sites) * (symbol == other) for other in species] for group in groups for symbol in group.symbols
    ]
    return species, pool.fractions(groups) @ np.array(shares) / np.sum(lattice.n_species > 1)


class HullFinder:
    """Finds hulls for many sets of energies on one set of compositions."""

    def __init__(self, fractions: Array) -> None:
        distinct, self._composition = np.unique(fractions.round(9), axis=0, return_inverse=True)
        self._order = np.argsort(self._composition, kind='stable')
        self._firsts = np.searchsorted(self._composition[self._order], np.arange(len(distinct)))
        # Charge balance and Σ = 1 leave fewer dimensions than species.
        axes, lengths, _ = np.linalg.svd(distinct - distinct.mean(axis=0), full_matrices=False)
        self._points = axes[:, lengths > 1e-6]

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
        design = np.column_stack([points, np.ones(len(points))])
        plane = design @ np.linalg.lstsq(design[known], lowest[known])[0]
        scale = max(np.abs(lowest - plane)[known].max(), ON_HULL)
        body = np.column_stack([points, (lowest - plane) / scale])[known]
        lid = [*points[known].mean(axis=0), 3.0]
        facets = ConvexHull(np.vstack([body, lid]), qhull_options='QJ').equations
        facets = facets[facets[:, -2] < -1e-5]
        floor = np.max((points @ facets[:, :-2].T + facets[:, -1]) / -facets[:, -2], axis=1)
        return (plane + scale * floor)[self._composition]
