"""How a cluster vector changes when a few sites change, from the clusters around those sites alone."""

from typing import NamedTuple

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled
from ce_design.adapters.counting import UNROLLED_ORDER, Counter, add_counted_rows

# Added to the occupation of the changing site. A cluster that wraps onto that site then has a row above
# this number, whose high bits are the summed place values of its further visits.
WRAPPED = 2**32


class Tally(NamedTuple):
    """The scratch space of :func:`count_change`."""

    counts: Array  # per table row: the clusters that enter it, less those that leave
    touched: Array  # the rows whose count is not zero
    around: Array  # the occupation of each of the counter's points


@compiled
def new_tally(counter: Counter) -> Tally:
    """An empty tally for a local counter."""
    counts = np.zeros(len(counter.rows), dtype=np.int32)
    touched = np.zeros(len(counter.rows), dtype=np.uint32)
    return Tally(counts, touched, np.zeros(len(counter.points), dtype=np.uint64))


@compiled
def count_change(counter: Counter, sites: Array, occupation: Array, flips: Array, tally: Tally, change: Array) -> None:
    """Fill ``change`` with what the flips would add to the sums over all clusters of a cell.

    ``counter`` is a local one, and ``sites`` comes from ``locate_points`` for its points. Each row of ``flips``
    starts with a site, its occupation and its new occupation. ``occupation`` is left as it was.
    """
    for column in range(len(change)):
        change[column] = 0
    for k in range(len(flips)):
        _tally_flip(counter, sites, occupation, flips[k, 0], flips[k, 2], tally, change)
        occupation[flips[k, 0]] = flips[k, 2]
    for k in range(len(flips)):
        occupation[flips[k, 0]] = flips[k, 1]
    add_counted_rows(counter, tally.counts, tally.touched, 1.0, change)


@compiled
def _tally_flip(
    counter: Counter, sites: Array, occupation: Array, site: int, new: int, tally: Tally, change: Array
) -> None:
    """Move each cluster of ``site`` from its row to the one with the occupation ``new``.

    Tables of one column add to ``change`` at once. Wider ones wait in the tally, where most moves cancel.
    """
    members = counter.members
    strides = counter.strides
    values = counter.values
    counts = tally.counts
    around = tally.around
    cell, basis_site = divmod(site, len(counter.site_runs) - 1)
    old = np.uint64(occupation[site])
    # If negative, this wraps around, and wraps back when it is added to a row.
    difference = np.uint64(new) - old
    for point in range(counter.site_points[basis_site], counter.site_points[basis_site + 1]):
        neighbour = sites[cell, point]
        around[point] = np.uint64(WRAPPED) + old if neighbour == site else np.uint64(occupation[np.uint32(neighbour)])

    for run in range(counter.site_runs[basis_site], counter.site_runs[basis_site + 1]):
        first_row = counter.first_rows[run]
        start, column, width = counter.rows[first_row, 0], counter.rows[first_row, 1], counter.rows[first_row, 2]
        own, second, third, fourth = strides[run, 0], strides[run, 1], strides[run, 2], strides[run, 3]
        total = 0.0
        for cluster in range(counter.run_starts[run], counter.run_starts[run + 1]):
            row = own * old + second * around[members[cluster, 1]]
            row += third * around[members[cluster, 2]] + fourth * around[members[cluster, 3]]
            if members.shape[1] > UNROLLED_ORDER:
                for place in range(UNROLLED_ORDER, members.shape[1]):
                    row += strides[run, place] * around[members[cluster, place]]
            stride = own
            if row >= WRAPPED:
                further, row = divmod(row, np.uint64(WRAPPED))
                # The cluster is met once per visit to the site. The visit with the highest place value counts it.
                if further >= own:
                    continue
                stride += further
            new_row = row + stride * difference
            if width == 1:
                total += values[start + new_row] - values[start + row]
            else:
                counts[first_row + row] -= 1
                counts[first_row + new_row] += 1
        change[column] += total
