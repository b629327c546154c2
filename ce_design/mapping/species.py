"""From real atoms to the species of the lattice: which valence or spin each atom has.

The energy belongs to the state that the calculation reached. So calculated moments that clearly show an arrangement
with the right charge come first, also against the structure's id. Moments that are blurred, or that do not balance the
charge, are no reading of valences, and leave the word to the id.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from ase import Atoms

from ce_design._support.arrays import Array
from ce_design.lattice.equivalence import ID_KEY, structure_ids, structure_keys
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.real_atoms import get_results
from ce_design.lattice.species import Species
from ce_design.lattice.supercells import rotate_hnf
from ce_design.mapping.cell_matching import Geometry, read_geometry, without_vacancies
from ce_design.mapping.ideal import ON_LATTICE, read_ideal
from ce_design.mapping.limits import MappingLimits
from ce_design.mapping.molecules import Molecules
from ce_design.mapping.readings import Reading
from ce_design.mapping.relaxed import as_pool, map_relaxed
from ce_design.mapping.sites import get_sites

# A moment tells a species if it lies within this share of the way to the next species' moment.
CLEAR_MOMENT = 0.4
# The moments of atoms of one species differ by less than this share of that way.
MOMENT_SPREAD = 0.5
# In μB: a smaller moment has collapsed, and is neither up nor down.
LEAST_SPIN = 0.2
# In units of e: a smaller charge is rounding.
NEUTRAL = 1e-6

_get_molecules = lru_cache(maxsize=4)(Molecules)


class Match(NamedTuple):
    """The ideal structure as a pool of one, how the input lies on it, and the input's atoms that stand on sites."""

    pool: StructurePool
    reading: Reading
    atoms: Array


def read_hint(lattice: Lattice, hint: Atoms | None) -> StructurePool | None:
    """The ideal structure that a result started from, as a pool of one."""
    pool = read_ideal(lattice, [] if hint is None else [hint])[0]
    return pool if len(pool) else None


def holds_stand_ins(lattice: Lattice, structure: Atoms) -> bool:
    """Whether a structure holds an element that stands for a species, and that is in none in real atoms."""
    return bool(set(structure.numbers.tolist()) & (set(lattice.stand_ins) - real_elements(lattice)))


def real_elements(lattice: Lattice) -> set[int]:
    """The atomic numbers that the species hold in real atoms."""
    return {number for species in lattice.species_of.values() for number in species.numbers.tolist()}


def may_be_real(lattice: Lattice, structure: Atoms, has_hint: bool) -> bool:
    """Whether a structure that reads as an ideal one may be real atoms of other species.

    That happens only in a user's own cluster space, where Mn may stand for one of several valences of manganese.
    """
    present = set(structure.numbers.tolist())
    two_faced = present & set(lattice.stand_ins)
    if not two_faced or 0 in present or holds_stand_ins(lattice, structure):
        return False
    # The anchor of a molecule alone, exactly on its site, is no result of a calculation.
    if all(lattice.species_of[number].element is None for number in two_faced):
        return False
    if has_hint or _calculated_moments(structure) is not None:
        return True
    if ID_KEY in structure.info:
        return structure.info[ID_KEY] != structure_ids(read_ideal(lattice, [structure])[0])[0]
    is_charged = lattice.charges is not None and abs(_charge(lattice, structure.numbers)) > NEUTRAL
    return is_charged or structure.calc is not None or bool(structure.get_initial_magnetic_moments().any())


def match_real_atoms(lattice: Lattice, structure: Atoms, hint: Atoms | None, limits: MappingLimits) -> Match:
    """Map a structure of real atoms onto a lattice with stand-ins."""
    molecules = _get_molecules(lattice)
    present = np.flatnonzero(structure.numbers)
    bare = without_vacancies(structure)
    geometry = read_geometry(lattice, bare)
    on_sites, first_forms = molecules.collapse(bare, geometry, limits)
    forms = _Forms(lattice, molecules.first_form, geometry.take(on_sites, first_forms), present[on_sites], limits)
    return forms.resolve(structure, hint)


