"""A generated batch, from what a user asks for to the structures, with errors that say what would work."""

from typing import Any, NamedTuple

import numpy as np

from ce_design._support.arrays import read_only
from ce_design._support.parallel import one_thread
from ce_design.candidates.costs import Cost
from ce_design.candidates.sampling import draw_distinct
from ce_design.design.candidate_set import Picks
from ce_design.design.generation.annealer import BatchAnnealer, BatchProblem, BestBatch
from ce_design.design.generation.budget import Budget
from ce_design.design.generation.cells import AllowedCells
from ce_design.design.generation.open_count import MAX_OPEN_COUNT, OpenCountAnnealer
from ce_design.lattice.equivalence import smallest_cells, structure_keys
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.tau import Objective
from ce_design.linear_model.updates import order_rows
from ce_design.search.options import Request, SearchOptions

# Random occupations per parameter: enough to measure every direction that the cells can.
PROBES_PER_PARAMETER = 3
# A start that exceeds the budget draws more structures this often, each time at least this many per member.
N_CHEAPER_ROUNDS = 8
DRAWS_PER_MEMBER = 4
# The set-up, and the default domain, take as long as `select` needs to scan this many candidates per parameter.
SET_UP_ROWS_PER_PARAMETER = 10
DOMAIN_ROWS_PER_PARAMETER = 5
# One designed structure is taken to be worth at most this many random ones, in refusing a target at once.
MOST_RANDOM_PER_DESIGNED = 100


class Batch(NamedTuple):
    """Generated structures, and the fields of their ``Design`` that describe the search."""

    picks: Picks
    search: dict[str, Any]


def check_setup_time(cells: AllowedCells, options: SearchOptions, *, builds_domain: bool) -> None:
    """Raise at once if the set-up alone, with that of a default domain, would pass the time limit."""
    work = SET_UP_ROWS_PER_PARAMETER + (DOMAIN_ROWS_PER_PARAMETER if builds_domain else 0)
    options.allow_for_set_up(work * len(cells.tables), len(cells.tables))


def generate_batch(
    cells: AllowedCells,
    objective: Objective,
    base: StructurePool,
    request: Request,
    options: SearchOptions,
    *,
    cost: Cost,
    reduce_cells: bool,
) -> Batch:
    """Generate the structures that ``request`` asks for, none of them equivalent to one in ``base``."""
    budget = Budget.create(request.budget, cost)
    rng = np.random.default_rng(options.random_seed)
    options = options.allow_for_set_up(0, len(cells.tables))
    with one_thread():
        probes = _draw_probes(cells, rng)
        problem = BatchProblem(cells, objective, base, budget, probes, cells.tables.vectors(probes, options.n_jobs))
        _check_measurable(problem, request)
        if request.count is not None and request.target_tau is None:
            outcome = _fill_count(problem, request.count, options, rng)
        else:
            outcome = _fill_open_count(problem, request, options, rng)
        pool = _put_in_order(problem, outcome, request.by_cost)
        if reduce_cells and len(pool):
            pool = smallest_cells(pool)
        vectors = cells.tables.vectors(pool)
        _check_outcome(problem, request, outcome, objective.tau(vectors))
    search = {
        'settings': cells.settings,
        'lower_bound': None,
        'history': read_only(outcome.history),
        'random_seed': options.random_seed,
        'stop_reason': outcome.stop_reason,
    }
    # Generated structures have no index among any candidates.
    indices = np.full(len(pool), -1)
    return Batch(Picks(list(pool), indices, vectors, budget.cost(pool)), search)


def _draw_probes(cells: AllowedCells, rng: np.random.Generator) -> StructurePool:
    per_cell = int(np.ceil(PROBES_PER_PARAMETER * len(cells.tables) / len(cells.walkers)))
    probes = StructurePool.join([walker.as_pool(walker.draw(per_cell, rng)) for walker in cells.walkers])
    # Where allowed occupations are rare, this draws many more, or says that there are none.
    return probes if len(probes) else draw_distinct(cells.walkers, 1, rng)


def _check_measurable(problem: BatchProblem, request: Request) -> None:
    """Raise if no batch of these cells, or none of this count, can have a finite τ."""
    objective = problem.objective
    least = objective.information(problem.probe_vectors[:0]).count_unmeasured(objective.domain)
    if not least:
        return
    missing = objective.information(problem.probe_vectors).count_unmeasured(objective.domain)
    if missing:
        raise ValueError(
            f'No set has a finite τ: these cells leave {missing} direction(s) of the domain unmeasured. '
            'Use larger cells or several shapes, narrow the domain, or use a prior.'
        )
    if request.count is not None and request.count < least:
        raise ValueError(_too_few(request.count, least))


