import joblib
import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk, fcc111
from ase.neighborlist import neighbor_list
from icet import ClusterSpace
from icet.tools import enumerate_structures
from systems import (
    OXYFLUORIDE_CHARGES,
    YSZ_CHARGES,
    adsorbates,
    icet_vectors,
    oxyfluoride,
    paper,
    random_occupation,
    slab,
    sublattices,
    ternary,
    total_charge,
    ysz,
)

import ce_design as cd
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.candidates.compact_cells import read_supercell
from ce_design.candidates.distances import DistanceFilter
from ce_design.candidates.walk_kernel import Score
from ce_design.candidates.walker import Walker
from ce_design.compositions.cell_compositions import CellCompositions
from ce_design.compositions.moves import composition_moves
from ce_design.compositions.region import describe_region
from ce_design.lattice.equivalence import structure_ids


def sorted_vectors(cs, structures):
    return sorted(map(tuple, icet_vectors(cs, structures).round(8) + 0.0))


def closest(structure, first, second):
    i, j, distances = neighbor_list('ijd', structure, 7.0)
    symbols = np.array(structure.get_chemical_symbols())
    return distances[(symbols[i] == first) & (symbols[j] == second)].min(initial=7.0)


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
    with pytest.raises(ValueError, match='0.04 ≤ Pd on A ≤ 0.05. The smallest cell that fits has 20 primitive'):
        cd.enumerate_candidates(paper(), 8, ranges={'Pd': (0.04, 0.05)})
    with pytest.raises(ValueError, match='only 4 distinct'):
        cd.sample_candidates(paper(), 5, [1, 2])


def test_random_candidates(cs):
    pool = cd.sample_candidates(cs, 200, range(6, 11), random_seed=0)
    assert len(set(structure_ids(pool))) == 200
    assert {len(s) // len(cs.primitive_structure) for s in pool} == set(range(6, 11))
    assert list(pool) == list(cd.sample_candidates(cs, 200, range(6, 11), random_seed=0))


def test_local_updates_equal_icet_in_cells_that_wrap(cs):
    tables, rng = get_cluster_tables(cs), np.random.default_rng(0)
    region, size = describe_region(tables.lattice), len(cs)
    indifferent = Score(np.zeros((3, size, size)), 0.0, 1.0, np.zeros(size), np.zeros(0))
    for repeats in [(1, 1, 1), (2, 1, 1), (3, 2, 1), (4, 4, 1)]:
        hnf = read_supercell(tables.lattice, cs.primitive_structure.repeat(repeats))
        compositions = CellCompositions(region, int(np.prod(repeats)))
        walker = Walker(hnf, compositions, composition_moves(region), DistanceFilter(tables.lattice, None))
        occupation = walker.draw(1, rng)[0]
        vector, seen = cs.get_cluster_vector(walker.as_pool(occupation)[0]), set()
        for _ in range(8):
            walker.anneal(tables.local_counter, indifferent, occupation, vector, np.ones(25), rng)
            seen.add(occupation.tobytes())
            np.testing.assert_allclose(vector, cs.get_cluster_vector(walker.as_pool(occupation)[0]), rtol=0, atol=1e-12)
        assert len(seen) > 1


def test_generate_beats_random_occupations(cs):
    cell, rng = (
        cs.primitive_structure.repeat((4, 4, 1) if len(cs.primitive_structure) > 1 else 3),
        np.random.default_rng(0),
    )
    base = [random_occupation(cs, cell, rng) for _ in range(2)]
    designer = cd.TrainingSetDesigner(cs, base_structures=base)
    design = designer.generate(len(cs), [cell], effort=0.2, random_seed=0)
    assert design.lower_bound is None and design.efficiency is None
    assert {len(s) for s in design.structures} == {len(cell)} and len(set(design.ids)) == len(cs)
    assert design.tau == pytest.approx(designer.score(design.structures))
    assert design.tau < 0.5 * designer.score(cd.sample_candidates(cs, len(cs), cell, random_seed=0))
    assert designer.generate(len(cs), [cell], effort=0.2, random_seed=0).ids == design.ids


def test_generate_finds_the_optimum_of_a_small_cell():
    cell = paper().primitive_structure.repeat(2)
    pool = cd.sample_candidates(paper(), 16, cell, random_seed=0)
    designer = cd.TrainingSetDesigner(paper(), pool, base_structures=[bulk('Ag', a=4.0)])
    design = designer.generate(6, cell, hedge=False, random_seed=0)
    assert design.tau == pytest.approx(designer.select(6, hedge=False).tau, rel=0.02)
    assert all('Pd' in s.symbols for s in design.structures)


@pytest.mark.parametrize(
    ('system', 'charges', 'ranges'),
    [(ysz, YSZ_CHARGES, {'Y': (0.1, 0.6)}), (oxyfluoride, OXYFLUORIDE_CHARGES, {'F': (0.1, 0.6)})],
)
def test_generate_keeps_neutrality_and_ranges(system, charges, ranges):
    design = cd.TrainingSetDesigner(system()).generate(
        15, 16, charges=charges, ranges=ranges, effort=0.3, random_seed=0
    )
    counts = {s.symbols.count(*ranges) for s in design.structures}
    assert all(total_charge(s, charges) == 0 for s in design.structures)
    assert 2 <= min(counts) <= 4 and 7 <= max(counts) <= 9
    assert 'neutrality' in design.domain.description


def test_moves_for_zirconia_exchange_two_cations_with_one_vacancy():
    moves = composition_moves(describe_region(get_cluster_tables(ysz()).lattice, charges=YSZ_CHARGES))
    assert np.sum(moves[..., 0] >= 0, axis=1).tolist() == [3, 3]


def test_generate_keeps_adsorbates_apart():
    apart = {'O': 3.0, 'N': 3.0, ('N', 'O'): 3.0}
    design = cd.TrainingSetDesigner(adsorbates()).generate(10, [12, 16], min_distance=apart, effort=0.3, random_seed=0)
    assert min(closest(s, a, b) for s in design.structures for a, b in ('OO', 'NN', 'NO')) > 3
    assert max(np.count_nonzero(np.isin(s.numbers, [7, 8])) for s in design.structures) >= 4


def test_generate_spends_a_budget_on_cells():
    designer = cd.TrainingSetDesigner(ternary())
    design = designer.generate(20, [4, 12, 27], budget=20_000, hedge=False, random_seed=0)
    assert design.cost <= 20_000 and {len(s) for s in design.structures} == {4, 12}
    unlimited, smallest = (designer.generate(20, sizes, hedge=False, random_seed=0) for sizes in ([4, 12, 27], 4))
    assert design.tau < min(1.12 * unlimited.tau, smallest.tau)
    assert designer.generate(10, [4, 12], budget=70, cost=len, random_seed=0).cost <= 70
    with pytest.raises(ValueError, match='cheapest 20 structures found cost 34560'):
        designer.generate(20, 12, budget=1000)


def test_generated_cells_can_be_reduced():
    designer = cd.TrainingSetDesigner(paper())
    whole, reduced = (designer.generate(12, 16, reduce_cells=option, random_seed=0) for option in (False, True))
    np.testing.assert_allclose(icet_vectors(paper(), reduced), icet_vectors(paper(), whole), atol=1e-12)
    assert reduced.ids == whole.ids and reduced.cost < whole.cost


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
