import ase.io
import pytest
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator
from icet import ClusterSpace

import ce_design as cd
from ce_design.io.sources import read_structures


def structure(size=1, energy=None, **info):
    atoms = bulk('Cu', a=3.8).repeat((size, 1, 1))
    atoms.symbols[0] = 'Au'
    atoms.info = info
    if energy is not None:
        atoms.calc = SinglePointCalculator(atoms, energy=energy)
    return atoms


def lay_out(root, files):
    """Write structures, single points of these energies, or texts."""
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            (root / name).write_text(content)
        else:
            ase.io.write(root / name, structure(energy=content) if isinstance(content, int) else content)


def values(source, **options):
    return [result.value if result.state == 'done' else result.state for result in cd.read_results(source, **options)]


@pytest.mark.parametrize('has_id', [False, True])
@pytest.mark.parametrize(
    ('files', 'expected'),
    [
        ({'opt.traj': -1, 'final.traj': -2}, -2),
        ({'relax1.traj': -1, 'relax2.traj': -2, 'initial.traj': structure()}, -2),
        ({'relax1/out.traj': -1, 'relax2/out.traj': -2}, -2),
        ({'1_relax/out.traj': -1, '2_static/out.traj': -2, 'bands/out.traj': -9}, -2),
        ({'run.0/out.traj': -1, 'run.9/out.traj': -3, 'run.10/out.traj': -2}, -2),
        ({'out.traj': -2, 'old/out.traj': -1}, -2),
        ({'out.traj': 'damaged', 'relax2/out.traj': -2}, -2),
        ({'out.traj': -1, 'relax2/out.traj': -2}, 'pending'),
        ({'relax1/out.traj': -1, 'relax2/INCAR': 'NSW = 9'}, 'pending'),
        ({'opt.traj': -1, 'final.traj': ''}, 'pending'),
        ({'out.traj': 'damaged'}, 'failed'),
        ({'calc/deep/result.extxyz.gz': -2}, -2),
    ],
)
def test_the_final_output_of_a_folder(tmp_path, has_id, files, expected):
    ideal = {'ideal.extxyz': structure(ce_id='ce_a')} if has_id else {}
    lay_out(tmp_path / 'a', files | ideal)
    lay_out(tmp_path / 'b', {'out.traj': -5})
    assert values(tmp_path) == values([tmp_path / 'a', tmp_path / 'b']) == [expected, -5]
    assert cd.read_results(tmp_path)[0].id == ('ce_a' if has_id else None)


def test_rival_outputs_of_one_structure_are_reported_until_a_pattern_chooses(tmp_path):
    lay_out(tmp_path, {'ideal.extxyz': structure(ce_id='ce_a'), 'ferro/out.traj': -1, 'antiferro/out.traj': -2})
    [result] = cd.read_results(tmp_path)
    assert (result.id, result.state) == ('ce_a', 'pending')
    assert 'antiferro/out.traj, ferro/out.traj' in result.problem
    assert values(tmp_path, pattern='antiferro/*.traj') == [-2]
    for source in (tmp_path / 'ferro', tmp_path / 'ferro' / 'out.traj'):
        assert [(result.id, result.value) for result in cd.read_results(source)] == [('ce_a', -1)]


@pytest.mark.parametrize('name', ['cell{}/0/calc/result.traj', 'run{}/out.traj', 'cell{}.traj', 'relax{}.traj'])
def test_many_structures_without_ids(tmp_path, name):
    lay_out(tmp_path, {name.format(size): structure(size, -size) for size in (1, 2, 3)})
    (tmp_path / 'circle').symlink_to(tmp_path)
    assert values(tmp_path) == [-1, -2, -3]


def test_inputs_are_never_results(tmp_path):
    exported = structure(energy=-1, ce_id='ce_a')
    lay_out(tmp_path, {'ideal.extxyz': exported, 'structure.extxyz': exported, 'structure.traj': exported})
    assert [(result.id, result.state) for result in cd.read_results(tmp_path)] == [('ce_a', 'pending')]


