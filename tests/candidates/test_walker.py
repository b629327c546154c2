"""The walk, against icet and against the Boltzmann distribution."""

import numpy as np
import pytest
from ase.build import bulk
from icet import ClusterSpace
from systems import all_occupations, icet_vectors, ternary

from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.candidates.compact_cells import read_supercell
from ce_design.candidates.sampling import build_walkers
from ce_design.candidates.walk.kernel import Taboo, new_energy, walk
from ce_design.compositions.region import describe_region
from ce_design.linear_model.hashing import hash_rows


class Walk:
    def __init__(self, cs, repeats, **region):
        tables = get_cluster_tables(cs)
        hnf = read_supercell(tables.lattice, cs.primitive_structure.repeat(repeats))
        (self.walker,) = build_walkers(describe_region(tables.lattice, **region), [hnf], None)
        self.cell = self.walker.prepare(tables.local_counter)
        self.rng = np.random.default_rng(0)
        self.occupation = self.walker.draw(1, self.rng)[0]
        self.vector = cs.get_cluster_vector(self.structure)
        self.taboo = Taboo(hash_rows(np.eye(len(cs))), np.zeros(0))

    @property
    def structure(self):
        return self.walker.as_pool(self.occupation)[0]

    def run(self, energy, temperatures):
        walk(self.cell, energy, self.taboo, self.occupation, self.vector, temperatures, self.rng)


def check_local_updates(cs):
    for repeats in [(1, 1, 1), (2, 1, 1), (3, 2, 1), (4, 4, 1)]:
        state, seen = Walk(cs, repeats), set()
        for _ in range(8):
            state.run(new_energy(len(cs), True), np.ones(25))
            seen.add(state.occupation.tobytes())
            np.testing.assert_allclose(state.vector, cs.get_cluster_vector(state.structure), rtol=0, atol=1e-12)
        assert len(seen) > 1


def test_local_updates_equal_icet_in_cells_that_wrap(cs):
    check_local_updates(cs)


def test_local_updates_equal_icet_for_clusters_of_six_sites():
    check_local_updates(ClusterSpace(bulk('Ag', a=4.0), [4.01] * 5, ['Ag', 'Au', 'Pd']))


def test_the_gradient_follows_the_walk(cs):
    state, size = Walk(cs, (3, 3, 1)), len(cs)
    energy, start = new_energy(size, False), state.vector.copy()
    energy.curvature[:, :size] = np.tril(state.rng.normal(size=(size, size)))
    state.run(energy, np.full(100, 10.0))
    matrix = energy.curvature[:, :size] + energy.curvature[:, :size].T
    assert np.abs(state.vector - start).max() > 0.01
    np.testing.assert_allclose(energy.gradient, 2 * matrix @ (state.vector - start), atol=1e-4)


def test_swaps_sample_a_linear_energy_at_its_temperature():
    cs = ternary()
    state = Walk(cs, (3, 2, 1), concentrations={'Ag': 1 / 3, 'Au': 1 / 3, 'Pd': 1 / 3})
    energy = new_energy(len(cs), True)
    energy.gradient[:] = state.rng.normal(size=len(cs))
    structures = [s for s in all_occupations(cs, state.structure) if s.get_chemical_formula() == 'Ag2Au2Pd2']
    energies = icet_vectors(cs, structures) @ energy.gradient
    temperature, sampled = energies.std(), []
    for _ in range(1000):
        state.run(energy, np.full(20, temperature))
        sampled.append(state.vector @ energy.gradient)
    expected = np.average(energies, weights=np.exp(-energies / temperature))
    assert np.mean(sampled) == pytest.approx(expected, abs=0.1 * temperature)
    assert expected < energies.mean() - 0.5 * temperature