def _fill_count(problem: BatchProblem, count: int, options: SearchOptions, rng: np.random.Generator) -> BestBatch:
    start = _draw_start(problem, count, rng)
    return BatchAnnealer(problem, count, options, rng).run(start)


def _draw_start(problem: BatchProblem, count: int, rng: np.random.Generator) -> StructurePool:
    """Random structures; under a budget that they exceed, the cheapest of ever more."""
    walkers = problem.cells.walkers
    budget = problem.budget
    base_keys = structure_keys(problem.base)
    pool = draw_distinct(walkers, count, rng, base_keys)
    for _ in range(N_CHEAPER_ROUNDS):
        if budget.cost(pool).sum() <= budget.total:
            break
        known = np.concatenate([base_keys, structure_keys(pool)])
        try:
            more = draw_distinct(walkers, max(len(walkers), DRAWS_PER_MEMBER) * count, rng, known)
        except ValueError:  # The cells hold no more distinct structures.
            break
        pool = StructurePool.join([pool, more])
        pool = pool.take(np.argsort(budget.cost(pool), kind='stable')[:count])
    least = budget.cost(pool).sum()
    if least > budget.total:
        raise ValueError(
            f'The budget is {budget.total:g}, but the cheapest {count} structures found cost {least:g}; '
            'raise `budget`, ask for fewer structures, or add smaller cells.'
        )
    return pool


def _fill_open_count(
    problem: BatchProblem, request: Request, options: SearchOptions, rng: np.random.Generator
) -> BestBatch:
    _check_open_count(problem, request)
    outcome = OpenCountAnnealer(problem, request, options, rng).run(problem.probes[:0])
    if request.by_cost and len(outcome.members) == request.count and outcome.stop_reason == 'finished':
        vectors = np.array([member.vector for member in outcome.members])
        if problem.objective.tau(vectors) > (request.target_tau or np.inf):
            # Cheap structures have used up the count, and dearer ones may still reach the target.
            return _fill_count(problem, len(outcome.members), options, rng)
    return outcome


def _check_open_count(problem: BatchProblem, request: Request) -> None:
    """Raise if the budget or the target plainly takes more structures than are generated."""
    if request.target_tau is None:
        dearest = problem.budget.cost(problem.probes).max()
        if problem.budget.total > MAX_OPEN_COUNT * dearest:
            raise ValueError(
                f'The budget is {problem.budget.total:g}, and a structure costs about {dearest:g}, so it buys over '
                f'{MAX_OPEN_COUNT:,}; lower `budget`, or give `n_structures`.'
            )
        return
    most = request.count or MAX_OPEN_COUNT
    weight = MOST_RANDOM_PER_DESIGNED * most / len(problem.probes)
    if problem.objective.tau(problem.probe_vectors * np.sqrt(weight)) > request.target_tau:
        raise ValueError(
            f'The target τ is {request.target_tau:.4g}, which {most:,} structures in these cells cannot reach; '
            'raise the target, or use larger cells or several shapes.'
        )


def _put_in_order(problem: BatchProblem, outcome: BestBatch, by_cost: bool) -> StructurePool:
    """The structures, ordered so that each prefix is a good design."""
    members = outcome.members
    if not members:
        return problem.probes[:0]
    rows = np.array([member.vector for member in members])
    prices = np.array([member.cost if by_cost else 1.0 for member in members])
    ordered = [members[index] for index in order_rows(problem.objective, rows, prices)]
    return StructurePool.join([member.walker.as_pool(member.occupation) for member in ordered])


def _check_outcome(problem: BatchProblem, request: Request, outcome: BestBatch, tau: float) -> None:
    """Raise unless the batch, which has this τ, is what was asked for."""
    count = len(outcome.members)
    if request.target_tau is not None and tau <= request.target_tau:
        return
    if not count and outcome.stop_reason == 'finished' and request.budget is not None:
        raise ValueError(
            f'No new structure was found within the budget of {problem.budget.total:g}; the cheapest drawn costs '
            f'{problem.budget.cost(problem.probes).min():g}. Raise `budget`, or add other cells.'
        )
    if request.target_tau is not None and outcome.stop_reason != 'interrupted':
        remedy = '`time_limit`' if outcome.stop_reason == 'time limit' else 'the count or the budget, add cells'
        raise ValueError(
            f'The target τ is {request.target_tau:.4g}, but the {count} structures found reach only {tau:.4g}; '
            f'raise {remedy}, or raise the target.'
        )
    if tau == np.inf and outcome.stop_reason != 'finished':
        raise ValueError(f'The search stopped ({outcome.stop_reason}) before it found a finite τ; give it more time.')
    if tau == np.inf:
        raise ValueError(_too_few(count, count + 1))


def _too_few(count: int, least: int) -> str:
    return (
        f'No set of {count} structures was found with a finite τ: least squares needs at least {least} for this '
        'domain. Ask for more, or use a prior.'
    )
