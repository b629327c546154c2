"""All distinct structures up to a size, after Hart and Forcade, Phys. Rev. B 77, 224115 (2008)."""

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from icet import ClusterSpace

from ce_design._support.arrays import Array
from ce_design._support.checks import check_count
from ce_design._support.parallel import run_jobs
from ce_design._support.progress import progress_bar
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.candidates.distances import DistanceFilter, MinDistance
from ce_design.candidates.orderings import chances_of_no_clash, distinct_orderings, first_orderings, list_places
from ce_design.compositions.cell_compositions import CellCompositions, explain_no_fit
from ce_design.compositions.region import BySpecies, Region, describe_region
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.supercells import all_hnfs, cell_symmetry, count_cells, distinct_hnfs

# In primitive cells. Beyond this, listing the cells alone takes too long, however few their occupations.
MAX_SIZE = 256
# The cluster vectors of so many candidates take 4 GB for every hundred parameters.
MAX_CANDIDATES = 5_000_000
# A job should take a fraction of a second, so that workers stay evenly busy and the progress bar moves.
OCCUPATIONS_PER_JOB = 2e6
CELLS_PER_JOB = 200
# The estimate of a hopeless request stops at this multiple of the limit.
HOPELESS_FACTOR = 1e6
# The exponential of anything larger could overflow when it is multiplied.
LARGEST_LOGARITHM = 600
# The effect of minimum distances is estimated in so many cells of each size, with so many trials in each.
N_PROBED_CELLS = 16
N_PROBES = 200


class _Size(NamedTuple):
    """The allowed compositions of one size, and about how many allowed occupations each of its cells has."""

    compositions: CellCompositions
    n_occupations: float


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
    """List every symmetrically distinct structure up to a size, smallest first.

    Symmetry comes from the allowed species, and a slab repeats only in its plane. The filters prune the search as
    it goes, so they put larger sizes within reach.

    Parameters
    ----------
    cluster_space
        The cluster space, which gives the lattice and its species.
    max_size
        The largest cell, in primitive cells; at most 256.
    ranges
        ``(low, high)`` site fractions by species, flat or nested by sublattice or site class.
    charges
        The charge of each species in units of e; only neutral structures are listed. Labels with a valence
        bring their own charge, and ``{}`` allows charged structures.
    min_distance
        The least distance in Å by pair of species, such as ``{('O', 'O'): 3.0}``, periodic images included.
    max_candidates
        A request whose estimated number of structures is above this is refused at once.
    n_jobs
        The number of joblib workers.

    Returns
    -------
    StructurePool
        The structures, as a sequence of Atoms with vacancies as X.

    Examples
    --------
    >>> from ase.build import bulk
    >>> from icet import ClusterSpace
    >>> import ce_design as cd
    >>> cs = ClusterSpace(bulk('Ag', a=4.0), [5.0], ['Ag', 'Pd'])
    >>> cd.enumerate_candidates(cs, 4)
    <StructurePool: 29 structures of 1 to 4 sites>
    >>> [str(atoms.symbols.formula.format('hill')) for atoms in cd.enumerate_candidates(cs, 4, min_distance={'Pd': 3})]
    ['Ag', 'Ag3Pd', 'Ag3Pd']
    """
    lattice = get_cluster_tables(cluster_space).lattice
    region = describe_region(lattice, ranges=ranges, charges=charges)
    distances = DistanceFilter(lattice, min_distance)
    sizes = _plan(region, distances, check_count(max_size, 'max_size'), check_count(max_candidates, 'max_candidates'))
    pool = _enumerate_sizes(region, distances, sizes, n_jobs)
    if not len(pool):
        raise ValueError(
            f'No structure of up to {max_size} primitive cells keeps {distances.description}; '
            'lower `min_distance`, or raise `max_size`.'
        )
    settings = {'max_size': max_size, 'ranges': ranges, 'charges': charges, 'min_distance': min_distance}
    if max_candidates > MAX_CANDIDATES:
        settings['max_candidates'] = max_candidates
    return replace(pool, lattice=lattice, settings=deepcopy(settings), min_distance=dict(min_distance or {}))


