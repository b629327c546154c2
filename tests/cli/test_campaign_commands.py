import ase.io
from ase.calculators.emt import EMT
from icet import ClusterExpansion, StructureContainer
from systems import paper

import ce_design as cd

SPACE = '--lattice fcc:4.09 --species Ag,Pd --cutoffs 8 5'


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
