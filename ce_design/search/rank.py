"""Give a design the rank of its pool, so that a plain least-squares fit works despite the prior."""

import numpy as np

from ce_design.runtime import Array
from ce_design.search.chains import Landscape
from ce_design.search.kernel import swap_gain
from ce_design.search.tau import Information
from ce_design.search.updates import Posterior


def raise_rank(landscape: Landscape, members: Array, data_rows: Array) -> Array:
    """Swap in rows that measure new directions, at the least loss in τ, then polish at that rank.

    ``data_rows`` are the fixed rows, in the frame. A design too small for the full rank is left alone.
    """
    rows, limits = landscape.rows, landscape.limits
    current = Information(data_rows, rows[members])
    if current.rank == rows.shape[1]:
        return members
    full_rank = Information(data_rows, rows).rank
    if current.rank == full_rank or Information(data_rows).rank + len(members) < full_rank:
        return members
    members = members.copy()
    for _ in range(3 * len(members)):
        whitened = rows @ current.whitener
        slack = 1 - np.sum(whitened[members] ** 2, axis=1, keepdims=True)
        if current.rank < full_rank:
            allowed = (slack > 1e-6) & ~current.measures(rows)
        else:
            allowed = (1 + np.sum(whitened**2, axis=1)) * slack + (whitened[members] @ whitened.T) ** 2 > 1e-3
        room = limits.budget - limits.costs[members].sum()
        allowed &= limits.costs - limits.costs[members, None] <= room
        allowed[:, members] = False
        gains = np.where(allowed, _relative_swap_gains(landscape, members), -np.inf)
        leaving, entering = np.unravel_index(np.argmax(gains), gains.shape)
        if gains[leaving, entering] <= (1e-9 if current.rank >= full_rank else -np.inf):
            break
        members[leaving] = entering
        current = Information(data_rows, rows[members])
    return members


def _relative_swap_gains(landscape: Landscape, members: Array) -> Array:
    rows = landscape.rows
    posterior = Posterior(landscape.frame, rows[members])
    images, weighted = rows @ posterior.inverse, rows @ posterior.sensitivity
    d, f = np.sum(images * rows, axis=1), np.sum(weighted * rows, axis=1)
    both = images[members] @ rows.T, weighted[members] @ rows.T
    return swap_gain(d[members, None], f[members, None], d, f, *both) / posterior.tau
