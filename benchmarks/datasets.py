"""The data sets of the benchmarks: published DFT data from a folder, and sets relaxed here with EMT."""

import json
import warnings
from dataclasses import dataclass
from pathlib import Path

import ase.io
import numpy as np
from ase.build import bulk, fcc111
from ase.calculators.emt import EMT
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from icet import ClusterSpace
from joblib import Parallel, delayed

import ce_design as cd

OUTPUT = Path(__file__).parent / 'output'
PUBLISHED = ['agpd', 'sige', 'pt111_o_no', 'agcunipd', 'limnof']
EMT_SETS = ['emt_hcp', 'emt_slab', 'emt_quinary', 'emt_ternary']


@dataclass
class DataSet:
    name: str
    cluster_space: ClusterSpace
    structures: list
    values: np.ndarray
    charges: dict | None = None

    def __post_init__(self):
        self.vectors = cd.get_cluster_vectors(self.cluster_space, self.structures)
        self.costs = np.array([cd.cubic_cost(structure) for structure in self.structures])
        self.rank = np.linalg.matrix_rank(self.vectors)

    def split(self, seed):
        """Indices of a pool and of the 30% kept out, with equal cluster vectors on one side."""
        groups = np.unique(self.vectors.round(8) + 0.0, axis=0, return_inverse=True)[1]
        order = np.random.default_rng(seed).permutation(groups.max() + 1)
        held_out = np.isin(groups, order[: round(0.3 * len(order))])
        return np.flatnonzero(~held_out), np.flatnonzero(held_out)

    def pick(self, indices):
        return [self.structures[index] for index in indices]


def load(name, folder):
    if name in EMT_SETS:
        return load_emt(name)
    info = json.loads((Path(folder) / f'{name}.json').read_text())
    parent = ase.io.read(Path(folder) / f'{name}.prim.extxyz')
    structures = ase.io.read(Path(folder) / f'{name}.extxyz', ':')
    values = np.array([structure.info['target'] for structure in structures])
    cluster_space = ClusterSpace(parent, info['cutoffs'], info['chemical_symbols'])
    return DataSet(name, cluster_space, structures, values, info.get('charges'))


def relaxed_energy(structure, relax_cell=True):
    """EMT's energy per site after relaxation."""
    warnings.filterwarnings('ignore', 'logm result')
    structure = structure.copy()
    structure.calc = EMT()
    BFGS(FrechetCellFilter(structure) if relax_cell else structure, logfile=None).run(fmax=0.01, steps=200)
    return structure.get_potential_energy() / len(structure)


def emt_system(name):
    """The cluster space, and the structures to draw the set from."""
    if name == 'emt_hcp':
        cs = ClusterSpace(bulk('Pd', 'hcp', a=2.75), [6.9, 4.6, 3.0], ['Cu', 'Pt'])
        return cs, cd.enumerate_candidates(cs, 5)
    if name == 'emt_slab':
        cs = ClusterSpace(fcc111('Au', (1, 1, 4), a=3.95, vacuum=8, periodic=True), [5.7, 4.0], ['Au', 'Pd'])
        return cs, cd.sample_candidates(cs, 400, range(1, 7), random_seed=0)
    if name == 'emt_quinary':
        cs = ClusterSpace(bulk('Pd', a=3.9), [5.0, 2.9], ['Ag', 'Au', 'Cu', 'Pd', 'Pt'])
        return cs, cd.sample_candidates(cs, 400, [24, 27, 32], n_shapes=3, random_seed=0)
    cs = ClusterSpace(bulk('Pd', a=3.8), [6.2, 4.0, 2.8], ['Ag', 'Ni', 'Pd'])
    return cs, cd.enumerate_candidates(cs, 6)


def load_emt(name):
    """Make a set of 400 structures, or read it back from the output folder."""
    cluster_space, pool = emt_system(name)
    path = OUTPUT / f'{name}.extxyz'
    if not path.exists():
        structures = list(pool[np.sort(np.random.default_rng(0).permutation(len(pool))[:400])])
        energies = Parallel(n_jobs=-1)(delayed(relaxed_energy)(s, name != 'emt_slab') for s in structures)
        for structure, energy in zip(structures, energies):
            structure.info['target'] = energy
        OUTPUT.mkdir(exist_ok=True)
        ase.io.write(path, structures)
    structures = ase.io.read(path, ':')
    return DataSet(name, cluster_space, structures, np.array([s.info['target'] for s in structures]))
