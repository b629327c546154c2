import numpy as np
import pytest
from ase.build import fcc111
from icet import ClusterSpace
from systems import paper, slab

import ce_design as cd


def test_decay_prior():
    rows = paper().as_list
    widths = [
        5 * np.sqrt(r['multiplicity'] / 6) * 0.5 ** (r['order'] - 2) * max(r['radius'] / 2**0.5, 1) ** -2
        for r in rows[2:]
    ]
    diagonal = cd.DecayPrior(5, order_decay=0.5, radial_decay=2).get_matrix(paper()).diagonal()
    np.testing.assert_allclose(diagonal[2:], np.array(widths) ** -2)
    assert diagonal[:2].max() < 1e-6


def test_coupled_prior_penalises_differences_of_ecis():
    parameters, rows = np.random.default_rng(0).normal(size=len(slab())), slab().as_list
    ecis = {row['orbit_index']: value / row['multiplicity'] for row, value in zip(rows, parameters)}
    penalty = parameters @ cd.CoupledPrior([[0, 1], [2, 3, 4]], 0.5, base=None).get_matrix(slab()) @ parameters
    assert penalty == pytest.approx(sum((ecis[a] - ecis[b]) ** 2 for a, b in [(0, 1), (2, 3), (2, 4), (3, 4)]) / 0.25)
    with pytest.raises(ValueError, match='differ in order'):
        cd.CoupledPrior([[0, 3]]).get_matrix(slab())
    with pytest.raises(ValueError, match='has only orbits'):
        cd.CoupledPrior([[0, 99]]).get_matrix(slab())


def test_coupled_prior_ties_the_inner_layers_by_default():
    cs = ClusterSpace(fcc111('Au', (1, 1, 8), a=4.0, vacuum=8, periodic=True), [3.0], ['Au', 'Pd'])
    tied = cd.CoupledPrior(base=None).get_matrix(cs).diagonal() > 0
    heights = cs.primitive_structure.positions[:, 2]
    for orbit, is_tied in zip(cs.orbit_list.orbits, tied[1:]):
        own = np.array(orbit.representative_cluster.positions)[:, 2]
        assert is_tied == (own.min() > heights.min() + 0.1 and own.max() < heights.max() - 0.1)


def test_groups_may_come_from_an_iterator():
    assert cd.CoupledPrior(zip([0, 2], [1, 3])) == cd.CoupledPrior([[0, 1], [2, 3]])
