"""The front of the package: score, select, generate and audit training sets."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from icet import ClusterSpace
from numpy.typing import ArrayLike

from ce_design._support.arrays import Array, read_only
from ce_design._support.checks import check_amounts, check_count, check_positive
from ce_design._support.parallel import one_thread
from ce_design._support.seeds import Seed
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.structures import Structures, put_on_lattice
from ce_design.candidates.compact_cells import Supercells, resolve_supercells
from ce_design.candidates.costs import Cost, evaluate_costs
from ce_design.candidates.distances import MinDistance
from ce_design.candidates.sampling import build_walkers
from ce_design.compositions.region import BySpecies, describe_region
from ce_design.design.audit import Audit, composition_grid, find_gaps, find_redundant, tabulate_alloys
from ce_design.design.candidate_set import CandidateSet, Picks, Required
from ce_design.design.design import Design, uncertainty_in_mev
from ce_design.design.generation import BatchAnnealer, Budget
from ce_design.domains.base import DomainMatrix, resolve_domain
from ce_design.domains.crystals import locate_composition
from ce_design.domains.defaults import domain_of_candidates, domain_of_lattice
from ce_design.fitting.priors import DecayPrior, PriorLike, resolve_prior
from ce_design.lattice.equivalence import first_equivalents, smallest_cells
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.hashing import hash_rows
from ce_design.linear_model.tau import Information, Objective
from ce_design.search.problem import RowPool
from ce_design.search.selection import Request, Selector, search_options

# How many cells `generate` proposes for a size.
N_SHAPES = 6


class TrainingSetDesigner:
    """Chooses training structures that minimise τ = (XᵀX + Λ)⁻¹ : D (Mueller and Ceder, 2010).

    Parameters
    ----------
    candidates
        The structures that :meth:`select` picks from.
    domain
        The population to predict. By default: 90% the candidates and 10% random alloys at their
        compositions or, with no candidates, ordered structures and random alloys.
    prior
        A prior, the matrix Λ, or ``None`` for least squares.
    base_structures
        Structures that are already calculated. They count in τ and are never picked again.
    weights, base_weights
        The weight in the fit of each candidate and each base structure.
    sigma
        The noise in eV per site, such as ``Fit.sigma``. It lets :meth:`select` take a target in meV.
    n_jobs
        The number of joblib workers, for cluster vectors and annealing chains.
    """

    def __init__(
        self,
        cluster_space: ClusterSpace,
        candidates: Structures = (),
        *,
        domain: DomainMatrix | ArrayLike | None = None,
        prior: PriorLike = DecayPrior(),
        base_structures: Structures = (),
        weights: ArrayLike | None = None,
        base_weights: ArrayLike | None = None,
        sigma: float | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._tables = get_cluster_tables(cluster_space)
        self.cluster_space, self.prior, self._n_jobs = cluster_space.copy(), prior, n_jobs
        self.sigma = None if sigma is None else check_positive(sigma, 'sigma')
        self._precision = resolve_prior(cluster_space, prior)
        self._given_domain = None if domain is None else resolve_domain(cluster_space, domain)
        self._candidates = CandidateSet(self._tables, candidates, weights, n_jobs)
        self._hedges = isinstance(prior, DecayPrior) and weights is None
        self._base, self._base_rows = self._weigh(base_structures, base_weights, 'base_structures')

    @cached_property
    def domain(self) -> DomainMatrix:
        """The population that τ averages over."""
        candidates = self._candidates
        if self._given_domain is not None:
            return self._given_domain
        if not len(candidates):
            return domain_of_lattice(self.cluster_space)
        everything = np.arange(len(candidates))
        measurable = (
            Information(self._base_rows, RowPool(candidates.rows, everything).factor) if self.prior is None else None
        )
        return domain_of_candidates(
            self._tables, candidates.mapped.pool, candidates.vectors, candidates.classes == everything, measurable
        )

    def score(self, structures: Structures = (), weights: ArrayLike | None = None) -> float:
        """τ of the base structures plus these. It is infinite if part of the domain is left unmeasured."""
        return self._objective.tau(self._weigh(structures, weights, 'structures')[1])

    def tau_vs_composition(
        self,
        structures: Structures = (),
        compositions: Iterable[BySpecies] | None = None,
        weights: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """τ of the infinite random alloy at each composition (the paper's Fig. 1), by default on a grid."""
        information = self._objective.information(self._weigh(structures, weights, 'structures')[1])
        if compositions is None:
            return tabulate_alloys(
                self._tables, information, composition_grid(self._tables, self._candidates.mapped.pool)
            )
        plain = describe_region(self._tables.lattice)
        located = [locate_composition(self._tables, concentrations) for concentrations in compositions]
        return tabulate_alloys(self._tables, information, np.vstack([r.regroup(f[None], plain) for r, f in located]))

    def select(
        self,
        n_structures: int | None = None,
        *,
        budget: float | None = None,
        cost: Cost = None,
        target_tau: float | None = None,
        target_mev: float | None = None,
        required: Required = (),
        hedge: bool = True,
        effort: float = 1.0,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        random_seed: Seed = None,
    ) -> Design:
        """Pick the candidates with the lowest τ. Ctrl-C ends the search with the best design so far.

        Parameters
        ----------
        n_structures
            Pick exactly this many. With a target, at most this many.
        budget
            The most that the batch may cost.
        cost
            A function of Atoms, or one number per candidate. By default, the number of real atoms cubed.
        target_tau
            Return the smallest design that reaches this τ or, given ``cost`` or ``budget``, the cheapest.
        target_mev
            A target for σ√τ in meV per site, for a designer with a ``sigma``.
        required
            Indices of candidates, or Atoms, that must be picked. They are part of the count and the budget.
        hedge
            With a :class:`DecayPrior` and no weights, give up a little τ to discount extreme structures, and
            to suit least squares once the count reaches the pool's rank. ``False`` minimises τ alone.
        effort
            Scales the length of the search.
        time_limit
            Seconds. The search goes on until they are up or its chains agree, so the seed no longer fixes it.
        n_jobs
            The number of joblib workers for the chains. It does not change the design.
        """
        options = search_options(
            random_seed, effort, time_limit, self._n_jobs if n_jobs is None else n_jobs, hedge and self._hedges
        )
        if target_mev is not None:
            if self.sigma is None or target_tau is not None:
                raise ValueError('target_mev needs a designer with a sigma, such as Fit.sigma, and no target_tau.')
            target_tau = (check_positive(target_mev, 'target_mev') / 1000 / self.sigma) ** 2
        request = Request(n_structures, budget, target_tau, by_cost=budget is not None or cost is not None)
        selector, picks = self._candidates.make_selector(self._objective, self._base, cost, required)
        found = selector.select(request, options)
        search = {name: getattr(found, name) for name in ('lower_bound', 'history', 'random_seed', 'stop_reason')}
        return self._design(
            picks(found.indices), self.domain, settings=dict(self._candidates.mapped.pool.settings), **search
        )

    def learning_curve(
        self,
        counts: Iterable[int] | None = None,
        *,
        budgets: Iterable[float] | None = None,
        cost: Cost = None,
        hedge: bool = True,
        effort: float = 0.3,
        random_seed: Seed = None,
    ) -> pd.DataFrame:
        """τ, its lower bound and the cost of the best design for each count, or for each budget.

        By default the counts run from a quarter of the number of parameters to four times that number.
        With a ``sigma`` the table also gives σ√τ in meV.
        """
        options = search_options(random_seed, effort, None, self._n_jobs, hedge and self._hedges)
        selector = self._candidates.make_selector(self._objective, self._base, cost)[0]
        curve = pd.DataFrame(
            selector.trace(counts, budgets, options), columns=['n_structures', 'cost', 'tau', 'lower_bound']
        )
        return curve if self.sigma is None else curve.assign(error_mev=uncertainty_in_mev(self.sigma, curve['tau']))

    def generate(
        self,
        n_structures: int,
        supercells: Supercells,
        *,
        ranges: BySpecies | None = None,
        charges: Mapping[str, float] | None = None,
        min_distance: MinDistance | None = None,
        reduce_cells: bool = False,
        budget: float | None = None,
        cost: Cost = None,
        hedge: bool = True,
        effort: float = 1.0,
        time_limit: float | None = None,
        random_seed: Seed = None,
    ) -> Design:
        """Design the occupations of cells that are too large to enumerate.

        Parameters
        ----------
        supercells
            Cells as Atoms, or sizes in primitive cells, for which compact cells that alias the fewest
            pairs are proposed. Each structure takes the cell that serves it best.
        ranges, charges, min_distance
            As in :func:`enumerate_candidates`. A designer with neither a domain nor candidates narrows its
            default domain to the ranges and charges; ``Design.domain`` is the one that was used.
        reduce_cells
            Return a structure that repeats within its supercell in its smallest cell, which is cheaper.
        budget, cost, hedge, effort, time_limit
            As in :meth:`select`; here ``cost`` must be a function, and ``time_limit`` only shortens.
        """
        options = search_options(random_seed, effort, time_limit, hedge=hedge and self._hedges)
        count, tables = check_count(n_structures, 'n_structures'), self._tables
        limit = Budget.create(budget, cost)
        hnfs = resolve_supercells(tables, supercells, N_SHAPES, alias_free=True)
        walkers = build_walkers(describe_region(tables.lattice, ranges=ranges, charges=charges), hnfs, min_distance)
        if (ranges or charges) and self._given_domain is None and not len(self._candidates):
            smallest = min(walkers, key=lambda walker: walker.n_active)
            domain = domain_of_lattice(self.cluster_space, ranges, charges, smallest.supercell)
        else:
            domain = self.domain
        annealer = BatchAnnealer(tables, self._objective_for(domain), walkers, self._base, count, limit, options)
        pool, history, stop_reason = annealer.run()
        pool = smallest_cells(pool) if reduce_cells else pool
        return self._design(
            Picks(list(pool), np.full(count, -1), tables.vectors(pool), limit.cost(pool)),
            domain,
            settings={'supercells': hnfs.tolist(), 'ranges': ranges, 'charges': charges, 'min_distance': min_distance},
            lower_bound=None,
            history=read_only(history),
            random_seed=options.random_seed,
            stop_reason=stop_reason,
        )

    def audit(self, structures: Structures = ()) -> Audit:
        """Judge the base structures together with these: τ, rank, gaps, redundancy and what would help."""
        added, added_rows = self._weigh(structures, None, 'structures')
        pool, rows = StructurePool.join([self._base, added]), np.vstack([self._base_rows, added_rows])
        if not len(pool):
            raise ValueError('There is nothing to audit; give structures, or a designer with base_structures.')
        objective = self._objective.given(added_rows)
        information = objective.information(rows[:0])
        tau = information.tau(objective.domain)
        firsts = first_equivalents(pool, hash_rows(self._tables.vectors(pool)))
        duplicates = {int(index): int(firsts[index]) for index in np.flatnonzero(firsts != np.arange(len(pool)))}
        costs = evaluate_costs(None, self._candidates.mapped)
        left = self._candidates.available(pool, costs)
        selector = Selector(objective, left, costs[left.available], rows[:0], costs[:0])
        return Audit(
            n_structures=int(rows.any(axis=1).sum()),
            tau=tau,
            rank=Information(rows).rank,
            n_parameters=len(self._tables),
            gaps=find_gaps(self._tables, rows, left, costs[left.available]),
            duplicates=duplicates,
            redundant=find_redundant(rows, information, objective.domain, duplicates),
            n_to_halve_tau=selector.count_to_reach(tau / 2, self._hedges),
            tau_by_composition=tabulate_alloys(
                self._tables,
                information,
                composition_grid(self._tables, StructurePool.join([pool, self._candidates.mapped.pool])),
            ),
        )

    @cached_property
    def _objective(self) -> Objective:
        return self._objective_for(self.domain)

    def _objective_for(self, domain: DomainMatrix) -> Objective:
        return Objective.create(domain.matrix, self._precision).given(self._base_rows)

    def _weigh(self, structures: Structures, weights: ArrayLike | None, name: str) -> tuple[StructurePool, Array]:
        mapped = put_on_lattice(self._tables, structures, name)
        roots = np.sqrt(check_amounts(weights, len(mapped), f'The weights of {name}'))
        return mapped.pool, mapped.vectors(self._tables) * roots[:, None]

    def _design(self, picks: Picks, domain: DomainMatrix, lower_bound: float | None, **search: Any) -> Design:
        objective = self._objective_for(domain)
        with one_thread():
            prefix_taus = objective.prefix_taus(picks.rows)
            prefix_taus[-1] = tau = objective.tau(picks.rows)
        return Design(
            cluster_space=self.cluster_space,
            _ideal_structures=tuple(picks.structures),
            indices=read_only(picks.indices, int),
            tau=tau,
            lower_bound=None if lower_bound is None else min(lower_bound, tau),
            costs=read_only(picks.costs),
            prefix_taus=read_only(prefix_taus),
            domain=domain,
            prior=self.prior,
            sigma=self.sigma,
            n_base_structures=int(self._base_rows.any(axis=1).sum()),
            **search,
        )
