"""Each exact domain beside an estimate from 10,000 random structures through icet (Seko et al.).

Without the data sets, only the ordered domain of the quinary and of proposed spaces is timed.
"""

import argparse
import resource
from itertools import product
from pathlib import Path

import numpy as np
from ase.build import bulk
from common import show, timed
from datasets import load
from icet import ClusterSpace
from scipy.spatial import Delaunay, HalfspaceIntersection
from scipy.special import roots_jacobi

import ce_design as cd

N_SAMPLES = 10_000
QUINARY = ['Ag', 'Au', 'Cu', 'Ni', 'Pd']


def compare(name, label, cluster_space, build):
    build(cluster_space)
    domain, exact_time = timed(lambda: build(cluster_space), 3)
    samples = domain.sample(N_SAMPLES, random_seed=0)

    def estimate():
        vectors = np.array([cluster_space.get_cluster_vector(structure) for structure in samples])
        return vectors.T @ vectors / N_SAMPLES

    matrix, sampled_time = timed(estimate)
    error = np.linalg.norm(matrix - domain.matrix) / np.linalg.norm(domain.matrix)
    times = {'exact s': exact_time, 'sampled s': sampled_time, 'ratio': sampled_time / exact_time}
    return {'system': name, 'parameters': len(cluster_space), 'domain': label, **times, 'sampled error %': 100 * error}


def limnof_by_quadrature(data):
    """The largest difference from Gauss quadrature, over all six dimensions of the neutral region.

    qhull cuts the region into simplices, so the reference shares no geometry with the domain.
    """
    # The free fractions: Li and Mn on the two tetrahedral sites; Li, Mn, Tc and Re on the octahedral one.
    charge = np.array([2, 4, 1, 2, 3, 4])
    limits = [
        *([*-row, 0] for row in np.eye(6)),
        [1, 1, 0, 0, 0, 0, -1],
        [0, 0, 1, 1, 1, 1, -1],
        [*charge, -2],
        [*-charge, 1],
    ]
    corners = HalfspaceIntersection(np.array(limits, dtype=float), np.full(6, 0.1)).intersections
    corners = np.unique(corners.round(13), axis=0)
    rules = [roots_jacobi(3, 5 - axis, 0) for axis in range(6)]
    nodes = (np.array(list(product(*(rule[0] for rule in rules)))) + 1) / 2
    weights = np.prod(list(product(*(rule[1] for rule in rules))), axis=1)
    rest = np.cumprod(np.column_stack([np.ones(len(nodes)), 1 - nodes]), axis=1)
    shares = rest * np.column_stack([nodes, np.ones(len(nodes))])

    cs, total, matrix = data.cluster_space, 0, 0
    for simplex in corners[Delaunay(corners, qhull_options='QJ').simplices]:
        c = (shares @ simplex).T
        fluorine = 2 - charge @ c
        fractions = {'A': {8: 1 - fluorine, 9: fluorine}, 'C': {3: c[0], 25: c[1], 0: 1 - c[0] - c[1]}}
        fractions['B'] = {3: c[2], 25: c[3], 43: c[4], 75: c[5], 0: 1 - c[2:].sum(axis=0)}
        means = {
            (letter, a): sum(own[z] * cs.evaluate_cluster_function(len(own), a, s) for s, z in enumerate(sorted(own)))
            for letter, own in fractions.items()
            for a in range(len(own) - 1)
        }
        functions = [zip(row['sublattices'], row['multicomponent_vector']) for row in cs.as_list[1:]]
        vectors = np.array(
            [np.ones(len(nodes)), *(np.prod([means[key] for key in keys], axis=0) for keys in functions)]
        )
        volume = abs(np.linalg.det(simplex[1:] - simplex[0]))
        total, matrix = total + volume * weights.sum(), matrix + volume * (vectors * weights) @ vectors.T
    return np.abs(matrix / total - cd.UniformCompositionDomain(cs, charges=data.charges).matrix).max()


def ordered_domains():
    parent = bulk('Ag', a=4.0)
    spaces = {
        'quinary': ClusterSpace(parent, [9, 6.4, 4.5], QUINARY),
        'proposed ternary': cd.propose_cluster_space(parent, QUINARY[:3]),
        'proposed quinary': cd.propose_cluster_space(parent, QUINARY),
    }
    rows = [compare(name, 'ordered to 8', cs, lambda cs: cd.OrderedDomain(cs, 8)) for name, cs in spaces.items()]
    show('Ordered domains against sampling', rows)


def all_domains(folder):
    data, rows = load('limnof', folder), []
    parent, cell = bulk('Ag', a=4.0), bulk('Ag', a=4.0, cubic=True).repeat(4)
    for name, species, cutoffs in [
        ('binary', QUINARY[:2], [9, 6, 5]),
        ('ternary', QUINARY[:3], [8, 5, 4.2]),
        ('quinary', QUINARY, [9, 6.4, 4.5]),
    ]:
        cluster_space, equal = (ClusterSpace(parent, cutoffs, species), dict.fromkeys(species, 1 / len(species)))
        builders = {
            'fixed': lambda cs, equal=equal: cd.FixedCompositionDomain(cs, equal),
            'uniform': cd.UniformCompositionDomain,
            'ranges': lambda cs, species=species: cd.UniformCompositionDomain(
                cs, ranges=dict.fromkeys(species, (0.1, 0.6))
            ),
            'Dirichlet': lambda cs, equal=equal: cd.DirichletCompositionDomain(cs, equal),
            '256 sites': lambda cs: cd.SupercellDomain(cs, cell),
            '256 sites, uniform': lambda cs: cd.SupercellDomain(cs, cell, concentrations='uniform'),
            'ordered to 8': lambda cs: cd.OrderedDomain(cs, 8),
        }
        rows += [compare(name, label, cluster_space, build) for label, build in builders.items()]
    neutral, cell = {'charges': data.charges}, data.cluster_space.primitive_structure.repeat(4)
    builders = {
        'neutral': lambda cs: cd.UniformCompositionDomain(cs, **neutral),
        '256 sites, neutral': lambda cs: cd.SupercellDomain(cs, cell, concentrations='uniform', **neutral),
        'ordered to 8, neutral': lambda cs: cd.OrderedDomain(cs, 8, **neutral),
    }
    rows += [compare('limnof', label, data.cluster_space, build) for label, build in builders.items()]
    show('Exact domains against sampling', rows)
    print(f'\nlimnof against Gauss quadrature: {limnof_by_quadrature(data):.1e}')
    print(f'Peak memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20:.2f} GB')


if __name__ == '__main__':
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('data', type=Path, nargs='?', help='the folder with the published data sets')
    folder = parser.parse_args().data
    if folder:
        all_domains(folder)
    else:
        ordered_domains()
