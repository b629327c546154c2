import numpy as np
import pytest
from scipy.optimize import linprog

from ce_design.compositions.hull import HullFinder


@pytest.mark.parametrize('n_species', [2, 3, 5])
def test_hull_heights_equal_a_linear_program(n_species):
    rng = np.random.default_rng(0)
    fractions = np.vstack([np.eye(n_species), rng.multinomial(4, np.ones(n_species) / n_species, 60) / 4])
    energies = rng.normal(0, 0.05, len(fractions)) + fractions @ rng.uniform(-9, -3, n_species)
    floors = [linprog(energies, A_eq=fractions.T, b_eq=row).fun for row in fractions]
    np.testing.assert_allclose(HullFinder(fractions).heights(energies), energies - floors, atol=1e-6)
