"""Designs on disk, icet's files and tables of results."""

import io
import pickle
import shutil
import tarfile
from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pytest
from ase.build import bulk
from icet import ClusterSpace, StructureContainer
from systems import adsorbates, icet_vectors, paper, small_pool

import ce_design as cd

VERSION_1 = Path(__file__).parent / 'data' / 'campaign_v1.db'


@pytest.fixture(scope='module')
def design():
    return cd.TrainingSetDesigner(adsorbates(), cd.enumerate_candidates(adsorbates(), 4)).select(8, random_seed=0)


@pytest.mark.parametrize('name', ['batch.db', 'batch.json'])
def test_a_database_restores_the_design(cs, tmp_path, name):
    prior = cd.CoupledPrior([[0]], 2.0, cd.DecayPrior(7)) if name == 'batch.db' else 0.1 * np.eye(len(cs))
    design = cd.TrainingSetDesigner(cs, small_pool(cs), prior=prior).select(6)
    design.write(tmp_path / name)
    restored = cd.Design.read(tmp_path / name)
    assert str(restored) == str(design) and restored.versions['icet'].startswith('4')
    assert restored.to_dataframe().equals(design.to_dataframe())
    np.testing.assert_array_equal(restored.history, design.history)
    np.testing.assert_array_equal(
        icet_vectors(restored.cluster_space, restored.structures), icet_vectors(cs, design.structures)
    )
    again = cd.TrainingSetDesigner(cs, domain=restored.domain, prior=restored.prior)
    assert again.score(restored.structures) == pytest.approx(design.tau)


@pytest.mark.parametrize('name', ['batch.extxyz', 'batch.traj', 'batch.cif', 'batch.db'])
def test_files_with_many_structures(design, tmp_path, name):
    design.write(tmp_path / name)
    vectors = cd.get_cluster_vectors(adsorbates(), ase.io.read(tmp_path / name, ':'))
    np.testing.assert_allclose(vectors, icet_vectors(adsorbates(), design.structures), atol=1e-12)


def test_folders_are_ready_for_dft(design, tmp_path):
    design.write(tmp_path / 'runs', 'vasp')
    for identifier, ideal in zip(design.ids, design.structures):
        symbols = (tmp_path / 'runs' / identifier / 'POSCAR').read_text().splitlines()[5].split()
        assert symbols == sorted(set(ideal.symbols) - {'X'})
        kept = ase.io.read(tmp_path / 'runs' / identifier / 'ideal.extxyz')
        assert kept.info['ce_id'] == identifier and list(kept.symbols) == list(ideal.symbols)


def test_nothing_is_overwritten_unasked(design, tmp_path):
    path = tmp_path / 'batch.db'
    path.write_text('mine')
    with pytest.raises(FileExistsError):
        design.write(path)
    with pytest.raises(ValueError, match="cannot write the format '.nonsense'"):
        design.write(tmp_path / 'batch.nonsense')
    with pytest.raises(ValueError, match='could not write the format espresso-in'):
        design.write(tmp_path / 'runs', 'espresso-in')
    assert path.read_text() == 'mine' and list(tmp_path.iterdir()) == [path]
    design.write(path, overwrite=True)
    cd.Campaign(path).add_results({design.ids[0]: -1.0}, per='site')
    with pytest.raises(FileExistsError, match='holds results'):
        design.write(path, overwrite=True)


def test_format_version_1_opens(tmp_path):
    path = Path(shutil.copy(VERSION_1, tmp_path))
    campaign, first = cd.Campaign(path), cd.Design.read(path, round=1)
    assert [len(campaign.status().ids(status)) for status in ('done', 'failed', 'planned')] == [11, 1, 3]
    assert (len(first), first.random_seed, len(cd.Design.read(path))) == (12, 1, 3)
    designer = cd.TrainingSetDesigner(first.cluster_space, domain=first.domain, prior=first.prior)
    assert designer.score(first.structures) == pytest.approx(first.tau)
    assert campaign.status().ids('planned') == cd.Design.read(path).ids
    assert campaign.fit().loo_error < 0.01 and len(campaign.designer().select(2)) == 2


def test_a_newer_format_is_refused_by_name(tmp_path):
    database = ase.db.connect(shutil.copy(VERSION_1, tmp_path))
    database.metadata = {'ce_design': database.metadata['ce_design'] | {'format_version': 7}}
    for read in (cd.Design.read, cd.Campaign):
        with pytest.raises(ValueError, match='campaign_v1.db has format version 7.*upgrade'):
            read(database.filename)


def test_icets_files(cs, tmp_path):
    container, pool = StructureContainer(cs), small_pool(cs)[:5]
    for index, structure in enumerate(pool):
        container.add_structure(structure, f'tag{index}', {'mixing': index / 10})
    cs.write(str(tmp_path / 'space.cs'))
    container.write(str(tmp_path / 'data.sc'))
    for name in ('space.cs', 'data.sc'):
        np.testing.assert_array_equal(
            icet_vectors(cd.read_cluster_space(tmp_path / name), pool), icet_vectors(cs, pool)
        )
    assert cd.read_structure_container(tmp_path / 'data.sc').to_dataframe().equals(container.to_dataframe())