def _plan(region: Region, distances: DistanceFilter, max_size: int, limit: int) -> list[_Size]:
    """The sizes that hold an allowed composition, unless they would give too many structures."""
    lattice = region.lattice
    largest = min(max_size, MAX_SIZE) if lattice.periodic.any() else 1
    sizes = []
    estimate = 0.0
    for size in range(1, largest + 1):
        compositions = CellCompositions(region, size)
        if compositions.is_empty:
            continue
        n_occupations = np.exp(min(compositions.log_n_occupations, LARGEST_LOGARITHM))
        if size > 1 and round(n_occupations) == 1:
            # The only occupation repeats that of the primitive cell.
            continue
        hnfs = all_hnfs(lattice, size)
        if distances.is_active:
            n_occupations = _estimate_allowed(compositions, hnfs, distances)
        sizes.append(_Size(compositions, n_occupations))
        estimate += len(hnfs) * n_occupations / (size * len(lattice.symmetry.rotations))
        if estimate > HOPELESS_FACTOR * limit:
            break
    if estimate > limit:
        raise ValueError(
            f'`max_size` is {max_size}, which gives {"over" if size < max_size else "about"} {estimate:.1e} '
            f'structures, above the limit of {limit:,}. Lower it, narrow the ranges, draw a pool with '
            'sample_candidates, or design the occupations with TrainingSetDesigner.generate.'
        )
    if max_size > MAX_SIZE and lattice.periodic.any():
        raise ValueError(f'`max_size` is {max_size}; give at most {MAX_SIZE}, or use TrainingSetDesigner.generate.')
    if not sizes:
        raise ValueError(explain_no_fit(region, largest, f'any cell of up to {max_size} primitive cells'))
    return sizes


def _estimate_allowed(compositions: CellCompositions, hnfs: Array, distances: DistanceFilter) -> float:
    """The mean number of occupations per cell that keep the minimum distances, by importance sampling."""
    region = compositions.region
    rng = np.random.default_rng(0)
    estimates = []
    for hnf in rng.choice(hnfs, N_PROBED_CELLS):
        # A weak rule leaves mostly the compositions that have many occupations, and a strict rule the others.
        halves = [compositions.sample(N_PROBES // 2, rng, by_occupation=choice) for choice in (True, False)]
        counts = np.vstack(halves)
        log_orderings = compositions.log_n_orderings(counts)
        log_chances = np.logaddexp(log_orderings - compositions.log_n_occupations, -compositions.log_n_compositions)
        weights = 2 * np.exp(np.minimum(log_orderings - log_chances, LARGEST_LOGARITHM))
        shares = chances_of_no_clash(first_orderings(region, counts), list_places(region, hnf, distances), rng)
        estimates.append(np.mean(weights * shares))
    # Each composition is tried, also where none of its orderings is allowed.
    return float(max(np.mean(estimates), np.exp(compositions.log_n_compositions)))


def _enumerate_sizes(
    region: Region, distances: DistanceFilter, sizes: list[_Size], n_jobs: int | None
) -> StructurePool:
    jobs = []
    amounts = []
    for compositions, n_occupations in sizes:
        hnfs, _ = distinct_hnfs(region.lattice, compositions.size)
        counts = compositions.to_array()
        n_cells = int(np.clip(OCCUPATIONS_PER_JOB / n_occupations, 1, CELLS_PER_JOB))
        for start in range(0, len(hnfs), n_cells):
            cells = hnfs[start : start + n_cells]
            jobs.append((region, distances, cells, counts))
            amounts.append(len(cells) * n_occupations)
    pools = []
    with progress_bar('Enumerating', sum(amounts)) as bar:
        for pool, amount in zip(run_jobs(_enumerate_cells, jobs, n_jobs), amounts):
            pools.append(pool)
            bar.update(amount)
    return StructurePool.join(pools)


def _enumerate_cells(region: Region, distances: DistanceFilter, hnfs: Array, counts: Array) -> StructurePool:
    """The distinct structures with these compositions, in cells of one size."""
    firsts = first_orderings(region, counts)
    places = list_places(region, hnfs[0], distances)
    blocks = []
    for hnf in hnfs:
        if distances.is_active:
            places = list_places(region, hnf, distances)
        moved_sites = cell_symmetry(region.lattice, hnf)[:, places.sites]
        permutations = np.ascontiguousarray(places.of_site.astype(np.uint16)[moved_sites])
        found = distinct_orderings(firsts, places, permutations, count_cells(hnf))
        occupations = np.zeros((len(found), len(places.of_site)), dtype=np.int8)
        occupations[:, places.sites] = found
        blocks.append((hnf, occupations))
    return StructurePool.from_blocks(region.lattice, blocks)
