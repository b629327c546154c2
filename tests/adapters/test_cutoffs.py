import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111
from ase.cluster import Octahedron
from icet import ClusterSpace

from ce_design.adapters.cluster_spaces import has_proposed_cutoffs, with_cutoffs
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.cutoffs import orbit_diameters, propose_cluster_space, widen

QUINARY = ['Ag', 'Au', 'Cu', 'Pd', 'Pt']


def rattled(repeats):
    parent = bulk('Cu', cubic=True).repeat(repeats)
    parent.rattle(0.02, seed=1)
    return parent


def diameters(cs):
    positions = [np.array(orbit.representative_cluster.positions) for orbit in cs.orbit_list.orbits]
    return np.array([np.linalg.norm(own[:, None] - own, axis=2).max() for own in positions])


@pytest.mark.parametrize('limit', [5, 30, 150, None])
def test_a_quinary_uses_its_limit_and_stays_within_it(limit):
    cs = propose_cluster_space(bulk('Pd', a=3.9), QUINARY, max_parameters=limit)
    assert (limit or 600) / 3 < len(cs) <= (limit or 600)


def test_every_lattice_gets_a_wider_space_on_the_same_sites(cs):
    wide = widen(cs, 200)
    assert len(cs) < len(wide) <= 200
    assert get_cluster_tables(wide).lattice.fingerprint == get_cluster_tables(cs).lattice.fingerprint


@pytest.mark.parametrize('vacuum', [4.2, 5.5])
def test_no_cluster_crosses_a_vacuum(vacuum):
    particle = Octahedron('Au', 3, 1, latticeconstant=4.0)
    particle.center(vacuum=vacuum)
    particle.pbc = True
    for parent, thicken in ((fcc111('Au', (1, 1, 3), a=4.0, vacuum=vacuum, periodic=True), 2), (particle, (0, 1, 2))):
        cs = propose_cluster_space(parent, ['Au', 'Pd'])
        parent.center(vacuum=20, axis=thicken)
        isolated = ClusterSpace(parent, cs.cutoffs, ['Au', 'Pd'])
        np.testing.assert_allclose(np.sort(diameters(cs)), np.sort(diameters(isolated)), atol=1e-6)
        assert cs.cutoffs[0] > 5


def test_a_parent_without_symmetry_keeps_all_its_bonds():
    cs = propose_cluster_space(rattled(3), ['Cu', 'Au'])
    assert cs.number_of_orbits_by_order == {0: 1, 1: 108, 2: 6 * 108}
    with pytest.raises(ValueError, match='singlets of this parent alone need 33 parameters'):
        propose_cluster_space(rattled(2), ['Cu', 'Au'], max_parameters=20)


def test_a_lone_site_has_only_its_singlet():
    dimer = Atoms('AuPt', [[0, 0, 0], [0, 0, 2.5]], cell=[12, 12, 14], pbc=True)
    assert len(propose_cluster_space(dimer, [['Au', 'Pd'], ['Pt']])) == 2


def test_the_diameter_of_an_orbit_is_the_shortest_cutoff_that_holds_it():
    cs = ClusterSpace(bulk('Ti', 'hcp', a=3.0, c=4.7), [6.5], ['Ti', 'Zr'])
    for n_pairs, cutoff in enumerate(np.sort(orbit_diameters(get_cluster_tables(cs)))[1:], 1):
        assert len(with_cutoffs(cs, [cutoff + 0.001])) == 2 + n_pairs
        assert len(with_cutoffs(cs, [cutoff - 0.001])) == 1 + n_pairs


def test_labels_and_the_proposal_are_remembered():
    cs = propose_cluster_space(bulk('LiO', 'rocksalt', a=4.2), [['Li+', 'Mn3+', 'Mn4+'], ['O2-']], max_parameters=60)
    assert get_cluster_tables(cs).lattice.species == ['Li+', 'Mn3+', 'Mn4+', 'O2-']
    assert has_proposed_cutoffs(cs.copy())
    assert not has_proposed_cutoffs(with_cutoffs(cs, [4.0]))


@pytest.mark.parametrize('limit', [120, 200, 333])
def test_the_limit_holds_where_distances_lie_close(limit):
    assert len(propose_cluster_space(rattled(3), ['Cu', 'Au'], max_parameters=limit)) <= limit