class _Forms:
    """A structure whose atoms are known up to their valence or spin, and the ways to tell those."""

    def __init__(
        self, lattice: Lattice, first_form: Array, geometry: Geometry, atoms: Array, limits: MappingLimits
    ) -> None:
        self._lattice = lattice
        self._first_form = first_form
        self._geometry = geometry
        self._atoms = atoms
        self._limits = limits
        self._sites = get_sites(lattice, tuple(first_form))
        # For each first form of the structure that has others, all of them.
        alike = {first: np.flatnonzero(first_form == first).tolist() for first in set(geometry.numbers.tolist())}
        self._open = {first: forms for first, forms in alike.items() if len(forms) > 1}

    def resolve(self, structure: Atoms, hint: Atoms | None) -> Match:
        """Take the species from the first source that tells them."""
        calculated = _calculated_moments(structure)
        started_from = read_hint(self._lattice, hint)
        if self._open and calculated is not None:
            match = self._by_moments(calculated, started_from)
            if match and self._has_right_charge(match, structure, hint):
                return match

        expected = None if started_from is None else self._in_first_forms(started_from)
        reading = map_relaxed(self._sites, self._geometry, self._limits, expected)
        if self._sites_tell(reading):
            return Match(as_pool(self._sites, [reading]), reading, self._atoms)
        if hint is not None and started_from is not None:
            return self._by_hint(reading, structure, hint, started_from)

        match = self._by_moments(structure.get_initial_magnetic_moments(), None) if _has_moments(structure) else None
        if match and _has_own_id(match, structure):
            return match
        if match and calculated is None and self._has_right_charge(match, structure, None):
            return match
        raise ValueError(self._explain('it has no known id', structure))

    def _with_numbers(self, numbers: Array, hint: StructurePool | None) -> Match:
        sites = get_sites(self._lattice)
        reading = map_relaxed(sites, self._geometry._replace(numbers=numbers), self._limits, hint)
        return Match(as_pool(sites, [reading]), reading, self._atoms)

    def _by_moments(self, moments: Array, hint: StructurePool | None) -> Match | None:
        numbers = self._geometry.numbers.copy()
        for first, forms in self._open.items():
            members = self._geometry.numbers == first
            told = _tell_by_moments([self._lattice.species_of[z] for z in forms], moments[self._atoms[members]])
            if told is None:
                return None
            numbers[members] = np.array(forms)[told]
        try:
            return self._with_numbers(numbers, hint)
        except ValueError:
            # The sites may forbid what the moments show. If the atoms are at fault, the next attempt says so.
            return None

    def _has_right_charge(self, match: Match, structure: Atoms, hint: Atoms | None) -> bool:
        charge = _charge(self._lattice, match.pool[0].numbers)
        if hint is not None:
            return abs(charge - _charge(self._lattice, hint.numbers)) < NEUTRAL
        return self._lattice.charges is None or abs(charge) < NEUTRAL or _has_own_id(match, structure)

    def _sites_tell(self, reading: Reading) -> bool:
        """Whether each atom's site takes only one form of it."""
        taken = self._lattice.numbers[reading.atom_sites % len(self._lattice)]
        is_form = (taken > 0) & (self._first_form[taken] == self._geometry.numbers[:, None])
        return bool(np.all(is_form.sum(axis=1) == 1))

    def _in_first_forms(self, ideal: StructurePool) -> StructurePool:
        """An ideal structure as it looks to one who cannot tell valences."""
        basis_sites = np.arange(len(ideal.occupations)) % len(self._lattice)
        numbers = self._first_form[self._lattice.numbers[basis_sites, ideal.occupations]]
        occupation = self._sites.occupation_of[basis_sites, numbers]
        return StructurePool.from_blocks(self._lattice, [(ideal.hnfs[0], occupation[None])])

    def _by_hint(self, reading: Reading, structure: Atoms, hint: Atoms, started_from: StructurePool) -> Match:
        if self._is_unchanged(reading, structure, hint, started_from):
            return Match(started_from, reading, self._atoms)

        # Atoms have changed places. The id still tells the valence of an element that had only one.
        numbers = self._geometry.numbers.copy()
        for first, forms in self._open.items():
            had = hint.numbers[np.isin(hint.numbers, forms)]
            members = self._geometry.numbers == first
            if len(set(had)) != 1 or len(had) != members.sum():
                raise ValueError(self._explain('it is no longer the arrangement of its id', structure))
            numbers[members] = had
        return self._with_numbers(numbers, started_from)

    def _is_unchanged(self, reading: Reading, structure: Atoms, hint: Atoms, started_from: StructurePool) -> bool:
        """Whether the atoms are arranged as in the hint, in the same supercell."""
        expected = self._in_first_forms(started_from)
        periodic = self._lattice.periodic
        cell_change = (structure.cell.array @ reading.transform - hint.cell.array)[periodic]
        # In the very cell of the hint, a hop shows even if it leads to an equivalent arrangement of the elements.
        if reading.in_place and np.allclose(cell_change, 0, atol=ON_LATTICE):
            return np.array_equal(reading.occupation, expected.occupations)
        turned = (rotate_hnf(expected.hnfs[0], rotation) for rotation in self._lattice.symmetry.rotations)
        same_cell = any(np.array_equal(hnf, reading.hnf) for hnf in turned)
        return same_cell and structure_keys(as_pool(self._sites, [reading]))[0] == structure_keys(expected)[0]

    def _explain(self, about_id: str, structure: Atoms) -> str:
        """Say that nothing tells the species, with the moments found and expected."""
        species = [self._lattice.species_of[number] for forms in self._open.values() for number in forms]
        labels = ', '.join(own.label for own in species)
        start = f'nothing tells {labels} apart: {about_id}, and'
        if any(own.magnetic_moments is None for own in species):
            return f'{start} not all of these species have a magnetic moment'
        moments = _calculated_moments(structure)
        if moments is None and not _has_moments(structure):
            return f'{start} it has no magnetic moments'
        moments = structure.get_initial_magnetic_moments() if moments is None else moments
        found = _sizes(moments[self._atoms[np.isin(self._geometry.numbers, list(self._open))]])
        expected = ', '.join(f'{own.magnetic_moments[0]:g}' for own in species if own.magnetic_moments is not None)
        return (
            f'{start} its moments ({found.min():.2f} to {found.max():.2f} μB) show no clear arrangement of the '
            f"species' {expected} μB that has the right charge; give each species the moment that your method finds"
        )


