import numpy as np
import pytest
from systems import icet_vectors, random_occupation, small_pool, ternary

import ce_design as cd
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.structures import put_on_lattice
from ce_design.lattice.equivalence import structure_keys


def keys(cs, structures):
    return structure_keys(put_on_lattice(get_cluster_tables(cs), structures).pool).tolist()


def test_equivalence_is_symmetry_and_repetition(cs):
    pool = small_pool(cs)
    own = keys(cs, pool)
    assert len(set(own)) == len(pool)
    assert keys(cs, [structure.repeat((2, 3, 1)) for structure in pool]) == own
    # Random occupations of small cells are rotated or shifted copies of enumerated structures.
    rng, vectors = np.random.default_rng(0), icet_vectors(cs, pool)
    for repeats in [(1, 2, 1), (2, 1, 1)] * 10:
        structure = random_occupation(cs, cs.primitive_structure.repeat(repeats), rng)
        np.testing.assert_allclose(
            vectors[own.index(keys(cs, structure)[0])], cs.get_cluster_vector(structure), atol=1e-12
        )


def test_pools_behave_as_sequences():
    pool = cd.enumerate_candidates(ternary(), 3)
    assert pool[-1] == list(pool)[-1]
    assert list(pool[3:9:2]) == list(pool)[3:9:2]
    assert list(pool[[4, 1]] + pool[:1]) == [pool[4], pool[1], pool[0]]
    assert len([pool[0]] + pool) == len(pool) + 1
    with pytest.raises(IndexError):
        pool[len(pool)]
