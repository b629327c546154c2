"""Cluster vectors, local updates and generated sets, beside icet and random occupations."""

import argparse
from functools import partial

import numpy as np
from ase import Atoms
from ase.build import bulk, fcc111
from common import rms, show, timed
from datasets import relaxed_energy
from icet import ClusterExpansion, ClusterSpace
from icet.input_output.logging_tools import set_log_config
from joblib import Parallel, delayed
from mchammer.calculators import ClusterExpansionCalculator

import ce_design as cd
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.candidates.compact_cells import read_supercell
from ce_design.candidates.sampling import build_walkers
from ce_design.candidates.walk.kernel import Taboo
from ce_design.compositions.region import describe_region
from ce_design.design.generation.score import Score, anneal

METALS = ['Ag', 'Au', 'Cu', 'Pd', 'Pt']
# Number of species, cutoffs and the largest enumerated cell.
SPACES = [(2, [9, 6, 5], 10), (3, [8, 5, 4.2], 7), (4, [8, 5, 4.2], 6), (5, [9, 6.4, 4.5], 5)]


def cluster_vectors():
    rows = []
    for n_species, cutoffs, max_size in SPACES:
        cs = ClusterSpace(bulk('Ag', a=4.0), cutoffs, METALS[:n_species])
        row = {'parameters': len(cs)}
        for label, pool in (
            ('enumerated', cd.enumerate_candidates(cs, max_size)),
            ('64 sites', cd.sample_candidates(cs, 500, 64, random_seed=0)),
        ):
            structures = list(pool)
            ours, own_time = timed(lambda cs=cs, structures=structures: cd.get_cluster_vectors(cs, structures), 5)
            theirs, icet_time = timed(
                lambda cs=cs, structures=structures: [cs.get_cluster_vector(s) for s in structures]
            )
            assert np.abs(ours - theirs).max() < 1e-12
            row |= {f'{label}, µs': 1e6 * own_time / len(pool), f'{label}, ratio': icet_time / own_time}
        rows.append(row)
    show("get_cluster_vectors, per structure and against a loop over icet's get_cluster_vector", rows)


def swaps(n_steps=20_000):
    rng, rows = np.random.default_rng(0), []
    for n_species, cutoffs, _ in (SPACES[0], SPACES[2]):
        cs = ClusterSpace(bulk('Ag', a=4.0), cutoffs, METALS[:n_species])
        tables, cell = get_cluster_tables(cs), cs.primitive_structure.repeat(4)
        region = describe_region(tables.lattice, concentrations=dict.fromkeys(METALS[:n_species], 1 / n_species))
        (walker,) = build_walkers(region, [read_supercell(tables.lattice, cell)], None)
        occupation = walker.draw(1, rng)[0]
        structure = walker.as_pool(occupation)[0]
        inverse = np.cov(rng.normal(size=(len(cs), 2 * len(cs))))
        score = Score(inverse, inverse @ inverse, 100.0, inverse, 0.5)
        taboo = Taboo(rng.normal(size=len(cs)), rng.normal(size=100))
        state = (occupation, cs.get_cluster_vector(structure), np.full(n_steps, 1e-5), rng)
        _, own_time = timed(partial(anneal, walker.prepare(tables.local_counter), score, taboo, *state), 3)

        calculator = ClusterExpansionCalculator(structure, ClusterExpansion(cs, rng.normal(size=len(cs))))
        numbers = structure.numbers
        pairs = [pair for pair in rng.integers(64, size=(n_steps, 2)).tolist() if numbers[pair[0]] != numbers[pair[1]]]
        changes = [
            {'sites': pair, 'current_occupations': numbers, 'new_site_occupations': numbers[pair[::-1]].tolist()}
            for pair in pairs
        ]
        _, icet_time = timed(
            lambda calculator=calculator, changes=changes: [calculator.calculate_change(**c) for c in changes]
        )
        own, icet = 1e6 * own_time / n_steps, 1e6 * icet_time / len(pairs)
        rows.append({'parameters': len(cs), 'ours with τ, µs': own, 'icet, µs': icet, 'ratio': icet / own})
    show('One proposed swap in 64 sites', rows)


