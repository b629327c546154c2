"""What a design is judged by, τ and σ√τ over one domain, and how far a user wants to go."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.checks import check_positive
from ce_design.adapters.cluster_tables import ClusterTables
from ce_design.candidates.costs import Cost
from ce_design.design.design import uncertainty_in_mev
from ce_design.domains.base import DomainMatrix
from ce_design.fitting.fitted import Fit
from ce_design.linear_model.tau import Objective
from ce_design.search.options import Request, check_request


@dataclass(frozen=True, eq=False)
class Criterion:
    """A domain with a designer's Λ, weighted base rows and ``sigma`` argument."""

    domain: DomainMatrix
    precision: Array | None
    base_rows: Array
    noise: float | Fit | None

    @cached_property
    def objective(self) -> Objective:
        """τ of rows that are added to the base."""
        return Objective.create(self.domain.matrix, self.precision).given(self.base_rows)

    @cached_property
    def sigma(self) -> float | None:
        """The σ in eV per site that turns τ into an error over the domain, or None if there is no such σ."""
        if not self.domain._in_fit_unit:
            return None
        if not isinstance(self.noise, Fit):
            return self.noise
        fit = self.noise
        sigma = fit.effective_sigma(self.domain)
        if fit.quantity.unit != 'eV' or not 0 < sigma < np.inf:
            return None
        # A narrower prior than the fit's gives a lower τ, but the fit's structures leave the same error.
        variance = np.sum(fit._posterior.measured_covariance * self.domain.matrix)
        tau = self.objective.without_data().tau(fit._posterior.regression.rows)
        return max(sigma, float(np.sqrt(variance / tau)))


@dataclass(frozen=True)
class Goal:
    """These arguments of ``select`` and ``generate``, checked before any work is done."""

    n_structures: int | None
    budget: float | None
    cost: Cost
    target_tau: float | None
    target_mev: float | None

    def __post_init__(self) -> None:
        if self.target_mev is not None:
            check_positive(self.target_mev, 'target_mev')
            if self.target_tau is not None:
                raise ValueError('Give `target_mev` or `target_tau`, not both.')
        check_request(self.n_structures, self.budget, self.target_mev or self.target_tau)

    def as_request(self, criterion: Criterion) -> Request:
        """The same for a search, which knows only τ."""
        target_tau = self.target_tau
        if self.target_mev is not None:
            if criterion.sigma is None:
                raise ValueError(
                    '`target_mev` needs a designer with a `sigma`, such as a fit of enough energies to tell their '
                    'noise, and a domain of structures; give those, or `target_tau`.'
                )
            target_tau = tau_for_mev(self.target_mev, criterion.sigma)
        by_cost = self.budget is not None or self.cost is not None
        return Request(self.n_structures, self.budget, target_tau, by_cost)


def check_noise(sigma: float | Fit | None, tables: ClusterTables) -> float | Fit | None:
    """A designer's ``sigma``, if it is a positive number or a fit in the designer's cluster space."""
    if not isinstance(sigma, Fit):
        return None if sigma is None else check_positive(sigma, 'sigma')
    if sigma._tables.fingerprint != tables.fingerprint:
        raise ValueError('`sigma` is a fit in another cluster space; fit in that of the designer, or give a number.')
    return sigma


def tau_for_mev(error_mev: float, sigma: float) -> float:
    """The τ at which σ√τ is this many meV, for a noise σ in eV."""
    return float((error_mev / uncertainty_in_mev(sigma, 1)) ** 2)
