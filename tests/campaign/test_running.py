import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from ase.calculators.emt import EMT
from ase.filters import FrechetCellFilter
from ase.optimize import FIRE
from campaign.small_campaigns import start, values
from joblib import parallel_config
from systems import adsorbates, paper, slab, sublattices, ternary

import ce_design as cd
from ce_design.campaign.running.claims import Claim, claim_path
from ce_design.campaign.running.runner import MAX_DEATHS


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Fussy(EMT):
    """Fails on some ids, and leaves a file for the others."""

    def __init__(self, refused=()):
        super().__init__()
        self.refused = refused

    def calculate(self, atoms, *arguments):
        if atoms.info['ce_id'] in self.refused:
            raise RuntimeError('no\nconvergence')
        super().calculate(atoms, *arguments)
        Path(self.directory, 'output').write_text(atoms.info['ce_id'])


@pytest.mark.parametrize('system', [ternary, slab])
def test_results_are_those_of_a_relaxation_by_hand(system, tmp_path):
    campaign, design = start('a.db', system(), 3)
    assert campaign.run(EMT(), fmax=0.005).recorded == design.ids
    for structure, record in zip(design, campaign.status().records):
        assert np.allclose(record.relaxed.cell, structure.cell) == (system is slab)
        structure.calc = EMT()
        FIRE(structure if system is slab else FrechetCellFilter(structure), logfile=None).run(fmax=0.005)
        assert values(campaign)[record.id] == pytest.approx(structure.get_potential_energy() / len(structure), abs=1e-4)
    assert [path.name for path in tmp_path.iterdir()] == ['a.db']
    assert campaign.run(EMT()).recorded == []


@pytest.mark.parametrize('system', [sublattices, adsorbates])
def test_single_points_leave_out_vacancies(system):
    campaign, design = start('a.db', system(), 4)
    campaign.run(EMT, max_steps=0)
    expected = [EMT().get_potential_energy(s[s.numbers > 0]) / len(s) for s in design]
    np.testing.assert_allclose(values(campaign)[design.ids], expected, atol=1e-9)


def test_failures_are_survived_and_can_be_retried():
    campaign, design = start('a.db', paper(), 4)
    first, *middle, last = design.ids
    report = campaign.run(Fussy([first, last]), max_steps=0)
    assert report.recorded == middle and campaign.status().ids('failed') == [first, last]
    assert 'RuntimeError: no convergence' in report.failed[first]
    assert [Path(name, 'output').read_text() for name in middle] == middle
    report = campaign.run(EMT(), retry=True, max_steps=1, fmax=1e-9)
    assert not report.recorded and 'did not converge in 1 steps' in report.failed[last]
    assert campaign.run(EMT(), retry=True).recorded == [first, last]


@pytest.mark.parametrize('count', [3, 12])
def test_a_broken_calculator_fails_no_structure(count):
    campaign, design = start('a.db', paper(), count)
    with pytest.raises(ValueError, match='stay planned.*no convergence'):
        campaign.run(Fussy(design.ids))
    assert campaign.status().ids('planned') == design.ids
    assert sorted(campaign.run(EMT(), max_steps=0).recorded) == sorted(design.ids)


def test_a_living_claim_is_left_and_a_deadly_structure_fails():
    campaign, design = start('a.db', paper(), 3)
    living, deadly, free = design.ids
    claim = Claim.take(campaign.path, living)
    for _ in range(MAX_DEATHS):
        Claim.take(campaign.path, deadly)._connection.close()
        Claim.take(campaign.path, free).release()
    report = campaign.run(EMT(), max_steps=0)
    assert report.recorded == [free] and 'died' in report.failed[deadly] and 'last 1' in report.stop_reason
    claim.release()
    assert campaign.run(EMT(), max_steps=0).recorded == [living]


WORKER = """
import sys, time
from pathlib import Path
from ase.calculators.emt import EMT
import ce_design as cd

class Logged(EMT):
    def calculate(self, atoms, *arguments):
        with open(sys.argv[1], 'a') as log:
            print(atoms.info['ce_id'], file=log)
        if sys.argv[1] == 'killed' and len(Path('killed').read_text().split()) == 2:
            time.sleep(600)
        while sys.argv[1] == 'survivor' and len(Path('survivor').read_text().split()) == 4 and not Path('go').exists():
            time.sleep(0.05)
        super().calculate(atoms, *arguments)

cd.Campaign('a.db').run(Logged(), max_steps=0)
"""


def logged(name):
    return Path(name).read_text().split() if Path(name).exists() else []


def wait_for(process, name, count):
    while len(logged(name)) < count:
        assert process.poll() is None
        time.sleep(0.05)


