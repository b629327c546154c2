"""Molecules, valences and spins come back as their species."""

from functools import cache

import numpy as np
import pytest
from ase import Atoms
from ase.build import add_adsorbate, bulk, fcc111
from ase.calculators.singlepoint import SinglePointCalculator
from ase.constraints import FixAtoms, FixedLine
from icet import ClusterSpace, StructureContainer
from systems import random_occupation

import ce_design as cd
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.structures import put_on_lattice
from ce_design.lattice.real_atoms import real_atoms
from ce_design.mapping.structures import map_each

ROCKSALT = bulk('LiO', 'rocksalt', a=4.2)


@cache
def surface(*adsorbates):
    parent = fcc111('Pt', (1, 1, 3), a=3.97, vacuum=8, periodic=True)
    add_adsorbate(parent, 'O', 1.3, 'fcc')
    return cd.build_cluster_space(parent, [5.0], [['Pt']] * 3 + [[*adsorbates, 'X']])


@cache
def oxide(own=False):
    if not own:
        return cd.build_cluster_space(ROCKSALT, [5.2], [['Li+', 'Mn3+', 'Mn4+'], ['O2-']])
    plain = ClusterSpace(ROCKSALT, [5.2], [['Li', 'Mn', 'Tc'], ['O']])
    return cd.describe_cluster_space(plain, {'Li': 'Li+', 'Mn': 'Mn3+', 'Tc': 'Mn4+', 'O': 'O2-'})


def lattice_of(cs):
    return get_cluster_tables(cs).lattice


