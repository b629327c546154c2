import numpy as np
import pytest
from ase.build import bulk
from icet import ClusterSpace
from systems import YSZ_CHARGES, icet_vectors, paper, ternary, ysz

import ce_design as cd
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.compositions.grid import composition_grid
from ce_design.domains.alloy_table import alloys_to_tabulate


def test_a_fixed_composition_is_the_only_row():
    """As in a spinel, two cations share their sites in the ratio that the anions fix."""
    cs = ClusterSpace(bulk('MgO', 'rocksalt', a=4.2), [3.0], [['Mg', 'Al'], ['O']])
    pool = cd.enumerate_candidates(cs, 3, ranges={'Mg': (1 / 3, 1 / 3)})
    np.testing.assert_allclose(composition_grid(pool), [[1 / 3, 2 / 3]])


def test_tied_sublattices_give_neutral_rows():
    vacancies, _, yttrium, _ = composition_grid(cd.enumerate_candidates(ysz(), 4, charges=YSZ_CHARGES)).T
    np.testing.assert_allclose(yttrium, 4 * vacancies)
    assert len(yttrium) == 4


@pytest.mark.parametrize('part', [slice(0), slice(1), slice(2), slice(None)])
def test_free_fractions_give_the_even_grid(part):
    grid = composition_grid(cd.enumerate_candidates(ternary(), 2)[part])
    expected = [(a, b, 10 - a - b) for a in range(11) for b in range(11 - a)]
    assert sorted(map(tuple, np.rint(10 * grid))) == expected


def test_tabulated_alloys_keep_the_rule():
    pool = cd.enumerate_candidates(paper(), 6, min_distance={'Pd': 3.0})
    fractions, vectors = alloys_to_tabulate(get_cluster_tables(paper()), pool)
    np.testing.assert_allclose(fractions[:, 0], [0, 1 / 6, 1 / 5, 1 / 4])
    # Without Pd neighbours, the nearest pair's correlation follows from the fraction alone.
    np.testing.assert_allclose(vectors[:, 2], 1 - 4 * fractions[:, 0], atol=1e-12)
    np.testing.assert_allclose(vectors[0], icet_vectors(paper(), [bulk('Ag', a=4.0)])[0])
