import numpy as np
import pytest
from ase.build import bulk
from systems import (
    OXYFLUORIDE_CHARGES,
    YSZ_CHARGES,
    adsorbates,
    closest,
    icet_vectors,
    oxyfluoride,
    paper,
    random_occupation,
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
