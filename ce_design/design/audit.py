"""A verdict on a set of training structures that a user already has."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import qr
from scipy.sparse.csgraph import connected_components

from ce_design._support.arrays import Array
from ce_design._support.checks import list_some
from ce_design._support.reports import Report, format_number
from ce_design.candidates.costs import evaluate_costs
from ce_design.design.alloy_tau import tabulate_grid
from ce_design.design.candidate_set import CandidateSet
from ce_design.design.criterion import Criterion
from ce_design.design.design import uncertainty_in_mev
from ce_design.design.settings import Settings
from ce_design.fitting.fitted import Fit
from ce_design.fitting.width.verdict import CutoffVerdict
from ce_design.lattice.equivalence import first_equivalents
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.bayes.regression import FREE
from ce_design.linear_model.factors import compress, squared_norms
from ce_design.linear_model.hashing import hash_rows
from ce_design.linear_model.tau import LEAK_TOLERANCE, Information, Objective
from ce_design.linear_model.updates import TrackedRows
from ce_design.search.problem import RowPool, largest
from ce_design.search.selector import Selector

# A structure is redundant if the set does without it at a rise in τ below this share of 1/n.
REDUNDANT_SHARE = 0.1
# A structure whose leverage is closer to 1 is the only one to measure some direction.
LEAST_SLACK = 1e-6
# Each pass over the pool tries this many candidates for each direction of the gaps, and this many more.
TRIED_PER_DIRECTION, LEAST_TRIED = 2, 300
# A printed audit lists this many gaps. Of a longer table than this it shows so many rows, from the best to the worst.
GAPS_SHOWN, LONGEST_TABLE, SAMPLE_LENGTH = 8, 11, 7


@dataclass(frozen=True)
class Gap:
    """Parameters that the data cannot determine, and candidates that would.

    Attributes
    ----------
    parameters
        Their columns in the cluster vector. One parameter alone is unmeasured; several cannot be told apart.
    names
        Their orbits in words.
    fixes
        The indices of candidates that measure them.
    closable
        Whether those candidates close the gap fully.
    """

    parameters: tuple[int, ...]
    names: tuple[str, ...]
    fixes: tuple[int, ...]
    closable: bool

    def __str__(self) -> str:
        problem = 'is unmeasured' if len(self.names) == 1 else 'cannot be told apart'
        remedy = 'no candidate fixes this'
        if self.fixes:
            remedy = f'{"fixed" if self.closable else "partly fixed"} by candidates {list_some(self.fixes)}'
        return f'{list_some(self.names, 4)} {problem}; {remedy}'


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Report):
    """How good a set is. Its indices count the base structures first, then the audited ones.

    Attributes
    ----------
    n_structures
        The number of structures, without those of weight zero.
    tau
        τ for the designer's domain and prior.
    rank
        The rank of the cluster vectors alone; least squares needs ``n_parameters``.
    n_parameters
        The number of parameters of the cluster space.
    gaps
        The orbits that are unmeasured or cannot be told apart.
    duplicates
        For each structure that is equivalent to an earlier one, the index of that one.
    redundant
        Structures that can all be dropped together, at the same rank and almost the same τ.
    n_to_halve_tau
        How many more candidates halve τ, to within 2%, or make it finite; ``None`` if the candidates cannot.
    tau_by_composition
        τ of random alloys over a grid of compositions.
    prior_bridges_gaps
        Whether the gaps are only those to expect of fewer structures than parameters, where the prior stands in
        for data. They are then not printed.
    sigma
        The designer's noise in eV per site, if it has one.
    cutoffs
        What the values say of the cutoffs, if the audit was given a fit and that can tell.
    """

    n_structures: int
    tau: float
    rank: int
    n_parameters: int
    gaps: tuple[Gap, ...]
    duplicates: dict[int, int]
    redundant: tuple[int, ...]
    n_to_halve_tau: int | None
    tau_by_composition: pd.DataFrame
    prior_bridges_gaps: bool = False
    sigma: float | None = None
    cutoffs: CutoffVerdict | None = None

    @property
    def error_mev(self) -> float | None:
        """σ√τ, the RMS uncertainty over the domain in meV per site; ``None`` without a ``sigma``."""
        return None if self.sigma is None else float(uncertainty_in_mev(self.sigma, self.tau))

    @property
    def unmeasured(self) -> list[str]:
        """The names of the parameters that no structure measures."""
        return [gap.names[0] for gap in self.gaps if len(gap.names) == 1]

    @property
    def indistinguishable(self) -> list[tuple[str, ...]]:
        """The names of the parameters that cannot be told apart, group by group."""
        return [gap.names for gap in self.gaps if len(gap.names) > 1]

    def to_dataframe(self) -> pd.DataFrame:
        """Tabulate τ against composition.

        Returns
        -------
        pandas.DataFrame
            A copy of ``tau_by_composition``: a column for each site fraction, and ``tau``.
        """
        return self.tau_by_composition.copy()

    def _facts(self) -> list[tuple[str, str]]:
        facts = [('structures', str(self.n_structures)), ('tau', format_number(self.tau))]
        if self.error_mev is not None:
            facts.append(('uncertainty', f'{format_number(self.error_mev, 3)} meV per site'))
        rank = f'{self.rank} of {self.n_parameters}'
        facts.append(('rank', f'{rank}; the prior covers the rest' if self.prior_bridges_gaps else rank))
        gaps = () if self.prior_bridges_gaps else self.gaps
        facts += [('gap', str(gap)) for gap in gaps[:GAPS_SHOWN]]
        if len(gaps) > GAPS_SHOWN:
            facts.append(('more gaps', str(len(gaps) - GAPS_SHOWN)))
        facts.append(('duplicates', list_some([f'{later} = {first}' for later, first in self.duplicates.items()])))
        facts.append(('redundant', list_some(self.redundant)))
        more = f'{self.n_to_halve_tau} more structures' if self.n_to_halve_tau else 'out of reach with these candidates'
        facts.append(('to halve tau' if self.tau < np.inf else 'to a finite tau', more))
        if self.cutoffs is not None:
            facts.append(('cutoffs', self.cutoffs.summary))
        return facts

    def _table(self) -> pd.DataFrame:
        table = self.tau_by_composition
        if len(table) <= LONGEST_TABLE:
            return table
        return table.sort_values('tau').iloc[np.linspace(0, len(table) - 1, SAMPLE_LENGTH).astype(int)]


def audit_set(
    criterion: Criterion,
    pool: StructurePool,
    added_rows: Array,
    candidates: CandidateSet,
    *,
    settings: Settings,
    fit: Fit | None,
    hedge: bool,
) -> Audit:
    """Judge a pool, which holds the criterion's base structures and then those of ``added_rows``."""
    if not len(pool):
        raise ValueError('There is nothing to audit; give structures, or a designer with `base_structures`.')
    tables = candidates.tables
    rows = np.vstack([criterion.base_rows, added_rows])
    no_rows = rows[:0]
    is_present = np.count_nonzero(rows, axis=1) > 0
    objective = criterion.objective.given(added_rows)
    information = objective.information(no_rows)
    tau = information.tau(objective.domain)
    without_prior = Information(rows)
    duplicates = find_duplicates(pool, tables.vectors(pool), is_present)

    costs = evaluate_costs(None, candidates.mapped)
    left = candidates.available(pool, costs)
    selector = Selector(objective, left, costs[left.available], no_rows, costs[:0])
    everything = StructurePool.join([pool, candidates.mapped.pool])
    return Audit(
        n_structures=int(is_present.sum()),
        tau=tau,
        rank=without_prior.rank,
        n_parameters=len(tables),
        gaps=group_unmeasured(tables.names, without_prior, left, costs[left.available]),
        duplicates=duplicates,
        redundant=find_redundant(objective.without_data(), rows, duplicates),
        n_to_halve_tau=selector.count_to_reach(tau / 2, hedge),
        tau_by_composition=tabulate_grid(tables, information, everything, settings),
        prior_bridges_gaps=prior_bridges_gaps(objective, rows[is_present]),
        sigma=criterion.sigma,
        cutoffs=None if fit is None else fit.judge_cutoffs(),
    )


