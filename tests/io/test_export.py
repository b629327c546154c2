from functools import cache

import ase.io
import numpy as np
import pytest
from ase.build import add_adsorbate, bulk, fcc111
from ase.calculators.vasp.create_input import GenerateVaspInput
from ase.constraints import FixAtoms, FixedLine
from ase.io.espresso import read_fortran_namelist
from icet import ClusterSpace

import ce_design as cd

PSEUDOPOTENTIALS = {element: f'{element}.upf' for element in ('C', 'Li', 'Mn', 'Ni', 'O')}


def design_of(cs, size, count):
    return cd.TrainingSetDesigner(cs, cd.enumerate_candidates(cs, size)).select(count, random_seed=0)


@cache
def surface(direction=(0, 0, 1)):
    slab = fcc111('Ni', (1, 1, 3), a=3.52, vacuum=8)
    add_adsorbate(slab, 'O', 1.3, 'fcc')
    slab.set_initial_magnetic_moments([0.6, 0.6, 0.6, 0])
    slab.constraints = [FixAtoms([0]), FixedLine([1], direction)]
    return design_of(cd.build_cluster_space(slab, [4.5], [['Ni']] * 3 + [['CO', 'X']]), 3, 5)


@cache
def oxide():
    return design_of(
        cd.build_cluster_space(bulk('LiO', 'rocksalt', a=4.2), [3.0], [['Li', 'Mn3+', 'Mn4+'], ['O']]), 2, 9
    )


def read_incar(folder):
    """By ASE's reader, which takes one statement a line."""
    (folder / 'lines').write_text((folder / 'INCAR').read_text().replace(';', '\n'))
    reader = GenerateVaspInput()
    reader.read_incar(folder / 'lines')
    return reader.int_params | reader.list_float_params | reader.list_int_params | reader.float_params


def assert_is_a_relaxable_surface(structure):
    forces = np.ones((len(structure), 3))
    for constraint in structure.constraints:
        constraint.adjust_forces(structure, forces)
    height = structure.positions[:, 2] - structure.positions[:, 2].min()
    assert np.allclose(forces, np.column_stack([height > 3, height > 3, height > 1]))
    assert set(structure.symbols) <= {'Ni', 'C', 'O'} and structure.symbols.count('C') == structure.symbols.count('O')


@pytest.mark.parametrize(
    ('format', 'name', 'options'),
    [
        ('espresso-in', 'structure.pwi', {'pseudopotentials': PSEUDOPOTENTIALS, 'ecutwfc': 40}),
        ('aims', 'geometry.in', {}),
        ('extxyz', 'structure.xyz', {}),
        ('traj', 'structure.traj', {}),
    ],
)
def test_folders_hold_real_atoms_with_their_settings(format, name, options, tmp_path):
    surface().write(tmp_path / 'runs', format=format, folders=True, **options)
    structures = [ase.io.read(path, format=format) for path in tmp_path.glob(f'runs/*/{name}')]
    assert len(structures) == 5 and any('C' in structure.symbols for structure in structures)
    for structure in structures:
        assert_is_a_relaxable_surface(structure)
        assert np.allclose(structure.get_initial_magnetic_moments(), 0.6 * (structure.symbols == 'Ni'))


@pytest.mark.parametrize('name', ['all.extxyz', 'all.traj', 'all.db'])
def test_files_of_many_structures_hold_them_too(name, tmp_path):
    surface().write(tmp_path / name)
    structures = ase.io.read(tmp_path / name, ':')
    assert len(structures) == 5
    for structure in structures:
        assert_is_a_relaxable_surface(structure)
        assert np.array_equal(structure.get_tags() > 0, structure.symbols == 'Ni')


def test_vasp_gets_constraints_moments_and_k_points(tmp_path):
    surface().write(tmp_path / 'runs', format='vasp', kspacing=0.3, sort=True)
    for identifier in surface().ids:
        folder = tmp_path / 'runs' / identifier
        structure, incar = ase.io.read(folder / 'POSCAR'), read_incar(folder)
        assert_is_a_relaxable_surface(structure)
        assert incar['ispin'] == 2 and np.allclose(incar['magmom'], 0.6 * (structure.symbols == 'Ni'))
        grid = np.array((folder / 'KPOINTS').read_text().split()[-3:], dtype=int)
        lengths = 2 * np.pi * structure.cell.reciprocal().lengths()
        assert grid[2] == 1 and np.all(lengths[:2] / grid[:2] <= 0.3) and np.all(lengths[:2] / (grid[:2] - 1) > 0.3)


