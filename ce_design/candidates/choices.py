"""The candidates that a designer may pick from, given the structures that it already has."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from ase import Atoms
from icet import StructureContainer

from ce_design.adapters.equivalence import first_equivalents, project, structure_keys
from ce_design.adapters.pool import StructurePool
from ce_design.adapters.snapshot import Snapshot
from ce_design.adapters.structures import Intake, Structures, take_in
from ce_design.runtime import Array
from ce_design.search.checks import check_indices

Required = Iterable[int | Atoms] | Structures


@dataclass(frozen=True)
class RequiredSet:
    """Structures that must be picked, with their indices among the candidates or −1."""

    intake: Intake
    indices: Array


class Choices:
    """Candidates with their cluster vectors, and which of them are equivalent."""

    def __init__(self, snapshot: Snapshot, candidates: Structures, n_jobs: int | None) -> None:
        self._snapshot = snapshot
        self.intake = take_in(snapshot, candidates, 'candidates')
        self.vectors = self.intake.vectors(snapshot, n_jobs)

    def __len__(self) -> int:
        return len(self.intake)

    @cached_property
    def classes(self) -> Array:
        """For each candidate, the index of the first that is equivalent to it."""
        pool = self.intake.pool
        return np.arange(len(pool)) if pool.recipe else first_equivalents(pool, self._marks)

    def find(self, pool: StructurePool) -> Array:
        """For each structure, the index of the first equivalent candidate, or −1."""
        if not len(pool) or not len(self):
            return np.full(len(pool), -1)
        wanted = np.sort(project(self._snapshot.vectors(pool)))
        near = np.flatnonzero(
            np.searchsorted(wanted, self._marks - 1e-10) < np.searchsorted(wanted, self._marks + 1e-10)
        )
        places = dict(zip(structure_keys(self.intake.pool.take(near)).tolist()[::-1], near[::-1]))
        return np.array([places.get(key, -1) for key in structure_keys(pool).tolist()])

    def available(self, taken: StructurePool, costs: Array) -> Array:
        """The cheapest candidate of each class that has no equivalent in ``taken``."""
        order = np.lexsort([costs, self.classes])
        cheapest = order[np.diff(self.classes[order], prepend=-1) > 0]
        return np.sort(cheapest[~np.isin(self.classes[cheapest], self.find(taken))])

    def resolve(self, required: Required, base: StructurePool) -> RequiredSet:
        """Check a user's required structures, given as indices or as Atoms."""
        if isinstance(required, StructureContainer | StructurePool | Atoms):
            intake = take_in(self._snapshot, required, 'required')
            indices = self.find(intake.pool)
        else:
            entries = list(required)
            numbered = [not isinstance(entry, Atoms) for entry in entries]
            numbers = check_indices(
                [e for e, is_number in zip(entries, numbered) if is_number], len(self), 'required'
            )
            structures = [
                self.intake.structure(e) if is_number else e for e, is_number in zip(entries, numbered)
            ]
            intake = take_in(self._snapshot, structures, 'required')
            indices = self.find(intake.pool)
            indices[numbered] = numbers
        seen = dict.fromkeys(structure_keys(base).tolist(), 'a base structure') if len(intake) else {}
        for place, key in enumerate(structure_keys(intake.pool).tolist() if len(intake) else ()):
            if key in seen:
                raise ValueError(
                    f'Entry {place} of required is equivalent to {seen[key]}; remove it from required.'
                )
            seen[key] = f'entry {place}'
        return RequiredSet(intake, indices)

    @cached_property
    def _marks(self) -> Array:
        return project(self.vectors)
