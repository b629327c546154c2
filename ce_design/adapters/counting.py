"""The cluster-vector engine: count how clusters are occupied, and look up what each count adds.

Clusters come in blocks that share a table. A cluster's occupations, read as the digits of one number,
give its row in that table.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled
from ce_design._support.parallel import run_jobs
from ce_design._support.progress import progress_bar
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.supercells import locate_points

# About 0.1 s of work: enough to hide the cost of a job, and little enough for a progress bar.
LOOKUPS_PER_JOB = 2e8
# Filling one column of a vector takes about as long as this many look-ups.
LOOKUPS_PER_COLUMN = 20
# The kernels unroll clusters of up to this many sites, so shorter ones are padded to it.
UNROLLED_ORDER = 4


@dataclass(frozen=True)
class Block:
    """Clusters that add to the same columns in the same way.

    Attributes
    ----------
    clusters
        (basis site, x, y, z) of each site, of shape (clusters per primitive cell, order, 4).
    values
        What one cluster adds for each occupation, of shape (M₁, …, M_order, number of columns).
    column
        The first of those columns.
    """

    clusters: Array
    values: Array
    column: int


class Counter(NamedTuple):
    """Blocks as flat arrays for the kernels. Clusters are cut into runs, each within one block.

    The indices are unsigned, which spares the kernels a check for negative ones.
    """

    points: Array  # (basis site, x, y, z) of the sites that clusters reach
    members: Array  # each cluster's points
    run_starts: Array  # the first cluster of each run
    strides: Array  # per run: the place value of each site, zero beyond the order
    first_rows: Array  # per run: where its table starts
    rows: Array  # per table row: its start in values, its first column, its width
    values: Array
    site_runs: Array  # in a local counter, the first run of each basis site
    site_points: Array  # and its first point
    n_columns: int


class _Run(NamedTuple):
    """Clusters whose sites have the same place values in the same table."""

    basis_site: int
    clusters: Array
    strides: Array
    first_row: int


def build_counter(blocks: Sequence[Block], n_basis: int, n_columns: int, *, local: bool = False) -> Counter:
    """Flatten blocks. A local counter holds each cluster once per site, seen from that site, listed first."""
    max_order = max([UNROLLED_ORDER, *(block.clusters.shape[1] for block in blocks)])
    runs: list[_Run] = []
    rows = [np.zeros((0, 3), dtype=np.int64)]
    n_rows = 0
    n_values = 0
    for block in blocks:
        runs += _local_runs(block, max_order, n_rows) if local else [_padded_run(block, 0, max_order, n_rows)]
        width = block.values.shape[-1]
        starts = np.arange(n_values, n_values + block.values.size, width)
        rows.append(np.column_stack(np.broadcast_arrays(starts, block.column, width)))
        n_rows += len(starts)
        n_values += block.values.size
    runs.sort(key=lambda run: run.basis_site)

    # Each basis site has its own stretch of points, so that a change looks only at its own surroundings.
    points = [np.zeros((0, 4), dtype=np.int64)]
    members = [np.zeros((0, max_order), dtype=np.int64)]
    n_points = np.zeros(n_basis + 1, dtype=np.uint64)
    for site, own_runs in groupby(runs, key=lambda run: run.basis_site):
        own_points, own_members = _distinct_points(np.concatenate([run.clusters for run in own_runs]))
        points.append(own_points)
        members.append(own_members + int(n_points.sum()))
        n_points[site + 1] = len(own_points)
    return Counter(
        points=np.concatenate(points),
        members=np.concatenate(members).astype(np.uint32),
        run_starts=np.cumsum([0, *(len(run.clusters) for run in runs)]).astype(np.uint64),
        strides=np.array([run.strides for run in runs], dtype=np.uint64).reshape(-1, max_order),
        first_rows=np.array([run.first_row for run in runs], dtype=np.uint64),
        rows=np.concatenate(rows).astype(np.uint64),
        values=np.concatenate([np.zeros(0), *(block.values.ravel() for block in blocks)]),
        site_runs=np.searchsorted([run.basis_site for run in runs], np.arange(n_basis + 1)),
        site_points=np.cumsum(n_points),
        n_columns=n_columns,
    )


def _padded_run(block: Block, first: int, max_order: int, first_row: int) -> _Run:
    """A block's clusters, listed from their site ``first``, which also pads them with a place value of zero."""
    shape = block.values.shape[:-1]
    strides = np.prod(shape) // np.cumprod(shape)
    listed = np.roll(np.arange(len(shape)), -first)
    padding = (0, max_order - len(shape))
    clusters = block.clusters[:, np.pad(listed, padding, constant_values=first)]
    return _Run(0, clusters, np.pad(strides[listed], padding), first_row)


def _local_runs(block: Block, max_order: int, first_row: int) -> list[_Run]:
    """A block's clusters as seen from each of their sites, moved so that this site lies in the home cell."""
    runs = []
    for first in range(block.clusters.shape[1]):
        run = _padded_run(block, first, max_order, first_row)
        run.clusters[..., 1:] -= run.clusters[:, :1, 1:].copy()
        basis_sites = run.clusters[:, 0, 0]
        for site in np.unique(basis_sites):
            runs.append(run._replace(basis_site=site, clusters=run.clusters[basis_sites == site]))
    return runs


