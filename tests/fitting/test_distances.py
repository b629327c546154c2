import numpy as np
import pytest
from systems import adsorbates, closest

import ce_design as cd


def test_a_rule_that_the_structures_only_show_marks_predictions_and_refuses_none():
    cs = adsorbates()
    allowed = cd.enumerate_candidates(cs, 6, min_distance={'O': 3.0})
    values = np.random.default_rng(0).normal(0, 0.01, len(allowed))
    everything = cd.enumerate_candidates(cs, 2)
    n_close = sum(closest(structure, 'O', 'O') < 3 for structure in everything)
    with pytest.raises(ValueError, match='knows nothing of closer pairs'):
        cd.fit_cluster_expansion(cs, allowed, values).predict(everything)
    with pytest.warns(UserWarning, match=f'keep O–O .* {n_close} of the given'):
        means, deviations = cd.fit_cluster_expansion(cs, list(allowed), values).predict(everything)
    assert np.isfinite(means).all() and np.isfinite(deviations).all()
