"""Error bars on Monte Carlo results, from their response to the parameters. See docs/thermodynamics.md."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from ase.units import kB

from ce_design._support.arrays import Array, read_only
from ce_design._support.checks import check_positive
from ce_design._support.reports import Report, format_number
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.trajectories import DataContainers, Run, read_runs
from ce_design.domains.base import DomainMatrix
from ce_design.fitting.phases.hull import require_energies
from ce_design.fitting.phases.observables import Observable, observe
from ce_design.fitting.phases.reweighting import N_BLOCKS, count_independent, find_peak, noise_variance, peak_responses
lazy from ce_design.fitting.fitted import Fit  # which imports this module

ENERGY_UNIT = 'eV per site'
# Two frames for each block of a run.
LEAST_FRAMES = 2 * N_BLOCKS
# With fewer independent frames, the blocks are not independent either.
LEAST_INDEPENDENT = 2 * N_BLOCKS
# Where noise is more than this share of a squared gradient, it cannot be taken off with any confidence.
MOST_NOISE_SHARE = 0.5
# The most that sampling may scatter the error itself, so that a miss by 30% takes two standard deviations.
MOST_SCATTER = 0.15
# The response is linear only while the doubt in the energies that a run explores is a modest share of them.
# Close to a transition, direct runs disagree at a lower doubt too (benchmarks/thermal_errors.py).
MOST_RELATIVE_DOUBT = 0.3
# A run used another model if its energies differ from the fit's by more than this share of their fluctuations,
MOST_MISMATCH = 0.7
# and by more than so many times the fit's own doubt, within which a compact model stays.
MOST_MISMATCH_IN_DOUBTS = 3
# A correction by more than this share of an ordering temperature says that the two models have different phases.
MOST_CORRECTION = 0.5
# In eV per cell: mchammer's running sum of the energy drifts by less.
ENERGY_ROUNDING = 1e-6


@dataclass(frozen=True, eq=False, repr=False)
class ThermalAverage(Report):
    """A Monte Carlo result with its errors, which are standard deviations in its own unit.

    Attributes
    ----------
    name, unit
        What was averaged, and its unit.
    value
        The result for the fit's own model, which is that of the runs plus ``correction``.
    correction
        The first-order change from the model of the runs, such as a compact one, to the fit's.
    error
        The error that comes from the fit. More calculations shrink it.
    sampling_error
        The error that comes from the finite length of the runs. Longer runs shrink it.
    gradient
        The derivative g of the value with respect to the fit's parameters, of shape (p,).
    caveats
        Why the errors may not hold, and what to do about it. Empty if they do.
    """

    name: str
    unit: str
    value: float
    correction: float
    error: float
    sampling_error: float
    gradient: Array
    caveats: tuple[str, ...]
    _fit: Fit

    @cached_property
    def domain(self) -> DomainMatrix:
        """The domain gᵀg, with which ``select`` and ``generate`` shrink this very error."""
        if not self.error:
            raise ValueError(f'The {self.name} has no error to shrink; choose a result that changes during the run.')
        domain = DomainMatrix(self._fit.cluster_space, np.outer(self.gradient, self.gradient), f'the {self.name}')
        # The gradient belongs to this fit, so a campaign's next round must not take it over.
        domain._reusable = False
        domain._in_fit_unit = self.unit == ENERGY_UNIT
        return domain

    def target_tau(self, error: float) -> float:
        """Turn a wanted error into a target for ``select`` or ``generate``.

        Parameters
        ----------
        error
            The error to reach, in the unit of the value.

        Returns
        -------
        float
            The τ that gives it, for a designer with this ``domain``, the fit's prior and surrogate, and the fit's
            structures as its base.
        """
        return (check_positive(error, '`error`') / self._fit.effective_sigma(self.domain)) ** 2

    def _facts(self) -> list[tuple[str, str]]:
        return [
            (self.name, f'{format_number(self.value)} {self.unit}'),
            ('error from the fit', f'{format_number(self.error, 2)} {self.unit}'),
            ('error from sampling', f'{format_number(self.sampling_error, 2)} {self.unit}'),
            *(('caveat', caveat) for caveat in self.caveats),
        ]


def thermal_average(fit: Fit, container: DataContainers, observable: Observable, start: int | None) -> ThermalAverage:
    """The mean of an observable O over a run, with ∂⟨O⟩/∂θ = ⟨∂O/∂θ⟩ − N Cov(O, x) / k_BT."""
    run, *others = _read_runs(fit, container, start)
    if others:
        raise ValueError(f'There are {1 + len(others)} data containers; give one, or use ordering_temperature.')
    is_energy = isinstance(observable, str) and observable == 'energy'
    if is_energy:
        name, values = 'energy', run.vectors @ fit.parameters
    else:
        name, values = observe(fit.cluster_space, run, observable)

    # How the mean moves if each frame's energy rises by 1 eV, with all frames' parts averaged.
    responses = -(values - values.mean()) / (kB * run.temperature)
    if np.ptp(values) == 0:
        responses[:] = 0
    gradients = responses[:, None] * run.n_sites * (run.vectors - run.vectors.mean(axis=0))
    if is_energy:
        gradients += run.vectors
    blocks = np.array([block.mean(axis=0) for block in np.array_split(gradients, N_BLOCKS)])
    gradient, caveats = _without_noise(gradients.mean(axis=0), blocks, fit.covariance)

    mismatch = _model_mismatch(fit, run)
    corrections = responses * (mismatch - mismatch.mean())
    corrected = values + corrections
    caveats = caveats or _check_length(run, values)
    fluctuations = run.n_sites**2 * np.cov(run.vectors, rowvar=False)
    caveats += _check_linearity(fit, fluctuations, mismatch.var())
    return ThermalAverage(
        name=f'{name} at {run.temperature:g} K',
        unit=ENERGY_UNIT if is_energy else '',
        value=float(corrected.mean()),
        correction=float(corrections.mean()),
        error=float(np.sqrt(gradient @ fit.covariance @ gradient)),
        sampling_error=float(corrected.std() / np.sqrt(count_independent(corrected))),
        gradient=read_only(gradient),
        caveats=tuple(caveats),
        _fit=fit,
    )


def ordering_temperature(fit: Fit, containers: DataContainers, start: int | None) -> ThermalAverage:
    """The peak of the heat capacity, with its response to the energy of each frame."""
    runs = _read_series(fit, containers, start)
    temperatures = np.array([run.temperature for run in runs])
    enthalpies = [run.column('potential') - run.chemical_work() for run in runs]
    mismatch = np.concatenate([_model_mismatch(fit, run) for run in runs])
    peak = find_peak(temperatures, enthalpies)
    if peak.temperature in (temperatures[0], temperatures[-1]):
        side = 'lower' if peak.temperature == temperatures[0] else 'higher'
        raise ValueError(
            f'The heat capacity is largest at the end of the series, {peak.temperature:g} K; add {side} temperatures.'
        )

    totals = runs[0].n_sites * np.vstack([run.vectors for run in runs])
    peaks_without = [find_peak(temperatures, enthalpies, block) for block in range(N_BLOCKS)]
    responses, blocks = peak_responses(peak, peaks_without, totals, fit.covariance)
    gradient, caveats = _without_noise(responses @ totals, blocks, fit.covariance)
    correction = float(responses @ mismatch)
    if abs(correction) > MOST_CORRECTION * peak.temperature:
        raise ValueError(
            f"The model of the runs orders at {peak.temperature:.0f} K, but the fit's is far from that; "
            'run its cluster_expansion, or a compact model with a lower `tolerance`.'
        )
    corrected_without = [part.temperature + part.clapeyron @ mismatch for part in peaks_without]
    # The jackknife's standard error.
    sampling_error = np.std(corrected_without) * np.sqrt(N_BLOCKS - 1)

    nearest = int(np.argmin(np.abs(temperatures - peak.temperature)))
    caveats = caveats or _check_length(runs[nearest], enthalpies[nearest])
    fluctuations = np.cov(totals, rowvar=False, aweights=peak.weights, ddof=0)
    caveats += _check_linearity(fit, fluctuations, float(np.cov(mismatch, aweights=peak.weights, ddof=0)))
    above = int(np.searchsorted(temperatures, peak.temperature))
    if enthalpies[above - 1].max() < enthalpies[above].min():
        low, high = temperatures[above - 1 : above + 1]
        # The peak may lie anywhere in the gap, and an even spread has the deviation width / √12.
        sampling_error = np.hypot(sampling_error, (high - low) / np.sqrt(12))
        caveats.append(f'The runs at {low:g} and {high:g} K share no energies; add temperatures between them.')
    return ThermalAverage(
        name='ordering temperature',
        unit='K',
        value=peak.temperature + correction,
        correction=correction,
        error=float(np.sqrt(gradient @ fit.covariance @ gradient)),
        sampling_error=float(sampling_error),
        gradient=read_only(gradient),
        caveats=tuple(caveats),
        _fit=fit,
    )


def _read_runs(fit: Fit, containers: DataContainers, start: int | None) -> list[Run]:
    require_energies(fit)
    fit._require_noise()
    runs = read_runs(get_cluster_tables(fit.cluster_space), containers, start)
    for run in runs:
        if len(run.frames) < LEAST_FRAMES:
            raise ValueError(
                f'The {run.name} holds {len(run.frames)} equilibrated structures; run longer or lower its '
                f'trajectory_write_interval, to get at least {LEAST_FRAMES} and better some hundreds.'
            )
    return runs


def _read_series(fit: Fit, containers: DataContainers, start: int | None) -> list[Run]:
    """The runs by rising temperature, checked to differ in nothing else."""
    runs = sorted(_read_runs(fit, containers, start), key=lambda run: run.temperature)
    if len({run.temperature for run in runs}) < 3:
        raise ValueError('An ordering temperature needs runs at three temperatures or more, on both sides of it.')
    for run in runs:
        if run.container.metadata['ensemble_name'] in ('VCSGCEnsemble', 'HybridEnsemble'):
            raise ValueError(f'The {run.name} is not canonical or semi-grand-canonical; use one of those ensembles.')
        if run.conditions != runs[0].conditions:
            raise ValueError(
                f'The {run.name} has {run.conditions}, but the {runs[0].name} has {runs[0].conditions}; '
                'give runs that differ in their temperature alone.'
            )
    return runs


def _model_mismatch(fit: Fit, run: Run) -> Array:
    """The fit's energy of each frame less the run's own, in eV. A compact model leaves a little."""
    own = run.column('potential')
    mismatch = run.n_sites * run.vectors @ fit.parameters - own
    doubt = run.n_sites * np.sqrt(max(np.sum(np.cov(run.vectors, rowvar=False) * fit.covariance), 0))
    fluctuation = max(own.std(), kB * run.temperature)
    if mismatch.std() > max(MOST_MISMATCH * fluctuation, MOST_MISMATCH_IN_DOUBTS * doubt):
        raise ValueError(
            f'The energies of the {run.name} are not those of this fit; run mchammer with its cluster_expansion '
            "or its compact() model, and the calculator's default scaling."
        )
    return mismatch


def _without_noise(gradient: Array, blocks: Array, covariance: Array) -> tuple[Array, list[str]]:
    """The gradient, shortened so that its own sampling noise does not count as error from the fit; any caveat."""
    variance = gradient @ covariance @ gradient
    if variance == 0:
        return gradient, []
    noise_share = noise_variance(blocks, covariance) / variance
    shortened = gradient * np.sqrt(1 - min(noise_share, MOST_NOISE_SHARE))
    # Noise along the gradient itself makes the error too large or too small with equal chances.
    relative_scatter = np.std(blocks @ covariance @ gradient, ddof=1) / np.sqrt(N_BLOCKS) / variance
    if noise_share <= MOST_NOISE_SHARE and relative_scatter <= MOST_SCATTER:
        return shortened, []
    return shortened, ['The sampling is too short to tell the error from the fit well; run longer.']


def _check_length(run: Run, series: Array) -> list[str]:
    """A caveat if a run is frozen, or a series of it holds too few independent values."""
    if np.ptp(run.column('potential')) < ENERGY_ROUNDING:
        return [f'The energy never changes at {run.temperature:g} K, so the run says nothing of other states.']
    n_independent = count_independent(series)
    if n_independent >= LEAST_INDEPENDENT:
        return []
    return [f'The run at {run.temperature:g} K is worth only {n_independent:.0f} independent structures; run longer.']


def _check_linearity(fit: Fit, fluctuations: Array, mismatch_variance: float) -> list[str]:
    """Caveats if the fit's doubt, or its difference from the run's model, could change the state of the alloy.

    ``fluctuations`` is the covariance of N x over the frames.
    """
    signal = max(fit.parameters @ fluctuations @ fit.parameters, ENERGY_ROUNDING**2)
    doubt = np.sqrt(max(np.sum(fluctuations * fit.covariance), 0) / signal)
    mismatch = np.sqrt(mismatch_variance / signal)
    caveats = []
    if doubt > MOST_RELATIVE_DOUBT:
        caveats.append(
            'The fit is too uncertain for a linear estimate: the energy differences that decide this result are '
            f'known only to {doubt:.0%}. Take the error as a rough one, and calculate more structures.'
        )
    if mismatch > MOST_RELATIVE_DOUBT:
        caveats.append(
            f"The model of the run differs from the fit's by {mismatch:.0%}, so the correction is a rough one; "
            'run a compact model with a lower `tolerance`.'
        )
    return caveats
