"""Error bars on Monte Carlo results, from their response to the parameters. See docs/thermodynamics.md."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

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
from ce_design.fitting.phases.reweighting import DensityOfStates, count_independent
from ce_design.fitting.priors import resolve_prior
from ce_design.linear_model.tau import Objective

if TYPE_CHECKING:
    from ce_design.fitting.fit import Fit

# Each run is cut into this many blocks, whose scatter gives the sampling noise of a gradient or a peak.
N_BLOCKS = 8
LEAST_FRAMES = 4 * N_BLOCKS
# With fewer independent frames, the blocks are not independent either.
LEAST_INDEPENDENT = 3 * N_BLOCKS
# Where noise is more than this share of a squared gradient, it cannot be taken off with any confidence.
MOST_NOISE_SHARE = 0.5
# An error whose own relative standard deviation is above this is only a rough one.
MOST_SCATTER = 0.2
# The response is linear only while the doubt in the energies that a run explores is a modest share of them.
MOST_RELATIVE_DOUBT = 0.3
# A run whose energies differ from the fit's by more than this share of their fluctuations used another model.
MOST_MISMATCH = 0.7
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
        The result of the runs.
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
    error: float
    sampling_error: float
    gradient: Array
    caveats: tuple[str, ...]
    _fit: 'Fit'

    @cached_property
    def domain(self) -> DomainMatrix:
        """The domain gᵀg, with which ``select`` and ``generate`` shrink this very error."""
        return DomainMatrix(self._fit.cluster_space, np.outer(self.gradient, self.gradient), f'the {self.name}')

    def target_tau(self, error: float) -> float:
        """Turn a wanted error into a target for ``select`` or ``generate``.

        Parameters
        ----------
        error
            The error to reach, in the unit of the value.

        Returns
        -------
        float
            The τ that gives it, for a designer with this ``domain``, the fit's prior, and the fit's structures as
            its base.
        """
        fit = self._fit
        rows = get_cluster_tables(fit.cluster_space).vectors(fit.structures) * np.sqrt(fit.weights)[:, None]
        tau = Objective.create(self.domain.matrix, resolve_prior(fit.cluster_space, fit.prior)).tau(rows)
        return tau * (check_positive(error, 'error') / self.error) ** 2

    def _facts(self) -> list[tuple[str, str]]:
        return [
            (self.name, f'{format_number(self.value)} {self.unit}'),
            ('error from the fit', f'{format_number(self.error, 2)} {self.unit}'),
            ('error from sampling', f'{format_number(self.sampling_error, 2)} {self.unit}'),
            *(('caveat', caveat) for caveat in self.caveats),
        ]


def thermal_average(fit: 'Fit', container: DataContainers, observable: Observable, start: int | None) -> ThermalAverage:
    """The mean of an observable O over a run, with ∂⟨O⟩/∂θ = ⟨∂O/∂θ⟩ − N Cov(O, x) / k_BT."""
    run, *others = _read_runs(fit, container, start)
    if others:
        raise ValueError(f'There are {1 + len(others)} data containers; give one, or use ordering_temperature.')
    is_energy = isinstance(observable, str) and observable == 'energy'
    name, values = (
        ('energy', run.vectors @ fit.parameters) if is_energy else observe(fit.cluster_space, run, observable)
    )

    # How the mean moves if each frame's energy rises by 1 eV, with all frames' parts summed.
    responses = -(values - values.mean()) / (kB * run.temperature)
    gradients = responses[:, None] * run.n_sites * (run.vectors - run.vectors.mean(axis=0))
    if is_energy:
        gradients += run.vectors
    block_gradients = np.array([block.mean(axis=0) for block in np.array_split(gradients, N_BLOCKS)])
    gradient, caveats = _without_noise(gradients.mean(axis=0), block_gradients, fit.covariance)
    model_shift = np.mean(responses * _model_mismatch(fit, run))

    n_independent = count_independent(values)
    caveats += _check_linearity(fit, run.vectors, np.full(len(values), 1 / len(values)))
    if n_independent < LEAST_INDEPENDENT:
        caveats.append(f'The run is worth only {n_independent:.0f} independent structures; make it longer.')
    return ThermalAverage(
        name=f'{name} at {run.temperature:g} K',
        unit='eV per site' if is_energy else '',
        value=float(values.mean()),
        error=float(np.sqrt(gradient @ fit.covariance @ gradient + model_shift**2)),
        sampling_error=float(values.std() / np.sqrt(n_independent)),
        gradient=read_only(gradient),
        caveats=tuple(caveats),
        _fit=fit,
    )


def ordering_temperature(fit: 'Fit', containers: DataContainers, start: int | None) -> ThermalAverage:
    """The peak of the heat capacity, with Clapeyron's ∂T/∂θ = T N Cov(x, H) / Var(H) at the peak."""
    runs = _read_series(fit, containers, start)
    temperatures = np.array([run.temperature for run in runs])
    enthalpies = [run.column('potential') - run.chemical_work() for run in runs]
    vectors = np.vstack([run.vectors for run in runs])
    mismatch = np.concatenate([_model_mismatch(fit, run) for run in runs])

    def find_peak(left_out: int | None) -> tuple[float, Array, Array]:
        """The peak without one block of each run; each frame's weight there; the peak's rise per eV of each."""
        kept = [np.arange(len(own)) * N_BLOCKS // len(own) != left_out for own in enthalpies]
        states = DensityOfStates(temperatures, [own[mask] for own, mask in zip(enthalpies, kept)])
        peak = states.peak_temperature()
        weights = np.zeros(len(vectors))
        weights[np.concatenate(kept)] = states.frame_weights(peak)
        centred = np.concatenate(enthalpies) - weights @ np.concatenate(enthalpies)
        return peak, weights, peak * weights * centred / max(weights @ centred**2, ENERGY_ROUNDING**2)

    peak, weights, responses = find_peak(None)
    if peak in (temperatures[0], temperatures[-1]):
        side = 'lower' if peak == temperatures[0] else 'higher'
        raise ValueError(f'The heat capacity is largest at the end of the series, {peak:g} K; add {side} temperatures.')
    gradient = runs[0].n_sites * responses @ vectors

    # The jackknife: each block's own estimate follows from the estimate without it.
    peaks_without, _, responses_without = zip(*map(find_peak, range(N_BLOCKS)))
    block_gradients = N_BLOCKS * gradient - (N_BLOCKS - 1) * runs[0].n_sites * np.array(responses_without) @ vectors
    gradient, caveats = _without_noise(gradient, block_gradients, fit.covariance)
    sampling_error = np.std(peaks_without) * np.sqrt(N_BLOCKS - 1)

    caveats += _check_linearity(fit, vectors, weights)
    above = int(np.searchsorted(temperatures, peak))
    if enthalpies[above - 1].max() < enthalpies[above].min():
        low, high = temperatures[above - 1 : above + 1]
        sampling_error = np.hypot(sampling_error, (high - low) / np.sqrt(12))
        caveats.append(f'The runs at {low:g} and {high:g} K share no energies; add temperatures between them.')
    return ThermalAverage(
        name='ordering temperature',
        unit='K',
        value=peak,
        error=float(np.sqrt(gradient @ fit.covariance @ gradient + (responses @ mismatch) ** 2)),
        sampling_error=float(sampling_error),
        gradient=read_only(gradient),
        caveats=tuple(caveats),
        _fit=fit,
    )


def _read_runs(fit: 'Fit', containers: DataContainers, start: int | None) -> list[Run]:
    require_energies(fit)
    if not np.isfinite(fit.sigma):
        raise ValueError('The fit has too few structures to know its noise; calculate a first batch of 10 or more.')
    runs = read_runs(get_cluster_tables(fit.cluster_space), containers, start)
    for run in runs:
        if len(run.frames) < LEAST_FRAMES:
            raise ValueError(
                f'The {run.name} holds {len(run.frames)} equilibrated structures; run longer or lower its '
                f'trajectory_write_interval, to get at least {LEAST_FRAMES} and better some hundreds.'
            )
    return runs


def _read_series(fit: 'Fit', containers: DataContainers, start: int | None) -> list[Run]:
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


def _model_mismatch(fit: 'Fit', run: Run) -> Array:
    """The fit's energy of each frame less the run's own, in eV. A compact model leaves a little."""
    own = run.column('potential')
    mismatch = run.n_sites * run.vectors @ fit.parameters - own
    if mismatch.std() > MOST_MISMATCH * max(own.std(), kB * run.temperature):
        raise ValueError(
            f'The energies of the {run.name} are not those of this fit; run mchammer with its cluster_expansion '
            "or its compact() model, and the calculator's default scaling."
        )
    return mismatch


def _without_noise(gradient: Array, block_gradients: Array, covariance: Array) -> tuple[Array, list[str]]:
    """The gradient, shortened so that its own sampling noise does not count as error from the fit; any caveat."""
    variance = gradient @ covariance @ gradient
    if variance == 0:
        return gradient, []
    scatter = block_gradients - block_gradients.mean(axis=0)
    noise_share = np.sum(scatter @ covariance * scatter) / (N_BLOCKS * (N_BLOCKS - 1)) / variance
    shortened = gradient * np.sqrt(1 - min(noise_share, MOST_NOISE_SHARE))
    # Noise along the gradient itself makes the error too large or too small with equal chances.
    relative_scatter = np.std(scatter @ covariance @ gradient, ddof=1) / np.sqrt(N_BLOCKS) / variance
    if noise_share <= MOST_NOISE_SHARE and relative_scatter <= MOST_SCATTER:
        return shortened, []
    return shortened, ['The sampling is too short to tell the error from the fit well; run longer.']


def _check_linearity(fit: 'Fit', vectors: Array, weights: Array) -> list[str]:
    """A caveat if the fit's doubt could change the state of the alloy, and not just shift it."""
    fluctuations = vectors - weights @ vectors
    doubt = weights @ np.sum(fluctuations @ fit.covariance * fluctuations, axis=1)
    signal = weights @ (fluctuations @ fit.parameters) ** 2
    if doubt <= MOST_RELATIVE_DOUBT**2 * signal:
        return []
    return [
        'The fit is too uncertain for a linear estimate: the energy differences that decide this result are known '
        f'only to {np.sqrt(doubt / signal):.0%}. Take the error as a rough one, and calculate more structures.'
    ]
