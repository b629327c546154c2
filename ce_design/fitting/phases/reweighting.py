"""Statistics of Monte Carlo runs on plain arrays: sampling errors, and averages between their temperatures."""

from typing import NamedTuple

import numpy as np
from ase.units import kB
from scipy.integrate import cumulative_trapezoid
from scipy.optimize import minimize, minimize_scalar
from scipy.signal import correlate
from scipy.special import logsumexp, softmax

from ce_design._support.arrays import Array

# Enough that a bin is far narrower than the fluctuations of the energy in any one run.
N_BINS = 4000
# The peak of the heat capacity is first sought on a grid, whose steps are far narrower than the peak in cells of
# some thousand sites.
N_GRID_TEMPERATURES = 200
# Each run is cut into this many blocks, whose scatter gives the sampling noise of a gradient or a peak.
N_BLOCKS = 16


def count_independent(series: Array) -> float:
    """How many independent samples a series is worth, by Geyer's initial positive sequence (Stat. Sci. 7, 473)."""
    centred = series - series.mean()
    if np.ptp(series) == 0:
        return float(len(series))
    covariances = correlate(centred, centred)[len(series) - 1 :]
    pair_sums = covariances[:-1:2] + covariances[1::2]
    # Beyond the first pair that is not positive, the covariances are noise.
    before_noise = np.cumprod(pair_sums > 0).astype(bool)
    correlation_time = 2 * pair_sums[before_noise].sum() / covariances[0] - 1
    return len(series) / max(correlation_time, 1.0)


def noise_variance(blocks: Array, covariance: Array) -> float:
    """What sampling noise adds to gΣgᵀ, for the mean g of the blocks' own gradients."""
    scatter = blocks - blocks.mean(axis=0)
    return float(np.sum(scatter @ covariance * scatter) / (len(blocks) * (len(blocks) - 1)))


class Peak(NamedTuple):
    """A peak of the heat capacity. The arrays have an entry for each frame of the joined runs.

    Attributes
    ----------
    temperature
        In K.
    weights
        The weight of each frame in an average at the peak.
    exact, clapeyron
        How far the peak moves, in K, for each eV that a frame's energy rises. The first is exact, but needs a fourth
        cumulant and so is noisy. The second holds where two phases coexist.
    """

    temperature: float
    weights: Array
    exact: Array
    clapeyron: Array


def find_peak(temperatures: Array, energies: list[Array], left_out: int | None = None) -> Peak:
    """The highest peak within a series of runs; if asked, without the block ``left_out`` of each run."""
    is_kept = [np.arange(len(run)) * N_BLOCKS // len(run) != left_out for run in energies]
    states = DensityOfStates(temperatures, [run[kept] for run, kept in zip(energies, is_kept)])
    temperature = states.peak_temperature()
    joined = np.concatenate(energies)
    weights = np.zeros(len(joined))
    weights[np.concatenate(is_kept)] = states.frame_weights(temperature)

    # At the peak, the cumulants of h = βH obey 2κ₂ = κ₃. `slopes` is the derivative of 2κ₂ − κ₃.
    h = (joined - weights @ joined) / (kB * temperature)
    second = weights @ h**2
    third = weights @ h**3
    slopes = 4 * h - 5 * (h**2 - second) + (h**3 - 3 * second * h - third)

    def scale(responses: Array) -> Array:
        # All energies times 1 + ε give a peak at 1 + ε times the temperature.
        total = weights * responses @ h
        return weights * responses / (kB * total) if total else np.zeros(len(h))

    return Peak(temperature, weights, scale(slopes), scale(h))


def peak_responses(peak: Peak, peaks_without: list[Peak], vectors: Array, covariance: Array) -> tuple[Array, Array]:
    """Each frame's response, and each block's own estimate of the gradient for the frames' summed ``vectors``.

    The response goes from Clapeyron's towards the exact one as far as their difference stands out from its noise.
    """

    def jackknife(whole: Array, without: list[Array]) -> Array:
        return (N_BLOCKS * whole - (N_BLOCKS - 1) * np.array(without)) @ vectors

    corrections = peak.exact - peak.clapeyron
    correction_blocks = jackknife(corrections, [part.exact - part.clapeyron for part in peaks_without])
    correction = corrections @ vectors
    size = correction @ covariance @ correction
    noise = noise_variance(correction_blocks, covariance)
    trust = 1 - noise / size if size > noise else 0.0
    blocks = jackknife(peak.clapeyron, [part.clapeyron for part in peaks_without])
    return peak.clapeyron + trust * corrections, blocks + trust * correction_blocks


class DensityOfStates:
    """Runs at rising temperatures, joined by their histograms (Ferrenberg and Swendsen, Phys. Rev. Lett. 63, 1195).

    ``energies`` holds those of each run's frames, in eV for the whole cell.
    """

    def __init__(self, temperatures: Array, energies: list[Array]) -> None:
        self._temperatures = temperatures
        joined = np.concatenate(energies)
        edges = np.linspace(joined.min(), joined.max(), N_BINS)
        _, self._bins, self._counts = np.unique(np.digitize(joined, edges), return_inverse=True, return_counts=True)
        self._levels = np.bincount(self._bins, joined - joined.mean()) / self._counts

        betas = 1 / (kB * temperatures)
        lengths = np.array([len(run) for run in energies])
        exponents = np.log(lengths)[:, None] - np.outer(betas, self._levels)

        # The free energies βF of the runs solve the histogram equations where this convex function is least.
        def misfit(free_energies: Array) -> tuple[float, Array]:
            terms = exponents + free_energies[:, None]
            value = logsumexp(terms, axis=0) @ self._counts - lengths @ free_energies
            return value, softmax(terms, axis=0) @ self._counts - lengths

        # Thermodynamic integration starts near the answer, and stands where two runs share no energies.
        means = [run.mean() - joined.mean() for run in energies]
        free_energies = minimize(misfit, cumulative_trapezoid(means, betas, initial=0), jac=True, method='L-BFGS-B').x
        self._log_states = np.log(self._counts) - logsumexp(exponents + free_energies[:, None], axis=0)

    def frame_weights(self, temperature: float) -> Array:
        """The weight of each frame in an average at this temperature."""
        return (self._chances(temperature) / self._counts)[self._bins]

    def heat_capacity(self, temperature: float) -> float:
        """Var(E) / k_BT², in eV per K."""
        chances = self._chances(temperature)
        variance = chances @ (self._levels - chances @ self._levels) ** 2
        return float(variance / (kB * temperature**2))

    def peak_temperature(self) -> float:
        """Where the heat capacity is largest, within the series."""
        grid = np.geomspace(self._temperatures[0], self._temperatures[-1], N_GRID_TEMPERATURES)
        best = int(np.argmax([self.heat_capacity(temperature) for temperature in grid]))
        if best in (0, len(grid) - 1):
            return float(self._temperatures[0 if best == 0 else -1])
        return float(minimize_scalar(lambda t: -self.heat_capacity(t), bounds=(grid[best - 1], grid[best + 1])).x)

    def _chances(self, temperature: float) -> Array:
        return softmax(self._log_states - self._levels / (kB * temperature))
