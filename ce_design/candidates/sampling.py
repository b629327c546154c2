"""Random candidates, for cells too large to enumerate."""

from collections.abc import Iterable, Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
from ase import Atoms
from icet import ClusterSpace

from ce_design._support.arrays import Array
from ce_design._support.checks import check_count
from ce_design._support.progress import progress_bar
from ce_design._support.seeds import Seed, resolve_seed
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.candidates.compact_cells import Supercells, read_supercell, resolve_supercells
from ce_design.candidates.distances import DistanceFilter, MinDistance
from ce_design.candidates.walker import Walker
from ce_design.compositions.cell_compositions import CellCompositions, explain_no_fit
from ce_design.compositions.moves import composition_moves
from ce_design.compositions.region import BySpecies, Region, describe_region
from ce_design.lattice.equivalence import structure_keys
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.supercells import count_cells

# A pool takes one byte per site.
MAX_TOTAL_SITES = 10**9
# Structures are drawn in rounds: large enough to be efficient, and small enough for the progress bar to move.
FEWEST_PER_ROUND = 50
MOST_PER_ROUND = 20_000
# After so many draws in a row without a new structure, the cells count as exhausted.
MOST_FRUITLESS_DRAWS = 2000


def sample_candidates(
    cluster_space: ClusterSpace,
    n_structures: int,
    supercells: Supercells,
    *,
    ranges: BySpecies | None = None,
    charges: Mapping[str, float] | None = None,
    min_distance: MinDistance | None = None,
    n_shapes: int = 20,
    random_seed: Seed = None,
) -> StructurePool:
    """Draw distinct random structures. Each size is equally likely; then each cell; then each composition.

    Parameters
    ----------
    cluster_space
        The cluster space, which gives the lattice and its species.
    n_structures
        How many structures to draw.
    supercells
        Cells as Atoms, or sizes in primitive cells, such as ``range(10, 33)``.
    ranges, charges, min_distance
        As in :func:`enumerate_candidates`.
    n_shapes
        How many of the most compact cells a size stands for.
    random_seed
        An integer or a Generator that makes the draw repeatable. The pool's ``settings`` record the seed.

    Returns
    -------
    StructurePool
        The structures, each with at least one atom, and with vacancies as X.

    Examples
    --------
    >>> from ase.build import bulk
    >>> from icet import ClusterSpace
    >>> import ce_design as cd
    >>> cs = ClusterSpace(bulk('Ag', a=4.0), [5.0], ['Ag', 'Pd'])
    >>> cd.sample_candidates(cs, 100, [12, 16], ranges={'Pd': (0, 0.5)}, random_seed=0)
    <StructurePool: 100 structures of 12 to 16 sites>
    """
    tables = get_cluster_tables(cluster_space)
    lattice = tables.lattice
    count = check_count(n_structures, 'n_structures')
    is_single = isinstance(supercells, Atoms) or not isinstance(supercells, Iterable)
    cells: list[Any] = [supercells] if is_single else list(supercells)  # type: ignore[arg-type]
    hnfs = resolve_supercells(tables, cells, check_count(n_shapes, 'n_shapes'), alias_free=False)
    walkers = build_walkers(describe_region(lattice, ranges=ranges, charges=charges), hnfs, min_distance)
    if count * max(walker.compositions.size for walker in walkers) * len(lattice) > MAX_TOTAL_SITES:
        raise ValueError(
            f'`n_structures` is {count:,}, which could take over {MAX_TOTAL_SITES:,} sites; '
            'ask for fewer, or design the occupations with TrainingSetDesigner.generate.'
        )
    seed = resolve_seed(random_seed)
    pool = draw_distinct(walkers, count, np.random.default_rng(seed))
    settings = {
        'n_structures': count,
        'cells': [read_supercell(lattice, cell).tolist() if isinstance(cell, Atoms) else int(cell) for cell in cells],
        'n_shapes': n_shapes,
        'random_seed': seed,
        'ranges': ranges,
        'charges': charges,
        'min_distance': min_distance,
    }
    return replace(pool, settings=deepcopy(settings), min_distance=dict(min_distance or {}))


def build_walkers(region: Region, hnfs: Array, min_distance: MinDistance | None) -> list[Walker]:
    """A walker for each of the cells that hold an allowed composition with at least one atom."""
    region = region.with_atoms()
    distances = DistanceFilter(region.lattice, min_distance)
    sizes = [count_cells(hnf) for hnf in hnfs]
    compositions = {size: CellCompositions(region, size) for size in set(sizes)}
    if all(allowed.is_empty for allowed in compositions.values()):
        raise ValueError(explain_no_fit(region, max(sizes), f'the given cells, of up to {max(sizes)} primitive cells,'))
    moves = composition_moves(region)
    fitting = [(hnf, compositions[size]) for hnf, size in zip(hnfs, sizes) if not compositions[size].is_empty]
    return [Walker(hnf, allowed, moves, distances) for hnf, allowed in fitting]


def draw_distinct(
    walkers: list[Walker], count: int, rng: np.random.Generator, excluded: Array | None = None
) -> StructurePool:
    """Random structures, no two equivalent and none with a key in ``excluded``."""
    seen = set() if excluded is None else set(excluded.tolist())
    pools = []
    n_found = 0
    n_fruitless = 0
    with progress_bar('Sampling', count) as bar:
        while n_found < count:
            n_draws = min(max(count - n_found, FEWEST_PER_ROUND, 2 * n_fruitless), MOST_PER_ROUND)
            pool = _draw_round(walkers, n_draws, rng)
            keys = structure_keys(pool).tolist()
            fresh: list[int] = []
            for index in rng.permutation(len(pool)).tolist():
                if keys[index] not in seen and n_found + len(fresh) < count:
                    seen.add(keys[index])
                    fresh.append(index)
            pools.append(pool.take(np.array(fresh, dtype=int)))
            n_found += len(fresh)
            n_fruitless = 0 if fresh else n_fruitless + n_draws
            bar.update(len(fresh))
            if n_fruitless > MOST_FRUITLESS_DRAWS:
                raise ValueError(
                    f'{count} structures were asked for, but only {n_found} distinct ones were found in these cells; '
                    'ask for fewer, use larger cells, or loosen the ranges and minimum distances.'
                )
    return StructurePool.join(pools)


def _draw_round(walkers: list[Walker], n_draws: int, rng: np.random.Generator) -> StructurePool:
    """Up to ``n_draws`` random structures, with the same chance for each size."""
    sizes = np.array([walker.compositions.size for walker in walkers])
    chances = 1 / np.bincount(sizes)[sizes]
    numbers = rng.multinomial(n_draws, chances / chances.sum())
    pools = [walker.as_pool(walker.draw(number, rng)) for walker, number in zip(walkers, numbers) if number]
    return StructurePool.join(pools)
