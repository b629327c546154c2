"""The size of a campaign of 30 rounds at over 2,000 parameters, and the memory that its status takes.

python benchmarks/campaign_size.py
"""

import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np
from ase.build import bulk
from common import show
from icet import ClusterSpace

import ce_design as cd

N_ROUNDS = 30
PER_ROUND = 20

# The peak is read from /proc, because getrusage counts the memory of the process that started this one.
STATUS = """
import sys
from ce_design.cli import main
main(['status', sys.argv[1]])
print(next(line for line in open('/proc/self/status') if line.startswith('VmHWM')).split()[1])
"""


def status_megabytes(path):
    output = subprocess.run([sys.executable, '-c', STATUS, path], capture_output=True, text=True, check=True).stdout
    return int(output.split()[-1]) / 1024


def main(path):
    cs = ClusterSpace(bulk('Ag', a=4.0), [8.0, 5.0, 4.95], ['Ag', 'Au', 'Cu', 'Ni', 'Pd'])
    first = cd.TrainingSetDesigner(cs, cd.sample_candidates(cs, 100, [12], random_seed=0))
    template = first.select(PER_ROUND, effort=0.01, random_seed=0)
    campaign = cd.Campaign.create(path, cs)
    rng = np.random.default_rng(0)
    rows = []
    for number in range(1, N_ROUNDS + 1):
        # Each round has other candidates and so another domain. Only what is stored matters, so nothing is searched.
        pool = cd.sample_candidates(cs, 100, [16], random_seed=number)
        domain = cd.TrainingSetDesigner(cs, pool).domain
        design = replace(
            template, _ideal_structures=tuple(pool[:PER_ROUND]), domain=domain, settings=pool.settings, sigma=1.0
        )
        campaign.add(design)
        campaign.add_results(dict(zip(design.ids, rng.normal(size=PER_ROUND))), per='site', accept=True)
        if number in (1, 10, N_ROUNDS):
            sizes = {'file, MB': path.stat().st_size / 2**20, 'status, MB': status_megabytes(path)}
            rows.append({'parameters': len(cs), 'rounds': number, **sizes})
    np.testing.assert_allclose(cd.Design.read(path).domain.matrix, domain.matrix, atol=1e-12)
    show('A campaign as it grows', rows)


if __name__ == '__main__':
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder) / 'campaign.db')
