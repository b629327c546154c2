"""Weigh the fit that uses a surrogate against the one that does not, by how likely each makes the data."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from icet import ClusterSpace
from scipy.special import logsumexp, softmax

from ce_design._support.arrays import Array
from ce_design._support.reports import Report, format_number
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.fitting.learning import DecayFamily, find_decay_prior
from ce_design.fitting.priors import PriorLike
from ce_design.fitting.surrogates.expansion import Expansion
from ce_design.fitting.surrogates.model import CorrectedSurrogate, follow_shape, widen_covariance
from ce_design.fitting.surrogates.surrogate import Surrogate, get_expansion
from ce_design.fitting.training import FitData
from ce_design.linear_model.bayes.evidence import PriorFamily, can_learn
from ce_design.linear_model.bayes.posterior_average import AveragedPosterior
from ce_design.linear_model.bayes.regression import Regression

# The verdict is clear at odds of 9 to 1.
CLEAR = 0.9
# The trust before any data. From even odds, a useless surrogate that met eight values by chance cost up to 26%.
FIRST_TRUST = 0.1


@dataclass(frozen=True, eq=False, repr=False)
class SurrogateTrust(Report):
    """How far a fit trusts its surrogate, as :attr:`Fit.trust`.

    Attributes
    ----------
    probability
        The chance that the surrogate is of use, from 10% before the data. It is the weight of the model with
        the surrogate, beside the one without.
    scale, scale_error
        The factor that takes the surrogate's mixing energies to the fitted ones if it is of use, and its standard
        deviation. They are NaN if the surrogate was not used.
    reason
        Why it was not used, or an empty string.
    """

    probability: float
    scale: float = np.nan
    scale_error: float = np.nan
    reason: str = ''

    @property
    def summary(self) -> str:
        """The verdict in a sentence."""
        if self.reason:
            return f'not used, because {self.reason}'
        percent = 'over 99%' if self.probability > 0.99 else f'{self.probability:.0%}'
        chance = f'{percent} likely to be of use'
        relation = f'{format_number(self.scale, 3)} ± {format_number(self.scale_error, 2)} times the surrogate'
        if self.probability >= CLEAR:
            return f'trusted ({chance}): the values follow {relation}, plus a correction'
        if self.probability <= 1 - CLEAR:
            return f'not trusted ({chance}): the fit is nearly the one without it'
        return f'partly trusted ({chance}): the values may follow {relation}, and more data will tell'

    def _facts(self) -> list[tuple[str, str]]:
        return [('surrogate', self.summary)]


class SurrogatePosterior(AveragedPosterior):
    """The mixture of the posteriors without a surrogate and with it. ``regression`` is the one without."""

    def __init__(
        self, plain: AveragedPosterior, corrected: CorrectedSurrogate, expansion: Expansion, priors: PriorFamily
    ) -> None:
        super().__init__(plain.regression)
        self._log_shares = np.log([1 - FIRST_TRUST, FIRST_TRUST]) + [
            plain.log_evidence,
            corrected.posterior.log_evidence,
        ]
        self.probability = float(softmax(self._log_shares)[1])
        self._plain = plain
        self._corrected = corrected
        self._expansion = expansion
        self._priors = priors
        # A surrogate that has held for n structures may still fail for the next, with Jeffreys's chance of 1/(2n + 2).
        # Error bars allow for that.
        self._reliance = self.probability * (1 - 0.5 / (plain.regression.n_spare + 1))

    @cached_property
    def parameters(self) -> Array:
        return self._mix(self._plain.parameters, self._corrected.parameters)

    @property
    def shares(self) -> Array:
        return self._mix(self._plain.shares, self._corrected.posterior.shares)

    @property
    def learned_steps(self) -> Array:
        """Those of the likelier model. The fit reports its prior, and further designs assume it."""
        return self._corrected.steps if self.probability > 0.5 else self._plain.learned_steps

    @property
    def log_evidence(self) -> float:
        return float(logsumexp(self._log_shares))

    @cached_property
    def noise_variance(self) -> float:
        return float(self._mix_variances(self._plain.noise_variance, self._corrected.noise_variance, 0.0))

    @cached_property
    def measured_covariance(self) -> Array:
        gap = self._corrected.parameters - self._plain.parameters
        covariances = self._plain.measured_covariance, self._corrected.measured_covariance
        covariance = self._mix_variances(*covariances, np.outer(gap, gap))
        return (covariance + covariance.T) / 2

    def leave_one_out(self) -> tuple[Array, Array]:
        plain_residuals, plain_variances = self._plain.leave_one_out()
        residuals, variances = self._corrected.leave_one_out()
        variances = self._mix_variances(plain_variances, variances, (residuals - plain_residuals) ** 2)
        return self._mix(plain_residuals, residuals), variances

    def studentized_residuals(self) -> Array:
        return self._mix(self._plain.studentized_residuals(), self._corrected.posterior.studentized_residuals())

    def unit_covariance(self) -> Array:
        plain = self.regression
        covariance = widen_covariance(self._priors.covariance(self.learned_steps), self._expansion)
        prior = plain.prior._replace(covariance=covariance)
        return Regression(plain.rows, plain.values, prior).unit_covariance()

    def judge(self) -> SurrogateTrust:
        """The trust, with the scale in the surrogate's own unit."""
        scale, error = self._corrected.scale
        return SurrogateTrust(self.probability, scale / self._expansion.spread, error / self._expansion.spread)

    def _mix(self, plain: Array | float, corrected: Array | float) -> Array:
        return np.asarray((1 - self.probability) * plain + self.probability * corrected)

    def _mix_variances(self, plain: Array | float, corrected: Array | float, squared_gap: Array | float) -> Array:
        """The variance about the mixed mean, from those of the two models and the square of their difference."""
        about_plain = plain + self.probability**2 * squared_gap
        about_corrected = corrected + (1 - self.probability) ** 2 * squared_gap
        return np.asarray((1 - self._reliance) * about_plain + self._reliance * about_corrected)


