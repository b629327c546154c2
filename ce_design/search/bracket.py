"""Close in on the least count or cost that reaches a target τ, with few searches."""

import numpy as np

COST_RESOLUTION = 0.003
# A power law usually lands within a step in a few guesses; where it does not, bisection takes over.
MOST_GUESSES = 8


class Bracket:
    """The answer lies above ``low`` and at most at ``high``, which is infinite until the target is reached."""

    def __init__(self, target: float, low: float, ceiling: float, is_count: bool) -> None:
        self.low, self.high = low, np.inf
        self._target, self._ceiling, self._is_count = target, ceiling, is_count
        self._tried: list[tuple[float, float]] = []
        self._n_guesses = 0

    def record(self, amount: float, tau: float) -> None:
        """Note the τ that a count or cost gave."""
        self._tried.append((amount, tau))
        self.low, self.high = (self.low, amount) if tau <= self._target else (amount, self.high)

    def next_amount(self) -> float | None:
        """The count or cost to try, or ``None`` if nothing is left between the ends."""
        if self.high == np.inf:
            if self.low >= self._ceiling:
                return None
            growth = 2 if self._is_count else 4
            safe, most = growth * self.low, min(growth**3 * self.low, self._ceiling)
        elif self.high - self.low <= 1.001 * self._step(self.high):
            return None
        else:
            safe, most = (self.low + self.high) / 2, self.high - self._step(self.high)
        amount = self._guess() or safe
        return min(max(np.ceil(amount) if self._is_count else amount, self.low + self._step(self.low)), most)

    def _step(self, amount: float) -> float:
        return 1 if self._is_count else COST_RESOLUTION * amount

    def _guess(self) -> float | None:
        """Where a power law through the last two attempts meets the target, if that is within the ends."""
        if len(self._tried) < 2 or self._n_guesses >= MOST_GUESSES:
            return None
        (before, tau_before), (last, tau) = np.array(self._tried[-2:])
        with np.errstate(all='ignore'):
            guess = last * (self._target / tau) ** (np.log(last / before) / np.log(tau / tau_before))
        if not self.low < guess <= self.high or np.inf in (tau_before, tau, guess):
            return None
        self._n_guesses += 1
        return float(guess)
