"""The answer to whether a campaign should stop."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from ce_design._support.reports import Report
from ce_design.fitting.units import Quantity
from ce_design.fitting.width.verdict import CutoffVerdict


class RoundProgress(NamedTuple):
    """One row of :meth:`Progress.to_dataframe`."""

    round: int
    n_new: int
    n_structures: int
    prediction_error: float = np.nan
    expected_error: float = np.nan
    loo_error: float = np.nan
    uncertainty: float = np.nan
    error: float = np.nan
    new_ground_states: float = np.nan


class Forecast(NamedTuple):
    """The uncertainty and the error to expect after ``n_structures`` more, besides ``n_planned`` that are under way."""

    n_structures: int
    n_planned: int
    uncertainty: float
    error: float


@dataclass(frozen=True, repr=False)
class Progress(Report):
    """What each round has brought, and what another would, from :meth:`Campaign.progress`.

    Errors are RMS values per site, in the unit of ``quantity``, and NaN where the results cannot tell yet.

    Attributes
    ----------
    rounds
        The rows of :meth:`to_dataframe`.
    quantity
        What is fitted; ``None`` without results.
    sigma
        The noise of the present fit, mostly truncation error. More data do not lower it, once they have settled it.
    domain
        The population that the uncertainty is taken over, in words.
    forecast
        The ``uncertainty`` and the ``error`` after a round of ``n_structures`` and the ``n_planned`` ones, or ``None``.
    cutoffs
        What the data say of wider cutoffs, if they can tell.
    note
        Why something is missing.
    """

    rounds: tuple[RoundProgress, ...] = ()
    quantity: Quantity | None = None
    sigma: float = np.nan
    domain: str = ''
    forecast: Forecast | None = None
    cutoffs: CutoffVerdict | None = None
    note: str = ''

    @property
    def uncertainty(self) -> float:
        """The present model's uncertainty over the domain, σ√τ: the part of the error that more data remove."""
        return self.rounds[-1].uncertainty if self.rounds else np.nan

    @property
    def error(self) -> float:
        """The error to expect of a prediction in the domain: the uncertainty and σ together."""
        return self.rounds[-1].error if self.rounds else np.nan

    @property
    def limited_by(self) -> str | None:
        """``'data'``, ``'cluster space'``, ``'noise'`` (a floor that wider cutoffs do not lower), or ``None``."""
        if np.isnan(self.error):
            return None
        is_near_floor = self.sigma >= self.uncertainty
        if self.cutoffs is not None and self.cutoffs.favours_wider:
            left_by_round = 1.0 if self.forecast is None else self.forecast.error / self.error
            if is_near_floor or self.cutoffs.wider_error / self.cutoffs.error < left_by_round:
                return 'cluster space'
        return 'noise' if is_near_floor else 'data'

    def to_dataframe(self) -> pd.DataFrame:
        """Tabulate the rounds that have results.

        Returns
        -------
        pandas.DataFrame
            Each ``round`` with its ``n_new`` results and the ``n_structures`` so far; the ``prediction_error`` of the
            earlier rounds' model on the new results, and the ``expected_error`` that its error bars gave; the
            ``loo_error``, ``uncertainty`` and ``error`` of the model after it; and how many ``new_ground_states``
            it put on the calculated hull.
        """
        return pd.DataFrame(self.rounds, columns=RoundProgress._fields)

    def _facts(self) -> list[tuple[str, str]]:
        facts = []
        if self.limited_by is not None:
            parts = f'uncertainty {self._format(self.uncertainty)} and sigma {self._format(self.sigma)}'
            facts += [('error', f'{self._format(self.error)}, from {parts}'), ('domain', self.domain)]
        if self.forecast is not None:
            facts.append(('next round', self._describe_forecast(self.forecast)))
        if self.limited_by is not None:
            facts.append(('limited by', self._describe_limit()))
        if self.note:
            facts.append(('note', self.note))
        return facts

    def __str__(self) -> str:
        # The rounds come first, so that the text ends with the outlook.
        facts, _, table = super().__str__().partition('\n\n')
        title, _, outlook = facts.partition('\n')
        return '\n'.join([title, table, '', outlook]) if table else facts

    def __repr__(self) -> str:
        return str(self)

    def _describe_forecast(self, forecast: Forecast) -> str:
        planned = f', after the {forecast.n_planned} that are under way,' if forecast.n_planned else ''
        return (
            f'{forecast.n_structures} more structures{planned} would lower the uncertainty to '
            f'{self._format(forecast.uncertainty)}, and the error by {1 - forecast.error / self.error:.0%} to '
            f'{self._format(forecast.error)}'
        )

    def _describe_limit(self) -> str:
        floor = f'no number of structures takes the error below about {self._format(self.sigma)}'
        if self.limited_by == 'data':
            return 'the data: most of the error is uncertainty, which more structures remove; sigma is not settled yet'
        if self.cutoffs is None:
            return f'truncation or noise: {floor}'
        if self.limited_by == 'noise':
            return f'truncation or noise: {floor}, and {self.cutoffs.summary.replace("ones", "cutoffs")}'
        return f'the cluster space: {self.cutoffs.summary}'

    def _format(self, error: float) -> str:
        assert self.quantity is not None
        return self.quantity.format(error, 2)

    def _table(self) -> pd.DataFrame:
        if self.quantity is None:
            return pd.DataFrame()
        rounds = self.to_dataframe().set_index('round')
        names = {'prediction_error': 'missed by', 'expected_error': 'expected', 'loo_error': 'leave-one-out'}
        errors = rounds[[*names, 'uncertainty', 'error']].rename(columns=names) * self.quantity.display_scale
        hull = rounds['new_ground_states'].map(_describe_hull).rename('hull')
        table = pd.concat([rounds['n_new'].rename('results'), errors, hull], axis='columns')
        return table.rename_axis(columns=self.quantity.display_unit)


def _describe_hull(n_new: float) -> str:
    if np.isnan(n_new):
        return ''
    return f'{n_new:.0f} new' if n_new else 'same'
