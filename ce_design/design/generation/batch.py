"""A generated batch, from what a user asks for to the structures."""

from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from ce_design._support.arrays import read_only
from ce_design._support.checks import check_count
from ce_design.candidates.costs import Cost
from ce_design.design.candidate_set import Picks
from ce_design.design.generation.annealer import BatchAnnealer, Budget
from ce_design.design.generation.cells import AllowedCells
from ce_design.lattice.equivalence import smallest_cells
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.tau import Objective
from ce_design.search.selection import Request
from ce_design.search.solver import SearchOptions


class Batch(NamedTuple):
    """Generated structures, and the fields of their ``Design`` that describe the search."""

    picks: Picks
    search: dict[str, Any]


def check_setup_time(cells: AllowedCells, options: SearchOptions, *, builds_domain: bool) -> None:
    """Raise if the time limit has passed before the search can start."""
    if perf_counter() > options.deadline:
        raise ValueError('The set-up alone needs longer than `time_limit`; raise it.')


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
    count = check_count(request.count, 'n_structures')
    budget = Budget.create(request.budget, cost)
    annealer = BatchAnnealer(cells.tables, objective, cells.walkers, base, count, budget, options)
    pool, history, stop_reason = annealer.run()
    if reduce_cells:
        pool = smallest_cells(pool)
    picks = Picks(list(pool), np.full(count, -1), cells.tables.vectors(pool), budget.cost(pool))
    search = {
        'settings': cells.settings,
        'lower_bound': None,
        'history': read_only(history),
        'random_seed': options.random_seed,
        'stop_reason': stop_reason,
    }
    return Batch(picks, search)
