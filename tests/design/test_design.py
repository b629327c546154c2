import dataclasses
import pickle
import re

import ase.io
import numpy as np
import pytest
from systems import icet_vectors, paper, small_pool

import ce_design as cd


def test_designs_are_frozen_and_print():
    design = cd.TrainingSetDesigner(paper(), cd.enumerate_candidates(paper(), 5)).select(40, random_seed=0)
    with pytest.raises(dataclasses.FrozenInstanceError):
        design.tau = 0
    assert not design.indices.flags.writeable
    assert len(str(design).splitlines()) < 30 and design.ids[0] in design._repr_html_()
    assert design.to_dataframe()['A:Ag'].tolist() == [s.symbols.count('Ag') / len(s) for s in design.structures]


def test_text_stays_text_in_a_notebook():
    domain = cd.DomainMatrix(paper(), np.eye(9), '<script>x</script>')
    design = cd.TrainingSetDesigner(paper(), cd.enumerate_candidates(paper(), 3), domain=domain).select(3)
    assert '<script>' not in design._repr_html_()


def test_users_cannot_change_a_design_through_its_structures(tmp_path):
    pool = cd.enumerate_candidates(paper(), 4)
    design = cd.TrainingSetDesigner(paper(), pool).select(8)
    design.structures.pop()
    design.structures[0].symbols[:] = 'Cu'
    design.write(tmp_path / 'design.extxyz')
    written = ase.io.read(tmp_path / 'design.extxyz', ':')
    assert len(design) == len(design.structures) == 8
    np.testing.assert_allclose(
        cd.get_cluster_vectors(paper(), written), icet_vectors(paper(), pool[design.indices]), atol=1e-12
    )


def test_a_design_can_be_pickled(cs):
    design = cd.TrainingSetDesigner(cs, small_pool(cs)).select(6, effort=0.1)
    restored = pickle.loads(pickle.dumps(design))
    assert str(restored) == str(design)
    np.testing.assert_array_equal(icet_vectors(restored.cluster_space, restored), icet_vectors(cs, design))


def test_the_summary_has_plain_numbers_and_short_lines():
    domain = cd.DomainMatrix(paper(), np.eye(9), 'a long description ' * 30)
    designer = cd.TrainingSetDesigner(paper(), cd.enumerate_candidates(paper(), 5), domain=domain, sigma=0.002)
    design = designer.select(10, cost=lambda structure: 131072, random_seed=0)
    text = str(design)
    assert design.prefix_taus[1] > 1e6 and not re.search(r'\de[+-]\d', text)
    assert '1,310,720' in text and max(map(len, text.splitlines())) <= 100
    assert design.error_mev == pytest.approx(2 * np.sqrt(design.tau))
    assert float(re.search(r'([\d.]+) meV per site', text)[1]) == pytest.approx(design.error_mev, rel=0.01)
