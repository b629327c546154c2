"""A design during annealing, with compiled rank-one updates, in the coordinates of a ``WhitenedBasis``.

With M the inverse information, xM is the image of a row x. Only the images of the members and of a block of
proposed rows follow each move. M itself catches up now and then, by one matrix product for many moves,
which is several times faster in a wide space than a pass over M for each move and each proposal.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from ce_design._support.arrays import Array
from ce_design.linear_model.updates import LEAST_DENOMINATOR

# M is computed afresh after this many updates, or in a wide space this many for each parameter.
LEAST_UPDATES, UPDATES_PER_PARAMETER = 400, 10
# An update that changes a variance by a large factor loses digits, and counts once more for each this much.
FACTOR_PER_UPDATE = 25
# Blocks of proposals, and the updates that M lags behind, are a tenth of the parameters, within these limits.
SMALLEST_BLOCK, LARGEST_BLOCK = 24, 64

# Steps are compiled into the kernel that calls them. As calls of their own, counting the references to all the
# arrays of a state would take longer than a step of a small problem.
kernel_step = register_jitable(forceinline=True, error_model='numpy')

TALLY = np.dtype([
    ('count', np.int64),  # the number of members
    ('tau', float),
    ('spent', float),  # the members' cost
    ('price', float),  # of a unit of cost, in relative τ
    ('best_count', np.int64),
    ('best_tau', float),
    ('n_pending', np.int64),  # the updates that M lags behind
    ('n_stale', np.int64),  # the updates that M has caught up with since the images were taken from it
    ('wear', float),  # the updates since M was computed afresh
])  # fmt: skip


class Problem(NamedTuple):
    """The rows to pick from with their costs, the known information, the diagonal of D, and the limits."""

    rows: Array
    costs: Array
    known: Array
    spectrum: Array
    budget: float
    is_resizable: bool


class State(NamedTuple):
    """A chain's design and its best so far. Arrays over members have one spare place, used during a swap.

    Attributes
    ----------
    tally
        One record of the type ``TALLY``.
    members, best
        The rows of the design, and of the best one within the budget.
    images
        The image of each member.
    d, f
        xMxᵀ and xMDMxᵀ of each member.
    inverse, pending, pending_scaled
        M is ``inverse`` plus the outer products of the first ``n_pending`` rows of the other two.
    scratch
        Room for one image, since an allocation would take as long as a step of a small problem.
    """

    tally: Array
    members: Array
    best: Array
    images: Array
    d: Array
    f: Array
    inverse: Array
    pending: Array
    pending_scaled: Array
    scratch: Array


def create_state(size: int, capacity: int) -> State:
    """An empty state for ``size`` parameters and at most ``capacity`` members."""
    tally = np.zeros(1, dtype=TALLY)
    tally['best_tau'] = np.inf
    # A block starts with less than one block's length pending, and each of its proposals adds at most two.
    most_pending = 3 * block_length(size)
    return State(
        tally=tally,
        members=np.zeros(capacity + 1, dtype=np.int64),
        best=np.zeros(capacity + 1, dtype=np.int64),
        images=np.zeros((capacity + 1, size)),
        d=np.zeros(capacity + 1),
        f=np.zeros(capacity + 1),
        inverse=np.zeros((size, size)),
        pending=np.zeros((most_pending, size)),
        pending_scaled=np.zeros((most_pending, size)),
        scratch=np.zeros(size),
    )


def set_members(state: State, members: Array, price: float) -> None:
    """Set the design and the price of cost. If the design is new, the kernel computes M afresh before it moves."""
    state.tally['price'] = price
    current = state.members[: state.tally[0]['count']]
    if len(members) and np.array_equal(members, current):
        return
    state.members[: len(members)] = members
    state.tally['count'] = len(members)
    state.tally['wear'] = np.inf


@kernel_step
def block_length(size: int) -> int:
    """How many proposals get their images at once."""
    return min(max(size // 10, SMALLEST_BLOCK), LARGEST_BLOCK)


@kernel_step
def is_worn(state: State) -> bool:
    """Whether the updates have lost so many digits that M must be computed afresh."""
    return state.tally[0].wear >= max(LEAST_UPDATES, UPDATES_PER_PARAMETER * len(state.inverse))


@register_jitable
def refresh(problem: Problem, state: State) -> None:
    """Compute M, τ and the members' images from scratch."""
    tally = state.tally[0]
    chosen = _gather(problem.rows, state.members[: tally.count])
    information = np.dot(chosen.T, chosen)
    _accumulate(information, problem.known)
    inverse = np.linalg.inv(information)
    for a in range(len(inverse)):
        for b in range(len(inverse)):
            state.inverse[a, b] = (inverse[a, b] + inverse[b, a]) / 2
    tally.n_pending = 0
    tally.wear = 0.0
    _renew_images(problem, state)


