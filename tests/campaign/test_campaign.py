import subprocess
import sys

import ase.db
import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from campaign.small_campaigns import calculated, start, values
from icet import ClusterSpace
from systems import adsorbates, paper, small_pool, ternary

import ce_design as cd


def relax(structure):
    structure = structure.copy()
    structure.calc = EMT()
    BFGS(FrechetCellFilter(structure), logfile=None).run(fmax=0.03, steps=60)
    return structure


def test_three_rounds_with_relaxations_and_losses(tmp_path):
    cs = ClusterSpace(bulk('Pd', a=3.9), [5.6, 4.0], ['Au', 'Cu', 'Pd'])
    unseen = cd.sample_candidates(cs, 25, [7, 8], random_seed=0)
    truth = np.array([relax(structure).get_potential_energy() / len(structure) for structure in unseen])
    pool = cd.enumerate_candidates(cs, 6)
    cd.TrainingSetDesigner(cs, pool).select(7, random_seed=0).write(tmp_path / 'campaign.db')
    campaign = cd.Campaign(tmp_path / 'campaign.db')
    errors, taus, rng = [], [], np.random.default_rng(0)
    for number in range(3):
        if number:
            design = campaign.designer().select(7, random_seed=number)
            # A round's gain depends on which jobs are lost, so it is judged before that, against random batches.
            judge = cd.TrainingSetDesigner(cs, pool, base_structures=campaign.fit().structures)
            by_chance = [judge.score(pool[rng.choice(len(pool), 7, replace=False)]) for _ in range(20)]
            assert judge.score(design.structures) < min(by_chance)
            campaign.add(design)
        lost, broken, *others = campaign.export(tmp_path / 'runs')
        (broken / 'relaxed.traj').write_text('killed')
        for folder in others:
            ase.io.write(folder / 'relaxed.traj', relax(ase.io.read(folder / 'POSCAR')))
        report = campaign.add_results(tmp_path / 'runs')
        assert len(report.recorded) == 5 and lost.name in report.missing
        assert 'cannot read' in report.failed[broken.name]
        assert campaign.mark_failed() == [lost.name]
        fit = campaign.fit()
        errors.append(np.sqrt(np.mean((fit.predict(unseen)[0] - truth) ** 2)))
        taus.append(cd.TrainingSetDesigner(cs, unseen).score(fit.structures))
    assert taus[1] < 0.7 * taus[0]
    assert errors[2] < 0.8 * errors[0]
    assert len(campaign.status().ids('done')) == 15 and len(campaign.status().ids('failed')) == 6


def test_results_without_ids_find_their_rows(cs, tmp_path):
    campaign, design = start(tmp_path / 'campaign.db', cs)
    results = [calculated(s.repeat((2, 1, 1)), -2.0 * k * len(s)) for k, s in enumerate(design.structures)]
    assert campaign.add_results(results[::-1]).recorded == design.ids[::-1]
    np.testing.assert_allclose(values(campaign)[design.ids], -np.arange(6))


def test_importing_twice_changes_nothing(tmp_path):
    campaign, design = start(tmp_path / 'campaign.db', paper())
    pool = cd.enumerate_candidates(paper(), 3)
    results = [calculated(s, -1.0 * k) for k, s in enumerate([*pool, pool[5]])]
    first, content = campaign.add_results(results), (tmp_path / 'campaign.db').read_bytes()
    second = campaign.add_results(results)
    assert len(first.recorded) == 11 and second.unchanged == first.recorded and not second.recorded
    assert (tmp_path / 'campaign.db').read_bytes() == content


def test_conflicts_unknown_ids_and_nan(tmp_path):
    campaign, design = start(tmp_path / 'campaign.db', adsorbates())
    first, second = design.ids[:2]
    report = campaign.add_results({first: -2.0, second: np.nan, 'ce_0': 1.0}, per='atom')
    expected = -2.0 * np.count_nonzero(design.structures[0].numbers) / len(design.structures[0])
    assert values(campaign)[first] == expected and list(report.failed) == [second] and report.missing == design.ids[2:]
    assert 'no structure with this id' in str(report)
    assert 'overwrite' in str(campaign.add_results({first: -3.0}, per='site')) and values(campaign)[first] == expected
    campaign.add_results({first: -3.0, second: -4.0}, per='site', overwrite=True)
    assert values(campaign)[[first, second]].tolist() == [-3, -4]


