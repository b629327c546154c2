"""Calculated values: which structure each belongs to, and how it is normalised."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
from ase import Atoms
from icet import StructureContainer

from ce_design._support.arrays import Array
from ce_design._support.checks import list_some
from ce_design.adapters.structures import Structures
from ce_design.lattice.equivalence import ID_KEY
from ce_design.mapping.structures import list_atoms

PENDING = 'no value yet'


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
    """One calculation as it came back. ``structure`` may be relaxed, or absent if there is an ``id``.

    ``value`` is per ``per``: ``'cell'``, ``'atom'`` or ``'site'``. If it is NaN, ``problem`` says why.
    """

    origin: str
    structure: Atoms | None = None
    id: str | None = None
    value: float = np.nan
    per: str | None = None
    problem: str | None = None


def check_convention(per: str | None, what: str = 'the values') -> str:
    """Return ``'cell'``, ``'atom'`` or ``'site'``; ``'total'`` means the first."""
    if per not in ('cell', 'total', 'atom', 'site'):
        raise ValueError(
            f"per is {per!r}; say with `per` how {what} are normalised: 'cell' for totals, 'atom' for per real "
            "atom, or 'site' for per lattice site, vacant and inactive ones included."
        )
    return 'cell' if per == 'total' else str(per)


def per_site(values: Array | float, per: str, n_sites: Array | int, n_atoms: Array | int) -> Any:
    """Convert values to icet's convention."""
    return values * {'cell': 1 / n_sites, 'atom': n_atoms / n_sites, 'site': 1}[per]


def _evaluate(entry: Entry, key: str | None, per: str | None) -> Result:
    result = Result(entry.origin, entry.structure, entry.keys.get(ID_KEY), problem=entry.problem)
    if key in (None, 'energy') and entry.total is not None:
        if per is not None and check_convention(per) != 'cell':
            raise ValueError(f"per is {per!r}, but a calculator's energy is the total of its cell; leave per out.")
        return with_value(result, entry.total, 'cell')
    if (key or 'energy') in entry.keys:
        return with_value(
            result, entry.keys[key or 'energy'], check_convention(per, f'the values of {key or "energy"!r}')
        )
    return replace(result, problem=entry.problem or PENDING)


def with_value(result: Result, value: Any, per: str) -> Result:
    """The result with this value or, if it is no finite number, with that as its problem."""
    if isinstance(value, Real) and np.isfinite(float(value)):
        return replace(result, value=float(value), per=per)
    return replace(result, problem=f'its value is {value}')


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
