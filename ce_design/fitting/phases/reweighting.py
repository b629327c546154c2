"""Statistics of Monte Carlo runs on plain arrays: sampling errors, and averages between their temperatures."""

import numpy as np
from ase.units import kB
from scipy.integrate import cumulative_trapezoid
from scipy.optimize import minimize, minimize_scalar
from scipy.signal import correlate
from scipy.special import logsumexp, softmax

from ce_design._support.arrays import Array

# Enough that a bin is far narrower than the fluctuations of the energy in any one run.
N_BINS = 4000
N_GRID_TEMPERATURES = 200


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