def test_templates_are_fitted_to_each_structure(tmp_path):
    incar = '# MAGMOM = 9\r\nENCUT = 520 ; magmom = 100*0.6 ! old\r\nLDAUL = Mn:2\r\nLDAUU = Mn:3.9\r\n'
    potcars = {name: f' PAW_PBE {name}_pv 2001\n 7.0\n End of Dataset\n' for name in ('O', 'Mn', 'Fe', 'Li')}
    for name, text in {'INCAR': incar, 'POTCAR': ''.join(potcars.values()), 'job.sh': 'srun vasp\n'}.items():
        (tmp_path / name).write_bytes(text.encode())
    oxide().write(tmp_path / 'runs', format='vasp', templates=[tmp_path / n for n in ('INCAR', 'POTCAR', 'job.sh')])
    for identifier, ideal in zip(oxide().ids, oxide().structures, strict=True):
        folder = tmp_path / 'runs' / identifier
        structure, tags = ase.io.read(folder / 'POSCAR'), read_incar(folder)
        elements = list(dict.fromkeys(structure.symbols))
        moments = np.array(tags['magmom'])
        assert sorted(moments[structure.symbols == 'Mn']) == [3] * ideal.symbols.count('Fm') + [
            4
        ] * ideal.symbols.count('Es')
        assert not moments[~(structure.symbols == 'Mn')].any() and tags['encut'] == 520
        assert tags['ldauu'] == [3.9 * (element == 'Mn') for element in elements]
        assert tags['ldaul'] == [2 if element == 'Mn' else -1 for element in elements]
        assert (folder / 'POTCAR').read_text() == ''.join(potcars[element] for element in elements)
        assert (folder / 'job.sh').read_text() == 'srun vasp\n'


@pytest.mark.parametrize(
    ('name', 'text', 'cause'),
    [
        ('INCAR', 'ISPIN = 1', 'would ignore the initial moments'),
        ('INCAR', 'LDAUU = 0 3.9 0', 'plain list'),
        ('POTCAR', ' PAW_PBE O 2001\n End of Dataset\n', 'does not for Li, Mn'),
        ('POSCAR', '', 'already gets a file POSCAR'),
    ],
)
def test_templates_that_would_mislead_are_refused(name, text, cause, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(ValueError, match=cause):
        oxide().write(tmp_path / 'runs', format='vasp', templates=[tmp_path / name])
    assert not (tmp_path / 'runs').exists()


def test_every_valence_gets_its_hubbard_term(tmp_path):
    options = {'pseudopotentials': PSEUDOPOTENTIALS, 'input_data': {'system': {'ecutwfc': 40}}}
    oxide().write(
        tmp_path / 'runs', format='espresso-in', additional_cards=['HUBBARD atomic', 'U Mn-3d 4.5'], **options
    )
    counts = set()
    for path in tmp_path.glob('runs/*/structure.pwi'):
        with path.open() as file:
            cards = read_fortran_namelist(file)[1]
        types = [line.split()[0] for line in cards if line.endswith('Mn.upf')]
        assert [line for line in cards if line.startswith('U ')] == [f'U {name}-3d 4.5' for name in types]
        assert 'K_POINTS automatic' in cards
        counts.add(len(types))
    assert counts == {0, 1, 2}


@pytest.mark.parametrize(
    ('options', 'cause'),
    [
        ({'pseudopotentials': {'O': 'O.upf'}}, 'pseudopotential for Li, Mn'),
        ({'ecutwcf': 40}, 'ecutwcf is no keyword'),
        ({'kspacing': 0.25}, 'no factor 2π'),
        ({'input_data': {'system': {'Hubbard_U(1)': 4}}}, 'counts atom types'),
    ],
)
def test_quantum_espresso_says_what_it_needs(options, cause, tmp_path):
    with pytest.raises(ValueError, match=cause):
        oxide().write(
            tmp_path / 'runs', format='espresso-in', **{'pseudopotentials': PSEUDOPOTENTIALS, 'ecutwfc': 40} | options
        )


def test_lammps_types_are_the_same_everywhere(tmp_path):
    design = design_of(ClusterSpace(bulk('Ag'), [3.0], ['Ag', 'Cu', 'X']), 2, 8)
    design.write(tmp_path / 'runs', format='lammps-data')
    for identifier, ideal in zip(design.ids, design.structures, strict=True):
        for path in (tmp_path / 'runs' / identifier).glob('structure.*'):
            written = ase.io.read(path, format='lammps-data', Z_of_type={1: 47, 2: 29})
            assert sorted(written.numbers) == sorted(ideal.numbers[ideal.numbers > 0])
            assert '2 atom types' in path.read_text()
    assert len(list(tmp_path.glob('runs/*/structure.*'))) == 8


def test_no_constraint_is_dropped_silently(tmp_path):
    with pytest.raises(ValueError, match='oblique'):
        surface((1, 2, 3)).write(tmp_path / 'runs', format='vasp')
    with pytest.warns(UserWarning, match='may not hold the constraints'):
        surface().write(tmp_path / 'runs', format='lammps-data')
