"""Random occupations that keep minimum distances.

Such a rule ties the sites together, so no closed formula gives their average. The domains average over a sample
instead, which a fixed seed makes the same every time.
"""

from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

import numpy as np
from ase.geometry import minkowski_reduce

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled
from ce_design.adapters.cluster_tables import ClusterTables
from ce_design.candidates.distances import Contacts, DistanceFilter
from ce_design.compositions.cell_compositions import CellCompositions
from ce_design.compositions.region import Region, free_region
from ce_design.domains.base import Population
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.supercells import count_cells, hermite_normal_form, locate_points

# A cell of so many active sites stands for the infinite crystal.
LARGE_CELL_SITES = 100
# A sample has twice as many structures as there are parameters, within these limits.
FEWEST_DRAWS = 600
MOST_DRAWS = 2000
# Each cell gets enough draws to find most of its few compositions.
FEWEST_DRAWS_PER_CELL = 40
# Swaps tried per site: at most so many to part the atoms that clash, and then so many to forget the start.
REPAIR_SWEEPS = 30
MIXING_SWEEPS = 15
# A composition that is too crowded is thinned so often, each time by half on average, before it is given up.
N_THINNINGS = 8
# In thinning, the counts of the species that can clash matter so much more than the others.
CLASHING_IMPORTANCE = 1e3


class NoAllowedStructure(ValueError):
    """No occupation was found that keeps the minimum distances."""


class Cells(NamedTuple):
    """Cells of one size, each with its share among them."""

    compositions: CellCompositions
    hnfs: Array
    shares: Array


def sample_allowed(tables: ClusterTables, sizes: Sequence[Cells], distances: DistanceFilter) -> Population:
    """Random occupations that keep the distances.

    Each size for which any is found is equally likely; in a size, each such cell by its share; and in a cell,
    each composition that was found.
    """
    rng = np.random.default_rng(0)
    blocks = []
    shares = []
    for cells in sizes:
        shares_in_size = []
        for hnf, share in zip(cells.hnfs, cells.shares):
            n_draws = max(int(share * count_draws(tables) / len(sizes)), FEWEST_DRAWS_PER_CELL)
            counts, occupations = _draw_allowed(cells.compositions, hnf, distances, n_draws, rng)
            if len(counts):
                _, kinds, n_alike = np.unique(counts, axis=0, return_inverse=True, return_counts=True)
                blocks.append((hnf, occupations))
                shares_in_size.append(share / len(n_alike) / n_alike[kinds.ravel()])
        if shares_in_size:
            joined = np.concatenate(shares_in_size)
            shares.append(joined / joined.sum())
    if not blocks:
        raise NoAllowedStructure(
            f'No occupation was found that keeps {distances.description} at the allowed compositions; '
            'lower `min_distance`, widen `ranges`, or use other cells.'
        )
    return Population(StructurePool.from_blocks(tables.lattice, blocks), np.concatenate(shares) / len(shares))


def disorder_structures(pool: StructurePool, distances: DistanceFilter) -> StructurePool:
    """Each allowed structure repeated to a large cell, and then mixed by swaps that keep the distances.

    The composition stays as it is. A packing so dense that no atom can move stays ordered.
    """
    lattice = pool.lattice
    region = free_region(lattice)
    rng = np.random.default_rng(0)
    large_hnfs = {hnf_id: enlarge_cell(lattice, pool.hnfs[hnf_id]) for hnf_id in np.unique(pool.hnf_ids)}
    blocks = []
    for index, hnf_id in enumerate(pool.hnf_ids):
        large = large_hnfs[hnf_id]
        # Every site of the large cell as (x, y, z, basis site), turned into (basis site, x, y, z).
        points = np.indices([*np.diag(large), len(lattice)]).reshape(4, -1).T[:, [3, 0, 1, 2]]
        sites = locate_points(pool.hnfs[hnf_id], np.ascontiguousarray(points), len(lattice))[0]
        occupations = pool.occupation(index)[None, sites]
        _mix(region, large, distances, occupations, rng)
        blocks.append((large, occupations))
    return StructurePool.from_blocks(lattice, blocks)


def enlarge_cell(lattice: Lattice, hnf: Array, n_active: int = LARGE_CELL_SITES) -> Array:
    """Repeat a cell, always along its shortest edge, until it has so many active sites."""
    if not lattice.periodic.any():
        return hnf
    reduced, operation = minkowski_reduce(hnf @ lattice.cell, pbc=lattice.periodic)
    lengths = np.where(lattice.periodic, np.linalg.norm(reduced, axis=1), np.inf)
    repeats = np.ones(3, dtype=np.int64)
    while repeats.prod() * count_cells(hnf) * np.count_nonzero(lattice.n_species > 1) < n_active:
        repeats[np.argmin(repeats * lengths)] += 1
    return hermite_normal_form(repeats[:, None] * (operation.astype(np.int64) @ hnf))


