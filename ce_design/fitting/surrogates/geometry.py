"""A relaxed geometry, kept so that it can be laid over any equivalent structure."""

from typing import Any, NamedTuple

import numpy as np
from ase import Atoms

from ce_design._support.arrays import Array
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.site_settings import read_freedom

# Lengths are kept to this many decimals of an Å, far finer than a relaxation settles them.
DECIMALS = 6
# In Å. Two ideal positions this close are one.
SAME_PLACE = 1e-3


class Geometry(NamedTuple):
    """Real atoms before and after a relaxation.

    Attributes
    ----------
    numbers, moments, n_free
        What a calculation sees of each atom: its atomic number, initial moment and number of free directions.
    cell, positions
        The ideal structure, in Å.
    deformation
        The matrix that takes the ideal cell to the relaxed one.
    displacements
        How far each atom moved, in Å, before that deformation.
    """

    numbers: Array
    moments: Array
    n_free: Array
    cell: Array
    positions: Array
    deformation: Array
    displacements: Array

    @classmethod
    def between(cls, start: Atoms, end: Atoms) -> Geometry:
        """The geometry of a relaxation from ``start`` to ``end``."""
        deformation = np.linalg.solve(start.cell.array, end.cell.array)
        displacements = end.positions @ np.linalg.inv(deformation) - start.positions
        arrays = (*_describe(start), start.cell.array, start.positions, deformation, displacements)
        return cls(*(array.round(DECIMALS) for array in arrays))

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Geometry:
        """The inverse of :meth:`to_dict`."""
        return cls(*(np.array(data[name], dtype=float) for name in cls._fields))

    def to_dict(self) -> dict[str, Any]:
        """The arrays as JSON data."""
        return {name: array.tolist() for name, array in self._asdict().items()}

    def to_atoms(self) -> Atoms:
        """The relaxed atoms, without constraints."""
        positions = (self.positions + self.displacements) @ self.deformation
        atoms = Atoms(self.numbers.astype(int), positions, cell=self.cell @ self.deformation, pbc=True)
        if self.moments.any():
            atoms.set_initial_magnetic_moments(self.moments)
        return atoms

    def lay_over(self, lattice: Lattice, atoms: Atoms) -> Atoms:
        """Ideal real atoms, moved as these were. They stay put unless they are these atoms, turned or repeated."""
        moved = atoms.copy()
        kinds = np.column_stack(_describe(atoms)).round(DECIMALS)
        own_kinds = np.column_stack([self.numbers, self.moments, self.n_free])
        if kinds.shape[1] != own_kinds.shape[1]:
            return moved
        are_alike = np.all(kinds[:, None] == own_kinds, axis=2)
        for rotation in np.linalg.inv(lattice.cell) @ lattice.symmetry.rotations @ lattice.cell:
            partners = self._find_partners(are_alike, atoms.cell.array @ rotation.T, atoms.positions @ rotation.T)
            if partners is not None:
                moved.set_positions(atoms.positions + self.displacements[partners] @ rotation)
                deformation = rotation.T @ self.deformation @ rotation
                moved.positions = moved.positions @ deformation
                moved.cell = atoms.cell.array @ deformation
                break
        return moved

    def _find_partners(self, are_alike: Array, cell: Array, positions: Array) -> Array | None:
        """For each of some atoms, the one of these that it repeats after a shift; None if there is no such shift."""
        if not (_are_translations(cell, self.cell).all() or _are_translations(self.cell, cell).all()):
            return None
        separations = positions[:, None] - self.positions
        for shift in separations[0, are_alike[0]]:
            coincide = are_alike & _are_translations(separations - shift, self.cell)
            if coincide.any(axis=1).all():
                return coincide.argmax(axis=1)
        return None


def _are_translations(vectors: Array, cell: Array) -> Array:
    scaled = vectors @ np.linalg.inv(cell)
    return np.linalg.norm((scaled - scaled.round()) @ cell, axis=-1) < SAME_PLACE


def _describe(atoms: Atoms) -> tuple[Array, Array, Array]:
    freedom = read_freedom(atoms)
    n_free = np.full(len(atoms), 3) if freedom is None else np.trace(freedom, axis1=1, axis2=2)
    return atoms.numbers, atoms.get_initial_magnetic_moments(), n_free
