import pytest
from ase.build import bulk
from ase.calculators.singlepoint import SinglePointCalculator

import ce_design as cd
from ce_design.fitting.units import Quantity, per_site


def read(key, **options):
    structure = bulk('Cu', a=4.0)
    structure.calc = SinglePointCalculator(structure, energy=-3.0)
    structure.info = {'mixing_energy': -0.1, 'lattice_parameter': 4.0, 'volume_per_atom': 16.0, 'Tc': 300}
    [result] = cd.read_results(structure, key=key, **options)
    return result.value, result.quantity


def test_keys_keep_their_name_unit_and_normalisation():
    assert read(None) == (-3, Quantity('energy', 'eV', 'cell'))
    assert read('volume') == (pytest.approx(16), Quantity('volume', 'Å³', 'cell'))
    assert read('volume_per_atom') == (16, Quantity('volume', 'Å³', 'atom'))
    assert read('mixing_energy', per='atom') == (-0.1, Quantity('mixing_energy', 'eV', 'atom'))
    assert read('mixing_energy', per='atom', unit='meV', name='Energy') == (-1e-4, Quantity('energy', 'eV', 'atom'))
    assert read('Tc', per='intensive', unit='K') == (300, Quantity('tc', 'K', 'intensive'))


@pytest.mark.parametrize('per', [None, 'atom', 'cell'])
def test_a_length_is_never_rescaled(per):
    value, quantity = read('lattice_parameter', per=per)
    assert per_site(value, quantity.per, n_sites=8, n_atoms=6) == 4.0


@pytest.mark.parametrize(
    ('key', 'options', 'message'),
    [
        (None, {'per': 'atom'}, 'the total of its cell'),
        (None, {'unit': 'Ry'}, 'is in eV'),
        ('volume', {'name': 'energy'}, 'the values are in Å³'),
        ('mixing_energy', {}, 'per is None'),
        ('gap', {'per': 'site'}, "has the key 'gap'.*mixing_energy"),
    ],
)
def test_contradictions_are_refused(key, options, message):
    with pytest.raises(ValueError, match=message):
        read(key, **options)


def test_values_print_in_a_handy_unit():
    assert Quantity().format(2.3456) == '2346 meV per site'
    assert Quantity('volume', 'Å³', 'atom').format(0.012345) == '0.0123 Å³ per atom'
    assert Quantity('tc', '', 'intensive').format(12.34) == '12.3'
