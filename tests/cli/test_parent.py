import ase.io
import numpy as np
import pytest
from systems import adsorbates

import ce_design as cd


@pytest.mark.parametrize('species', ['O,N,X', 'n,o,x', 'N=O,N,X', '3=O,N,X'])
def test_a_parent_from_a_rounded_file(run, species):
    parent = adsorbates().primitive_structure
    parent.positions, parent.cell = parent.positions.round(4), parent.cell.array.round(4)
    ase.io.write('parent.cif', parent[np.argsort(parent.positions[:, 2])])
    run(
        f'select --structure parent.cif --species {species} --cutoffs 5.7 2.9 --max-size 4 '
        '--min-distance O-O=3 -n 5 -o slab.db'
    )
    assert len(cd.Design.read('slab.db').cluster_space) == len(adsorbates())
