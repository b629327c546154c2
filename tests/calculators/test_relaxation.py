import numpy as np
import pytest
import systems
from ase import Atoms
from ase.build import bulk, fcc111
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones
from ase.constraints import FixAtoms
from scipy.optimize import minimize_scalar

import ce_design as cd
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.calculators.relaxation import relax


def lattice_of(cs):
    return get_cluster_tables(cs).lattice


class Limited(EMT):
    def __init__(self, *properties):
        super().__init__()
        self.implemented_properties = list(properties)


def test_a_bulk_cell_reaches_the_minimum_of_its_equation_of_state():
    start = bulk('Pd', a=4.0)
    relaxed = relax(lattice_of(systems.ternary()), start, EMT(), fmax=1e-3)
    best = minimize_scalar(lambda a: EMT().get_potential_energy(bulk('Pd', a=a)), bounds=(3.6, 4.2))
    assert relaxed.converged
    assert relaxed.energy == pytest.approx(best.fun, abs=1e-6)
    assert relaxed.atoms.get_volume() == pytest.approx(best.x**3 / 4, rel=1e-3)
    assert start.get_volume() == pytest.approx(16)


def test_a_slab_keeps_its_cell_and_its_fixed_layer():
    parent = fcc111('Au', (1, 1, 3), a=4.0, vacuum=8, periodic=True)
    parent.constraints = [FixAtoms([0])]
    cs = cd.build_cluster_space(parent, [3.0], ['Au', 'Pd'])
    start = cd.to_real_atoms(cs, cd.enumerate_candidates(cs, 1))[2]
    relaxed = relax(lattice_of(cs), start, EMT())
    moves = np.linalg.norm(relaxed.atoms.positions - start.positions, axis=1)
    assert np.array_equal(relaxed.atoms.cell, start.cell)
    assert (moves == 0).tolist() == (start.positions[:, 2] == start.positions[:, 2].min()).tolist()
    assert np.abs(relaxed.atoms.get_forces()).max() < 0.02


def test_it_says_when_the_steps_run_out_and_keeps_each_result():
    lattice, calculator = lattice_of(systems.ternary()), LennardJones(sigma=2.3, rc=6.0, smooth=True)
    first = relax(lattice, bulk('Pd', a=4.0), calculator, max_steps=1)
    second = relax(lattice, bulk('Pd', a=4.0), calculator)
    assert (first.converged, first.n_steps, second.converged) == (False, 1, True)
    assert first.atoms.get_potential_energy() == first.energy > second.energy


@pytest.mark.parametrize(('properties', 'atoms_move'), [(['energy', 'forces'], True), (['energy'], False)])
def test_what_the_calculator_cannot_move_stays(properties, atoms_move):
    start = bulk('Pd', a=4.0, cubic=True)
    start.rattle(0.05)
    with pytest.warns(UserWarning, match='gives no'):
        relaxed = relax(lattice_of(systems.ternary()), start, Limited(*properties))
    assert relaxed.converged
    assert np.array_equal(relaxed.atoms.cell, start.cell)
    assert np.array_equal(relaxed.atoms.positions, start.positions) != atoms_move


def test_a_single_point_and_an_empty_cell():
    lattice, start = lattice_of(systems.ternary()), bulk('Pd', a=4.0)
    assert relax(lattice, start, EMT(), max_steps=0)[1:] == (EMT().get_potential_energy(start), True, 0)
    assert relax(lattice, Atoms(cell=start.cell, pbc=True), EMT()).energy == 0


@pytest.mark.parametrize('calculator', [EMT, 'emt', None])
def test_only_a_calculator_is_taken(calculator):
    with pytest.raises(TypeError, match='give an ASE calculator'):
        relax(lattice_of(systems.ternary()), bulk('Pd'), calculator)
