import joblib
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111
from icet import ClusterSpace
from icet.tools import enumerate_structures
from systems import (
    OXYFLUORIDE_CHARGES,
    YSZ_CHARGES,
    adsorbates,
    closest,
    icet_vectors,
    oxyfluoride,
    paper,
    slab,
    sublattices,
    ternary,
    total_charge,
    ysz,
)

import ce_design as cd
from ce_design.lattice.equivalence import structure_ids


def sorted_vectors(cs, structures):
    return sorted(map(tuple, icet_vectors(cs, structures).round(8) + 0.0))


def test_enumeration_equals_icets_when_icet_is_led_past_its_traps(cs):
    parent, kinds = (cs.primitive_structure, sorted({tuple(sorted(symbols)) for symbols in cs.chemical_symbols}))
    parent.numbers = [1 + kinds.index(tuple(sorted(symbols))) for symbols in cs.chemical_symbols]
    parent.pbc = parent.cell.lengths() < 15
    max_size = 2 if len(parent) > 2 else 3 if len(parent) == 2 else 5
    expected = list(enumerate_structures(parent, range(1, max_size + 1), [list(s) for s in cs.chemical_symbols]))
    for structure in expected:
        structure.pbc = True
    assert sorted_vectors(cs, cd.enumerate_candidates(cs, max_size)) == sorted_vectors(cs, expected)


def test_published_counts_and_icets_traps():
    assert len(cd.enumerate_candidates(paper(), 12)) == 10_850
    assert len(cd.enumerate_candidates(sublattices(), 3)) == 192
    assert len(cd.enumerate_candidates(ClusterSpace(bulk('Ag', a=4.0, cubic=True), [3.0], ['Ag', 'Pd']), 8)) == 631


@pytest.mark.parametrize('axes', [[2, 0, 1], [1, 2, 0]])
def test_a_slab_repeats_only_in_its_plane(axes):
    parent = fcc111('Au', (1, 1, 3), a=4.0, vacuum=8, periodic=True)
    parent.positions[:, 2] -= 10
    parent.set_cell(parent.cell[axes])
    pool = cd.enumerate_candidates(ClusterSpace(parent, [3.0], ['Au', 'Pd']), 3)
    assert len(pool) == len(cd.enumerate_candidates(slab(), 3))
    assert all(np.ptp(s.positions[:, 2]) < 5 and np.linalg.det(s.cell) > 0 for s in pool)


@pytest.mark.parametrize(
    ('system', 'max_size', 'options', 'keep'),
    [
        (
            ternary,
            6,
            {'ranges': {'Ag': (0.33333, 0.33333), 'Au': (0, 0.4)}},
            lambda s: 3 * s.symbols.count('Ag') == len(s) >= 2.5 * s.symbols.count('Au'),
        ),
        (ysz, 4, {'charges': YSZ_CHARGES}, lambda s: total_charge(s, YSZ_CHARGES) == 0),
        (oxyfluoride, 2, {'charges': OXYFLUORIDE_CHARGES}, lambda s: total_charge(s, OXYFLUORIDE_CHARGES) == 0),
        (
            adsorbates,
            5,
            {'min_distance': {'O': 3.0, ('N', 'O'): 5.0}},
            lambda s: closest(s, 'O', 'O') > 3 and closest(s, 'N', 'O') > 5,
        ),
    ],
)
def test_filters_equal_filtering_afterwards(system, max_size, options, keep):
    everything = cd.enumerate_candidates(system(), max_size)
    expected = [identifier for identifier, s in zip(structure_ids(everything), everything) if keep(s)]
    assert sorted(structure_ids(cd.enumerate_candidates(system(), max_size, **options))) == sorted(expected)


def test_impossible_requests():
    with pytest.raises(ValueError, match=r'about \d.\de\+\d+ structures.*generate'):
        cd.enumerate_candidates(ternary(), 20)
    with pytest.raises(ValueError, match='structures.*generate'):
        cd.enumerate_candidates(ternary(), 10**9)
    with pytest.raises(ValueError, match='Pd from 0.04 to 0.05. The smallest cell that fits has 20 primitive'):
        cd.enumerate_candidates(paper(), 8, ranges={'Pd': (0.04, 0.05)})
    with pytest.raises(ValueError, match='only 4 distinct'):
        cd.sample_candidates(paper(), 5, [1, 2])


def test_random_candidates(cs):
    pool = cd.sample_candidates(cs, 200, range(6, 11), random_seed=0)
    assert len(set(structure_ids(pool))) == 200
    assert {len(s) // len(cs.primitive_structure) for s in pool} == set(range(6, 11))
    assert list(pool) == list(cd.sample_candidates(cs, 200, range(6, 11), random_seed=0))


def test_proposed_cells_do_not_alias():
    design = cd.TrainingSetDesigner(ternary(), prior=None).generate(len(ternary()) + 3, 32, effort=0.1, random_seed=0)
    assert np.linalg.matrix_rank(icet_vectors(ternary(), design.structures)) == len(ternary())
    with pytest.raises(ValueError, match='least squares needs'):
        cd.TrainingSetDesigner(ternary(), prior=None).generate(5, 32, effort=0.1)
    with pytest.raises(ValueError, match='unmeasured'):
        cd.TrainingSetDesigner(ternary(), prior=None).generate(6, ternary().primitive_structure.repeat((2, 1, 1)))


def test_a_particle_has_one_cell():
    parent = Atoms(
        'Ag3',
        [[0, 0, 0], [2.9, 0, 0], [1.45, 2.9 * 0.75**0.5, 0]],
        cell=[[14, 0, 0], [7, 14 * 0.75**0.5, 0], [0, 0, 14]],
        pbc=True,
    )
    assert len(cd.enumerate_candidates(ClusterSpace(parent, [3.0], ['Ag', 'Pd']), 4)) == 4


def test_dask_gives_the_same_design():
    distributed = pytest.importorskip('dask.distributed')

    def design(n_jobs):
        pool = cd.enumerate_candidates(ternary(), 5, n_jobs=n_jobs)
        return cd.TrainingSetDesigner(ternary(), pool, n_jobs=n_jobs).select(25, random_seed=3)

    options = {'n_workers': 2, 'threads_per_worker': 1, 'host': '127.0.0.1', 'dashboard_address': None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        with joblib.parallel_config(backend='dask'):
            remote = design(-1)
        assert sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values()) >= 3
    assert remote.ids == design(None).ids
