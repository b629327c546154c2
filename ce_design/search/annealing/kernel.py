"""The compiled annealing loop: each proposed row is priced against all members at once, and one move is drawn.

A design of n members has 2n + 1 moves for a proposed row. Move i < n swaps it for member i, move n + i
removes member i, and move 2n adds the row. A design of a fixed count has only the swaps.
"""

from typing import NamedTuple

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled
from ce_design.linear_model.updates import LEAST_DENOMINATOR, swap_gain
from ce_design.search.annealing.state import (
    Problem,
    State,
    add,
    block_length,
    find_images,
    is_worn,
    kernel_step,
    measure,
    refresh,
    remove,
)

STAY = -1
# The price of cost changes by this factor at each step, and the price of the whole budget stays within these.
PRICE_STEP = 1.004
LOWEST_PRICE, HIGHEST_PRICE = 1e-6, 1e3
# A move or a new best design must lower τ by this share, so that rounding does not decide ties.
LEAST_GAIN = 1e-9
# A move that is this many temperatures worse than the best has a chance below 1e-5, and is skipped.
MOST_TEMPERATURES = 12


class Schedule(NamedTuple):
    """For each step: the row to propose, a random number from 0 to 1, and the temperature in relative τ."""

    proposals: Array
    draws: Array
    temperatures: Array


@compiled
def anneal(problem: Problem, state: State, schedule: Schedule) -> Array:
    """Offer each proposed row to the design, and move by heat bath in relative τ. Returns τ at each step."""
    trace = np.zeros(len(schedule.proposals))
    step = 0
    while True:
        if is_worn(state):
            refresh(problem, state)
            _take_stock(problem, state)
        if step == len(trace):
            return trace
        step = _offer_block(problem, state, schedule, step, trace)


@kernel_step
def _offer_block(problem: Problem, state: State, schedule: Schedule, first: int, trace: Array) -> int:
    """Take a block of steps, or fewer if M wears out. Returns the next step."""
    tally = state.tally[0]
    block = schedule.proposals[first : first + block_length(len(problem.spectrum))]
    images = find_images(problem, state, block)
    gains = np.empty(2 * len(state.members) + 1)
    for offset, proposed in enumerate(block):
        step = first + offset
        trace[step] = tally.tau
        tally.price = _adapt_price(tally.price, tally.spent, problem.budget)
        if _is_member(proposed, state.members[: tally.count]):
            continue
        n_moves = _price_moves(problem, state, proposed, images[offset], gains)
        move = _draw_move(gains[:n_moves], schedule.temperatures[step], schedule.draws[step])
        if move == STAY:
            continue
        count = tally.count
        if move < count or move == 2 * count:
            add(problem, state, proposed, images[offset], images[offset + 1 :])
        if move < 2 * count:
            remove(problem, state, move % count, images[offset + 1 :])
        if is_worn(state):
            return step + 1
        _take_stock(problem, state)
    return first + len(block)


@kernel_step
def _take_stock(problem: Problem, state: State) -> None:
    """Measure the members and their cost, and keep the design if it is the best within the budget."""
    tally = state.tally[0]
    tally.spent = 0.0
    for place in range(tally.count):
        member = state.members[place]
        state.d[place], state.f[place] = measure(problem.rows[member], state.images[place], problem.spectrum)
        tally.spent += problem.costs[member]
    if tally.spent <= problem.budget and tally.tau < tally.best_tau * (1 - LEAST_GAIN):
        tally.best_count = tally.count
        tally.best_tau = tally.tau
        for place in range(tally.count):
            state.best[place] = state.members[place]


@kernel_step
def _adapt_price(price: float, spent: float, budget: float) -> float:
    """A price above zero lets the design cross the budget, and adapts so that it hovers there."""
    if price == 0:
        return price
    price = price * PRICE_STEP if spent > budget else price / PRICE_STEP
    return min(max(price, LOWEST_PRICE / budget), HIGHEST_PRICE / budget)


@kernel_step
def _is_member(index: int, members: Array) -> bool:
    n_matches = 0
    for place in range(len(members)):
        if members[place] == index:
            n_matches += 1
    return n_matches > 0


@kernel_step
def _price_moves(problem: Problem, state: State, proposed: int, image: Array, gains: Array) -> int:
    """Fill ``gains`` with the worth of each move in relative τ, net of its cost. Returns the number of moves."""
    tally = state.tally[0]
    count, tau, price = tally.count, tally.tau, tally.price
    costs, members, d, f = problem.costs, state.members, state.d, state.f
    # Without a price, the budget is a wall.
    room = np.inf if price > 0 else problem.budget - tally.spent
    row = problem.rows[proposed]
    d_new, f_new = measure(row, image, problem.spectrum)
    weighted_image = state.scratch
    for k in range(len(row)):
        weighted_image[k] = image[k] * problem.spectrum[k]

    for place in range(count):
        d_both = f_both = 0.0
        for k in range(len(row)):
            d_both += state.images[place, k] * row[k]
            f_both += state.images[place, k] * weighted_image[k]
        gain = swap_gain(d[place], f[place], d_new, f_new, d_both, f_both)
        gains[place] = _net_gain(gain / tau, costs[proposed] - costs[members[place]], price, room)
    if not problem.is_resizable:
        return count

    for place in range(count):
        loss = f[place] / max(1 - d[place], LEAST_DENOMINATOR)
        gains[count + place] = _net_gain(-loss / tau, -costs[members[place]], price, room)
    has_place = count + 1 < len(members)
    gains[2 * count] = _net_gain(f_new / (1 + d_new) / tau, costs[proposed], price, room) if has_place else -np.inf
    return 2 * count + 1


@kernel_step
def _net_gain(relative_gain: float, extra_cost: float, price: float, room: float) -> float:
    """A move's gain less the price of its cost. One that would take τ below zero is a rounding error."""
    is_possible = extra_cost <= room and relative_gain < 1
    return relative_gain - price * extra_cost - LEAST_GAIN if is_possible else -np.inf


@kernel_step
def _draw_move(gains: Array, temperature: float, draw: float) -> int:
    """Pick a move, or ``STAY``, with a chance in proportion to exp(gain / temperature). Overwrites the gains."""
    top = 0.0
    for move in range(len(gains)):
        top = max(top, gains[move])
    total = np.exp(-top / temperature)
    chances = gains
    for move in range(len(gains)):
        exponent = (gains[move] - top) / temperature
        chances[move] = np.exp(exponent) if exponent > -MOST_TEMPERATURES else 0.0
        total += chances[move]
    left = draw * total
    for move in range(len(chances)):
        left -= chances[move]
        if left < 0:
            return move
    return STAY
