"""A Metropolis loop for the many runs of the thermal benchmarks. As a script, it checks itself against mchammer."""

# ruff: noqa: NPY002  (a kernel has only the global generator)
from functools import cache

import numba
import numpy as np
from ase.build import bulk
from ase.calculators.emt import EMT
from ase.data import chemical_symbols
from ase.units import kB
from common import show
from datasets import OUTPUT
from icet import ClusterExpansion, ClusterSpace
from mchammer import DataContainer
from mchammer.calculators import ClusterExpansionCalculator
from mchammer.ensembles import CanonicalEnsemble, SemiGrandCanonicalEnsemble

import ce_design as cd
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.counting import Block, build_counter
from ce_design.adapters.local_counting import count_change, new_tally
from ce_design.calculators.relaxation import relax
from ce_design.fitting.phases.reweighting import DensityOfStates, count_independent
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.supercells import locate_points

# The normal form of 3 × 3 × 3 cubic cells of fcc, which is 108 sites.
CUBE = np.array([[6, 0, 0], [0, 6, 0], [3, 3, 3]])


@cache
def copper_gold():
    """All Cu-Au structures of up to 8 atoms, and their energies per site after relaxation with EMT."""
    structures = cd.enumerate_candidates(ClusterSpace(bulk('Cu', a=3.8), [3.0], ['Au', 'Cu']), 8)
    path = OUTPUT / 'copper_gold.npy'
    if not path.exists():
        OUTPUT.mkdir(exist_ok=True)
        np.save(path, [relax(structures.lattice, atoms, EMT()).energy / len(atoms) for atoms in structures])
    return structures, np.load(path)


class Simulation:
    """One cell of a lattice with one site. Each run goes on from the last, and its composition stays unless
    there are chemical potentials."""

    def __init__(self, cluster_space, parameters, counts, seed, potentials=None):
        self.tables = tables = get_cluster_tables(cluster_space)
        self.parameters = parameters
        self.potentials = potentials
        self.rng = np.random.default_rng(seed)
        self.species = [chemical_symbols[number] for number in tables.lattice.numbers[0]]
        self.occupation = self.rng.permutation(np.repeat(range(len(counts)), [counts[s] for s in self.species]))
        energies = [
            Block(block.clusters, block.values @ parameters[block.column :][: block.values.shape[-1], None], 0)
            for block in tables.blocks
        ]
        self.counter = build_counter(energies, 1, 1, local=True)
        self.sites = locate_points(CUBE, self.counter.points, 1)

    def pool(self, occupations):
        return StructurePool.from_blocks(self.tables.lattice, [(CUBE, occupations)])

    def run(self, temperature, n_frames, sweeps_per_frame=1):
        """The occupations and the energy of the cell in each frame."""
        energy = len(self.occupation) * self.tables.vectors(self.pool(self.occupation[None]))[0] @ self.parameters
        potentials = np.array([self.potentials[s] for s in self.species] if self.potentials else [], dtype=float)
        occupations, changes = metropolis(
            self.counter, self.sites, self.occupation, potentials, kB * temperature, n_frames, sweeps_per_frame,
            self.rng.integers(2**31),
        )  # fmt: skip
        return occupations, energy + changes

    def container(self, temperature, n_frames, sweeps_per_frame=1):
        """A run as mchammer records it."""
        occupations, energies = self.run(temperature, n_frames, sweeps_per_frame)
        conditions = {f'mu_{symbol}': value for symbol, value in (self.potentials or {}).items()}
        name = 'SemiGrandCanonicalEnsemble' if self.potentials else 'CanonicalEnsemble'
        container = DataContainer(
            self.pool(occupations[:1])[0], {'temperature': temperature} | conditions, {'ensemble_name': name}
        )
        for frame, (numbers, energy) in enumerate(zip(self.tables.lattice.numbers[0][occupations], energies)):
            step = frame * sweeps_per_frame * len(numbers)
            container.append(step, {'potential': energy, 'occupations': numbers.tolist()})
        return container


