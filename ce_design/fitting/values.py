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
from ce_design.fitting.units import ENERGY, Quantity, check_convention, property_name, usual_unit
from ce_design.fitting.units import per_site as per_site
from ce_design.lattice.equivalence import ID_KEY
from ce_design.mapping.structures import list_atoms

PENDING = 'no value yet'
TOTAL_ENERGY = Quantity(ENERGY, 'eV', 'cell')


@dataclass(frozen=True)
class Entry:
    """A structure with its keys and its calculator's total energy, or the reason why there is none."""

    origin: str
    structure: Atoms | None
    keys: dict[str, Any]
    total: float | None = None
    problem: str | None = None


def container_entries(rows: list[tuple[Atoms, str | None, dict[str, Any]]], origin: str) -> Iterator[Entry]:
    """The entries of a StructureContainer, from the structure, tag and properties of each."""
    for index, (structure, tag, properties) in enumerate(rows):
        own = {ID_KEY: tag} if str(tag).startswith('ce_') else {}
        yield Entry(f'{origin} [{index}]', structure, {'user_tag': tag, **own, **properties})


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


def _evaluate(entry: Entry, key: str | None, per: str | None) -> Result:
    result = Result(entry.origin, entry.structure, entry.keys.get(ID_KEY), problem=entry.problem)
    if key in (None, 'energy') and entry.total is not None:
        if per is not None and check_convention(per) != 'cell':
            raise ValueError(f"per is {per!r}, but a calculator's energy is the total of its cell; leave per out.")
        return with_value(result, entry.total, 'cell')
    if (key or 'energy') in entry.keys:
        name = property_name(key or ENERGY)
        quantity = Quantity(name, usual_unit(name), check_convention(per, f'the values of {name!r}'))
        return with_value(result, entry.keys[key or ENERGY], quantity)
    return replace(result, problem=entry.problem or PENDING, is_pending=entry.problem in (None, PENDING))


def with_value(result: Result, value: Any, quantity: Quantity | str = TOTAL_ENERGY) -> Result:
    """The result with this value or, if it is no finite number, with that as its problem."""
    if isinstance(quantity, str):
        quantity = Quantity(ENERGY, 'eV', quantity)
    if isinstance(value, Real) and np.isfinite(float(value)):
        return replace(result, value=float(value), quantity=quantity)
    return replace(result, quantity=quantity, problem=f'its value is {value}')


def evaluate_entries(entries: list[Entry], key: str | None, per: str | None) -> list[Result]:
    """The value of ``key`` for each entry, or an error if none has it."""
    results = [_evaluate(entry, key, per) for entry in entries]
    readable = [entry for entry in entries if entry.structure is not None]
    if readable and all(result.problem == PENDING for result in results) and (key or not results[0].id):
        names = sorted({name for entry in readable for name, value in entry.keys.items() if isinstance(value, Real)})
        raise ValueError(
            f'No structure of {readable[0].origin.split(" [")[0]} has {f"the key {key!r}" if key else "an energy"}; '
            f'name one of its keys ({list_some(names)}) with `key`, or give a `table` of values.'
        )
    return results


def structure_entries(source: Structures, origin: str) -> Iterator[Entry]:
    """The entries of Atoms, a StructureContainer, or many Atoms."""
    if isinstance(source, Atoms):
        energy = getattr(source.calc, 'results', {}).get('energy')
        is_current = energy is not None and not source.calc.check_state(source, tol=1e-6)
        yield Entry(origin, source, dict(source.info), energy if is_current else None)
    elif isinstance(source, StructureContainer):
        yield from container_entries([(s.structure, s.user_tag, s.properties) for s in source], origin)
    else:
        for index, structure in enumerate(list_atoms(source, origin)):
            yield from structure_entries(structure, f'{origin} [{index}]')
