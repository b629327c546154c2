"""Which row a result goes to, and which results are not stored."""

import numpy as np
import pytest
from ase.build import bulk
from campaign.small_campaigns import calculated, start, total_energy, totals, values
from icet import ClusterSpace
from systems import YSZ_CHARGES, adsorbates, closest, paper, total_charge, ysz

import ce_design as cd
from ce_design.fitting.values import Result


def test_one_id_with_two_values_stores_neither(tmp_path):
    campaign, design = start(tmp_path / 'campaign.db', paper())
    first, second = (calculated(design.structures[0], energy, design.ids[0]) for energy in (-1.0, -2.0))
    other = calculated(design.structures[1], -1.0, design.ids[1])
    report = campaign.add_results([first, second, other, other])
    assert len(report.rejected) == 2 and campaign.status().ids('done') == [design.ids[1]]
    assert design.ids[0] in campaign.status().ids('planned')


def test_a_converged_run_replaces_an_unconverged_one(tmp_path):
    campaign, design = start(tmp_path / 'campaign.db', paper())
    first, second = design.ids[:2]
    bad = [Result('first try', id=identifier, problem='it ran out of steps') for identifier in (first, second)]
    good = [Result('second try', id=identifier, value=-1.0) for identifier in (first, second)]
    assert list(campaign.add_results(bad[:1]).failed) == [first]
    report = campaign.add_results([*bad, *good])
    assert report.recorded == [first, second] and not report.failed
    assert not campaign.add_results(bad).failed and campaign.status().ids('done') == [first, second]


def test_a_hop_is_recorded_for_what_it_became(tmp_path):
    cs = ClusterSpace(bulk('LiO', 'rocksalt', a=4.2), [7.0], [['Li', 'X'], ['O']])
    pool = cd.enumerate_candidates(cs, 8, ranges={'X': (0.25, 0.25)})
    design = cd.TrainingSetDesigner(cs, pool[pool.n_sites == 16]).select(2, effort=0.1, random_seed=0)
    design.write(tmp_path / 'campaign.db')
    campaign, planned = cd.Campaign(tmp_path / 'campaign.db'), design.structures[0]
    for ion in np.flatnonzero(planned.numbers == 3):
        hopped = planned.copy()
        hopped.numbers[[np.flatnonzero(planned.numbers == 0)[0], ion]] = 3, 0
        if not np.allclose(cs.get_cluster_vector(hopped), cs.get_cluster_vector(planned)):
            break
    result = calculated(hopped, -32.0, design.ids[0])
    report = campaign.add_results([result])
    assert f'recorded as {report.recorded[0]}' in report.failed[design.ids[0]]
    fit = campaign.fit()
    np.testing.assert_allclose(cs.get_cluster_vector(fit.structures[0]), cs.get_cluster_vector(hopped))
    assert fit.values.tolist() == [-2] and campaign.add_results([result]).unchanged == report.recorded
    expected = cd.TrainingSetDesigner(cs, pool).score([hopped, design.structures[1]])
    assert campaign.designer(pool).score() == pytest.approx(expected)


@pytest.mark.parametrize('rule', ['charges', 'min_distance'])
def test_structures_outside_the_population_are_not_stored(tmp_path, rule):
    if rule == 'charges':
        cs, filters = ysz(), {'charges': YSZ_CHARGES}
    else:
        cs, filters = adsorbates(), {'min_distance': {'O': 3.0}}
    cd.TrainingSetDesigner(cs, cd.enumerate_candidates(cs, 3, **filters)).select(1).write(tmp_path / 'campaign.db')
    structures = [s for s in cd.enumerate_candidates(cs, 2) if s.numbers.all() or rule == 'min_distance']
    is_allowed = [
        total_charge(s, YSZ_CHARGES) == 0 if rule == 'charges' else closest(s, 'O', 'O') >= 3 for s in structures
    ]
    report = cd.Campaign(tmp_path / 'campaign.db').add_results([calculated(s, -1.0) for s in structures])
    assert len(report.recorded) == sum(is_allowed) > 0 and len(report.rejected) == is_allowed.count(False) > 0


@pytest.fixture
def learned(tmp_path):
    """A campaign with 14 results, and four more structures."""
    campaign, design = start(tmp_path / 'campaign.db', paper(), 18)
    campaign.add_results(totals(paper(), design.structures[:14]))
    return campaign, design.ids[14:], design.structures[14:]


@pytest.mark.parametrize(('factor', 'shift', 'cause'), [(1 / 13.605693, 0, 'in Ry'), (1, 0.4, 'pseudopotentials')])
def test_impossible_values_are_held_until_accepted(learned, factor, shift, cause):
    campaign, ids, structures = learned
    wrong = [calculated(s, total_energy(paper(), s) * factor + shift * len(s)) for s in structures]
    report = campaign.add_results(wrong)
    assert list(report.held) == ids and not report.recorded and all(cause in text for text in report.held.values())
    assert len(campaign.fit().values) == 14 and campaign.status().ids('held') == ids
    assert list(campaign.add_results(wrong).held) == ids and campaign.export(campaign.path.parent / 'runs') == []
    assert campaign.add_results(totals(paper(), structures[:2])).recorded == ids[:2]
    assert campaign.accept() == ids[2:] and len(campaign.fit().values) == 18


def test_a_new_ground_state_is_not_held(learned):
    campaign, ids, structures = learned
    energy = total_energy(paper(), structures[0]) - 0.06 * len(structures[0])
    assert 20 * campaign.fit().predict(structures[:1])[1][0] < 0.06
    assert campaign.add_results([calculated(structures[0], energy)]).recorded == ids[:1]


def test_excluded_results_come_back_exactly(learned):
    campaign = learned[0]
    before, tau = values(campaign), campaign.designer(prior=None).score()
    identifier = before.index[3]
    campaign.exclude(identifier)
    assert identifier not in campaign.fit().labels and campaign.designer(prior=None).score() > tau
    assert not campaign.add_results({identifier: before[identifier]}, per='site').recorded
    assert campaign.include() == [identifier] and values(campaign).equals(before)
    with pytest.raises(ValueError, match='is not finished'):
        campaign.exclude(learned[1])


def test_a_result_without_an_id_does_not_take_the_row_of_one_that_has_it(tmp_path):
    campaign, design = start(tmp_path / 'campaign.db', paper())
    first, size = design.ids[0], len(design.structures[0])
    campaign.add_results([calculated(design.structures[0], -size), calculated(design.structures[0], -2 * size, first)])
    assert values(campaign).dropna().to_dict() == {first: -2, f'{first}-2': -1}
