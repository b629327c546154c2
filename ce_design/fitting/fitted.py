"""A fitted cluster expansion, and all that can be asked of it."""

from functools import cached_property

import numpy as np
import pandas as pd
from icet import ClusterExpansion, ClusterSpace
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from ce_design._support.arrays import Array, read_only
from ce_design._support.checks import check_count, check_positive, list_some
from ce_design._support.parallel import one_thread
from ce_design._support.reports import Report
from ce_design._support.seeds import Seed, resolve_seed
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.structures import Structures, put_on_lattice
from ce_design.adapters.trajectories import DataContainers
from ce_design.candidates.implied_distances import refuse_forbidden, warn_of_unseen_pairs
from ce_design.domains.base import DomainMatrix, resolve_domain
from ce_design.fitting.phases.ground_states import list_ground_states
from ce_design.fitting.phases.hull import get_hull
from ce_design.fitting.phases.keep_ground_states import hull_keeper
from ce_design.fitting.phases.observables import Observable
from ce_design.fitting.phases.thermal import ThermalAverage, ordering_temperature, thermal_average
from ce_design.fitting.priors import PriorLike, name_prior
from ce_design.fitting.references import renormalise
from ce_design.fitting.surrogates.surrogate import Surrogate
from ce_design.fitting.surrogates.trust import SurrogateTrust, as_training_data, judge_trust
from ce_design.fitting.training import FitData
from ce_design.fitting.units import check_convention
from ce_design.fitting.width.compact import WideModel, compact_expansion, weigh_by_precision
from ce_design.fitting.width.lookalikes import make_lookalikes
from ce_design.fitting.width.verdict import CutoffVerdict, judge_cutoffs, wider_space
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.bayes.posterior_average import AveragedPosterior

# Gaussian noise gives an outlier in this share of data sets.
FALSE_ALARMS = 0.05


