"""How new results change what a campaign knows of each structure."""

from collections import Counter, defaultdict
from dataclasses import replace
from itertools import count
from math import isclose

from ase import Atoms

from ce_design.campaign.importing.arrivals import Arrival
from ce_design.campaign.reports import ImportReport
from ce_design.fitting.units import ENERGY, per_site
from ce_design.fitting.values import PENDING
from ce_design.io.campaign_data.records import Record, Value
from ce_design.lattice.lattice import Lattice

# Per site, in the value's unit: two values closer than this are one result, saved with more or fewer digits.
SAME_VALUE = 1e-7


def same_value(first: float, second: float) -> bool:
    """Whether two values per site are one result."""
    return isclose(first, second, rel_tol=0, abs_tol=SAME_VALUE)


class Ledger:
    """Enters results into ``records``, and reports on each.

    Attributes
    ----------
    report
        What became of each result so far.
    entered
        The ids that got a new value, by the name of its property.
    """

    def __init__(self, lattice: Lattice, records: dict[str, Record], overwrite: bool) -> None:
        self.report = ImportReport()
        self.entered: dict[str, list[str]] = defaultdict(list)
        self._lattice = lattice
        self._records = records
        self._overwrite = overwrite
        # The ids and property names that a result of this import has answered.
        self._answered: set[tuple[str, str]] = set()
        # Imported data can hold one structure several times, in other cells or magnetic states.
        self._equivalents = defaultdict(list)
        for identifier in records:
            self._equivalents[_ideal_id(identifier)].append(identifier)

    def enter_all(self, arrivals: list[Arrival]) -> None:
        """Enter the results of one import."""
        contradicted = self._find_contradictions(arrivals)
        # Results with an id have the first claim to their rows, and a failed try must not outlast a finished one.
        named, nameless, unusable = [], [], []
        for arrival in arrivals:
            if arrival.result.problem or arrival.misfit:
                unusable.append(arrival)
            elif arrival.result.id in self._records:
                named.append(arrival)
            else:
                nameless.append(arrival)
        for arrival in [*named, *nameless, *unusable]:
            result = arrival.result
            if result.state == 'done' and (result.id, result.quantity.name) in contradicted:
                self.report.rejected[result.origin] = (
                    f'{result.id} is given several values, so none is stored; give one result for it'
                )
            else:
                self._enter(arrival)

    def _find_contradictions(self, arrivals: list[Arrival]) -> set[tuple[str, str]]:
        """The ids and property names for which the results disagree."""
        values = defaultdict(list)
        for arrival in arrivals:
            record = self._records.get(arrival.result.id or '')
            if record and arrival.result.state == 'done' and not arrival.misfit and not _has_moved(arrival, record):
                value = self._value(arrival, record.ideal)
                values[record.id, value.quantity.name].append(value.per_site)
        return {key for key, numbers in values.items() if not same_value(min(numbers), max(numbers))}

    def _enter(self, arrival: Arrival) -> None:
        result = arrival.result
        record = self._records.get(result.id or '')
        if result.state == 'pending':
            self._wait(arrival, record)
        elif result.state == 'failed':
            self._fail(arrival, record, str(result.problem))
        elif arrival.misfit:
            self._fail(arrival, record, arrival.misfit)
        elif record and _has_moved(arrival, record):
            self._enter_other_arrangement(arrival, record)
        elif record:
            self._store(arrival, record)
        elif arrival.ideal is None:
            self.report.rejected[result.origin] = 'the campaign has no structure with this id'
        elif arrival.broken_rule and not self._equivalents[arrival.ideal_id]:
            self.report.rejected[result.origin] = arrival.broken_rule
        else:
            self._store(arrival, self._find_record(arrival, arrival.ideal))

    def _wait(self, arrival: Arrival, record: Record | None) -> None:
        result = arrival.result
        if record and record.has_result:
            self._note_unchanged(record, result.quantity.name)
        elif record and record.status == 'failed':
            self.report.failed[record.id] = record.problem or 'marked as failed'
        else:
            name = record.id if record else result.origin
            self.report.missing.append(name)
            if result.problem != PENDING:
                self.report.waiting[name] = str(result.problem)

    def _fail(self, arrival: Arrival, record: Record | None, problem: str) -> None:
        """Mark a structure as failed, unless it has a result already."""
        name = arrival.result.quantity.name
        if record is None or (record.has_result and (arrival.result.state == 'done' or name not in record.values)):
            self.report.rejected[arrival.result.origin] = problem
        elif record.has_result:
            self._note_unchanged(record, name)
        else:
            self.report.failed[record.id] = problem
            if (record.status, record.problem) != ('failed', problem):
                self._records[record.id] = replace(record, status='failed', problem=problem)

    def _enter_other_arrangement(self, arrival: Arrival, record: Record) -> None:
        """Record a result for the arrangement that it became. The planned one fails, so the next round makes up."""
        ideal = arrival.ideal
        assert ideal is not None
        if not self._have_same_atoms(ideal, record.ideal):
            self._fail(arrival, record, f'it came back with other atoms ({self._lattice.formula(ideal)})')
        elif arrival.broken_rule:
            self._fail(arrival, record, f'it relaxed into another arrangement, and {arrival.broken_rule}')
        else:
            # A planned equivalent keeps its row for the result of its own job.
            target = self._find_record(arrival, ideal, takes_planned=False, round=record.round)
            self._store(arrival, target)
            if not record.has_result:
                self._fail(arrival, record, f'it relaxed into another arrangement, recorded as {target.id}')

    def _store(self, arrival: Arrival, record: Record) -> None:
        new = self._value(arrival, record.ideal)
        name = new.quantity.name
        old = record.values.get(name) if record.has_result else None
        if old and same_value(old.per_site, new.per_site):
            if record.relaxed is None and arrival.relaxed is not None:
                self._records[record.id] = replace(record, relaxed=arrival.relaxed, relaxation=arrival.relaxation)
            self._note_unchanged(record, name)
            return
        if old and not old.doubt and not self._overwrite:
            self.report.rejected[arrival.result.origin] = (
                f'{record.id} has {old.per_site:.8g} per site, not {new.per_site:.8g}; replace it with `overwrite`'
            )
            return
        # The geometry that belongs to the total energy is the one to keep.
        if arrival.relaxed is not None and (name == ENERGY or record.relaxed is None):
            record = replace(record, relaxed=arrival.relaxed, relaxation=arrival.relaxation)
        kept = record.values if record.has_result else {}
        self._records[record.id] = record.with_values(kept | {name: new})
        self._answered.add((record.id, name))
        self.entered[name].append(record.id)
        self.report.recorded.append(record.id)

    def _note_unchanged(self, record: Record, name: str) -> None:
        self._answered.add((record.id, name))
        if name in record.values and record.values[name].doubt:
            self.report.held[record.id] = record.values[name].doubt
        else:
            self.report.unchanged.append(record.id)

    def _find_record(self, arrival: Arrival, ideal: Atoms, takes_planned: bool = True, round: int = 0) -> Record:
        """The record for a result without an id: an equivalent one that has this value or lacks one, or a new one."""
        new = self._value(arrival, ideal)
        name = new.quantity.name
        identifiers = self._equivalents[arrival.ideal_id]
        equivalents = [self._records[identifier] for identifier in identifiers]
        finished = [record for record in equivalents if record.has_result]
        lacking = [record for record in finished if name not in record.values or record.values[name].doubt]
        agreeing = [r for r in finished if any(same_value(v.per_site, new.per_site) for v in r.values_like(name))]
        # In order of preference. Records that this import has not answered come first, so that repeats spread out.
        choices = [
            *(record for record in agreeing if (record.id, name) not in self._answered),
            *(record for record in lacking if (record.id, name) not in self._answered),
            *agreeing,
            *(record for record in equivalents if takes_planned and not record.has_result),
        ]
        if choices:
            return choices[0]
        twins = (f'{arrival.ideal_id}-{number}' for number in count(2))
        identifier = arrival.ideal_id
        while identifier in self._records:
            identifier = next(twins)
        identifiers.append(identifier)
        return Record(identifier, ideal, self._lattice.formula(ideal), round)

    def _value(self, arrival: Arrival, planned: Atoms) -> Value:
        """A result's value. It belongs to the cell that came back, which may be a repeat of the planned one."""
        ideal = planned if arrival.ideal is None else arrival.ideal
        result = arrival.result
        number = per_site(result.value, result.per, len(ideal), len(self._real_atoms(ideal)))
        return Value(result.value, result.quantity, float(number))

    def _real_atoms(self, ideal: Atoms) -> list[int]:
        """The atomic numbers that DFT sees."""
        return [number for species in ideal.numbers for number in self._lattice.species_of[species].numbers]

    def _have_same_atoms(self, first: Atoms, second: Atoms) -> bool:
        """Whether two ideal structures hold as much of each element per site."""
        first_counts, second_counts = Counter(self._real_atoms(first)), Counter(self._real_atoms(second))
        return all(first_counts[z] * len(second) == second_counts[z] * len(first) for z in first_counts | second_counts)


def _ideal_id(identifier: str) -> str:
    """The id that a record shares with its equivalents, without the number that tells them apart."""
    return identifier.partition('-')[0]


def _has_moved(arrival: Arrival, record: Record) -> bool:
    return arrival.ideal is not None and arrival.ideal_id != _ideal_id(record.id)
