import io

import ase.io
import numpy as np
import pytest

import ce_design as cd


def read_cif(*rows):
    """A cell of the space group Pm-3m."""
    cell = [f'_cell_length_{axis} 3.9' for axis in 'abc'] + [f'_cell_angle_{a} 90' for a in ('alpha', 'beta', 'gamma')]
    columns = [f'_atom_site_{name}' for name in ('label', 'type_symbol', 'fract_x', 'fract_y', 'fract_z', 'occupancy')]
    labelled = [f'site{index} {row}' for index, row in enumerate(rows)]
    text = '\n'.join(['data_test', *cell, '_space_group_IT_number 221', 'loop_', *columns, *labelled, ''])
    return ase.io.read(io.BytesIO(text.encode()), format='cif')


def sublattices(parent):
    return list(cd.summarize_parent(cd.build_cluster_space(parent, [4.0])).sublattices.values())


def test_occupancies_give_species_and_vacancies():
    parent = read_cif('La 0 0 0 0.67', 'Sr 0 0 0 0.33', 'Co 0.5 0.5 0.5 1', 'O 0.5 0.5 0 0.93(2)')
    assert sublattices(parent) == [['La', 'Sr'], ['O', 'X'], ['Co']]


def test_rounded_and_unknown_occupancies_are_full():
    parent = read_cif('La 0 0 0 0.33', 'Sr 0 0 0 0.33', 'Ba 0 0 0 0.33', 'Co 0.5 0.5 0.5 .', 'O 0.5 0.5 0 1')
    assert sublattices(parent) == [['Ba', 'La', 'Sr'], ['Co'], ['O']]


def test_a_split_site_becomes_one():
    parent = read_cif('Pb 0.06 0 0 0.167', 'Zr 0.5 0.5 0.5 0.5', 'Ti 0.5 0.5 0.5 0.5', 'O 0.5 0.5 0 1')
    cs = cd.build_cluster_space(parent, [4.0])
    assert len(parent) == 10 and cs.space_group == 'Pm-3m (221)'
    (first,) = cd.to_real_atoms(cs, cd.enumerate_candidates(cs, 1)[:1])
    assert first.symbols.count('Pb') == 1 and len(first) == 5
    assert first.get_all_distances(mic=True)[np.triu_indices(5, 1)].min() == pytest.approx(1.95)


@pytest.mark.parametrize(
    ('rows', 'cause'),
    [
        (['Fe2+ 0 0 0 0.5', 'Fe3+ 0 0 0 0.5'], 'same element twice'),
        (['O 0.5 0.5 0 0.6', 'F 0.5 0 0.5 0.4'], 'different coordinates'),
        (['La 0 0 0 0.8', 'Sr 0 0 0 0.5'], 'add up to 1.30'),
        (['Li 0.1 0 0 0.5'], 'add up to 3.00 on 6 positions'),
        (['La 0 0 0 1'], 'nothing can vary'),
    ],
)
def test_unclear_occupancies_are_refused(rows, cause):
    with pytest.raises(ValueError, match=cause):
        cd.build_cluster_space(read_cif(*rows), [4.0])