def _distinct_points(clusters: Array) -> tuple[Array, Array]:
    """The distinct sites of some clusters, and each cluster as indices into them."""
    points = clusters.reshape(-1, 4)
    shifted = points - points.min()
    # One number per point sorts much faster than rows do.
    keys = np.ravel_multi_index(tuple(shifted.T[::-1]), shifted.max(axis=0)[::-1] + 1)
    _, firsts, members = np.unique(keys, return_index=True, return_inverse=True)
    return points[firsts], members.reshape(clusters.shape[:2])


def count_pool(counter: Counter, pool: StructurePool, n_jobs: int | None = None) -> Array:
    """Each structure's columns, averaged over its primitive cells."""
    n_cells = pool.n_sites / len(pool.lattice)
    lookups = np.cumsum(n_cells * counter.members.size + LOOKUPS_PER_COLUMN * counter.n_columns)
    edges = [0, *(np.flatnonzero(np.diff(lookups // LOOKUPS_PER_JOB)) + 1), len(pool)]
    jobs = [(counter, _slice_pool(pool, start, end)) for start, end in zip(edges, edges[1:])]
    if len(jobs) == 1 and n_jobs is None:
        return _count_job(*jobs[0])
    vectors = np.empty((len(pool), counter.n_columns))
    with progress_bar('Cluster vectors', len(pool)) as bar:
        for part, first in zip(run_jobs(_count_job, jobs, n_jobs), edges):
            vectors[first : first + len(part)] = part
            bar.update(len(part))
    return vectors


class _Structures(NamedTuple):
    """A stretch of a pool, as plain arrays."""

    n_basis: int
    hnfs: Array
    hnf_ids: Array
    starts: Array
    occupations: Array


def _slice_pool(pool: StructurePool, start: int, end: int) -> _Structures:
    starts = pool.starts[start : end + 1]
    occupations = pool.occupations[starts[0] : starts[-1]]
    return _Structures(len(pool.lattice), pool.hnfs, pool.hnf_ids[start:end], starts - starts[0], occupations)


def _count_job(counter: Counter, structures: _Structures) -> Array:
    # A plain function travels to workers by name, so they load the compiled kernel from their own cache.
    return _count_structures(counter, structures)


@compiled
def _count_structures(counter: Counter, structures: _Structures) -> Array:
    """Count the table rows of each structure's clusters, and add up those rows."""
    members = counter.members
    strides = counter.strides
    run_starts = counter.run_starts
    occupations = structures.occupations
    vectors = np.zeros((len(structures.hnf_ids), counter.n_columns))
    counts = np.zeros(len(counter.rows), dtype=np.int32)
    touched = np.zeros(len(counter.rows), dtype=np.uint32)
    around = np.zeros(len(counter.points), np.uint8)  # the occupation of each point, seen from one cell
    sites = np.zeros((0, 0), dtype=np.int32)
    hnf_id = -1
    for index in np.argsort(structures.hnf_ids):
        if structures.hnf_ids[index] != hnf_id:
            hnf_id = structures.hnf_ids[index]
            sites = locate_points(structures.hnfs[hnf_id], counter.points, structures.n_basis)
        start = structures.starts[index]
        for cell in range(len(sites)):
            for point in range(len(around)):
                around[point] = occupations[np.uint64(start + sites[cell, point])]
            for run in range(len(strides)):
                first_row = counter.first_rows[run]
                first, second, third, fourth = strides[run, 0], strides[run, 1], strides[run, 2], strides[run, 3]
                for cluster in range(run_starts[run], run_starts[run + 1]):
                    row = first * around[members[cluster, 0]] + second * around[members[cluster, 1]]
                    row += third * around[members[cluster, 2]] + fourth * around[members[cluster, 3]]
                    for place in range(UNROLLED_ORDER, members.shape[1]):
                        row += strides[run, place] * around[members[cluster, place]]
                    counts[first_row + row] += 1
        add_counted_rows(counter, counts, touched, 1 / len(sites), vectors[index])
    return vectors


@compiled
def add_counted_rows(counter: Counter, counts: Array, touched: Array, scale: float, vector: Array) -> None:
    """Add the table rows, times their counts and ``scale``, to ``vector``, and clear the counts.

    ``touched`` is scratch space, as long as ``counts``.
    """
    n_touched = np.uint64(0)
    for index in range(len(counts)):
        # Written always and kept only if the row counts, which spares a branch.
        touched[n_touched] = index
        n_touched += np.uint64(counts[index] != 0)

    rows = counter.rows
    values = counter.values
    for row in touched[:n_touched]:
        amount = counts[row] * scale
        start, column, width = rows[row, 0], rows[row, 1], rows[row, 2]
        for offset in range(width):
            vector[column + offset] += amount * values[start + offset]
        counts[row] = 0
