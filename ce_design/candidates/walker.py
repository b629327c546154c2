"""The allowed occupations of one supercell: drawing them at random, and setting up walks among them."""

from functools import cached_property

import numpy as np
from ase import Atoms

from ce_design._support.arrays import Array
from ce_design.adapters.counting import Counter, build_counter
from ce_design.candidates.distances import DistanceFilter
from ce_design.candidates.walk.kernel import Cell, Taboo, new_energy, walk
from ce_design.candidates.walk.moves import MoveRules
from ce_design.compositions.cell_compositions import CellCompositions
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.supercells import locate_points

# The share of moves that change the composition; the others are swaps.
CHANGE_SHARE = 0.4
# Atoms that lie too close are moved apart in rounds, so that an easy repair ends early.
REPAIR_ROUNDS = 10
STEPS_PER_SITE_AND_ROUND = 2


class Walker:
    """Occupations of the supercell ``hnf``, within its allowed compositions and minimum distances.

    ``moves`` are the changes of composition from :func:`composition_moves`.
    """

    def __init__(self, hnf: Array, compositions: CellCompositions, moves: Array, distances: DistanceFilter) -> None:
        self.hnf = hnf
        self.compositions = compositions
        self._moves = moves
        self._distances = distances
        self._lattice = compositions.region.lattice

    @cached_property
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
        for index in np.flatnonzero(clashes):
            clashes[index] = self._repair(occupations[index], clashes[index], rng)
        return occupations[clashes == 0]

    def prepare(self, counter: Counter) -> Cell:
        """The cell for :func:`walk`, which then follows the columns of this local counter."""
        n_basis = len(self._lattice)
        clash_counter = self._distances.local_counter
        return Cell(
            rules=self._rules,
            counter=counter,
            sites=locate_points(self.hnf, counter.points, n_basis),
            clash_counter=clash_counter,
            clash_sites=locate_points(self.hnf, clash_counter.points, n_basis),
        )

    def limit_atoms(self, cell: Cell, max_atoms: float) -> Cell:
        """A prepared cell in which no move leads to more real atoms than ``max_atoms``."""
        highs = cell.rules.highs.copy()
        highs[-1] = max_atoms - self._n_fixed_atoms
        return cell._replace(rules=cell.rules._replace(highs=highs))

    def _repair(self, occupation: Array, n_clashes: int, rng: np.random.Generator) -> int:
        """Walk at random until no atoms are too close, or the steps run out. Returns the clashes left."""
        nothing = np.zeros(0)
        # With no columns the energy is zero, so every move that adds no clash is taken.
        energy = new_energy(0, True)
        temperatures = np.ones(STEPS_PER_SITE_AND_ROUND * self.n_active)
        for cell in self._repair_cells:
            for _ in range(REPAIR_ROUNDS):
                n_clashes -= walk(cell, energy, Taboo(nothing, nothing), occupation, nothing, temperatures, rng)
                if n_clashes == 0:
                    return 0
        return n_clashes

    @cached_property
    def _repair_cells(self) -> list[Cell]:
        """Swaps come first, as they keep the composition that was drawn; only where they fail may it change."""
        cell = self.prepare(build_counter([], len(self._lattice), 0, local=True))
        return [cell._replace(rules=cell.rules._replace(change_share=0.0)), cell]

    @cached_property
    def _n_fixed_atoms(self) -> int:
        is_fixed_atom = (self._lattice.n_species == 1) & (self._lattice.numbers[:, 0] > 0)
        return self.compositions.size * int(is_fixed_atom.sum())

    @cached_property
    def _rules(self) -> MoveRules:
        """The region's limits, and a last one on the real atoms, which is open until :meth:`limit_atoms`."""
        region = self.compositions.region
        size = self.compositions.size
        groups = region.group_sites(size)
        group_sizes = np.array([len(sites) for sites in groups])
        group_starts = np.cumsum(group_sizes) - group_sizes
        first_fractions = np.array([part.start for part in region.slices])
        limits, lows, highs = region.count_limits(size)
        is_real = [symbol != 'X' for group in region.groups for symbol in group.symbols]
        return MoveRules(
            active_sites=np.concatenate(groups),
            group_starts=group_starts[region.group_of_fraction],
            group_sizes=group_sizes[region.group_of_fraction],
            first_fraction=first_fractions[np.tile(region.group_of_site, size)],
            changes=self._moves,
            change_share=CHANGE_SHARE,
            limits=np.vstack([limits, is_real]),
            lows=np.append(lows, -np.inf),
            highs=np.append(highs, np.inf),
        )
