"""The sets of sites T through which the clusters of a finite cell are correlated."""

from typing import NamedTuple

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled
from ce_design.compositions.region import Region
from ce_design.domains.exact.integer_rows import distinct_rows
from ce_design.lattice.supercells import cell_index, cell_offset, cell_symmetry, count_cells

# Above this size, finding the sets that rotations make equal costs more than it saves.
MAX_SIZE_FOR_ROTATIONS = 32
# The bases of a key's digits: far above any cluster's order and any cell's sites, and quick to divide by.
MAX_PLACES = 2**6
MAX_SITE_INDEX = 2**30


class ClusterOverlaps(NamedTuple):
    """Every way in which a translate of a cluster covers a set T, for one T from each symmetry class."""

    clusters: Array  # per overlap
    places: Array  # per overlap: where in the cluster each site of T first occurs, padded with −1
    sets: Array  # per overlap: the index of T
    kinds: Array  # per set: the groups of its sites, padded with −1
    weights: Array  # per set: how many sets it stands for, over the squared number of cells


class _Found(NamedTuple):
    """Overlaps, each with its T moved to the translate that sorts first."""

    clusters: Array
    places: Array
    sites: Array  # those of T, sorted by group and index, and padded with −1
    n_translations: Array  # how many translations leave T in place


@compiled
def wrap_clusters(hnf: Array, clusters: Array, n_basis: int) -> tuple[Array, Array]:
    """The cell's site at each place of each cluster, and the first place of that cluster with the same site."""
    sites = np.zeros(clusters.shape[:2], dtype=np.int64)
    first_places = np.zeros(clusters.shape[:2], dtype=np.int8)
    for index in range(len(clusters)):
        for place in range(clusters.shape[1]):
            cell = cell_index(hnf, clusters[index, place, 1], clusters[index, place, 2], clusters[index, place, 3])
            sites[index, place] = cell * n_basis + clusters[index, place, 0]
            while sites[index, first_places[index, place]] != sites[index, place]:
                first_places[index, place] += 1
    return sites, first_places


def find_overlaps(region: Region, hnf: Array, sites: Array, first_places: Array) -> ClusterOverlaps:
    """The overlaps of clusters that lie in a cell as :func:`wrap_clusters` says."""
    size = count_cells(hnf)
    groups = region.group_of_site
    found = _list_overlaps(hnf, sites, first_places, groups)
    firsts, set_of_overlap = distinct_rows(*found.sites.T)
    sets = found.sites[firsts]
    is_empty_set = sets[:, 0] < 0
    weights = np.where(is_empty_set, 1.0, 1 / (size * found.n_translations[firsts]))
    if size <= MAX_SIZE_FOR_ROTATIONS:
        weights = _merge_rotations(sets, weights, cell_symmetry(region.lattice, hnf))

    is_kept = weights > 0
    overlaps = np.flatnonzero(is_kept[set_of_overlap])
    new_indices = np.cumsum(is_kept) - 1
    kinds = np.where(sets < 0, -1, groups[sets % len(groups)])
    return ClusterOverlaps(
        clusters=found.clusters[overlaps],
        places=found.places[overlaps],
        sets=new_indices[set_of_overlap[overlaps]],
        kinds=kinds[is_kept],
        weights=weights[is_kept],
    )


def _merge_rotations(sets: Array, weights: Array, permutations: Array) -> Array:
    """Give the first of the sets that the cell's symmetry relates all of their weight."""
    # A sum of random numbers, one per site, tells sets apart in any order. A last zero serves the padding.
    words = np.random.default_rng(0).integers(2**63, size=(int(permutations.shape[1]),))
    moved_words = np.column_stack([words[permutations], np.zeros(len(permutations), dtype=np.int64)])
    images = np.zeros((len(permutations), len(sets)), dtype=np.int64)
    for sites in sets.T:
        images += moved_words[:, sites]
    _, leaders, classes = np.unique(images.min(axis=0), return_index=True, return_inverse=True)
    return np.bincount(leaders[classes], weights, len(sets))


