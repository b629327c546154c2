"""Compositions to tabulate or to average over: those of a pool, or an even grid."""

from itertools import combinations_with_replacement, product
from math import comb, prod

import numpy as np

from ce_design._support.arrays import Array
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.hashing import hash_rows

# The finest of these divisions is used that gives no more than MAX_GRID compositions.
GRID_STEPS = (10, 6, 4, 2)
MAX_GRID = 1500
# Site fractions that agree to so many decimals differ only by rounding.
FRACTION_DECIMALS = 10


def first_of_each_composition(pool: StructurePool) -> Array:
    """The index of the first structure with each distinct set of site fractions."""
    fractions = pool.fractions(pool.lattice.active_sublattices)
    return np.unique(hash_rows(fractions).round(FRACTION_DECIMALS), return_index=True)[1]


def composition_grid(pool: StructurePool) -> Array:
    """Rows of site fractions, for the species of each active sublattice in turn, that structures like these can have.

    That is an even grid, unless the structures show that the fractions are not free. Those of a spinel are fixed,
    and those of an ionic compound are tied by its charges. The rows are then the structures' own compositions.
    """
    sublattices = pool.lattice.active_sublattices
    n_species = [len(sublattice.symbols) for sublattice in sublattices]
    if len(pool):
        own = pool.take(first_of_each_composition(pool)).fractions(sublattices)
        n_varying = np.linalg.matrix_rank(own - own[0], 10.0**-FRACTION_DECIMALS)
        n_free = sum(n_species) - len(sublattices)
        # Any n + 1 structures vary in at most n directions, so only a further one shows a tie.
        if n_varying < n_free and len(pool) > n_varying + 1:
            return np.unique(own, axis=0)
    return _even_grid(n_species)


def _even_grid(n_species: list[int]) -> Array:
    fitting = (n for n in GRID_STEPS if prod(comb(n + size - 1, n) for size in n_species) <= MAX_GRID)
    n_steps = next(fitting, 1)
    simplices = []
    for size in n_species:
        choices = combinations_with_replacement(range(size), n_steps)
        simplices.append([np.bincount(choice, minlength=size) / n_steps for choice in choices])
    return np.array([np.concatenate(parts) for parts in product(*simplices)])
