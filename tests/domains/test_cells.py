"""Finite cells against brute force through icet."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from ase.build import bulk, make_supercell
from icet import ClusterSpace
from systems import (
    OXYFLUORIDE_CHARGES,
    YSZ_CHARGES,
    all_occupations,
    icet_vectors,
    merged,
    oxyfluoride,
    paper,
    second_moments,
    slab,
    sublattices,
    ternary,
    total_charge,
    ysz,
)

import ce_design as cd


def brute_force(cs, cell, keep=None, uniform=False, groups=None):
    structures = [s for s in all_occupations(cs, cell) if keep is None or keep(s)]
    if not structures:
        return None
    groups = groups or [sublattice.indices for sublattice in cs.get_sublattices(cell)]
    compositions = [tuple(tuple(sorted(s.numbers[sites])) for sites in groups) for s in structures]
    counts = Counter(compositions)
    return second_moments(icet_vectors(cs, structures), [1 / counts[c] if uniform else 1 for c in compositions])


def assert_exact(domain, expected):
    np.testing.assert_allclose(domain.matrix, expected, rtol=0, atol=1e-12)


@pytest.mark.parametrize('matrix', [np.eye(3), np.diag([2, 1, 1]), [[2, 1, 0], [-1, 1, 0], [0, 0, 1]]])
@pytest.mark.parametrize('concentrations', [None, 'uniform'])
def test_small_cells_that_wrap(cs, matrix, concentrations):
    if cs is merged() and round(np.linalg.det(matrix)) == 3:
        matrix = np.diag([1, 2, 1])
    cell = make_supercell(cs.primitive_structure, matrix)
    assert_exact(
        cd.SupercellDomain(cs, cell, concentrations=concentrations), brute_force(cs, cell, uniform=bool(concentrations))
    )


@pytest.mark.parametrize(
    ('cs', 'repeats'),
    [
        (paper(), (3, 2, 2)),
        (ternary(), (3, 2, 1)),
        (sublattices(), (2, 2, 1)),
        (ClusterSpace(bulk('Ag', a=4.0), [4.1, 3.0, 3.0], ['Ag', 'Au', 'Cu', 'Ni', 'Pd']), (2, 2, 1)),
    ],
)
def test_larger_cells(cs, repeats):
    cell = cs.primitive_structure.repeat(repeats)
    assert_exact(cd.SupercellDomain(cs, cell), brute_force(cs, cell))


def test_one_composition():
    cell = ternary().primitive_structure.repeat((3, 2, 1))
    domain = cd.SupercellDomain(ternary(), cell, concentrations={'Ag': 0.5, 'Au': 0.333, 'Pd': 0.167})
    assert_exact(domain, brute_force(ternary(), cell, lambda s: s.get_chemical_formula() == 'Ag3Au2Pd'))


@pytest.mark.parametrize('concentrations', [None, 'uniform'])
@pytest.mark.parametrize(
    ('system', 'charges', 'repeats'), [(ysz, YSZ_CHARGES, (2, 2, 1)), (oxyfluoride, OXYFLUORIDE_CHARGES, (2, 1, 1))]
)
def test_charges(system, charges, repeats, concentrations):
    cell = system().primitive_structure.repeat(repeats)
    expected = brute_force(system(), cell, lambda s: total_charge(s, charges) == 0, bool(concentrations))
    assert_exact(cd.SupercellDomain(system(), cell, concentrations=concentrations, charges=charges), expected)


@pytest.mark.parametrize('concentrations', [None, 'uniform'])
def test_ranges(concentrations):
    cell = ternary().primitive_structure.repeat((3, 2, 1))
    keep = lambda s: 1 <= s.symbols.count('Ag') <= 3 and s.symbols.count('Pd') <= 2  # noqa: E731
    domain = cd.SupercellDomain(
        ternary(), cell, concentrations=concentrations, ranges={'Ag': (0.1, 0.5), 'Pd': (0, 0.33333)}
    )
    assert_exact(domain, brute_force(ternary(), cell, keep, bool(concentrations)))


def test_site_classes_of_a_slab():
    cell = slab().primitive_structure.repeat((3, 1, 1))
    inner = np.abs(cell.positions[:, 2] - cell.positions[:, 2].mean()) < 0.1
    keep = lambda s: s[~inner].symbols.count('Au') >= 3 and s.symbols.count('Au') <= 6  # noqa: E731
    domain = cd.SupercellDomain(
        slab(), cell, concentrations='uniform', ranges={'A1': {'Au': (0.5, 1)}, 'A': {'Au': (0, 0.7)}}
    )
    assert_exact(domain, brute_force(slab(), cell, keep, True, [inner, ~inner]))


def hermite_forms(size, flat):
    for a, c, f in product(range(1, size + 1), repeat=3):
        if a * c * f == size and not (flat and f > 1):
            for b, d, e in product(range(a), range(1 if flat else a), range(1 if flat else c)):
                yield [[a, 0, 0], [b, c, 0], [d, e, f]]


@pytest.mark.parametrize(
    ('system', 'max_size', 'charges'),
    [(paper, 4, None), (ternary, 3, None), (sublattices, 2, None), (slab, 2, None), (ysz, 3, YSZ_CHARGES)],
)
def test_ordered_domain(system, max_size, charges):
    cs, keep = system(), charges and (lambda s: total_charge(s, charges) == 0)
    by_size = []
    for size in range(1, max_size + 1):
        cells = [make_supercell(cs.primitive_structure, hnf) for hnf in hermite_forms(size, system is slab)]
        by_size.append(np.mean([brute_force(cs, cell, keep, True) for cell in cells], axis=0))
    assert_exact(cd.OrderedDomain(cs, max_size, charges=charges), np.mean(by_size, axis=0))


def test_a_large_cell_tends_to_the_infinite_crystal():
    cell = bulk('Ag', a=4.0, cubic=True).repeat(6)
    finite = cd.SupercellDomain(ternary(), cell, concentrations='uniform', ranges={'Au': (0.25, 0.5)})
    infinite = cd.UniformCompositionDomain(ternary(), ranges={'Au': (0.25, 0.5)})
    np.testing.assert_allclose(finite.matrix, infinite.matrix, atol=2e-3)


def test_a_composition_that_does_not_fit_names_the_smallest_cell():
    with pytest.raises(ValueError, match=r'Pd = 0\.8.*smallest cell that fits has 5 primitive'):
        cd.SupercellDomain(paper(), paper().primitive_structure.repeat(2), concentrations={'Ag': 0.2, 'Pd': 0.8})
    with pytest.raises(ValueError, match='no supercell of the lattice'):
        cd.SupercellDomain(paper(), bulk('Ag', 'bcc', a=3.2, cubic=True))