@kernel_step
def find_images(problem: Problem, state: State, block: Array) -> Array:
    """The images of a block of rows. M catches up first, if it lags by a block's length."""
    tally = state.tally[0]
    pending = state.pending[: tally.n_pending]
    scaled = state.pending_scaled[: tally.n_pending]
    if tally.n_pending >= block_length(len(state.inverse)):
        _accumulate(state.inverse, np.dot(scaled.T, pending))
        tally.n_stale += tally.n_pending
        tally.n_pending = 0
        # A member that leaves passes the error of its image on, enlarged, so errors would grow exponentially.
        if tally.n_stale >= 2 * tally.count:
            _renew_images(problem, state)
    rows = _gather(problem.rows, block)
    images = np.dot(rows, state.inverse)
    if tally.n_pending:
        _accumulate(images, np.dot(np.dot(rows, scaled.T), pending))
    return images


@kernel_step
def _renew_images(problem: Problem, state: State) -> None:
    """Take τ and the members' images from M, which must not lag."""
    tally = state.tally[0]
    np.dot(_gather(problem.rows, state.members[: tally.count]), state.inverse, state.images[: tally.count])
    tally.n_stale = 0
    tally.tau = 0.0
    for k in range(len(problem.spectrum)):
        tally.tau += problem.spectrum[k] * state.inverse[k, k]


@kernel_step
def measure(row: Array, image: Array, spectrum: Array) -> tuple[float, float]:
    """xMxᵀ and xMDMxᵀ of a row x."""
    d = f = 0.0
    for k in range(len(row)):
        d += row[k] * image[k]
        f += spectrum[k] * image[k] * image[k]
    return d, f


@kernel_step
def add(problem: Problem, state: State, index: int, image: Array, waiting_images: Array) -> None:
    """Make a row a member. ``waiting_images`` are those of the proposals still to come, and follow the move."""
    tally = state.tally[0]
    place = tally.count
    tally.count += 1
    state.members[place] = index
    _copy(state.images[place], image)
    _update(problem, state, place, 1, waiting_images)


@kernel_step
def remove(problem: Problem, state: State, place: int, waiting_images: Array) -> None:
    """Take out the member at this place, which the last member then takes."""
    tally = state.tally[0]
    _update(problem, state, place, -1, waiting_images)
    tally.count -= 1
    state.members[place] = state.members[tally.count]
    _copy(state.images[place], state.images[tally.count])


@kernel_step
def _update(problem: Problem, state: State, place: int, sign: int, waiting_images: Array) -> None:
    """Count a member in or, with a sign of −1, out: the formula of Sherman and Morrison."""
    tally = state.tally[0]
    row = problem.rows[state.members[place]]
    image = state.pending[tally.n_pending]
    scaled = state.pending_scaled[tally.n_pending]
    tally.n_pending += 1
    _copy(image, state.images[place])
    d, f = measure(row, image, problem.spectrum)
    denominator = max(1 + sign * d, LEAST_DENOMINATOR)
    for k in range(len(image)):
        scaled[k] = -sign / denominator * image[k]
    _shift(state.images[: tally.count], row, scaled)
    _shift(waiting_images, row, scaled)
    tally.tau -= sign * f / denominator
    tally.wear += 1 + max(denominator, 1 / denominator) // FACTOR_PER_UPDATE


@kernel_step
def _shift(images: Array, row: Array, direction: Array) -> None:
    """Move each image along a direction, by its product with the row."""
    for i in range(len(images)):
        overlap = 0.0
        for k in range(len(row)):
            overlap += images[i, k] * row[k]
        for k in range(len(row)):
            images[i, k] += overlap * direction[k]


# Numba compiles these three loops several times faster than the array expressions that they stand for.
@kernel_step
def _gather(rows: Array, indices: Array) -> Array:
    gathered = np.empty((len(indices), rows.shape[1]))
    for i in range(len(indices)):
        _copy(gathered[i], rows[indices[i]])
    return gathered


@kernel_step
def _copy(target: Array, source: Array) -> None:
    for k in range(len(target)):
        target[k] = source[k]


@kernel_step
def _accumulate(target: Array, term: Array) -> None:
    for a in range(target.shape[0]):
        for b in range(target.shape[1]):
            target[a, b] += term[a, b]
