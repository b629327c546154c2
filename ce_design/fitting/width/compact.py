"""The few orbits that reproduce a wide model over a domain, so that Monte Carlo stays fast."""

from typing import NamedTuple

import numpy as np
from icet import ClusterExpansion, ClusterSpace
from scipy.linalg import solve_triangular

from ce_design._support.arrays import Array
from ce_design.adapters.cluster_tables import ClusterTables, get_cluster_tables
from ce_design.fitting.phases.keep_ground_states import Freedom, HullKeeper
from ce_design.fitting.units import Quantity
from ce_design.linear_model.bayes.posterior_average import AveragedPosterior

# Added to the diagonal of D, as a share of its largest entry, so that parameters which the domain cannot tell
# apart still have a solution. Rounding leaves about a thousandth of this.
RIDGE = 1e-11
# Where the chosen orbits cannot keep the hull, more are added until this share of the difference is left.
TIGHTENING = 0.8
# The calculated structures join the domain with this weight, so that one without them still leads to useful orbits.
CALCULATED_WEIGHT = 0.01


class WideModel(NamedTuple):
    """A model to reproduce over a domain D, and the RMS error that it has there itself."""

    parameters: Array
    domain: Array
    error: float

    @classmethod
    def create(cls, posterior: AveragedPosterior, domain: Array) -> WideModel:
        """A fit as the target. Its error includes the noise, for each unit of weight that the domain holds."""
        variance = np.sum(posterior.measured_covariance * domain) + posterior.noise_variance * domain[0, 0]
        return cls(posterior.parameters, domain, float(np.sqrt(variance)))

    def difference(self, parameters: Array) -> float:
        """The RMS difference of another model from this one, over the domain."""
        change = parameters - self.parameters
        return float(np.sqrt(max(change @ self.domain @ change, 0)))


def weigh_by_precision(posterior: AveragedPosterior, vectors: Array) -> Array:
    """D for some vectors, in which one that the fit predicts badly anyway counts for little."""
    variances = posterior.variances(vectors) + posterior.noise_variance
    precisions = 1 / variances if posterior.noise_variance else np.ones(len(vectors))
    return vectors.T * (precisions / precisions.sum()) @ vectors


def compact_expansion(
    cluster_space: ClusterSpace, target: WideModel, tolerance: float, quantity: Quantity, keeper: HullKeeper | None
) -> ClusterExpansion:
    """The pruned model, whose ``metadata`` says what was dropped and what that cost."""
    tables = get_cluster_tables(cluster_space)
    if keeper is None:
        kept = _choose_columns(tables, target, tolerance * target.error)
        parameters = project(target, kept)
    else:
        domain = target.domain + CALCULATED_WEIGHT * target.error**2 * keeper.domain
        corrected = WideModel(keeper.most_probable(target.parameters), domain, target.error)
        kept, parameters = _shrink_on_hull(tables, corrected, tolerance * target.error, keeper)
    dropped = np.unique(tables.orbits[~kept]).tolist()
    small_space = cluster_space.copy()
    if dropped:
        small_space.prune_orbit_list(dropped)

    difference = target.difference(parameters)
    terms = tables.multiplicities * (tables.orders > 0)
    extra_error = np.hypot(1, difference / target.error) - 1 if target.error else 0.0
    metadata = {
        'orbits_kept': f'{len(tables.terms) - len(dropped)} of {len(tables.terms)}',
        'parameters_kept': f'{kept.sum()} of {len(tables)}',
        'cluster_terms_kept': f'{terms[kept].sum():,.0f} of {terms.sum():,.0f}',
        'difference_from_the_fit': quantity.format(difference),
        'expected_extra_error': f'{extra_error:.1%}',
    }
    if keeper is not None:
        metadata['calculated_hull'] = keeper.describe(parameters)
        metadata['change_to_keep_the_hull'] = quantity.format(target.difference(corrected.parameters))
    return ClusterExpansion(small_space, parameters[kept], metadata)


