"""The changes that users make to a campaign by hand."""

from collections.abc import Iterable
from dataclasses import replace

from ce_design._support.checks import list_some
from ce_design.campaign.properties import Properties, check_same_kind, rename_property
from ce_design.fitting.references import References, read_references
from ce_design.fitting.units import ENERGY, Quantity, property_name, usual_unit
from ce_design.io.campaign_data.records import UNNAMED, Contents, Record

type Ids = Iterable[str] | str

END_MEMBERS = 'end-members'


def list_ids(ids: Ids | None) -> list[str] | None:
    """One id or many as a list, which can be gone through again."""
    if ids is None:
        return None
    return [str(identifier).lower() for identifier in ([ids] if isinstance(ids, str) else ids)]


def mark_failed(contents: Contents, ids: list[str] | None, reason: str) -> list[str]:
    """Give up on planned structures."""
    chosen = _choose([r for r in contents.records.values() if r.status == 'planned'], ids, 'planned')
    return _update(contents, [replace(record, status='failed', problem=reason) for record in chosen])


def plan_again(contents: Contents) -> list[str]:
    """Plan the failed structures once more."""
    failed = [record for record in contents.records.values() if record.status == 'failed']
    return _update(contents, [replace(record, status='planned', problem='') for record in failed])


def exclude(contents: Contents, ids: list[str] | None, reason: str) -> list[str]:
    """Leave finished structures out of fits and designs."""
    if ids is None:
        raise ValueError('ids is None; name the structures to exclude.')
    chosen = _choose([r for r in contents.records.values() if r.has_result], ids, 'finished')
    return _update(contents, [replace(record, status='excluded', problem=reason) for record in chosen])


def include(contents: Contents, ids: list[str] | None) -> list[str]:
    """Bring excluded structures back."""
    chosen = _choose([r for r in contents.records.values() if r.status == 'excluded'], ids, 'excluded')
    return _update(contents, [replace(record, status='done').with_values(record.values) for record in chosen])


def accept(contents: Contents, ids: list[str] | None) -> list[str]:
    """Let fits use values that were held back."""
    chosen = _choose([r for r in contents.records.values() if r.has_result and r.doubt], ids, 'held back')
    accepted = [r.with_values({name: replace(v, doubt='') for name, v in r.values.items()}) for r in chosen]
    return _update(contents, accepted)


def rename(contents: Contents, old: str, new: str) -> None:
    """Give a property another name, or make two into one."""
    properties = contents.properties
    old_name, new_name = property_name(old), property_name(new)
    if old_name not in properties:
        raise ValueError(f'The campaign has no values of {old!r}; name one of {list_some(list(properties))}.')
    if not new_name:
        raise ValueError(f'{new!r} is no name for a property; use letters and digits, as in mixing_energy.')
    source = properties[old_name]
    is_unit_known = bool(source.unit) and source != UNNAMED
    unit = source.unit if is_unit_known else usual_unit(new_name)
    target = properties.get(new_name, Quantity(new_name, unit, source.per))
    if source != UNNAMED:
        check_same_kind(target, Quantity(new_name, source.unit or target.unit, source.per))
    rename_property(contents, old_name, target)


def set_references(
    contents: Contents, properties: Properties, references: References | str | None, name: str | None
) -> None:
    """Keep the references that turn totals into the campaign's default energy, or forget them."""
    contents.header['references'] = None
    if references is None:
        return
    energies = None
    if references != END_MEMBERS:
        read_references(references)  # type: ignore[arg-type]
        energies = {formula: float(energy) for formula, energy in references.items()}  # type: ignore[union-attr]
    name = property_name(name) if name else properties.name_for(energies)
    if name == ENERGY:
        raise ValueError(f'{ENERGY} stands for total energies; give another `name`, such as formation_energy.')
    if name in contents.properties:
        check_same_kind(contents.properties[name], Quantity(name))
    contents.header['references'] = {'name': name, 'energies': energies}


def _choose(records: list[Record], ids: list[str] | None, state: str) -> list[Record]:
    """The records with these ids, by default all."""
    if ids is None:
        return records
    by_id = {record.id: record for record in records}
    others = [identifier for identifier in ids if identifier not in by_id]
    if others:
        raise ValueError(f'{list_some(others)} is not {state} in this campaign; see its status for the ids.')
    return [by_id[identifier] for identifier in ids]


def _update(contents: Contents, records: list[Record]) -> list[str]:
    contents.records.update({record.id: record for record in records})
    return [record.id for record in records]
