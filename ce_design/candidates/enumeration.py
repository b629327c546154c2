"""All distinct structures up to a size, after Hart and Forcade, Phys. Rev. B 77, 224115 (2008)."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace

import numpy as np
from icet import ClusterSpace

from ce_design._support.arrays import Array
from ce_design._support.checks import check_count
from ce_design._support.compilation import compiled
from ce_design._support.parallel import run_jobs
from ce_design._support.progress import progress_bar
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.candidates.distances import DistanceFilter, MinDistance
from ce_design.compositions.cell_compositions import CellCompositions, explain_no_fit
from ce_design.compositions.region import BySpecies, Region, describe_region
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.supercells import all_hnfs, cell_symmetry, distinct_hnfs

MAX_SIZE = 256
MAX_CANDIDATES = 5_000_000
OCCUPATIONS_PER_JOB = 2e6


def enumerate_candidates(
    cluster_space: ClusterSpace,
    max_size: int,
    *,
    ranges: BySpecies | None = None,
    charges: Mapping[str, float] | None = None,
    min_distance: MinDistance | None = None,
    max_candidates: int = MAX_CANDIDATES,
    n_jobs: int | None = None,
) -> StructurePool:
    """List every symmetrically distinct structure of up to ``max_size`` primitive cells, smallest first.

    Symmetry comes from the allowed species, and a slab repeats only in its plane.

    Parameters
    ----------
    ranges, charges
        As in :class:`UniformCompositionDomain`.
    min_distance
        The least distance in Å by pair of species, such as ``{('O', 'O'): 3.0}``.
    max_candidates
        A request whose estimated size, before ``min_distance``, is above this is refused at once.
    n_jobs
        The number of joblib workers.
    """
    lattice = get_cluster_tables(cluster_space).lattice
    region = describe_region(lattice, ranges=ranges, charges=charges)
    distances = DistanceFilter(lattice, min_distance)
    allowed = _plan(region, check_count(max_size, 'max_size'), check_count(max_candidates, 'max_candidates'))
    jobs, work = [], []
    for compositions in allowed:
        hnfs, n_occupations = (distinct_hnfs(lattice, compositions.size)[0], np.exp(compositions.log_n_occupations))
        step, counts = int(np.clip(OCCUPATIONS_PER_JOB / n_occupations, 1, 200)), compositions.to_array()
        for start in range(0, len(hnfs), step):
            jobs.append((region, compositions.size, hnfs[start : start + step], counts, distances))
            work.append(len(jobs[-1][2]) * n_occupations)
    pools = []
    with progress_bar('Enumerating', sum(work)) as bar:
        for pool, amount in zip(run_jobs(_enumerate_cells, jobs, n_jobs), work):
            pools.append(pool)
            bar.update(amount)
    if not any(pools):
        raise ValueError(f'No structure up to max_size={max_size} keeps {min_distance=}; lower it, or raise max_size.')
    settings = {'max_size': max_size, 'ranges': ranges, 'charges': charges, 'min_distance': min_distance}
    if max_candidates > MAX_CANDIDATES:
        settings['max_candidates'] = max_candidates
    return replace(StructurePool.join(pools), lattice=lattice, settings=deepcopy(settings))


def _plan(region: Region, max_size: int, limit: int) -> list[CellCompositions]:
    """The compositions of each size that has any, unless there would be too many structures."""
    lattice, allowed, estimate = region.lattice, [], 0.0
    largest = min(max_size, MAX_SIZE) if lattice.periodic.any() else 1
    for size in range(1, largest + 1):
        compositions = CellCompositions(region, size)
        # A single occupation repeats that of the primitive cell.
        if compositions.is_empty or (size > 1 and compositions.log_n_occupations < 1e-9):
            continue
        allowed.append(compositions)
        n_equivalents = size * len(lattice.symmetry.rotations)
        estimate += len(all_hnfs(lattice, size)) * np.exp(min(compositions.log_n_occupations, 600)) / n_equivalents
        if estimate > 1e6 * limit:
            break
    if estimate > limit:
        raise ValueError(
            f'max_size={max_size} gives {"over" if size < max_size else "about"} {estimate:.1e} structures, above '
            f'the limit of {limit:,}. Lower max_size, narrow the ranges, draw a pool with sample_candidates, or '
            'design the occupations with TrainingSetDesigner.generate.'
        )
    if max_size > MAX_SIZE and lattice.periodic.any():
        raise ValueError(f'max_size is {max_size}; give at most {MAX_SIZE}, or use TrainingSetDesigner.generate.')
    if not allowed:
        raise ValueError(explain_no_fit(region, largest, f'any cell up to max_size={max_size}'))
    return allowed


def _enumerate_cells(region: Region, size: int, hnfs: Array, counts: Array, distances: DistanceFilter) -> StructurePool:
    lattice, groups = region.lattice, region.group_sites(size)
    active, bounds = np.concatenate(groups), np.cumsum([0, *map(len, groups)])
    species = np.concatenate([np.arange(len(group.symbols), dtype=np.int8) for group in region.groups])
    firsts = np.repeat(np.tile(species, len(counts)), counts.ravel()).reshape(len(counts), -1)
    places = np.zeros(size * len(lattice), dtype=np.uint16)
    places[active] = np.arange(len(active))
    blocks = []
    for hnf in hnfs:
        permutations = np.ascontiguousarray(places[cell_symmetry(lattice, hnf)[:, active]])
        found = _least_occupations(firsts, bounds, permutations, size)
        occupations = np.zeros((len(found), len(places)), dtype=np.int8)
        occupations[:, active] = found
        blocks.append((hnf, occupations))
    return distances.apply(StructurePool.from_blocks(lattice, blocks))


@compiled
def _next_permutation(values: Array, start: int, end: int) -> bool:
    """Step ``values[start:end]`` to its next ordering; after the last, go back to the first and say no."""
    pivot = end - 2
    while pivot >= start and values[pivot] >= values[pivot + 1]:
        pivot -= 1
    if pivot >= start:
        other = end - 1
        while values[other] <= values[pivot]:
            other -= 1
        values[pivot], values[other] = values[other], values[pivot]
    for k in range((end - pivot - 1) // 2):
        values[pivot + 1 + k], values[end - 1 - k] = values[end - 1 - k], values[pivot + 1 + k]
    return pivot >= start


@compiled
def _least_occupations(firsts: Array, bounds: Array, permutations: Array, n_translations: int) -> Array:
    """Go through all orderings of each row of ``firsts``. Keep the least of each class, unless it repeats."""
    n_sites = firsts.shape[1]
    found, n_found = np.empty((64, n_sites), dtype=np.int8), 0
    for first in firsts:
        occupation, more = first.copy(), True
        while more:
            keep = True
            for g in range(1, len(permutations)):
                difference = 0
                for site in range(n_sites):
                    difference = occupation[permutations[g, site]] - occupation[site]
                    if difference != 0:
                        break
                if difference < 0 or (difference == 0 and g < n_translations):
                    keep = False
                    break
            if keep:
                if n_found == len(found):
                    found = np.concatenate((found, found))
                for site in range(n_sites):
                    found[n_found, site] = occupation[site]
                n_found += 1
            more = False
            for group in range(len(bounds) - 1):
                more = more or _next_permutation(occupation, bounds[group], bounds[group + 1])
    return found[:n_found]
