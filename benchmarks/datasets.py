"""The data sets of the benchmarks: published DFT data from a folder, and energies relaxed here with EMT."""

import json
import warnings
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import ase.io
import numpy as np
from ase.calculators.emt import EMT
from ase.filters import FrechetCellFilter
from ase.optimize import BFGS
from icet import ClusterSpace

import ce_design as cd
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.cutoffs import widen
from ce_design.adapters.structures import put_on_lattice

OUTPUT = Path(__file__).parent / 'output'
PUBLISHED = ['agpd', 'sige', 'pt111_o_no', 'agcunipd', 'limnof', 'cuagau', 'sicaln', 'srcuox', 'zro']


@dataclass
class DataSet:
    name: str
    cluster_space: ClusterSpace
    structures: list
    values: np.ndarray
    charges: dict | None = None

    def __post_init__(self):
        # Mapped once, because the benchmarks fit thousands of times.
        self.pool = put_on_lattice(get_cluster_tables(self.cluster_space), self.structures).pool
        self.vectors = cd.get_cluster_vectors(self.cluster_space, self.pool)
        self.costs = np.array([cd.cubic_cost(structure) for structure in self.structures])
        self.rank = np.linalg.matrix_rank(self.vectors)
        self.n_free = np.linalg.matrix_rank(self.vectors[:, get_cluster_tables(self.cluster_space).orders < 2])
        self.groups = np.unique(self.vectors.round(8) + 0.0, axis=0, return_inverse=True)[1]

    @cached_property
    def wide_space(self):
        return widen(self.cluster_space)

    def fit(self, indices, wide=False):
        cluster_space = self.wide_space if wide else self.cluster_space
        return cd.fit_cluster_expansion(cluster_space, self.pool[indices], self.values[indices])

    def split(self, seed):
        """Indices of a pool and of the 30% kept out, with equal cluster vectors on one side."""
        order = np.random.default_rng(seed).permutation(self.groups.max() + 1)
        held_out = np.isin(self.groups, order[: round(0.3 * len(order))])
        return np.flatnonzero(~held_out), np.flatnonzero(held_out)

    def pick(self, indices):
        return [self.structures[index] for index in indices]


def load(name, folder):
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
