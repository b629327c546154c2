"""Verdicts on real runs of ASE's optimisers, against what the optimiser itself says."""

import pickle

import ase.io
import numpy as np
import pytest
from ase.build import bulk, fcc111
from ase.calculators.emt import EMT
from ase.constraints import FixAtoms
from ase.filters import FrechetCellFilter, StrainFilter, UnitCellFilter
from ase.md import VelocityVerlet
from ase.optimize import BFGS

import ce_design as cd


def alloy(a=4.1, rattle=0.1):
    structure = bulk('Cu', a=a, cubic=True)
    structure.symbols[0] = 'Au'
    structure.rattle(rattle, seed=1)
    structure.calc = EMT()
    return structure


def slab():
    structure = fcc111('Cu', (1, 2, 3), a=3.9, vacuum=5, periodic=True)
    structure.constraints = FixAtoms(range(4))
    structure.calc = EMT()
    return structure


SYSTEMS = {
    'fixed cell': alloy,
    'slab': slab,
    'cell': lambda: FrechetCellFilter(alloy()),
    'cell with no forces': lambda: FrechetCellFilter(alloy(rattle=0)),
    'one axis': lambda: UnitCellFilter(alloy(3.9), mask=[0, 0, 1, 0, 0, 0]),
    'fixed volume': lambda: FrechetCellFilter(alloy(3.9), constant_volume=True),
    'cell only': lambda: StrainFilter(alloy()),
}


@pytest.mark.parametrize('kept', ['opt.traj', 'opt.traj and log', 'opt.extxyz'])
@pytest.mark.parametrize('system', SYSTEMS)
def test_cut_off_and_finished_relaxations(tmp_path, system, kept):
    path, target = tmp_path / 'opt.traj', SYSTEMS[system]()
    (tmp_path / 'copy').mkdir()
    optimizer = BFGS(target, trajectory=str(path), logfile=str(tmp_path / 'opt.log') if 'log' in kept else None)

    def result():
        if kept == 'opt.extxyz':
            ase.io.write(tmp_path / 'copy' / kept, ase.io.read(path, ':'))
        [found] = cd.read_results(tmp_path / 'copy' if kept == 'opt.extxyz' else path)
        return found

    for is_converged in optimizer.irun(fmax=0.05):
        if optimizer.nsteps == 1:
            assert not is_converged
            assert result().state == 'pending'
            assert 'not converged' in result().problem
    assert result().state == 'done', result().problem
    assert result().value == pytest.approx(getattr(target, 'atoms', target).get_potential_energy())


def test_a_relaxation_out_of_steps_has_failed_also_in_its_final_file(tmp_path):
    structure = alloy()
    BFGS(structure, trajectory=str(tmp_path / 'opt.traj'), logfile=None).run(fmax=0.01, steps=2)
    structure.write(tmp_path / 'final.traj')
    [result] = cd.read_results(tmp_path)
    assert result.state == 'failed'
    assert 'opt.traj' in result.problem
    assert cd.read_results(tmp_path, fmax=np.inf)[0].value == structure.get_potential_energy()


def test_the_log_tells_that_a_symmetric_cell_has_yet_to_relax(tmp_path):
    target = FrechetCellFilter(alloy(rattle=0))
    next(BFGS(target, trajectory=str(tmp_path / 'opt.traj'), logfile=str(tmp_path / 'opt.log')).irun(fmax=0.05))
    assert cd.read_results(tmp_path)[0].state == 'pending'


@pytest.mark.parametrize('with_final_file', [False, True])
@pytest.mark.parametrize(('other', 'state'), [(None, 'pending'), ('cell', 'pending'), ('fixed cell', 'done')])
def test_without_a_log_the_other_runs_tell_whether_a_first_step_is_the_last(tmp_path, other, state, with_final_file):
    targets = {'a': alloy(rattle=0)} | ({'b': SYSTEMS[other]()} if other else {})
    for name, target in targets.items():
        (tmp_path / name).mkdir()
        BFGS(target, trajectory=str(tmp_path / name / 'opt.traj'), logfile=None).run(fmax=0.05)
        if with_final_file:
            getattr(target, 'atoms', target).write(tmp_path / name / 'final.traj')
    assert cd.read_results(tmp_path)[0].state == state
    assert cd.read_results(tmp_path, smax=np.inf)[0].value == targets['a'].get_potential_energy()


def test_a_first_step_without_stress_is_the_last(tmp_path):
    structure = bulk('Cu', a=3.59)
    structure.calc = EMT()
    BFGS(FrechetCellFilter(structure), trajectory=str(tmp_path / 'opt.traj'), logfile=None).run(fmax=0.05)
    assert len(ase.io.read(tmp_path / 'opt.traj', ':')) == 1
    assert cd.read_results(tmp_path)[0].state == 'done'


def test_molecular_dynamics_is_no_result_even_with_small_forces(tmp_path):
    VelocityVerlet(alloy(rattle=0.001), 0.1, trajectory=str(tmp_path / 'md.traj')).run(3)
    [result] = cd.read_results(tmp_path)
    assert result.state == 'failed' and 'neither a relaxation' in result.problem


def test_single_points_count_unless_the_user_sets_limits():
    structure = alloy()
    stress = np.abs(structure.get_stress()).max() / ase.units.GPa
    force = np.linalg.norm(structure.get_forces(), axis=1).max()
    limits = [{}, {'fmax': 1.01 * force, 'smax': 1.01 * stress}, {'fmax': 0.99 * force}, {'smax': 0.99 * stress}]
    assert [cd.read_results(structure, **own)[0].state for own in limits] == ['done', 'done', 'failed', 'failed']


def test_a_pickled_trajectory_is_not_unpickled(tmp_path, monkeypatch):
    (tmp_path / 'old.traj').write_bytes(b'PickleTrajectory' + pickle.dumps({'version': 3}))
    loaded = []
    monkeypatch.setattr(pickle, 'load', loaded.append)
    assert cd.read_results(tmp_path)[0].state == 'failed'
    assert not loaded


def test_a_single_point_before_the_relaxation_is_not_its_last_stage(tmp_path):
    structure = alloy()
    structure.get_forces()
    structure.write(tmp_path / 'scf.traj')
    BFGS(structure, trajectory=str(tmp_path / 'relax.traj'), logfile=None).run(fmax=0.05)
    assert [result.value for result in cd.read_results(tmp_path)] == [structure.get_potential_energy()]
