"""The candidates that a designer may pick from, given the structures that it already has."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from ase import Atoms
from icet import StructureContainer
from numpy.typing import ArrayLike

from ce_design._support.arrays import Array
from ce_design._support.checks import check_amounts, check_indices
from ce_design.adapters.cluster_tables import ClusterTables
from ce_design.adapters.structures import MappedStructures, Structures, put_on_lattice
from ce_design.candidates.costs import Cost, evaluate_costs
from ce_design.domains.base import DomainMatrix
from ce_design.domains.defaults import domain_of_candidates
from ce_design.lattice.equivalence import first_equivalents, structure_keys
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.hashing import hash_rows
from ce_design.linear_model.tau import Information, Objective
from ce_design.linear_model.tolerances import SAME_HASH
from ce_design.search.problem import RowPool
from ce_design.search.selector import Selector

type Required = Iterable[int | Atoms] | Structures


@dataclass(frozen=True)
class Picks:
    """Structures with their indices among the candidates or −1, their weighted cluster vectors and their costs."""

    structures: list[Atoms]
    indices: Array
    rows: Array
    costs: Array


class CandidateSet:
    """Candidates with their cluster vectors, and which of them are equivalent.

    ``rows`` are the cluster vectors times the square roots of the weights. Those in ``passed_over`` are
    picked only if they are required.
    """

    def __init__(
        self,
        tables: ClusterTables,
        candidates: Structures,
        weights: ArrayLike | None,
        passed_over: StructurePool,
        n_jobs: int | None,
    ) -> None:
        self._passed_over = passed_over
        self.tables = tables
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

    def default_domain(self, base_rows: Array, has_prior: bool) -> DomainMatrix:
        """The distinct candidates and random alloys. Without a prior, only what they and the base can measure."""
        everything = np.arange(len(self))
        measurable = None if has_prior else Information(RowPool(self.rows, everything).factor, base_rows)
        is_distinct = self.classes == everything
        return domain_of_candidates(self.tables, self.mapped.pool, self.vectors, is_distinct, measurable)

    def find(self, pool: StructurePool) -> Array:
        """For each structure, the index of the first equivalent candidate, or −1."""
        if not len(pool) or not len(self):
            return np.full(len(pool), -1)
        wanted = np.sort(hash_rows(self.tables.vectors(pool)))
        n_below = np.searchsorted(wanted, self._hashes - SAME_HASH)
        n_up_to = np.searchsorted(wanted, self._hashes + SAME_HASH)
        alike = np.flatnonzero(n_up_to > n_below)
        firsts: dict[Any, int] = {}
        for index, key in zip(alike.tolist(), structure_keys(self.mapped.pool.take(alike)).tolist()):
            firsts.setdefault(key, index)
        return np.array([firsts.get(key, -1) for key in structure_keys(pool).tolist()])

    def available(self, taken: StructurePool, costs: Array) -> RowPool:
        """The cheapest candidate of each class that has no equivalent in ``taken``, and has atoms to calculate."""
        by_class_and_cost = np.lexsort([costs, self.classes])
        starts = np.unique(self.classes[by_class_and_cost], return_index=True)[1]
        cheapest = np.sort(by_class_and_cost[starts])
        is_taken = np.isin(self.classes[cheapest], self.find(StructurePool.join([taken, self._passed_over])))
        has_atoms = self.mapped.pool.n_atoms[cheapest] > 0
        return RowPool(self.rows, cheapest[has_atoms & ~is_taken])

    def count_available(self, taken: StructurePool) -> int:
        """How many distinct candidates are left to pick."""
        return len(self.available(taken, np.ones(len(self))))

    def make_selector(
        self, objective: Objective, base: StructurePool, cost: Cost = None, required: Required = ()
    ) -> tuple[Selector, Callable[[Array], Picks]]:
        """A selector over what is left to pick, and a function that turns its indices into picks."""
        if not len(self):
            raise ValueError(
                'The designer has no candidates; give some, such as enumerate_candidates(cs, 8), or use generate.'
            )
        fixed, fixed_indices = self.resolve_required(required, base)
        is_candidate = fixed_indices >= 0
        costs = evaluate_costs(cost, self.mapped)
        if cost is None or callable(cost):
            fixed_costs = evaluate_costs(cost, fixed)
        elif is_candidate.all():
            fixed_costs = costs[fixed_indices]
        else:
            raise ValueError('A required structure is no candidate, so its cost is unknown; give `cost` as a function.')
        fixed_roots = np.where(is_candidate, self._roots[fixed_indices], 1)
        fixed_rows = fixed.vectors(self.tables) * fixed_roots[:, None]
        left = self.available(StructurePool.join([base, fixed.pool]), costs)

        def picks(indices: Array) -> Picks:
            # The required structures lead the design.
            first = indices[: len(fixed)]
            rest = left.available[indices[len(fixed) :] - len(fixed)]
            return Picks(
                structures=[*map(fixed.structure, first), *map(self.mapped.structure, rest)],
                indices=np.concatenate([fixed_indices[first], rest]),
                rows=np.vstack([fixed_rows[first], self.rows[rest]]),
                costs=np.concatenate([fixed_costs[first], costs[rest]]),
            )

        return Selector(objective, left, costs[left.available], fixed_rows, fixed_costs), picks

    def resolve_required(self, required: Required, base: StructurePool) -> tuple[MappedStructures, Array]:
        """Check the required structures, given as indices or as Atoms. Also returns their indices, or −1."""
        if isinstance(required, StructureContainer | StructurePool | Atoms):
            mapped = put_on_lattice(self.tables, required, 'required')
            indices = self.find(mapped.pool)
        else:
            entries = list(required)
            places = [place for place, entry in enumerate(entries) if not isinstance(entry, Atoms)]
            given_indices = check_indices([entries[place] for place in places], len(self), 'required')
            for place, index in zip(places, given_indices):
                entries[place] = self.mapped.structure(index)
            mapped = put_on_lattice(self.tables, entries, 'required')
            indices = self.find(mapped.pool)
            indices[places] = given_indices
        if len(mapped):
            _check_distinct(mapped.pool, base)
        return mapped, indices

    @cached_property
    def _hashes(self) -> Array:
        return hash_rows(self.vectors)


def _check_distinct(required: StructurePool, base: StructurePool) -> None:
    seen = dict.fromkeys(structure_keys(base).tolist(), 'a base structure')
    for place, key in enumerate(structure_keys(required).tolist()):
        if key in seen:
            raise ValueError(f'Entry {place} of required is equivalent to {seen[key]}; remove it from required.')
        seen[key] = f'entry {place}'
