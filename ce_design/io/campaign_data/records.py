"""What a campaign knows of its structures, in memory."""

from dataclasses import dataclass, field, replace

import numpy as np
from ase import Atoms
from ase.calculators.singlepoint import SinglePointCalculator

from ce_design.fitting.units import ENERGY, Quantity
from ce_design.fitting.values import PENDING, Result
from ce_design.io.campaign_data.objects import Blobs, Data

# Version 1 of the file did not record what its values were.
UNNAMED = Quantity('unnamed', 'eV', 'site')


@dataclass(frozen=True)
class Value:
    """A ``number`` as it was given, in the terms of its ``quantity``, and the same per site.

    ``doubt`` says why it is held back, and ``sequence`` is its place in the order of arrival once it is stored.
    """

    number: float
    quantity: Quantity
    per_site: float
    doubt: str = ''
    sequence: int | None = None


@dataclass(frozen=True, eq=False)
class Record:
    """One structure of a campaign, with its results.

    Attributes
    ----------
    id, ideal, formula
        The structure on the lattice, with vacancies as X.
    round
        The round that planned it, from 1, or 0 if it was imported.
    status, problem
        ``'planned'``, ``'done'``, ``'failed'``, ``'held'`` or ``'excluded'``, and why.
    values
        Its values, by name.
    relaxed, relaxation
        The geometry that came back, if any did, and the measures of how far it lies from the ideal one.
    row_energy
        The last energy that was taken from its database row, in eV.
    """

    id: str
    ideal: Atoms
    formula: str
    round: int = 0
    status: str = 'planned'
    problem: str = ''
    values: dict[str, Value] = field(default_factory=dict)
    relaxed: Atoms | None = None
    relaxation: dict[str, float] = field(default_factory=dict)
    row_energy: float | None = None

    @property
    def has_result(self) -> bool:
        """Whether a value has come for it, even one that fits do not use."""
        return self.status in ('done', 'held', 'excluded')

    @property
    def doubt(self) -> str:
        """Why any of its values are held back."""
        return '; '.join(value.doubt for value in self.values.values() if value.doubt)

    def with_values(self, values: dict[str, Value]) -> Record:
        """The record with these values: held if all are in doubt, and otherwise done, unless it is excluded."""
        record = replace(self, values=values)
        if self.status == 'excluded':
            return record
        if all(value.doubt for value in values.values()):
            return replace(record, status='held', problem=record.doubt)
        return replace(record, status='done', problem='')

    def values_like(self, name: str) -> list[Value]:
        """Its values that are, or could be, of this property."""
        return [self.values[own] for own in (name, UNNAMED.name) if own in self.values]

    def accepted(self, name: str | None) -> float:
        """The value per site that fits use, or NaN."""
        value = self.values.get(name or '')
        return value.per_site if value and not value.doubt and self.status == 'done' else np.nan


@dataclass
class Contents:
    """A campaign as it was read, without its rounds. Change ``header`` and ``records``, then store it.

    ``row_energies`` are the energies in users' rows that the records do not hold yet, by id, and ``row_results``
    what those calculations amount to. ``new_blobs`` are the large data that a changed header refers to.
    """

    header: Data
    records: dict[str, Record] = field(default_factory=dict)
    row_energies: dict[str, float] = field(default_factory=dict)
    row_results: list[Result] = field(default_factory=list)
    stored_header: Data = field(default_factory=dict)
    stored_records: dict[str, Record] = field(default_factory=dict)
    new_blobs: Blobs = field(default_factory=Blobs)

    def keep_surrogate(self, data: Data | None) -> None:
        """Replace the surrogate by this one, as plain data, or remove it."""
        self.header['surrogate'] = None if data is None else self.new_blobs.put(data)

    @property
    def properties(self) -> dict[str, Quantity]:
        """What the records hold values of, by name."""
        values = (value for record in self.records.values() for value in record.values.values())
        return {value.quantity.name: value.quantity.on_lattice() for value in values}

    @property
    def main_property(self) -> str | None:
        """The first energy that was recorded, or else the first property. ``ce_value`` shows it."""
        properties = self.properties
        names = [name for name in (self.header.get('main_property'), *properties) if name in properties]
        energies = [name for name in names if properties[name].unit == 'eV']
        return next(iter(energies + names), None)

    @property
    def has_changed(self) -> bool:
        """Whether there is anything to store."""
        return self.header != self.stored_header or self.records != self.stored_records


def list_results(contents: Contents, origin: str) -> list[Result]:
    """All accepted values of a campaign, and its planned structures as results that are still to come."""
    newer = {result.id: result for result in contents.row_results}
    results = []
    for record in contents.records.values():
        source = Result(f'{origin} [{record.id}]', _geometry(record), record.id)
        values = {name: value for name, value in record.values.items() if np.isfinite(record.accepted(name))}
        if record.id in newer and record.status != 'excluded':
            values.pop(ENERGY, None)
            results.append(replace(newer[record.id], origin=source.origin))
        elif record.status == 'planned':
            results.append(replace(source, problem=PENDING, is_pending=True))
        # Per site, since a value may belong to another cell than the geometry does.
        results += [replace(source, value=v.per_site, quantity=v.quantity.on_lattice()) for v in values.values()]
    return results


def _geometry(record: Record) -> Atoms:
    """The structure as it came back, or else the ideal one."""
    if record.relaxed is None:
        return record.ideal
    structure = record.relaxed.copy()
    structure.calc = SinglePointCalculator(structure, magmoms=structure.arrays.pop('final_magmoms', None))
    return structure


def keep_geometry(structure: Atoms) -> Atoms:
    """What a record keeps of a structure that came back: the atoms, the cell and the final magnetic moments."""
    geometry = Atoms(structure.numbers, structure.positions, cell=structure.cell, pbc=structure.pbc)
    moments = getattr(structure.calc, 'results', {}).get('magmoms')
    if moments is not None:
        geometry.new_array('final_magmoms', np.asarray(moments, dtype=float))
    return geometry
