"""The compiled Monte Carlo loop, which anneals one structure against an energy of its cluster vector."""

from typing import NamedTuple

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled
from ce_design.adapters.counting import Counter
from ce_design.adapters.local_counting import count_change, new_tally
from ce_design.candidates.walk.moves import FLIP_COLUMNS, MoveRules, count_atoms, make_move, propose_move
from ce_design.linear_model.tolerances import SAME_HASH

# Rows of the curvature are read in multiples of this length, so that their loops run in whole SIMD steps.
ROW_PADDING = 32


class Cell(NamedTuple):
    """A supercell, as the kernel needs it."""

    rules: MoveRules
    counter: Counter  # the local counter of the cluster vector
    sites: Array  # locate_points for that counter
    clash_counter: Counter  # the local counter of pairs that are too close
    clash_sites: Array


class Energy(NamedTuple):
    """A step Δ of the cluster vector changes the energy by gradient · Δ + ΔHΔᵀ.

    Single precision is enough to steer a walk, and lets H stay in the processor's cache.
    """

    gradient: Array  # at the present cluster vector; a walk keeps it up to date
    curvature: Array  # the lower triangle of H with its diagonal halved; no rows for a linear energy


class Taboo(NamedTuple):
    """The cluster vectors x that a walk must not enter: those whose x · weights is among the hashes."""

    weights: Array
    hashes: Array


@compiled
def new_energy(n_columns: int, is_linear: bool) -> Energy:
    """An energy of zero, to be filled in."""
    width = (n_columns + ROW_PADDING - 1) // ROW_PADDING * ROW_PADDING
    return Energy(np.zeros(n_columns), np.zeros((0 if is_linear else n_columns, width), dtype=np.float32))


@compiled
def walk(
    cell: Cell,
    energy: Energy,
    taboo: Taboo,
    occupation: Array,
    vector: Array,
    temperatures: Array,
    rng: np.random.Generator,
) -> int:
    """Try one move per temperature, in the energy's unit, and update ``occupation`` and ``vector`` in place.

    A move that removes a clash is always taken, and one that adds a clash never. Returns the number of
    clashes removed.
    """
    # Unpacked once: numba counts the references to every array of a tuple whenever it is looked into.
    rules, counter, sites, clash_counter, clash_sites = cell
    counts = count_atoms(rules, occupation)
    all_flips = np.zeros((rules.changes.shape[1], FLIP_COLUMNS), dtype=np.int64)
    tally = new_tally(counter)
    clash_tally = new_tally(clash_counter)
    step = np.zeros(len(vector))
    single_step = np.zeros(energy.curvature.shape[1], dtype=np.float32)
    new_clashes = np.zeros(1)
    can_clash = len(clash_counter.members) > 0
    n_cells = len(sites)
    n_removed = 0
    for temperature in temperatures:
        n_flips = propose_move(rules, occupation, counts, rng, all_flips)
        if n_flips == 0:
            continue
        flips = all_flips[:n_flips]
        if can_clash:
            count_change(clash_counter, clash_sites, occupation, flips, clash_tally, new_clashes)
        n_new_clashes = round(new_clashes[0])
        if n_new_clashes > 0:
            continue

        count_change(counter, sites, occupation, flips, tally, step)
        for column in range(len(step)):
            step[column] /= n_cells
            single_step[column] = step[column]
        rise = _energy_change(energy, single_step)
        is_accepted = n_new_clashes < 0 or rise <= 0 or rise < -temperature * np.log(rng.random())
        if not is_accepted or _is_taboo(taboo, vector, step):
            continue

        make_move(flips, occupation, counts)
        for column in range(len(step)):
            vector[column] += step[column]
        _move_gradient(energy, single_step)
        n_removed -= n_new_clashes
    return n_removed


@compiled
def _row_length(row: int) -> np.uint64:
    """How much of a row of the curvature holds its part of the triangle."""
    return np.uint64((row // ROW_PADDING + 1) * ROW_PADDING)


@compiled
def _energy_change(energy: Energy, step: Array) -> float:
    gradient, curvature = energy
    change = 0.0
    for row in range(len(gradient)):
        change += gradient[row] * step[row]
    for row in range(len(curvature)):
        if step[row] != 0:
            product = np.float32(0)
            for column in range(_row_length(row)):
                product += curvature[row, column] * step[column]
            change += 2 * step[row] * product
    return change


@compiled
def _move_gradient(energy: Energy, step: Array) -> None:
    """Add 2ΔH to the gradient. Each row of the triangle serves as a row and as a column of H."""
    gradient, curvature = energy
    image = np.zeros(len(step), dtype=np.float32)
    for row in range(len(curvature)):
        product = np.float32(0)
        amount = step[row]
        for column in range(_row_length(row)):
            product += curvature[row, column] * step[column]
            image[column] += curvature[row, column] * amount
        image[row] += product
    for row in range(len(curvature)):
        gradient[row] += 2 * image[row]


@compiled
def _is_taboo(taboo: Taboo, vector: Array, step: Array) -> bool:
    own = 0.0
    for column in range(len(vector)):
        own += (vector[column] + step[column]) * taboo.weights[column]
    is_taboo = False
    for other in taboo.hashes:
        is_taboo |= abs(own - other) <= SAME_HASH
    return is_taboo
