"""Ordinary relaxations map, a change of lattice does not, and a refusal names its measure."""

import dataclasses

import numpy as np
import pytest
from ase import Atoms
from ase.build import bulk
from icet import ClusterSpace
from systems import adsorbates, oxyfluoride, paper, random_occupation, ternary

import ce_design as cd
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.mapping.structures import map_each


def cause(cs, structure, **limits):
    with pytest.raises(cd.MappingError) as refusal:
        cd.map_to_lattice(cs, structure, limits=cd.MappingLimits(**limits))
    return refusal.value.causes[0]


def assert_maps(cs, structure, ideal, **limits):
    (mapped,) = cd.map_to_lattice(cs, structure, limits=cd.MappingLimits(**limits))
    np.testing.assert_allclose(cs.get_cluster_vector(mapped), cs.get_cluster_vector(ideal), atol=1e-12)


def step(structure, atoms, length, rng):
    directions = rng.normal(size=(len(structure), 3))
    structure.positions[atoms] += (length * directions / np.linalg.norm(directions, axis=1)[:, None])[atoms]


@pytest.mark.parametrize('oxygen_shift', [0.4, 0.65])
def test_octahedral_tilts_with_a_vacancy(oxygen_shift):
    sites = [(0.5, 0.5, 0.5), (0, 0, 0), (0.5, 0, 0), (0, 0.5, 0), (0, 0, 0.5)]
    parent = Atoms('CaTiO3', scaled_positions=sites, cell=[3.82] * 3, pbc=True)
    cs = ClusterSpace(parent, [4.0], [['Ca', 'Sr'], ['Ti']] + [['O', 'X']] * 3)
    ideal = parent.repeat(2)
    ideal.symbols[[0, 5, 7]] = ['Sr', 'Sr', 'X']
    tilted = ideal.copy()
    for atom in np.flatnonzero(ideal.numbers == 8):
        titanium = ideal.positions[atom // 5 * 5 + 1]
        sense = (-1) ** round(titanium.sum() / 3.82)
        direction = np.cross([1, 1, 1], ideal.positions[atom] - titanium)
        tilted.positions[atom] += sense * oxygen_shift * direction / np.linalg.norm(direction)
    tilted.rotate(25, [1, 2, 3], rotate_cell=True)
    assert_maps(cs, tilted[tilted.numbers > 0], ideal)


def test_a_split_site_does_not_narrow_the_limits_of_any_atom():
    basis = [(0, 0, 0), (0.5, 0.5, 0.45), (0.5, 0.5, 0.55)]
    parent = Atoms('OLi2', scaled_positions=basis, cell=[3, 3, 4], pbc=True)
    cs, rng = ClusterSpace(parent, [4.1], [['O'], ['Li', 'X'], ['Li', 'X']]), np.random.default_rng(0)
    ideal = parent.repeat(3)
    ideal.numbers[3 * np.arange(27) + rng.integers(1, 3, 27)] = 0
    relaxed = ideal[ideal.numbers > 0]
    step(relaxed, relaxed.numbers == 8, 0.3, rng)
    relaxed.positions[relaxed.numbers == 3, :2] += rng.choice([-0.25, 0.25], (27, 2))
    assert_maps(cs, relaxed, ideal)


def test_interstitial_sites():
    cs, rng = oxyfluoride(), np.random.default_rng(1)
    ideal = random_occupation(cs, cs.primitive_structure.repeat(2), rng)
    relaxed = ideal[ideal.numbers > 0]
    step(relaxed, slice(None), 0.35, rng)
    assert_maps(cs, relaxed, ideal)


def stacking(layers):
    """Close-packed layers of Ag, whose cell is sheared to put the first layer where the last letter says."""
    shift = np.array([2.83 / 2, 2.83 / 12**0.5, 0])
    positions = ['ABC'.index(letter) * shift + [0, 0, 2.31 * k] for k, letter in enumerate(layers)]
    cell = [[2.83, 0, 0], [2.83 / 2, 2.83 * 0.75**0.5, 0], positions.pop()]
    return Atoms(['Ag'] * len(positions), positions, cell=cell, pbc=True)


@pytest.mark.parametrize('repeat', [1, (1, 1, 2), 2, (3, 2, 3)])
@pytest.mark.parametrize(
    'other',
    [
        bulk('Ag', 'bcc', a=3.17),
        bulk('Ag', 'sc', a=2.6),
        bulk('Ag', 'hcp', a=2.83),
        bulk('Ag', 'hcp', a=2.78, covera=1.72),
        stacking('ABACA'),
        stacking('ABCABCBCA'),
    ],
    ids=['bcc', 'sc', 'hcp', 'tall hcp', 'dhcp', 'fault'],
)
def test_another_lattice_is_refused(other, repeat):
    assert 'off the lattice' in cause(paper(), other.repeat(repeat))


@pytest.mark.parametrize('repeat', [1, 3])
def test_bcc_takes_disorder_but_not_hcp_or_omega(repeat):
    cs = ClusterSpace(bulk('Ti', 'bcc', a=3.26), [3.0], ['Ti', 'Nb'])
    basis = [(0, 0, 0), (1 / 3, 2 / 3, 0.5), (2 / 3, 1 / 3, 0.5)]
    omega = Atoms('Ti3', scaled_positions=basis, cell=[4.6, 4.6, 2.82, 90, 90, 120], pbc=True)
    for other in (bulk('Ti', 'hcp', a=2.95, c=4.68), omega):
        assert 'parted from a second neighbour' in cause(cs, other.repeat(repeat))
    ideal = random_occupation(cs, cs.primitive_structure.repeat(repeat + 1), np.random.default_rng(0))
    disordered = ideal.copy()
    disordered.rattle(0.16)
    assert_maps(cs, disordered, ideal)


def test_zinc_blende_is_no_rock_salt():
    cs = ClusterSpace(bulk('MgO', 'rocksalt', a=4.3), [3.1], [['Mg', 'Zn'], ['O']])
    assert 'off the lattice' in cause(cs, bulk('ZnO', 'zincblende', a=4.6))


@pytest.mark.parametrize('size', [1, 2, 3])
def test_adsorbates_on_bridges_are_refused_at_any_coverage(size):
    primitive = adsorbates().primitive_structure
    structure = primitive.repeat((size, size, 1))
    on_top = structure.numbers != 78
    below = np.argmin(np.where(on_top, np.inf, structure.get_distances(np.argmax(on_top), range(len(structure)), True)))
    towards_atom = structure.get_distance(np.argmax(on_top), below, mic=True, vector=True) * [1, 1, 0]
    structure.positions[on_top] -= towards_atom / 2
    assert '0.289 of the spacing' in cause(adsorbates(), structure)


def one_atom_off():
    structure = bulk('Ag', a=4.0, cubic=True).repeat(3)
    structure.positions[5] += np.array([1, 1, 1]) * 0.9 / 3**0.5
    return structure


@pytest.mark.parametrize(
    ('structure', 'finding', 'wider'),
    [
        (bulk('Ag', 'bcc', a=3.17), 'shape changes by 0.231', {'strain': 0.24}),
        (bulk('Ag', a=4.0 * np.exp(0.25)), 'scale changes by 0.250', {'dilation': 0.26}),
        (one_atom_off(), '0.89 Å from its site, or 0.315', {'displacement': 0.32}),
        (stacking('ABCBC'), 'parted by 0.414', {'separation': 0.42}),
    ],
    ids=['strain', 'dilation', 'displacement', 'separation'],
)
def test_a_refusal_gives_the_measure_that_a_wider_limit_admits(structure, finding, wider):
    (name,) = wider
    text = cause(paper(), structure)
    assert finding in text
    assert f'allows {name}={getattr(cd.MappingLimits(), name)}' in text
    assert_maps(paper(), structure, bulk('Ag', a=4.0), **wider)


def test_the_rms_displacement_has_its_own_limit():
    structure = bulk('Ag', a=4.0, cubic=True).repeat(3)
    step(structure, slice(None), 0.283, np.random.default_rng(0))
    assert '0.28 Å RMS from their sites, or 0.100' in cause(paper(), structure, rms_displacement=0.09)


def test_a_network_that_broke_its_bonds_is_refused():
    parent = bulk('AlN', 'wurtzite', a=3.11, c=4.98, u=0.375)
    cs = ClusterSpace(parent, [3.2], [['Al', 'Si'], ['N']] * 2)
    cleaved = parent.repeat((1, 1, 2))
    heights = cleaved.positions[:, 2]
    bilayers = np.rint((heights - heights[cleaved.numbers == 13].min()) / 2.49).astype(int) % 4
    cleaved.positions[:, 2] += np.array([0.45, 0.15, -0.15, -0.45])[bilayers]
    assert 'a bond has broken' in cause(cs, cleaved)
    assert_maps(cs, cleaved, parent, reconstruction=0.2)


def test_how_far_each_structure_relaxed():
    ideal = bulk('Ag', a=4.0, cubic=True)
    relaxed = ideal.copy()
    relaxed.positions[:2, 2] += [0.2, -0.2]
    relaxed.set_cell(relaxed.cell * np.exp([0.05, 0.05, -0.01]), scale_atoms=True)
    mapped = map_each(get_cluster_tables(paper()).lattice, [relaxed, bulk('Ag', 'bcc', a=3.17), ideal])
    assert list(mapped.causes) == [1]
    np.testing.assert_allclose(mapped.relaxations, [(0.2, 0.2 / 2**0.5, 0.04, 0.03), (0, 0, 0, 0)], atol=1e-9)


def test_a_hint_settles_a_tie_and_hides_no_swap():
    parent = Atoms('Ag', cell=[2.8, 2.8, 2.83], pbc=True)
    cs = ClusterSpace(parent, [3.0], ['Ag', 'Pd'])
    lattice = get_cluster_tables(cs).lattice
    start = parent.repeat((4, 1, 1))
    start.symbols = 'Ag2Pd2'
    result = Atoms('Ag2Pd2', scaled_positions=start.get_scaled_positions(), cell=[4 * 2.9, 2.85, 2.85], pbc=True)
    result.rotate(40, [1, 2, 3], rotate_cell=True)
    assert 'ambiguous' in cause(cs, result)
    assert cs.get_cluster_vector(map_each(lattice, [result], [start]).pool[0]) == pytest.approx(
        cs.get_cluster_vector(start)
    )
    swapped = start.copy()
    swapped.symbols = 'AgPdAgPd'
    right = cs.get_cluster_vector(swapped)
    swapped.rattle(0.05)
    assert cs.get_cluster_vector(map_each(lattice, [swapped], [start]).pool[0]) == pytest.approx(right)


@pytest.mark.parametrize('repeat', [(8, 8, 8), (1, 1, 500), (1, 22, 22)])
def test_large_cells_of_any_shape_get_their_verdict(repeat):
    cs, rng = ClusterSpace(bulk('Ag', a=4.0), [3.0], ['Ag', 'Pd', 'X']), np.random.default_rng(0)
    ideal = cs.primitive_structure.repeat(repeat)
    ideal.numbers = rng.choice([0, 46, 47], len(ideal), p=[0.1, 0.45, 0.45])
    structure = ideal[ideal.numbers > 0]
    structure.rattle(0.08, rng=rng)
    structure.set_cell(structure.cell * [1.06, 1.0, 0.97], scale_atoms=True)
    structure.rotate(70, [1, 2, 3], rotate_cell=True)
    assert_maps(cs, structure, ideal)
    structure.positions[7, 0] += 1.2
    assert str(structure.positions[7].round(2).tolist()) in cause(cs, structure)
    structure.rattle(1, rng=rng)
    assert 'off the lattice' in cause(cs, structure)


def test_sizes_and_numbers_past_all_reason_are_refused():
    crowd = bulk('Ag', a=4.1).repeat(18)
    assert 'mapping takes 1 to 5000' in cause(ternary(), crowd)
    for bad in (np.nan, 1e300):
        assert 'NaN, infinity or lengths' in cause(ternary(), Atoms('Ag', [(bad, 0, 0)], cell=bulk('Ag').cell))


@pytest.mark.parametrize('bad', [0, -1, np.nan, 17, '0.2', True])
def test_limits_are_checked(bad):
    with pytest.raises(ValueError, match='The limit strain is'):
        cd.MappingLimits(strain=bad)


def test_limits_are_one_frozen_object():
    with pytest.raises(dataclasses.FrozenInstanceError):
        cd.MappingLimits().strain = 0.3
    with pytest.raises(TypeError, match=r'give one such as MappingLimits'):
        cd.map_to_lattice(paper(), bulk('Ag'), limits={'strain': 0.2})
