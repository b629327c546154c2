import numpy as np
import pytest
from systems import paper, slab, ternary

import ce_design as cd
from ce_design.adapters.cluster_spaces import with_cutoffs
from ce_design.adapters.cutoffs import widen

NOISE = 0.001


def draw_values(cs, pool):
    rng = np.random.default_rng(0)
    widths = np.minimum(cd.DecayPrior(30).get_matrix(cs).diagonal() ** -0.5, 100)
    return NOISE * (cd.get_cluster_vectors(cs, pool) @ (widths * rng.normal(size=len(cs))) + rng.normal(size=len(pool)))


@pytest.mark.parametrize('system', [paper, ternary, slab])
def test_cutoffs_that_are_too_short_are_found_out(system):
    pool = cd.sample_candidates(system(), 300, range(4, 13), random_seed=0)
    values = draw_values(system(), pool)
    narrow = cd.fit_cluster_expansion(with_cutoffs(system(), [3.0]), pool[:60], values[:60])
    verdict = narrow.judge_cutoffs()
    wide = cd.fit_cluster_expansion(verdict.cluster_space, pool[:60], values[:60])
    assert verdict.favours_wider and 'the data favour the wider' in str(narrow)
    assert verdict.log_evidence_gain == pytest.approx(wide.log_evidence - narrow.log_evidence, abs=0.5)
    for fit, expected in ((narrow, verdict.error), (wide, verdict.wider_error)):
        assert 1 / 1.5 < np.std(fit.predict(pool[60:])[0] - values[60:]) / expected < 1.5


def test_cutoffs_that_suffice_are_left_alone():
    pool = cd.sample_candidates(paper(), 60, range(4, 13), random_seed=0)
    values = draw_values(paper(), pool)
    assert cd.fit_cluster_expansion(paper(), pool, values).judge_cutoffs().log_evidence_gain < 0
    proposed = widen(paper())
    for cs in (proposed, with_cutoffs(proposed, proposed.cutoffs)):
        assert cd.fit_cluster_expansion(cs, pool, values).judge_cutoffs() is None
