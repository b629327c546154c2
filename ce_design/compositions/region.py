"""Which compositions are allowed: one description for the domains and the candidates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from ce_design._support.arrays import Array
from ce_design.lattice.lattice import Lattice, SiteGroup

# A value per species, flat or nested by sublattice or site class.
BySpecies = Mapping[str, Any]
Linear = Sequence[tuple[BySpecies, float]]

# Typed fractions are rounded: 0.333 stands for a third.
TYPED_TOLERANCE = 5e-4


@dataclass(frozen=True)
class Constraint:
    """``low ≤ row · fractions ≤ high``, with a label in the user's terms."""

    label: str
    row: Array
    low: float
    high: float
    tolerance: float = TYPED_TOLERANCE


@dataclass(frozen=True, eq=False)
class Region:
    """Linear constraints on the site fractions, which list each species of each group in turn."""

    lattice: Lattice
    groups: tuple[SiteGroup, ...]
    constraints: tuple[Constraint, ...] = ()

    @cached_property
    def slices(self) -> list[slice]:
        """Where each group's fractions lie."""
        ends = np.cumsum([len(group.symbols) for group in self.groups]).tolist()
        return [slice(start, end) for start, end in zip([0, *ends], ends)]

    @cached_property
    def group_of_fraction(self) -> Array:
        """The group of each fraction."""
        return np.repeat(np.arange(len(self.groups)), [len(group.symbols) for group in self.groups])

    @cached_property
    def group_of_site(self) -> Array:
        """The group of each basis site, or −1 if it is inactive."""
        groups = np.full(len(self.lattice), -1)
        for index, group in enumerate(self.groups):
            groups[list(group.sites)] = index
        return groups

    @property
    def description(self) -> str:
        """The constraints in words."""
        text = '; '.join(constraint.label for constraint in self.constraints) or 'all compositions'
        if len(self.groups) > len(self.lattice.active_sublattices):
            text += f' (site classes {", ".join(group.name for group in self.groups)})'
        return text

    def sites_per_fraction(self, size: int) -> Array:
        """How many sites each fraction's group has in ``size`` primitive cells."""
        return size * np.array([len(group.sites) for group in self.groups])[self.group_of_fraction]

    def group_sites(self, size: int) -> list[Array]:
        """Each group's sites in a supercell of ``size`` primitive cells."""
        groups = np.tile(self.group_of_site, size)
        return [np.flatnonzero(groups == index) for index in range(len(self.groups))]

    def count_limits(self, size: int) -> tuple[Array, Array, Array]:
        """The constraints as rows on the numbers of atoms in ``size`` cells, with lower and upper limits."""
        n_sites = self.sites_per_fraction(size)
        rows = np.array([c.row / n_sites for c in self.constraints]).reshape(-1, len(n_sites))
        # The tolerance stays below what one atom changes.
        steps = np.abs(rows).min(axis=1, where=rows != 0, initial=np.inf)
        slack = np.minimum([c.tolerance for c in self.constraints], 0.3 * steps)
        return rows, [c.low for c in self.constraints] - slack, [c.high for c in self.constraints] + slack

    def blame(self, is_empty: Callable[['Region'], bool]) -> str:
        """Name a least set of constraints that leaves nothing."""
        region = self
        for constraint in self.constraints:
            without = replace(region, constraints=tuple(c for c in region.constraints if c is not constraint))
            if is_empty(without):
                region = without
        return ' together with '.join(constraint.label for constraint in region.constraints)

    def regroup(self, fractions: Array, other: 'Region') -> Array:
        """Rows of this region's fractions, as fractions of the groups of another."""
        parts = [[fractions[:, self.slices[self.group_of_site[site]]] for site in g.sites] for g in other.groups]
        return np.hstack([np.mean(part, axis=0) for part in parts])

    def to_dataframe(self, fractions: Array) -> pd.DataFrame:
        """Rows of fractions, in columns such as ``A:Ag``."""
        return pd.DataFrame(fractions, columns=[f'{g.name}:{symbol}' for g in self.groups for symbol in g.symbols])


def describe_region(
    lattice: Lattice,
    *,
    concentrations: BySpecies | None = None,
    ranges: BySpecies | None = None,
    charges: Mapping[str, float] | None = None,
    equalities: Linear = (),
    inequalities: Linear = (),
    per_site_class: bool = False,
) -> Region:
    """Turn a user's constraints into a region. Naming a site class splits its sublattice into classes."""
    linear = [(_pair(entry, 'equalities'), '=') for entry in equalities]
    linear += [(_pair(entry, 'inequalities'), '≤') for entry in inequalities]
    named = [nest(lattice, values, name) for name, values in (('concentrations', concentrations), ('ranges', ranges))]
    nested_linear = [nest(lattice, coefficients, 'linear constraints') for (coefficients, _), _ in linear]
    keys = {key for nested in (*named, *nested_linear) for key in nested}
    groups: list[SiteGroup] = []
    for sublattice in lattice.active_sublattices:
        classes = lattice.site_classes[sublattice.name]
        groups += classes if per_site_class or keys & {c.name for c in classes} else [sublattice]
    region = Region(lattice, tuple(groups))

    constraints = [] if charges is None else [_neutrality(region, charges)]
    for key, fractions in named[0].items():
        for symbol, fraction in _normalise(lattice, key, fractions).items():
            label = f'{symbol} on {key} = {fraction:.4g}'
            constraints.append(_constraint(region, label, {key: {symbol: 1}}, fraction, fraction))
    for key, pairs in named[1].items():
        for symbol, pair in pairs.items():
            low, high = _range(pair, f'{symbol} on {key}')
            label = f'{low:g} ≤ {symbol} on {key} ≤ {high:g}'
            constraints.append(_constraint(region, label, {key: {symbol: 1}}, low, high))
    for nested, ((_, bound), sign) in zip(nested_linear, linear):
        terms = [f'{_number(v, "A coefficient"):+g} {s} on {key}' for key in nested for s, v in nested[key].items()]
        label = f'{" ".join(terms)} {sign} {bound:g}'
        constraints.append(_constraint(region, label, nested, bound if sign == '=' else -np.inf, bound))
    return replace(region, constraints=tuple(constraints))


