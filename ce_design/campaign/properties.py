"""The values of one property across a campaign: recorded ones, volumes, and totals less their references."""

import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from icet import ClusterSpace

from ce_design._support.arrays import Array
from ce_design._support.checks import list_some
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.structures import put_on_lattice
from ce_design.campaign.importing.arrivals import VOLUME_PER_SITE
from ce_design.campaign.importing.ledger import same_value
from ce_design.fitting.references import References, combine_references, interpolate_end_members
from ce_design.fitting.units import ENERGY, Quantity, property_name, usual_unit
from ce_design.io.campaign_data.records import UNNAMED, Contents, Record
from ce_design.lattice.pool import StructurePool

VOLUME = Quantity('volume', 'Å³', 'site')
MIXING_ENERGY = 'mixing_energy'
FORMATION_ENERGY = 'formation_energy'


class TrainingData(NamedTuple):
    """The finished structures that have a value of one property.

    ``is_converted`` marks the values that come from totals. ``skipped`` gives the reason for each finished
    structure without a value.
    """

    quantity: Quantity
    records: list[Record]
    pool: StructurePool
    values: Array
    is_converted: Array
    skipped: dict[str, str]

    def where(self, is_kept: Array) -> TrainingData:
        """Part of the data."""
        kept = np.flatnonzero(is_kept)
        records = [self.records[index] for index in kept]
        return self._replace(
            records=records, pool=self.pool.take(kept), values=self.values[kept], is_converted=self.is_converted[kept]
        )


