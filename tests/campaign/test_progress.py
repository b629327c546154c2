import numpy as np
import pytest
from ase.calculators.emt import EMT
from campaign.small_campaigns import calculated, start, totals
from icet import ClusterSpace
from icet.tools import ConvexHull
from systems import icet_vectors, paper, slab, small_pool, sublattices, ternary

import ce_design as cd
from ce_design.campaign.progress import stored
from ce_design.plotting.campaigns import plot_progress


def emt(structures):
    return [calculated(structure, EMT().get_potential_energy(structure)) for structure in structures]


def add_round(campaign, count):
    design = campaign.designer().select(count, effort=0.05, random_seed=0)
    campaign.add(design)
    campaign.add_results(emt(design))
    return design


@pytest.mark.parametrize('system', [ternary, sublattices, slab])
def test_rounds_and_forecast_agree_with_doing_it_by_hand(system, tmp_path):
    cs = system()
    campaign, first = start(tmp_path / 'a.db', cs, 20)
    campaign.add_results(emt(first))
    earlier, before = campaign.fit(), campaign.progress(10)
    second = add_round(campaign, 10)
    assert 1000 * before.forecast.uncertainty == pytest.approx(second.error_mev)

    after = campaign.progress()
    table = after.to_dataframe()
    values = np.array([EMT().get_potential_energy(structure) / len(structure) for structure in second])
    misses = icet_vectors(cs, second) @ earlier.parameters - values
    assert table['n_structures'].tolist() == [20, 30] and after.forecast.n_structures == 10
    np.testing.assert_allclose(table['prediction_error'], [np.nan, np.sqrt(np.mean(misses**2))], rtol=1e-5)
    np.testing.assert_allclose(table['loo_error'], [earlier.loo_error, campaign.fit().loo_error])
    # No forecast can know how ten more results will revise σ, so the two are compared in units of it.
    assert after.error / campaign.fit().sigma == pytest.approx(before.forecast.error / earlier.sigma, rel=0.1)
    assert str(after).splitlines()[1].split()[:3] == ['meV', 'per', 'site']

    lines = {line.get_label(): line.get_ydata() for line in plot_progress(after).lines}
    np.testing.assert_allclose(lines['Expected error'], 1000 * table['error'])


def test_hull_changes_and_late_imports(tmp_path):
    cs = paper()
    campaign, first = start(tmp_path / 'a.db', cs, 6)
    campaign.add_results(emt(first))
    add_round(campaign, 6)
    campaign.add_results(emt(campaign.designer().select(5, effort=0.05, random_seed=0)))
    records = campaign.status().records
    hull = ConvexHull(
        [record.ideal.symbols.count('Pd') / len(record.ideal) for record in records],
        [record.accepted('energy') for record in records],
    )
    table = campaign.progress().to_dataframe()
    assert table['n_new'].tolist() == [6, 11]
    assert table['new_ground_states'][1] == sum(index >= 6 for index in hull.structures) > 0


def test_what_limits_the_error(tmp_path):
    narrow = ClusterSpace(paper().primitive_structure, [3.0], ['Ag', 'Pd'])
    campaign, design = start(tmp_path / 'narrow.db', narrow, 30)
    campaign.add_results(emt(design))
    assert campaign.progress().limited_by == 'cluster space' and campaign.audit().cutoffs.favours_wider

    # These values are a nearest-neighbour interaction and noise.
    campaign, design = start(tmp_path / 'noisy.db', narrow, 30)
    campaign.add_results(totals(narrow, design))
    assert campaign.progress().limited_by == 'noise' and not campaign.audit().cutoffs.favours_wider

    campaign, design = start(tmp_path / 'few.db', ternary(), 10)
    campaign.add_results(emt(design))
    assert campaign.progress().limited_by == 'data'


def test_status_with_results_that_tell_nothing(run, cs):
    campaign, design = start('a.db', cs, 12)
    assert 'Progress' not in run('status a.db') and 'no results' in campaign.progress().note
    for n_done in (1, 3, 12):
        campaign.add_results(dict.fromkeys(design.ids[:n_done], 0.0), per='site')
        output = run('status a.db')
        assert 'Progress' in output and 'more structures would' not in output


def test_progress_without_candidates(run):
    campaign = cd.Campaign.create('a.db', paper())
    campaign.add_results(emt(small_pool(paper())[:20]))
    progress = campaign.progress()
    assert progress.forecast is None and 'no candidates' in progress.note and progress.error > progress.sigma


def test_a_large_campaign_is_refitted_only_on_request(run, tmp_path, monkeypatch):
    campaign, design = start('a.db', paper(), 12)
    campaign.add_results(emt(design))
    second = add_round(campaign, 4)
    assert '4 more structures' in run('status a.db') and 'Progress' not in run('status a.db --no-progress')
    monkeypatch.setattr(stored, 'MOST_PARAMETERS', 2)
    output = run('status a.db')
    assert '--progress' in output and 'more structures' not in output
    assert float(output.splitlines()[-3].split()[-1]) == pytest.approx(second.error_mev, rel=1e-3)
    assert '7 more structures' in run('status a.db -n 7 --plot progress.png')
    assert (tmp_path / 'progress.png').stat().st_size > 1000
