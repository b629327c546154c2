"""Which compositions are allowed: one description for the domains and the candidates."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from ce_design._support.arrays import Array
from ce_design.compositions.arguments import (
    TYPED_TOLERANCE,
    Nested,
    default_charges,
    name_fraction,
    named_groups,
    nest_by_group,
    read_charges,
    read_fractions,
    read_linear,
    read_range,
)
from ce_design.lattice.lattice import Lattice, SiteGroup
from ce_design.lattice.species import VACANCY

# A value per species, flat or nested by sublattice or site class.
type BySpecies = Mapping[str, Any]
type Linear = Sequence[tuple[BySpecies, float]]

# Charges are exact, so neutrality allows only for floating-point error.
CHARGE_TOLERANCE = 1e-9
# A tolerance never exceeds this share of what one atom changes, so it admits no further composition of a large cell.
ATOM_SHARE = 0.3
# Less than the site fraction of one atom in the largest cell.
LEAST_FRACTION = 1e-6


@dataclass(frozen=True)
class Constraint:
    """``low ≤ row · fractions ≤ high``. In the user's terms, the ``subject`` (Pd) meets the ``condition`` (≤ 0.5)."""

    subject: str
    condition: str
    row: Array
    low: float
    high: float
    tolerance: float = TYPED_TOLERANCE

    @property
    def label(self) -> str:
        """The constraint in words."""
        return f'{self.subject} {self.condition}'.strip()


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
        """The constraints in a few words, with species that meet the same condition named together."""
        subjects: dict[str, list[str]] = {}
        for constraint in self.constraints:
            subjects.setdefault(constraint.condition, []).append(constraint.subject)
        parts = [f'{", ".join(names)} {condition}'.strip() for condition, names in subjects.items()]
        if len(self.groups) > len(self.lattice.active_sublattices):
            parts.append(f'{len(self.groups)} separate site classes')
        return '; '.join(parts)

    def with_atoms(self) -> Region:
        """The region without the composition in which every site is vacant."""
        if not all(VACANCY in symbols for symbols in self.lattice.symbols):
            return self
        is_atom = np.array([symbol != VACANCY for group in self.groups for symbol in group.symbols], dtype=float)
        constraint = Constraint('at least one atom', '', is_atom, LEAST_FRACTION, np.inf, tolerance=0)
        return replace(self, constraints=(*self.constraints, constraint))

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
        rows = np.array([constraint.row / n_sites for constraint in self.constraints]).reshape(-1, len(n_sites))
        one_atom = np.abs(rows).min(axis=1, where=rows != 0, initial=np.inf)
        slack = np.minimum([constraint.tolerance for constraint in self.constraints], ATOM_SHARE * one_atom)
        lows = np.array([constraint.low for constraint in self.constraints])
        highs = np.array([constraint.high for constraint in self.constraints])
        return rows, lows - slack, highs + slack

    def blame(self, is_empty: Callable[[Region], bool]) -> str:
        """Name a least set of constraints that leaves nothing."""
        region = self
        for constraint in self.constraints:
            others = tuple(other for other in region.constraints if other is not constraint)
            without = replace(region, constraints=others)
            if is_empty(without):
                region = without
        return ' together with '.join(constraint.label for constraint in region.constraints)

    def regroup(self, fractions: Array, other: Region) -> Array:
        """Rows of this region's fractions, as fractions of the groups of another."""
        parts = []
        for group in other.groups:
            of_sites = [fractions[:, self.slices[self.group_of_site[site]]] for site in group.sites]
            parts.append(np.mean(of_sites, axis=0))
        return np.hstack(parts)

    def to_dataframe(self, fractions: Array) -> pd.DataFrame:
        """Rows of fractions, in columns such as ``A:Ag``."""
        columns = [f'{group.name}:{symbol}' for group in self.groups for symbol in group.symbols]
        return pd.DataFrame(fractions, columns=columns)