def test_a_result_with_other_atoms_or_off_the_lattice_is_not_used(tmp_path):
    campaign, design = start(tmp_path / 'campaign.db', ternary())
    other, melted = calculated(design.structures[1], -1.0), design.structures[2].repeat(2)
    melted.rattle(0.8, seed=0)
    melted = calculated(melted, -1.0)
    other.info['ce_id'], melted.info['ce_id'] = design.ids[0], design.ids[2]
    report = campaign.add_results([other, melted])
    assert 'other atoms' in report.failed[design.ids[0]] and 'off the lattice' in report.failed[design.ids[2]]
    assert not report.recorded


def test_a_running_job_stays_planned(tmp_path):
    campaign, _ = start(tmp_path / 'campaign.db', paper())
    folder = campaign.export(tmp_path / 'runs')[0]
    (folder / 'OUTCAR').write_text(' vasp.6.4.2\n  free  energy   TOTEN  =  -1.0 eV\n')
    assert folder.name in campaign.add_results(tmp_path / 'runs').waiting
    assert folder.name in campaign.status().ids('planned')


def test_a_queue_can_work_through_the_database(tmp_path):
    campaign, design = start(tmp_path / 'campaign.db', adsorbates())
    database = ase.db.connect(tmp_path / 'campaign.db')
    rows = list(database.select(ce_status='planned'))
    for row in rows[:4]:
        assert 'X' not in row.symbols and row.symbols == sorted(row.symbols)
        database.update(row.id, atoms=calculated(row.toatoms(), -12.0))
    database.update(rows[4].id, ce_status='failed')
    status = campaign.status()
    assert (status.ids('done'), status.ids('failed'), status.ids('planned')) == (
        design.ids[:4],
        design.ids[4:5],
        design.ids[5:],
    )
    np.testing.assert_allclose(campaign.fit().values, [-12 / len(s) for s in design.structures[:4]])
    assert cd.Design.read(tmp_path / 'campaign.db').ids == design.ids


def test_pending_structures_count_and_failed_ones_do_not(tmp_path):
    campaign, design = start(tmp_path / 'campaign.db', paper(), 12)
    assert campaign.designer().score() == pytest.approx(design.tau)
    campaign.mark_failed(design.ids[:3])
    designer = campaign.designer()
    assert designer.score() == pytest.approx(
        cd.TrainingSetDesigner(paper(), small_pool(paper())).score(design.structures[3:])
    )
    replacement = designer.select(3, hedge=False, random_seed=0)
    pool = small_pool(paper())
    same_task = cd.TrainingSetDesigner(paper(), pool, base_structures=design.structures, base_weights=[0] * 3 + [1] * 9)
    assert not set(replacement.ids) & set(design.ids)
    assert replacement.tau == pytest.approx(same_task.select(3, hedge=False, random_seed=1).tau, rel=0.02)
    with pytest.raises(ValueError, match='already holds'):
        campaign.add(design)
    with pytest.raises(ValueError, match='another parent cell or other species'):
        cd.Campaign(tmp_path / 'campaign.db', ternary())


KILLED = """
import os, sys, ase.db.sqlite, ce_design as cd
campaign = cd.Campaign(sys.argv[1])
design, write, calls = campaign.designer().select(20), ase.db.sqlite.SQLite3Database._write, []
def dying(*arguments):
    calls.append(write(*arguments))
    if len(calls) == 15:
        os._exit(9)
ase.db.sqlite.SQLite3Database._write = dying
campaign.add(design)
"""


def test_a_killed_write_leaves_the_earlier_data_whole(tmp_path):
    campaign, design = start(tmp_path / 'campaign.db', paper())
    campaign.add_results({design.ids[0]: -1.0}, per='site')
    before = campaign.status().to_dataframe()
    assert subprocess.run([sys.executable, '-c', KILLED, tmp_path / 'campaign.db']).returncode == 9
    assert campaign.status().to_dataframe().equals(before) and cd.Design.read(campaign.path).ids == design.ids
    campaign.add(campaign.designer().select(2))
    assert len(campaign.status().ids('planned')) == 7
