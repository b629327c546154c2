import ase.db
import ase.io
import numpy as np
import pandas as pd
import pytest
from ase import Atoms, units
from hypothesis import given, settings
from hypothesis import strategies as st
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
    'spaces and decimal commas': 'id energy\nce_a -1,5\nce_b -\nce_c -1234,25\n',
    'comments': '# My runs, 2027\n# id energy (eV)\nce_a -1.5\nce_b nan\n# rerun, 2 of them\nce_c -1234.25\n',
    'title with the key': 'Energy,PBE\nid,energy\nce_a,-1.5\nce_b,\nce_c,-1234.25\n',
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
        (b'structure id   energy\nce_a  -1.5\n', 'Line 2 .* 2 cells for 3 columns'),
        (b'id  energy  volume\nce_a  -1.5  20\nce_b        21\n', 'Line 3 .* 2 cells for 3 columns'),
        (b'id,energy (eV/atom)\nce_a,-1.5\n', "per is 'cell', but .* labelled 'energy .eV/atom.'"),
        (b'id,energy (eV/f.u.)\nce_a,-1.5\n', 'per formula unit'),
        (b'id,energy (a.u.)\nce_a,-1.5\n', "unit 'a.u.' .* not known"),
        (b'id,energy\n-,Ry\nce_a,-1.5\n', 'Line 2 .*unit goes in the header'),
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


def read(tmp_path, text, **options):
    (tmp_path / 'results.txt').write_text(text, encoding='utf-8')
    return cd.read_results(tmp_path / 'results.txt', **options)


@pytest.mark.parametrize(
    ('header', 'name', 'unit', 'per', 'factor'),
    [
        ('energy (Ry)', 'energy', 'eV', 'cell', 13.605693),
        ('Energy(meV)', 'energy', 'eV', 'cell', 1e-3),
        ('Total energy [Ha]', 'energy', 'eV', 'cell', 27.211386),
        ('E / kJ/mol', 'energy', 'eV', 'cell', 0.01036427),
        ('energy in Ry', 'energy', 'eV', 'cell', 13.605693),
        ('mixing_energy_meV_per_atom', 'mixing_energy', 'eV', 'atom', 1e-3),
        ('Mixing energy (meV/site)', 'mixing_energy', 'eV', 'site', 1e-3),
        ('energy (per atom)', 'energy', 'eV', 'atom', 1),
        ('energy per atom (Ry)', 'energy', 'eV', 'atom', 13.605693),
        ('volume (bohr^3)', 'volume', 'Å³', 'cell', 0.14818471),
        ('Volume [Å³/atom]', 'volume', 'Å³', 'atom', 1),
        ('a (nm)', 'a', 'Å', 'intensive', 10),
        ('energy （Ry）', 'energy', 'eV', 'cell', 13.605693),
        ('energy (meV) relaxed', 'energy_relaxed', 'eV', 'cell', 1e-3),
        ('E(Ry)/atom', 'energy', 'eV', 'atom', 13.605693),
        ('energy_A', 'energy_a', 'eV', 'cell', 1),
    ],
)
def test_units_in_headers(tmp_path, header, name, unit, per, factor):
    [result] = read(tmp_path, f'id,{header}\nce_a,2\n', per='cell' if per == 'cell' else None)
    assert result.quantity == cd.Quantity(name, unit, per)
    assert result.value == pytest.approx(2 * factor)


def test_a_table_from_numpy(tmp_path):
    np.savetxt(tmp_path / 'results.txt', [[1, -1.5, 20], [0, -2.5, 30]], header='id energy volume')
    structures = list(cd.enumerate_candidates(paper(), 1))
    results = cd.read_results(structures, table=tmp_path / 'results.txt', key='energy', per='cell', match='index')
    assert [result.value for result in results] == [-2.5, -1.5]


@pytest.mark.parametrize('word', ['failed', 'crashed'])
def test_a_failed_first_row_is_no_header(tmp_path, word):
    results = read(tmp_path, f'name,energy\nrun_a,{word}\nrun_b,-1\nrun_c,\nrun_d,running\n', per='cell')
    assert [result.state for result in results] == ['failed', 'done', 'pending', 'pending']
    assert word in results[0].problem
    assert results[1].quantity.name == 'energy'


