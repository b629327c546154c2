"""From a campaign's results to a fit, and to the designer of the next round."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from ce_design.adapters.structures import Structures, map_to_lattice
from ce_design.campaign.importing.screening import measure_misses
from ce_design.campaign.properties import TrainingData
from ce_design.campaign.storage import State, Storage
from ce_design.design.design import Design
from ce_design.design.designer import TrainingSetDesigner
from ce_design.domains.base import DomainMatrix
from ce_design.fitting.fit import fit_cluster_expansion
from ce_design.fitting.fitted import Fit
from ce_design.fitting.phases.ground_states import GroundStateDomain
from ce_design.fitting.references import References
from ce_design.fitting.units import ENERGY
from ce_design.fitting.values import Result

# With fewer results than this, the next design keeps the prior of the first.
LEAST_TO_LEARN = 10


def gather(storage: Storage, state: State, key: str | None, references: References | None = None) -> TrainingData:
    """The values of one property, unless it joins totals that cannot belong with the recorded values."""
    if not any(record.status == 'done' for record in state.contents.records.values()):
        raise ValueError(f'{storage.path} holds no results yet; import some first.')
    data = storage.properties(state).gather(key, references)
    if data.quantity.unit == 'eV' and data.is_converted.any() and not data.is_converted.all():
        measured = measure_misses(storage.cluster_space, data.where(~data.is_converted), data.where(data.is_converted))
        if measured is not None and measured.is_impossible.sum() > max(len(measured.misses) / 2, 1):
            largest = float(abs(measured.misses).max())
            raise ValueError(
                f'Less their references, the total energies miss the recorded {data.quantity.name} by up to '
                f'{data.quantity.format(largest)}; give the `references` that those were made '
                'with, or `exclude` the totals that are wrong.'
            )
    return data


def fit(storage: Storage, state: State, data: TrainingData, **options: Any) -> Fit:
    """Fit gathered values, with the campaign's prior, surrogate and minimum distances, or those of ``options``."""
    results = [
        Result(record.id, record.ideal, record.id, value, data.quantity)
        for record, value in zip(data.records, data.values.tolist())
    ]
    results += [Result(identifier, problem=problem) for identifier, problem in data.skipped.items()]
    defaults: dict[str, Any] = {
        'prior': state.rounds.first_prior(storage.cluster_space),
        'min_distance': state.rounds.settings.get('min_distance'),
    }
    options = defaults | options
    if _is_what_surrogate_gives(storage, state, data.quantity.name):
        options = _with_surrogate(storage, options)
    return fit_cluster_expansion(storage.cluster_space, results, **options)


def next_designer(
    storage: Storage,
    state: State,
    candidates: Structures | None,
    base_structures: Structures,
    options: dict[str, Any],
    *,
    counted: tuple[str, ...] = ('done', 'planned', 'held'),
    learned: Fit | None = None,
) -> TrainingSetDesigner:
    """A designer that goes on from the campaign's rounds and results, except where ``options`` say otherwise.

    No structure of the campaign is picked again, but only those in the ``counted`` states lower τ. ``learned`` is
    the fit of the results, if it has been made already.
    """
    cluster_space = storage.cluster_space
    if candidates is None:
        candidates = () if state.rounds.was_generated else state.rounds.candidates(cluster_space)
    elif isinstance(candidates, Iterator):
        candidates = list(candidates)

    defaults: dict[str, Any] = {'prior': state.rounds.first_prior(cluster_space)}
    data = data_to_learn_from(storage, state) if learned is None else None
    if data is not None and len(data.values) >= LEAST_TO_LEARN:
        own_surrogate = {'surrogate': options['surrogate']} if 'surrogate' in options else {}
        learned = fit(storage, state, data, **own_surrogate)
    if learned is not None:
        defaults = {'prior': learned.prior, 'sigma': learned}
    if 'domain' not in options:
        defaults['domain'] = _kept_domain(storage, state, candidates, learned)
    defaults['settings'] = state.rounds.settings | {'supercells': state.rounds.supercells}

    records = state.contents.records.values()
    others = map_to_lattice(cluster_space, base_structures)
    weights = [1.0 if record.status in counted else 0.0 for record in records]
    return TrainingSetDesigner(
        cluster_space,
        candidates,
        base_structures=[record.ideal for record in records] + others,
        base_weights=weights + [1.0] * len(others),
        **_with_surrogate(storage, defaults | options),
    )


def count_left(designer: TrainingSetDesigner, state: State) -> float:
    """How many more structures the rounds can pick from their candidates. Generated ones have no such limit."""
    if state.rounds.was_generated:
        return np.inf
    return designer._candidates.count_available(designer._base)


def design_round(designer: TrainingSetDesigner, state: State, count: int, **options: Any) -> Design:
    """Select or generate a round, as the last one was made. Ctrl-C stops more than the search."""
    search = designer.generate if state.rounds.was_generated else designer.select
    design = search(count, **options)
    if design.stop_reason == 'interrupted':
        raise KeyboardInterrupt
    return design


def _is_what_surrogate_gives(storage: Storage, state: State, name: str) -> bool:
    """Whether a property is the main one or an energy less its references, unlike a volume or a gap beside it."""
    return name in (state.contents.main_property, ENERGY) or storage.properties(state).is_relative(name)


def _with_surrogate(storage: Storage, options: dict[str, Any]) -> dict[str, Any]:
    """The options with the campaign's surrogate, unless they name their own or ask for least squares."""
    surrogate = None if options['prior'] is None else storage.surrogate
    return options if surrogate is None else {'surrogate': surrogate} | options


def data_to_learn_from(storage: Storage, state: State) -> TrainingData | None:
    """The default property or, while its energies cannot be joined, the main one alone: a design needs only σ."""
    for key in (None, state.contents.main_property):
        try:
            return gather(storage, state, key)
        except ValueError:
            continue
    return None


def _kept_domain(storage: Storage, state: State, candidates: Structures, learned: Fit | None) -> DomainMatrix | None:
    """The domain that the last round chose. Ground states follow the present fit, and the default the candidates."""
    if state.rounds.domain_choice == 'given':
        return state.rounds.domain(storage.cluster_space)
    if state.rounds.domain_choice != 'ground-states' or learned is None:
        return None
    try:
        return GroundStateDomain(learned, candidates or state.rounds.candidates(storage.cluster_space))
    except ValueError as error:
        warnings.warn(f'The default domain takes over from the ground states. {error}', stacklevel=4)
        return None
