import subprocess
import sys

import ase.io
import pytest
from ase.build import bulk, fcc111
from systems import YSZ_CHARGES, total_charge

import ce_design as cd

SPACE = '--lattice fcc:4.09 --species Ag,Pd --cutoffs 8 5'


def test_help_does_not_import_icet():
    output = subprocess.run(
        [sys.executable, '-X', 'importtime', '-m', 'ce_design', 'select', '--help'], capture_output=True, text=True
    )
    assert output.returncode == 0 and '--max-size' in output.stdout
    assert ' icet' not in output.stderr and 'numpy' not in output.stderr


def test_generate_twice(run):
    run(
        'generate --lattice fluorite:5.1 --species Zr,Y O,X --cutoffs 3.7 --charges Zr=4 Y=3 O=-2 '
        '--size 8 -n 6 -o ysz.db'
    )
    run('generate ysz.db -n 2')
    structures = [record.ideal for record in cd.Campaign('ysz.db').status().records]
    assert len(structures) == 8 and all(len(s) == 24 and total_charge(s, YSZ_CHARGES) == 0 for s in structures)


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
        ('select --lattice fcc:4 --species Ag,Qq --cutoffs 8 --max-size 4 -n 3', "'Qq' is no known species"),
        ('select --lattice fcc:4 --species Ag Pd --cutoffs 8 --max-size 4 -n 3', 'commas'),
        ('select --lattice fcc:4 --species Ag,Ag --cutoffs 8 --max-size 4 -n 3', 'list each once'),
        ('select --lattice fcc:4 --species Ag,Pd --cutoffs 8 50 --max-size 4 -n 3', 'shorten it'),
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
