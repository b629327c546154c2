from pathlib import Path

import pytest

from ce_design.cli.commands.export import parse_options


def test_options_and_templates_reach_the_writer(run):
    run('select --lattice fcc:4.09 --species Ag,Pd --cutoffs 4 --max-size 2 -n 3 -o c.db')
    assert 'pseudopotential for Ag, Pd' in run('export c.db runs --format espresso-in', code=2)
    Path('job.sh').write_text('pw.x')
    options = 'pseudopotentials.Ag=ag.upf pseudopotentials.Pd=pd.upf ecutwfc=45 kpts=[3,4,5] tprnfor=true'
    assert '3 new' in run(f'export c.db runs --format espresso-in --option {options} --template job.sh')
    for folder in Path('runs').iterdir():
        text = ' '.join((folder / 'structure.pwi').read_text().split())
        assert 'ecutwfc = 45' in text and 'automatic 3 4 5' in text and 'tprnfor = .true.' in text
        assert (folder / 'job.sh').read_text() == 'pw.x'


@pytest.mark.parametrize(
    ('text', 'value'),
    [
        ('4', 4),
        ('1.d-8', 1e-8),
        ('.5', 0.5),
        ('.FALSE.', False),
        ('4,4,1', (4, 4, 1)),
        ('{"Ag": "ag.upf"}', {'Ag': 'ag.upf'}),
        ('Ag.pbe-n-kjpaw_psl.1.0.0.UPF', 'Ag.pbe-n-kjpaw_psl.1.0.0.UPF'),
        ('abs(-1)', 'abs(-1)'),
    ],
)
def test_values_are_data(text, value):
    assert parse_options([f'a.b={text}']) == {'a': {'b': value}}


@pytest.mark.parametrize(
    'entries', [['kspacing'], ['=1'], ['a=1', 'a=2'], ['a=1', 'a.b.c=2'], ['a={Ag:x}'], ['format=x']]
)
def test_bad_options(entries):
    with pytest.raises(ValueError, match='--option'):
        parse_options(entries)
