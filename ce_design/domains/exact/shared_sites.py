"""The sets of sites T through which the clusters of a finite cell are correlated."""

from typing import NamedTuple

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled
from ce_design.compositions.region import Region
from ce_design.lattice.supercells import cell_index, cell_offset, cell_symmetry, count_cells

# Above this size, finding the sets that rotations make equal costs more than it saves.
MAX_SIZE_FOR_ROTATIONS = 32


class ClusterOverlaps(NamedTuple):
    """Every way in which a translate of a cluster covers a set T, sorted by the groups of T's sites, then by T."""

    clusters: Array
    places: Array  # where in the cluster each site of T first occurs, padded with −1
    bounds: Array  # the meetings of set k run from bounds[k] to bounds[k + 1]
    kinds: Array  # per set: the groups of its sites, padded with −1
    weights: Array  # per set: how many sets it stands for, over the squared number of cells


def find_overlaps(region: Region, hnf: Array, sites: Array, orders: Array) -> ClusterOverlaps:
    """The meetings of the clusters with these ``sites`` in a cell, for one T from each symmetry class."""
    most, size, groups = sites.shape[1], count_cells(hnf), region.group_of_site
    rows = _list_overlaps(hnf, sites, orders, groups)
    kinds = np.where(rows[:, :most] < 0, -1, groups[rows[:, :most] % len(groups)])
    order = np.lexsort([*rows[:, :most].T, *kinds.T])
    rows, kinds = rows[order], kinds[order]
    firsts = np.flatnonzero(np.diff(rows[:, :most], axis=0, prepend=-2).any(axis=1))
    sets, lengths = rows[firsts, :most], np.diff(firsts, append=len(rows))
    weights = 1 / (size * rows[firsts, 2 * most])
    weights[0] = 1
    if size <= MAX_SIZE_FOR_ROTATIONS and (size * len(groups) + 1) ** most < 2**62:
        images = np.sort(np.where(sets < 0, 0, cell_symmetry(region.lattice, hnf)[:, sets] + 1), axis=-1)
        keys = np.min(images @ (size * len(groups) + 1) ** np.arange(most), axis=0)
        _, leaders, classes = np.unique(keys, return_index=True, return_inverse=True)
        weights = np.bincount(leaders[classes], weights, len(sets))
    kept = weights > 0
    rows, bounds = rows[np.repeat(kept, lengths)], np.cumsum([0, *lengths[kept]])
    return ClusterOverlaps(rows[:, -1], rows[:, most : 2 * most], bounds, kinds[firsts[kept]], weights[kept])


@compiled
def _list_overlaps(hnf: Array, sites: Array, orders: Array, groups: Array) -> Array:
    """A row holds T, padded with −1; where in the cluster each site of T first occurs; how many translations
    leave T in place; and the cluster.
    """
    most, n_basis, n_sites = sites.shape[1], len(groups), count_cells(hnf) * len(groups)
    found = np.full((len(sites) * (1 + most * 2 ** (most - 1)), 2 * most + 2), -1, dtype=np.int64)
    subset, moved = np.zeros(most, dtype=np.int64), np.zeros((most, 2, most), dtype=np.int64)
    places, n_found = np.zeros(most, dtype=np.int64), 0
    for cluster in range(len(sites)):
        found[n_found, 2 * most], found[n_found, 2 * most + 1] = 1, cluster
        n_found += 1
        for mask in range(1, 2 ** orders[cluster]):
            size, distinct = 0, True
            for q in range(orders[cluster]):
                if mask >> q & 1:
                    for earlier in range(q):
                        distinct = distinct and sites[cluster, earlier] != sites[cluster, q]
                    subset[size], places[size] = sites[cluster, q], q
                    size += 1
            if not distinct:
                continue
            # Move each member to the home cell in turn, sort by group and site, and keep the least results.
            n_least = 0
            for anchor in range(size):
                ax, ay, az = cell_offset(hnf, subset[anchor] // n_basis)
                repeated = False
                for earlier in range(anchor):
                    repeated = repeated or subset[earlier] // n_basis == subset[anchor] // n_basis
                if repeated:
                    continue
                keys, origins = moved[n_least, 0], moved[n_least, 1]
                for k in range(size):
                    x, y, z = cell_offset(hnf, subset[k] // n_basis)
                    b = subset[k] % n_basis
                    key = groups[b] * n_sites + cell_index(hnf, x - ax, y - ay, z - az) * n_basis + b
                    place = k
                    while place > 0 and keys[place - 1] > key:
                        keys[place], origins[place] = keys[place - 1], origins[place - 1]
                        place -= 1
                    keys[place], origins[place] = key, places[k]
                difference = 0
                for k in range(size):
                    difference = difference or keys[k] - moved[0, 0, k]
                if difference < 0:
                    for k in range(size):
                        moved[0, 0, k], moved[0, 1, k] = keys[k], origins[k]
                    n_least = 0
                n_least += difference <= 0
            for least in range(n_least):
                for k in range(size):
                    found[n_found, k], found[n_found, most + k] = (moved[least, 0, k] % n_sites, moved[least, 1, k])
                found[n_found, 2 * most], found[n_found, 2 * most + 1] = n_least, cluster
                n_found += 1
    return found[:n_found]