def test_repeated_ids(tmp_path):
    results = read(tmp_path, 'id,energy\nce_a,-1\nce_b,-2\nce_c,failed\nCE_A,-1.5\nce_b,-2.0\nce_c,-3\n', per='cell')
    np.testing.assert_array_equal([result.value for result in results], [np.nan, -2, -3])
    assert 'different values (-1.0, -1.5)' in results[0].problem


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    values=st.lists(st.floats(-1e5, 1e5), min_size=1, max_size=5),
    style=st.sampled_from([(',', '.'), (';', ','), (';', '.'), ('\t', '.'), (' ', '.'), ('|', '.')]),
    columns=st.permutations(['id', 'energy', 'volume', 'note']),
    index=st.booleans(),
)
def test_what_pandas_writes_comes_back(tmp_path_factory, values, style, columns, index):
    ids = [f'ce_{number}' for number in range(len(values))]
    frame = pd.DataFrame({'id': ids, 'energy': values, 'volume': 20.5, 'note': 'fine'})[columns]
    text = frame.to_csv(sep=style[0], decimal=style[1], index=index, index_label='row', lineterminator='\n')
    results = read(tmp_path_factory.mktemp('table'), text, key='energy', per='cell')
    assert [(result.id, result.value) for result in results] == list(zip(ids, values))


@pytest.mark.parametrize('per', ['cell', 'atom'])
@pytest.mark.parametrize(('first', 'right', 'wrong'), [(0, 'index', 'id'), (1, 'id', 'index')])
def test_a_table_that_counts_from_the_other_number_is_refused(tmp_path, per, first, right, wrong):
    rng = np.random.default_rng(0)
    structures = [Atoms(rng.choice([29, 47], size)) for size in rng.integers(2, 9, 30)]
    values = [rng.normal(-0.1 * own.numbers.sum(), 0.05) / (len(own) if per == 'atom' else 1) for own in structures]
    # Without the first and the last, every id fits a structure either way.
    (tmp_path / 't.csv').write_text('n,energy\n' + ''.join(f'{k + first},{values[k]}\n' for k in range(1, 29)))
    results = cd.read_results(structures, table=tmp_path / 't.csv', match=right, per=per)
    assert [result.value for result in results[1:-1]] == values[1:-1]
    with pytest.raises(ValueError, match='far better than its own'):
        cd.read_results(structures, table=tmp_path / 't.csv', match=wrong, per=per)


@pytest.mark.parametrize(
    ('header', 'key', 'factor'),
    [
        ('EnergyRy', None, units.Ry),
        ('TotalEnergy', None, 1),
        ('energy_kJ_mol', None, units.kJ / units.mol),
        ('energy (kJ per mol)', None, units.kJ / units.mol),
        ('energy_kcal', None, units.kcal / units.mol),
        ('energy', 'energy (Ry)', units.Ry),
    ],
)
def test_more_ways_to_write_a_unit(tmp_path, header, key, factor):
    (tmp_path / 't.csv').write_text(f'Cutoff 50 Ry\nid,{header}\nce_a,-1.5\n')
    [result] = cd.read_results(tmp_path / 't.csv', key=key, per='cell')
    assert (result.quantity.name, result.value) == ('energy', pytest.approx(-1.5 * factor))


@pytest.mark.parametrize('top', ['id,energy_au', '# Energies in Ry\nid,energy', 'Results (Ha)\nid,E', '# units: Ry'])
def test_a_unit_in_doubt_is_asked_for(tmp_path, top):
    (tmp_path / 't.csv').write_text(f'{top}\nce_a,-1.5\n')
    with pytest.raises(ValueError, match='with `unit`'):
        cd.read_results(tmp_path / 't.csv', per='cell')
    assert cd.read_results(tmp_path / 't.csv', per='cell', unit='Ry')[0].value == -1.5 * units.Ry


def test_what_the_user_marks_as_unconverged_gives_no_value(tmp_path):
    (tmp_path / 't.csv').write_text('id,energy,Converged\nce_a,-1.5,no\nce_b,-1.6,yes\nce_c,,no\n')
    assert [result.state for result in cd.read_results(tmp_path / 't.csv', per='cell')] == ['failed', 'done', 'pending']
    database = ase.db.connect(tmp_path / 'own.db')
    for converged in (False, True):
        database.write(Atoms('Cu'), e_mix=0.1, converged=converged)
    results = cd.read_results(tmp_path / 'own.db', key='e_mix', per='atom')
    assert [result.state for result in results] == ['failed', 'done']


def test_an_id_may_be_the_path_of_its_folder():
    [result] = cd.read_results({'runs/ce_3f09a1c27b44/OUTCAR': -1.5}, per='cell')
    assert result.id == 'ce_3f09a1c27b44'
