import json

import numpy as np
import pytest
import systems
from ase import Atoms
from ase.build import bulk, fcc111
from ase.calculators.emt import EMT
from ase.calculators.lj import LennardJones
from ase.calculators.morse import MorsePotential
from ase.constraints import FixAtoms
from icet import ClusterSpace

import ce_design as cd
from ce_design import Surrogate


class Watched(EMT):
    """Notes each structure's formula, and raises ``error`` for those that ``fails`` picks."""

    def __init__(self, fails=lambda atoms, seen: False, error=RuntimeError):
        super().__init__()
        self.fails, self.error, self.seen = fails, error, set()

    def calculate(self, atoms, *arguments):
        self.seen.add(atoms.get_chemical_formula())
        if self.fails(atoms, self.seen):
            raise self.error('no luck')
        super().calculate(atoms, *arguments)


def fixed_slab():
    parent = fcc111('Au', (1, 1, 3), a=4.0, vacuum=8, periodic=True)
    parent.constraints = [FixAtoms([0])]
    return cd.build_cluster_space(parent, [3.0], ['Au', 'Pd'])


@pytest.mark.parametrize(
    ('system', 'calculator'),
    [
        (systems.ternary, EMT()),
        (systems.sublattices, LennardJones(sigma=2.4, epsilon=0.2, rc=5.5, smooth=True)),
        (fixed_slab, MorsePotential(r0=2.85, epsilon=0.3)),
    ],
)
def test_values_are_the_energies_of_the_kept_geometries(system, calculator):
    cs = system()
    surrogate = Surrogate.from_calculator(cs, calculator, cd.enumerate_candidates(cs, 2), 4)
    surrogate = Surrogate.from_dict(cs, json.loads(json.dumps(surrogate.to_dict())))
    assert len(surrogate.to_dataframe()) == 4
    for structure, value in zip(surrogate.structures, surrogate.values, strict=True):
        atoms = surrogate.starting_atoms(structure)
        atoms.calc = calculator
        assert atoms.get_potential_energy() / len(structure) == pytest.approx(value, abs=1e-5)
        assert np.abs(atoms.get_forces()).max() < 0.021
        assert calculator.get_potential_energy(cd.to_real_atoms(cs, structure)[0]) / len(structure) > value


def test_a_geometry_is_laid_over_a_turned_shifted_and_repeated_structure():
    cs = ClusterSpace(bulk('Ag', a=3.9), [4.0], ['Cu', 'Au', 'X'])
    structure = bulk('Au', a=3.9).repeat((2, 2, 2))
    structure.symbols[[0, 1, 3]] = ['Cu', 'Cu', 'X']
    surrogate = Surrogate.from_calculator(cs, EMT(), [structure])
    other = structure.repeat((1, 2, 1))[::-1]
    other.rotate(90, 'z', rotate_cell=True)
    other.translate([1.95, 1.95, 0])
    moved = surrogate.starting_atoms(other)
    assert moved.numbers.tolist() == cd.to_real_atoms(cs, other)[0].numbers.tolist()
    assert EMT().get_potential_energy(moved) / 16 == pytest.approx(surrogate.values[0], abs=1e-5)
    unknown = bulk('Au', a=3.9)
    assert np.array_equal(surrogate.starting_atoms(unknown).cell, unknown.cell)


def test_the_labels_are_chosen_by_tau():
    cs = systems.ternary()
    pool = cd.enumerate_candidates(cs, 4)
    designer, rng = cd.TrainingSetDesigner(cs, pool), np.random.default_rng(0)
    chosen = Surrogate.from_calculator(cs, EMT(), pool, 12, max_steps=0).structures
    assert designer.score(chosen) < min(designer.score(pool[rng.permutation(len(pool))[:12]]) for _ in range(20))


