import sys
from pathlib import Path

import pytest

import ce_design as cd

SELECT = 'select --lattice fcc:4.0 --species Ag,Pd --cutoffs 5 --max-size 5 -n 4 --effort 0.1 --seed 0 -o a.db'

SETUP = """
from ase.calculators.emt import EMT
def make(asap_cutoff):
    assert asap_cutoff is True
    return EMT()
"""


def test_named_calculators_and_a_target(run, monkeypatch):
    monkeypatch.setattr(sys, 'path', list(sys.path))
    run(SELECT)
    assert '--max-steps' in run('run a.db --calculator EMT --max-steps 1 --fmax 1e-9', 2)
    Path('my_setup.py').write_text(SETUP)
    assert 'recorded : 4' in run('run a.db --calculator my_setup:make --option asap_cutoff=true --retry')
    assert '--max-structures' in run('run a.db --calculator emt --target-tau 1e-4 --max-structures 6 -n 1', 2)
    assert [record.round for record in cd.Campaign('a.db').status().records] == [1, 1, 1, 1, 2, 3]
    assert 'the target is met' in run('run a.db --calculator emt --target-tau 100')


@pytest.mark.parametrize('name', ['emtt', 'no_such_module:make', 'math:nothing', 'builtins:dict'])
def test_a_wrong_calculator_changes_nothing(run, name):
    run(SELECT)
    assert f'--calculator {name}' in run(f'run a.db --calculator {name}', 2)
    assert len(cd.Campaign('a.db').status().ids('planned')) == 4