def free_region(lattice: Lattice) -> Region:
    """All compositions of the active sublattices, neutral or not."""
    return Region(lattice, tuple(lattice.active_sublattices))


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
    """Turn a user's constraints into a region.

    Naming a site class splits its sublattice into classes. Without ``charges`` or ``concentrations``, the valences
    of the lattice's labels keep the region neutral.
    """
    fixed = nest_by_group(lattice, concentrations, '`concentrations`')
    limited = nest_by_group(lattice, ranges, '`ranges`')
    equal = [read_linear(lattice, entry, '`equalities`') for entry in equalities]
    at_most = [read_linear(lattice, entry, '`inequalities`') for entry in inequalities]
    named = {*fixed, *limited, *(name for coefficients, _ in equal + at_most for name in coefficients)}
    groups: list[SiteGroup] = []
    for sublattice in lattice.active_sublattices:
        classes = lattice.site_classes[sublattice.name]
        is_split = per_site_class or any(group.name in named for group in classes)
        groups += classes if is_split else [sublattice]
    region = Region(lattice, tuple(groups))

    if charges is None and not fixed:
        charges = default_charges(lattice)
    values = {} if charges is None else read_charges(lattice, charges)
    constraints = [_neutrality(region, values)] if values else []
    for name, fractions in fixed.items():
        for symbol, fraction in read_fractions(lattice, name, fractions).items():
            constraints.append(_range(region, name, symbol, fraction, fraction))
    for name, pairs in limited.items():
        for symbol, pair in pairs.items():
            constraints.append(_range(region, name, symbol, *read_range(pair, name_fraction(lattice, name, symbol))))
    for coefficients, bound in equal:
        constraints.append(_constraint(region, _name_sum(lattice, coefficients), coefficients, bound, bound))
    for coefficients, bound in at_most:
        constraints.append(_constraint(region, _name_sum(lattice, coefficients), coefficients, -np.inf, bound))
    return replace(region, constraints=tuple(constraints))


def _constraint(region: Region, subject: str, coefficients: Nested, low: float, high: float) -> Constraint:
    """Limits on a sum of fractions. That of a sublattice is the mean over its sites, whatever their classes."""
    row = np.zeros(len(region.group_of_fraction))
    constant = 0.0
    groups = named_groups(region.lattice)
    for name, by_symbol in coefficients.items():
        sites, symbols = groups[name].sites, groups[name].symbols
        for symbol, coefficient in by_symbol.items():
            for group in region.group_of_site[list(sites)]:
                if group < 0:
                    constant += coefficient / len(sites)
                else:
                    row[region.slices[group].start + symbols.index(symbol)] += coefficient / len(sites)
    condition = f'= {high:.4g}' if low == high else f'≤ {high:.4g}'
    tolerance = TYPED_TOLERANCE * (np.abs(row).max() or 1.0)
    return Constraint(subject, condition, row, low - constant, high - constant, tolerance)


def _range(region: Region, name: str, symbol: str, low: float, high: float) -> Constraint:
    constraint = _constraint(region, name_fraction(region.lattice, name, symbol), {name: {symbol: 1}}, low, high)
    if 0 < low < high:
        return replace(constraint, condition=f'≥ {low:.4g}' if high == 1 else f'from {low:.4g} to {high:.4g}')
    return constraint


def _neutrality(region: Region, charges: Mapping[str, float]) -> Constraint:
    per_cell = {
        group.name: {symbol: charges[symbol] * len(group.sites) for symbol in group.symbols}
        for group in region.lattice.sublattices
    }
    constraint = _constraint(region, 'charge neutrality', per_cell, 0, 0)
    return replace(constraint, condition='', tolerance=CHARGE_TOLERANCE)


def _name_sum(lattice: Lattice, coefficients: Nested) -> str:
    """A sum of fractions in words, such as ``Ag − 2 Au``."""
    text = ''
    for name, by_symbol in coefficients.items():
        for symbol, coefficient in by_symbol.items():
            sign = '−' if coefficient < 0 else '+'
            factor = '' if abs(coefficient) == 1 else f'{abs(coefficient):g} '
            text += f' {sign} {factor}{name_fraction(lattice, name, symbol)}'
    return text.removeprefix(' +').strip()
