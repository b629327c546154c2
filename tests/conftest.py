import os
import shlex

import matplotlib
import pytest
from hypothesis import settings
from systems import SYSTEMS

from ce_design.cli import main

# Workers and notebooks inherit this. Their BLAS threads would otherwise fight for the cores.
os.environ.setdefault('OMP_NUM_THREADS', '1')
matplotlib.use('Agg')
settings.register_profile('quick', max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile('quick')


@pytest.fixture(params=list(SYSTEMS))
def cs(request):
    """Each of the lattices that most tests run over."""
    return SYSTEMS[request.param]()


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
