import pytest
from ase import Atoms
from ase.build import bulk, fcc111
from icet import ClusterSpace

import ce_design as cd


@pytest.mark.parametrize('decimals', [4, 5])
@pytest.mark.parametrize(
    'parent', [bulk('Ti', 'hcp', a=2.95, c=4.68), fcc111('Ti', (1, 1, 4), a=4.1, vacuum=8, periodic=True)]
)
def test_a_rounded_parent_gets_its_true_symmetry(parent, decimals):
    rounded = Atoms(
        parent.numbers,
        scaled_positions=parent.get_scaled_positions().round(decimals),
        cell=parent.cell.array.round(decimals),
        pbc=True,
    )
    sizes = [
        len(ClusterSpace(cell, [6.0, 4.2], ['Ti', 'Zr'])) for cell in (parent, cd.symmetrize_parent(rounded), rounded)
    ]
    assert sizes[0] == sizes[1] < sizes[2]
