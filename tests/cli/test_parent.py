from pathlib import Path

import ase.io
import numpy as np
import pytest
from ase.build import add_adsorbate, bulk, fcc111, molecule
from systems import adsorbates

import ce_design as cd
from ce_design.cli.arguments.parser import build_parser
from ce_design.cli.parent import parse_cluster_space


@pytest.mark.parametrize('species', ['O,N,X', 'n,o,x', 'N=O,N,X', '3=O,N,X'])
def test_a_parent_from_a_rounded_file(run, species):
    parent = adsorbates().primitive_structure
    parent.positions, parent.cell = parent.positions.round(4), parent.cell.array.round(4)
    ase.io.write('parent.cif', parent[np.argsort(parent.positions[:, 2])])
    run(
        f'select --structure parent.cif --species {species} --cutoffs 5.7 2.9 --max-size 4 '
        '--min-distance O-O=3 -n 5 -o slab.db'
    )
    assert len(cd.Design.read('slab.db').cluster_space) == len(adsorbates())


def understand(options):
    arguments = build_parser().parse_args(['select', *options.split()])
    return cd.summarize_parent(parse_cluster_space(arguments, None))


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    slab = fcc111('Pt', (1, 1, 2), a=3.97, vacuum=8, periodic=True)
    add_adsorbate(slab, 'O', 1.2, 'fcc')
    slab.write('slab.vasp')
    (slab + slab[0]).write('twice.vasp')
    bulk('LiO', 'rocksalt', a=4.2).write('salt.vasp')
    molecule('H2O2').write('peroxide.xyz')
    Path('lat.in').write_text('3 3 3 90 90 90\n1 0 0\n0 1 0\n0 0 1\n0 0 0 Cu,Au\n')
    mixed = bulk('LiO', 'rocksalt', a=4.2)
    mixed.info['occupancy'] = {'0': {'Li': 0.6, 'Mn': 0.4}, '1': {'O': 0.9}}
    mixed.new_array('spacegroup_kinds', np.arange(2))
    mixed.write('mixed.cif')


@pytest.mark.parametrize(
    ('options', 'sublattices'),
    [
        ('--lattice fcc:3.5 --species co,NI,fe', ['Co Fe Ni']),
        ('--lattice fcc:3.5 --species Li,mn3+,Mn+4', ['Li Mn3+ Mn4+']),
        ('--lattice bcc:2.9 --species Fe_up@2.2,FE_DOWN@2.2', ['Fe_down Fe_up']),
        ('--structure salt.vasp --species Li+,Mn3+ O2-', ['Li+ Mn3+', 'O2-']),
        ('--structure slab.vasp --species O=CO,NO,X', ['CO NO X', 'Pt']),
        ('--structure slab.vasp --species O,OH,O2,NH3,X', ['NH3 O O2 OH X', 'Pt']),
        ('--structure slab.vasp --species O=co,X', ['Co X', 'Pt']),
        ('--structure slab.vasp --species O=HOOH,X --molecule HOOH=peroxide.xyz:1', ['HOOH X', 'Pt']),
        ('--structure mixed.cif', ['Li Mn', 'O X']),
        ('--structure mixed.cif --species Mn,Ni', ['Mn Ni', 'O X']),
    ],
)
def test_species_as_users_type_them(files, options, sublattices):
    assert [' '.join(labels) for labels in understand(f'{options} --cutoffs 3').sublattices.values()] == sublattices


@pytest.mark.parametrize(
    ('options', 'cause'),
    [
        ('--lattice fcc:3.5 --species Ni,CO', 'element or a molecule'),
        ('--structure slab.vasp --species Pt,CO', 'element or a molecule'),
        ('--structure slab.vasp --species O=CO,NI,X', 'element or a molecule'),
        ('--structure slab.vasp --species O=HF,X', 'element or a molecule'),
        ('--structure slab.vasp --species O=no,x', 'element or a molecule'),
        ('--structure slab.vasp --species O=CO2,X', "'CO2' is no known species"),
        ('--structure slab.vasp --species CO,X', 'not clear which sites'),
        ('--structure slab.vasp --species O,X --molecule HOOH=peroxide.xyz', 'does not name it'),
        ('--structure slab.vasp', 'no site can vary'),
        ('--structure twice.vasp --species O,X', 'list each site once'),
        ('--structure lat.in --species Cu,Au', 'lat.in'),
        ('--structure salt.vasp --species Li,Na --periodicity slab', '--periodicity is slab'),
        ('--structure salt.vasp --species Li,Na --symmetry-tolerance 0', '--symmetry-tolerance is 0'),
    ],
)
def test_doubt_and_bad_parents_are_refused_in_one_line(files, run, options, cause):
    message = run(f'select {options} --cutoffs 3 --max-size 2 -n 2', code=2)
    assert cause in message and message.count('\n') == 1


def test_cutoffs_are_proposed_and_the_periodicity_can_be_stated(files):
    assert 'proposed cutoffs' in str(understand('--structure slab.vasp --species O=CO,X'))
    assert understand('--structure slab.vasp --species O,X --cutoffs 3 --periodicity Bulk').periodicity == 'bulk'
