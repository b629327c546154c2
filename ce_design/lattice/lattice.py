"""The parent lattice of a cluster space: its sites, species, sublattices, symmetry and vacuum."""

import hashlib
from dataclasses import dataclass
from functools import cached_property
from string import ascii_uppercase
from typing import NamedTuple

import numpy as np
import spglib
from ase import Atoms
from ase.data import chemical_symbols
from ase.geometry import minkowski_reduce
from ase.neighborlist import neighbor_list

from ce_design._support.arrays import Array

# An empty layer is vacuum if it is thicker than this many Å, and than this many shortest site distances.
VACUUM_THICKNESS, VACUUM_RATIO = 5.5, 1.8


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

    Attributes
    ----------
    cell
        The lattice vectors, as rows.
    basis
        Scaled positions of the sites. A slab is in one piece.
    numbers
        ``numbers[b, s]`` is the atomic number of occupation s on site b, in icet's order, padded with −1.
    periodic
        False along vacuum.
    """

    cell: Array
    basis: Array
    numbers: Array
    periodic: Array
    symprec: float

    @classmethod
    def from_parent(cls, parent: Atoms, numbers: Array, symprec: float) -> 'Lattice':
        """The lattice of a primitive cell whose sites allow these ``numbers``."""
        thickness = max(VACUUM_THICKNESS, VACUUM_RATIO * shortest_distance(parent))
        options = []
        for cell in (parent.cell.array, np.array(minkowski_reduce(parent.cell)[0])):
            basis = parent.positions @ np.linalg.inv(cell)
            gaps, gathered = widest_gaps(cell, basis)
            options.append((cell, np.where(gaps > thickness, gathered, basis), gaps <= thickness))
        cell, basis, periodic = min(options, key=lambda option: option[2].sum())
        return cls(cell, basis, numbers, periodic, symprec)

    def __len__(self) -> int:
        return len(self.basis)

    @cached_property
    def n_species(self) -> Array:
        """How many species each site allows."""
        return np.sum(self.numbers >= 0, axis=1)

    @cached_property
    def occupation_of(self) -> Array:
        """``occupation_of[b, z]`` is the occupation of atomic number z on site b, or −1."""
        table = np.full((len(self), len(chemical_symbols)), -1, dtype=np.int8)
        sites, occupations = np.nonzero(self.numbers >= 0)
        table[sites, self.numbers[sites, occupations]] = occupations
        return table

    @cached_property
    def symbols(self) -> list[tuple[str, ...]]:
        """Each site's species, in the order of the occupations."""
        return [tuple(chemical_symbols[z] for z in row if z >= 0) for row in self.numbers]

    @cached_property
    def species(self) -> list[str]:
        """Every species of the lattice, alphabetically."""
        return sorted({symbol for symbols in self.symbols for symbol in symbols})

    @cached_property
    def sublattices(self) -> list[SiteGroup]:
        """The sublattices with icet's letters: the active ones first, each kind alphabetically."""
        kinds = sorted(set(self.symbols), key=lambda symbols: (len(symbols) == 1, sorted(symbols)))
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
        leaders = self.symmetry.targets.min(axis=0)
        offsets = ((self.basis - self.basis.mean(axis=0)) * ~self.periodic).round(6)
        classes = {}
        for group in self.active_sublattices:
            ordered = sorted(group.sites, key=lambda b: (-np.abs(offsets[b]).sum(), -offsets[b].sum(), b))
            members = [tuple(np.flatnonzero(leaders == lead).tolist()) for lead in dict.fromkeys(leaders[ordered])]
            classes[group.name] = [
                SiteGroup(f'{group.name}{number}', sites, group.symbols) for number, sites in enumerate(members, 1)
            ]
        return classes

    @cached_property
    def symmetry(self) -> Symmetry:
        """The space group of the lattice, taken from the allowed species. The identity comes first."""
        kinds = np.unique(self.numbers, axis=0, return_inverse=True)[1]
        found = spglib.get_symmetry((self.cell, self.basis, kinds), symprec=self.symprec)
        rotations = found['rotations'].transpose(0, 2, 1).astype(np.int64)
        moved = (self.basis @ rotations + found['translations'][:, None])[:, :, None] - self.basis
        targets = np.argmin(np.linalg.norm((moved - moved.round()) @ self.cell, axis=-1), axis=-1)
        shifts = np.take_along_axis(moved, targets[..., None, None], axis=2)[:, :, 0].round().astype(np.int64)
        # How the copies of a slab stack across the vacuum makes no difference.
        rotations = np.where(np.outer(self.periodic, self.periodic), rotations, np.eye(3, dtype=np.int64))
        return Symmetry(*map(np.ascontiguousarray, (rotations, targets, shifts * self.periodic)))

    @cached_property
    def parent(self) -> Atoms:
        """The primitive cell, with the last species of each site."""
        return Atoms(self.numbers.max(axis=1), positions=self.basis @ self.cell, cell=self.cell, pbc=True)

    @cached_property
    def fingerprint(self) -> str:
        """Equal for lattices whose arrays mean the same."""
        return fingerprint(self.cell, self.basis, self.numbers)


def fingerprint(*arrays: Array) -> str:
    """A digest that ignores rounding noise."""
    # The odd scale keeps typed decimals away from the rounding boundaries.
    rounded = (np.rint(np.asarray(array) * 98765.4321).astype(np.int64).tobytes() for array in arrays)
    return hashlib.sha256(b'|'.join(rounded)).hexdigest()


def shortest_distance(structure: Atoms) -> float:
    """The shortest distance between two sites of a periodic structure."""
    # No packing is less dense than this, so some pair lies within it.
    reach = 1.13 * (structure.get_volume() / len(structure)) ** (1 / 3)
    return float(neighbor_list('d', structure, reach).min())


def widest_gaps(cell: Array, scaled: Array) -> tuple[Array, Array]:
    """The thickest empty layer across each axis, in Å, and scaled positions that do not straddle it."""
    wrapped = scaled % 1
    layers = np.sort(wrapped, axis=0)
    gaps = np.diff(layers, axis=0, prepend=layers[-1:] - 1)
    bottom = layers[np.argmax(gaps, axis=0), range(3)]
    heights = 1 / np.linalg.norm(np.linalg.inv(cell), axis=0)
    return gaps.max(axis=0) * heights, wrapped + (wrapped < bottom)