def group_unmeasured(names: Sequence[str], data: Information, candidates: RowPool, costs: Array) -> tuple[Gap, ...]:
    """Group the parameters by the unmeasured directions that mix them, and find candidates that measure those."""
    null_space = data.null_space
    is_mixed = np.abs(null_space @ null_space.T) > LEAK_TOLERANCE
    labels = connected_components(is_mixed, directed=False)[1]
    # With the default cost, this is the number of atoms.
    sizes = np.cbrt(np.maximum(costs, 1))
    useful = _reach_into(null_space, candidates, sizes)
    leaks = candidates[useful] @ null_space
    gaps = []
    for label in np.unique(labels[is_mixed.diagonal()]):
        parameters = np.flatnonzero(labels == label)
        # A direction lies wholly inside a group or outside it, so the singular values are 1 or 0.
        _, values, directions = np.linalg.svd(null_space[parameters], full_matrices=False)
        own_leaks = leaks @ directions[values > 0.5].T
        fixes = candidates.available[useful[_pick_independent(own_leaks, sizes[useful])]]
        gaps.append(
            Gap(
                parameters=tuple(parameters.tolist()),
                names=tuple(names[index] for index in parameters.tolist()),
                fixes=tuple(fixes.tolist()),
                closable=len(fixes) == own_leaks.shape[1],
            )
        )
    return tuple(gaps)


