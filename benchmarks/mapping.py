"""The time and memory that mapping takes: beside icet for small cells, and for the hardest cells of 500 atoms."""

import resource
from functools import partial

import numpy as np
from ase import Atoms
from ase.build import bulk, fcc111
from ase.cluster import Octahedron
from common import show, timed
from icet import ClusterSpace
from icet.tools import map_structure_to_reference

import ce_design as cd

SPECIES = ['Ag', 'Pd', 'X']
rng = np.random.default_rng(0)


def relax(sites, rattle, vacant, turn=True):
    """A random alloy on these sites, rattled by so many Å, strained and turned."""
    structure = sites[rng.random(len(sites)) >= vacant]
    structure.numbers = rng.choice([46, 47], len(structure))
    structure.rattle(rattle, rng=rng)
    structure.set_cell(structure.cell * [1.03, 1.0, 0.99], scale_atoms=True)
    if turn:
        structure.rotate(40, [1, 2, 3], rotate_cell=True)
    return structure


def verdict(cs, structure):
    try:
        cd.map_to_lattice(cs, structure)
    except cd.MappingError:
        return 'refused'
    return 'mapped'


def beside_icet(parent):
    cs = ClusterSpace(parent, [3.0], SPECIES[:2])
    for repeat, turn in [(2, False), (4, False), (2, True), (3, True)]:
        structure = relax(parent.repeat(repeat), 0.05, 0, turn)
        ours = timed(partial(cd.map_to_lattice, cs, structure), 3)[1]
        theirs = timed(partial(map_structure_to_reference, structure, parent, suppress_warnings=True))[1]
        yield {'atoms': len(structure), 'turned': turn, 'ours, s': ours, 'icet, s': theirs, 'ratio': theirs / ours}


def large_cells(parent):
    slab = fcc111('Ag', (1, 1, 6), a=4.09, vacuum=8, periodic=True)
    particle = Octahedron('Ag', 9, 2, latticeconstant=4.09)
    particle = Atoms(particle.numbers, particle.positions, pbc=True)
    particle.center(vacuum=8)
    for name, primitive, repeat in [
        ('cube', parent, 8),
        ('needle', parent, (1, 1, 500)),
        ('slab', slab, (9, 9, 1)),
        ('particle', particle, 1),
        ('ten times the cube', parent, 17),
    ]:
        cs = ClusterSpace(primitive, [3.0], SPECIES)
        verdict(cs, primitive)
        for state, rattle in [('relaxed', 0.08), ('molten', 1.0)]:
            structure = relax(primitive.repeat(repeat), rattle, 0.05)
            result, seconds = timed(partial(verdict, cs, structure))
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024
            yield {'cell': name, 'state': state, 'atoms': len(structure), 'verdict': result, 's': seconds, 'MB': peak}


if __name__ == '__main__':
    fcc = bulk('Ag', a=4.09)
    show('Large cells, turned and with vacancies; MB is the peak of the process so far', list(large_cells(fcc)))
    show('Beside map_structure_to_reference', list(beside_icet(fcc)))
