"""The cluster-vector engine: count how clusters are occupied, and look up what each count adds.

Clusters come in blocks that share a table. A cluster's occupations, read as the digits of one number,
give its row in that table.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled
from ce_design._support.parallel import run_jobs
from ce_design._support.progress import progress_bar
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.supercells import locate_points

LOOKUPS_PER_JOB = 2e8
# Added to the occupation of a changing site, so that the high bits of a row sum that site's place values.
WRAPPED = 2**32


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
    """Blocks as flat arrays for the kernels. Clusters are cut into runs, each within one block."""

    points: Array  # (basis site, x, y, z) of the sites that clusters reach
    members: Array  # each cluster's points
    run_starts: Array  # the first cluster of each run
    strides: Array  # per run: the place value of each site, zero beyond the order
    first_rows: Array  # per run: where its table starts
    rows: Array  # per table row: its start in values, its first column, its width
    values: Array
    site_runs: Array  # in a local counter, the first run of each basis site
    n_columns: int


def build_counter(blocks: Sequence[Block], n_basis: int, n_columns: int, *, local: bool = False) -> Counter:
    """Flatten blocks. A local counter holds each cluster once per site, seen from that site, listed first."""
    most = max([4 if local else 1, *(block.clusters.shape[1] for block in blocks)])
    runs, rows = [], [np.zeros((0, 3), dtype=np.int64)]
    n_rows = n_values = 0
    for block in blocks:
        *shape, width = block.values.shape
        order, size = len(shape), int(np.prod(shape))
        strides = size // np.cumprod(shape)
        for anchor in range(order) if local else [0]:
            turned = np.roll(np.arange(order), -anchor)
            clusters = block.clusters[:, [*turned, *[anchor] * (most - order)]]
            padded = [*strides[turned], *[0] * (most - order)]
            if local:
                clusters = clusters - clusters[:, :1] * [0, 1, 1, 1]
                sites = clusters[:, 0, 0]
                runs += [(site, clusters[sites == site], padded, n_rows) for site in np.unique(sites)]
            else:
                runs.append((0, clusters, padded, n_rows))
        rows.append(np.column_stack(np.broadcast_arrays(n_values + width * np.arange(size), block.column, width)))
        n_rows, n_values = n_rows + size, n_values + size * width
    runs.sort(key=lambda run: run[0])
    reached = np.concatenate([np.zeros((0, most, 4), dtype=np.int64), *(run[1] for run in runs)]).reshape(-1, 4)
    _, first, members = np.unique(reached @ (1024 ** np.arange(4)), return_index=True, return_inverse=True)
    return Counter(
        points=reached[first],
        members=members.reshape(-1, most).astype(np.uint32),
        run_starts=np.cumsum([0, *(len(run[1]) for run in runs)]).astype(np.uint64),
        strides=np.array([run[2] for run in runs], dtype=np.uint64).reshape(-1, most),
        first_rows=np.array([run[3] for run in runs], dtype=np.uint64),
        rows=np.concatenate(rows).astype(np.uint64),
        values=np.concatenate([np.zeros(0), *(block.values.ravel() for block in blocks)]),
        site_runs=np.searchsorted([run[0] for run in runs], np.arange(n_basis + 1)),
        n_columns=n_columns,
    )


class Tally(NamedTuple):
    """Scratch space: a count for each table row, and the rows touched since it was last emptied."""

    counts: Array
    touched: Array
    n_touched: Array


@compiled
def new_tally(counter: Counter, most_touches: int) -> Tally:
    """An empty tally that can take ``most_touches`` marks."""
    counts = np.zeros(len(counter.rows), dtype=np.int32)
    return Tally(counts, np.zeros(most_touches + 1, dtype=np.uint32), np.zeros(1, dtype=np.int64))


@compiled
def empty_tally(counter: Counter, tally: Tally, scale: float, vector: Array) -> None:
    """Add the tallied rows, times ``scale``, to ``vector``."""
    counts, touched, rows, values = tally.counts, tally.touched, counter.rows, counter.values
    for k in range(tally.n_touched[0]):
        row = touched[k]
        if counts[row] != 0:
            amount, start, column = counts[row] * scale, rows[row, 0], rows[row, 1]
            for j in range(rows[row, 2]):
                vector[column + np.uint64(j)] += amount * values[start + np.uint64(j)]
            counts[row] = 0
    tally.n_touched[0] = 0


@compiled
def _count_structures(
    counter: Counter, n_basis: int, hnfs: Array, hnf_ids: Array, starts: Array, occupations: Array
) -> Array:
    members, strides, run_starts = counter.members, counter.strides, counter.run_starts
    vectors = np.zeros((len(hnf_ids), counter.n_columns))
    tally = new_tally(counter, len(counter.rows))
    counts, touched = tally.counts, tally.touched
    sites, around, hnf_id = np.zeros((0, 0), dtype=np.int32), np.zeros(len(counter.points), np.uint8), -1
    for index in np.argsort(hnf_ids):
        if hnf_ids[index] != hnf_id:
            hnf_id = hnf_ids[index]
            sites = locate_points(hnfs[hnf_id], counter.points, n_basis)
        n_touched = np.uint64(0)
        for cell in range(len(sites)):
            for k in range(len(around)):
                around[k] = occupations[np.uint64(starts[index] + sites[cell, k])]
            for run in range(len(strides)):
                first_row = counter.first_rows[run]
                for cluster in range(run_starts[run], run_starts[run + 1]):
                    row = first_row
                    for q in range(members.shape[1]):
                        row += around[members[cluster, q]] * strides[run, q]
                    # Written always and kept only on a first visit, which spares a branch.
                    touched[n_touched] = row
                    n_touched += np.uint64(counts[row] == 0)
                    counts[row] += 1
        tally.n_touched[0] = n_touched
        empty_tally(counter, tally, 1 / len(sites), vectors[index])
    return vectors


def count_pool(counter: Counter, pool: StructurePool, n_jobs: int | None = None) -> Array:
    """Each structure's columns, averaged over its primitive cells."""
    n_basis = len(pool.lattice)
    work = np.cumsum(pool.n_sites / n_basis * counter.members.size + 20 * counter.n_columns)
    edges = [0, *(np.flatnonzero(np.diff(work // LOOKUPS_PER_JOB)) + 1), len(pool)]
    starts = pool.starts
    jobs = [
        (
            counter,
            n_basis,
            pool.hnfs,
            pool.hnf_ids[a:b],
            starts[a : b + 1] - starts[a],
            pool.occupations[starts[a] : starts[b]],
        )
        for a, b in zip(edges, edges[1:])
    ]
    if len(jobs) == 1 and n_jobs is None:
        return _count_job(*jobs[0])
    vectors = np.empty((len(pool), counter.n_columns))
    with progress_bar('Cluster vectors', len(pool)) as bar:
        for part, first in zip(run_jobs(_count_job, jobs, n_jobs), edges):
            vectors[first : first + len(part)] = part
            bar.update(len(part))
    return vectors


def _count_job(*arguments: object) -> Array:
    # A plain function travels to workers by name, so they load the compiled kernel from their own cache.
    return _count_structures(*arguments)


@compiled
def tally_change(
    counter: Counter, sites: Array, occupation: Array, site: int, new: int, around: Array, tally: Tally, vector: Array
) -> None:
    """Give ``site`` the occupation ``new``, with a local counter, and note how the sums over clusters change.

    Tables of one column add to ``vector`` at once; wider ones wait in the tally. ``sites`` comes from
    ``locate_points``, and ``around`` is scratch space with one entry per point.
    """
    members, strides, values = counter.members, counter.strides, counter.values
    counts, touched, n_touched = tally.counts, tally.touched, np.uint64(tally.n_touched[0])
    n_basis = len(counter.site_runs) - 1
    cell, basis_site, old = site // n_basis, site % n_basis, occupation[site]
    # If negative, this wraps around, and wraps back when it is added to a row.
    change = np.uint64(new - old)
    for k in range(len(around)):
        neighbour = sites[cell, k]
        around[k] = WRAPPED + old if neighbour == site else occupation[np.uint32(neighbour)]
    for run in range(counter.site_runs[basis_site], counter.site_runs[basis_site + 1]):
        first_row = counter.first_rows[run]
        start, column, width = (counter.rows[first_row, 0], counter.rows[first_row, 1], counter.rows[first_row, 2])
        own, second, third, fourth = strides[run, 0], strides[run, 1], strides[run, 2], strides[run, 3]
        total = 0.0
        for cluster in range(counter.run_starts[run], counter.run_starts[run + 1]):
            row = own * np.uint64(old) + around[members[cluster, 1]] * second
            row += around[members[cluster, 2]] * third + around[members[cluster, 3]] * fourth
            if members.shape[1] > 4:
                for q in range(4, members.shape[1]):
                    row += around[members[cluster, q]] * strides[run, q]
            step = own
            if row >= WRAPPED:
                # A cluster that wraps onto the site is met once per visit; its highest place counts it.
                step, row = own + row // np.uint64(WRAPPED), row % np.uint64(WRAPPED)
                if step >= own + own:
                    continue
            if width == 1:
                total += values[start + row + step * change] - values[start + row]
                continue
            row += first_row
            for sign in (-1, 1):
                touched[n_touched] = row
                n_touched += np.uint64(counts[row] == 0)
                counts[row] += sign
                row += step * change
        vector[column] += total
    tally.n_touched[0] = n_touched
    occupation[site] = new
