from itertools import product

import numpy as np
import pytest
from ase.build import bulk
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import comb
from systems import OXYFLUORIDE_CHARGES, oxyfluoride, sublattices

import ce_design as cd
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.compositions.cell_compositions import CellCompositions
from ce_design.compositions.region import describe_region
from ce_design.domains.defaults import domain_of_lattice

VALENCES = {'Li+': 1, 'Mn3+': 3, 'Mn4+': 4, 'O2-': -2, 'F-': -1}


def rocksalt(cations=('Li+', 'Mn3+', 'Mn4+'), anions=('O2-', 'F-')):
    return cd.build_cluster_space(bulk('LiO', 'rocksalt', a=4.2), [3.0], [cations, anions])


def labels(cs, structure):
    lattice = get_cluster_tables(cs).lattice
    return [lattice.species_of[number].label for number in structure.numbers]


def test_valences_give_the_charges():
    cs = rocksalt()
    everything = cd.enumerate_candidates(cs, 3, charges={})
    neutral = [s for s in everything if sum(VALENCES[label] for label in labels(cs, s)) == 0]
    assert 3 < len(neutral) < len(everything)
    assert list(cd.enumerate_candidates(cs, 3)) == neutral
    fractions = cd.UniformCompositionDomain(cs).sample_compositions(5, random_seed=0)
    np.testing.assert_allclose(fractions @ [VALENCES[name[2:]] for name in fractions], 0, atol=1e-12)


def test_labels_in_every_filter():
    cs = rocksalt()
    expected = [s for s in cd.enumerate_candidates(cs, 4) if 'Mn4+' not in labels(cs, s)]
    assert list(cd.enumerate_candidates(cs, 4, ranges={'Mn4+': (0, 0)})) == expected
    assert list(cd.enumerate_candidates(cs, 4, min_distance={'Mn4+': 13})) == expected
    charged = {'Li+': 0.5, 'Mn4+': 0.5, 'O2-': 1}
    assert cd.FixedCompositionDomain(cs, charged).sample_compositions(1).filter(like='Mn4+').to_numpy() == 0.5
    with pytest.raises(ValueError, match="names 'Mn'"):
        cd.enumerate_candidates(cs, 2, charges={'Mn': 2})


def test_given_charges_complete_the_valences():
    partly = rocksalt(('Li', 'Mn3+'), ('O',))
    assert len(cd.enumerate_candidates(partly, 2)) == 4
    assert len(cd.enumerate_candidates(partly, 2, charges={'Li': 1, 'O': -2})) == 2
    cations = cd.build_cluster_space(bulk('Li', 'fcc', a=4.2), [3.0], ['Mn3+', 'Mn4+'])
    assert len(cd.enumerate_candidates(cations, 2)) == 4


def test_a_description_states_each_constraint_once():
    ranges = {'B': dict.fromkeys(['Mn', 'Re', 'X'], (0, 0)), 'C': {'Mn': (0, 0)}, 'F': (0, 0.5)}
    assert domain_of_lattice(oxyfluoride(), ranges, OXYFLUORIDE_CHARGES).description == (
        '50% random alloys + 50% ordered structures of up to 8 cells, '
        'with charge neutrality; Mn on B, Re, X on B, Mn on C = 0; F ≤ 0.5'
    )


@given(st.lists(st.integers(-2, 2), min_size=5, max_size=5), st.integers(-4, 4), st.integers(1, 5), st.booleans())
def test_the_compositions_of_a_cell_equal_a_plain_list(factors, quarters, size, is_equality):
    lattice = get_cluster_tables(sublattices()).lattice
    first, second = lattice.active_sublattices
    coefficients = {'A': dict(zip(first.symbols, factors)), 'B': dict(zip(second.symbols, factors[2:]))}
    constraint = {'equalities' if is_equality else 'inequalities': [(coefficients, quarters / 4)]}
    compositions = CellCompositions(describe_region(lattice, **constraint), size)
    counts = np.array([c for c in product(range(size + 1), repeat=5) if sum(c[:2]) == sum(c[2:]) == size])
    excess = 4 * counts @ factors - quarters * size
    counts = counts[excess == 0 if is_equality else excess <= 0]
    assert compositions.is_empty == (len(counts) == 0)
    if len(counts):
        assert compositions.to_array().tolist() == counts.tolist()
        n_orderings = comb(size, counts[:, 0]) * comb(size, counts[:, 2]) * comb(size - counts[:, 2], counts[:, 3])
        assert np.exp(compositions.log_n_occupations) == pytest.approx(n_orderings.sum())
        assert np.sum((compositions.nearest(np.ones(5)) - 1) ** 2) == np.sum((counts - 1) ** 2, axis=1).min()
