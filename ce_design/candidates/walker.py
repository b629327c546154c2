"""The allowed occupations of one supercell: drawing them at random, and walking among them."""

from functools import cached_property

import numpy as np
from ase import Atoms

from ce_design._support.arrays import Array
from ce_design.adapters.counting import Counter, build_counter
from ce_design.candidates.distances import DistanceFilter
from ce_design.candidates.walk_kernel import Cell, Score, walk
from ce_design.compositions.cell_compositions import CellCompositions
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.supercells import locate_points

CHANGE_SHARE = 0.4
REPAIR_STEPS_PER_SITE = 20


class Walker:
    """Occupations of the supercell ``hnf``, within its allowed compositions and minimum distances."""

    def __init__(self, hnf: Array, compositions: CellCompositions, moves: Array, distances: DistanceFilter) -> None:
        self.hnf, self.compositions, self._moves, self._distances = hnf, compositions, moves, distances
        self._region, self._lattice = compositions.region, compositions.region.lattice
        self._cells: dict[int, Cell] = {}

    @property
    def n_active(self) -> int:
        """The number of sites that can change."""
        return self.compositions.size * int(np.sum(self._lattice.n_species > 1))

    @property
    def supercell(self) -> Atoms:
        """The cell, with the first species on every site."""
        return self.as_pool(np.zeros(self.compositions.size * len(self._lattice)))[0]

    def as_pool(self, occupations: Array) -> StructurePool:
        """Rows of occupations as structures."""
        return StructurePool.from_blocks(self._lattice, [(self.hnf, np.atleast_2d(occupations))])

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Up to ``count`` random occupations, at compositions that are all equally likely.

        Atoms that lie too close are moved apart; an occupation for which that fails is left out.
        """
        occupations = self.compositions.occupy(self.compositions.sample(count, rng), rng)
        if not self._distances.is_active:
            return occupations
        clashes = self._distances.count_clashes(self.as_pool(occupations))
        no_score = Score(np.zeros((3, 0, 0)), 0.0, 1.0, np.zeros(0), np.zeros(0))
        steps = np.ones(REPAIR_STEPS_PER_SITE * self.n_active)
        for index in np.flatnonzero(clashes):
            # Swaps keep the composition that was drawn; only where they fail may it change.
            for change_share in (0.0, CHANGE_SHARE):
                for part in np.array_split(steps, 10):
                    if clashes[index]:
                        arguments = (no_score, occupations[index], np.zeros(0), clashes[index], part, change_share, rng)
                        clashes[index] = walk(*self._setting(self._no_clusters), *arguments)[1]
        return occupations[clashes == 0]

    def anneal(
        self,
        counter: Counter,
        score: Score,
        occupation: Array,
        vector: Array,
        temperatures: Array,
        rng: np.random.Generator,
        max_atoms: float = np.inf,
    ) -> float:
        """Anneal an allowed occupation and its cluster vector in place, and return the final τ."""
        setting = self._setting(counter)
        setting[2].highs[-1] = max_atoms - self._n_fixed_atoms
        tau = walk(*setting, score, occupation, vector, 0, temperatures, CHANGE_SHARE, rng)[0]
        return float(tau)

    @cached_property
    def _no_clusters(self) -> Counter:
        return build_counter([], len(self._lattice), 0, local=True)

    @cached_property
    def _n_fixed_atoms(self) -> int:
        lattice = self._lattice
        return self.compositions.size * int(np.sum((lattice.n_species == 1) & (lattice.numbers[:, 0] > 0)))

    def _setting(self, counter: Counter) -> tuple[Counter, Counter, Cell, Array]:
        if counter.n_columns not in self._cells:
            self._cells[counter.n_columns] = self._describe(counter)
        return counter, self._distances.local_counter, self._cells[counter.n_columns], self._moves

    def _describe(self, counter: Counter) -> Cell:
        region, size = self._region, self.compositions.size
        groups = region.group_sites(size)
        bounds, firsts = np.cumsum([0, *map(len, groups)]), np.array([part.start for part in region.slices])
        owners = region.group_of_fraction
        rows, lows, highs = region.count_limits(size)
        is_real = [symbol != 'X' for group in region.groups for symbol in group.symbols]
        return Cell(
            locate_points(self.hnf, counter.points, len(self._lattice)),
            locate_points(self.hnf, self._distances.local_counter.points, len(self._lattice)),
            np.concatenate(groups),
            np.column_stack([bounds[owners], bounds[owners + 1], np.arange(len(owners)) - firsts[owners]]),
            firsts[np.tile(region.group_of_site, size)],
            np.vstack([rows, is_real]),
            np.append(lows, -np.inf),
            np.append(highs, np.inf),
        )
