"""From a campaign to its progress: the rounds so far, and a forecast of the next."""

from dataclasses import replace
from functools import partial

import numpy as np

from ce_design._support.checks import check_count
from ce_design._support.seeds import Seed
from ce_design.campaign import learning
from ce_design.campaign.progress.history import replay, try_fit
from ce_design.campaign.progress.report import Forecast, Progress
from ce_design.campaign.storage import State, Storage
from ce_design.design.designer import TrainingSetDesigner
from ce_design.fitting.fitted import Fit

# A forecast needs τ no more closely than σ is known, so a short search does.
QUICK_EFFORT = 0.05
# A noise below this share of the values is rounding.
EXACT_SHARE = 1e-12


def assess(storage: Storage, n_structures: int | None, random_seed: Seed) -> Progress:
    """As much as the results can tell. Where they cannot, the note says why."""
    if n_structures is not None:
        check_count(n_structures, '`n_structures`')
    state = storage.read()
    data = learning.data_to_learn_from(storage, state)
    if data is None:
        return Progress(note='there are no results to fit yet')
    fit = try_fit(storage, state, data)
    if fit is None or len(data.values) < learning.LEAST_TO_LEARN:
        note = f'{len(data.values)} result(s) cannot tell the error yet; calculate a further round'
        return Progress(replay(storage, state, data, fit, None), data.quantity, note=note)
    if not fit.sigma > EXACT_SHARE * np.abs(data.values).max():
        return Progress(
            replay(storage, state, data, fit, None), data.quantity, note='the model fits all results exactly'
        )
    try:
        designer = _prepare_designer(storage, state, fit)
    except ValueError as error:
        return Progress(replay(storage, state, data, fit, None), data.quantity, fit.sigma, note=f'no forecast: {error}')

    rounds = replay(storage, state, data, fit, designer.domain)
    progress = Progress(rounds, data.quantity, fit.sigma, designer.domain.description)
    try:
        progress = replace(progress, cutoffs=fit.judge_cutoffs())
        return replace(progress, forecast=_forecast(designer, state, fit, n_structures, random_seed))
    except ValueError as error:
        return replace(progress, note=f'no forecast: {error}')


def _prepare_designer(storage: Storage, state: State, fit: Fit) -> TrainingSetDesigner:
    """The designer of the next round, with a domain over which an error of the fitted values has a meaning."""
    prepare = partial(learning.next_designer, storage, state, None, (), counted=('done', 'planned'), learned=fit)
    designer = prepare({})
    # Each cluster vector starts with 1. A domain of differences or derivatives, as for a temperature, does not.
    if np.isclose(designer.domain.matrix[0, 0], 1):
        return designer
    return prepare({'domain': None})


def _forecast(
    designer: TrainingSetDesigner, state: State, fit: Fit, n_structures: int | None, random_seed: Seed
) -> Forecast:
    """Design the next round quickly. Its τ does not depend on the values to come (Mueller and Ceder, 2010, Eq. 21)."""
    n_left = learning.count_left(designer, state)
    if not n_left:
        raise ValueError('the campaign has no candidates left; select a round from new ones')
    count = int(min(n_structures or len(state.rounds.entries[-1]['ids']) or learning.LEAST_TO_LEARN, n_left))
    design = learning.design_round(designer, state, count, effort=QUICK_EFFORT, random_seed=random_seed)
    uncertainty = fit.effective_sigma(design.domain) * np.sqrt(design.tau)
    n_planned = sum(record.status == 'planned' for record in state.contents.records.values())
    return Forecast(count, n_planned, float(uncertainty), float(np.hypot(uncertainty, fit.sigma)))
