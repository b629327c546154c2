"""The time and the peak memory of each feature, in Python and by command, on a usual job and on one ten times as large.

It needs Linux, which reports a process's peak memory.
"""

import argparse
import contextlib
import os
import pickle
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import ase.io
import numpy as np
import pandas as pd
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from common import show, timed
from icet.input_output.logging_tools import set_log_config
from mchammer.calculators import ClusterExpansionCalculator
from mchammer.ensembles import CanonicalEnsemble

import ce_design as cd

SPECIES = ['Cu', 'Ni', 'Pd']
PARENT = bulk('Cu', a=3.7)
SPACE = f'--lattice fcc:3.7 --species {",".join(SPECIES)}'
CELL_SIZE = 27


class Job(NamedTuple):
    """The largest candidate in cells, and the factor on every count."""

    max_size: int
    scale: int


# 1,081 and 9,808 candidates.
JOBS = {'usual': Job(6, 1), 'tenfold': Job(8, 10)}
WARM_UP = Job(5, 1)
N_PICKS, N_GENERATED, N_SAMPLED, N_RUN, N_FRAMES = 30, 10, 1000, 3, 70
# A process inherits its parent's peak memory, so a small one starts each command and reports its peak.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], capture_output=True, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Steps:
    """Runs named steps, and keeps the seconds and the peak megabytes of each."""

    def __init__(self):
        self.measured = {}

    def python(self, name, function):
        Path('/proc/self/clear_refs').write_text('5')
        result, seconds = timed(function)
        peak = re.search(r'VmHWM:\s+(\d+)', Path('/proc/self/status').read_text())[1]
        self.measured[name] = seconds, int(peak) / 1000
        return result

    def command(self, name, line, **environment):
        command = [sys.executable, '-c', LAUNCHER, sys.executable, '-m', 'ce_design', *line.split()]
        kilobytes, seconds = timed(lambda: subprocess.check_output(command, env=os.environ | environment))
        self.measured[name] = seconds, int(kilobytes) / 1000


def true_energies(cs, structures, seed=0):
    """Energies per site from a model that is drawn from the prior, with 1 meV of noise."""
    widths = 1 / np.sqrt(cd.DecayPrior().get_matrix(cs).diagonal() + 1e-3)
    parameters = 2e-3 * widths * np.random.default_rng(0).normal(size=len(cs))
    noise = np.random.default_rng(seed).normal(0, 1e-3, len(structures))
    return cd.get_cluster_vectors(cs, structures) @ parameters + noise


def calculate(cs, runs):
    """Stand in for DFT: rattle and strain each structure, and give it an energy."""
    rng, folders = np.random.default_rng(0), sorted(Path(runs).iterdir())
    structures = [ase.io.read(folder / 'POSCAR') for folder in folders]
    for folder, structure, value in zip(folders, structures, true_energies(cs, structures)):
        structure.rattle(0.05, rng=rng)
        structure.set_cell(structure.cell @ (np.eye(3) + 0.01 * rng.normal(size=(3, 3))), scale_atoms=True)
        structure.calc = SinglePointCalculator(structure, energy=value * len(structure))
        structure.write(folder / 'result.traj')


def monte_carlo(n_frames):
    """A fit of an alloy that orders, and runs on both sides of its transition."""
    small = cd.build_cluster_space(PARENT, [3.8], SPECIES[:2])
    structures = cd.enumerate_candidates(small, 4)
    noise = np.random.default_rng(0).normal(0, 1e-3, len(structures))
    fit = cd.fit_cluster_expansion(
        small, structures, cd.get_cluster_vectors(small, structures) @ [0, 0, 0.1, -0.03] + noise
    )
    cell = bulk('Cu', a=3.7, cubic=True).repeat(2)
    cell.symbols[:16] = 'Ni'
    calculator, containers = ClusterExpansionCalculator(cell, fit.cluster_expansion), []
    for temperature in (2000, 1400, 1000, 700, 500):
        ensemble = CanonicalEnsemble(cell, calculator, temperature, random_seed=0)
        ensemble.run(n_frames * len(cell))
        cell = ensemble.structure
        containers.append(ensemble.data_container)
    return fit, containers