def arrange(cs, repeat, labels):
    """An ideal structure with these labels on its active sites."""
    lattice = lattice_of(cs)
    ideal = lattice.parent.repeat(repeat)
    active = np.tile(lattice.n_species > 1, len(ideal) // len(lattice))
    ideal.numbers[active] = [lattice.number_of[label] for label in labels.split()]
    return ideal


def neutral_oxide(cs, labels='Li+ Mn3+ Mn4+ Li+ Li+ Li+ Mn3+ Mn4+ Li+ Li+ Mn3+ Li+'):
    assert sum(lattice_of(cs).valences[label] for label in labels.split()) == 24
    return arrange(cs, (2, 2, 3), labels)


def calculated(cs, ideal, moments=None, rattle=0.04):
    """As DFT returns it: no initial moments, and calculated ones by nominal size if a dict of those is given."""
    real = real_atoms(lattice_of(cs), ideal)
    nominal = real.get_initial_magnetic_moments()
    result = Atoms(real.numbers, real.positions, cell=real.cell, pbc=True)
    result.rattle(rattle, seed=1)
    found = None if moments is None else [moments.get(moment, 0.02) for moment in nominal]
    result.calc = SinglePointCalculator(result, energy=-1.0, magmoms=found)
    return result


def outcome(cs, structure, hint=None):
    """The cluster vector that a structure maps to, or why it is refused."""
    mapped = map_each(lattice_of(cs), [structure], [hint])
    return mapped.causes.get(0) or pytest.approx(cs.get_cluster_vector(mapped.pool[0]), abs=1e-12)


@pytest.mark.parametrize(
    'adsorbates', [('CO',), ('CO', 'O', 'C'), ('OH', 'H2O', 'O', 'H'), ('N2', 'NO', 'N'), ('O2', 'O'), ('CH3', 'CH')]
)
@pytest.mark.parametrize('seed', range(3))
def test_molecules_stretched_turned_and_across_the_boundary(adsorbates, seed):
    cs, rng = surface(*adsorbates), np.random.default_rng(seed)
    ideal = random_occupation(cs, cs.primitive_structure.repeat((3, 2, 1)), rng)
    result = calculated(cs, ideal, rattle=0.05)
    result.rotate(rng.uniform(0, 180), rng.normal(size=3), rotate_cell=True)
    result.translate(rng.normal(0, 5, 3))
    result.wrap()
    assert cs.get_cluster_vector(ideal) == outcome(cs, result[rng.permutation(len(result))])


@pytest.mark.parametrize('label', ['CO', 'O2'])
def test_a_molecule_that_lies_down(label):
    cs = surface(label)
    ideal = arrange(cs, (2, 2, 1), f'{label} X X X')
    result = calculated(cs, ideal)
    anchor, top = np.argsort(result.positions[:, 2])[-2:]
    result.positions[top] = result.positions[anchor] + [0.9, 1.0, -0.1]
    assert cs.get_cluster_vector(ideal) == outcome(cs, result[::-1])


@pytest.mark.parametrize(
    ('carbon', 'oxygen', 'cause'),
    [
        ([0, 0, 0], [2.8, 0, -1.15], 'dissociated or reacted: the C at'),
        ([0, 0, 1.15], [0, 0, -1.15], 'displacement=0.28'),
        ([0, 0, 3], [0, 0, 3], 'displacement=0.28'),
    ],
    ids=['dissociated', 'upside down', 'desorbed'],
)
def test_a_molecule_that_is_no_longer_its_species_is_refused(carbon, oxygen, cause):
    cs = surface('CO', 'O')
    ideal = arrange(cs, (2, 2, 1), 'CO X X X')
    result = calculated(cs, ideal)
    result.positions[result.numbers == 6] += carbon
    result.positions[result.numbers == 8] += oxygen
    assert cause in outcome(cs, result, ideal)


def test_molecules_that_react_are_refused():
    cs = surface('CO', 'O')
    result = calculated(cs, arrange(cs, (2, 2, 1), 'CO O X X'))
    lone = np.flatnonzero(result.numbers == 8)[np.argmin(result.positions[result.numbers == 8, 2])]
    result.positions[lone] = result.positions[result.numbers == 6][0] + [1.2, 0, 0]
    assert 'the CO2 at' in outcome(cs, result)


def test_hydrogen_on_the_oxygen_of_a_support_is_no_hydroxyl():
    heights = [(0, 0, 8), (0.5, 0.5, 8), (0.5, 0.5, 10.1), (0, 0, 10.1), (0.5, 0.5, 12.0), (0, 0, 11.1)]
    parent = Atoms('MgOMgOOH', np.multiply(heights, [2.98, 2.98, 1]), cell=[2.98, 2.98, 22], pbc=True)
    cs = cd.build_cluster_space(parent, [4.3], [['Mg'], ['O'], ['Mg'], ['O'], ['OH', 'X'], ['H', 'X']])
    for seed in range(4):
        ideal = random_occupation(cs, cs.primitive_structure.repeat((3, 2, 1)), np.random.default_rng(seed))
        assert cs.get_cluster_vector(ideal) == outcome(cs, calculated(cs, ideal))


def test_isomers_are_told_by_their_bonds():
    formyl = cd.Species('CHO', Atoms('CHO', [(0, 0, 0), (-0.8, 0, 0.75), (0.8, 0, 0.9)]))
    hydroxy = cd.Species('COH', Atoms('COH', [(0, 0, 0), (0, 0, 1.33), (0.9, 0, 1.7)]))
    cs = surface(formyl, hydroxy)
    ideal = arrange(cs, (2, 2, 1), 'CHO COH COH X')
    assert cs.get_cluster_vector(ideal) == outcome(cs, calculated(cs, ideal))


def test_a_users_own_stand_in_for_a_molecule():
    plain = surface('N')
    cs = cd.describe_cluster_space(plain, {'N': 'NO'})
    ideal = arrange(cs, (2, 1, 1), 'NO NO')
    assert cs.get_cluster_vector(ideal) == outcome(cs, ideal)
    assert cs.get_cluster_vector(ideal) == outcome(cs, calculated(cs, ideal, rattle=0))
    ideal.rattle(0.03)
    assert 'dissociated' in outcome(cs, ideal)


@pytest.mark.parametrize('own', [False, True])
@pytest.mark.parametrize('rattle', [0, 0.05])
def test_valences_come_from_the_id_or_the_moments(own, rattle):
    cs = oxide(own)
    ideal = neutral_oxide(cs)
    right = cs.get_cluster_vector(ideal)
    assert right == outcome(cs, ideal)
    assert right == outcome(cs, real_atoms(lattice_of(cs), ideal))
    assert right == outcome(cs, calculated(cs, ideal, None, rattle), ideal)
    assert right == outcome(cs, calculated(cs, ideal, {4: -3.85, 3: 3.2}, rattle))
    assert 'no known id, and it has no magnetic moments' in outcome(cs, calculated(cs, ideal, None, rattle))

    blurred = calculated(cs, ideal, {4: 3.55, 3: 3.45}, rattle)
    assert right == outcome(cs, blurred, ideal)
    assert '(3.45 to 3.55 μB) show no clear arrangement' in outcome(cs, blurred)

    # Clear moments, but all Mn4+ cannot be neutral.
    too_low = calculated(cs, ideal, {4: 3.3, 3: 2.9}, rattle)
    assert right == outcome(cs, too_low, ideal)
    assert 'right charge' in outcome(cs, too_low)


def test_the_id_tells_the_valences_of_a_turned_and_shuffled_result():
    cs, rng = oxide(), np.random.default_rng(0)
    ideal = neutral_oxide(cs)
    result = calculated(cs, ideal)[rng.permutation(24)]
    result.rotate(40, [1, 2, 3], rotate_cell=True)
    assert cs.get_cluster_vector(ideal) == outcome(cs, result, ideal)


def test_an_electron_that_hopped_is_recorded_where_the_moments_show_it():
    cs = oxide()
    start = neutral_oxide(cs)
    end = neutral_oxide(cs, 'Li+ Mn4+ Mn3+ Li+ Li+ Li+ Mn3+ Mn4+ Li+ Li+ Mn3+ Li+')
    assert not np.allclose(cs.get_cluster_vector(start), cs.get_cluster_vector(end))
    assert cs.get_cluster_vector(end) == outcome(cs, calculated(cs, end, {4: 3.9, 3: 3.1}), start)


def test_the_id_does_not_tell_the_valences_after_ions_have_changed_places():
    cs = oxide()
    start = neutral_oxide(cs)
    end = neutral_oxide(cs, 'Mn3+ Li+ Mn4+ Li+ Li+ Li+ Mn3+ Mn4+ Li+ Li+ Mn3+ Li+')
    assert 'no longer the arrangement of its id' in outcome(cs, calculated(cs, end), start)

    start, end = arrange(cs, (4, 1, 1), 'Li+ Li+ Mn3+ Mn3+'), arrange(cs, (4, 1, 1), 'Li+ Mn3+ Li+ Mn3+')
    assert cs.get_cluster_vector(end) == outcome(cs, calculated(cs, end), start)


def test_manganese_that_is_its_own_stand_in_is_never_taken_for_a_real_structure():
    cs = oxide(own=True)
    mixed = neutral_oxide(cs)
    from_a_poscar = calculated(cs, mixed, rattle=0).copy()
    assert 'nothing tells Mn3+, Mn4+ apart' in outcome(cs, from_a_poscar)

    container = StructureContainer(cs)
    container.add_structure(from_a_poscar)
    assert cd.map_to_lattice(cs, container)[0].get_chemical_formula() == 'Li7Mn5O12'
    neutral = arrange(cs, (2, 1, 1), 'Li+ Mn3+')
    assert cs.get_cluster_vector(neutral) == outcome(cs, neutral)


def test_stand_ins_and_real_atoms_do_not_mix():
    cs = oxide()
    structure = neutral_oxide(cs)
    structure.numbers[np.argmax(structure.numbers)] = 25
    assert 'mixes stand-in elements with the real Mn' in outcome(cs, structure)


def test_spins_are_told_by_their_sign():
    cs = cd.build_cluster_space(bulk('Fe', a=2.87), [4.2], ['Fe_up', 'Fe_down', 'Cr'])
    ideal = arrange(cs, (2, 2, 2), 'Fe_up Fe_up Fe_down Cr Fe_up Cr Fe_down Fe_up')
    assert cs.get_cluster_vector(ideal) == outcome(cs, calculated(cs, ideal, {4: 2.2, -4: -1.6}))
    assert 'no clear arrangement' in outcome(cs, calculated(cs, ideal, {4: 2.2, -4: -0.05}))


def test_a_site_that_takes_one_valence_tells_it():
    parent = Atoms('Fe2', scaled_positions=[(0, 0, 0), (0.5, 0.5, 0.5)], cell=[3, 3, 3], pbc=True)
    cs = cd.build_cluster_space(parent, [3.1], [['Fe2+', 'Mg'], ['Fe3+', 'Al']])
    ideal = random_occupation(cs, parent.repeat(2), np.random.default_rng(0))
    assert cs.get_cluster_vector(ideal) == outcome(cs, calculated(cs, ideal))


def test_a_candidates_settings_follow_its_atoms_and_a_results_do_not():
    cs = surface('CO')
    candidate = calculated(cs, arrange(cs, (2, 2, 1), 'CO X CO X')).copy()
    heights = candidate.positions[:, 2].copy()
    candidate.set_tags(np.rint(heights - heights.min()))
    candidate.set_initial_magnetic_moments(candidate.numbers == 78)
    carbons = np.flatnonzero(candidate.numbers == 6)
    candidate.constraints = [FixAtoms(np.argsort(heights)[:4]), FixedLine(carbons, [0, 0, 1])]
    tables = get_cluster_tables(cs)

    exported = real_atoms(tables.lattice, put_on_lattice(tables, [candidate]).structure(0))
    fixed, line = sorted(exported.constraints, key=lambda constraint: not isinstance(constraint, FixAtoms))
    assert sorted(fixed.index) == sorted(np.argsort(exported.positions[:, 2])[:4])
    assert exported.numbers[line.index].tolist() == [6, 6]
    assert exported.get_initial_magnetic_moments().tolist() == (exported.numbers == 78).tolist()
    assert sorted(exported.get_tags()[exported.numbers == 78]) == sorted(candidate.get_tags()[candidate.numbers == 78])

    candidate.calc = SinglePointCalculator(candidate, energy=0.0)
    assert not put_on_lattice(tables, [candidate]).structure(0).constraints


def test_a_pool_for_other_molecules_is_refused():
    with pytest.raises(ValueError, match='made for the species CO, Pt, X'):
        cd.get_cluster_vectors(surface('NO'), cd.enumerate_candidates(surface('CO'), 2))
