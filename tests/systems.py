"""Cluster spaces for the tests, and references that use icet alone."""

from functools import cache
from itertools import product

import numpy as np
from ase import Atoms
from ase.build import bulk, fcc111
from ase.neighborlist import neighbor_list
from icet import ClusterSpace

import ce_design as cd

YSZ_CHARGES = {'Zr': 4, 'Y': 3, 'O': -2}
OXYFLUORIDE_CHARGES = {'Li': 1, 'Mn': 2, 'Tc': 3, 'Re': 4, 'O': -2, 'F': -1}


@cache
def paper():
    return ClusterSpace(bulk('Ag', a=4.0), [5.67, 4.01, 2.84], ['Ag', 'Pd'])


@cache
def ternary():
    return ClusterSpace(bulk('Ag', a=4.0), [5.0, 4.01], ['Pd', 'Ag', 'Au'])


@cache
def sublattices():
    parent = Atoms('Ag2', scaled_positions=[[0, 0, 0], [0.5, 0.5, 0.5]], cell=[3, 3, 3], pbc=True)
    return ClusterSpace(parent, [4.3, 3.1], [['Ag', 'Au'], ['Ag', 'Au', 'Pd']])


@cache
def slab():
    return ClusterSpace(fcc111('Au', (1, 1, 3), a=4.0, vacuum=8, periodic=True), [4.1, 3.0], ['Au', 'Pd'])


@cache
def adsorbates():
    parent = fcc111('Pt', (1, 1, 3), a=3.98, vacuum=8, periodic=True)
    parent += Atoms('O', [parent.positions[0] + [0, 0, parent.positions[2, 2] - parent.positions[0, 2] + 1.3]])
    return ClusterSpace(parent, [5.7, 2.9], [['Pt']] * 3 + [['O', 'N', 'X']])


@cache
def merged():
    cs = ClusterSpace(fcc111('Au', (1, 1, 3), a=4.0, vacuum=8, periodic=True), [4.1, 3.0], ['Au', 'Pd', 'Ag'])
    cs.merge_orbits({2: [3]}, ignore_permutations=True)
    cs.prune_orbit_list([4, 6])
    return cs


@cache
def ysz():
    return ClusterSpace(bulk('ZrO2', 'fluorite', a=5.1), [3.7, 2.6], [['Zr', 'Y'], ['O', 'X'], ['O', 'X']])


@cache
def oxyfluoride():
    """Rock salt with its tetrahedral sites: shared species, and five on one site."""
    scaled = np.outer([0.25, 0.75, 0.5, 0], np.ones(3))
    parent = Atoms('Li3O', scaled_positions=scaled, cell=bulk('Li', 'fcc', a=4.2).cell, pbc=True)
    return ClusterSpace(parent, [3.0], [['Li', 'Mn', 'X']] * 2 + [['Li', 'Mn', 'Tc', 'Re', 'X'], ['O', 'F']])


SYSTEMS = {system.__name__: system for system in (paper, ternary, sublattices, slab, adsorbates, merged, ysz)}


def small_pool(cs):
    """A few dozen to a few hundred candidates."""
    size = next(size for size in range(2, 9) if len(cd.enumerate_candidates(cs, size)) > 50)
    return cd.enumerate_candidates(cs, size)


def allowed_numbers(cs, cell):
    sublattices = cs.get_sublattices(cell)
    return [sublattices.get_allowed_numbers_on_site(site) for site in range(len(cell))]


def all_occupations(cs, cell):
    return [Atoms(numbers, cell.positions, cell=cell.cell, pbc=True) for numbers in product(*allowed_numbers(cs, cell))]


def random_occupation(cs, cell, rng):
    return Atoms(
        [rng.choice(numbers) for numbers in allowed_numbers(cs, cell)], cell.positions, cell=cell.cell, pbc=True
    )


def icet_vectors(cs, structures):
    return np.array([cs.get_cluster_vector(structure) for structure in structures])


def second_moments(vectors, weights=None):
    weights = np.ones(len(vectors)) if weights is None else np.asarray(weights)
    return vectors.T * (weights / weights.sum()) @ vectors


def plain_tau(vectors, domain, precision=0):
    return np.sum(np.linalg.inv(vectors.T @ vectors + precision) * domain)


def total_charge(structure, charges):
    return sum(charges.get(symbol, 0) for symbol in structure.symbols)


def closest(structure, first, second):
    i, j, distances = neighbor_list('ijd', structure, 7.0)
    symbols = np.array(structure.get_chemical_symbols())
    return distances[(symbols[i] == first) & (symbols[j] == second)].min(initial=7.0)
