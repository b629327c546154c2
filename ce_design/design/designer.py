"""The front of the package: score, select, generate and audit training sets."""

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from icet import ClusterSpace
from numpy.typing import ArrayLike

from ce_design._support.arrays import Array, read_only
from ce_design._support.checks import check_amounts
from ce_design._support.parallel import one_thread
from ce_design._support.seeds import Seed
from ce_design.adapters.cluster_spaces import has_proposed_cutoffs
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.structures import Structures, put_on_lattice
from ce_design.candidates.compact_cells import Supercells
from ce_design.candidates.costs import Cost
from ce_design.candidates.distances import MinDistance
from ce_design.compositions.region import BySpecies
from ce_design.design.alloy_tau import tabulate_compositions, tabulate_grid
from ce_design.design.audit import Audit, audit_set
from ce_design.design.candidate_set import CandidateSet, Picks, Required
from ce_design.design.criterion import Criterion, Goal, check_noise
from ce_design.design.design import Design, uncertainty_in_mev
from ce_design.design.generation.batch import check_setup_time, generate_batch
from ce_design.design.generation.cells import AllowedCells
from ce_design.design.ground_state_rounds import GroundStateBatch, add_likeliest
from ce_design.design.settings import Settings
from ce_design.design.surrogates import get_passed_over, get_precision
from ce_design.domains.base import DomainMatrix, resolve_domain
from ce_design.fitting.fitted import Fit
from ce_design.fitting.phases.ground_states import GroundStateDomain
from ce_design.fitting.priors import DecayPrior, PriorLike
from ce_design.fitting.surrogates.surrogate import Surrogate
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.updates import prefix_taus
from ce_design.search.options import SearchOptions, search_options
from ce_design.search.selector import CurvePoint