def nest(lattice: Lattice, values: BySpecies | None, name: str) -> dict[str, dict[str, Any]]:
    """Check a flat or nested mapping by species, and return it nested."""
    if values is None:
        return {}
    if not isinstance(values, Mapping):
        raise TypeError(f"{name} is {values!r}; give a dict by species, or by sublattice such as {{'A': {{...}}}}.")
    known = _named_groups(lattice)
    layout = '; '.join(f'{g.name}: {", ".join(sorted(g.symbols))}' for g in lattice.active_sublattices)
    nested: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            if key not in known:
                raise ValueError(f'{name} names {key!r}, but the sublattices and site classes are {", ".join(known)}.')
            homes, entries = [known[key]], value
        else:
            homes, entries = [g for g in lattice.active_sublattices if key in g.symbols], {key: value}
            if len(homes) > 1:
                raise ValueError(
                    f'{name} names {key}, which sits on several sublattices ({layout}); '
                    f"say which, as in {{'{homes[0].name}': {{'{key}': ...}}}}."
                )
        for symbol in entries:
            if not homes or symbol not in homes[0].symbols:
                where = f'sublattice {key}' if homes else 'any active sublattice'
                raise ValueError(f'{name} names {symbol!r}, which is not on {where}; use these species: {layout}.')
        nested.setdefault(homes[0].name, {}).update(entries)
    return nested


def _named_groups(lattice: Lattice) -> dict[str, SiteGroup]:
    classes = [group for groups in lattice.site_classes.values() for group in groups]
    return {group.name: group for group in (*lattice.sublattices, *classes)}


def _constraint(region: Region, label: str, coefficients: BySpecies, low: float, high: float) -> Constraint:
    """A sublattice's fraction is the mean of those of its classes, weighted by their sites."""
    row, constant = np.zeros(len(region.group_of_fraction)), 0.0
    known = _named_groups(region.lattice)
    for key, by_symbol in coefficients.items():
        sites = known[key].sites
        for symbol, coefficient in by_symbol.items():
            for group in region.group_of_site[list(sites)]:
                if group < 0:
                    constant += coefficient / len(sites)
                else:
                    row[region.slices[group].start + known[key].symbols.index(symbol)] += coefficient / len(sites)
    return Constraint(label, row, low - constant, high - constant, TYPED_TOLERANCE * (np.abs(row).max() or 1.0))


def _neutrality(region: Region, charges: Mapping[str, float]) -> Constraint:
    species = region.lattice.species
    if not isinstance(charges, Mapping):
        raise TypeError(f"charges is {charges!r}; give a dict by species, such as {{'Zr': 4, 'O': -2}}.")
    values = {'X': 0.0} | {symbol: _number(charge, f'The charge of {symbol}') for symbol, charge in charges.items()}
    if missing := [symbol for symbol in species if symbol not in values]:
        raise ValueError(f'charges lacks {", ".join(missing)}; give a charge for every species, on inactive sites too.')
    coefficients = {
        group.name: {symbol: values[symbol] * len(group.sites) for symbol in group.symbols}
        for group in region.lattice.sublattices
    }
    label = f'charge neutrality ({", ".join(f"{s} {values[s]:+g}" for s in species if values[s])})'
    return replace(_constraint(region, label, coefficients, 0, 0), tolerance=1e-9)


def _normalise(lattice: Lattice, key: str, fractions: Mapping[str, Any]) -> dict[str, float]:
    symbols = sorted(_named_groups(lattice)[key].symbols)
    values = {symbol: _number(fractions.get(symbol, 0), f'The fraction of {symbol}') for symbol in symbols}
    total = sum(values.values())
    if min(values.values()) < 0 or abs(total - 1) > 3 * TYPED_TOLERANCE:
        raise ValueError(
            f'The fractions on {key} are {dict(fractions)}, with the sum {total:g}; '
            'give fractions from 0 to 1 that sum to one on each sublattice.'
        )
    return {symbol: value / total for symbol, value in values.items()}


def _range(pair: Any, name: str) -> tuple[float, float]:
    if np.shape(pair) != (2,):
        raise ValueError(f'The range of {name} is {pair!r}; give a pair (low, high).')
    low, high = (_number(value, f'A limit of {name}') for value in pair)
    if not 0 <= low <= high <= 1:
        raise ValueError(f'The range of {name} is {tuple(pair)}; give fractions with 0 ≤ low ≤ high ≤ 1.')
    return low, high


def _pair(entry: Any, name: str) -> tuple[BySpecies, float]:
    if not isinstance(entry, Sequence) or len(entry) != 2 or not isinstance(entry[0], Mapping):
        raise ValueError(f"{name} holds {entry!r}; give a list of pairs such as ({{'Ag': 1, 'Pd': -2}}, 0).")
    return entry[0], _number(entry[1], f'A bound in {name}')


def _number(value: Any, name: str) -> float:
    if not isinstance(value, Real) or not np.isfinite(float(value)):
        raise ValueError(f'{name} is {value!r}; give a finite number.')
    return float(value)
