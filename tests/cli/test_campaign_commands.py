import ase.io
import numpy as np
import pytest
from ase.calculators.emt import EMT
from campaign.small_campaigns import mixing_energy, totals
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


SMALL = '--lattice fcc:4.0 --species Ag,Pd --cutoffs 5.67 4.01 2.84'


@pytest.fixture
def finished(run):
    """a.db, with the totals of all structures up to 4 atoms, from results.traj."""
    structures = list(cd.enumerate_candidates(paper(), 4))
    ase.io.write('results.traj', totals(paper(), structures))
    run(f'import a.db results.traj {SMALL}')
    return structures


def test_a_first_import_that_fails_leaves_nothing(run, finished, tmp_path):
    before = set(tmp_path.iterdir())
    assert 'No result could be used' in run('import b.db results.traj --lattice bcc:3.2 --species Ag,Pd --cutoffs 5', 2)
    assert set(tmp_path.iterdir()) == before


def test_an_import_that_finds_nothing_is_an_error(run):
    run(f'select {SMALL} --max-size 4 -n 3 -o b.db')
    run('export b.db runs')
    assert 'runs' in run('import b.db runs', 2)


def test_a_campaign_is_a_source_of_results(run, finished):
    ids = cd.Campaign('a.db').status().ids('done')
    cd.Campaign('a.db').add_results(dict.fromkeys(ids, 1.5), key='gap', per='intensive')
    run(f'update a.db --exclude {ids[5]}')
    run('import b.db a.db')
    for key in ('energy', 'gap', 'volume'):
        assert cd.Campaign('b.db').to_dataframe(key).equals(cd.Campaign('a.db').to_dataframe(key))
    assert 'done    : 29' in run('update a.db --include')


def test_references_and_other_properties_by_command(run, finished):
    assert 'Å³ per site' in run('fit a.db --key volume')
    run('update a.db --references Ag=-2.8 Pd=-5.2')
    lines = run('status a.db --per cell').splitlines()
    assert lines[0].split()[-1] == 'formation_energy'
    expected = [len(structure) * mixing_energy(paper(), structure) for structure in finished]
    np.testing.assert_allclose([float(line.split()[-1]) for line in lines[1:]], expected, atol=1e-6)
    run('update a.db --references none')
    assert cd.Campaign('a.db').fit().values.max() == pytest.approx(-2.8)
    assert 'write it as Ag=-2.83' in run('update a.db --references Ag', 2)


def test_no_command_replaces_a_campaign_with_results(run, finished, tmp_path):
    run('convert a.db b.db')
    content = (tmp_path / 'b.db').read_bytes()
    for line in ('fit a.db -o b.db', 'fit a.db --plot b.db', 'select a.db --max-size 5 -n 1 -o b.db --format extxyz'):
        assert 'holds results' in run(f'{line} --force', 2)
    assert (tmp_path / 'b.db').read_bytes() == content


def test_later_rounds_keep_the_domain_and_the_candidates(run):
    ase.io.write('pool.extxyz', list(cd.sample_candidates(paper(), 12, [9], random_seed=0)))
    run(f'select {SMALL} --candidates pool.extxyz --domain uniform -n 3 -o b.db')
    run('select b.db -n 2')
    second = cd.Design.read('b.db')
    np.testing.assert_allclose(second.domain.matrix, cd.UniformCompositionDomain(second.cluster_space).matrix)
    assert [len(structure) for structure in second.structures] == [9, 9]
    assert 'candidates' in run('select b.db -n 1 --domain default')


def test_an_audit_keeps_the_ranges_of_a_generated_campaign(run):
    run(f'generate {SMALL} --size 8 --range Pd=0.25:0.5 -n 3 --effort 0.1 -o b.db')
    assert f'{cd.Design.read("b.db").tau:.4g}' in run('audit b.db')


def test_a_cluster_expansion_file_gives_its_cluster_space(run, finished):
    run('fit a.db -o model.ce')
    assert 'Cluster Space' in run('status model.ce')
    assert 'structures' in run('select model.ce --max-size 4 -n 2')
    assert 'leave-one-out' in run('fit model.ce --data results.traj')
