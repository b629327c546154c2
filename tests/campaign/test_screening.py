from ase.units import Rydberg
from systems import paper

import ce_design as cd


def test_a_few_values_already_hold_back_another_unit(tmp_path):
    design = cd.TrainingSetDesigner(paper(), cd.enumerate_candidates(paper(), 4)).select(8, random_seed=0)
    design.write(tmp_path / 'c.db')
    campaign = cd.Campaign(tmp_path / 'c.db')
    energies = -3 + 0.05 * cd.get_cluster_vectors(paper(), design)[:, 2]
    campaign.add_results(dict(zip(design.ids[:6], energies)), per='site')
    campaign.add_results({design.ids[6]: energies[6] - 0.3, design.ids[7]: energies[7] / Rydberg}, per='site')
    assert campaign.status().ids('held') == design.ids[7:] and 'as if it were in Ry' in str(campaign.status())
