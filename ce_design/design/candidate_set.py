"""The candidates that a designer may pick from, given the structures that it already has."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from ase import Atoms
from icet import StructureContainer
from numpy.typing import ArrayLike

from ce_design._support.arrays import Array
from ce_design._support.checks import check_amounts, check_indices
from ce_design.adapters.cluster_tables import ClusterTables
from ce_design.adapters.structures import MappedStructures, Structures, put_on_lattice
from ce_design.candidates.costs import Cost, evaluate_costs
from ce_design.lattice.equivalence import first_equivalents, structure_keys
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.hashing import hash_rows
from ce_design.linear_model.tau import Objective
from ce_design.linear_model.tolerances import SAME_HASH
from ce_design.search.problem import RowPool
from ce_design.search.selection import Selector

Required: TypeAlias = Iterable[int | Atoms] | Structures


@dataclass(frozen=True)
class Picks:
    """Structures with their indices among the candidates or −1, their weighted cluster vectors and their costs."""

    structures: list[Atoms]
    indices: Array
    rows: Array
    costs: Array


class CandidateSet:
    """Candidates with their cluster vectors, and which of them are equivalent.

    ``rows`` are the cluster vectors times the square roots of the weights.
    """

    def __init__(
        self, tables: ClusterTables, candidates: Structures, weights: ArrayLike | None, n_jobs: int | None
    ) -> None:
        self._tables = tables
        self.mapped = put_on_lattice(tables, candidates, 'candidates')
        self.vectors = self.mapped.vectors(tables, n_jobs)
        self._roots = np.sqrt(check_amounts(weights, len(self), 'weights'))
        self.rows = self.vectors if weights is None else self.vectors * self._roots[:, None]

    def __len__(self) -> int:
        return len(self.mapped)

    @cached_property
    def classes(self) -> Array:
        """For each candidate, the index of the first that is equivalent to it."""
        pool = self.mapped.pool
        return np.arange(len(pool)) if pool.settings else first_equivalents(pool, self._hashes)

    def find(self, pool: StructurePool) -> Array:
        """For each structure, the index of the first equivalent candidate, or −1."""
        if not len(pool) or not len(self):
            return np.full(len(pool), -1)
        wanted = np.sort(hash_rows(self._tables.vectors(pool)))
        near = np.flatnonzero(
            np.searchsorted(wanted, self._hashes - SAME_HASH) < np.searchsorted(wanted, self._hashes + SAME_HASH)
        )
        places = dict(zip(structure_keys(self.mapped.pool.take(near)).tolist()[::-1], near[::-1]))
        return np.array([places.get(key, -1) for key in structure_keys(pool).tolist()])

    def available(self, taken: StructurePool, costs: Array) -> RowPool:
        """The cheapest candidate of each class that has no equivalent in ``taken``."""
        order = np.lexsort([costs, self.classes])
        cheapest = order[np.diff(self.classes[order], prepend=-1) > 0]
        return RowPool(self.rows, np.sort(cheapest[~np.isin(self.classes[cheapest], self.find(taken))]))

    def make_selector(
        self, objective: Objective, base: StructurePool, cost: Cost = None, required: Required = ()
    ) -> tuple[Selector, Callable[[Array], Picks]]:
        """A selector over what is left to pick, and a function that turns its indices into picks."""
        if not len(self):
            raise ValueError(
                'The designer has no candidates; give some, such as enumerate_candidates(cs, 8), or use generate.'
            )
        fixed, fixed_indices = self._resolve(required, base)
        costs, known = evaluate_costs(cost, self.mapped), fixed_indices >= 0
        if cost is None or callable(cost):
            fixed_costs = evaluate_costs(cost, fixed)
        elif known.all():
            fixed_costs = costs[fixed_indices]
        else:
            raise ValueError('A required structure is no candidate, so its cost is unknown; give cost as a function.')
        fixed_rows = fixed.vectors(self._tables) * np.where(known, self._roots[fixed_indices], 1)[:, None]
        left = self.available(StructurePool.join([base, fixed.pool]), costs)

        def picks(indices: Array) -> Picks:
            first, rest = -1 - indices[: len(fixed)], indices[len(fixed) :]
            return Picks(
                [*map(fixed.structure, first), *map(self.mapped.structure, rest)],
                np.concatenate([fixed_indices[first], rest]),
                np.vstack([fixed_rows[first], self.rows[rest]]),
                np.concatenate([fixed_costs[first], costs[rest]]),
            )

        return Selector(objective, left, costs[left.available], fixed_rows, fixed_costs), picks

    def _resolve(self, required: Required, base: StructurePool) -> tuple[MappedStructures, Array]:
        """Check the required structures, given as indices or as Atoms. Also returns their indices, or −1."""
        if isinstance(required, StructureContainer | StructurePool | Atoms):
            mapped = put_on_lattice(self._tables, required, 'required')
            indices = self.find(mapped.pool)
        else:
            entries = list(required)
            numbered = [not isinstance(entry, Atoms) for entry in entries]
            numbers = check_indices([e for e, is_number in zip(entries, numbered) if is_number], len(self), 'required')
            structures = [self.mapped.structure(e) if is_number else e for e, is_number in zip(entries, numbered)]
            mapped = put_on_lattice(self._tables, structures, 'required')
            indices = self.find(mapped.pool)
            indices[numbered] = numbers
        seen = dict.fromkeys(structure_keys(base).tolist(), 'a base structure') if len(mapped) else {}
        for place, key in enumerate(structure_keys(mapped.pool).tolist() if len(mapped) else ()):
            if key in seen:
                raise ValueError(f'Entry {place} of required is equivalent to {seen[key]}; remove it from required.')
            seen[key] = f'entry {place}'
        return mapped, indices

    @cached_property
    def _hashes(self) -> Array:
        return hash_rows(self.vectors)