def count_draws(tables: ClusterTables) -> int:
    """The size of a sample for this cluster space."""
    return int(np.clip(2 * len(tables), FEWEST_DRAWS, MOST_DRAWS))


def _draw_allowed(
    compositions: CellCompositions, hnf: Array, distances: DistanceFilter, n_draws: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Up to ``n_draws`` rows of counts, and an allowed occupation for each.

    A strict rule leaves a small corner of the compositions. So a draw that fails is not dropped, but moved to a
    random point on the way to that corner, as in slice sampling (Neal, Ann. Stat. 31, 705, 2003).
    """
    region = compositions.region
    can_clash = np.array([
        any(distances.can_clash(site, occupation) for site in group.sites)
        for group in region.groups
        for occupation in range(len(group.symbols))
    ])  # fmt: skip
    importance = np.where(can_clash, CLASHING_IMPORTANCE, 1.0)

    @cache
    def nearest(*wanted: float) -> Array:
        return compositions.nearest(np.array(wanted), importance)

    counts = compositions.sample(n_draws, rng)
    occupations = compositions.occupy(counts, rng)
    failed = np.flatnonzero(~_mix(region, hnf, distances, occupations, rng))
    for _ in range(N_THINNINGS):
        if not len(failed):
            break
        # Rounding down keeps a draw from returning to the counts that have just failed.
        thinned = np.floor(counts[failed] * rng.random((len(failed), 1)))
        counts[failed] = [nearest(*wanted) for wanted in np.where(can_clash, thinned, counts[failed]).tolist()]
        trials = compositions.occupy(counts[failed], rng)
        is_allowed = _mix(region, hnf, distances, trials, rng)
        occupations[failed] = trials
        failed = failed[~is_allowed]
    return np.delete(counts, failed, axis=0), np.delete(occupations, failed, axis=0)


def _mix(region: Region, hnf: Array, distances: DistanceFilter, occupations: Array, rng: np.random.Generator) -> Array:
    """Swap atoms within their groups, in place. Returns for each row whether it now keeps the distances."""
    groups = region.group_sites(count_cells(hnf))
    bounds = np.cumsum([0, *map(len, groups)])
    spans = np.repeat(np.column_stack([bounds[:-1], bounds[1:]]), np.diff(bounds), axis=0)
    return _mix_rows(distances.contacts(hnf), np.concatenate(groups), spans, occupations, rng)


@compiled
def _mix_rows(contacts: Contacts, sites: Array, spans: Array, occupations: Array, rng: np.random.Generator) -> Array:
    """``sites[k]`` swaps with those from ``spans[k, 0]`` to ``spans[k, 1]``, unless that adds a clash."""
    is_allowed = np.zeros(len(occupations), dtype=np.bool_)
    for row in range(len(occupations)):
        occupation = occupations[row]
        n_clashes = 0
        for site in range(len(occupation)):
            n_clashes += _count_clashes(contacts, occupation, site, 1)
        for _ in range(REPAIR_SWEEPS):
            if n_clashes > 0:
                n_clashes += _sweep(contacts, sites, spans, occupation, rng)
        if n_clashes == 0:
            is_allowed[row] = True
            for _ in range(MIXING_SWEEPS):
                _sweep(contacts, sites, spans, occupation, rng)
    return is_allowed


@compiled
def _sweep(contacts: Contacts, sites: Array, spans: Array, occupation: Array, rng: np.random.Generator) -> int:
    """Try as many swaps as there are sites, and return the change in the clashes, each counted from both ends."""
    total = 0
    for _ in range(len(sites)):
        index = int(rng.random() * len(sites))
        start, end = spans[index, 0], spans[index, 1]
        site, other = sites[index], sites[start + int(rng.random() * (end - start))]
        own, theirs = occupation[site], occupation[other]
        if own == theirs:
            continue
        change = _replace(contacts, occupation, site, theirs) + _replace(contacts, occupation, other, own)
        if change > 0:
            occupation[site], occupation[other] = own, theirs
        else:
            total += change
    return total


@compiled
def _replace(contacts: Contacts, occupation: Array, site: int, new: int) -> int:
    """Give a site a new occupation, and return the change in the clashes, each counted from both ends."""
    before = _count_clashes(contacts, occupation, site, 2)
    occupation[site] = new
    return _count_clashes(contacts, occupation, site, 2) - before


@compiled
def _count_clashes(contacts: Contacts, occupation: Array, site: int, weight: int) -> int:
    """A site's clashes: ``weight`` for each with another site, and one for each with an image of itself."""
    cell, basis_site = divmod(site, len(contacts.starts) - 1)
    total = 0
    for pair in range(contacts.starts[basis_site], contacts.starts[basis_site + 1]):
        partner = contacts.partners[cell, pair]
        if contacts.clashes[pair, occupation[site], occupation[partner]]:
            total += 1 if partner == site else weight
    return total
