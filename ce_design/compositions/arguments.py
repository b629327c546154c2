"""Reading and checking what users give by species: fractions, ranges, charges and linear constraints."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from ce_design.lattice.lattice import Lattice, SiteGroup
from ce_design.lattice.species import VACANCY

# A value for each species of each named sublattice or site class.
type Nested = Mapping[str, Mapping[str, Any]]

# Typed fractions are rounded: 0.333 stands for a third.
TYPED_TOLERANCE = 5e-4
# Three typed fractions can all be rounded the same way.
SUM_TOLERANCE = 3 * TYPED_TOLERANCE


def named_groups(lattice: Lattice) -> dict[str, SiteGroup]:
    """The sublattices and the site classes, by name."""
    classes = [group for groups in lattice.site_classes.values() for group in groups]
    return {group.name: group for group in (*lattice.sublattices, *classes)}


def name_fraction(lattice: Lattice, name: str, symbol: str) -> str:
    """A species in a group, in words. The group is named only where the species alone does not tell it."""
    homes = [group.name for group in lattice.active_sublattices if symbol in group.symbols]
    return symbol if homes == [name] else f'{symbol} on {name}'


def nest_by_group(lattice: Lattice, values: Mapping[str, Any] | None, argument: str) -> Nested:
    """Check a flat or nested mapping by species, and return it nested."""
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        raise TypeError(f"{argument} is {values!r}; give a dict by species, or by sublattice as in {{'A': {{...}}}}.")
    groups = named_groups(lattice)
    nested: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        if not isinstance(value, Mapping):
            nested.setdefault(_only_sublattice(lattice, key, argument), {})[key] = value
            continue
        if key not in groups:
            raise ValueError(f'{argument} names {key!r}, but the sublattices and site classes are {", ".join(groups)}.')
        for symbol in value:
            if symbol not in groups[key].symbols:
                raise ValueError(
                    f'{argument} names {symbol!r}, which is not on sublattice {key}; '
                    f'use these species: {_list_species(lattice)}.'
                )
        nested.setdefault(key, {}).update(value)
    return nested


def read_fractions(lattice: Lattice, name: str, fractions: Mapping[str, Any]) -> dict[str, float]:
    """The fraction of every species of a group, scaled so that they sum to exactly one."""
    symbols = sorted(named_groups(lattice)[name].symbols)
    values = {symbol: _read_number(fractions.get(symbol, 0), f'The fraction of {symbol}') for symbol in symbols}
    total = sum(values.values())
    if min(values.values()) < 0 or abs(total - 1) > SUM_TOLERANCE:
        raise ValueError(
            f'The fractions on {name} are {dict(fractions)}, with the sum {total:g}; '
            'give fractions from 0 to 1 that sum to one on each sublattice.'
        )
    return {symbol: value / total for symbol, value in values.items()}


def read_range(pair: Any, subject: str) -> tuple[float, float]:
    """The lowest and the highest fraction."""
    if np.shape(pair) != (2,):
        raise ValueError(f'The range of {subject} is {pair!r}; give a pair (low, high).')
    low, high = (_read_number(value, f'A limit of {subject}') for value in pair)
    if not 0 <= low <= high <= 1:
        raise ValueError(f'The range of {subject} is {tuple(pair)}; give fractions with 0 ≤ low ≤ high ≤ 1.')
    return low, high


def read_linear(lattice: Lattice, entry: Any, argument: str) -> tuple[Nested, float]:
    """The coefficients and the bound of a linear constraint."""
    if not isinstance(entry, Sequence) or len(entry) != 2 or not isinstance(entry[0], Mapping):
        raise ValueError(f"{argument} holds {entry!r}; give a list of pairs such as ({{'Ag': 1, 'Pd': -2}}, 0).")
    coefficients = {
        name: {symbol: _read_number(value, f'A coefficient in {argument}') for symbol, value in by_symbol.items()}
        for name, by_symbol in nest_by_group(lattice, entry[0], argument).items()
    }
    return coefficients, _read_number(entry[1], f'A bound in {argument}')


def default_charges(lattice: Lattice) -> dict[str, float] | None:
    """The valences, if every species has one and both signs occur.

    A lattice of cations alone leaves out the ions that balance them, so it is not held to neutrality.
    """
    charges = lattice.charges
    return charges if charges and min(charges.values()) < 0 < max(charges.values()) else None


def read_charges(lattice: Lattice, charges: Mapping[str, float]) -> dict[str, float]:
    """The charge of every species: the given one, or else its valence. An empty mapping switches charges off."""
    if not isinstance(charges, Mapping):
        raise TypeError(f"`charges` is {charges!r}; give a dict by species, such as {{'Zr': 4, 'O': -2}}.")
    if not charges:
        return {}
    values = {VACANCY: 0.0} | lattice.valences
    for symbol, charge in charges.items():
        if lattice.valences and symbol not in (*lattice.species, VACANCY):
            # Otherwise the valence would silently count in place of the charge that was meant for it.
            raise ValueError(f'`charges` names {symbol!r}; use these species: {", ".join(lattice.species)}.')
        values[symbol] = _read_number(charge, f'The charge of {symbol}')
    missing = [symbol for symbol in lattice.species if symbol not in values]
    if missing:
        raise ValueError(
            f'`charges` lacks {", ".join(missing)}; give a charge for every species, on inactive sites too.'
        )
    return values


def _only_sublattice(lattice: Lattice, symbol: str, argument: str) -> str:
    """The name of the one active sublattice that a species sits on."""
    homes = [group.name for group in lattice.active_sublattices if symbol in group.symbols]
    if not homes:
        raise ValueError(
            f'{argument} names {symbol!r}, which is not on any active sublattice; '
            f'use these species: {_list_species(lattice)}.'
        )
    if len(homes) > 1:
        raise ValueError(
            f'{argument} names {symbol}, which sits on several sublattices ({_list_species(lattice)}); '
            f"say which, as in {{'{homes[0]}': {{'{symbol}': ...}}}}."
        )
    return homes[0]


def _list_species(lattice: Lattice) -> str:
    return '; '.join(f'{group.name}: {", ".join(sorted(group.symbols))}' for group in lattice.active_sublattices)


def _read_number(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not np.isfinite(float(value)):
        raise ValueError(f'{name} is {value!r}; give a finite number.')
    return float(value)
