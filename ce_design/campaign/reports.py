"""What an import did, and where a campaign stands."""

from dataclasses import dataclass, field

import pandas as pd

from ce_design._support.checks import list_some
from ce_design._support.reports import Report
from ce_design.fitting.units import Quantity
from ce_design.fitting.values import PENDING
from ce_design.io.campaign_data.records import Record

STATES = ('planned', 'done', 'failed', 'held', 'excluded')

# A summary names this many structures with each cause. The report's attributes hold them all.
MAX_LISTED = 12


@dataclass(frozen=True, repr=False)
class ImportReport(Report):
    """What became of each result. The dicts give the cause, by id or by where the result came from.

    Attributes
    ----------
    recorded, unchanged
        The ids whose values are new, and those whose values the campaign had.
    missing
        The planned structures that still have no value.
    waiting
        Those of them whose output says why, such as a job that is still running.
    failed
        The structures whose calculation gave no value for them. The next round makes up for these.
    held
        The values that the present fit finds impossible. No fit uses them until they are accepted.
    rejected
        The results that were not stored.
    notes
        What else the import did or found.
    """

    recorded: list[str] = field(default_factory=list)
    unchanged: list[str] = field(default_factory=list)
    missing: list[str] = field(default_factory=list)
    waiting: dict[str, str] = field(default_factory=dict)
    failed: dict[str, str] = field(default_factory=dict)
    held: dict[str, str] = field(default_factory=dict)
    rejected: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def _facts(self) -> list[tuple[str, str]]:
        return [
            ('recorded', str(len(self.recorded))),
            ('unchanged', str(len(self.unchanged))),
            (PENDING, _count(self.missing)),
            *list_causes('waiting', self.waiting),
            *list_causes('failed', self.failed),
            *list_causes('held back', self.held),
            *list_causes('not used', self.rejected),
            *(('note', note) for note in self.notes),
        ]


@dataclass(frozen=True, repr=False)
class Status(Report):
    """Where a campaign stands.

    Attributes
    ----------
    records
        Each structure's ``id``, ``ideal`` atoms, ``formula``, ``round``, ``status``, ``problem``, ``values`` by name,
        ``relaxed`` atoms and the measures of its ``relaxation``.
    properties
        What the campaign has values of, by name.
    main_property
        The name of the first energy that was recorded, or else of the first property.
    conflicts
        Energies that a queue has written into rows and that cannot be used, each with the cause.
    """

    records: list[Record]
    properties: dict[str, Quantity]
    main_property: str | None
    conflicts: dict[str, str]

    def ids(self, status: str) -> list[str]:
        """List the structures in one state.

        Parameters
        ----------
        status
            ``'planned'``, ``'done'``, ``'failed'``, ``'held'`` or ``'excluded'``.

        Returns
        -------
        list of str
            Their ids.
        """
        if status not in STATES:
            raise ValueError(f'status is {status!r}; give one of {", ".join(STATES)}.')
        return [record.id for record in self.records if record.status == status]

    def to_dataframe(self) -> pd.DataFrame:
        """Tabulate the structures.

        Returns
        -------
        pandas.DataFrame
            One row per structure; round 0 holds imported ones. ``value`` is the main property per site. Each other
            property has a column, as has each measure of how far the structures relaxed.
        """
        columns = ['id', 'round', 'formula', 'status', 'value', 'problem']
        rows = [(r.id, r.round, r.formula, r.status, r.accepted(self.main_property), r.problem) for r in self.records]
        others = [name for name in self.properties if name != self.main_property]
        details = [{name: record.accepted(name) for name in others} | record.relaxation for record in self.records]
        return pd.concat([pd.DataFrame(rows, columns=columns), pd.DataFrame(details)], axis='columns')

    def _facts(self) -> list[tuple[str, str]]:
        facts = [('done', str(len(self.ids('done')))), ('planned', _count(self.ids('planned')))]
        facts.append(('failed', str(len(self.ids('failed')))))
        facts += [(status, str(len(self.ids(status)))) for status in ('held', 'excluded') if self.ids(status)]
        if self.properties:
            facts.append(('values', ', '.join(map(self._describe_property, self.properties.values()))))
        failed = {r.id: r.problem or 'marked as failed' for r in self.records if r.status == 'failed'}
        held = {r.id: r.doubt for r in self.records if r.doubt and r.status in ('held', 'done')}
        excluded = {r.id: r.problem for r in self.records if r.status == 'excluded'}
        return [
            *facts,
            *list_causes('failed', failed),
            *list_causes('held back', held),
            *list_causes('excluded', excluded),
            *list_causes('not used', self.conflicts),
        ]

    def _describe_property(self, quantity: Quantity) -> str:
        count = sum(quantity.name in record.values for record in self.records)
        return f'{count} of {quantity.name}' + (f' ({quantity.unit})' if quantity.unit else '')

    def _table(self) -> pd.DataFrame:
        table = pd.DataFrame([(record.round, record.status) for record in self.records], columns=['round', 'status'])
        return pd.crosstab(table['round'], table['status']).rename_axis(columns=None) if len(table) else table


def _count(names: list[str]) -> str:
    return f'{len(names)}: {list_some(names, 3)}' if names else '0'


def list_causes(label: str, causes: dict[str, str]) -> list[tuple[str, str]]:
    """The first few names with their causes, as facts of a report."""
    facts = [(label, f'{name}: {cause}') for name, cause in causes.items()]
    if len(facts) > MAX_LISTED:
        return [*facts[:MAX_LISTED], (label, f'and {len(facts) - MAX_LISTED} more')]
    return facts
