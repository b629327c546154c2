"""Later rounds go on as the first began."""

import numpy as np
import pytest
from ase.build import bulk
from ase.constraints import FixAtoms
from campaign.small_campaigns import start, totals
from icet import ClusterSpace
from systems import adsorbates, icet_vectors, paper

import ce_design as cd
from ce_design.campaign.progress.stored import tabulate_stored
from ce_design.campaign.rounds import Rounds

QUICK = {'effort': 0.1, 'random_seed': 0}
RANGES = {'Pd': (0.25, 0.5)}


def begin(path, design):
    design.write(path / 'campaign.db')
    return cd.Campaign(path / 'campaign.db')


@pytest.mark.parametrize('kind', ['enumerated', 'sampled', 'sliced', 'given'])
def test_the_candidates_are_kept(tmp_path, kind):
    pool = cd.enumerate_candidates(paper(), 5, ranges=RANGES)
    if kind == 'sampled':
        pool = cd.sample_candidates(paper(), 20, [8, 9], ranges=RANGES)
    elif kind == 'sliced':
        pool = pool[::2]
    elif kind == 'given':
        pool = list(pool)
        for structure in pool:
            structure.set_constraint(FixAtoms([0]))
    campaign = begin(tmp_path, cd.TrainingSetDesigner(paper(), pool).select(3, **QUICK))
    campaign.add(campaign.designer().select(2, **QUICK))
    np.testing.assert_array_equal(icet_vectors(paper(), campaign.candidates()), icet_vectors(paper(), pool))
    np.testing.assert_allclose(
        cd.Design.read(campaign.path).domain.matrix, cd.Design.read(campaign.path, 1).domain.matrix
    )
    assert all(bool(record.ideal.constraints) == (kind == 'given') for record in campaign.status().records)


def test_a_given_domain_is_kept_until_another_is_chosen(tmp_path):
    pool = cd.enumerate_candidates(paper(), 5)
    uniform = cd.UniformCompositionDomain(paper(), ranges=RANGES)
    campaign = begin(tmp_path, cd.TrainingSetDesigner(paper(), pool, domain=uniform).select(4, **QUICK))
    campaign.add(campaign.designer().select(2, **QUICK))
    np.testing.assert_allclose(campaign.designer().domain.matrix, uniform.matrix)
    narrow = ClusterSpace(bulk('Ag', a=4.0), [4.1], ['Ag', 'Pd'])
    expected = cd.UniformCompositionDomain(narrow, ranges=RANGES).matrix
    np.testing.assert_allclose(cd.Campaign(campaign.path, narrow).designer().domain.matrix, expected)
    campaign.add(campaign.designer(domain=None).select(2, **QUICK))
    np.testing.assert_allclose(campaign.designer().domain.matrix, cd.TrainingSetDesigner(paper(), pool).domain.matrix)


def test_ground_states_follow_the_fit(tmp_path):
    campaign, design = start(tmp_path / 'campaign.db', paper(), 12)
    campaign.add_results(totals(paper(), design.structures))
    first = cd.GroundStateDomain(campaign.fit(), campaign.candidates())
    design = campaign.designer(domain=first).select(3, **QUICK)
    campaign.add(design)
    campaign.add_results(totals(paper(), design.structures))
    second = cd.GroundStateDomain(campaign.fit(), campaign.candidates())
    np.testing.assert_array_equal(campaign.designer().domain.probabilities, second.probabilities)
    np.testing.assert_allclose(cd.Design.read(campaign.path).domain.matrix, first.matrix, atol=1e-12)


def test_generated_rounds_keep_their_cells_and_ranges(tmp_path):
    first = cd.TrainingSetDesigner(paper()).generate(3, [8], ranges=RANGES, **QUICK)
    campaign = begin(tmp_path, first)
    assert campaign.designer().audit().tau == pytest.approx(first.tau)
    second = campaign.designer().generate(4, **QUICK)
    assert all(len(s) == 8 and 2 <= s.symbols.count('Pd') <= 4 for s in second.structures)
    np.testing.assert_allclose(second.domain.matrix, first.domain.matrix)


def test_a_matrix_is_stored_once(tmp_path):
    cs = ClusterSpace(bulk('Ag', a=4.0), [6.0, 4.95], ['Ag', 'Au', 'Cu', 'Pd'])
    rows = np.random.default_rng(0).normal(size=(len(cs), len(cs)))
    matrix = rows.T @ rows
    designer = cd.TrainingSetDesigner(cs, cd.enumerate_candidates(cs, 3), domain=matrix, prior=matrix)
    campaign = begin(tmp_path, designer.select(1, **QUICK))
    size = campaign.path.stat().st_size
    for _ in range(2):
        campaign.add(campaign.designer().select(1, **QUICK))
    assert campaign.path.stat().st_size - size < matrix.nbytes / 4


def test_the_fit_knows_the_campaigns_minimum_distance(tmp_path):
    pool = cd.enumerate_candidates(adsorbates(), 3, min_distance={'O': 3.0})
    design = cd.TrainingSetDesigner(adsorbates(), pool).select(4, **QUICK)
    campaign = begin(tmp_path, design)
    campaign.add_results(dict.fromkeys(design.ids, -1.0), per='site')
    covered = next(s for s in cd.enumerate_candidates(adsorbates(), 1) if 'O' in s.symbols)
    with pytest.raises(ValueError, match='knows nothing of closer pairs'):
        campaign.fit().predict([covered])


def test_the_domain_of_one_fit_holds_for_one_round(tmp_path):
    cs = paper()
    gradient = np.arange(len(cs), dtype=float)
    domain = cd.DomainMatrix(cs, np.outer(gradient, gradient))
    domain._reusable = False
    candidates = cd.enumerate_candidates(cs, 4)
    cd.TrainingSetDesigner(cs, candidates, domain=domain).select(3, effort=0.1).write(tmp_path / 'a.db')
    np.testing.assert_allclose(cd.Design.read(tmp_path / 'a.db').domain.matrix, domain.matrix)
    default = cd.TrainingSetDesigner(cs, candidates).domain
    np.testing.assert_allclose(cd.Campaign(tmp_path / 'a.db').designer().domain.matrix, default.matrix)


def test_a_round_aimed_at_a_temperature_leaves_no_error_in_mev(tmp_path):
    cs = paper()
    campaign, first = start(tmp_path / 'a.db', cs, count=12)
    campaign.add_results(totals(cs, first.structures))
    campaign.add(campaign.designer().select(2, **QUICK))
    gradient = 1e4 * np.arange(len(cs))
    domain = cd.DomainMatrix(cs, np.outer(gradient, gradient), 'the ordering temperature')
    domain._reusable = domain._in_fit_unit = False
    campaign.add(campaign.designer(domain=domain).select(2, **QUICK))
    stored = cd.Design.read(campaign.path)
    assert stored.error_mev is None and campaign.designer(domain=stored.domain).sigma is None
    assert tabulate_stored(Rounds.read(campaign.path)).index.tolist() == [2]
    assert campaign.progress().domain == first.domain.description