def add_surrogate(
    cluster_space: ClusterSpace,
    surrogate: Surrogate,
    data: FitData,
    start: PriorLike,
    plain: AveragedPosterior,
    learn_prior: bool,
) -> AveragedPosterior:
    """The posterior with a surrogate, from that without it. ``start`` is the prior before learning."""
    regression = plain.regression
    expansion = get_usable_expansion(surrogate, cluster_space, start)
    if expansion is None or not can_learn(regression):
        return plain

    decay = find_decay_prior(start) if learn_prior else None
    if decay is None:
        priors = correction = PriorFamily(lambda _: regression.prior.covariance, 0)
    else:
        decays = DecayFamily(get_cluster_tables(cluster_space), decay)
        priors = PriorFamily(decays.covariance, decays.n_hyperparameters)
        correction = follow_shape(priors, expansion)
    residuals = data.scaled(expansion.find_residuals(data.structures)[:, None])[0][:, 0]
    corrected = CorrectedSurrogate(regression, correction, expansion, residuals)
    return SurrogatePosterior(plain, corrected, expansion, priors)


def get_usable_expansion(surrogate: Surrogate, cluster_space: ClusterSpace, prior: PriorLike) -> Expansion | None:
    """The surrogate's expansion, for a design or a fit with this prior."""
    if prior is None:
        raise ValueError('Least squares can gain nothing from a `surrogate`; leave `prior` at its default.')
    return get_expansion(surrogate, cluster_space)


def judge_trust(posterior: AveragedPosterior) -> SurrogateTrust:
    """The trust of a fit that was given a surrogate."""
    if isinstance(posterior, SurrogatePosterior):
        return posterior.judge()
    if can_learn(posterior.regression):
        return SurrogateTrust(
            0.0, reason='its values show no interactions in this cluster space, only composition and noise'
        )
    return SurrogateTrust(FIRST_TRUST, reason='the data are too few to judge it, or need no interactions')


def as_training_data(surrogate: Surrogate, cluster_space: ClusterSpace, scale: float, like: FitData) -> FitData:
    """A used surrogate's values on the scale of some data, in their place. They come without cluster vectors."""
    expansion = get_expansion(surrogate, cluster_space)
    assert expansion is not None
    return like._replace(
        structures=surrogate.structures[expansion.kept],
        vectors=np.zeros((len(expansion.kept), 0)),
        values=scale * surrogate.values[expansion.kept],
        weights=np.ones(len(expansion.kept)),
        row_of=np.arange(len(expansion.kept)),
    )
