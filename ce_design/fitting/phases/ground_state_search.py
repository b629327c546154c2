"""Seek ground states in cells that are too large to enumerate, by annealing draws from the posterior."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import replace
from math import ceil
from time import perf_counter
from typing import NamedTuple

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.parallel import one_thread, run_jobs
from ce_design._support.progress import progress_bar
from ce_design._support.seeds import Seed
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.candidates.compact_cells import Supercells, resolve_supercells
from ce_design.candidates.distances import MinDistance
from ce_design.candidates.sampling import build_walkers, draw_distinct
from ce_design.candidates.walk.kernel import Cell, Taboo, new_energy, walk
from ce_design.candidates.walker import Walker
from ce_design.compositions.region import BySpecies, describe_region
from ce_design.fitting.phases.hull import Competitors
from ce_design.lattice.equivalence import structure_keys
from ce_design.lattice.pool import StructurePool
from ce_design.search.options import SearchOptions, search_options
lazy from ce_design.fitting.fitted import Fit  # which imports this module

# An ordered phase fits only some shapes of cell, so a size stands for this many.
N_SHAPES = 6
# Each wave of anneals aims below the hull that the earlier ones left.
N_WAVES = 6
ANNEALS_PER_WAVE = 24
# The first anneals of a wave use the fit itself, so that its own ground states are found too.
N_WITH_THE_FIT = 8
STEPS_PER_SITE = 100
# Starts are chosen among this many times as many random structures, to spread them over the compositions.
DRAWS_PER_START = 4
# Temperatures, as shares of the RMS energy of a random move. An fcc alloy orders near 0.2, and separates near 1.
HOT = 0.5
COLD = 0.005
# That RMS energy is measured on this many moves before each anneal.
N_PROBING_MOVES = 30
# Singlets that vary by less than this share do so by rounding, as at a fixed composition.
SINGLET_ROUNDING = 1e-9


class _Anneal(NamedTuple):
    """A start, and the parameters whose energy it is to lower."""

    walker: Walker
    occupation: Array
    vector: Array
    parameters: Array
    keeps_composition: bool
    rng: np.random.Generator


def anneal_candidates(
    fit: Fit,
    supercells: Supercells,
    *,
    ranges: BySpecies | None = None,
    charges: Mapping[str, float] | None = None,
    min_distance: MinDistance | None = None,
    effort: float = 1.0,
    n_jobs: int | None = None,
    random_seed: Seed = None,
) -> StructurePool:
    """Find structures in large cells that may be ground states, by annealing the fit and draws from its posterior.

    Ctrl-C ends the search with the structures found so far.

    Parameters
    ----------
    fit
        A :class:`Fit` of energies.
    supercells
        Cells as Atoms, or sizes in primitive cells, each of which stands for six compact cells.
    ranges, charges, min_distance
        As in :func:`enumerate_candidates`. The minimum distances are by default those of the fit.
    effort
        Scales the work. At 1, there are 144 anneals of 100 steps per active site.
    n_jobs
        The number of threads. It does not change the result.
    random_seed
        An integer or a Generator that makes the search repeatable.

    Returns
    -------
    StructurePool
        The distinct structures in which the anneals ended, as candidates for :meth:`Fit.ground_states`.

    Examples
    --------
    >>> import ce_design as cd
    >>> from ase.build import bulk
    >>> from ase.calculators.emt import EMT
    >>> from icet import ClusterSpace
    >>> cs = ClusterSpace(bulk('Ag', a=4.0), [6.0, 4.5], ['Ag', 'Pd'])
    >>> known = cd.enumerate_candidates(cs, 4)
    >>> fit = cd.fit_cluster_expansion(cs, known, [EMT().get_potential_energy(s) for s in known], per='cell')
    >>> found = cd.anneal_candidates(fit, 16, effort=0.2, random_seed=0)
    >>> 'predicted' in fit.ground_states(found)['status'].tolist()
    True
    """
    options = search_options(random_seed, effort, None, n_jobs)
    min_distance = fit.min_distance if min_distance is None else min_distance
    tables = get_cluster_tables(fit.cluster_space)
    hnfs = resolve_supercells(tables, supercells, N_SHAPES, alias_free=False)
    walkers = build_walkers(describe_region(tables.lattice, ranges=ranges, charges=charges), hnfs, min_distance)
    search = GroundStateSearch(fit, walkers, options)
    search.run()
    return replace(search.found, min_distance=dict(min_distance or {}))


class GroundStateSearch:
    """Anneals from random starts, each below the tangent plane of the hull at the start's composition.

    Half of the anneals keep their composition. The others may change it, and so find the structure that lies
    deepest below that plane.
    """

    def __init__(self, fit: Fit, walkers: list[Walker], options: SearchOptions) -> None:
        self._fit = fit
        self._tables = get_cluster_tables(fit.cluster_space)
        self._walkers = {walker.hnf.tobytes(): walker for walker in walkers}
        self._options = options
        self._rng = np.random.default_rng(options.random_seed)
        # Where the anneals ended. The first entry is an empty pool, so that there is always one to join.
        self._ends = [fit.structures[:0]]
        self._cells: dict[Walker, Cell] = {}
        self._n_tries: Counter[tuple[float, ...]] = Counter()

    @property
    def found(self) -> StructurePool:
        """The distinct results so far."""
        pool = StructurePool.join(self._ends)
        return pool.take(np.sort(np.unique(structure_keys(pool), return_index=True)[1]))

    def run(self) -> str:
        """Search, and say why that stopped. The effort is shared between more anneals and longer ones."""
        per_wave = ceil(ANNEALS_PER_WAVE * np.sqrt(self._options.effort))
        try:
            with one_thread(), progress_bar('Annealing', N_WAVES * per_wave) as bar:
                for _ in range(N_WAVES):
                    jobs = [(anneal,) for anneal in self._plan_wave(per_wave)]
                    for end in run_jobs(self._anneal, jobs, self._options.n_jobs):
                        self._ends.append(end)
                        bar.update()
                    if perf_counter() > self._options.deadline:
                        return 'time limit'
        except KeyboardInterrupt:
            return 'interrupted'
        return 'finished'

    def _plan_wave(self, count: int) -> list[_Anneal]:
        starts = self._draw_starts(count)
        competitors = Competitors.of_fit(self._fit, StructurePool.join([self.found, starts]))
        first_start = len(competitors.pool) - len(starts)
        is_linear = self._tables.orders < 2
        # Takes a plane over the compositions to the parameters of the empty cluster and the singlets.
        plane_solver = np.linalg.pinv(competitors.vectors[:, is_linear], rcond=SINGLET_ROUNDING)
        draws = self._fit.sample_parameters(len(starts), self._rng)
        draws[: len(starts) * N_WITH_THE_FIT // ANNEALS_PER_WAVE] = self._fit.parameters

        anneals = []
        for index, (parameters, rng) in enumerate(zip(draws, self._rng.spawn(len(starts)))):
            mixture = competitors.finder.lowest_mixture(competitors.vectors @ parameters, first_start + index)
            parameters[is_linear] -= plane_solver @ mixture.tangent
            walker = self._walkers[starts.hnfs[starts.hnf_ids[index]].tobytes()]
            if walker not in self._cells:
                self._cells[walker] = walker.prepare(self._tables.local_counter)
            occupation = starts.occupation(index).copy()
            vector = competitors.vectors[first_start + index].copy()
            anneals.append(_Anneal(walker, occupation, vector, parameters, _keeps_composition(index), rng))
        return anneals

    def _draw_starts(self, count: int) -> StructurePool:
        """Up to ``count`` random structures. Those that will keep their composition have the least tried ones."""
        drawn = self._draw_structures(DRAWS_PER_START * count)
        compositions = [tuple(row) for row in drawn.fractions(drawn.lattice.active_sublattices).tolist()]
        left = list(range(len(drawn)))
        chosen = []
        for place in range(min(count, len(drawn))):
            index = left[0]
            if _keeps_composition(place):
                index = min(left, key=lambda index: self._n_tries[compositions[index]])
                self._n_tries[compositions[index]] += 1
            left.remove(index)
            chosen.append(index)
        return drawn.take(np.array(chosen))

    def _draw_structures(self, count: int) -> StructurePool:
        """Up to ``count`` random structures, in a random order."""
        walkers = list(self._walkers.values())
        numbers = self._rng.multinomial(count, np.full(len(walkers), 1 / len(walkers)))
        pools = [walker.as_pool(walker.draw(n, self._rng)) for walker, n in zip(walkers, numbers) if n]
        starts = StructurePool.join(pools)
        if not len(starts):
            # Where allowed occupations are rare, this draws many more, or says that there are none.
            return draw_distinct(walkers, 1, self._rng)
        return starts.take(self._rng.permutation(len(starts)))

    def _anneal(self, anneal: _Anneal) -> StructurePool:
        walker, occupation, vector, parameters, keeps_composition, rng = anneal
        if perf_counter() > self._options.deadline:
            return self._ends[0]  # the empty pool
        cell = self._cells[walker]
        if keeps_composition:
            cell = cell._replace(rules=cell.rules._replace(change_share=0.0))
        energy = new_energy(len(vector), True)
        taboo = Taboo(np.zeros(len(vector)), np.zeros(0))

        # While the energy is zero, every allowed move is taken.
        levels = [vector @ parameters]
        for _ in range(N_PROBING_MOVES):
            walk(cell, energy, taboo, occupation, vector, np.ones(1), rng)
            levels.append(vector @ parameters)
        rises = np.diff(levels)
        move_energy = np.linalg.norm(rises) / np.sqrt(max(int(np.count_nonzero(rises)), 1))

        energy.gradient[:] = parameters
        n_steps = ceil(STEPS_PER_SITE * np.sqrt(self._options.effort) * walker.n_active)
        walk(cell, energy, taboo, occupation, vector, move_energy * np.geomspace(HOT, COLD, n_steps), rng)
        return walker.as_pool(occupation)


def _keeps_composition(place: int) -> bool:
    """Every other anneal of a wave makes only swaps."""
    return place % 2 == 1