def test_numpy_values_in_icets_files(tmp_path):
    cs = ClusterSpace(bulk('Ag', a=4.0), np.array([6.0, 3.0]), list(np.array(['Ag', 'Pd'])), symprec=np.float64(1e-4))
    cs.prune_orbit_list([np.int64(2)])
    cs.write(str(tmp_path / 'space.cs'))
    assert cd.read_cluster_space(tmp_path / 'space.cs').as_list == cs.as_list


@pytest.mark.parametrize('inside_container', [False, True])
def test_a_crafted_file_runs_no_code(tmp_path, inside_container):
    class Crafted:
        def __reduce__(self):
            return open, (str(tmp_path / 'ran'), 'w')

    def archive(name, content):
        buffer, member = io.BytesIO(), tarfile.TarInfo(name)
        member.size = len(content)
        with tarfile.open(fileobj=buffer, mode='w') as file:
            file.addfile(member, io.BytesIO(content))
        return buffer.getvalue()

    content = archive('items', pickle.dumps(Crafted()))
    (tmp_path / 'file').write_bytes(archive('cluster_space', content) if inside_container else content)
    with pytest.raises(ValueError, match='would run .*open'):
        cd.read_cluster_space(tmp_path / 'file')
    assert not (tmp_path / 'ran').exists()


TABLES = {
    'clean': 'id,energy\nce_a,-1.5\nce_b,\nce_c,-1234.25\n',
    'semicolons': 'id;energy\nce_a;-1,5\nce_b;\nce_c;-1234,25\n',
    'byte-order mark': '\ufeffid,energy\r\nce_a,-1.5\r\nce_b,NaN\r\nce_c,-1234.25\r\n',
    'title': 'My results, 3 runs\n\nid,energy\nce_a,-1.5\nce_b,failed\nce_c,-1234.25\n',
    'padded title': 'Results 2027;\n;\nID;Energy\nCE_A;-1,5\n;\nCE_B;#N/A\nCE_C;−1,23425E+03\n;\n',
    'tabs and notes': 'note\tid\tenergy\nfine, really\tce_a\t-1,5\n\tce_b\t\nslow\tce_c\t-1234,25',
    'quoted commas': '"id","energy"\n"ce_a","-1,5"\n"ce_b",""\n"ce_c","-1234,25"\n',
    'aligned': 'id     energy\nce_a     -1.5\nce_b      nan\nce_c -1234.25\n',
    'values first': 'Energy,ID\n-1.5,ce_a\n,ce_b\n-1234.25,ce_c\n',
    'rule': 'id|energy\n---|---\nce_a|-1.5\nce_b|\nce_c|-1234.25\n',
    'no header': 'ce_a,-1.5\nce_b,\nce_c,-1234.25\n',
}


@pytest.mark.parametrize('key', [None, 'energy'])
@pytest.mark.parametrize('kind', TABLES)
def test_tables_as_spreadsheets_save_them(tmp_path, kind, key):
    (tmp_path / 'results.csv').write_bytes(TABLES[kind].encode())
    results = cd.read_results(tmp_path / 'results.csv', key=key, per='cell')
    assert [result.id for result in results] == ['ce_a', 'ce_b', 'ce_c']
    np.testing.assert_array_equal([result.value for result in results], [-1.5, np.nan, -1234.25])


@pytest.mark.parametrize(
    ('content', 'message'),
    [
        (b'id,energy\nce_a,-1,5\nce_b,-2,5\n', 'Line 2 .* 3 cells for 2 columns'),
        (b'id,energy\nce_a,"-1,234"\nce_b,-2.5\n', "Line 2 .*'-1,234'.*decimals or thousands"),
        (b'id;energy\nce_a;-1.234,5\n', 'Line 2 .*thousands separator'),
        (b'id,energy\nce_a,-1.5 eV\n', 'Line 2 .*no unit'),
        (b'id,energy,volume\nce_a,-1.5,20\n', "2 columns of numbers .'energy', 'volume'."),
        (b'id,energy\nce_a,-1\n,-2\n', 'Line 3 .*no id'),
        ('id,energy\nce_a,-1.5\n'.encode('utf-16'), 'not UTF-8'),
        (b'', 'no header'),
    ],
)
def test_ambiguous_tables_name_their_cause(tmp_path, content, message):
    (tmp_path / 'results.csv').write_bytes(content)
    with pytest.raises(ValueError, match=message):
        cd.read_results(tmp_path / 'results.csv', per='cell')


def test_a_table_beside_its_structures(tmp_path):
    with ase.db.connect(tmp_path / 'structures.json') as database:
        for index, structure in enumerate(cd.enumerate_candidates(paper(), 2)):
            database.write(structure, name=f'run{index}')
    (tmp_path / 'numbered.csv').write_text(',total\n1,-1\n3,-3\n')
    (tmp_path / 'named.csv').write_text('Name,total\nRUN1,-1\nrun3,-3\n')

    def values(table, **options):
        return [
            r.value
            for r in cd.read_results(tmp_path / 'structures.json', table=tmp_path / table, per='cell', **options)
        ]

    np.testing.assert_array_equal(values('numbered.csv', match='index'), [np.nan, -1, np.nan, -3])
    np.testing.assert_array_equal(values('numbered.csv', match='id'), [-1, np.nan, -3, np.nan])
    np.testing.assert_array_equal(values('named.csv'), [np.nan, -1, np.nan, -3])
    with pytest.raises(ValueError, match="'index' counts the structures from 0"):
        values('numbered.csv')
    with pytest.raises(ValueError, match='per is None'):
        cd.read_results(tmp_path / 'named.csv')
