import shlex
import subprocess
import sys

import ase.io
import numpy as np
import pytest
from ase.build import bulk, fcc111
from ase.calculators.emt import EMT
from icet import ClusterExpansion, StructureContainer
from systems import YSZ_CHARGES, adsorbates, paper, total_charge

import ce_design as cd
from ce_design.cli import main

SPACE = '--lattice fcc:4.09 --species Ag,Pd --cutoffs 8 5'


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run(line, code=0):
        try:
            result = main(shlex.split(line))
        except SystemExit as stop:
            result = stop.code
        output = capsys.readouterr()
        assert result == code, output.err
        return output.err if code else output.out

    return run


def test_help_does_not_import_icet():
    output = subprocess.run(
        [sys.executable, '-X', 'importtime', '-m', 'ce_design', 'select', '--help'], capture_output=True, text=True
    )
    assert output.returncode == 0 and '--max-size' in output.stdout
    assert ' icet' not in output.stderr and 'numpy' not in output.stderr


def test_a_campaign_needs_no_option_repeated(run, tmp_path):
    assert 'efficiency' in run(f'select {SPACE} --max-size 6 --range Pd=0:0.8 -n 14 -o batch.db')
    assert '--force' in run(f'select {SPACE} --max-size 6 -n 14 -o batch.db', 2)
    run('export batch.db runs')
    for folder in sorted((tmp_path / 'runs').iterdir())[1:]:
        structure = ase.io.read(folder / 'POSCAR')
        structure.calc = EMT()
        structure.get_potential_energy()
        ase.io.write(folder / 'result.extxyz', structure)
    assert 'recorded     : 13' in run('import batch.db runs')
    assert 'no result came back' in run('status batch.db --give-up')
    assert 'leave-one-out' in run('fit batch.db -o model.ce --plot parity.png --hull hull.png')
    assert len(ClusterExpansion.read('model.ce')) == 11
    assert 'on top of 13' in run('select batch.db -n 5')
    assert 'ground states' in run('select batch.db -n 3 --domain ground-states --cutoffs 6 4.2')
    assert 'rank' in run('audit batch.db --plot tau.png')
    assert all((tmp_path / name).stat().st_size > 1000 for name in ('parity.png', 'hull.png', 'tau.png'))
    assert all(s.symbols.count('Pd') <= 0.8 * len(s) for s in ase.io.read('batch.db', ':'))
    assert len(run('status batch.db --all').splitlines()) == 23


def test_generate_twice(run):
    run(
        'generate --lattice fluorite:5.1 --species Zr,Y O,X --cutoffs 3.7 --charges Zr=4 Y=3 O=-2 '
        '--size 8 -n 6 -o ysz.db'
    )
    run('generate ysz.db -n 2')
    structures = [record.ideal for record in cd.Campaign('ysz.db').status().records]
    assert len(structures) == 8 and all(len(s) == 24 and total_charge(s, YSZ_CHARGES) == 0 for s in structures)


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


def test_icets_files_as_input(run):
    container = StructureContainer(paper())
    for structure in cd.enumerate_candidates(paper(), 4):
        structure.calc = EMT()
        container.add_structure(structure, properties={'energy': structure.get_potential_energy() / len(structure)})
    container.write('data.sc')
    paper().write('space.cs')
    assert 'on top of 29' in run('select data.sc --max-size 5 -n 3')
    assert 'Wrote runs' in run('select space.cs --max-size 5 --budget 500 -o runs --format vasp')
    assert '--per' in run('fit data.sc', 2)
    assert 'structures          : 29' in run('fit data.sc --per site')
    assert 'recorded     : 29' in run('import new.db data.sc --per site')
    assert 'structures: 29' in run('status data.sc') and '9 of 9' in run('audit data.sc')


@pytest.mark.parametrize(
    ('line', 'message'),
    [
        (f'select {SPACE} --max-size 2 -n 30', 'only 4 distinct'),
        (f'select {SPACE} --max-size 40 -n 30', 'generate'),
        (f'select {SPACE} --max-size 4 -n many', "invalid int value: 'many'"),
        (f'select {SPACE} --max-size 4', 'Say how much'),
        (f'select {SPACE} -n 3', '--max-size'),
        (f'select {SPACE} --max-size 4 -n 3 --range Pd=0.5', 'Pd=0:0.5'),
        (f'select {SPACE} --max-size 4 -n 3 -o missing/batch.db', 'does not exist'),
        (f'select {SPACE} --max-size 4 -n 3 -o batch.what', 'cannot write'),
        (f'select {SPACE} --max-size 4 -n 3 --base copper.xyz', 'holds Cu'),
        (f'select {SPACE} --max-size 4 -n 3 --base junk.cif', 'junk.cif'),
        (f'select {SPACE} --max-size 4 -n 3 --jobs 0', 'n_jobs'),
        ('select --lattice fcc --species Ag,Pd --cutoffs 8 --max-size 4 -n 3', 'fcc:4.09'),
        ('select --lattice fcc:4 --species Ag,Qq --cutoffs 8 --max-size 4 -n 3', "'Qq' is no chemical symbol"),
        ('select --lattice fcc:4 --species Ag Pd --cutoffs 8 --max-size 4 -n 3', 'commas'),
        ('select --lattice fcc:4 --species Ag,Ag --cutoffs 8 --max-size 4 -n 3', 'duplicates'),
        ('select --lattice fcc:4 --species Ag,Pd --cutoffs 8 50 --max-size 4 -n 3', 'shorten it'),
        ('select --lattice fcc:4 --species Ag,Pd --max-size 4 -n 3', 'give --cutoffs'),
        ('select --structure slab.xyz --species Ag,Cu --cutoffs 4 --max-size 2 -n 3', 'not clear which sites'),
        ('status junk.cif', 'not written by ce_design'),
        ('fit nothing.db', 'does not exist'),
        ('frobnicate', 'invalid choice'),
    ],
)
def test_mistakes_take_one_line(run, tmp_path, line, message):
    slab = fcc111('Pt', (1, 1, 2), vacuum=8)
    slab.symbols[0] = 'Au'
    ase.io.write('slab.xyz', slab)
    ase.io.write('copper.xyz', bulk('Cu', a=4.09))
    (tmp_path / 'junk.cif').write_text('not a structure')
    error = run(line, 2).split('\r')[-1]
    assert message in error and error.count('\n') == 1 and error.startswith('ce-design: error:')