def _shrink_on_hull(
    tables: ClusterTables, target: WideModel, allowed_difference: float, keeper: HullKeeper
) -> tuple[Array, Array]:
    """The columns and parameters of the first model that keeps the hull, as the target does, and is near enough."""
    kept = _choose_columns(tables, target, allowed_difference)
    while not kept.all():
        projected = project(target, kept)
        # A change that these columns can make is orthogonal to what they leave out, so the squares add.
        room = allowed_difference**2 - target.difference(projected) ** 2
        factor = np.linalg.cholesky(_regular(target.domain)[np.ix_(kept, kept)])
        root = np.zeros((len(kept), len(factor)))
        root[kept] = solve_triangular(factor, np.eye(len(factor)), lower=True).T
        parameters = keeper.correct(projected, Freedom(root, np.sqrt(max(room, 0))))
        if parameters is not None:
            return kept, parameters
        more = _choose_columns(tables, target, TIGHTENING * target.difference(projected))
        kept = more if more.sum() > kept.sum() else np.ones_like(kept)
    return kept, target.parameters


def _choose_columns(tables: ClusterTables, target: WideModel, allowed_difference: float) -> Array:
    return np.isin(tables.orbits, choose_orbits(tables, target, allowed_difference)) | (tables.orders < 2)


def choose_orbits(tables: ClusterTables, target: WideModel, allowed_difference: float) -> list[int]:
    """Add orbits to the singlets until the RMS difference from the target is allowed.

    Each step takes the orbit that explains most of what is left, over the square root of its cluster terms.
    """
    columns = [np.unique(terms.columns) for terms in tables.terms]
    root_costs = np.sqrt([tables.multiplicities[own].sum() for own in columns])
    # The singlets are kept anyway, and their large parameters would cost digits.
    remainder = _Remainder(target.domain, np.where(tables.orders < 2, 0, target.parameters), columns)
    remainder.take(np.flatnonzero(tables.orders < 2))
    is_open = np.array([tables.orders[own[0]] > 1 for own in columns])
    chosen = []
    while is_open.any() and remainder.mean_square > allowed_difference**2:
        best = int(np.argmax(np.where(is_open, remainder.gains() / root_costs, -np.inf)))
        remainder.take(columns[best])
        is_open[best] = False
        chosen.append(best)
    return chosen


def project(target: WideModel, kept: Array) -> Array:
    """The parameters, zero outside ``kept``, whose predictions are nearest to the target's over its domain."""
    own = _regular(target.domain)[np.ix_(kept, kept)]
    lost = target.domain[np.ix_(kept, ~kept)] @ target.parameters[~kept]
    parameters = np.zeros(len(kept))
    parameters[kept] = target.parameters[kept] + np.linalg.solve(own, lost)
    return parameters


def _regular(domain: Array) -> Array:
    return domain + RIDGE * domain.diagonal().max() * np.eye(len(domain))


class _Remainder:
    """The part of a model that the columns taken so far cannot express: a Cholesky factorisation of D, by blocks."""

    def __init__(self, domain: Array, parameters: Array, orbit_columns: list[Array]) -> None:
        self._domain = _regular(domain)
        self._floor = RIDGE * domain.diagonal().max() / 2
        self._factor = np.zeros_like(domain)
        self._n_taken = 0
        self._overlaps = self._domain @ parameters
        self.mean_square = float(parameters @ self._overlaps)

        # Orbits with equally many columns are handled as one array.
        sizes = np.array([len(own) for own in orbit_columns])
        self._orbits = [np.flatnonzero(sizes == size) for size in np.unique(sizes)]
        self._columns = [np.array([orbit_columns[orbit] for orbit in orbits]) for orbits in self._orbits]
        self._blocks = [self._domain[own[:, :, None], own[:, None]] for own in self._columns]

    def gains(self) -> Array:
        """How much of the mean square each orbit would explain."""
        gains = np.zeros(sum(map(len, self._orbits)))
        for orbits, columns, blocks in zip(self._orbits, self._columns, self._blocks):
            overlaps = self._overlaps[columns][..., None]
            solved = np.linalg.solve(blocks + self._floor * np.eye(columns.shape[1]), overlaps)
            gains[orbits] = np.sum(overlaps * solved, axis=(1, 2))
        return gains

    def take(self, columns: Array) -> None:
        """Remove all that these columns can express."""
        factor = self._factor[: self._n_taken]
        rows = self._domain[columns] - factor[:, columns].T @ factor
        root = np.linalg.cholesky(rows[:, columns])
        rows = np.linalg.solve(root, rows)
        explained = np.linalg.solve(root, self._overlaps[columns])

        self._factor[self._n_taken : self._n_taken + len(columns)] = rows
        self._n_taken += len(columns)
        self._overlaps -= explained @ rows
        self.mean_square -= float(explained @ explained)
        for own, blocks in zip(self._columns, self._blocks):
            blocks -= np.einsum('koa,kob->oab', rows[:, own], rows[:, own])
