"""The time of each feature in Python and by command, on a small and a large job, files included."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import ase.io
import numpy as np
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator
from common import show, timed
from icet import ClusterSpace

import ce_design as cd

# Lattice, its constant, species, cutoffs, largest cell, picks; then the size and number of generated cells.
JOBS = {
    'small': ('bcc', 3.16, ['Mo', 'W'], [7.2, 5.3], 8, 30, 54, 15),
    'large': ('hcp', 3.15, ['Hf', 'Ti', 'Zr'], [7.2, 5.2, 3.3], 6, 300, 100, 150),
}


def calculate(cluster_space, folders):
    """Stand in for DFT: rattle and strain each structure, and give it the energy of a random model."""
    rng = np.random.default_rng(0)
    parameters = (
        1e-3
        * rng.normal(size=len(cluster_space))
        / np.sqrt(cd.DecayPrior().get_matrix(cluster_space).diagonal() + 1e-3)
    )
    for folder in sorted(Path(folders).iterdir()):
        structure = ase.io.read(folder / 'POSCAR')
        value = cd.get_cluster_vectors(cluster_space, [structure])[0] @ parameters + 1e-3 * rng.normal()
        structure.rattle(0.05, rng=rng)
        structure.set_cell(structure.cell @ (np.eye(3) + 0.01 * rng.normal(size=(3, 3))), scale_atoms=True)
        structure.calc = SinglePointCalculator(structure, energy=value * len(structure))
        structure.write(folder / 'result.traj')


def in_python(cs, max_size, count, size, n_generated):
    times = {}

    def step(name, function):
        result, times[name] = timed(function)
        return result

    pool = step('enumerate', lambda: cd.enumerate_candidates(cs, max_size))
    designer = step('designer', lambda: cd.TrainingSetDesigner(cs, pool))
    design = step('select', lambda: designer.select(count, random_seed=0))
    step('select, budget', lambda: designer.select(budget=design.cost / 3, random_seed=0))
    step('select, target', lambda: designer.select(target_tau=2 * design.tau, random_seed=0))
    step('learning curve', lambda: designer.learning_curve(random_seed=0))
    step('audit', lambda: designer.audit(design.structures))
    step('sample 2,000', lambda: cd.sample_candidates(cs, 2000, size, random_seed=0))
    step('generate', lambda: cd.TrainingSetDesigner(cs).generate(n_generated, size, random_seed=0))
    step('write', lambda: design.write('python.db'))
    step('read', lambda: cd.Design.read('python.db'))
    step('export', lambda: cd.Campaign('python.db').export('python'))
    calculate(cs, 'python')
    step('import', lambda: cd.Campaign('python.db').add_results('python'))
    step('status', lambda: cd.Campaign('python.db').status())
    fit = step('fit', lambda: cd.Campaign('python.db').fit())
    step('ground-state domain', lambda: cd.GroundStateDomain(fit, pool))
    step('hull plot', lambda: cd.plot_hull(fit, pool).figure.savefig('hull.png'))
    step('next round', lambda: cd.Campaign('python.db').designer().select(count // 3, random_seed=0))
    return times, len(pool)


def by_command(cs, space, max_size, count, size, n_generated):
    def run(line, **environment):
        command = [sys.executable, '-m', 'ce_design', *line.split()]
        return timed(lambda: subprocess.run(command, check=True, capture_output=True, env=os.environ | environment))[1]

    select = f'select {space} --max-size {max_size} -n {count} --seed 0'
    times = {
        'help': run('--help'),
        'select, first run': run(select, NUMBA_CACHE_DIR='compiled'),
        'select': run(f'{select} -o command.db'),
        'audit': run('audit command.db'),
        'generate': run(f'generate {space} --size {size} -n {n_generated} --seed 0 -o generated.db'),
        'export': run('export command.db command'),
    }
    calculate(cs, 'command')
    return times | {
        'import': run('import command.db command'),
        'status': run('status command.db'),
        'fit': run('fit command.db -o model.ce'),
        'next round': run(f'select command.db -n {count // 3} --seed 0'),
    }


def measure(name):
    kind, constant, species, cutoffs, *sizes = JOBS[name]
    cs = ClusterSpace(bulk(species[0], kind, a=constant), cutoffs, species)
    space = f'--lattice {kind}:{constant} --species {",".join(species)} --cutoffs {" ".join(map(str, cutoffs))}'
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        python, n_candidates = in_python(cs, *sizes)
        command = by_command(cs, space, *sizes)
    rows = [{'feature': step, 'Python': python.get(step), 'command': command.get(step)} for step in python | command]
    return f'{name}: {n_candidates:,} candidates, {len(cs)} parameters, in seconds', rows


if __name__ == '__main__':
    # The first pass compiles and loads the kernels.
    measure('small')
    for job in JOBS:
        show(*measure(job))
