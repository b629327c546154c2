"""The cluster expansion of a surrogate's own values, in a unit that does not depend on theirs."""

from typing import NamedTuple

import numpy as np
from icet import ClusterSpace

from ce_design._support.arrays import Array
from ce_design._support.parallel import one_thread
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.fitting.learning import infer
from ce_design.fitting.priors import DecayPrior
from ce_design.lattice.equivalence import structure_keys
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.bayes.covariance import Covariance
from ce_design.linear_model.bayes.evidence import can_learn, log_evidence
from ce_design.linear_model.bayes.posterior_average import AveragedPosterior
from ce_design.linear_model.bayes.regression import Kernel, Regression

# A value is wild if the others miss it by this many times the median size of all mixing energies. Potentials give
# such values where they collapse.
WILD = 10
# Each pass drops the values that are wild and within a factor of two of the wildest, which distort the others.
MOST_PASSES = 10
# This many spare values settle the prior, and averaging over priors would only take seconds.
SETTLED_PRIOR = 100
# A surrogate is told from noise if interactions raise the log evidence of its values by this much: odds of 150 to 1.
LEAST_EVIDENCE = 5.0


class Expansion(NamedTuple):
    """A surrogate's values as s = Xu + r, in units of their spread about the plane of the singlets.

    Attributes
    ----------
    spread
        That unit, in the surrogate's own.
    parameters
        u, without the empty cluster and the singlets, which DFT sets anew.
    covariance
        The uncertainty of u.
    residuals
        r, by the key of each structure.
    noise_variance
        The mean square of r to expect in a new structure.
    kept
        The indices of the values that are not wild.
    """

    spread: float
    parameters: Array
    covariance: Array
    residuals: dict[int, float]
    noise_variance: float
    kept: Array

    def find_residuals(self, pool: StructurePool) -> Array:
        """r for each structure, or NaN if the surrogate has no value for it."""
        return np.array([self.residuals.get(key, np.nan) for key in structure_keys(pool).tolist()])


def expand(cluster_space: ClusterSpace, pool: StructurePool, values: Array) -> Expansion | None:
    """Fit a surrogate's values; None if the singlets and noise explain them."""
    tables = get_cluster_tables(cluster_space)
    vectors = tables.vectors(pool)
    kept = np.arange(len(pool))
    with one_thread():
        for n_passes in range(1, MOST_PASSES + 1):
            posterior = infer(cluster_space, DecayPrior(), vectors[kept], values[kept])
            regression = posterior.regression
            if not can_learn(regression):
                return None
            # The values less the plane of the singlets.
            mixing = regression.values - regression.rows @ (regression.contrasts.free_solver @ regression.values)
            misses = np.abs(np.nan_to_num(regression.residuals / np.sqrt(regression.slacks)))
            is_wild = misses > max(WILD * np.median(np.abs(mixing)), misses.max() / 2)
            if not is_wild.any() or n_passes == MOST_PASSES:
                break
            kept = kept[~is_wild]
        if not _shows_interactions(regression):
            return None
        if regression.n_spare >= SETTLED_PRIOR:
            posterior = AveragedPosterior(regression)
        covariance = posterior.measured_covariance
    # Strays keep their weight here. Among so many values they are real relaxations, which DFT will show too.
    spread = float(np.sqrt(np.mean(mixing**2)))
    return Expansion(
        spread=spread,
        parameters=np.where(tables.orders < 2, 0, regression.parameters) / spread,
        covariance=covariance / spread**2,
        residuals=dict(zip(structure_keys(pool)[kept].tolist(), regression.residuals / spread)),
        noise_variance=posterior.noise_variance / spread**2,
        kept=kept,
    )


def _shows_interactions(regression: Regression) -> bool:
    """Noise would otherwise be tried on the DFT data, where a few values can match it by chance."""
    noise_alone = Kernel(regression.contrasts, Covariance.from_sparse(0 * regression.prior.covariance.sparse))
    return log_evidence(regression, regression.kernel) - log_evidence(regression, noise_alone) > LEAST_EVIDENCE
