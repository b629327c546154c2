"""What a structure costs to calculate."""

from collections.abc import Callable

import numpy as np
from ase import Atoms
from numpy.typing import ArrayLike

from ce_design._support.arrays import Array
from ce_design._support.checks import check_amounts
from ce_design.adapters.structures import MappedStructures

type Cost = Callable[[Atoms], float] | ArrayLike | None


def cubic_cost(structure: Atoms) -> float:
    """The default cost: the number of real atoms, cubed, as DFT scales. Vacancies are free.

    Parameters
    ----------
    structure
        A structure, with any vacancies as X. Where the designer uses this cost, a molecule on a site counts
        with all its atoms.

    Returns
    -------
    float
        The cost, in atoms cubed.

    Examples
    --------
    >>> from ase import Atoms
    >>> import ce_design as cd
    >>> cd.cubic_cost(Atoms('Ag2X'))
    8.0
    """
    return float(np.count_nonzero(structure.numbers)) ** 3


def evaluate_costs(cost: Cost, structures: MappedStructures) -> Array:
    """One cost per structure, from a function of Atoms or from numbers."""
    if cost is None or cost is cubic_cost:
        return structures.pool.n_atoms.astype(float) ** 3
    if callable(cost):
        cost = [cost(structures.structure(index)) for index in range(len(structures))]
    return check_amounts(cost, len(structures), 'cost')
