"""Close in on the least count or cost that reaches a target τ, with few searches."""

from collections.abc import Iterator

import numpy as np

# The least cost is found to within this share.
COST_RESOLUTION = 0.003
# The ends have met once they are at most this many steps apart; the excess over one allows for rounding.
CLOSED = 1.001
# Until the target is reached, the amount grows by this factor, or by a guess of up to its cube.
COUNT_GROWTH, COST_GROWTH = 2, 4
# A power law usually lands within a step in a few guesses; where it does not, bisection takes over.
MOST_GUESSES = 8


class Bracket:
    """The answer lies above ``low`` and at most at ``high``, which is infinite until the target is reached.

    A count is found exactly, or to within the share ``resolution`` of it.
    """

    def __init__(self, target: float, low: float, ceiling: float, is_count: bool, resolution: float = 0.0) -> None:
        self.low = low
        self.high = np.inf
        self._target = target
        self._ceiling = ceiling
        self._is_count = is_count
        self._resolution = resolution
        self._tried: list[tuple[float, float]] = []
        self._n_guesses = 0

    def amounts(self, first: float) -> Iterator[float]:
        """The counts or costs to try. Record the τ of each before asking for the next."""
        amount: float | None = first
        while amount is not None:
            yield amount
            amount = self.next_amount()

    def record(self, amount: float, tau: float) -> None:
        """Note the τ that a count or cost gave."""
        self._tried.append((amount, tau))
        if tau <= self._target:
            self.high = amount
        else:
            self.low = amount

    def next_amount(self) -> float | None:
        """The count or cost to try, or ``None`` if nothing is left between the ends."""
        if self.high == np.inf:
            if self.low >= self._ceiling:
                return None
            growth = COUNT_GROWTH if self._is_count else COST_GROWTH
            fallback = growth * self.low
            most = min(growth**3 * self.low, self._ceiling)
        else:
            if self.high - self.low <= CLOSED * self._step(self.high):
                return None
            fallback = (self.low + self.high) / 2
            most = self.high - self._step(self.high)
        amount = self._guess() or fallback
        if self._is_count:
            amount = np.ceil(amount)
        least = self.low + self._step(self.low)
        return min(max(amount, least), most)

    def _step(self, amount: float) -> float:
        return max(1, int(self._resolution * amount)) if self._is_count else COST_RESOLUTION * amount

    def _guess(self) -> float | None:
        """Where a power law through the last two attempts meets the target, if that is within the ends."""
        if len(self._tried) < 2 or self._n_guesses >= MOST_GUESSES:
            return None
        (before, tau_before), (last, tau) = np.array(self._tried[-2:])
        with np.errstate(all='ignore'):
            exponent = np.log(last / before) / np.log(tau / tau_before)
            guess = last * (self._target / tau) ** exponent
        if not self.low < guess <= self.high or np.inf in (tau_before, tau, guess):
            return None
        self._n_guesses += 1
        return float(guess)
