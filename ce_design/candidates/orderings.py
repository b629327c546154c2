"""The compiled loops of the enumeration, which go through the orderings of one composition in one cell.

The active sites of the cell are listed group by group; a site's index in that list is its *place*. The orderings
run like the digits of a number: within a group the first place changes slowest, and so does the last group.
"""

from typing import NamedTuple

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled
from ce_design.candidates.distances import DistanceFilter
from ce_design.compositions.region import Region
from ce_design.lattice.supercells import count_cells


class Places(NamedTuple):
    """The active sites of a cell, and what each can clash with among those that change more slowly."""

    sites: Array  # the site at each place
    of_site: Array  # the place of each site; all inactive sites share one place after the last
    bounds: Array  # group g has the places bounds[g] to bounds[g + 1]
    starts: Array  # place p has the contacts starts[p] to starts[p + 1]
    partners: Array  # per contact: the place at its other end
    clashes: Array  # clashes[contact, own occupation, partner's occupation]
    can_clash: Array  # can_clash[place, occupation], which spares most checks of a vacancy or a host


def list_places(region: Region, hnf: Array, distances: DistanceFilter) -> Places:
    """The places of one supercell."""
    n_basis, size = len(region.lattice), count_cells(hnf)
    groups = region.group_sites(size)
    sites = np.concatenate(groups)
    of_site = np.full(size * n_basis, len(sites))
    of_site[sites] = np.arange(len(sites))
    # The turn at which each site gets its occupation; inactive sites have theirs from the start.
    turns = np.full(size * n_basis, -1)
    turns[np.concatenate(groups[::-1])] = np.arange(len(sites))

    contacts = distances.contacts(hnf)
    basis_sites = np.repeat(np.arange(n_basis), np.diff(contacts.starts))
    owners = n_basis * np.arange(size)[:, None] + basis_sites
    cells, pairs = np.nonzero(turns[contacts.partners] <= turns[owners])
    owner_places = of_site[owners[cells, pairs]]
    order = np.argsort(owner_places)
    clashes = contacts.clashes[pairs]
    can_clash = np.zeros((len(sites), clashes.shape[1]), dtype=bool)
    np.logical_or.at(can_clash, owner_places, clashes.any(axis=2))
    return Places(
        sites=sites,
        of_site=of_site,
        bounds=np.cumsum([0, *map(len, groups)]),
        starts=np.searchsorted(owner_places[order], np.arange(len(sites) + 1)),
        partners=of_site[contacts.partners[cells, pairs]][order],
        clashes=clashes[order],
        can_clash=can_clash,
    )


def first_orderings(region: Region, counts: Array) -> Array:
    """For each row of counts the occupations in rising order, and then a zero for the inactive sites."""
    species = np.concatenate([np.arange(len(group.symbols), dtype=np.int8) for group in region.groups])
    orderings = np.repeat(np.tile(species, len(counts)), counts.ravel()).reshape(len(counts), -1)
    return np.pad(orderings, ((0, 0), (0, 1)))


@compiled
def distinct_orderings(firsts: Array, places: Places, permutations: Array, n_translations: int) -> Array:
    """The orderings of each row of ``firsts`` that have no clash, are the least of their class, and do not repeat.

    ``permutations`` are the cell's symmetry operations on the places, starting with the pure translations.
    """
    bounds = places.bounds
    n_groups, n_places = len(bounds) - 1, bounds[-1]
    has_rule = len(places.partners) > 0
    found = np.empty((64, n_places), dtype=np.int8)
    n_found = 0
    for first in firsts:
        occupation = first.copy()
        # The slowest place that has changed since the last check for clashes, and its group.
        group = n_groups - 1
        changed = bounds[group]
        while group < n_groups:
            keep = not has_rule or not _skip_clash(occupation, places, group, changed)
            # No operation may give an earlier occupation, and no translation the same one.
            for operation in range(1, len(permutations) if keep else 0):
                difference = 0
                for place in range(n_places):
                    difference = occupation[permutations[operation, place]] - occupation[place]
                    if difference != 0:
                        break
                if difference < 0 or (difference == 0 and operation < n_translations):
                    keep = False
                    break
            if keep:
                if n_found == len(found):
                    found = np.concatenate((found, found))
                for place in range(n_places):
                    found[n_found, place] = occupation[place]
                n_found += 1
            group = 0
            while group < n_groups:
                changed = _next_ordering(occupation, bounds[group], bounds[group + 1])
                if changed >= bounds[group]:
                    break
                group += 1
    return found[:n_found]


@compiled
def chances_of_no_clash(firsts: Array, places: Places, rng: np.random.Generator) -> Array:
    """For each row of ``firsts``, an unbiased guess of the share of its orderings that have no clash.

    The places are filled in turn, each with one of the atoms left that fit there. The guess is the product of the
    shares of atoms that fitted (Knuth, Math. Comp. 29, 121, 1975).
    """
    _, _, bounds, starts, partners, clashes, _ = places
    chances = np.ones(len(firsts))
    for row in range(len(firsts)):
        occupation = firsts[row].copy()
        for group in range(len(bounds) - 2, -1, -1):
            end = bounds[group + 1]
            left = np.bincount(occupation[bounds[group] : end])
            for place in range(bounds[group], end):
                n_fitting, chosen = 0, 0
                for species in range(len(left)):
                    occupation[place] = species
                    if left[species] > 0 and not _has_clash(occupation, place, starts, partners, clashes):
                        n_fitting += left[species]
                        if rng.random() * n_fitting < left[species]:
                            chosen = species
                chances[row] *= n_fitting / (end - place)
                if n_fitting == 0:
                    break
                occupation[place] = chosen
                left[chosen] -= 1
            if chances[row] == 0:
                break
    return chances


@compiled
def _has_clash(occupation: Array, place: int, starts: Array, partners: Array, clashes: Array) -> bool:
    n_clashes = 0
    for contact in range(starts[place], starts[place + 1]):
        n_clashes += int(clashes[contact, occupation[place], occupation[partners[contact]]])
    return n_clashes > 0


@compiled
def _skip_clash(occupation: Array, places: Places, changed_group: int, changed: int) -> bool:
    """Look for a clash from the changed place on. If there is one, jump to the last ordering that shares it."""
    _, _, bounds, starts, partners, clashes, can_clash = places
    for group in range(changed_group, -1, -1):
        start = changed if group == changed_group else bounds[group]
        for place in range(start, bounds[group + 1]):
            if can_clash[place, occupation[place]] and _has_clash(occupation, place, starts, partners, clashes):
                # All faster places are in rising order, so reversing them gives their last ordering.
                _reverse(occupation, place + 1, bounds[group + 1])
                for faster in range(group):
                    _reverse(occupation, bounds[faster], bounds[faster + 1])
                return True
    return False


@compiled
def _next_ordering(values: Array, start: int, end: int) -> int:
    """Step ``values[start:end]`` to its next ordering, and return the first index that changed.

    After the last ordering, go back to the first and return an index before ``start``.
    """
    pivot = end - 2
    while pivot >= start and values[pivot] >= values[pivot + 1]:
        pivot -= 1
    if pivot >= start:
        other = end - 1
        while values[other] <= values[pivot]:
            other -= 1
        values[pivot], values[other] = values[other], values[pivot]
    for step in range((end - pivot - 1) // 2):
        values[pivot + 1 + step], values[end - 1 - step] = values[end - 1 - step], values[pivot + 1 + step]
    return pivot


@compiled
def _reverse(values: Array, start: int, end: int) -> None:
    for step in range((end - start) // 2):
        values[start + step], values[end - 1 - step] = values[end - 1 - step], values[start + step]
