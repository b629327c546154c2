"""A campaign's results replayed round by round."""

import warnings

import numpy as np

from ce_design._support.arrays import Array
from ce_design.campaign import learning
from ce_design.campaign.progress.report import RoundProgress
from ce_design.campaign.properties import TrainingData
from ce_design.campaign.storage import State, Storage
from ce_design.compositions.hull import HullFinder, overall_fractions
from ce_design.domains.base import DomainMatrix
from ce_design.fitting.fitted import Fit
from ce_design.io.campaign_data.records import Record


def replay(
    storage: Storage, state: State, data: TrainingData, present: Fit | None, domain: DomainMatrix | None
) -> tuple[RoundProgress, ...]:
    """Fit the results up to each round, and judge each model by the next round. ``present`` is the last fit."""
    rounds = assign_rounds(data.records)
    rows = []
    earlier = None
    for number in np.unique(rounds).tolist():
        is_known = rounds <= number
        is_new = rounds == number
        fit = present if is_known.all() else try_fit(storage, state, data.where(is_known))
        row = RoundProgress(number, int(is_new.sum()), int(is_known.sum()))
        if earlier is not None:
            missed, expected = _judge_predictions(earlier, data.where(is_new))
            row = row._replace(prediction_error=missed, expected_error=expected)
        if fit is not None:
            uncertainty = np.nan if domain is None else float(np.sqrt(max(np.sum(fit.covariance * domain.matrix), 0)))
            error = float(np.hypot(uncertainty, fit.sigma))
            row = row._replace(loo_error=fit.loo_error, uncertainty=uncertainty, error=error)
        rows.append(row._replace(new_ground_states=_count_on_hull(data.where(is_known), is_new[is_known])))
        earlier = fit
    return tuple(rows)


def assign_rounds(records: list[Record]) -> Array:
    """The round of each result. An imported one joins the latest round that had results when it came, if any had."""
    rounds = np.array([record.round for record in records])
    arrivals = np.array([min(value.sequence or np.inf for value in record.values.values()) for record in records])
    assigned = rounds.copy()
    for number in np.unique(rounds[rounds > 0]):
        assigned[(rounds == 0) & (arrivals > arrivals[rounds == number].min())] = number
    return assigned


def try_fit(storage: Storage, state: State, data: TrainingData) -> Fit | None:
    """The fit of some results, if they are enough to tell their noise."""
    try:
        with warnings.catch_warnings():
            # What a fit warns of, the user hears from the fit that they ask for.
            warnings.simplefilter('ignore', UserWarning)
            fit = learning.fit(storage, state, data)
    except ValueError:
        return None
    return fit if np.isfinite(fit.sigma) else None


def _judge_predictions(fit: Fit, new: TrainingData) -> tuple[float, float]:
    """The RMS of a model's misses and of its error bars, on those new results that it can predict."""
    try:
        predictions, deviations = fit.predict(new.pool)
    except ValueError:
        # The new structures hold closer pairs than any that the model knows.
        return np.nan, np.nan
    is_predicted = np.isfinite(deviations)
    if not is_predicted.any():
        return np.nan, np.nan
    misses = (new.values - predictions)[is_predicted]
    return float(np.sqrt(np.mean(misses**2))), float(np.sqrt(np.mean(deviations[is_predicted] ** 2)))


def _count_on_hull(data: TrainingData, is_new: Array) -> float:
    """How many of the new results lie on the hull of all; NaN for a property that has no hull."""
    if not data.quantity.is_energy:
        return np.nan
    heights = HullFinder(overall_fractions(data.pool)[1]).heights(data.values)
    return int(np.sum(heights[is_new] == 0))
