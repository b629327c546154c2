"""Rounds that aim at the hull: the likeliest ground states first, and the rest by τ.

τ alone would not pick them. It counts what a calculation says of the parameters, and misses that the calculation also
removes the structure's own noise, which is most of the doubt about a ground state.
"""

from dataclasses import replace

import numpy as np
from ase import Atoms
from icet import StructureContainer

from ce_design._support.arrays import Array
from ce_design.candidates.costs import Cost, evaluate_costs
from ce_design.candidates.sampling import draw_distinct
from ce_design.design.candidate_set import CandidateSet, Required
from ce_design.design.generation.batch import Batch
from ce_design.design.generation.budget import Budget
from ce_design.design.generation.cells import AllowedCells
from ce_design.domains.base import DomainMatrix
from ce_design.fitting.phases.ground_state_search import GroundStateSearch
from ce_design.fitting.phases.ground_states import GroundStateDomain
from ce_design.lattice.equivalence import smallest_cells, structure_keys
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.tau import Objective
from ce_design.search.options import Request, SearchOptions

# The share of a round's count and budget that goes to the likeliest. Giving them all of it finds the hull no sooner.
LIKELIEST_SHARE = 0.5
# A structure with this chance is picked even beyond that share.
LIKELY = 0.5
# Only so many of the likeliest are looked up among the candidates.
MOST_LOOKED_UP = 5000
# Of a time limit, the annealing takes this share, and leaves the rest to sampling hulls and picking.
ANNEALING_SHARE = 0.7


def add_likeliest(
    domain: DomainMatrix | None,
    candidates: CandidateSet,
    base: StructurePool,
    request: Request,
    cost: Cost,
    required: Required,
) -> Required:
    """The required structures, followed for a ground-state domain by the likeliest candidates that fit the round."""
    if not isinstance(domain, GroundStateDomain) or not len(candidates):
        return required
    is_collection = isinstance(required, StructureContainer | StructurePool | Atoms)
    required = required if is_collection else list(required)
    fixed, fixed_indices = candidates.resolve_required(required, base)
    entries = [*map(fixed.structure, range(len(fixed)))] if is_collection else list(required)
    costs = evaluate_costs(cost, candidates.mapped)
    spent = evaluate_costs(cost, fixed) if cost is None or callable(cost) else costs[fixed_indices]

    available = candidates.available(StructurePool.join([base, fixed.pool]), costs).available
    cheapest_of_class = dict(zip(candidates.classes[available].tolist(), available.tolist()))
    classes = candidates.find(domain.contenders[:MOST_LOOKED_UP]).tolist()
    likeliest = [
        (cheapest_of_class[kind], probability)
        for kind, probability in zip(classes, domain.contender_probabilities)
        if kind in cheapest_of_class and candidates.rows[cheapest_of_class[kind]].any()
    ]
    return entries + _fit_into_round(likeliest, costs, available, request, spent)


def _fit_into_round(
    likeliest: list[tuple[int, float]], costs: Array, available: Array, request: Request, spent: Array
) -> list[int]:
    """Go through candidates and their chances in order, and take those that leave the request possible."""
    n_places = np.inf if request.count is None else request.count - len(spent)
    room = np.inf if request.budget is None else request.budget - spent.sum()
    has_exact_count = request.count is not None and request.target_tau is None
    by_cost = available[np.argsort(costs[available], kind='stable')]
    picked: list[int] = []
    for index, probability in likeliest:
        is_share_used = len(picked) >= LIKELIEST_SHARE * n_places or costs[picked].sum() > LIKELIEST_SHARE * room
        # Once all that have a chance are picked, τ has nothing left to sharpen, and the nearest to the hull follow.
        leaves_rest_to_tau = is_share_used and probability > 0
        # A target asks for as few structures as will do, so it takes only the likely ones.
        is_optional = leaves_rest_to_tau or request.target_tau is not None
        if len(picked) >= n_places or (is_optional and probability < LIKELY):
            break
        trial = [*picked, index]
        n_fillers = int(n_places) - len(trial) if has_exact_count else 0
        fillers = np.setdiff1d(by_cost[: n_fillers + len(trial)], trial, assume_unique=True)[:n_fillers]
        if costs[trial].sum() + costs[fillers].sum() <= room:
            picked = trial
    return picked


class GroundStateBatch:
    """Anneals for ground states in some cells, and then selects among the structures found.

    Attributes
    ----------
    domain
        The given domain, made anew with those structures among its candidates.
    """

    def __init__(
        self,
        given: GroundStateDomain,
        cells: AllowedCells,
        base: StructurePool,
        count: int | None,
        options: SearchOptions,
        reduce_cells: bool,
    ) -> None:
        self._cells = cells
        self._base = base
        self._options = options
        deadline = options.share_of_time(ANNEALING_SHARE)
        search = GroundStateSearch(given.fit, cells.walkers, replace(options, deadline=deadline))
        self._stop_reason = search.run()
        rng = np.random.default_rng(options.random_seed)
        found = _fill_up(search.found, cells, base, count or 1, rng)
        self._found = smallest_cells(found) if reduce_cells else found
        rivals = StructurePool.join([self._found, given.contenders])
        self.domain = GroundStateDomain(given.fit, rivals, random_seed=rng)

    def select(self, objective: Objective, request: Request, cost: Cost) -> Batch:
        """Pick as ``select`` does."""
        options = replace(self._options, use_all_time=False)
        cost = Budget.create(request.budget, cost).function
        candidates = CandidateSet(self._cells.tables, self._found, None, self._found[:0], options.n_jobs)
        required = add_likeliest(self.domain, candidates, self._base, request, cost, ())
        selector, to_picks = candidates.make_selector(objective, self._base, cost, required)
        selection = selector.select(request, options)
        picks = replace(to_picks(selection.indices), indices=np.full(len(selection.indices), -1))
        search = {
            'settings': self._cells.settings,
            'lower_bound': None,
            'history': selection.history,
            'random_seed': options.random_seed,
            'stop_reason': selection.stop_reason if self._stop_reason == 'finished' else self._stop_reason,
        }
        return Batch(picks, search)


def _fill_up(
    found: StructurePool, cells: AllowedCells, base: StructurePool, count: int, rng: np.random.Generator
) -> StructurePool:
    """The structures found, with random ones where too few of them are new."""
    base_keys = structure_keys(base)
    found_keys = structure_keys(found)
    n_new = len(np.setdiff1d(found_keys, base_keys))
    n_missing = count - n_new
    if n_missing <= 0:
        return found
    return StructurePool.join([found, draw_distinct(cells.walkers, n_missing, rng, np.append(base_keys, found_keys))])
