"""The compiled annealing loop over subsets of rows, in the coordinates of a ``WhitenedBasis``.

With M the inverse information, d(a, b) = aMbᵀ and f(a, b) = aMDMbᵀ. Keeping the images xM of the chosen
rows prices the swap of one proposed row against all of them at once.
"""

import numpy as np
from numba.extending import register_jitable

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled

UPDATES_PER_REFRESH = 400
PRICE_STEP = 1.004


@register_jitable
def swap_gain(d_out: Array, f_out: Array, d_in: Array, f_in: Array, d_both: Array, f_both: Array) -> Array:
    """The fall in τ when one row leaves and another enters (Woodbury's identity)."""
    numerator = (1 - d_out) * f_in + 2 * d_both * f_both - (1 + d_in) * f_out
    return numerator / np.maximum((1 + d_in) * (1 - d_out) + d_both * d_both, 1e-13)


@compiled
def _measure(row: Array, image: Array, spectrum: Array) -> tuple[float, float]:
    d = f = 0.0
    for k in range(len(row)):
        d += row[k] * image[k]
        f += spectrum[k] * image[k] * image[k]
    return d, f


@compiled
def _refresh(rows: Array, members: Array, known: Array, inverse: Array, images: Array) -> None:
    """Recompute M and the images from scratch."""
    size = len(known)
    chosen = np.zeros((max(len(members), 1), size))
    for i in range(len(members)):
        for k in range(size):
            chosen[i, k] = rows[members[i], k]
    information = np.dot(chosen.T, chosen)
    for a in range(size):
        for b in range(size):
            information[a, b] += known[a, b]
    fresh = np.linalg.inv(information)
    for a in range(size):
        for b in range(size):
            inverse[a, b] = (fresh[a, b] + fresh[b, a]) / 2
    np.dot(chosen, inverse, images[: len(chosen)])


@compiled
def _update(rows: Array, members: Array, inverse: Array, images: Array, image: Array, factor: float) -> None:
    """Add ``factor`` times the outer product of ``image`` to M, and keep the images in step."""
    size = len(image)
    for a in range(size):
        step = factor * image[a]
        for b in range(size):
            inverse[a, b] += step * image[b]
    for i in range(len(members)):
        row = rows[members[i]]
        step = 0.0
        for k in range(size):
            step += row[k] * image[k]
        step *= factor
        for k in range(size):
            images[i, k] += step * image[k]


@compiled
def anneal(
    rows: Array,
    costs: Array,
    known: Array,
    spectrum: Array,
    members: Array,
    count: int,
    budget: float,
    price: float,
    resizable: bool,
    proposals: Array,
    draws: Array,
    temperatures: Array,
    best: Array,
    best_count: int,
    best_tau: float,
    trace: Array,
) -> tuple[int, float, int, float]:
    """Offer each proposed row to the design ``members[:count]``, and move by heat bath in relative τ.

    A positive ``price`` per unit cost lets the design cross the budget, and adapts so that it hovers
    there; at zero the budget is a wall. ``members`` has one spare slot, used during a swap. The best design
    within the budget is kept in ``best``, and τ at each step in ``trace``. Returns the new count, price, best
    count and best τ.
    """
    size, capacity = len(spectrum), len(members)
    inverse, images = np.zeros((size, size)), np.zeros((capacity, size))
    image, weighted = np.zeros(size), np.zeros(size)
    d, f = np.zeros(capacity), np.zeros(capacity)
    # Options: swap with member i, then remove member i, then add.
    gains = np.zeros(2 * capacity + 1)
    taken = np.zeros(len(rows), dtype=np.bool_)
    for i in range(count):
        taken[members[i]] = True
    updates, changed = UPDATES_PER_REFRESH, True
    tau = spent = 0.0

    for step in range(len(proposals) + 1):
        if changed:
            if updates >= UPDATES_PER_REFRESH:
                _refresh(rows, members[:count], known, inverse, images)
                updates = 0
            tau = spent = 0.0
            for k in range(size):
                tau += spectrum[k] * inverse[k, k]
            for i in range(count):
                d[i], f[i] = _measure(rows[members[i]], images[i], spectrum)
                spent += costs[members[i]]
            if spent <= budget and tau < best_tau * (1 - 1e-10):
                best_count, best_tau = count, tau
                for i in range(count):
                    best[i] = members[i]
            changed = False
        if step == len(proposals):
            break
        trace[step] = tau
        if price > 0:
            price = min(max(price * (PRICE_STEP if spent > budget else 1 / PRICE_STEP), 1e-6 / budget), 1e3 / budget)
        new = proposals[step]
        if taken[new]:
            continue

        row = rows[new]
        for a in range(size):
            total = 0.0
            for b in range(size):
                total += inverse[a, b] * row[b]
            image[a], weighted[a] = total, total * spectrum[a]
        d_new, f_new = _measure(row, image, spectrum)
        room = np.inf if price > 0 else budget - spent
        top = 0.0
        n_options = 2 * count + 1 if resizable else count
        for option in range(n_options):
            if option < count:
                d_both = f_both = 0.0
                for k in range(size):
                    d_both += images[option, k] * row[k]
                    f_both += images[option, k] * weighted[k]
                gain = swap_gain(d[option], f[option], d_new, f_new, d_both, f_both)
                extra = costs[new] - costs[members[option]]
            elif option < 2 * count:
                gain = -f[option - count] / max(1 - d[option - count], 1e-13)
                extra = -costs[members[option - count]]
            else:
                gain = f_new / (1 + d_new) if count + 1 < capacity else -np.inf
                extra = costs[new]
            # Staying put wins ties, and no move can take τ below zero.
            gains[option] = gain / tau - price * extra - 1e-9 if extra <= room and gain < tau else -np.inf
            top = max(top, gains[option])

        temperature = temperatures[step]
        total = np.exp(-top / temperature)
        for option in range(n_options):
            exponent = (gains[option] - top) / temperature
            gains[option] = np.exp(exponent) if exponent > -12 else 0.0
            total += gains[option]
        total *= draws[step]
        choice = -1
        for option in range(n_options):
            total -= gains[option]
            if total < 0:
                choice = option
                break
        if choice < 0:
            continue

        leaving = -1 if choice == 2 * count else choice % count
        entering = choice < count or leaving < 0
        if entering:
            members[count], taken[new] = new, True
            for k in range(size):
                images[count, k] = image[k]
            count += 1
            _update(rows, members[:count], inverse, images, image, -1 / (1 + d_new))
            updates += 1 + int(min(d_new / 25, UPDATES_PER_REFRESH))
        if leaving >= 0:
            slack = max(1 - _measure(rows[members[leaving]], images[leaving], spectrum)[0], 1e-13)
            count -= 1
            for k in range(size):
                image[k], images[leaving, k] = images[leaving, k], images[count, k]
            taken[members[leaving]] = False
            members[leaving] = members[count]
            _update(rows, members[:count], inverse, images, image, 1 / slack)
            # An update near a singular design loses digits, so it brings the next refresh closer.
            updates += 1 + int(min(0.04 / slack, UPDATES_PER_REFRESH))
        changed = True
    return count, price, best_count, best_tau