def cool(simulation, temperatures, n_sweeps):
    """The occupations and energies at each of some falling temperatures, after a third as many sweeps to settle."""
    runs = {}
    for temperature in temperatures:
        simulation.run(temperature, 1, n_sweeps // 3)
        runs[temperature] = simulation.run(temperature, n_sweeps)
    return runs


def heat_capacity_peak(runs, half=None):
    """The peak from whole runs, or from the first or second half of each."""
    temperatures = sorted(runs)
    energies = [runs[t][1] if half is None else np.array_split(runs[t][1], 2)[half] for t in temperatures]
    return DensityOfStates(np.array(temperatures), energies).peak_temperature()


def ordering_series(model, counts, seed, sweeps_per_frame=6):
    """Data containers as a user would make them: a quick scan, then seven runs in steps of 7% about its peak."""
    simulation = Simulation(model.get_cluster_space_copy(), model.parameters, counts, seed)
    rough = heat_capacity_peak(cool(simulation, np.geomspace(1000, 120, 16), 20 * sweeps_per_frame))
    containers = []
    for temperature in rough * 1.07 ** np.arange(4, -3, -1):
        simulation.run(temperature, 1, 100)
        containers.append(simulation.container(temperature, 300, sweeps_per_frame))
    return containers


def ordering_temperatures(fit, series_for, count):
    """The results of ``count`` series, made by ``series_for(seed)``. The next seed replaces one that is refused."""
    results = []
    for seed in range(3 * count):
        try:
            results.append(fit.ordering_temperature(series_for(seed)))
        except ValueError as error:
            print(error)
        if len(results) == count:
            return results
    raise RuntimeError('Too many series were refused.')


@numba.njit(cache=True)
def metropolis(counter, sites, occupation, potentials, thermal_energy, n_frames, sweeps_per_frame, seed):
    np.random.seed(seed)
    n_sites = len(occupation)
    tally = new_tally(counter)
    flips = np.zeros((1 if len(potentials) else 2, 3), dtype=np.int64)
    change = np.zeros(1)
    occupations = np.zeros((n_frames, n_sites), dtype=np.int8)
    energies = np.zeros(n_frames)
    energy = 0.0
    for frame in range(n_frames):
        for _ in range(sweeps_per_frame * n_sites):
            site = np.random.randint(n_sites)
            old = occupation[site]
            if len(potentials):
                new = (old + np.random.randint(1, len(potentials))) % len(potentials)
                work = potentials[new] - potentials[old]
            else:
                other = site
                while occupation[other] == old:
                    other = np.random.randint(n_sites)
                new = occupation[other]
                flips[1, 0], flips[1, 1], flips[1, 2] = other, new, old
                work = 0.0
            flips[0, 0], flips[0, 1], flips[0, 2] = site, old, new
            count_change(counter, sites, occupation, flips, tally, change)
            if change[0] - work < thermal_energy * np.random.exponential():
                energy += change[0]
                for flip in flips:
                    occupation[flip[0]] = flip[2]
        occupations[frame] = occupation
        energies[frame] = energy
    return occupations, energies


def check_against_mchammer():
    cs = ClusterSpace(bulk('Cu', a=3.9), [4.0, 3.0], ['Ag', 'Au', 'Cu'])
    parameters = np.random.default_rng(0).normal(0, 0.02, len(cs))
    rows = []
    for potentials in (None, {'Ag': 0.0, 'Au': 0.03, 'Cu': -0.02}):
        simulation = Simulation(cs, parameters, {'Ag': 18, 'Au': 36, 'Cu': 54}, 0, potentials)
        simulation.run(900, 100)
        occupations, own = simulation.run(900, 4000)
        cell = simulation.pool(occupations[-1:])[0]
        calculator = ClusterExpansionCalculator(cell, ClusterExpansion(cs, parameters))
        assert abs(calculator.calculate_total(occupations=cell.numbers) - own[-1]) < 1e-8
        options = {'chemical_potentials': potentials} if potentials else {}
        kind = SemiGrandCanonicalEnsemble if potentials else CanonicalEnsemble
        ensemble = kind(cell, calculator, 900, random_seed=0, **options)
        ensemble.run(400 * len(cell))
        for name, energies in (('this loop', own), ('mchammer', ensemble.data_container.get('potential'))):
            error = energies.std() / np.sqrt(count_independent(energies))
            rows.append((kind.__name__, name, energies.mean(), error, energies.std()))
    show('The energy of the cell in eV', [dict(zip(('ensemble', 'code', 'mean', '±', 'spread'), row)) for row in rows])


if __name__ == '__main__':
    check_against_mchammer()
