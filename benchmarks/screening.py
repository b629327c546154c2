"""How often a campaign holds back right values, and how often it catches wrong ones, on published data.

python benchmarks/screening.py DATA
"""

import numpy as np
from common import parse, show
from datasets import load

from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.structures import put_on_lattice
from ce_design.campaign.importing.screening import Misses, measure_misses
from ce_design.campaign.properties import TrainingData
from ce_design.fitting.units import Quantity

SETS = ['agpd', 'sige', 'pt111_o_no', 'agcunipd', 'limnof', 'cuagau', 'sicaln', 'srcuox', 'zro']
COUNTS = [10, 20, 40, 80]
EARLY_COUNTS = [4, 7]
BATCH = 10


def count_held(measured, shifts=0.0):
    """How many of the values are held back, when they come in batches."""
    misses = measured.misses + shifts
    batches = [slice(start, start + BATCH) for start in range(0, len(misses), BATCH)]
    return sum(Misses(misses[b], measured.deviations[b], measured.limits[b]).is_impossible.sum() for b in batches)


def orders(data, n_splits):
    """Orders in which the results could come: at random, and the smallest cells first without the lowest tenth."""
    fractions = data.pool.fractions(data.pool.lattice.active_sublattices)
    ordering = data.values - fractions @ np.linalg.lstsq(fractions, data.values, rcond=None)[0]
    is_low = ordering < np.quantile(ordering, 0.1)
    for seed in range(n_splits):
        rng = np.random.default_rng(seed)
        yield rng.permutation(len(ordering))
        yield np.lexsort([rng.random(len(ordering)), data.pool.n_sites, is_low])


def part(data, indices):
    return data._replace(pool=data.pool.take(indices), values=data.values[indices])


def measure(name, counts, arguments):
    published = load(name, arguments.data)
    pool = put_on_lattice(get_cluster_tables(published.cluster_space), published.structures).pool
    data = TrainingData(Quantity(), [], pool, published.values, np.zeros(len(pool), bool), {})
    judged, held, small, large = np.zeros(4, int)
    for order in orders(data, arguments.splits):
        for count in counts:
            measured = measure_misses(published.cluster_space, part(data, order[:count]), part(data, order[count:]))
            if measured is not None:
                judged += len(measured.misses)
                held += count_held(measured)
                small += count_held(measured, 0.3)
                large += count_held(measured, 2.0)
    caught = {'caught at 0.3 eV, %': 100 * small / judged, 'caught at 2 eV, %': 100 * large / judged}
    return {'set': name, 'judged': judged, 'false alarms': held, **caught}


if __name__ == '__main__':
    arguments = parse(__doc__, splits=3)
    for counts in (COUNTS, EARLY_COUNTS):
        show(f'Values held back, after {counts} others', [measure(name, counts, arguments) for name in SETS])
