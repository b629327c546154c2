"""Small campaigns with made-up results."""

import numpy as np
from ase.calculators.singlepoint import SinglePointCalculator
from systems import small_pool

import ce_design as cd


def calculated(structure, energy, identifier=None):
    """A structure as DFT returns it: without vacancies, and with its total energy."""
    structure = structure[structure.numbers > 0]
    structure.info = {} if identifier is None else {'ce_id': identifier}
    structure.calc = SinglePointCalculator(structure, energy=energy)
    return structure


def start(path, cs, count=6):
    design = cd.TrainingSetDesigner(cs, small_pool(cs)).select(count, effort=0.1, random_seed=0)
    design.write(path)
    return cd.Campaign(path), design


def values(campaign):
    return campaign.status().to_dataframe().set_index('id')['value']


def mixing_energy(cs, structure):
    """In eV per site, for Ag-Pd: a nearest-neighbour interaction, and 1 meV of noise except at the end members."""
    if len(set(structure.symbols)) == 1:
        return 0.0
    vector = cs.get_cluster_vector(structure)
    return 0.03 * (vector[2] - 1) + 0.001 * np.sin(1000 * vector @ np.arange(len(vector)))


def total_energy(cs, structure):
    """In eV per cell, with the references Ag = -2.8 and Pd = -5.2."""
    references = -2.8 * structure.symbols.count('Ag') - 5.2 * structure.symbols.count('Pd')
    return references + mixing_energy(cs, structure) * len(structure)


def totals(cs, structures):
    return [calculated(structure, total_energy(cs, structure)) for structure in structures]


def tagged(structures, **functions):
    """Copies of the structures with entries in their info."""
    copies = [structure.copy() for structure in structures]
    for copy in copies:
        copy.info = {name: function(copy) for name, function in functions.items()}
    return copies
