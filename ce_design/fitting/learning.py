"""From a prior and data to a posterior, with the numbers of a decay prior learned on the way."""

from dataclasses import replace

import numpy as np
from icet import ClusterSpace

from ce_design._support.arrays import Array
from ce_design.adapters.cluster_tables import ClusterTables, get_cluster_tables
from ce_design.fitting.decay import distort, get_decay_covariance, n_distortions
from ce_design.fitting.priors import USUAL_SMOOTHNESS, CoupledPrior, DecayPrior, PriorLike, resolve_prior
from ce_design.linear_model.bayes.covariance import Covariance
from ce_design.linear_model.bayes.evidence import PriorFamily, can_learn, learn
from ce_design.linear_model.bayes.posterior_average import AveragedPosterior
from ce_design.linear_model.bayes.regression import GaussianPrior, Regression

# How far the logarithms of the strength and the order decay, and the radial decay, differ between systems.
EXPONENT_SPREAD = np.array([1.3, 0.75, 1.0])
# The same for the logarithm of the smoothness.
SMOOTHNESS_SPREAD = 1.2
# The same for the entries of the logarithm of a species covariance.
SPECIES_SPREAD = 0.7
# A product of learned species covariances over three or four sites would all but rule out some interactions, and make
# the error bars too small. So this share of each orbit's covariance ignores them.
EVEN_SHARE = 0.25


def infer(
    cluster_space: ClusterSpace, prior: PriorLike, rows: Array, values: Array, learn_prior: bool = True
) -> AveragedPosterior:
    """The posterior, for rows and values that are scaled to equal noise."""
    tables = get_cluster_tables(cluster_space)
    start = find_decay_prior(prior)
    if start is None:
        precision = resolve_prior(cluster_space, prior)
        fixed = GaussianPrior.from_precision(np.zeros((len(tables), len(tables))) if precision is None else precision)
        return AveragedPosterior(Regression(rows, values, fixed))

    ties = prior._ties(tables) if isinstance(prior, CoupledPrior) else np.zeros((0, len(tables)))
    free = np.equal.outer(np.arange(len(tables)), np.flatnonzero(tables.orders < 2)).astype(float)
    regression = Regression(rows, values, GaussianPrior(start._covariance(cluster_space), free, ties))
    if not learn_prior or not can_learn(regression):
        return AveragedPosterior(regression)

    decays = DecayFamily(tables, start)
    family = PriorFamily(decays.covariance, decays.n_hyperparameters)
    steps = learn(regression, family)
    return AveragedPosterior(
        Regression(rows, values, GaussianPrior(family.covariance(steps), free, ties)), family, steps
    )


def learned_prior(cluster_space: ClusterSpace, prior: PriorLike, steps: Array) -> PriorLike:
    """A prior with its decay prior moved by some steps; with none, as it is."""
    start = find_decay_prior(prior)
    if start is None or not len(steps):
        return prior
    learned = DecayFamily(get_cluster_tables(cluster_space), start).prior(steps)
    return replace(prior, base=learned) if isinstance(prior, CoupledPrior) else learned


def find_decay_prior(prior: PriorLike) -> DecayPrior | None:
    """The part of a prior that a fit learns. A subclass may give any matrix, so only the class itself counts."""
    base = prior.base if type(prior) is CoupledPrior else prior
    return base if type(base) is DecayPrior else None


class DecayFamily:
    """The decay priors around a starting one.

    Steps count in standard deviations: three exponents, the smoothness, and then the species.
    """

    def __init__(self, tables: ClusterTables, start: DecayPrior) -> None:
        self._start = start
        self._build = get_decay_covariance(tables)
        self._sizes = [len(EXPONENT_SPREAD) + 1] + [n_distortions(len(species)) for species in self._build.sublattices]
        self._even_share = max(start.even_share, EVEN_SHARE) if self._build.sublattices else start.even_share
        self.n_hyperparameters = sum(self._sizes)

    def covariance(self, steps: Array) -> Covariance:
        """C at these steps from the start."""
        species_covariances = self._species_covariances(steps)
        return self._build(self._exponents(steps), self._smoothness(steps), species_covariances, self._even_share)

    def prior(self, steps: Array) -> DecayPrior:
        """The prior at these steps from the start."""
        log_strength, log_order_decay, radial_decay = self._exponents(steps)
        return DecayPrior(
            float(np.exp(log_strength)),
            order_decay=float(np.exp(log_order_decay)),
            radial_decay=float(radial_decay),
            smoothness=self._smoothness(steps),
            species_covariances=self._species_covariances(steps),
            even_share=self._even_share,
        )

    def _exponents(self, steps: Array) -> Array:
        exponents = self._start.exponents + EXPONENT_SPREAD * steps[: len(EXPONENT_SPREAD)]
        # Interactions do not grow with distance.
        exponents[2] = max(exponents[2], 0)
        return exponents

    def _smoothness(self, steps: Array) -> float:
        centre = USUAL_SMOOTHNESS if self._start.smoothness is None else self._start.smoothness
        return centre * float(np.exp(SMOOTHNESS_SPREAD * steps[len(EXPONENT_SPREAD)]))

    def _species_covariances(self, steps: Array) -> dict[tuple[str, ...], Array]:
        given = dict(self._start.species_covariances)
        own_steps = np.split(SPECIES_SPREAD * steps, np.cumsum(self._sizes))[1:]
        return {
            species: distort(np.array(given.get(species, np.eye(len(species) - 1))), own)
            for species, own in zip(self._build.sublattices, own_steps)
        }
