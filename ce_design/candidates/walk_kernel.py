"""The compiled loop that anneals the occupations of one structure against τ."""

from typing import NamedTuple

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled
from ce_design.adapters.counting import Counter, empty_tally, new_tally, tally_change
from ce_design.linear_model.tolerances import SAME_HASH


class Cell(NamedTuple):
    """A supercell, as the kernel needs it."""

    sites: Array  # locate_points for the cluster counter
    clash_sites: Array  # the same for the counter of pairs that are too close
    members: Array  # the active sites, group by group
    spans: Array  # per fraction: where its group starts and ends in members, and its occupation
    first_fraction: Array  # per site: the first fraction of its group
    rows: Array  # limits on the numbers of atoms: lows ≤ rows @ counts ≤ highs
    lows: Array
    highs: Array


class Score(NamedTuple):
    """τ(x) = rest − xGxᵀ / (noise + xMxᵀ), for the cluster vector x of the structure that walks.

    The noise variance is (xBxᵀ)^power.
    """

    matrices: Array  # M, G and B
    power: float
    rest: float
    mixer: Array  # x @ mixer must differ from every value in taboo
    taboo: Array


@compiled
def _propose(
    cell: Cell,
    moves: Array,
    occupation: Array,
    counts: Array,
    change_share: float,
    rng: np.random.Generator,
    flips: Array,
) -> int:
    """Fill ``flips`` with rows of site, old fraction and new fraction. Returns how many, or 0 for no move."""
    members, spans = cell.members, cell.spans
    if len(moves) == 0 or rng.random() >= change_share:
        site = members[int(rng.random() * len(members))]
        own = cell.first_fraction[site] + occupation[site]
        start, length = spans[own, 0], spans[own, 1] - spans[own, 0]
        if counts[own] == length:
            return 0
        other = site
        while occupation[other] == occupation[site]:
            other = members[start + int(rng.random() * length)]
        theirs = cell.first_fraction[other] + occupation[other]
        flips[0, 0], flips[0, 1], flips[0, 2] = site, own, theirs
        flips[1, 0], flips[1, 1], flips[1, 2] = other, theirs, own
        return 2

    move, n_flips = int(rng.random() * len(moves)), 0
    while n_flips < moves.shape[1] and moves[move, n_flips, 0] >= 0:
        old = moves[move, n_flips, 0]
        if counts[old] == 0:
            return 0
        site = -1
        while site < 0 or occupation[site] != spans[old, 2]:
            site = members[spans[old, 0] + int(rng.random() * (spans[old, 1] - spans[old, 0]))]
        for earlier in range(n_flips):
            if flips[earlier, 0] == site:
                return 0
        flips[n_flips, 0], flips[n_flips, 1], flips[n_flips, 2] = site, old, moves[move, n_flips, 1]
        n_flips += 1
    for limit in range(len(cell.rows)):
        total = 0.0
        for fraction in range(len(counts)):
            total += cell.rows[limit, fraction] * counts[fraction]
        for k in range(n_flips):
            total += cell.rows[limit, flips[k, 2]] - cell.rows[limit, flips[k, 1]]
        if not cell.lows[limit] <= total <= cell.highs[limit]:
            return 0
    return n_flips


@compiled
def _quadratic_change(matrix: Array, image: Array, change: Array) -> float:
    """How xAxᵀ changes with x, given the image xA. Half of the symmetric matrix is enough."""
    total, size = 0.0, np.uint64(len(change))
    for a in range(size):
        if change[a] != 0:
            inner = image[a] - matrix[a, a] * change[a] / 2
            for b in range(a + np.uint64(1)):
                inner += matrix[a, b] * change[b]
            total += inner * change[a]
    return 2 * total


@compiled
def _add_image(matrix: Array, change: Array, image: Array) -> None:
    for a in range(len(change)):
        if change[a] != 0:
            for b in range(len(change)):
                image[b] += change[a] * matrix[a, b]


@compiled
def walk(
    counter: Counter,
    clash_counter: Counter,
    cell: Cell,
    moves: Array,
    score: Score,
    occupation: Array,
    vector: Array,
    n_clashes: int,
    temperatures: Array,
    change_share: float,
    rng: np.random.Generator,
) -> tuple[float, int]:
    """Try one move per temperature, in relative τ, and update ``occupation`` and ``vector`` in place.

    A move that removes a clash is always taken, and one that adds a clash never. Returns τ and the
    clashes that are left.
    """
    size, most_flips = len(vector), moves.shape[1]
    flips, counts = np.zeros((most_flips, 3), dtype=np.int64), np.zeros(len(cell.spans), dtype=np.int64)
    for site in cell.members:
        counts[cell.first_fraction[site] + occupation[site]] += 1
    tally = new_tally(counter, 2 * most_flips * len(counter.members))
    clash_tally = new_tally(clash_counter, 2 * most_flips * len(clash_counter.members))
    around = np.zeros(len(counter.points), dtype=np.uint64)
    clash_around = np.zeros(len(clash_counter.points), dtype=np.uint64)
    change, clashes, images = np.zeros(size), np.zeros(1), np.zeros((3, size))
    forms, new_forms = np.zeros(3), np.zeros(3)
    for k in range(3):
        forms[k] = _quadratic_change(score.matrices[k], images[k], vector)
        _add_image(score.matrices[k], vector, images[k])
    tau = score.rest - forms[1] / (forms[2] ** score.power + forms[0])

    for temperature in temperatures:
        n_flips = _propose(cell, moves, occupation, counts, change_share, rng, flips)
        if n_flips == 0:
            continue
        added = 0
        if len(clash_counter.members):
            clashes[0] = 0
            for k in range(n_flips):
                new = cell.spans[flips[k, 2], 2]
                tally_change(
                    clash_counter, cell.clash_sites, occupation, flips[k, 0], new, clash_around, clash_tally, clashes
                )
            empty_tally(clash_counter, clash_tally, 1.0, clashes)
            for k in range(n_flips):
                occupation[flips[k, 0]] = cell.spans[flips[k, 1], 2]
            added = int(np.rint(clashes[0]))
            if added > 0:
                continue

        for a in range(size):
            change[a] = 0
        for k in range(n_flips):
            tally_change(
                counter, cell.sites, occupation, flips[k, 0], cell.spans[flips[k, 2], 2], around, tally, change
            )
        empty_tally(counter, tally, 1.0, change)
        for a in range(size):
            change[a] /= len(cell.sites)
        for k in range(3):
            new_forms[k] = forms[k] + _quadratic_change(score.matrices[k], images[k], change)
        new_tau = score.rest - new_forms[1] / (new_forms[2] ** score.power + new_forms[0])
        accept = added < 0 or new_tau <= tau or new_tau - tau < -temperature * tau * np.log(rng.random())
        if accept:
            mark = 0.0
            for a in range(size):
                mark += (vector[a] + change[a]) * score.mixer[a]
            for other in score.taboo:
                accept = accept and abs(mark - other) > SAME_HASH
        if not accept:
            for k in range(n_flips):
                occupation[flips[k, 0]] = cell.spans[flips[k, 1], 2]
            continue

        for k in range(n_flips):
            counts[flips[k, 1]] -= 1
            counts[flips[k, 2]] += 1
        for a in range(size):
            vector[a] += change[a]
        for k in range(3):
            forms[k] = new_forms[k]
            _add_image(score.matrices[k], change, images[k])
        tau, n_clashes = new_tau, n_clashes + added
    return tau, n_clashes