def generated_sets():
    surface = fcc111('Pt', (1, 1, 3), a=3.98, vacuum=8, periodic=True)
    surface += Atoms('O', [[*surface.positions[0, :2], surface.positions[2, 2] + 1.3]])
    zirconia = ClusterSpace(bulk('ZrO2', 'fluorite', a=5.1), [6.5, 3.7], [['Zr', 'Y'], ['O', 'X'], ['O', 'X']])
    cases = {
        'quinary, 108 sites': (
            ClusterSpace(bulk('Pd', a=3.9), [6.2, 4.0], METALS),
            150,
            bulk('Pd', a=3.9, cubic=True).repeat(3),
            {},
        ),
        'zirconia, 96 sites': (zirconia, 40, 32, {'charges': {'Zr': 4, 'Y': 3, 'O': -2}}),
        'adsorbates, 144 sites': (ClusterSpace(surface, [8.5, 5.7], [['Pt']] * 3 + [['N', 'O', 'X']]), 80, 36, {}),
    }
    rows = []
    for name, (cs, count, cells, options) in cases.items():
        design, seconds = timed(
            lambda cs=cs, n=count, c=cells, o=options: cd.TrainingSetDesigner(cs).generate(n, c, **o, random_seed=0)
        )
        pool = cd.sample_candidates(cs, 2000, cells, **options, random_seed=0)
        designer = cd.TrainingSetDesigner(cs, pool, domain=design.domain)
        random = np.median([designer.score(pool[k * count : (k + 1) * count]) for k in range(10)])
        selected = designer.select(count, hedge=False, random_seed=0).tau
        rows.append(
            {
                'case': name,
                'parameters': len(cs),
                'structures': count,
                'seconds': seconds,
                'generate': design.tau,
                'random': random,
                'select of 2,000': selected,
            }
        )
    show('τ of generated sets', rows)


def threads():
    designer = cd.TrainingSetDesigner(ClusterSpace(bulk('Ag', a=4.0), [10.3, 6.4, 5.0], METALS[:3]))
    designer.generate(3, 32, effort=0.01)
    rows = []
    for n_jobs in (1, 2):
        design, seconds = timed(partial(designer.generate, 30, 32, n_jobs=n_jobs, random_seed=0))
        rows.append({'n_jobs': n_jobs, 'seconds': seconds, 'tau': design.tau})
    show('30 cells of 32 sites for 343 parameters, on threads', rows)


def emt_errors(n_sets=3):
    cs, cell = (
        ClusterSpace(bulk('Pd', a=3.9), [5.0, 2.9], METALS[:4]),
        bulk('Pd', a=3.9, cubic=True).repeat((2, 2, 4)),
    )
    domains = {
        'default': cd.TrainingSetDesigner(cs).domain,
        'the 64-site cell': cd.SupercellDomain(cs, cell, concentrations='uniform'),
    }

    def energies(structures):
        return np.array(Parallel(n_jobs=-1)(delayed(relaxed_energy)(structure) for structure in structures))

    def fitted(structures):
        return cd.fit_cluster_expansion(cs, structures, energies(structures))

    random_fits, rows = ([fitted(cd.sample_candidates(cs, 40, cell, random_seed=seed)) for seed in range(n_sets)], [])
    for name, domain in domains.items():
        sample, designer = domain.sample(150, random_seed=100), cd.TrainingSetDesigner(cs, domain=domain)
        truth = energies(sample)
        own_fits = [fitted(designer.generate(40, cell, random_seed=seed).structures) for seed in range(n_sets)]
        own, random = (
            1000 * np.median([rms(fit.predict(sample)[0] - truth) for fit in fits]) for fits in (own_fits, random_fits)
        )
        rows.append({'domain': name, 'generated': own, 'random': random, 'ratio': random / own})
    show(f'Error in meV per site on 150 samples of the domain: 40 relaxed EMT cells, {len(cs)} parameters', rows)


if __name__ == '__main__':
    set_log_config(level='ERROR')
    parts = {part.__name__: part for part in (cluster_vectors, swaps, generated_sets, threads, emt_errors)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument('--only', nargs='+', choices=parts, default=parts, help='the tables to make')
    for name in parser.parse_args().only:
        parts[name]()
