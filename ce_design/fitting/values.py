"""Calculated values: which structure each belongs to, and how it is normalised."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any, Literal

import numpy as np
from ase import Atoms
from icet import StructureContainer

from ce_design._support.checks import list_some
from ce_design.adapters.structures import Structures
from ce_design.fitting.units import (
    ENERGY,
    Quantity,
    check_convention,
    describe_values,
    find_unit,
    property_name,
    usual_unit,
)
from ce_design.lattice.equivalence import ID_KEY
from ce_design.lattice.real_atoms import get_results
from ce_design.mapping.structures import list_atoms

PENDING = 'no value yet'
UNCONVERGED = 'marked as not converged'
TOTAL_ENERGY = Quantity(ENERGY, 'eV', 'cell')
TOTAL_VOLUME = Quantity('volume', 'Å³', 'cell')
# In Å. An energy belongs to its structure as long as no atom has moved by more than this.
UNCHANGED = 1e-6


@dataclass(frozen=True)
class Result:
    """One named value of one calculation, or the reason why there is none.

    Attributes
    ----------
    origin
        The file, row or object that it came from.
    structure
        The last structure of the calculation, which may be relaxed. Its final magnetic moments, if the output
        has them, are its calculator's ``magmoms``. It may be absent if there is an ``id``.
    id
        The id of the planned structure that it belongs to, if that is known.
    value
        The value, in the unit and normalisation of ``quantity``. NaN unless ``state`` is ``'done'``.
    quantity
        The name, unit and normalisation of the value.
    problem
        Why there is no value, or ``None``.
    is_pending
        Whether a value may still come, as from a job that has not started or not ended.
    """

    origin: str
    structure: Atoms | None = None
    id: str | None = None
    value: float = np.nan
    quantity: Quantity = TOTAL_ENERGY
    problem: str | None = None
    is_pending: bool = False

    @property
    def state(self) -> Literal['done', 'pending', 'failed']:
        """``'done'`` with a value, ``'pending'`` if one may still come, ``'failed'`` if the run gave none."""
        if self.problem is None:
            return 'done'
        return 'pending' if self.is_pending else 'failed'

    @property
    def per(self) -> str:
        """How the value is normalised: ``'cell'``, ``'atom'``, ``'site'`` or ``'intensive'``."""
        return self.quantity.per


@dataclass(frozen=True)
class Entry:
    """A structure with all its keys and its calculator's total energy, before one value is chosen.

    ``problem`` and ``is_pending`` are those of :class:`Result`; an entry with a problem gives no value.
    ``relaxes_cell`` says whether its relaxation changed the cell, if it shows that.
    """

    origin: str
    structure: Atoms | None
    keys: dict[str, Any]
    total: float | None = None
    problem: str | None = None
    is_pending: bool = False
    relaxes_cell: bool | None = None

    def to_result(self) -> Result:
        """The result without a value: with this entry's problem, or else waiting for one."""
        is_pending = self.is_pending or self.problem is None
        identifier = self.keys.get(ID_KEY)
        return Result(self.origin, self.structure, identifier, problem=self.problem or PENDING, is_pending=is_pending)


def structure_entries(source: Structures, origin: str) -> Iterator[Entry]:
    """The entries of Atoms, a StructureContainer, or many Atoms."""
    if isinstance(source, Atoms):
        energy = get_results(source).get('energy')
        is_current = energy is not None and not source.calc.check_state(source, tol=UNCHANGED)
        yield Entry(origin, source, dict(source.info), energy if is_current else None)
    elif isinstance(source, StructureContainer):
        yield from container_entries([(row.structure, row.user_tag, row.properties) for row in source], origin)
    else:
        for index, structure in enumerate(list_atoms(source, origin)):
            yield from structure_entries(structure, f'{origin} [{index}]')


def container_entries(rows: list[tuple[Atoms, str | None, dict[str, Any]]], origin: str) -> Iterator[Entry]:
    """The entries of a StructureContainer, from the structure, tag and properties of each."""
    for index, (structure, tag, properties) in enumerate(rows):
        own_id = {ID_KEY: tag} if str(tag).startswith('ce_') else {}
        yield Entry(f'{origin} [{index}]', structure, {'user_tag': tag, **own_id, **properties})


def evaluate_entries(entries: list[Entry], key: str | None, per: str | None, unit: str | None = None) -> list[Result]:
    """The value of ``key`` for each entry, by default its total energy, or an error if none has it."""
    results = [_evaluate(entry, key, per, unit) for entry in entries]
    readable = [entry for entry in entries if entry.structure is not None and entry.problem is None]
    is_all_missing = all(result.problem == PENDING for result, entry in zip(results, entries) if not entry.problem)
    # Planned structures that have no energy yet are no mistake.
    if readable and is_all_missing and (key or not any(result.id for result in results)):
        names = sorted({name for entry in readable for name, value in entry.keys.items() if isinstance(value, Real)})
        wanted = f'the key {key!r}' if key else 'an energy'
        raise ValueError(
            f'No structure of {readable[0].origin.split(" [")[0]} has {wanted}; '
            f'name one of its keys ({list_some(names)}) with `key`, or give a `table` of values.'
        )
    return results


def is_marked_unconverged(keys: dict[str, Any]) -> bool:
    """Whether the user's own key or column "converged" says no."""
    marks = [str(value).lower() for name, value in keys.items() if str(name).lower() == 'converged']
    return any(mark in ('false', 'f', 'no', 'n', '0') for mark in marks)


def with_value(result: Result, value: Any, quantity: Quantity = TOTAL_ENERGY, factor: float = 1.0) -> Result:
    """The result with this value times ``factor`` or, if it is no finite number, with that as its problem."""
    result = replace(result, quantity=quantity, is_pending=False)
    if isinstance(value, Real) and np.isfinite(float(value)):
        return replace(result, value=float(value) * factor, problem=None)
    return replace(result, problem=f'its value is {value}')


def _evaluate(entry: Entry, key: str | None, per: str | None, unit: str | None) -> Result:
    result = entry.to_result()
    key = key or ENERGY
    if is_marked_unconverged(entry.keys) and entry.problem is None and (entry.total is not None or key in entry.keys):
        result = replace(result, problem=f'its value is {UNCONVERGED}', is_pending=False)
    elif entry.problem is None:
        if key == ENERGY and entry.total is not None:
            _check_total(per, unit, TOTAL_ENERGY)
            return with_value(result, entry.total)
        if key in entry.keys:
            quantity, factor = describe_values(key, per, unit, f'the values of {key!r}')
            return with_value(result, entry.keys[key], quantity, factor)
        if key == TOTAL_VOLUME.name and entry.total is not None and entry.structure is not None:
            _check_total(per, unit, TOTAL_VOLUME)
            return with_value(result, entry.structure.cell.volume, TOTAL_VOLUME)
    name = property_name(key)
    return replace(result, quantity=Quantity(name, usual_unit(name), 'cell'))


def _check_total(per: str | None, unit: str | None, quantity: Quantity) -> None:
    if per is not None and check_convention(per) != 'cell':
        raise ValueError(
            f"per is {per!r}, but a calculator's {quantity.name} is the total of its cell; leave `per` out."
        )
    if unit is not None and find_unit(unit) != (quantity.unit, 1.0):
        raise ValueError(
            f"unit is {unit!r}, but a calculator's {quantity.name} is in {quantity.unit}; leave `unit` out."
        )