def test_an_interrupted_run_resumes(tmp_path):
    cs, path = systems.ternary(), tmp_path / 'labels.jsonl'
    pool = cd.enumerate_candidates(cs, 1) + cd.enumerate_candidates(cs, 3)[-1:]
    first = Watched(lambda atoms, seen: len(seen) > 2, KeyboardInterrupt)
    with pytest.raises(KeyboardInterrupt):
        Surrogate.from_calculator(cs, first, pool, path=path)
    assert len(Surrogate.read(cs, path)) == 2
    with path.open('a') as file:
        file.write('\n{"hnf": [[1, 0')

    second = Watched()
    resumed = Surrogate.from_calculator(cs, second, pool, path=path)
    assert len(second.seen) == 3, 'the two that are missing, and one to compare the calculators'
    assert np.allclose(resumed.values, Surrogate.from_calculator(cs, EMT(), pool).values)
    assert np.array_equal(Surrogate.read(cs, path).values, resumed.values)

    before = path.read_bytes()
    with pytest.raises(ValueError, match='calculator differs'):
        Surrogate.from_calculator(cs, LennardJones(), pool, path=path)
    with pytest.raises(ValueError, match='was made with `fmax` = 0.02'):
        Surrogate.from_calculator(cs, EMT(), pool, path=path, fmax=0.1)
    with pytest.raises(ValueError, match='another lattice'):
        Surrogate.read(systems.paper(), path)
    assert path.read_bytes() == before


def test_another_file_is_left_alone(tmp_path):
    path = tmp_path / 'notes.txt'
    path.write_text('mine')
    with pytest.raises(ValueError, match='holds no surrogate'):
        Surrogate.from_calculator(systems.ternary(), EMT(), [bulk('Ag', a=4.0)], path=path)
    assert path.read_text() == 'mine'


def test_failures_are_left_out_and_tried_again():
    cs = systems.ternary()
    pool = cd.enumerate_candidates(cs, 1)
    surrogate = Surrogate.from_calculator(cs, Watched(lambda atoms, seen: 'Au' in atoms.symbols), pool)
    assert len(surrogate) == 2
    assert '1 (the first: RuntimeError: no luck)' in str(surrogate)
    assert len(surrogate.extended(EMT(), pool)) == 3
    with pytest.raises(ValueError, match='still moved after 1 steps'):
        Surrogate.from_calculator(cs, EMT(), pool, fmax=1e-9, max_steps=1)


def test_given_values_in_each_normalisation(tmp_path):
    cs = ClusterSpace(bulk('Ag', a=4.0), [3.0], ['Ag', 'X'])
    holed = bulk('Ag', a=4.0, cubic=True)
    holed.symbols[0] = 'X'
    structures = [holed, bulk('Ag', 'sc', a=2.0), bulk('Ag', a=4.0)]
    for per, value in (('site', 3), ('atom', 4), ('cell', 12)):
        with pytest.warns(UserWarning, match='do not fit: 1 '):
            surrogate = Surrogate(cs, structures, [value, 1, None], per=per)
        assert surrogate.values.tolist() == [3]
    surrogate.write(tmp_path / 'given.jsonl')
    assert Surrogate.read(cs, tmp_path / 'given.jsonl').to_dataframe()['status'].tolist() == ['done', 'failed']
    with pytest.raises(ValueError, match='give one each'):
        Surrogate(cs, [holed], [1, 2])
    damaged = surrogate.to_dict()
    damaged['labels'][0]['occupation'][0] = 5
    with pytest.raises(ValueError, match='damaged'):
        Surrogate.from_dict(cs, damaged)


def spins():
    return cd.build_cluster_space(bulk('Ni', a=3.52), [3.0], ['Ni_up@0.6', 'Ni_down@0.6', 'Cu'])


def molecules():
    parent = fcc111('Pt', (1, 1, 2), a=3.92, vacuum=8, periodic=True)
    parent.constraints = [FixAtoms([0])]
    parent += Atoms('O', [parent.positions[1] + [0, 0, 1.9]])
    return cd.build_cluster_space(parent, [3.0], [['Pt'], ['Pt'], ['CO', 'X']])


@pytest.mark.parametrize('system', [spins, molecules])
def test_spins_and_molecules_stay_on_the_lattice(system):
    cs = system()
    pool = cd.enumerate_candidates(cs, 2)[-3:]
    surrogate = Surrogate.from_calculator(cs, EMT(), pool, fmax=0.05)
    assert surrogate.to_dataframe()['problem'].tolist() == [''] * 3
    for structure, value in zip(surrogate.structures, surrogate.values, strict=True):
        atoms = surrogate.starting_atoms(structure)
        assert EMT().get_potential_energy(atoms) / len(structure) == pytest.approx(value, abs=1e-5)
