"""Parent cells as files hold them, with their digits rounded."""

from collections.abc import Sequence

import numpy as np
from ase import Atoms
from ase.spacegroup.symmetrize import refine_symmetry

from ce_design.lattice.lattice import VACUUM_THICKNESS

# In Å: above the error of 4 decimals in scaled positions, far below any real distortion.
SYMMETRY_TOLERANCE = 5e-3


def symmetrize_parent(
    structure: Atoms, chemical_symbols: Sequence[Sequence[str]] | Sequence[str] | None = None
) -> Atoms:
    """Return a parent cell with the symmetry that rounded digits hide, in the same orientation.

    ``chemical_symbols`` are the allowed species, as ``ClusterSpace`` takes them; by default the atoms' own
    symbols tell the sites apart. A slab without a cell across it gets vacuum there.
    """
    parent = structure.copy()
    missing = np.flatnonzero(parent.cell.lengths() == 0)
    if len(missing) == 3 or len(parent) == 0:
        raise ValueError('The parent structure has no cell or no atoms; give a periodic crystal or a slab.')
    for axis in missing:
        parent.center(vacuum=2 * VACUUM_THICKNESS, axis=int(axis))
    parent.pbc, parent.constraints = True, []
    labelled = Atoms(parent.numbers, parent.positions, cell=parent.cell, pbc=True)
    if chemical_symbols is not None:
        if isinstance(chemical_symbols[0], str):
            labelled.numbers[:] = 1
        elif len(chemical_symbols) == len(parent):
            kinds = [' '.join(sorted(symbols)) for symbols in chemical_symbols]
            labelled.numbers = 1 + np.unique(kinds, return_inverse=True)[1]
        else:
            raise ValueError(
                f'There are {len(chemical_symbols)} lists of species for {len(parent)} sites; give one each.'
            )
    refine_symmetry(labelled, symprec=SYMMETRY_TOLERANCE)
    parent.set_cell(labelled.cell)
    parent.positions = labelled.positions
    return parent