def _tell_by_moments(forms: list[Species], moments: Array) -> Array | None:
    """For each moment the index of its form, if all are clear."""
    expected = np.array([np.nan if form.magnetic_moments is None else form.magnetic_moments[0] for form in forms])
    if len(set(np.abs(expected))) == len(forms):
        # A valence is the same for either direction of the spin.
        expected = np.abs(expected)
        moments = _sizes(moments)
    if moments.ndim > 1 or not np.isfinite([*expected, *moments]).all():
        return None
    if len(forms) == 2 and expected[0] == -expected[1] != 0:
        # Only the sign tells these apart, and a solid's moment may be far below the free atom's.
        is_clear = np.all(np.abs(moments) > LEAST_SPIN)
        return np.argmax(np.outer(moments, expected), axis=1) if is_clear else None

    differences = np.abs(expected[:, None] - expected)
    np.fill_diagonal(differences, np.inf)
    gaps = differences.min(axis=1)
    told = np.argmin(np.abs(moments[:, None] - expected), axis=1)
    is_near = np.abs(moments - expected[told]) < CLEAR_MOMENT * gaps[told]
    is_uniform = [np.ptp(moments[told == form]) < MOMENT_SPREAD * gaps[form] for form in set(told)]
    return told if is_near.all() and all(is_uniform) else None


def _sizes(moments: Array) -> Array:
    """The size of each collinear or non-collinear moment."""
    return np.linalg.norm(moments.reshape(len(moments), -1), axis=1)


def _calculated_moments(structure: Atoms) -> Array | None:
    """The moments that a calculator holds already; none is ever started."""
    moments = get_results(structure).get('magmoms')
    return None if moments is None or len(moments) != len(structure) else np.asarray(moments, dtype=float)


def _has_moments(structure: Atoms) -> bool:
    return structure.has('initial_magmoms')


def _has_own_id(match: Match, structure: Atoms) -> bool:
    return ID_KEY in structure.info and structure.info[ID_KEY] == structure_ids(match.pool)[0]


def _charge(lattice: Lattice, numbers: Array) -> float:
    return sum(lattice.species_of[number].valence or 0 for number in numbers.tolist())
