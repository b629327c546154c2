"""How many chains run, and how long: by the size of the problem, or to fill a time limit."""

from time import perf_counter

import numpy as np

from ce_design.search.annealing.chains import Chain, Landscape, run_chains
from ce_design.search.options import SearchOptions

# Steps for each row of a design: as a rule, at the least in a huge problem, and in the shortest chain.
STEPS_PER_ROW = 160
LEAST_STEPS_PER_ROW = 20
SHORTEST_CHAIN = 4
# Modelled seconds: small problems get more chains than STEPS_PER_ROW gives, and huge ones fewer steps.
LEAST_SECONDS = 0.06
MOST_SECONDS = 20.0
# The steps are split among several chains only if each gets this many.
STEPS_TO_SPLIT = 4000
MOST_CHAINS = 16
# Chains are planned to take this share of the time that is left; exchange takes some of the rest.
TIME_SHARE = 0.7
# The first chain may include compiling, so its pace counts as no more than this times the model's.
SLOWEST_FIRST_PACE = 4
# While time is left, two more chains follow, each this many times as long as all of the last round.
GROWTH = 1.5
# The search ends early once this many of the longest chains end within this share of the best τ.
N_AGREEING = 4
AGREEMENT = 1e-8


def run_rounds(landscape: Landscape, options: SearchOptions) -> tuple[list[Chain], str]:
    """Return all the chains that ran, and why the search stopped."""
    rng = np.random.default_rng(options.random_seed)
    shortest = SHORTEST_CHAIN * landscape.typical_count
    rounds = [_plan(landscape, options.effort)]
    if options.deadline < np.inf:
        # A short first chain measures the machine's pace and leaves a design to fall back on.
        rounds.insert(0, (1, shortest))
    chains: list[Chain] = []
    running: list[Chain] = []
    pace = landscape.seconds_per_step
    try:
        while rounds:
            n_chains, n_steps = rounds.pop(0)
            started = perf_counter()
            affordable = TIME_SHARE * (options.deadline - started) / pace / n_chains if chains else np.inf
            if affordable < shortest / 2:
                return chains, 'time limit'
            length = int(min(n_steps, affordable))
            running = [Chain(landscape, child, length) for child in rng.spawn(n_chains)]
            run_chains(landscape, running, options.deadline, options.n_jobs)
            pace = (perf_counter() - started) / (n_chains * length)
            if not chains:
                pace = min(pace, SLOWEST_FIRST_PACE * landscape.seconds_per_step)
            chains += running
            if length < n_steps or not all(chain.is_finished for chain in running):
                return chains, 'time limit'
            if options.use_all_time and not rounds and not _agree(chains):
                rounds.append((2, int(GROWTH * n_chains * n_steps)))
    except KeyboardInterrupt:
        if not chains and not running:
            raise
        return chains + running, 'interrupted'
    return chains, 'finished'


def _plan(landscape: Landscape, effort: float) -> tuple[int, int]:
    """The number of chains, and the steps of each."""
    count = landscape.typical_count
    step_time = landscape.seconds_per_step
    most = max(MOST_SECONDS / step_time, LEAST_STEPS_PER_ROW * count)
    wanted = min(STEPS_PER_ROW * count * landscape.crowding, most)
    total = effort * max(wanted, LEAST_SECONDS / step_time)
    n_chains = int(np.clip(total // max(wanted / 2, STEPS_TO_SPLIT), 1, MOST_CHAINS))
    return n_chains, max(int(total / n_chains), SHORTEST_CHAIN * count)


def _agree(chains: list[Chain]) -> bool:
    """Whether the longest chains, after at least two others, all ended at the best τ seen."""
    best = min(chain.best_tau for chain in chains)
    longest = chains[2:][-N_AGREEING:]
    return len(longest) == N_AGREEING and all(chain.best_tau < best * (1 + AGREEMENT) for chain in longest)
