"""The steps that take a batch of results into a campaign's contents."""

from dataclasses import replace

import numpy as np
from icet import ClusterSpace

from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.campaign.importing.arrivals import Arrival
from ce_design.campaign.importing.ledger import Ledger, same_value
from ce_design.campaign.importing.screening import (
    IMPOSSIBLE_ENERGY,
    LEAST_TO_JUDGE,
    SUSPECT_DEVIATIONS,
    find_impossible,
    measure_misses,
)
from ce_design.campaign.properties import Properties, TrainingData, check_same_kind, rename_property
from ce_design.campaign.reports import ImportReport
from ce_design.fitting.units import ENERGY, Quantity
from ce_design.io.campaign_data.records import UNNAMED, Contents


class Intake:
    """Enters results into ``contents``, and holds back the impossible ones. It touches no file."""

    def __init__(self, cluster_space: ClusterSpace, contents: Contents, charges: dict[str, float] | None) -> None:
        self._cluster_space = cluster_space
        self._lattice = get_cluster_tables(cluster_space).lattice
        self._contents = contents
        self._charges = charges

    def take(self, arrivals: list[Arrival], *, overwrite: bool, accept: bool = False) -> ImportReport:
        """Enter the results of one import. ``accept`` takes even the values that seem impossible."""
        quantities = dict(self._contents.properties)
        for result in (arrival.result for arrival in arrivals if arrival.result.state == 'done'):
            check_same_kind(quantities.setdefault(result.quantity.name, result.quantity), result.quantity)
        notes = self._name_old_values(arrivals) if UNNAMED.name in self._contents.properties else []

        ledger = Ledger(self._lattice, self._contents.records, overwrite)
        ledger.enter_all(arrivals)
        report = ledger.report
        report.notes.extend(notes)
        for name, ids in ledger.entered.items():
            if not accept:
                report.held.update(self._hold_impossible(name, set(ids)))
        report.recorded[:] = [identifier for identifier in report.recorded if identifier not in report.held]
        return report

    def take_from_rows(self, arrivals: list[Arrival]) -> dict[str, str]:
        """Enter the energies that a queue has written into the rows, and return those that cannot be used."""
        records = self._contents.records
        conflicts = {}
        usable = []
        for arrival in arrivals:
            if arrival.result.problem and records[str(arrival.result.id)].has_result:
                conflicts[arrival.result.origin] = f'{arrival.result.problem}, so the earlier result stays'
            else:
                usable.append(arrival)
        conflicts |= self.take(usable, overwrite=True).rejected
        # A conflict is not marked as seen, so that it stays on show.
        for result in (arrival.result for arrival in usable if arrival.result.origin not in conflicts):
            identifier = str(result.id)
            records[identifier] = replace(records[identifier], row_energy=self._contents.row_energies[identifier])
        return conflicts

    def _hold_impossible(self, name: str, ids: set[str]) -> dict[str, str]:
        """Put a doubt on those new values of one property that the others rule out, and return the doubts."""
        data = self._data_to_judge(name, ids)
        if data is None:
            return {}
        is_new = np.array([record.id in ids for record in data.records])
        doubts = find_impossible(self._cluster_space, data.where(~is_new), data.where(is_new))
        for identifier, doubt in doubts.items():
            record = self._contents.records[identifier]
            held = replace(record.values[name], doubt=doubt)
            self._contents.records[identifier] = record.with_values(record.values | {name: held})
        return doubts

    def _data_to_judge(self, name: str, ids: set[str]) -> TrainingData | None:
        """The values that new ones are judged among. The first totals are judged as the mixing energies they give."""
        properties = Properties(self._cluster_space, self._contents, self._charges)
        n_earlier = sum(name in record.values for record in self._contents.records.values() if record.id not in ids)
        relative = properties.name_for(None)
        as_relative = name == ENERGY and n_earlier < LEAST_TO_JUDGE and relative in self._contents.properties
        try:
            return properties.gather(relative if as_relative else name)
        except ValueError:
            # All of them are excluded.
            return None

    def _name_old_values(self, arrivals: list[Arrival]) -> list[str]:
        """Name the values of a version 1 file after new ones that prove to be of the same kind."""
        trial = replace(self._contents, records=dict(self._contents.records))
        ledger = Ledger(self._lattice, trial.records, overwrite=True)
        ledger.enter_all(arrivals)
        notes = []
        for name in [name for name in ledger.entered if name not in self._contents.properties]:
            if self._are_one_property(trial, name):
                rename_property(self._contents, UNNAMED.name, trial.properties[name])
                return [f'the earlier values had no name; they agree with these, so they now count as {name}']
            notes.append(
                f'the earlier values have no name and could not be shown to be {name}, so they are kept apart; '
                f'say what {UNNAMED.name} is with `rename`'
            )
        return notes

    def _are_one_property(self, contents: Contents, name: str) -> bool:
        """Whether the unnamed values mostly equal those of ``name`` for the same structures, or else predict them."""
        pairs = [(record.accepted(UNNAMED.name), record.accepted(name)) for record in contents.records.values()]
        # End members are zero in many properties.
        matches = [same_value(old, new) for old, new in pairs if np.isfinite(old + new) and old != 0]
        if 2 * sum(matches) > len(matches):
            return True
        if contents.properties[name] != Quantity(name, 'eV', 'site'):
            return False
        properties = Properties(self._cluster_space, contents, self._charges)
        try:
            old, new = properties.gather(UNNAMED.name), properties.gather(name)
        except ValueError:
            # All of one kind are excluded.
            return False
        measured = measure_misses(self._cluster_space, old, new)
        if measured is None:
            return False
        miss = np.median(np.abs(measured.misses))
        return bool(miss < min(SUSPECT_DEVIATIONS * np.median(measured.deviations), IMPOSSIBLE_ENERGY))