class Properties:
    """Gathers the values of a campaign's finished structures."""

    def __init__(self, cluster_space: ClusterSpace, contents: Contents, charges: dict[str, float] | None) -> None:
        self._cluster_space = cluster_space
        self._contents = contents
        self._charges = charges

    def gather(self, key: str | None = None, references: References | None = None) -> TrainingData:
        """The values of ``key``, or of the campaign's default property. ``references`` replace the stored ones."""
        stored = self._contents.header.get('references') or {}
        if key is not None:
            name = property_name(key)
        elif references is not None:
            name = stored.get('name') or self.name_for(references)
        else:
            name = self.default_name()
        if references is None and name == stored.get('name'):
            references = stored['energies']

        done = [record for record in self._contents.records.values() if record.status == 'done']
        pool = put_on_lattice(get_cluster_tables(self._cluster_space), [record.ideal for record in done]).pool
        quantity = self._contents.properties.get(name)
        recorded = np.array([record.accepted(name) for record in done])
        derived = np.full(len(done), np.nan)
        problem = f'it has no {name}'
        if name == VOLUME.name and quantity in (None, VOLUME):
            quantity = VOLUME
            derived = np.array([record.relaxation.get(VOLUME_PER_SITE, np.nan) for record in done])
        elif self.is_relative(name) or (references is not None and name != ENERGY):
            quantity = quantity or Quantity(name)
            try:
                derived = self._convert_totals(done, pool, recorded, references, name)
            except ValueError as error:
                # Only someone who names the recorded property gets it alone, and is told what is left out.
                if key is None or references is not None or np.isnan(recorded).all():
                    raise
                problem = f'its total energy cannot be converted: {error}'

        values = np.where(np.isnan(recorded), derived, recorded)
        if quantity is None or np.isnan(values).all():
            names = list(self._contents.properties)
            if any(VOLUME_PER_SITE in record.relaxation for record in done):
                names.append(VOLUME.name)
            raise ValueError(f'No finished structure has a value of {name!r}; give as `key` one of {list_some(names)}.')
        skipped = {record.id: problem for record, value in zip(done, values) if np.isnan(value)}
        return TrainingData(quantity, done, pool, values, np.isnan(recorded), skipped).where(np.isfinite(values))

    def default_name(self) -> str:
        """The energy that all finished structures have or can be given, or else the main property."""
        properties = self._contents.properties
        energies = [name for name in properties if self._may_be_the_energy(properties[name]) and self._ids_with(name)]
        main = self._contents.main_property or ENERGY
        having = {name: self._ids_with(name) for name in energies}
        with_any = set().union(*having.values())
        with_totals = having.get(ENERGY, set())
        stored = self._contents.header.get('references')
        if stored and with_totals | having.get(stored['name'], set()) == with_any:
            return str(stored['name'])
        if len(energies) <= 1:
            return next(iter(energies), main)
        others = [name for name in energies if name != ENERGY]
        if UNNAMED.name not in energies:
            for name in (main, *energies):
                if having.get(name) == with_any:
                    return name
            if len(others) == 1 and self.is_relative(others[0]):
                return others[0]
        unclear = UNNAMED.name if UNNAMED.name in energies else others[-1]
        counts = ', '.join(f'{len(having[name])} of {name}' for name in energies)
        raise ValueError(
            f'The campaign holds different energies ({counts}), and it is not clear how they belong together. '
            f'Choose one with `key`, or say with `rename` what {unclear} is: {ENERGY} for totals, '
            f'{MIXING_ENERGY} or {FORMATION_ENERGY}.'
        )

    def name_for(self, references: References | None) -> str:
        """What totals become under these references: the campaign's own relative energy, if it has one."""
        own = [name for name in self._contents.properties if self.is_relative(name)]
        if len(own) == 1:
            return own[0]
        return MIXING_ENERGY if references is None else FORMATION_ENERGY

    def is_relative(self, name: str) -> bool:
        """Whether a property is a total energy less its references."""
        if name == (self._contents.header.get('references') or {}).get('name'):
            return True
        quantity = self._contents.properties.get(name, Quantity(name, usual_unit(name)))
        is_named_so = re.search(r'mix|form|excess', name) is not None
        return is_named_so and quantity.is_energy

    def _may_be_the_energy(self, quantity: Quantity) -> bool:
        """Whether a property could be the energy that the campaign is about, unlike a band gap or a volume."""
        return quantity.is_energy and 'gap' not in quantity.name

    def _ids_with(self, name: str) -> set[str]:
        return {record.id for record in self._contents.records.values() if np.isfinite(record.accepted(name))}

    def _convert_totals(
        self, done: list[Record], pool: StructurePool, recorded: Array, references: References | None, name: str
    ) -> Array:
        """Total energies less their references, where they are needed; NaN elsewhere."""
        totals = np.array([record.accepted(ENERGY) for record in done])
        converted = np.full(len(done), np.nan)
        has_total = np.flatnonzero(np.isfinite(totals))
        if not np.isnan(recorded[has_total]).any():
            return converted
        if references is not None:
            baseline = combine_references(pool.take(has_total), references)
        elif 'form' in name and np.isnan(recorded).all():
            raise ValueError(f'{name} needs `references`; the end members give {MIXING_ENERGY}.')
        else:
            # Published values need not be zero at the end members.
            anchors = totals - np.nan_to_num(recorded)
            baseline = interpolate_end_members(pool.take(has_total), anchors[has_total], self._charges)
        converted[has_total] = totals[has_total] - baseline
        return converted


def rename_property(contents: Contents, old: str, new: Quantity) -> None:
    """Give a property another name. If that is in use, the two become one."""
    for record in list(contents.records.values()):
        if old not in record.values:
            continue
        values = dict(record.values)
        value = values.pop(old)
        if new.name in values and not same_value(values[new.name].per_site, value.per_site):
            raise ValueError(f'{record.id} has different values of {old} and {new.name}, so they are not one property.')
        per = 'intensive' if new.per == 'intensive' else value.quantity.per
        values.setdefault(new.name, replace(value, quantity=Quantity(new.name, new.unit, per)))
        contents.records[record.id] = replace(record, values=values)
    if contents.header.get('main_property') == old:
        contents.header['main_property'] = new.name


def check_same_kind(known: Quantity, new: Quantity) -> None:
    """Refuse values that share a property's name, but not its unit or its way of growing with the cell."""
    if known.unit != new.unit or known.on_lattice().per != new.on_lattice().per:
        raise ValueError(
            f"The campaign's values of {known.name} are {_describe(known)}, but these are {_describe(new)}; "
            'check `unit` and `per`, or keep them under another `name`.'
        )


def _describe(quantity: Quantity) -> str:
    kind = 'intensive' if quantity.per == 'intensive' else 'extensive'
    return f'{kind} and in {quantity.unit or "an unknown unit"}'
