"""The random alloys at which τ is tabulated against composition."""

import numpy as np

from ce_design._support.arrays import Array
from ce_design.adapters.cluster_tables import ClusterTables
from ce_design.candidates.distances import DistanceFilter
from ce_design.candidates.implied_distances import infer_min_distance
from ce_design.compositions.grid import MAX_GRID, composition_grid, first_of_each_composition
from ce_design.compositions.region import free_region
from ce_design.domains.defaults import WEAK_EVIDENCE
from ce_design.domains.disorder import disorder_structures
from ce_design.domains.exact.moments import AlloyPolynomials
from ce_design.lattice.pool import StructurePool

# The mean of so many large cells stands for a random alloy that keeps minimum distances.
CELLS_PER_COMPOSITION = 8


def alloys_to_tabulate(tables: ClusterTables, pool: StructurePool) -> tuple[Array, Array]:
    """Site fractions that structures like these can have, and the cluster vector of the random alloy at each.

    If the structures keep minimum distances, so do the alloys, and they have the structures' own compositions.
    """
    region = free_region(tables.lattice)
    distances = DistanceFilter(tables.lattice, infer_min_distance(pool, WEAK_EVIDENCE))
    if not distances.is_active:
        fractions = composition_grid(pool)
        return fractions, AlloyPolynomials(tables, region).alloy_vectors(fractions)
    examples = pool.take(first_of_each_composition(pool)[:MAX_GRID])
    fractions, order = np.unique(examples.fractions(region.groups), axis=0, return_index=True)
    alloys = disorder_structures(examples.take(np.repeat(order, CELLS_PER_COMPOSITION)), distances)
    return fractions, tables.vectors(alloys).reshape(len(order), CELLS_PER_COMPOSITION, -1).mean(axis=1)
