"""Real materials go from parent to design, export, relaxed import, fit and a second round.

The stand-in for DFT sees only the exported files. Its energies are sums over pairs of real atoms, which a cluster
expansion holds exactly, or EMT's. So a fit predicts other structures only if every step kept each atom what it was.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import ase.io
import numpy as np
import pytest
from ase import Atoms
from ase.build import add_adsorbate, bulk, fcc111
from ase.calculators.emt import EMT
from ase.calculators.singlepoint import SinglePointCalculator
from ase.cluster import Octahedron
from ase.constraints import FixAtoms
from ase.neighborlist import neighbor_list
from ase.optimize import BFGS
from icet import ClusterExpansion

import ce_design as cd


def pair_energy(atoms, cutoff):
    """Each pair has its own energy for each distance, and each pair of elements and moments."""
    kinds = atoms.numbers + 0.37 * np.abs(atoms.get_initial_magnetic_moments())
    first, second, distances = neighbor_list('ijd', atoms, cutoff)
    return float(np.sum(np.cos(kinds[first] * kinds[second]) * np.exp(-distances)) - 0.05 * kinds.sum())


def finished(atoms, energy, rng, moments=None):
    """As a code returns it: rattled where it may move, in another order, and without the initial moments."""
    atoms.set_positions(atoms.positions + rng.normal(0, 0.04, (len(atoms), 3)))
    order = rng.permutation(len(atoms))
    result = Atoms(atoms.numbers[order], atoms.positions[order], cell=atoms.cell, pbc=True)
    result.wrap()
    result.calc = SinglePointCalculator(result, energy=energy, magmoms=None if moments is None else moments[order])
    return result


def nickel_slab():
    slab = fcc111('Ni', (1, 1, 3), a=3.52, vacuum=8)
    add_adsorbate(slab, 'C', 1.3, 'fcc')
    slab.set_constraint(FixAtoms([0, 1]))
    slab.set_initial_magnetic_moments([0.6, 0.6, 0.7, 0])
    return slab


def relax_slab(atoms, rng):
    nickel = np.flatnonzero(atoms.numbers == 28)
    from_below = nickel[np.argsort(atoms.positions[nickel, 2])]
    n_cells = len(nickel) // 3
    assert set(atoms.symbols) <= {'Ni', 'C', 'O'}
    assert sorted(atoms.constraints[0].index) == sorted(from_below[: 2 * n_cells])
    assert atoms.get_initial_magnetic_moments()[from_below].tolist() == [0.6] * 2 * n_cells + [0.7] * n_cells
    energy = pair_energy(atoms, 4.6)
    atoms.positions[atoms.numbers == 8] += [0.45, 0.2, -0.05]
    atoms.positions[atoms.numbers != 28, 2] += 0.15
    return finished(atoms, energy, rng)


def relax_rocksalt(atoms, rng):
    assert set(atoms.symbols) <= {'Li', 'Mn', 'O'}
    moments = atoms.get_initial_magnetic_moments()
    manganese = atoms.numbers == 25
    assert np.sum(atoms.numbers == 3) + np.sum(7 - moments[manganese]) == 2 * np.sum(atoms.numbers == 8)
    energy = pair_energy(atoms, 4.4)
    atoms.set_cell(atoms.cell * [0.96, 0.98, 1.02], scale_atoms=True)
    # Only some codes report moments, so the id must do for the others.
    found = np.where(manganese, 3.15 + 0.7 * (moments - 3), 0.03) if rng.random() < 0.5 else None
    return finished(atoms, energy, rng, found)


def perovskite():
    sites = [(0.5, 0.5, 0.5), (0, 0, 0), (0.5, 0, 0), (0, 0.5, 0), (0, 0, 0.5)]
    return Atoms('CaTiO3', scaled_positions=sites, cell=[3.82] * 3, pbc=True)


def relax_perovskite(atoms, rng):
    """Turn the octahedra by 15° about [111], neighbours in opposite senses."""
    energy = pair_energy(atoms, 3.9)
    corner = atoms.positions[atoms.numbers == 22][0]
    for atom in np.flatnonzero(atoms.numbers == 8):
        place = (atoms.positions[atom] - corner) / 3.82
        titanium = np.floor(place + 0.25)
        arm = 3.82 * (place - titanium)
        atoms.positions[atom] += (-1) ** titanium.sum() * np.tan(np.radians(15)) * np.cross([1, 1, 1], arm) / 3**0.5
    atoms.set_cell(atoms.cell * 0.98, scale_atoms=True)
    return finished(atoms, energy, rng)


def particle():
    atoms = Octahedron('Pd', 3, latticeconstant=3.95)
    atoms = Atoms(atoms.numbers, atoms.positions)
    atoms.center(vacuum=8)
    return atoms


def relax_particle(atoms, rng):
    atoms.calc = EMT()
    BFGS(atoms, logfile=None).run(fmax=0.03)
    energy = atoms.get_potential_energy()
    atoms.rotate(rng.uniform(20, 160), rng.normal(size=3))
    return finished(atoms, energy, rng)


class Material(NamedTuple):
    parent: Callable
    species: list
    typed_species: str
    cutoffs: list
    command: str
    size: int
    count: int
    relax: Callable
    # The largest error of a prediction, as a share of the spread of the energies.
    tolerance: float


MATERIALS = {
    'CO on a magnetic slab': Material(
        nickel_slab, [['Ni']] * 3 + [['CO', 'X']], 'C=CO,X', [4.6], 'select', 6, 10, relax_slab, 1e-3
    ),
    'two Mn valences': Material(
        lambda: bulk('LiO', 'rocksalt', a=4.2),
        [['Li+', 'Mn3+', 'Mn4+'], ['O2-']],
        'Li=Li+,Mn3+,Mn4+ O=O2-',
        [4.4],
        'select',
        8,
        16,
        relax_rocksalt,
        1e-3,
    ),
    'tilted perovskite': Material(
        perovskite,
        [['Ca', 'Sr'], ['Ti']] + [['O', 'X']] * 3,
        'Ca=Ca,Sr O=O,X',
        [3.9],
        'generate',
        8,
        16,
        relax_perovskite,
        1e-3,
    ),
    'nanoparticle': Material(particle, ['Au', 'Pd'], 'Au,Pd', [3.0], 'generate', 1, 14, relax_particle, 0.15),
}


def read_input(folder):
    """The structure that VASP would start from."""
    atoms = ase.io.read(folder / 'POSCAR')
    if (folder / 'INCAR').exists():
        entries = re.search(r'MAGMOM\s*=(.*)', (folder / 'INCAR').read_text())[1].split()
        runs = [entry.split('*') if '*' in entry else (1, entry) for entry in entries]
        atoms.set_initial_magnetic_moments([float(moment) for count, moment in runs for _ in range(int(count))])
    return atoms


def calculate(material, energies, rng):
    """Relax each new folder, and note its energy by id."""
    for folder in sorted(Path('runs').iterdir()):
        if folder.is_dir() and folder.name not in energies:
            result = material.relax(read_input(folder), rng)
            result.write(folder / 'result.traj')
            energies[folder.name] = result.get_potential_energy()


def by_command(material, run, calculate_new):
    material.parent().write('parent.traj')
    space = f'--structure parent.traj --species {material.typed_species} --cutoffs {material.cutoffs[0]}'
    cells = f'--max-size {material.size}'
    if material.command == 'generate':
        material.parent().repeat(round(material.size ** (1 / 3))).write('cell.traj')
        cells = '--supercell cell.traj'
    for arguments in (f'{space} {cells} -n {material.count} -o c.db', 'c.db -n 4'):
        run(f'{material.command} {arguments} --effort 0.2 --seed 1')
        run('export c.db runs')
        calculate_new()
        run('import c.db runs')
        run('fit c.db --no-compact -o model.ce --force')
    return ClusterExpansion.read('model.ce')


def in_python(material, run, calculate_new):
    cs = cd.build_cluster_space(material.parent(), material.cutoffs, material.species)

    def design(designer, count):
        if material.command == 'select':
            return designer.select(count, effort=0.2, random_seed=1)
        cell = material.parent().repeat(round(material.size ** (1 / 3)))
        return designer.generate(count, cell, effort=0.2, random_seed=1)

    candidates = cd.enumerate_candidates(cs, material.size) if material.command == 'select' else ()
    design(cd.TrainingSetDesigner(cs, candidates), material.count).write('c.db')
    campaign = cd.Campaign('c.db')
    for is_last in (False, True):
        campaign.export('runs')
        calculate_new()
        campaign.add_results('runs')
        fit = campaign.fit()
        if not is_last:
            campaign.add(design(campaign.designer(), 4))
    return fit.cluster_expansion


@pytest.mark.parametrize('way', [by_command, in_python])
@pytest.mark.parametrize('name', MATERIALS)
def test_two_rounds(name, way, run):
    material, energies, rng = MATERIALS[name], {}, np.random.default_rng(0)
    expansion = way(material, run, lambda: calculate(material, energies, rng))

    campaign = cd.Campaign('c.db')
    assert len(energies) == material.count + 4
    assert sorted(campaign.status().ids('done')) == sorted(energies)
    recorded = campaign.to_dataframe(per='cell').set_index('id')['energy']
    assert recorded.to_dict() == pytest.approx(energies)

    cs = campaign.cluster_space
    others = cd.sample_candidates(cs, 8, material.size + (material.command == 'select'), random_seed=2)
    known = [
        material.relax(atoms, rng).get_potential_energy() / len(ideal)
        for atoms, ideal in zip(cd.to_real_atoms(cs, others), others)
    ]
    errors = [expansion.predict(ideal) - energy for ideal, energy in zip(others, known)]
    assert np.abs(errors).max() < material.tolerance * np.std(known)
