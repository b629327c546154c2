"""How long the walks are and how they cool, for an effort and a time limit."""

from collections.abc import Iterator
from time import perf_counter
from typing import NamedTuple

import numpy as np

from ce_design.adapters.counting import Counter
from ce_design.search.options import SearchOptions

# A sweep gives each structure one walk. The first sweeps also try other cells; the rest refine the best batch.
N_SWEEPS = 18
N_EXPLORING = 8
# A cell's size matters more than its shape, so a choice of sizes is explored for longer.
N_EXPLORING_SIZES = 15
# Temperatures are in relative τ, times the number of structures and of sites in each. The last sweep is at zero.
HOT = 0.6
COLD = 0.02
# The steps per site, over all sweeps, at an effort of 1. A batch of n structures for many more parameters p
# settles sooner, and takes √(WIDE_FROM · n / p) of them.
STEPS_PER_SITE = 380
WIDE_FROM = 2
# Quick searches take all those steps, and huge ones fewer. The seconds are modelled, so the seed fixes the design.
LEAST_SECONDS = 3.0
MOST_SECONDS = 25.0
# The model of a step's time: a fixed part, a part per cluster of a site, and a part per entry of a p × p matrix.
SECONDS_PER_STEP = 3e-7
SECONDS_PER_CLUSTER = 4e-9
SECONDS_PER_ENTRY = 5e-11
# Under a time limit, the walks of the members get this share. Other cells and the updates take the rest.
WALK_SHARE = 0.4


class Sweep(NamedTuple):
    """One stage of the cooling."""

    temperature: float
    explores: bool


class Cooling:
    """The sweeps of one search. The local ``counter`` of the cluster vector tells how long a step takes.

    Attributes
    ----------
    is_shortened
        Whether the time limit has cut steps or sweeps.
    """

    def __init__(self, counter: Counter, options: SearchOptions) -> None:
        n_sites = int(np.count_nonzero(np.diff(counter.site_runs)))
        self._step_time = SECONDS_PER_STEP + SECONDS_PER_ENTRY * counter.n_columns**2
        self._step_time += SECONDS_PER_CLUSTER * len(counter.members) / max(n_sites, 1)
        self._n_parameters = counter.n_columns
        self._effort = options.effort
        self._start = perf_counter()
        self._seconds = max(options.deadline - self._start, 0.0)
        self.is_shortened = False

    def is_over(self) -> bool:
        """Whether the time is up."""
        is_over = perf_counter() - self._start >= self._seconds
        self.is_shortened |= is_over
        return is_over

    def steps_per_site(self, count: int, n_sites: float) -> float:
        """The length of a walk, in a batch of ``count`` structures with ``n_sites`` active sites in all."""
        # The seconds that one step on each site of the batch takes.
        pass_time = self._step_time * max(n_sites, 1)
        total = STEPS_PER_SITE * np.sqrt(WIDE_FROM * count / self._n_parameters)
        total = np.clip(total, LEAST_SECONDS / pass_time, MOST_SECONDS / pass_time)
        total = self._effort * min(total, STEPS_PER_SITE)
        in_time = WALK_SHARE * self._seconds / pass_time
        self.is_shortened |= bool(in_time < total)
        return min(max(total, N_SWEEPS), in_time) / N_SWEEPS

    def sweeps(self, *, sizes_differ: bool) -> Iterator[Sweep]:
        """The sweeps, from hot to cold. Those whose share of the time has passed are skipped."""
        temperatures = [*np.geomspace(HOT, COLD, N_SWEEPS - 1), 0.0]
        n_exploring = N_EXPLORING_SIZES if sizes_differ else N_EXPLORING
        for number, temperature in enumerate(temperatures):
            if perf_counter() - self._start >= self._seconds * (number + 1) / N_SWEEPS:
                self.is_shortened = True
            else:
                yield Sweep(temperature, explores=number < n_exploring)