def _reach_into(directions: Array, candidates: RowPool, sizes: Array) -> Array:
    """The positions of a few candidates that measure as many of these directions as the whole pool does."""
    useful = np.zeros(0, dtype=np.int64)
    while directions.size and len(candidates):
        reaches = np.sqrt(candidates.squared_norms(directions))
        reaching = np.flatnonzero(reaches > LEAK_TOLERANCE)
        if not len(reaching):
            break
        n_tried = TRIED_PER_DIRECTION * directions.shape[1] + LEAST_TRIED
        furthest = reaching[largest(reaches[reaching] / sizes[reaching], n_tried)]
        useful = np.union1d(useful, furthest)
        _, values, vectors = np.linalg.svd(compress(candidates[furthest] @ directions))
        n_measured = max(np.count_nonzero(values > LEAK_TOLERANCE), 1)
        directions = directions @ vectors[n_measured:].T
    return useful


def _pick_independent(leaks: Array, sizes: Array) -> Array:
    """The rows that span all of them. Pivoting picks those that reach furthest for their size."""
    if not len(leaks):
        return np.zeros(0, dtype=np.int64)
    triangle, order = qr((leaks / sizes[:, None]).T, mode='r', pivoting=True)
    pivots = order[: min(leaks.shape)]
    return pivots[np.abs(triangle.diagonal()) * sizes[pivots] > LEAK_TOLERANCE]


def prior_bridges_gaps(objective: Objective, rows: Array) -> bool:
    """Whether there are fewer rows than parameters, and yet they measure all that the prior leaves free."""
    if not objective.has_full_prior or len(rows) >= rows.shape[1]:
        return False
    # Twice the precision of a free parameter allows for rounding.
    is_free = squared_norms(objective.prior_rows.T) < 2 * FREE
    if not is_free.any():
        return True
    return not Information(rows[:, is_free]).count_unmeasured(objective.domain[np.ix_(is_free, is_free)])


def find_duplicates(pool: StructurePool, vectors: Array, is_present: Array) -> dict[int, int]:
    """For each structure that is equivalent to an earlier one, that one. Those of weight zero do not count."""
    present = np.flatnonzero(is_present)
    if not len(present):
        return {}
    firsts = present[first_equivalents(pool.take(present), hash_rows(vectors[present]))]
    return {int(index): int(first) for index, first in zip(present, firsts) if index != first}


def find_redundant(objective: Objective, rows: Array, duplicates: dict[int, int]) -> tuple[int, ...]:
    """The duplicates, then one row after another whose loss costs no rank and little τ. ``objective`` has no data."""
    is_present = np.count_nonzero(rows, axis=1) > 0
    is_kept = is_present.copy()
    is_kept[list(duplicates)] = False
    information = objective.information(rows[is_kept])
    bayesian = TrackedRows.from_information(rows, information, objective.domain)
    plain = TrackedRows.from_information(rows, Information(rows[is_kept]), objective.domain)
    while is_kept.any():
        is_spare = is_kept & (plain.leverages < 1 - LEAST_SLACK)
        losses = np.where(is_spare, bayesian.losses(), np.inf)
        least = int(np.argmin(losses))
        if losses[least] > REDUNDANT_SHARE * bayesian.tau / is_kept.sum():
            break
        is_kept[least] = False
        bayesian.remove(least)
        plain.remove(least)
    return tuple(np.flatnonzero(is_present & ~is_kept).tolist())
