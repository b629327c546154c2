"""The parent lattice of a cluster space: its sites, species, sublattices, symmetry and vacuum."""

import hashlib
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np
import spglib
from ase import Atoms
from ase.data import chemical_symbols

from ce_design._support.arrays import Array
from ce_design.lattice.description import PERIODICITIES, Description
from ce_design.lattice.parent import crossed_axes, find_gaps, stated_axes
from ce_design.lattice.site_settings import SiteSettings, fold_settings, read_settings
from ce_design.lattice.species import VACANCY, Species

# Digests round to about five decimals. The odd scale keeps typed decimals away from the rounding boundaries.
DIGEST_SCALE = 98765.4321


class Symmetry(NamedTuple):
    """Operation g takes site b of cell t to site ``targets[g, b]`` of cell ``t @ rotations[g] + shifts[g, b]``."""

    rotations: Array
    targets: Array
    shifts: Array


@dataclass(frozen=True)
class SiteGroup:
    """Sites of the primitive cell that share their fractions: a sublattice, or a class within one."""

    name: str
    sites: tuple[int, ...]
    symbols: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Lattice:
    """A primitive cell as arrays.

    Its numbers are those that icet sees, which may be stand-ins. Its symbols are the user's labels.

    Attributes
    ----------
    cell
        The lattice vectors, as rows, in Å.
    basis
        Scaled positions of the sites. A slab is in one piece.
    numbers
        ``numbers[b, s]`` is the atomic number of occupation s on site b, in icet's order, padded with −1.
    periodic
        False along vacuum.
    symprec
        icet's tolerance of symmetry, in Å.
    description
        What the species are in real atoms, and what the sites carry.
    """

    cell: Array
    basis: Array
    numbers: Array
    periodic: Array
    symprec: float
    description: Description

    @classmethod
    def from_parent(
        cls, parent: Atoms, numbers: Array, symprec: float, description: Description, cutoff: float
    ) -> Lattice:
        """The lattice of a primitive cell whose sites allow these ``numbers``, with clusters up to ``cutoff`` Å.

        Only ``periodic`` depends on the description and the cutoff, so pools stay valid when these change.
        """
        cell, basis, gaps = find_gaps(parent)
        if description.periodicity is None:
            is_active = np.sum(numbers >= 0, axis=1) > 1
            periodic = crossed_axes(cell, basis[is_active], gaps, cutoff)
        else:
            periodic = stated_axes(gaps, description.periodicity)
        return cls(cell, basis, numbers, periodic, symprec, description)

    def __len__(self) -> int:
        return len(self.basis)

    @property
    def periodicity(self) -> str:
        """Bulk, slab, wire or particle."""
        return PERIODICITIES[self.periodic.sum()]

    @cached_property
    def n_species(self) -> Array:
        """How many species each site allows."""
        return np.sum(self.numbers >= 0, axis=1)

    @cached_property
    def occupation_of(self) -> Array:
        """``occupation_of[b, z]`` is the occupation of icet's atomic number z on site b, or −1."""
        table = np.full((len(self), len(chemical_symbols)), -1, dtype=np.int8)
        sites, occupations = np.nonzero(self.numbers >= 0)
        table[sites, self.numbers[sites, occupations]] = occupations
        return table

    @cached_property
    def species_of(self) -> dict[int, Species]:
        """What each of icet's atomic numbers is in real atoms."""
        symbols = {number: chemical_symbols[number] for number in np.unique(self.numbers).tolist() if number >= 0}
        return {number: self.description.species.get(symbol) or Species(symbol) for number, symbol in symbols.items()}

    @cached_property
    def number_of(self) -> dict[str, int]:
        """icet's atomic number for each label."""
        return {species.label: number for number, species in self.species_of.items()}

    @cached_property
    def stand_ins(self) -> dict[int, Species]:
        """The part of ``species_of`` where icet's number does not tell the real atoms, or not which species it is."""
        n_forms = Counter(species.element for species in self.species_of.values())
        return {
            number: species
            for number, species in self.species_of.items()
            if species.element != chemical_symbols[number] or n_forms[species.element] > 1
        }

    @cached_property
    def symbols(self) -> list[tuple[str, ...]]:
        """The labels of each site's species, in the order of the occupations."""
        return [tuple(self.species_of[z].label for z in row if z >= 0) for row in self.numbers.tolist()]

    @cached_property
    def species(self) -> list[str]:
        """The label of every species of the lattice, alphabetically."""
        return sorted(self.number_of)

    @cached_property
    def n_atoms(self) -> Array:
        """``n_atoms[b, s]`` is the number of real atoms that occupation s puts on site b, padded with zeros."""
        return np.array([[len(self.species_of[z].numbers) if z >= 0 else 0 for z in row] for row in self.numbers])

    @cached_property
    def valences(self) -> dict[str, float]:
        """The valence of each label that has one."""
        return {s.label: s.valence for s in self.species_of.values() if s.valence is not None}

    @property
    def charges(self) -> dict[str, float] | None:
        """The valences, if every species but the vacancy has one."""
        return dict(self.valences) if set(self.species) <= {*self.valences, VACANCY} else None

    @cached_property
    def site_settings(self) -> SiteSettings:
        """The constraints, initial moments and tags of the sites."""
        given = self.description.structure
        return fold_settings(read_settings(given), self.find_sites(given.positions))

    @cached_property
    def unevenly_fixed_sites(self) -> Array:
        """Whether each site of a slab, wire or particle is held more tightly than one that symmetry makes its equal."""
        freedom = self.site_settings.freedom
        if freedom is None or self.periodic.all():
            return np.zeros(len(self), dtype=bool)
        n_free_directions = freedom.trace(axis1=1, axis2=2).round()
        return n_free_directions < n_free_directions[self.symmetry.targets].max(axis=0)

    def find_sites(self, positions: Array) -> Array:
        """The site of the primitive cell that each ideal position repeats."""
        scaled = positions @ np.linalg.inv(self.cell)
        distances = []
        for site in self.basis:
            offsets = scaled - site
            distances.append(np.linalg.norm((offsets - offsets.round()) @ self.cell, axis=1))
        return np.argmin(distances, axis=0)

    def parse_label(self, text: str) -> str:
        """The label that typed text means: itself, another spelling of an ion, or the same in another letter case."""
        text = text.strip()
        if text in self.number_of:
            return text
        spelling = re.sub(r'([+-])(\d)', r'\2\1', text).replace('1+', '+').replace('1-', '-')
        matches = [label for label in self.species if label.lower() == spelling.lower()]
        if len(matches) != 1:
            raise ValueError(f'{text!r} is no species of the cluster space; give one of {", ".join(self.species)}.')
        return matches[0]

    def formula(self, ideal: Atoms) -> str:
        """An ideal structure's formula in the user's labels, such as Ag3Pd or Li2(Mn3+)2O4."""
        counts = Counter(ideal.numbers.tolist())
        labelled = {z for z in counts if self.species_of[z].label != chemical_symbols[z]}
        elements = Atoms([z for z in ideal.numbers if z not in labelled]).get_chemical_formula('metal')
        others = sorted((self.species_of[z].label, counts[z]) for z in labelled)
        return elements + ''.join(f'({label}){count if count > 1 else ""}' for label, count in others)

    @cached_property
    def sublattices(self) -> list[SiteGroup]:
        """The sublattices with icet's letters: the active ones first, each kind alphabetically by icet's symbols."""

        def icet_order(labels: tuple[str, ...]) -> tuple[bool, list[str]]:
            return len(labels) == 1, sorted(chemical_symbols[self.number_of[label]] for label in labels)

        kinds = sorted(set(self.symbols), key=icet_order)
        letters = [first + second for first in ('', *ascii_uppercase) for second in ascii_uppercase]
        return [
            SiteGroup(letter, tuple(b for b, symbols in enumerate(self.symbols) if symbols == kind), kind)
            for letter, kind in zip(letters, kinds)
        ]

    @property
    def active_sublattices(self) -> list[SiteGroup]:
        """The sublattices with more than one species."""
        return [group for group in self.sublattices if len(group.symbols) > 1]

    @cached_property
    def site_classes(self) -> dict[str, list[SiteGroup]]:
        """Each active sublattice's classes of equivalent sites: A1, A2, … from a slab's surface inwards."""
        first_equivalent = self.symmetry.targets.min(axis=0)
        heights = np.where(self.periodic, 0, self.basis - self.basis.mean(axis=0)).round(6)

        def outermost_and_upper_first(site: int) -> tuple[float, float, int]:
            return -np.abs(heights[site]).sum(), -heights[site].sum(), site

        classes: dict[str, list[SiteGroup]] = {}
        for group in self.active_sublattices:
            ordered = sorted(group.sites, key=outermost_and_upper_first)
            classes[group.name] = []
            for number, first in enumerate(dict.fromkeys(first_equivalent[ordered]), 1):
                sites = tuple(np.flatnonzero(first_equivalent == first).tolist())
                classes[group.name].append(SiteGroup(f'{group.name}{number}', sites, group.symbols))
        return classes

    @cached_property
    def symmetry(self) -> Symmetry:
        """The space group of the lattice, taken from the allowed species. The identity comes first."""
        kinds = np.unique(self.numbers, axis=0, return_inverse=True)[1].ravel()
        found = spglib.get_symmetry((self.cell, self.basis, kinds), symprec=self.symprec)
        rotations = found['rotations'].transpose(0, 2, 1).astype(np.int64)
        images = self.basis @ rotations + found['translations'][:, None]
        targets = np.array([self.find_sites(image @ self.cell) for image in images])
        shifts = np.rint(images - self.basis[targets]).astype(np.int64)
        # How the copies of a slab stack across the vacuum makes no difference.
        rotations = np.where(np.outer(self.periodic, self.periodic), rotations, np.eye(3, dtype=np.int64))
        shifts = np.where(self.periodic, shifts, 0)
        return Symmetry(*map(np.ascontiguousarray, (rotations, targets, shifts)))

    @cached_property
    def parent(self) -> Atoms:
        """The primitive cell, with the last species of each site."""
        return Atoms(self.numbers.max(axis=1), positions=self.basis @ self.cell, cell=self.cell, pbc=True)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for lattices whose arrays mean the same."""
        return fingerprint(self.cell, self.basis, self.numbers)

    @cached_property
    def material_fingerprint(self) -> str:
        """Like ``fingerprint``, but it also tells apart what the stand-ins stand for."""
        if not self.stand_ins:
            return self.fingerprint
        labels = [f'{number}={species.label}' for number, species in self.stand_ins.items()]
        return hashlib.sha256(' '.join([self.fingerprint, *labels]).encode()).hexdigest()


def fingerprint(*arrays: Array) -> str:
    """A digest that ignores rounding noise."""
    rounded = (np.rint(np.asarray(array) * DIGEST_SCALE).astype(np.int64).tobytes() for array in arrays)
    return hashlib.sha256(b'|'.join(rounded)).hexdigest()
