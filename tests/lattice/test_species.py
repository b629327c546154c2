import json

import numpy as np
import pytest
from ase import Atoms

import ce_design as cd
from ce_design.lattice.species import MOLECULES


@pytest.mark.parametrize(
    ('text', 'label', 'element', 'valence', 'moment'),
    [
        ('Ag', 'Ag', 'Ag', None, None),
        ('X', 'X', 'X', None, None),
        ('Mn2+', 'Mn2+', 'Mn', 2, 5),
        ('Mn+4', 'Mn4+', 'Mn', 4, 3),
        ('Li1+', 'Li+', 'Li', 1, 0),
        ('O2-', 'O2-', 'O', -2, 0),
        ('Ni2+', 'Ni2+', 'Ni', 2, 2),
        ('Zr4+', 'Zr4+', 'Zr', 4, 0),
        ('Ce3+', 'Ce3+', 'Ce', 3, 1),
        ('Gd3+', 'Gd3+', 'Gd', 3, 7),
        ('U4+', 'U4+', 'U', 4, 2),
        ('Co3+@0', 'Co3+', 'Co', 3, 0),
        ('Fe3+_down', 'Fe3+_down', 'Fe', 3, -5),
        ('Fe_down@2.2', 'Fe_down', 'Fe', None, -2.2),
        ('OH-', 'OH-', None, -1, None),
        ('O2', 'O2', None, None, None),
    ],
)
def test_labels(text, label, element, valence, moment):
    species = cd.Species(text)
    assert (species.label, species.element, species.valence) == (label, element, valence)
    assert (None if species.magnetic_moments is None else species.magnetic_moments[0]) == moment
    assert cd.Species.from_dict(json.loads(json.dumps(species.to_dict()))).to_dict() == species.to_dict()


@pytest.mark.parametrize('name', MOLECULES)
def test_known_molecules_stand_on_their_anchor(name):
    species = cd.Species(name)
    assert sorted(species.numbers) == sorted(Atoms(name).numbers)
    assert species.numbers[0] == Atoms(MOLECULES[name]).numbers[0]
    assert not species.positions[0].any() and species.positions[1:, 2].min() > 0.3
    assert np.linalg.norm(species.positions, axis=1).max() < 1.4


def test_an_own_molecule_is_joined_across_the_boundary():
    split = Atoms('HO', [[0, 0, 0.5], [0, 0, 9.5]], cell=[10, 10, 10], pbc=True)
    species = cd.Species('hydroxyl', split, anchor=1)
    assert species.numbers.tolist() == [8, 1] and np.allclose(species.positions, [[0, 0, 0], [0, 0, 1]])


@pytest.mark.parametrize(
    ('arguments', 'options', 'cause'),
    [
        (['ag'], {}, 'no known species'),
        (['CO2'], {}, 'no known species'),
        (['X2-'], {}, 'no known species'),
        (['Co', Atoms('CO')], {}, 'is an element'),
        (['=A1', Atoms('CO')], {}, 'cannot label'),
        (['COs', Atoms()], {}, 'no real atoms'),
        (['COs', Atoms('CO')], {'anchor': 2}, 'from 0 to 1'),
        (['Fe'], {'magnetic_moment': np.nan}, 'not finite'),
    ],
)
def test_bad_species(arguments, options, cause):
    with pytest.raises(ValueError, match=cause):
        cd.Species(*arguments, **options)