@compiled
def _list_overlaps(hnf: Array, sites: Array, first_places: Array, groups: Array) -> _Found:
    """Go through every subset of the distinct sites of every cluster."""
    max_order = sites.shape[1]
    # A subset is listed at most once for each of its sites, and the empty one once.
    capacity = len(sites) * (1 + max_order * 2 ** (max_order - 1))
    clusters = np.empty(capacity, dtype=np.int32)
    places = np.full((capacity, max_order), -1, dtype=np.int8)
    set_sites = np.full((capacity, max_order), -1, dtype=np.int32)
    n_translations = np.ones(capacity, dtype=np.int32)
    keys = np.zeros((max_order, max_order), dtype=np.int64)
    subset = np.zeros(max_order, dtype=np.int64)
    translates = np.zeros((max_order, max_order), dtype=np.int64)
    n_found = 0
    for cluster in range(len(sites)):
        clusters[n_found] = cluster
        n_found += 1
        _key_sites(hnf, sites, cluster, groups, keys)
        for mask in range(1, 2**max_order):
            size = _pick_subset(first_places, cluster, mask, subset)
            n_least = _least_translates(keys, subset, size, translates)
            for translate in range(n_least):
                clusters[n_found] = cluster
                n_translations[n_found] = n_least
                for k in range(size):
                    key, place = divmod(translates[translate, k], MAX_PLACES)
                    set_sites[n_found, k] = key % MAX_SITE_INDEX
                    places[n_found, k] = place
                n_found += 1
    return _Found(clusters[:n_found], places[:n_found], set_sites[:n_found], n_translations[:n_found])


@compiled
def _key_sites(hnf: Array, sites: Array, cluster: int, groups: Array, keys: Array) -> None:
    """Move each place of a cluster to the home cell in turn; ``keys[anchor, place]`` is where another then lies.

    A key holds the site's group, its index and its place as the digits of one number, and so sorts by them.
    """
    n_basis = len(groups)
    for anchor in range(len(keys)):
        anchor_x, anchor_y, anchor_z = cell_offset(hnf, sites[cluster, anchor] // n_basis)
        for place in range(len(keys)):
            cell, basis_site = divmod(sites[cluster, place], n_basis)
            x, y, z = cell_offset(hnf, cell)
            site = cell_index(hnf, x - anchor_x, y - anchor_y, z - anchor_z) * n_basis + basis_site
            keys[anchor, place] = (groups[basis_site] * MAX_SITE_INDEX + site) * MAX_PLACES + place


@compiled
def _pick_subset(first_places: Array, cluster: int, mask: int, subset: Array) -> int:
    """List the places whose bits are set in ``mask``. Returns how many, or 0 if one repeats an earlier site."""
    size = 0
    for place in range(len(subset)):
        if mask >> place & 1:
            if first_places[cluster, place] != place:
                return 0
            subset[size] = place
            size += 1
    return size


@compiled
def _least_translates(keys: Array, subset: Array, size: int, translates: Array) -> int:
    """Write the sorted keys of those translates of a subset that sort first. Returns how many there are."""
    n_least = 0
    for index in range(size):
        anchor = subset[index]
        # Two sites of one primitive cell give the same translate.
        is_repeat = False
        for earlier in range(index):
            is_repeat |= keys[anchor, anchor] == keys[subset[earlier], anchor]
        if is_repeat:
            continue
        for k in range(size):  # an insertion sort
            key = keys[anchor, subset[k]]
            slot = k
            while slot > 0 and translates[n_least, slot - 1] > key:
                translates[n_least, slot] = translates[n_least, slot - 1]
                slot -= 1
            translates[n_least, slot] = key
        difference = 0
        for k in range(size):
            if difference == 0:
                difference = translates[n_least, k] // MAX_PLACES - translates[0, k] // MAX_PLACES
        if difference < 0:
            for k in range(size):
                translates[0, k] = translates[n_least, k]
            n_least = 1
        elif difference == 0:
            n_least += 1
    return n_least