def test_a_run_that_was_put_aside_is_no_result(tmp_path):
    lay_out(tmp_path, {'a/ideal.extxyz': structure(ce_id='ce_a'), 'a/old/out.traj': -1})
    (tmp_path / 'latest').symlink_to(tmp_path / 'a')
    assert values(tmp_path) == ['pending']
    assert values(tmp_path, pattern='old/*') == [-1]


def test_a_damaged_ideal_file_costs_no_result(tmp_path):
    lay_out(tmp_path, {'a/ideal.extxyz': '', 'a/out.traj': -1, 'b/ideal.extxyz': ''})
    assert values(tmp_path) == [-1, 'pending']
    assert 'ideal.extxyz is damaged' in cd.read_results(tmp_path)[1].problem


@pytest.mark.parametrize('name', ['all.extxyz', 'all.traj', 'all.db'])
def test_every_structure_of_a_file_in_a_folder(tmp_path, name):
    lay_out(tmp_path, {name: [structure(size, -size) for size in (1, 2, 3)]})
    assert values(tmp_path) == [-1, -2, -3]


def test_arrangements_in_one_cell_are_no_relaxation(tmp_path):
    frames = [structure(4, -1), structure(4, -2)]
    frames[1].positions = frames[1].positions[[1, 0, 2, 3]]
    frames[1].calc = SinglePointCalculator(frames[1], energy=-2)
    lay_out(tmp_path, {'all.extxyz': frames})
    assert values(tmp_path) == [-1, -2]
    lay_out(tmp_path / 'named_like_stages', {'opt1/out.traj': frames[0], 'opt2/out.traj': frames[1]})
    assert values(tmp_path / 'named_like_stages') == [-1, -2]
    lay_out(tmp_path / 'with_id', {'ideal.extxyz': structure(4, ce_id='ce_a'), 'steps.extxyz': frames})
    assert values(tmp_path / 'with_id') == values(tmp_path / 'with_id' / 'steps.extxyz') == [-2]


def test_read_structures_reads_every_frame(tmp_path):
    lay_out(tmp_path, {'base.xsf': [structure(2)] * 8})
    assert len(read_structures(tmp_path / 'base.xsf')) == 8


def test_a_stray_file_hides_no_subfolder(tmp_path):
    lay_out(tmp_path, {'overview.xyz': [structure(1), structure(2)], 'a/out.traj': -1, 'b/out.traj': -2})
    assert values(tmp_path) == [-1, -2]
    lay_out(tmp_path, {'overview.xyz': -7})
    with pytest.warns(UserWarning, match='overview.xyz too, name it'):
        assert values(tmp_path) == [-1, -2]


def test_finding_nothing_says_what_is_there(tmp_path):
    lay_out(tmp_path, {'a/INCAR': 'NSW = 9', 'a/job.out': 'started', 'b/out.traj': -1})
    with pytest.raises(ValueError, match=r'no output of a known code; their files: INCAR, job\.out'):
        cd.read_results(tmp_path / 'a')
    with pytest.raises(ValueError, match="no file that fits 'OUTCAR'"):
        cd.read_results(tmp_path, pattern='OUTCAR')
    assert values([tmp_path / 'a', tmp_path / 'b']) == ['failed', -1]


def test_a_campaign_is_a_source_only_when_it_is_named(tmp_path):
    lay_out(tmp_path, {f'cell{size}/out.traj': structure(size, -3.0 * size) for size in (1, 2)})
    space = ClusterSpace(bulk('Cu', a=3.8), [4.0], ['Cu', 'Au'])
    cd.Campaign.create(tmp_path / 'a.db', space).add_results(tmp_path)
    assert values(tmp_path) == [-3, -6]
    assert len(cd.Campaign.create(tmp_path / 'b.db', space).add_results(tmp_path / 'a.db').recorded) == 2
    assert values(tmp_path / 'b.db') == values(tmp_path / 'a.db')
    assert values(tmp_path / 'b.db', key='ce_value', per='site') == [-3, -3]
