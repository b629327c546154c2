import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111
from ase.cluster import Icosahedron
from ase.spacegroup import crystal
from ase.spacegroup.symmetrize import check_symmetry
from icet import ClusterSpace
from icet.tools import enumerate_structures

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


def layered():
    return crystal('Na', [(0, 0, 0)], spacegroup=166, cellpar=[3.0, 3.0, 17.4, 90, 90, 120], primitive_cell=True)


def periodicity(cs):
    return cd.summarize_parent(cs).periodicity


def test_a_relaxed_parent_gets_the_symmetry_that_it_nearly_has():
    ideal = fcc111('Pt', (1, 1, 4), a=3.97, vacuum=8)
    relaxed = ideal.copy()
    relaxed.rattle(0.006, seed=2)
    exact, near = (cd.build_cluster_space(parent, [5.0], ['Pt', 'Au']) for parent in (ideal, relaxed))
    strict = cd.build_cluster_space(relaxed, [5.0], ['Pt', 'Au'], symmetry_tolerance=1e-4)
    assert len(exact) == len(near) < len(strict)
    assert 'P-3m1 (164), after moves of up to 0.0' in str(cd.summarize_parent(near))
    assert 'moves' not in str(cd.summarize_parent(exact))


def test_the_symmetry_that_is_found_is_made_exact():
    rng = np.random.default_rng(0)
    for _ in range(60):
        rough = bulk('ZnO', 'wurtzite', a=3.25)
        rough.set_cell(rough.cell @ (np.eye(3) + rng.normal(0, 4e-4, (3, 3))), scale_atoms=True)
        rough.positions += rng.normal(0, 0.008, (4, 3))
        rough.rotate(rng.uniform(0, 90), rng.normal(size=3), rotate_cell=True)
        exact = check_symmetry(cd.symmetrize_parent(rough), 1e-5)
        assert len(exact.rotations) >= len(check_symmetry(rough, 0.05).rotations)


def test_a_polar_displacement_is_kept():
    sites = [[0, 0, 0], [0.5, 0.5, 0.517], [0.5, 0.5, -0.027], [0.5, 0, 0.488], [0, 0.5, 0.488]]
    parent = Atoms('BaTiO3', scaled_positions=sites, cell=[3.992, 3.992, 4.036], pbc=True)
    cs = cd.build_cluster_space(parent, [4.1], [['Ba', 'Sr'], ['Ti'], ['O'], ['O'], ['O']])
    assert cs.space_group == 'P4mm (99)'


def twice(shift):
    parent = bulk('MgO', 'rocksalt', a=4.2)
    return parent + Atoms('O', [parent.positions[1] + parent.cell[0] + [shift, 0, 0]])


@pytest.mark.parametrize(
    ('parent', 'cause'),
    [
        (Atoms(cell=[3, 3, 3]), 'no atoms'),
        (twice(0), 'list each site once'),
        (twice(0.4), 'always occupied'),
        (Atoms('Mg', cell=[[3, 0, 0], [0, 3, 0], [3, 3, 0]], pbc=True), 'no volume'),
        (Atoms('Mg', [[np.nan, 0, 0]], cell=[3, 3, 3], pbc=True), 'NaN'),
    ],
)
def test_unsound_parents_are_refused(parent, cause):
    with pytest.raises(ValueError, match=cause):
        cd.build_cluster_space(parent, [4.0], ['Mg', 'Ni'])


def test_a_crystal_whose_clusters_cross_its_gap_is_no_slab():
    parent = layered()
    crossing = ClusterSpace(parent, [7.0], ['Na', 'K'])
    assert len(cd.enumerate_candidates(crossing, 4)) == len(
        list(enumerate_structures(parent, range(1, 5), ['Na', 'K']))
    )
    assert periodicity(crossing) == 'bulk' and periodicity(ClusterSpace(parent, [5.5], ['Na', 'K'])) == 'slab'
    assert periodicity(cd.propose_cluster_space(parent, ['Na', 'K'], max_parameters=20)) == 'bulk'


def test_a_stated_periodicity_overrules_the_cutoffs():
    assert periodicity(cd.build_cluster_space(layered(), [5.5], ['Na', 'K'], periodicity='bulk')) == 'bulk'
    thin = fcc111('Au', (1, 1, 2), a=4.0, vacuum=3)
    assert periodicity(cd.build_cluster_space(thin, [7.0], ['Au', 'Pd'])) == 'slab'
    thin.pbc = True
    own = ClusterSpace(thin, [7.0], ['Au', 'Pd'])
    assert periodicity(own) == 'bulk' and periodicity(cd.describe_cluster_space(own, periodicity='slab')) == 'slab'
    with pytest.raises(ValueError, match='needs vacuum along 3'):
        cd.describe_cluster_space(own, periodicity='particle')
    with pytest.raises(ValueError, match='one of bulk, slab'):
        cd.describe_cluster_space(own, periodicity='surface')


def test_a_particle_without_a_cell_gets_vacuum():
    cs = cd.build_cluster_space(Icosahedron('Au', 2), [3.2], ['Au', 'Pd'])
    assert periodicity(cs) == 'particle'
