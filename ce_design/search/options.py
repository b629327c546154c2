"""What a user asks of a search: how much to select, and how hard and how long to search."""

from dataclasses import dataclass, replace
from functools import cache
from time import perf_counter
from timeit import repeat

import numpy as np

from ce_design._support.checks import check_count, check_positive
from ce_design._support.parallel import one_thread
from ce_design._support.seeds import Seed, resolve_seed

# What a selection from N rows of p parameters must do besides searching, as measured in the multiplications of
# a matrix product: so many times Np² to scan the pool, and so many times p³ to set up and to score the result.
SCAN_WORK, SET_UP_WORK, SCORING_WORK = 4, 34, 15
# A set-up that takes fewer seconds is over as soon as an error could be read, so it is never refused.
PROMPT_SECONDS = 1.0
# The size of the matrices whose product measures the machine's pace.
PROBE_SIZE = 256


@dataclass(frozen=True)
class Request:
    """How much to select. With a target, the count and the budget are upper limits.

    With ``by_cost``, a target is reached at the least cost, and not with the fewest rows.
    """

    count: int | None = None
    budget: float | None = None
    target_tau: float | None = None
    by_cost: bool = False

    def __post_init__(self) -> None:
        check_request(self.count, self.budget, self.target_tau)


def check_request(count: int | None, budget: float | None, target: float | None) -> None:
    """Raise unless at least one is given, and each that is given is positive."""
    if count is None and budget is None and target is None:
        raise ValueError('Say how much you want: give a number of structures, a `budget` or a target τ.')
    if count is not None:
        check_count(count, 'The number of structures')
    if budget is not None:
        check_positive(budget, 'budget')
    if target is not None:
        check_positive(target, 'target_tau')


@dataclass(frozen=True)
class SearchOptions:
    """How hard to search. With ``use_all_time``, longer chains follow until they agree or time is up."""

    random_seed: int
    effort: float = 1.0
    deadline: float = np.inf
    use_all_time: bool = False
    n_jobs: int | None = None
    hedge: bool = False

    def share_of_time(self, share: float) -> float:
        """The moment at which this share of the time that is left will have passed."""
        now = perf_counter()
        return now + share * (self.deadline - now)

    def allow_for_set_up(self, n_rows: int, size: int) -> SearchOptions:
        """Keep time back to score the result, or raise at once if a pool of this shape cannot be set up in time."""
        if self.deadline == np.inf:
            return self
        scoring = SCORING_WORK * size**3 * _seconds_per_multiplication()
        set_up = (SCAN_WORK * n_rows * size**2 + SET_UP_WORK * size**3) * _seconds_per_multiplication()
        needed = set_up + scoring
        if needed > max(self.deadline - perf_counter(), PROMPT_SECONDS):
            raise ValueError(
                f'The set-up alone needs about {needed:.2g} s with {size:,} parameters, '
                'which is longer than `time_limit`; raise it, or leave it out.'
            )
        return replace(self, deadline=self.deadline - scoring)


def search_options(
    random_seed: Seed, effort: float, time_limit: float | None, n_jobs: int | None = None, hedge: bool = False
) -> SearchOptions:
    """Check a user's options, and start the clock."""
    return SearchOptions(
        random_seed=resolve_seed(random_seed),
        effort=check_positive(effort, 'effort'),
        deadline=np.inf if time_limit is None else perf_counter() + check_positive(time_limit, 'time_limit'),
        use_all_time=time_limit is not None,
        n_jobs=n_jobs,
        hedge=hedge,
    )


@cache
def _seconds_per_multiplication() -> float:
    probe = np.ones((PROBE_SIZE, PROBE_SIZE))
    with one_thread():
        return min(repeat(lambda: probe @ probe, number=1, repeat=5)) / PROBE_SIZE**3
