"""Minimum distances, against ASE's neighbour lists."""

from collections import defaultdict
from functools import cache

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from ase.neighborlist import neighbor_list
from hypothesis import given
from hypothesis import strategies as st
from icet import ClusterSpace
from systems import SYSTEMS, YSZ_CHARGES, adsorbates, closest, paper, small_pool, ternary, ysz

import ce_design as cd
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.structures import put_on_lattice
from ce_design.candidates.distances import DistanceFilter
from ce_design.candidates.implied_distances import attach_rule, find_training_rule, infer_min_distance, refuse_forbidden
from ce_design.domains.defaults import WEAK_EVIDENCE
from ce_design.lattice.equivalence import structure_ids


@cache
def steel():
    parent = bulk('Fe', a=2.84) + Atoms('C3', 1.42 * np.eye(3))
    parent.wrap()
    return ClusterSpace(parent, [3.0], [['Fe']] + [['C', 'X']] * 3)


def as_users_list(cs, structures):
    return put_on_lattice(get_cluster_tables(cs), list(structures)).pool


@cache
def pool_and_shortest_distances(name):
    pool = small_pool(SYSTEMS[name]())
    pool = pool[:: 1 + len(pool) // 50]
    shortest = defaultdict(lambda: np.full(len(pool), np.inf))
    for index, structure in enumerate(pool):
        symbols = structure.get_chemical_symbols()
        for first, second, distance in zip(*neighbor_list('ijd', structure, 4.3)):
            row = shortest[symbols[first], symbols[second]]
            row[index] = min(row[index], distance)
    return pool, shortest


@given(st.sampled_from(['ternary', 'sublattices', 'slab', 'adsorbates', 'ysz']), st.data())
def test_pruning_equals_filtering_afterwards(name, data):
    pool, shortest = pool_and_shortest_distances(name)
    species = st.sampled_from([symbol for symbol in pool.lattice.species if symbol != 'Pt'])
    rule = data.draw(st.dictionaries(st.tuples(species, species), st.sampled_from([2.4, 2.7, 3.1, 4.2]), min_size=1))
    rule = dict(list(rule.items())[:2])
    is_allowed = np.all([shortest[pair] > distance for pair, distance in rule.items()], axis=0)
    ids = structure_ids(pool)
    try:
        found = structure_ids(
            cd.enumerate_candidates(SYSTEMS[name](), pool.n_sites.max() // len(pool.lattice), min_distance=rule)
        )
    except ValueError as error:
        assert 'No structure' in str(error)
        found = []
    assert np.isin(ids, found).tolist() == is_allowed.tolist()
    assert (DistanceFilter(pool.lattice, rule).count_clashes(pool) == 0).tolist() == is_allowed.tolist()


def test_the_estimate_knows_of_the_rule():
    rule = {'C': 2.5}
    assert len(cd.enumerate_candidates(steel(), 7, min_distance=rule)) == 103
    pool = cd.enumerate_candidates(steel(), 11, min_distance=rule)
    assert all(closest(structure, 'C', 'C') > 2.5 for structure in pool[::300])
    with pytest.raises(ValueError, match='above the limit'):
        cd.enumerate_candidates(steel(), 11, min_distance=rule, max_candidates=len(pool) // 10)
    assert len(cd.enumerate_candidates(steel(), 11, min_distance=rule, max_candidates=2 * len(pool))) == len(pool)
    with pytest.raises(ValueError, match='above the limit'):
        cd.enumerate_candidates(steel(), 60, min_distance=rule)


def test_fixed_sites_count():
    assert len(cd.enumerate_candidates(steel(), 3, min_distance={('C', 'Fe'): 1.5})) == 1
    with pytest.raises(ValueError, match='cannot change lie 2.460 Å apart'):
        cd.enumerate_candidates(steel(), 3, min_distance={'Fe': 2.5})


@pytest.mark.parametrize(
    ('system', 'size', 'options'),
    [
        (steel, 8, {'min_distance': {'C': 2.5}}),
        (adsorbates, 8, {'min_distance': {'O': 3.0, ('N', 'O'): 3.0}}),
        (ternary, 6, {'min_distance': {'Pd': 3.0}}),
        (ysz, 6, {'min_distance': {'X': 3.0}, 'charges': YSZ_CHARGES}),
    ],
)
def test_a_list_shows_its_rule(system, size, options):
    pool = cd.enumerate_candidates(system(), size, **options)
    assert infer_min_distance(pool[:3] + pool[5:6]) == options['min_distance']
    inferred = infer_min_distance(as_users_list(system(), pool), WEAK_EVIDENCE)
    again = cd.enumerate_candidates(system(), size, **options | {'min_distance': inferred})
    assert structure_ids(again) == structure_ids(pool)


def test_ordinary_lists_show_no_rule(cs):
    pool = small_pool(cs)
    assert infer_min_distance(as_users_list(cs, pool)) == {}
    for seed in range(5):
        assert (
            infer_min_distance(as_users_list(cs, pool[np.random.default_rng(seed).permutation(len(pool))[:12]])) == {}
        )


def test_cells_with_one_vacancy_each_show_no_rule():
    pool = cd.enumerate_candidates(ysz(), 3, charges=YSZ_CHARGES)
    assert max(structure.symbols.count('X') for structure in pool) == 1
    assert infer_min_distance(as_users_list(ysz(), pool + pool + pool)) == {}


def test_a_few_structures_carry_their_rule():
    tables = get_cluster_tables(adsorbates())
    everything = cd.enumerate_candidates(adsorbates(), 3)
    is_allowed = np.array([closest(structure, 'O', 'O') > 3 for structure in everything])
    training = list(everything[is_allowed][:5])
    assert find_training_rule(put_on_lattice(tables, training)) is None
    attach_rule(training, {'O': 3})
    rule = find_training_rule(put_on_lattice(tables, training))
    assert rule == {('O', 'O'): 3.0}
    refuse_forbidden(everything[is_allowed], rule)
    with pytest.raises(ValueError, match=f'keep O–O ≥ 3 Å.* {np.sum(~is_allowed)} of the given'):
        refuse_forbidden(everything, rule)
    assert find_training_rule(put_on_lattice(tables, training), {}) == {}
    assert find_training_rule(put_on_lattice(tables, training + everything)) is None


def test_one_structure_among_many_refutes_a_rule():
    allowed = cd.enumerate_candidates(paper(), 20, min_distance={'Pd': 3.0})
    pure = cd.enumerate_candidates(paper(), 1, ranges={'Pd': (1, 1)})
    assert len(allowed) > 600
    assert infer_min_distance(allowed[:1] + pure + allowed[1:]) == {}


def test_no_structure_without_atoms_is_sampled():
    cs = ClusterSpace(bulk('Li', a=3.5), [3.1], ['Li', 'X'])
    n_with_atoms = len(cd.enumerate_candidates(cs, 3)) - 1
    assert cd.sample_candidates(cs, n_with_atoms, [1, 2, 3], random_seed=0).n_atoms.min() == 1
    with pytest.raises(ValueError, match=f'only {n_with_atoms} distinct'):
        cd.sample_candidates(cs, n_with_atoms + 1, [1, 2, 3], random_seed=0)
    design = cd.TrainingSetDesigner(cs).generate(4, 4, effort=0.1, random_seed=0)
    assert all('Li' in structure.symbols for structure in design.structures)
    with pytest.raises(ValueError, match='at least one atom'):
        cd.sample_candidates(cs, 1, 4, ranges={'Li': (0, 0)})


def test_no_structure_without_atoms_is_picked():
    cs = ClusterSpace(bulk('Li', a=3.5), [3.1], ['Li', 'X'])
    pool = cd.enumerate_candidates(cs, 3)
    design = cd.TrainingSetDesigner(cs, list(pool)).select(len(pool) - 1, random_seed=0)
    assert all('Li' in structure.symbols for structure in design.structures)
