"""What generated structures cost, and how much a batch may spend."""

from dataclasses import dataclass

import numpy as np

from ce_design._support.arrays import Array
from ce_design.adapters.structures import MappedStructures
from ce_design.candidates.costs import Cost, cubic_cost, evaluate_costs
from ce_design.lattice.pool import StructurePool

# Keeps the cube root of a whole cube from rounding to just below its number of atoms.
ROOT_ROUNDING = 1e-9


@dataclass(frozen=True)
class Budget:
    """A limit on the summed cost of a batch, which may be infinite."""

    total: float
    function: Cost

    @classmethod
    def create(cls, budget: float | None, cost: Cost) -> Budget:
        """Check a user's cost."""
        if cost is not None and not callable(cost):
            raise TypeError(
                f'`cost` is a {type(cost).__name__}; generate makes new structures, so give a function of Atoms.'
            )
        return cls(np.inf if budget is None else float(budget), cost)

    def cost(self, pool: StructurePool) -> Array:
        """The cost of each structure."""
        return evaluate_costs(self.function, MappedStructures(pool))

    def max_atoms(self, room: float) -> float:
        """The most atoms that ``room`` pays for. It is known only for the default cost."""
        return np.cbrt(room) + ROOT_ROUNDING if self.function in (None, cubic_cost) else np.inf
