"""Wide cluster spaces beside the last release, and the race with icet's selector in a proposed space.

Each version runs in its own process on one thread, after a small job that loads or compiles its kernels.
"""

import argparse
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from io import BytesIO
from pathlib import Path
from time import perf_counter, process_time
from typing import NamedTuple

import pandas as pd
from ase.build import bulk
from common import show
from icet import ClusterSpace

import ce_design as cd

RELEASE = 'd88567b'
ROOT = Path(__file__).resolve().parents[1]
METALS = ['Ag', 'Au', 'Pd', 'Cu', 'Pt']
FCC = bulk('Ag', a=4.0)
GENERATED_SITES = 32
TIME_LIMIT = 10


class Case(NamedTuple):
    parent: object
    cutoffs: list
    species: list
    max_size: int
    n_picks: int
    n_generated: int
    jobs: tuple


# The search was tuned on the first two cases alone.
CASES = {
    'ternary': Case(FCC, [10.3, 6.4, 5.0], METALS[:3], 8, 60, 30, ('select', 'audit', 'target', 'generate')),
    'quinary': Case(FCC, [8.1, 5.0, 4.1], METALS, 5, 100, 50, ('select', 'generate')),
    'hcp': Case(bulk('Ti', a=2.95, c=4.68), [9.0, 5.6, 4.2], ['Ti', 'Zr', 'Hf'], 4, 70, 0, ('select', 'audit')),
    'rocksalt': Case(
        bulk('TiC', 'rocksalt', a=4.3), [8.7, 5.3, 3.8], [['Ti', 'V', 'Nb'], ['C', 'N']], 4, 80, 0, ('select', 'target')
    ),
    'time-limit': Case(FCC, [10.3, 6.4, 4.1], METALS, 5, 100, 0, ('time limit',)),
    'large-pool': Case(FCC, [9.0, 6.0, 5.0], METALS[:2], 18, 60, 0, ('select', 'audit', 'target')),
}
RACES = {'icet-binary': (METALS[:2], 10, 60), 'icet-ternary': (METALS[:3], 7, 60)}
USUAL = ['ternary', 'quinary', 'hcp', 'rocksalt', *RACES]


def measure(function):
    """The result, with the seconds on the clock and on the processor."""
    started, cpu_started = perf_counter(), process_time()
    result = function()
    return result, {'seconds': perf_counter() - started, 'cpu seconds': process_time() - cpu_started}


def warm_up(with_generate):
    cs = ClusterSpace(FCC, [5.0, 3.0], METALS[:3])
    designer = cd.TrainingSetDesigner(cs, list(cd.enumerate_candidates(cs, 4)))
    designer.audit(designer.select(8, random_seed=0).structures)
    if with_generate:
        cd.TrainingSetDesigner(cs).generate(3, 8, effort=0.1, random_seed=0)


def run_case(name, only):
    """Time the jobs of one case with the version of the package that this process imports."""
    case = CASES[name]
    cs = ClusterSpace(case.parent, case.cutoffs, case.species)
    candidates = cd.enumerate_candidates(cs, case.max_size)
    designer = cd.TrainingSetDesigner(cs, candidates)
    designer.score()
    results = {}
    calls = {
        'select': lambda: designer.select(case.n_picks, random_seed=0),
        'audit': lambda: designer.audit(results['select'].structures),
        'target': lambda: designer.select(target_tau=results['select'].tau, random_seed=0),
        'generate': lambda: cd.TrainingSetDesigner(cs).generate(case.n_generated, GENERATED_SITES, random_seed=0),
        'time limit': lambda: designer.select(case.n_picks, time_limit=TIME_LIMIT, random_seed=0),
    }
    for job in case.jobs:
        if only and job not in ('select', *only):
            continue
        result, times = measure(calls[job])
        results[job] = result
        yield {
            'case': f'{name}, {len(cs)} parameters, {len(candidates):,} candidates',
            'job': job,
            'count': result.n_to_halve_tau if job == 'audit' else len(result),
            'tau': result.tau,
            'efficiency': getattr(result, 'efficiency', None),
            **times,
        }


def run_version(folder, arguments):
    threads = dict.fromkeys(['OMP_NUM_THREADS', 'OPENBLAS_NUM_THREADS', 'MKL_NUM_THREADS'], '1')
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get('PYTHONPATH')]))
    command = [sys.executable, __file__, '--worker', *arguments]
    output = subprocess.check_output(command, env=os.environ | threads | {'PYTHONPATH': path}, text=True)
    return pd.DataFrame(json.loads(output.splitlines()[-1]))


def run_release(arguments):
    archive = subprocess.check_output(['git', 'archive', RELEASE, 'ce_design'], cwd=ROOT)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=BytesIO(archive)) as files:
        files.extractall(folder, filter='data')
        return run_version(folder, arguments)


def race_icet(name):
    """From a list of Atoms to the picks, with the defaults of both."""
    import peers

    species, max_size, count = RACES[name]
    cs = cd.propose_cluster_space(FCC, species)
    structures = list(cd.enumerate_candidates(cs, max_size))
    # A space of its own, so that the tables which the enumeration built are timed too.
    fresh = cd.propose_cluster_space(FCC, species)
    design, ours = measure(lambda: cd.TrainingSetDesigner(fresh, structures).select(count, random_seed=0))
    picked, theirs = measure(lambda: peers.icet_annealing(fresh, structures, count, 0))
    yield {
        'case': f'{name}, {len(cs)} parameters, {len(structures):,} candidates',
        'seconds': ours['seconds'],
        'icet seconds': theirs['seconds'],
        'speed-up': theirs['seconds'] / ours['seconds'],
        'cpu speed-up': theirs['cpu seconds'] / ours['cpu seconds'],
        'tau': design.tau,
        'icet tau': cd.TrainingSetDesigner(cs, structures).score([structures[index] for index in picked]),
    }


def compare(names, only, with_release):
    arguments = [*names, *(['--jobs', *only] if only else [])]
    now = run_version(ROOT, arguments)
    if with_release:
        release = run_release(arguments)
        now['speed-up'] = release['seconds'] / now['seconds']
        now['cpu speed-up'] = release['cpu seconds'] / now['cpu seconds']
        now = now.join(release[['seconds', 'count', 'tau', 'efficiency']].add_prefix('release '))
    show(f'Beside the release {RELEASE}' if with_release else 'Wide spaces', now)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('cases', nargs='*', default=USUAL, help=f'of {", ".join([*CASES, *RACES])}')
    parser.add_argument('--jobs', nargs='+', help='run only these besides select: audit, target, generate')
    parser.add_argument('--no-release', action='store_true', help='time this version alone')
    parser.add_argument('--worker', action='store_true', help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    names = [name for name in arguments.cases if name in CASES]
    races = [name for name in arguments.cases if name in RACES]
    if len(names) + len(races) < len(arguments.cases):
        parser.error(f'the cases are {", ".join([*CASES, *RACES])}')
    if arguments.worker:
        warm_up(any(CASES[name].n_generated for name in names) and 'generate' in (arguments.jobs or ['generate']))
        rows = [row for name in names for row in run_case(name, arguments.jobs)]
        print(json.dumps(rows + [row for name in races for row in race_icet(name)]))
        return
    if names:
        compare(names, arguments.jobs, not arguments.no_release)
    if races:
        show("From a list of Atoms, beside icet's selector", run_version(ROOT, races))


if __name__ == '__main__':
    main()
