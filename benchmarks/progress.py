"""The forecast of campaign.progress against what the next round really brings, with EMT.

python benchmarks/progress.py
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from ase import Atoms
from ase.build import bulk, fcc111
from ase.calculators.emt import EMT
from common import show
from icet import ClusterSpace

import ce_design as cd

PER_ROUND = 15
N_ROUNDS = 5
N_TESTS = 300


def systems():
    """Each cluster space, with the size of its largest candidates."""
    two_sites = Atoms('CuAu', scaled_positions=[[0, 0, 0], [0.5, 0.5, 0.5]], cell=[3, 3, 3], pbc=True)
    slab = fcc111('Au', (1, 1, 3), a=4.0, vacuum=8, periodic=True)
    yield 'ternary', ClusterSpace(bulk('Ag', a=3.9), [7.0, 4.8], ['Cu', 'Ag', 'Au']), 6
    yield 'sublattices', ClusterSpace(two_sites, [6.1, 4.3], [['Cu', 'Ni'], ['Ag', 'Au', 'Pd']]), 3
    yield 'slab', ClusterSpace(slab, [7.0, 4.9], ['Au', 'Pd']), 4


def follow(path, cs, candidates, tests, energies, seed):
    """For each round after the first: the errors before and after it, as claimed and as measured."""
    cd.TrainingSetDesigner(cs, candidates).select(PER_ROUND, effort=0.1, random_seed=seed).write(path)
    campaign = cd.Campaign(path)
    states = []
    for number in range(1, N_ROUNDS + 1):
        if number > 1:
            campaign.add(campaign.designer().select(PER_ROUND, effort=0.1, random_seed=seed + 1))
        planned = [record for record in campaign.status().records if record.status == 'planned']
        campaign.add_results({r.id: EMT().get_potential_energy(r.ideal) for r in planned}, per='cell')
        measured = np.sqrt(np.mean((campaign.fit().predict(tests)[0] - energies) ** 2))
        states.append((campaign.progress(PER_ROUND), measured))
    for (before, measured_before), (_, measured_after) in zip(states, states[1:]):
        errors = {
            'claimed before': before.error,
            'measured before': measured_before,
            'forecast': before.forecast.error,
            'measured after': measured_after,
        }
        step = {'results': before.rounds[-1].n_structures, 'limited by data': before.limited_by == 'data'}
        yield step | {name: 1000 * value for name, value in errors.items()}


def main(folder, n_seeds):
    rows = []
    for name, cs, max_size in systems():
        candidates = cd.enumerate_candidates(cs, max_size)
        tests = [candidates[int(k)] for k in np.random.default_rng(0).permutation(len(candidates))[:N_TESTS]]
        energies = np.array([EMT().get_potential_energy(structure) / len(structure) for structure in tests])
        for seed in range(n_seeds):
            steps = follow(folder / f'{name}{seed}.db', cs, candidates, tests, energies, seed)
            rows += [{'system': f'{name}, {len(cs)} parameters'} | step for step in steps]
    means = pd.DataFrame(rows).groupby(['system', 'results'], sort=False).mean().reset_index()
    show('RMS error over the candidates, in meV per site', means.to_dict('records'))


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--seeds', type=int, default=3)
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch), parser.parse_args().seeds)
