import dataclasses

import numpy as np
import pytest
from systems import paper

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
