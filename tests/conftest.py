import matplotlib
import pytest
from hypothesis import settings
from systems import SYSTEMS

matplotlib.use('Agg')
settings.register_profile('quick', max_examples=25, deadline=None, derandomize=True, database=None)
settings.load_profile('quick')


@pytest.fixture(params=list(SYSTEMS))
def cs(request):
    """Each of the lattices that most tests run over."""
    return SYSTEMS[request.param]()
