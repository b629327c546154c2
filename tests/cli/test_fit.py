import re

import numpy as np
import pytest
from ase.calculators.emt import EMT
from icet import ClusterExpansion

import ce_design as cd


@pytest.fixture
def campaign(run):
    """A finished round with proposed cutoffs."""
    assert 'proposed cutoffs' in run('select --lattice fcc:3.8 --species Cu,Au --max-size 6 -n 14 --seed 0 -o c.db')
    design = cd.Design.read('c.db')
    campaign = cd.Campaign('c.db')
    campaign.add_results(dict(zip(design.ids, map(EMT().get_potential_energy, design))), per='cell')
    return campaign


def test_proposed_cutoffs_give_a_compact_model_and_ground_states(run, campaign):
    text = run('fit c.db -o small.ce --hull hull.png --show-per atom')
    assert 'orbits kept' in text and 'calculated hull' in text and re.search(r'ce_\w{12} +Au ', text)
    assert 'compact' not in run('fit c.db -o whole.ce --no-compact')
    small, whole = ClusterExpansion.read('small.ce'), ClusterExpansion.read('whole.ce')
    fit = campaign.fit()
    assert len(small) < len(whole) / 4
    np.testing.assert_allclose(whole.parameters, fit.parameters)
    np.testing.assert_allclose([small.predict(s) for s in fit.structures], fit.values, atol=5 * fit.sigma)


def test_generate_takes_a_target_and_workers(run, campaign):
    target = campaign.designer(()).score() / 2
    run(f'generate c.db --size 12 --target-tau {target} --effort 0.2 --jobs 2 --seed 0')
    design = cd.Design.read('c.db')
    assert design.tau <= target < design.prefix_taus[-2]
