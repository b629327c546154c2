import pickle
import sqlite3
from contextlib import closing

import ase.io
import numpy as np
import pytest
from ase.calculators.emt import EMT
from campaign.small_campaigns import start, totals
from systems import paper, slab, ternary

import ce_design as cd


def count_blobs(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute('SELECT count(*) FROM ce_blobs').fetchone()[0]


def test_a_designs_surrogate_serves_later_fits_and_rounds(tmp_path):
    cs = paper()
    candidates = cd.enumerate_candidates(cs, 5)
    energies = [structure.get_potential_energy() for structure in totals(cs, candidates)]
    surrogate = cd.Surrogate(cs, candidates, 2 * np.array(energies), per='cell')
    design = cd.TrainingSetDesigner(cs, candidates, surrogate=surrogate).select(10, effort=0.05, random_seed=0)
    pickle.loads(pickle.dumps(design)).write(tmp_path / 'a.db')
    campaign = cd.Campaign(tmp_path / 'a.db')
    campaign.add_results(totals(cs, design))
    campaign.add_results(dict(zip(design.ids, range(10))), per='intensive', name='gap', accept=True)

    by_hand = cd.fit_cluster_expansion(cs, cd.read_results(totals(cs, design)), surrogate=surrogate)
    np.testing.assert_allclose(campaign.fit().parameters, by_hand.parameters, atol=1e-8)
    assert campaign.fit(references={'Ag': -2.8, 'Pd': -5.2}).trust.scale == pytest.approx(0.5, rel=0.1)
    assert all(
        campaign.fit(**options).trust is None for options in ({'key': 'gap'}, {'prior': None}, {'surrogate': None})
    )
    assert campaign.designer().surrogate.to_dict() == surrogate.to_dict()
    progress = campaign.progress(3)
    assert progress.forecast.uncertainty < progress.uncertainty

    with pytest.raises(ValueError, match='keeps the surrogate itself'):
        design.write(tmp_path / 'c.db', from_surrogate=True)

    n_blobs = count_blobs(campaign.path)
    cd.Campaign(campaign.path).set_surrogate(None)
    assert campaign.surrogate is None and count_blobs(campaign.path) == n_blobs - 1
    with pytest.raises(ValueError, match='another parent'):
        cd.Campaign.create(tmp_path / 'b.db', ternary()).set_surrogate(surrogate)


def test_the_command_and_starting_geometries(run):
    campaign, design = start('a.db', slab(), 3)
    assert 'no surrogate' in run('run a.db --calculator emt --from-surrogate', 2)
    assert 'structures with a value' in run('surrogate a.db --calculator emt -n 2')
    run('surrogate a.db --calculator emt -n 2')
    energies = campaign.surrogate.to_dataframe().set_index('id')['value'][design.ids]
    run('export a.db runs --from-surrogate')
    exported = [ase.io.read(f'runs/{identifier}/POSCAR') for identifier in design.ids]
    np.testing.assert_allclose([EMT().get_potential_energy(s) / len(s) for s in exported], energies, atol=1e-6)
    run('run a.db --calculator emt --from-surrogate --max-steps 0')
    np.testing.assert_allclose(campaign.to_dataframe()['energy'], energies, atol=1e-6)
    assert 'has no surrogate' in run('surrogate a.db --remove')
    run('surrogate a.db --file a.db.surrogate.jsonl')
    assert len(campaign.surrogate) >= 3


def test_the_command_labels_generated_cells(run):
    cd.TrainingSetDesigner(paper()).generate(2, 12, effort=0.05, random_seed=1).write('a.db')
    run('surrogate a.db --calculator emt -n 4 --max-steps 0')
    surrogate = cd.Campaign('a.db').surrogate
    assert len(surrogate) >= 4 and set(surrogate.structures.n_sites) == {12}
