import ase.db
import ase.io
import numpy as np
import pytest
from systems import paper

import ce_design as cd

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
