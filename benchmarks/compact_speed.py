"""Monte Carlo steps in mchammer with the wide model, the compact one and that of the stated cutoffs."""

import warnings
from time import process_time

import numpy as np
from common import parse, show
from datasets import load
from icet.input_output.logging_tools import set_log_config
from mchammer.calculators import ClusterExpansionCalculator
from mchammer.ensembles import CanonicalEnsemble
from peer_picks import own_picks

import ce_design as cd

N_STEPS = 2000
# The sets, each with the repeats of its primitive cell.
SUPERCELLS = {'agpd': 8, 'sige': 6, 'cuagau': 8, 'srcuox': 5, 'zro': 5}


def microseconds_per_step(model, structure):
    calculator = ClusterExpansionCalculator(structure, model)
    ensemble = CanonicalEnsemble(structure, calculator, temperature=1000, random_seed=0, dc_filename=None)
    start = process_time()
    ensemble.run(N_STEPS)
    return 1e6 * (process_time() - start) / N_STEPS


def measure(data, repeats):
    picked = own_picks(data, 0, data.rank, wide=True)
    fit = data.fit(picked, wide=True)
    supercell = data.cluster_space.primitive_structure.repeat(repeats)
    structure = cd.sample_candidates(data.cluster_space, 1, supercell, random_seed=0)[0]
    models = {'wide': fit.cluster_expansion, 'compact': fit.compact(), 'stated': data.fit(picked).cluster_expansion}
    times = {name: microseconds_per_step(model, structure) for name, model in models.items()}
    ratios = {f'{name} over compact': np.round(times[name] / times['compact'], 1) for name in ('wide', 'stated')}
    return {'set': data.name, 'sites': len(structure)} | times | ratios


if __name__ == '__main__':
    folder = parse(__doc__).data
    set_log_config(level='ERROR')
    warnings.simplefilter('ignore')
    show('µs per trial step', [measure(load(name, folder), repeats) for name, repeats in SUPERCELLS.items()])
