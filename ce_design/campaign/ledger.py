"""What a campaign knows of each structure, and how new results change that."""

from collections import ChainMap, defaultdict
from dataclasses import dataclass, field, replace
from itertools import chain, count

import numpy as np
import pandas as pd

from ce_design._support.checks import list_some
from ce_design._support.reports import Report
from ce_design.fitting.values import PENDING, Result, per_site
from ce_design.io.campaign_file import Record
from ce_design.lattice.equivalence import structure_ids
from ce_design.lattice.lattice import Lattice
from ce_design.mapping.ideal import read_ideal
from ce_design.mapping.structures import map_structures

# In eV per site: two values closer than this are one result, saved with more or fewer digits.
SAME_VALUE = 1e-7


@dataclass(frozen=True, repr=False)
class ImportReport(Report):
    """What became of each result. The dicts give the cause, by id or by where the result came from."""

    recorded: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    failed: dict[str, str] = field(default_factory=dict)
    rejected: dict[str, str] = field(default_factory=dict)

    def _facts(self) -> list[tuple[str, str]]:
        return [
            ('recorded', str(len(self.recorded))),
            ('unchanged', str(len(self.unchanged))),
            ('no value yet', f'{len(self.missing)}: {list_some(self.missing, 3)}' if self.missing else '0'),
            *(('failed', f'{name}: {cause}') for name, cause in self.failed.items()),
            *(('not used', f'{name}: {cause}') for name, cause in self.rejected.items()),
        ]

    def _table(self) -> pd.DataFrame:
        return pd.DataFrame()


@dataclass(frozen=True, repr=False)
class Status(Report):
    """Where a campaign stands."""

    records: list[Record]

    def ids(self, status: str) -> list[str]:
        """The ids that are ``'planned'``, ``'done'`` or ``'failed'``."""
        return [record.id for record in self.records if record.status == status]

    def to_dataframe(self) -> pd.DataFrame:
        """One row per structure; round 0 holds imported ones."""
        rows = [
            (r.id, r.round, r.ideal.get_chemical_formula('metal'), r.status, r.value, r.problem) for r in self.records
        ]
        return pd.DataFrame(rows, columns=['id', 'round', 'formula', 'status', 'value', 'problem'])

    def _facts(self) -> list[tuple[str, str]]:
        planned = self.ids('planned')
        return [
            ('done', str(len(self.ids('done')))),
            ('planned', f'{len(planned)}: {list_some(planned, 3)}' if planned else '0'),
            ('failed', str(len(self.ids('failed')))),
            *((r.id, r.problem or 'marked as failed') for r in self.records if r.status == 'failed'),
        ]

    def _table(self) -> pd.DataFrame:
        table = self.to_dataframe()
        return pd.crosstab(table['round'], table['status']).rename_axis(columns=None) if len(table) else table


def reconcile(
    lattice: Lattice, records: dict[str, Record], results: list[Result], overwrite: bool = False
) -> tuple[dict[str, Record], ImportReport]:
    """Return the records that these results add or change, and a report. ``records`` is left as it is."""
    ledger = _Ledger(lattice, records if results else {}, overwrite)
    shown = [k for k, result in enumerate(results) if not result.problem and result.structure]
    hints = [records[identifier].ideal if (identifier := results[k].id) in records else None for k in shown]
    pool, _, causes = map_structures(lattice, [results[k].structure for k in shown], hints)
    mapped = [k for place, k in enumerate(shown) if place not in causes]
    found = dict(zip(mapped, map(Record, structure_ids(pool), pool)))
    problems = {shown[place]: cause for place, cause in causes.items()}
    for index, result in enumerate(results):
        ledger.enter(replace(result, problem=result.problem or problems.get(index)), found.get(index))
    return ledger.changes, ledger.report


class _Ledger:
    def __init__(self, lattice: Lattice, records: dict[str, Record], overwrite: bool) -> None:
        self.report = ImportReport()
        self.changes: dict[str, Record] = {}
        self._records, self._overwrite = ChainMap(self.changes, records), overwrite
        # Imported data can hold one structure several times, in other cells or magnetic states.
        self._equivalents = defaultdict(list)
        ideals = read_ideal(lattice, [record.ideal for record in records.values()])[0]
        for key, identifier in zip(structure_ids(ideals), records, strict=True):
            self._equivalents[key].append(identifier)

    def enter(self, result: Result, found: Record | None) -> None:
        """Enter a result; ``found`` is its own structure on the lattice, if it has one."""
        known, problem, value = self._records.get(result.id or ''), result.problem, np.nan
        if known and found and known.id not in self._equivalents[found.id]:
            problem = f'it came back as another arrangement ({found.ideal.get_chemical_formula("metal")})'
        if not problem and (own := found or known):
            value = per_site(result.value, str(result.per), len(own.ideal), int(np.count_nonzero(own.ideal.numbers)))
            known = known or self._find_row(own, value)

        if known and known.status == 'done' and (problem or abs(known.value - value) < SAME_VALUE):
            self.report.unchanged.append(known.id)
        elif problem == PENDING and known and known.status == 'failed':
            self.report.failed[known.id] = known.problem or 'marked as failed'
        elif problem == PENDING:
            self.report.missing.append(known.id if known else result.origin)
        elif known is None:
            self.report.rejected[result.origin] = problem or 'the campaign has no structure with this id'
        elif problem:
            self.report.failed[known.id] = problem
            if (known.status, known.problem) != ('failed', problem):
                self.changes[known.id] = replace(known, status='failed', problem=problem)
        elif known.status == 'done' and (known.id in self.changes or not self._overwrite):
            remedy = 'give one result for it' if known.id in self.changes else 'replace it with `overwrite`'
            self.report.rejected[result.origin] = (
                f'{known.id} has {known.value:.8g} per site, not {value:.8g}; {remedy}'
            )
        else:
            self.report.recorded.append(known.id)
            self.report.failed.pop(known.id, None)
            self.changes[known.id] = replace(known, status='done', value=value, problem='')

    def _find_row(self, found: Record, value: float) -> Record:
        """The equivalent record with this value or with none yet, or else a new one."""
        identifiers = self._equivalents[found.id]
        equivalents = [self._records[identifier] for identifier in identifiers]
        for record in sorted(equivalents, key=lambda record: record.status != 'done'):
            if record.status != 'done' or abs(record.value - value) < SAME_VALUE:
                return record
        names = chain([found.id], (f'{found.id}-{number}' for number in count(2)))
        identifiers.append(next(name for name in names if name not in self._records))
        return replace(found, id=identifiers[-1])