class TrainingSetDesigner:
    """Chooses training structures that minimise τ = (XᵀX + Λ)⁻¹ : D (Mueller and Ceder, 2010, Eq. 21).

    Parameters
    ----------
    cluster_space
        The cluster space whose parameters the structures are to determine.
    candidates
        The structures that :meth:`select` picks from: any iterable of Atoms, or a StructureContainer.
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
        The noise in eV per site or, better, the fit of the base structures, whose own error then sets it.
        It gives uncertainties, and allows a target, in meV. With a fit, pass its ``prior`` and ``surrogate`` too.
    settings
        The ``Design.settings`` of an earlier round. Their ``supercells``, ``ranges``, ``charges`` and
        ``min_distance`` are the defaults of :meth:`generate`, and narrow the default domain if there are
        no candidates.
    surrogate
        Cheap values that the fit will correct. The design then pins down their scale too, and passes over
        the structures that relaxed off the lattice.
    n_jobs
        The number of joblib workers, for cluster vectors and annealing chains.

    Attributes
    ----------
    cluster_space
        A copy of the one given.
    prior, surrogate
        As given.

    Examples
    --------
    >>> from ase.build import bulk
    >>> from icet import ClusterSpace
    >>> import ce_design as cd
    >>> cs = ClusterSpace(bulk('Ag', a=4.0), [5.0], ['Ag', 'Pd'])
    >>> candidates = cd.enumerate_candidates(cs, 4)
    >>> designer = cd.TrainingSetDesigner(cs, candidates)
    >>> design = designer.select(8, random_seed=0)
    >>> design.tau < designer.score(candidates[:8])
    True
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
        sigma: float | Fit | None = None,
        settings: Mapping[str, Any] | None = None,
        surrogate: Surrogate | None = None,
        n_jobs: int | None = None,
    ) -> None:
        self._tables = get_cluster_tables(cluster_space)
        self.cluster_space = cluster_space.copy()
        self.prior = prior
        self.surrogate = surrogate
        self._noise = check_noise(sigma, self._tables)
        self._n_jobs = n_jobs
        self._settings = Settings.read(self._tables.lattice, settings or {})
        self._precision = get_precision(cluster_space, prior, surrogate)
        self._passed_over = get_passed_over(cluster_space, surrogate)
        self._given_domain = None if domain is None else resolve_domain(cluster_space, domain)
        self._default_domain: DomainMatrix | None = None
        self._candidates = CandidateSet(self._tables, candidates, weights, self._passed_over, n_jobs)
        self._can_hedge = isinstance(prior, DecayPrior) and weights is None
        # In a proposed space little is truncated, and hedging a selection gains nothing.
        self._hedges_selection = self._can_hedge and not has_proposed_cutoffs(cluster_space)
        self._base, self._base_rows = self._weigh(base_structures, base_weights, 'base_structures')

    @property
    def domain(self) -> DomainMatrix:
        """The population that τ averages over."""
        if self._given_domain is not None:
            return self._given_domain
        if self._default_domain is None:
            self._default_domain = self._build_default_domain()
        return self._default_domain

    @property
    def sigma(self) -> float | None:
        """The noise in eV per site that turns τ into an error over the domain; ``None`` if it is unknown."""
        return None if self._noise is None else self._criterion.sigma

    def score(self, structures: Structures = (), weights: ArrayLike | None = None) -> float:
        """Compute τ of the base structures plus these.

        Parameters
        ----------
        structures
            Any structures on the lattice; they need not be candidates.
        weights
            The weight of each in the fit.

        Returns
        -------
        float
            τ, which has no unit. It is infinite if part of the domain is left unmeasured.
        """
        _, rows = self._weigh(structures, weights, 'structures')
        return self._criterion.objective.tau(rows)

    def tau_vs_composition(
        self,
        structures: Structures = (),
        compositions: Iterable[BySpecies] | None = None,
        weights: ArrayLike | None = None,
    ) -> pd.DataFrame:
        """Tabulate τ of the random alloy against its composition (Mueller and Ceder, 2010, Eq. 27 and Fig. 1).

        Parameters
        ----------
        structures
            The training structures, besides the base structures.
        compositions
            Site fractions by species, such as ``[{'Pd': 0.25}, {'Pd': 0.5}]``. By default, a grid.
        weights
            The weight of each structure in the fit.

        Returns
        -------
        pandas.DataFrame
            A column for each site fraction, and ``tau``.
        """
        _, rows = self._weigh(structures, weights, 'structures')
        information = self._criterion.objective.information(rows)
        if compositions is None:
            return tabulate_grid(self._tables, information, self._candidates.mapped.pool, self._settings)
        return tabulate_compositions(self._tables, information, compositions)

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

        With a :class:`GroundStateDomain`, half of the batch goes to the likeliest ground states.

        Parameters
        ----------
        n_structures
            Pick exactly this many. With a target, at most this many.
        budget
            The most that the batch may cost, in the unit of ``cost``.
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
            to suit least squares once the count reaches the pool's rank. ``False`` minimises τ alone,
            and so does a designer whose cutoffs were proposed.
        effort
            Scales the length of the search.
        time_limit
            Seconds. The search goes on until they are up or its chains agree, so the seed no longer fixes it.
            A limit that the set-up alone would pass is refused at once.
        n_jobs
            The number of joblib workers for the chains. It does not change the design.
        random_seed
            An integer or a NumPy Generator. By default one is drawn, and the design records it.

        Returns
        -------
        Design
            The picks, ordered so that each prefix is a good design, with their τ and its lower bound.

        Examples
        --------
        >>> from ase.build import bulk
        >>> from icet import ClusterSpace
        >>> import ce_design as cd
        >>> cs = ClusterSpace(bulk('Ag', a=4.0), [5.0], ['Ag', 'Pd'])
        >>> candidates = cd.enumerate_candidates(cs, 4)
        >>> designer = cd.TrainingSetDesigner(cs, candidates)
        >>> len(designer.select(8, random_seed=0))
        8
        >>> designer.select(budget=200, random_seed=0).cost <= 200
        True
        """
        options = self._options(random_seed, effort, time_limit, n_jobs, hedge and self._hedges_selection)
        options = options.allow_for_set_up(*self._candidates.rows.shape)
        request = Goal(n_structures, budget, cost, target_tau, target_mev).as_request(self._criterion)
        required = add_likeliest(self._given_domain, self._candidates, self._base, request, cost, required)
        selector, picks = self._candidates.make_selector(self._criterion.objective, self._base, cost, required)
        found = selector.select(request, options)
        mapped = self._candidates.mapped
        return self._design(
            picks(found.indices),
            self._criterion,
            lower_bound=found.lower_bound,
            history=found.history,
            random_seed=found.random_seed,
            stop_reason=found.stop_reason,
            settings=dict(mapped.pool.settings),
            candidates=mapped.originals or mapped.pool,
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
        """Find the best design for each of several counts or budgets, to see how τ falls.

        Parameters
        ----------
        counts
            Numbers of structures. By default they run from a quarter of the number of parameters to four
            times that number or, with a prior and over 100 parameters, from 25 to 400.
        budgets
            Budgets in the unit of ``cost``, in place of the default counts.
        cost, hedge, effort, random_seed
            As in :meth:`select`.

        Returns
        -------
        pandas.DataFrame
            The columns ``n_structures``, ``cost``, ``tau`` and ``lower_bound`` and, for a designer with a
            ``sigma``, ``error_mev``, which is σ√τ in meV per site.

        Examples
        --------
        >>> from ase.build import bulk
        >>> from icet import ClusterSpace
        >>> import ce_design as cd
        >>> cs = ClusterSpace(bulk('Ag', a=4.0), [5.0], ['Ag', 'Pd'])
        >>> candidates = cd.enumerate_candidates(cs, 4)
        >>> designer = cd.TrainingSetDesigner(cs, candidates)
        >>> designer.learning_curve([4, 8, 16], random_seed=0)['tau'].is_monotonic_decreasing
        True
        """
        options = self._options(random_seed, effort, None, None, hedge and self._hedges_selection)
        selector, _ = self._candidates.make_selector(self._criterion.objective, self._base, cost)
        curve = pd.DataFrame(selector.trace(counts, budgets, options), columns=CurvePoint._fields)
        return curve if self.sigma is None else curve.assign(error_mev=uncertainty_in_mev(self.sigma, curve['tau']))

    def generate(
        self,
        n_structures: int | None = None,
        supercells: Supercells | None = None,
        *,
        ranges: BySpecies | None = None,
        charges: Mapping[str, float] | None = None,
        min_distance: MinDistance | None = None,
        reduce_cells: bool = False,
        budget: float | None = None,
        cost: Cost = None,
        target_tau: float | None = None,
        target_mev: float | None = None,
        hedge: bool = True,
        effort: float = 1.0,
        time_limit: float | None = None,
        n_jobs: int | None = None,
        random_seed: Seed = None,
    ) -> Design:
        """Design the occupations of cells that are too large to enumerate.

        With a :class:`GroundStateDomain`, it anneals for ground states and selects among those that it finds.
        Ctrl-C ends the search with the best design so far.

        Parameters
        ----------
        n_structures
            Generate exactly this many. With a target, at most this many.
        supercells
            Cells as Atoms, or sizes in primitive cells, for which compact cells that alias the
            fewest pairs are proposed. Each structure takes the cell that serves it best.
            Only a designer whose ``settings`` hold cells can do without.
        ranges, charges, min_distance
            As in :func:`enumerate_candidates`. A designer with neither a domain nor candidates narrows its
            default domain to them; ``Design.domain`` is the one that was used.
        reduce_cells
            Return a structure that repeats within its supercell in its smallest cell, which is cheaper.
            A budget counts the whole supercells.
        budget
            The most that the batch may cost, in the unit of ``cost``.
        cost
            A function of Atoms. By default, the number of real atoms cubed.
        target_tau
            Return the smallest design found that reaches this τ or, given ``cost`` or ``budget``, the cheapest.
        target_mev
            A target for σ√τ in meV per site, for a designer with a ``sigma``.
        hedge
            With a :class:`DecayPrior`, give up a little τ to discount extreme structures.
        effort
            Scales the length of the search.
        time_limit
            Seconds. It only shortens the search, and the seed then no longer fixes the design.
        n_jobs
            The number of threads; by default the designer's. It does not change the design.
        random_seed
            An integer or a NumPy Generator. By default one is drawn, and the design records it.

        Returns
        -------
        Design
            The new structures. It has no lower bound, and its ``indices`` are −1.

        Examples
        --------
        >>> from ase.build import bulk
        >>> from icet import ClusterSpace
        >>> import ce_design as cd
        >>> cs = ClusterSpace(bulk('Ag', a=4.0), [5.0], ['Ag', 'Pd'])
        >>> design = cd.TrainingSetDesigner(cs).generate(4, 16, random_seed=0)
        >>> [len(structure) for structure in design.structures]
        [16, 16, 16, 16]
        """
        options = self._options(random_seed, effort, time_limit, n_jobs, hedge and self._can_hedge)
        goal = Goal(n_structures, budget, cost, target_tau, target_mev)
        settings = self._settings.updated(Settings(supercells, ranges, charges, min_distance))
        taken = StructurePool.join([self._base, self._passed_over])
        if isinstance(self._given_domain, GroundStateDomain):
            cells = settings.or_min_distance(self._given_domain.fit.min_distance).allowed_cells(self._tables)
            check_setup_time(cells, options, builds_domain=False)
            annealed = GroundStateBatch(self._given_domain, cells, taken, n_structures, options, reduce_cells)
            criterion = self._criterion_for(annealed.domain)
            batch = annealed.select(criterion.objective, goal.as_request(criterion), cost)
        else:
            cells = settings.allowed_cells(self._tables)
            criterion = self._criterion_for_cells(cells, settings, options)
            request = goal.as_request(criterion)
            batch = generate_batch(
                cells, criterion.objective, taken, request, options, cost=cost, reduce_cells=reduce_cells
            )
        return self._design(batch.picks, criterion, **batch.search)

    def audit(self, structures: Structures = (), *, fit: Fit | None = None) -> Audit:
        """Judge the base structures together with these: τ, rank, gaps, redundancy and what would help.

        Parameters
        ----------
        structures
            The training structures, besides the base structures.
        fit
            A fit to their values, if those are known. The audit then also judges the cutoffs.
            By default, the designer's ``sigma`` if that is a fit.

        Returns
        -------
        Audit
            The verdict. Its indices count the base structures first.

        Examples
        --------
        >>> from ase.build import bulk
        >>> from icet import ClusterSpace
        >>> import ce_design as cd
        >>> cs = ClusterSpace(bulk('Ag', a=4.0), [5.0], ['Ag', 'Pd'])
        >>> candidates = cd.enumerate_candidates(cs, 4)
        >>> designer = cd.TrainingSetDesigner(cs, candidates)
        >>> designer.audit([*candidates[:6], candidates[2].repeat(2)]).duplicates
        {6: 2}
        """
        added, added_rows = self._weigh(structures, None, 'structures')
        if fit is None and isinstance(self._noise, Fit):
            fit = self._noise
        return audit_set(
            self._criterion,
            StructurePool.join([self._base, added]),
            added_rows,
            self._candidates,
            settings=self._settings,
            fit=fit,
            hedge=self._hedges_selection,
        )

    def _build_default_domain(self) -> DomainMatrix:
        if len(self._candidates):
            return self._candidates.default_domain(self._base_rows, has_prior=self.prior is not None)
        return self._settings.default_domain(self.cluster_space)

    @cached_property
    def _criterion(self) -> Criterion:
        return self._criterion_for(self.domain)

    def _criterion_for(self, domain: DomainMatrix) -> Criterion:
        return Criterion(domain, self._precision, self._base_rows, self._noise)

    def _criterion_for_cells(self, cells: AllowedCells, settings: Settings, options: SearchOptions) -> Criterion:
        """The designer's own, unless the filters narrow its default domain. The time limit is checked first."""
        is_default = self._given_domain is None
        narrows = is_default and settings.overrules(self._candidates.mapped.pool)
        lacks_domain = is_default and self._default_domain is None and not len(self._candidates)
        check_setup_time(cells, options, builds_domain=narrows or lacks_domain)
        return self._criterion_for(cells.default_domain(self.cluster_space)) if narrows else self._criterion

    def _options(
        self, random_seed: Seed, effort: float, time_limit: float | None, n_jobs: int | None, hedge: bool
    ) -> SearchOptions:
        n_jobs = self._n_jobs if n_jobs is None else n_jobs
        return search_options(random_seed, effort, time_limit, n_jobs, hedge)

    def _weigh(self, structures: Structures, weights: ArrayLike | None, name: str) -> tuple[StructurePool, Array]:
        """The ideal structures, and their cluster vectors times the square roots of their weights."""
        mapped = put_on_lattice(self._tables, structures, name)
        roots = np.sqrt(check_amounts(weights, len(mapped), f'The weights of {name}'))
        return mapped.pool, mapped.vectors(self._tables) * roots[:, None]

    def _design(self, picks: Picks, criterion: Criterion, lower_bound: float | None, **search: Any) -> Design:
        with one_thread():
            taus = prefix_taus(criterion.objective, picks.rows)
        tau = float(taus[-1])
        return Design(
            cluster_space=self.cluster_space,
            _ideal_structures=tuple(picks.structures),
            indices=read_only(picks.indices, int),
            tau=tau,
            lower_bound=None if lower_bound is None else min(lower_bound, tau),
            costs=read_only(picks.costs),
            prefix_taus=read_only(taus),
            domain=criterion.domain,
            domain_is_given=self._given_domain is not None,
            prior=self.prior,
            surrogate=self.surrogate,
            sigma=criterion.sigma,
            n_base_structures=int(self._base_rows.any(axis=1).sum()),
            **search,
        )