def in_python(job):
    steps = Steps()
    step, count, seed = steps.python, N_PICKS * job.scale, {'random_seed': 0}
    cs = step('propose cutoffs', lambda: cd.propose_cluster_space(PARENT, SPECIES))
    pool = step('enumerate', lambda: cd.enumerate_candidates(cs, job.max_size))
    rule = {'Pd': 3.0}
    step('enumerate, min_distance', lambda: cd.enumerate_candidates(cs, job.max_size + 2, min_distance=rule))
    step('sample', lambda: cd.sample_candidates(cs, N_SAMPLED * job.scale, CELL_SIZE, **seed))
    step('ordered domain', lambda: cd.OrderedDomain(cs, job.max_size))
    designer = step('designer', lambda: cd.TrainingSetDesigner(cs, pool))
    design = step('select', lambda: designer.select(count, **seed))
    step('select, budget', lambda: designer.select(budget=design.cost / 3, **seed))
    step('select, target', lambda: designer.select(target_tau=2 * design.tau, **seed))
    step('learning curve', lambda: designer.learning_curve([count // 4, count // 2, count], **seed))
    step('audit', lambda: designer.audit(design.structures))
    generator = cd.TrainingSetDesigner(cs)
    cells = step('generate', lambda: generator.generate(N_GENERATED * job.scale, CELL_SIZE, **seed))
    step('generate, target', lambda: generator.generate(None, CELL_SIZE, target_tau=2 * cells.tau, **seed))
    step('write', lambda: design.write('python.db'))
    step('read', lambda: pickle.dumps(cd.Design.read('python.db')))

    campaign = cd.Campaign('python.db')
    step('export', lambda: campaign.export('python'))
    calculate(cs, 'python')
    step('import', lambda: campaign.add_results('python'))
    step('status', lambda: str(campaign.progress()))
    fit = step('fit', lambda: campaign.fit())
    step('predict with error bars', lambda: fit.predict(pool))
    step('compact model', fit.compact)
    step('ground states', lambda: fit.ground_states(pool))
    step('hull plot', lambda: cd.plot_hull(fit, pool).figure.savefig('hull.png'))
    narrow = cd.build_cluster_space(PARENT, [5.0], SPECIES)
    step('judge cutoffs', lambda: cd.fit_cluster_expansion(narrow, fit.structures, fit.values).judge_cutoffs())
    step('next round', lambda: campaign.designer().select(count // 3, **seed))
    step('ground-state round', lambda: campaign.designer(domain=cd.GroundStateDomain(fit, pool)).select(count // 10))
    step('anneal candidates', lambda: cd.anneal_candidates(fit, CELL_SIZE * job.scale, **seed))

    labelled = pool[np.random.default_rng(0).permutation(len(pool))[: 5 * count]]
    surrogate = step('surrogate', lambda: cd.Surrogate(cs, labelled, true_energies(cs, labelled, seed=1)))
    step('select, surrogate', lambda: cd.TrainingSetDesigner(cs, pool, surrogate=surrogate).select(count, **seed))
    step('fit, surrogate', lambda: str(cd.fit_cluster_expansion(cs, fit.structures, fit.values, surrogate=surrogate)))
    designer.select(N_RUN * job.scale, **seed).write('run.db')
    step('run', lambda: cd.Campaign('run.db').run(EMT()))

    ordering, containers = monte_carlo(N_FRAMES * job.scale)
    step('thermal average', lambda: ordering.thermal_average(containers[0], 'sro_Cu_Ni_1'))
    step('ordering temperature', lambda: ordering.ordering_temperature(containers))
    return steps.measured


def by_command(job, with_compilation):
    steps = Steps()
    step, count = steps.command, N_PICKS * job.scale
    select = f'select {SPACE} --max-size {job.max_size} --seed 0'
    step('--help', '--help')
    if with_compilation:
        step('select, first run', f'{select} -n {count}', NUMBA_CACHE_DIR='compiled')
    step('select', f'{select} -n {count} -o command.db')
    step('generate', f'generate {SPACE} --size {CELL_SIZE} -n {N_GENERATED * job.scale} --seed 0 -o generated.db')
    step('export', 'export command.db command')
    calculate(cd.Campaign('command.db').cluster_space, 'command')
    step('import', 'import command.db command')
    step('status', 'status command.db')
    step('audit', 'audit command.db')
    step('fit', 'fit command.db -o model.ce')
    step('update', 'update command.db --references Cu=0 Ni=0 Pd=0')
    step('convert', 'convert command.db copy.db')
    step('next round', f'select command.db -n {count // 3} --seed 0')
    step('ground-state round', f'select copy.db -n {count // 10} --domain ground-states --seed 0')
    cd.TrainingSetDesigner(*_space_and_pool(job)).select(N_RUN * job.scale, random_seed=0).write('calculated.db')
    step('run', 'run calculated.db --calculator emt')
    step('surrogate', f'surrogate calculated.db --calculator emt -n {2 * count} --max-steps 0')
    return steps.measured


def _space_and_pool(job):
    cs = cd.Campaign('command.db').cluster_space
    return cs, cd.enumerate_candidates(cs, job.max_size)


def in_new_folder(function, *arguments):
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        return function(*arguments)


def report(title, measured):
    tables = [pd.DataFrame(steps, index=[f'{name} s', f'{name} MB']).T for name, steps in measured.items()]
    show(title, pd.concat(tables, axis='columns').rename_axis('feature').reset_index())


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--jobs', nargs='+', choices=JOBS, default=list(JOBS))
    names = parser.parse_args().jobs
    set_log_config(level='ERROR')
    # The first pass compiles and loads the kernels.
    in_new_folder(in_python, WARM_UP)
    report('In Python', {name: in_new_folder(in_python, JOBS[name]) for name in names})
    report('By command', {name: in_new_folder(by_command, JOBS[name], name == 'usual') for name in names})
