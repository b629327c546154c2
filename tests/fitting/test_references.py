import numpy as np
import pytest
from systems import YSZ_CHARGES, small_pool, ternary, ysz

import ce_design as cd
from ce_design.fitting.references import subtract_references


def linear_energies(structures, energies):
    return np.array([sum(energies.get(symbol, 0.0) for symbol in structure.symbols) for structure in structures])


def test_energies_of_single_atoms_drop_out(cs):
    structures = list(small_pool(cs))
    elements = sorted({symbol for structure in structures for symbol in structure.symbols} - {'X'})
    energies = dict(zip(elements, np.random.default_rng(0).uniform(-9, -2, len(elements))))
    sites = np.array([len(structure) for structure in structures])
    excess = np.random.default_rng(1).normal(0, 0.01, len(sites))
    totals = linear_energies(structures, energies) + excess * sites
    np.testing.assert_allclose(subtract_references(cs, structures, totals, energies, per='cell'), excess, atol=1e-12)
    mixing = subtract_references(cs, structures, totals - excess * sites, per='cell')
    np.testing.assert_allclose(mixing, 0, atol=1e-12)


def test_neutral_end_members_are_the_oxides():
    structures = list(cd.enumerate_candidates(ysz(), 4, charges=YSZ_CHARGES))
    counts = np.array([[structure.symbols.count(name) for name in ('Zr', 'Y')] for structure in structures])
    excess = np.random.default_rng(0).uniform(0.01, 0.1, len(structures))
    excess[np.argmax(counts[:, 0] == 0)] = excess[np.argmax(counts[:, 1] == 0)] = 0
    totals = counts @ [-28.0, -22.5] + excess * [len(structure) for structure in structures]
    given = subtract_references(ysz(), structures, totals, {'ZrO2': -28.0, 'Y2O3': -45.0}, per='cell')
    calculated = subtract_references(ysz(), structures, totals, per='cell', charges=YSZ_CHARGES)
    np.testing.assert_allclose([given, calculated], [excess, excess], atol=1e-12)


@pytest.mark.parametrize(
    ('references', 'message'),
    [
        (None, r'cannot be made of the end members that have a total energy \(\w+, \w+\)'),
        ({'Ag': -1.0, 'Pd': -1.0}, 'cannot be made of the references Ag, Pd'),
        ({'Ag': -1.0, 'Pd': -1.0, 'AgPd': -1.0}, 'can be made of the others'),
        ({'silver': -1.0}, 'no formula'),
        ({'Ag': np.nan}, 'give a number'),
    ],
)
def test_references_that_do_not_fix_the_energies_are_refused(references, message):
    structures = cd.enumerate_candidates(ternary(), 2)[1:]
    with pytest.raises(ValueError, match=message):
        subtract_references(ternary(), structures, np.zeros(len(structures)), references, per='site')