class Fit(Report):
    """A fitted cluster expansion with its uncertainty, from :func:`fit_cluster_expansion`.

    Values, parameters and errors are in the unit of ``quantity`` and per lattice site, unless it is intensive.

    Parameters
    ----------
    data, posterior
        Internal; a fit is not built by hand.

    Attributes
    ----------
    cluster_space
        A copy of the space of the fit.
    prior
        The prior with its learned numbers, ready for the next design.
    structures, values, weights, labels
        The training data, on the lattice.
    skipped
        Results that had no value, each with the reason.
    quantity
        What the values measure.
    min_distance
        The least distances in Å that the training structures keep.
    surrogate
        The one given, or None.
    """

    def __init__(
        self,
        cluster_space: ClusterSpace,
        data: FitData,
        prior: PriorLike,
        posterior: AveragedPosterior,
        surrogate: Surrogate | None = None,
    ) -> None:
        self.cluster_space = cluster_space.copy()
        self.prior = prior
        self.structures = data.structures
        self.values = data.values
        self.weights = data.weights
        self.labels = data.labels
        self.skipped = data.skipped
        self.quantity = data.quantity
        self.min_distance = data.min_distance
        self.surrogate = surrogate
        self._tables = get_cluster_tables(cluster_space)
        self._data = data
        self._posterior = posterior
        self._used = np.flatnonzero(data.weights)

    @cached_property
    def cluster_expansion(self) -> ClusterExpansion:
        """The icet model, with every orbit of the cluster space. :meth:`compact` gives a faster one."""
        return ClusterExpansion(self.cluster_space, self.parameters.copy())

    @property
    def parameters(self) -> Array:
        """Multiplicity × ECI, in the order of the cluster vector."""
        return read_only(self._posterior.parameters)

    @cached_property
    def covariance(self) -> Array:
        """The posterior covariance of the parameters, of shape (p, p), averaged over σ and the prior's numbers."""
        return read_only(self._posterior.covariance)

    @property
    def sigma(self) -> float:
        """The noise of a value of weight one, mostly truncation error, as the RMS over its posterior.

        It is NaN unless there are more structures than the empty cluster and the singlets use up.
        """
        return float(np.sqrt(self._posterior.noise_variance))

    @property
    def log_evidence(self) -> float:
        """The natural logarithm of the marginal likelihood; higher is better.

        It compares fits of the same values and weights whose priors leave the same directions free, such as
        two sets of cutoffs with a :class:`DecayPrior`.
        """
        return self._posterior.log_evidence

    @cached_property
    def effective_weights(self) -> Array:
        """The weight that each structure has in the parameters: its own, or less as its value seems to stray."""
        weights = self.weights.astype(float)
        weights[self._used] *= self._posterior.shares[self._data.row_of]
        return read_only(weights)

    @cached_property
    def trust(self) -> SurrogateTrust | None:
        """How far the fit trusts its surrogate; None if it has none."""
        return None if self.surrogate is None else judge_trust(self._posterior)

    @cached_property
    def loo_residuals(self) -> Array:
        """Each value less its prediction by a fit without it or its equivalents; NaN where none can be made."""
        residuals = self.values - self._data.vectors @ self.parameters
        row_values = self._posterior.regression.values - self._posterior.leave_one_out()[0]
        predicted = row_values / np.sqrt(self._data.row_weights)
        residuals[self._used] = self.values[self._used] - predicted[self._data.row_of]
        return read_only(residuals)

    @cached_property
    def loo_deviations(self) -> Array:
        """The standard deviation of each leave-one-out residual."""
        deviations = self._deviations(self._data.vectors)
        row_variances = self._posterior.leave_one_out()[1] / self._data.row_weights
        # One of several equivalent structures scatters more than their mean.
        scatter = self.sigma**2 * (1 / self.weights[self._used] - 1 / self._data.row_weights[self._data.row_of])
        deviations[self._used] = np.sqrt(row_variances[self._data.row_of] + scatter)
        return read_only(deviations)

    @property
    def loo_error(self) -> float:
        """The weighted RMS of the leave-one-out residuals."""
        known = np.isfinite(self.loo_residuals) & (self.weights > 0)
        if not known.any():
            return np.nan
        return float(np.sqrt(np.average(self.loo_residuals[known] ** 2, weights=self.weights[known])))

    @cached_property
    def outliers(self) -> Array:
        """The indices of values that Gaussian noise would give in under one data set of twenty, worst first."""
        scores = self._posterior.studentized_residuals()
        limit = stdtrit(self._posterior.regression.n_spare - 1, 1 - FALSE_ALARMS / 2 / len(scores))
        scores = scores[self._data.row_of]
        order = np.argsort(-scores)
        return read_only(self._used[order[scores[order] > limit]], int)

    def predict(self, structures: Structures, *, per: str = 'site') -> tuple[Array, Array]:
        """Predict the value of each structure, with an error bar.

        Parameters
        ----------
        structures
            Ideal or relaxed structures.
        per
            ``'site'``, ``'atom'``, ``'formula'`` or ``'cell'``: how to normalise results that are not intensive.

        Returns
        -------
        mean, deviation : numpy.ndarray
            The deviation includes the noise σ and the uncertainty of σ and of the prior. It is infinite where
            the data say nothing, as at a new composition when all training structures share one.

        Raises
        ------
        ValueError
            If a structure has atoms closer than a stated ``min_distance``. One that the training structures only
            show gives a warning.
        """
        mapped = put_on_lattice(self._tables, structures)
        check_distances = refuse_forbidden if self._data.is_rule_stated else warn_of_unseen_pairs
        check_distances(mapped.pool, self.min_distance)
        vectors = mapped.vectors(self._tables)
        scales = self._renormalise(np.ones(len(mapped)), mapped.pool, per)
        return vectors @ self.parameters * scales, self._deviations(vectors) * scales

    def effective_sigma(self, domain: DomainMatrix | ArrayLike) -> float:
        """Give the σ for which σ√τ is the RMS error that this fit claims for its parameters over a domain.

        τ knows only the most probable prior, so this σ carries the uncertainty of the prior too. A designer
        that is given the fit as its ``sigma`` uses it.

        Parameters
        ----------
        domain
            The population to predict.

        Returns
        -------
        float
            σ, in the unit of the values. It tends to ``sigma`` as the data grow.
        """
        matrix = resolve_domain(self.cluster_space, domain).matrix
        tau = np.sum(self._posterior.unit_covariance() * matrix)
        return float(np.sqrt(np.sum(self._posterior.measured_covariance * matrix) / tau))

    def sample_parameters(self, n_samples: int, random_seed: Seed = None) -> Array:
        """Draw parameters from the posterior, to carry its uncertainty into any other result.

        Parameters
        ----------
        n_samples
            The number of draws.
        random_seed
            An integer or a NumPy Generator.

        Returns
        -------
        numpy.ndarray
            Gaussian draws with ``covariance`` about ``parameters``, of shape (n_samples, p).
        """
        self._require_noise()
        rng = np.random.default_rng(resolve_seed(random_seed))
        return self._posterior.sample(check_count(n_samples, 'n_samples'), rng)

    def judge_cutoffs(self) -> CutoffVerdict | None:
        """Fit the same data in a wider cluster space, and compare. The first call takes a few seconds.

        Returns
        -------
        CutoffVerdict or None
            None if the cutoffs were proposed or are at least as wide, or if the data are too few to tell.
        """
        return self._verdict

    def compact(
        self, domain: DomainMatrix | ArrayLike | None = None, *, tolerance: float = 0.17, keep_hull: bool = True
    ) -> ClusterExpansion:
        """Keep only the orbits that matter, so that Monte Carlo stays fast.

        Parameters
        ----------
        domain
            Where the small model must match this fit. By default: the training structures and others with their
            compositions, each weighted by the precision of its prediction.
        tolerance
            The RMS difference from this fit that is allowed, as a share of the fit's own error there. The
            default costs about 4% more error on published data.
        keep_hull
            For a fit of energies, first make the least change that the posterior allows, so that of the calculated
            structures just the ground states lie on the model's hull. The tolerance counts from there.

        Returns
        -------
        icet.ClusterExpansion
            A model on a pruned cluster space. Its ``metadata`` says what was kept and at what cost.

        Examples
        --------
        >>> import ce_design as cd
        >>> from ase.build import bulk
        >>> from ase.calculators.emt import EMT
        >>> from icet import ClusterSpace
        >>> cs = ClusterSpace(bulk('Ag', a=4.0), [9.0, 6.0], ['Ag', 'Pd'])
        >>> structures = cd.enumerate_candidates(cs, 4)
        >>> energies = [EMT().get_potential_energy(structure) for structure in structures]
        >>> fit = cd.fit_cluster_expansion(cs, structures, energies, per='cell')
        >>> len(fit.compact()) < len(cs)
        True
        """
        self._require_noise()
        if domain is None:
            matrix = weigh_by_precision(self._posterior, self._tables.vectors(self._lookalikes))
        else:
            matrix = resolve_domain(self.cluster_space, domain).matrix
        target = WideModel.create(self._posterior, matrix)
        tolerance = check_positive(tolerance, 'tolerance')
        keeper = hull_keeper(self, self._posterior.measured_covariance) if keep_hull else None
        return compact_expansion(self.cluster_space, target, tolerance, self.quantity, keeper)

    def hull(self, candidates: Structures = ()) -> pd.DataFrame:
        """Tabulate how far each structure lies above the convex hull.

        Parameters
        ----------
        candidates
            Structures to predict, beside the training structures.

        Returns
        -------
        pandas.DataFrame
            The table of :func:`get_hull`.
        """
        return get_hull(self, candidates)

    def ground_states(self, candidates: Structures = ()) -> pd.DataFrame:
        """List the calculated and the predicted ground states, and judge the model by them.

        Parameters
        ----------
        candidates
            The structures that may be ground states, beside the training structures.

        Returns
        -------
        pandas.DataFrame
            A row for each ground state: its ``id``, ``formula`` and site fractions; its ``energy`` in eV per site,
            calculated or else predicted, with its ``deviation``; its ``probability`` of lying on the hull; its
            ``predicted_height`` above the model's hull; and its index as a ``candidate``, or −1. Its ``status`` is
            ``'kept'`` or ``'lost'`` for a calculated ground state, ``'invented'`` for a calculated structure that
            only the model takes for one, and ``'predicted'`` for one that is not calculated. ``attrs['verdict']``
            sums this up in a sentence.
        """
        return list_ground_states(self, candidates)

    def thermal_average(
        self, data_container: DataContainers, observable: Observable, *, start: int | None = None
    ) -> ThermalAverage:
        """Average over a Monte Carlo run, with the errors that come from the fit and from sampling.

        Parameters
        ----------
        data_container
            mchammer's record of a run at one temperature, made with this fit's model or its compact one.
        observable
            ``'energy'``; a species, for its share of the active sites; ``'sro_Au_Cu_1'``, for mchammer's
            short-range order of two species in a shell; the tag of an observer of the run; or any function of Atoms.
        start
            The first trial step to use. By default the end of the equilibration is found from the run.

        Returns
        -------
        ThermalAverage
            The mean, its two errors, and the domain with which a design shrinks the first.
        """
        return thermal_average(self, data_container, observable, start)

    def ordering_temperature(self, data_containers: DataContainers, *, start: int | None = None) -> ThermalAverage:
        """Find the peak of the heat capacity in a series of Monte Carlo runs, with its errors.

        Parameters
        ----------
        data_containers
            mchammer's records of canonical or semi-grand-canonical runs that differ in their temperature alone.
        start
            As in :meth:`thermal_average`.

        Returns
        -------
        ThermalAverage
            The temperature in K, its two errors, and the domain with which a design shrinks the first.
        """
        return ordering_temperature(self, data_containers, start)

    def to_dataframe(self, per: str = 'site') -> pd.DataFrame:
        """Tabulate the training data.

        Parameters
        ----------
        per
            ``'site'``, ``'atom'``, ``'formula'`` or ``'cell'``: how to normalise the values.

        Returns
        -------
        pandas.DataFrame
            One row per structure, with its value, weights and leave-one-out residual, and whether it is an outlier.
        """
        return pd.DataFrame({
            'label': self.labels,
            'formula': [self._tables.lattice.formula(structure) for structure in self.structures],
            'value': self._renormalise(self.values, self.structures, per),
            'weight': self.weights,
            'effective_weight': self.effective_weights,
            'loo_residual': self._renormalise(self.loo_residuals, self.structures, per),
            'outlier': np.isin(np.arange(len(self.values)), self.outliers),
        })  # fmt: skip

    def _renormalise(self, values: Array, pool: StructurePool, per: str) -> Array:
        if per != 'formula':
            per = check_convention(per)
        return values if self.quantity.per == 'intensive' else renormalise(values, pool, per)

    def _deviations(self, vectors: Array) -> Array:
        variances = self._posterior.variances(vectors)
        # What the data say nothing of is infinitely uncertain, also while the noise is unknown.
        return np.where(np.isinf(variances), np.inf, np.sqrt(variances + self._posterior.noise_variance))

    def _require_noise(self) -> None:
        if np.isnan(self.sigma):
            raise ValueError('The fit has too few structures to know its noise; calculate a first batch of 10 or more.')

    @cached_property
    def _lookalikes(self) -> StructurePool:
        return make_lookalikes(self.structures[self._used], self.min_distance, len(self._tables))

    @cached_property
    def _verdict(self) -> CutoffVerdict | None:
        wider = wider_space(self.cluster_space)
        if wider is None:
            return None
        with one_thread():
            if self.surrogate is None or self.trust is None or self.trust.probability <= 0.5:
                return judge_cutoffs(self.cluster_space.cutoffs, wider, self._data, self._lookalikes)
            # The surrogate has far more values to tell by, and sets most parameters.
            stand_in = as_training_data(self.surrogate, self.cluster_space, self.trust.scale, self._data)
            verdict = judge_cutoffs(self.cluster_space.cutoffs, wider, stand_in, self._lookalikes)
        vectors = self._tables.vectors(self._lookalikes)
        error = WideModel.create(self._posterior, vectors.T @ vectors / len(vectors)).error
        return None if verdict is None else verdict._raised_to(error)

    def _facts(self) -> list[tuple[str, str]]:
        facts = [
            ('structures', str(len(self._used))),
            ('parameters', str(len(self.parameters))),
            ('sigma', self._format(self.sigma)),
            ('leave-one-out error', self._format(self.loo_error)),
            ('log evidence', 'unknown' if np.isnan(self.log_evidence) else f'{self.log_evidence:.1f}'),
            ('prior', name_prior(self.prior)),
            ('outliers', str(len(self.outliers))),
        ]
        if self.trust is not None:
            facts.append(('surrogate', self.trust.summary))
        if self._verdict is not None:
            facts.append(('cutoffs', self._verdict.summary))
        if self.skipped:
            reasons = [f'{origin} ({problem})' for origin, problem in self.skipped.items()]
            facts.append(('without a value', f'{len(reasons)}: {list_some(reasons, 2)}'))
        return facts

    def _format(self, error: float) -> str:
        return 'unknown, with so few structures' if np.isnan(error) else self.quantity.format(error)

    def _table(self) -> pd.DataFrame:
        return self.to_dataframe().iloc[self.outliers][
            ['label', 'formula', 'value', 'loo_residual', 'effective_weight']
        ]