@pytest.mark.skipif(os.name != 'posix', reason='needs signals')
def test_two_processes_of_which_one_is_killed_lose_nothing(tmp_path):
    campaign, design = start('a.db', paper(), 6)
    environment = os.environ | {'PYTHONPATH': str(Path(cd.__file__).parents[1])}
    processes = [subprocess.Popen([sys.executable, '-c', WORKER, 'killed'], env=environment)]
    try:
        wait_for(processes[0], 'killed', 2)
        # A suspended process gives no sign of life, but keeps its claim.
        processes[0].send_signal(signal.SIGSTOP)
        processes.append(subprocess.Popen([sys.executable, '-c', WORKER, 'survivor'], env=environment))
        wait_for(processes[1], 'survivor', 4)
        assert logged('survivor') == design.ids[2:] and Claim.take(campaign.path, design.ids[1]) is None
        processes[0].kill()
        processes[0].wait()
        Path('go').touch()
        assert processes[1].wait() == 0
    finally:
        for process in processes:
            process.kill()
    assert logged('survivor') == [*design.ids[2:], design.ids[1]]
    expected = [EMT().get_potential_energy(structure) / len(structure) for structure in design]
    np.testing.assert_allclose(values(campaign)[design.ids], expected, atol=1e-9)
    assert not claim_path(campaign.path, design.ids[1]).exists()


@pytest.mark.parametrize('backend', ['threading', 'loky', 'dask'])
def test_workers_give_the_same_results(backend):
    campaign, design = start('a.db', ternary(), 7)
    cluster = nullcontext()
    if backend == 'dask':
        client = pytest.importorskip('distributed').Client
        cluster = client(processes=False, n_workers=1, threads_per_worker=2, dashboard_address=None)
    with cluster, parallel_config(backend=backend):
        assert sorted(campaign.run(EMT(), max_steps=0, n_jobs=2).recorded) == sorted(design.ids)
    expected = [EMT().get_potential_energy(structure) / len(structure) for structure in design]
    np.testing.assert_allclose(values(campaign)[design.ids], expected, atol=1e-9)


def test_a_worker_that_crashes_fails_only_its_structure():
    campaign, design = start('a.db', paper(), 5)
    deadly = design.ids[1]

    class Crashing(EMT):
        def calculate(self, atoms, *arguments):
            if atoms.info['ce_id'] == deadly:
                os._exit(1)
            super().calculate(atoms, *arguments)

    report = campaign.run(Crashing, max_steps=0, n_jobs=2)
    assert len(report.recorded) == 4 and list(report.failed) == [deadly] and 'crashed' in report.failed[deadly]


def test_two_copies_reach_a_target_together():
    campaign, design = start('a.db', paper(), 6)
    options = {'max_steps': 0, 'target_tau': design.tau / 5, 'n_structures': 5, 'random_seed': 0}
    with ThreadPoolExecutor(2) as pool:
        reports = list(pool.map(lambda _: cd.Campaign('a.db').run(EMT(), **options), range(2)))
    records = campaign.status().records
    assert all(report.target_met for report in reports) and campaign.designer().score() <= design.tau / 5
    assert sorted(reports[0].recorded + reports[1].recorded) == sorted(record.id for record in records)
    assert sorted(reports[0].new_rounds + reports[1].new_rounds) == list(range(2, records[-1].round + 1))


def test_a_target_in_mev_is_bounded_and_then_met():
    campaign, _ = start('a.db', paper(), 6)
    report = campaign.run(EMT(), max_steps=0, target_mev=1e-6, max_structures=14, random_seed=0)
    assert not report.target_met and len(report.recorded) == 14 and 'max_structures' in report.stop_reason
    target = 0.9 * report.error_mev
    assert campaign.run(EMT(), max_steps=0, target_mev=target, random_seed=0).target_met
    claimed = np.sum(campaign.fit().covariance * campaign.designer().domain.matrix) ** 0.5
    assert 1000 * claimed <= 1.001 * target


def test_a_run_ends_with_its_candidates_and_goes_on_generating():
    candidates = cd.enumerate_candidates(paper(), 3)
    cd.TrainingSetDesigner(paper(), candidates).select(4, effort=0.1).write('a.db')
    report = cd.Campaign('a.db').run(EMT(), max_steps=0, target_tau=1e-6)
    assert len(report.recorded) == len(candidates) and 'no candidate is left' in report.stop_reason
    cd.TrainingSetDesigner(paper()).generate(2, 12, effort=0.05).write('b.db')
    cd.Campaign('b.db').run(EMT(), max_steps=0, target_tau=1e-6, max_structures=3)
    assert [(r.round, len(r.ideal), r.status) for r in cd.Campaign('b.db').status().records][-1] == (2, 12, 'done')


@pytest.mark.parametrize(
    'options, text',
    [({'fmax': 0}, 'fmax'), ({'n_structures': 3}, 'target_mev'), ({'target_mev': 1}, 'design a first')],
)
def test_mistakes_are_refused(options, text):
    with pytest.raises(ValueError, match=text):
        cd.Campaign.create('a.db', paper()).run(EMT, **options)
