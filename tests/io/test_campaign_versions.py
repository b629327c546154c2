"""Files that each release wrote. Those of version 1 hold EMT's total energies."""

import shutil
import sqlite3
import subprocess
import sys
from pathlib import Path

import ase.db
import ase.io
import numpy as np
import pytest
from ase.build import bulk
from ase.calculators.emt import EMT
from campaign.small_campaigns import calculated, values

import ce_design as cd

DATA = Path(__file__).parents[1] / 'data'


@pytest.fixture
def old(tmp_path):
    """A campaign of version 1, with a row, a key and metadata of its user's."""
    path = Path(shutil.copy(DATA / 'campaign_v1.db', tmp_path))
    database = ase.db.connect(path)
    database.write(bulk('Cu'), owner='me', data={'x': [1, 2]})
    database.update(2, note='mine')
    database.metadata = database.metadata | {'title': 'my alloy'}
    return path


def emt(structure):
    structure = structure.copy()
    structure.calc = EMT()
    structure.get_potential_energy()
    return structure


def planned(campaign):
    return [record.ideal for record in campaign.status().records if record.status == 'planned']


def test_version_1_opens_without_being_changed(old):
    content = old.read_bytes()
    campaign, first = cd.Campaign(old), cd.Design.read(old, round=1)
    assert [len(campaign.status().ids(status)) for status in ('done', 'failed', 'planned')] == [11, 1, 3]
    assert (len(first), first.random_seed, len(cd.Design.read(old))) == (12, 1, 3)
    designer = cd.TrainingSetDesigner(first.cluster_space, domain=first.domain, prior=first.prior)
    assert designer.score(first.structures) == pytest.approx(first.tau)
    assert campaign.status().ids('planned') == cd.Design.read(old).ids
    assert campaign.fit().loo_error < 0.01 and len(campaign.designer().select(2, effort=0.1)) == 2
    assert old.read_bytes() == content


def test_reading_takes_no_write_lock(old, tmp_path):
    for path in (old, cd.Campaign(old).convert(tmp_path / 'new.db').path):
        writer = sqlite3.connect(path)
        writer.execute('BEGIN IMMEDIATE')
        assert len(cd.Campaign(path).fit().values) == 11
        writer.close()


def test_version_1_goes_on_with_values_of_the_same_kind(old):
    campaign = cd.Campaign(old)
    before = {row.ce_id: row.ce_value for row in ase.db.connect(old).select('ce_value')}
    domain = cd.Design.read(old, 1).domain.matrix
    report = campaign.add_results([emt(structure) for structure in planned(campaign)])
    assert len(report.recorded) == 3 and 'now count as energy' in report.notes[0]
    assert len(campaign.fit().values) == 14 and list(campaign.status().properties) == ['energy']
    assert values(campaign)[list(before)].tolist() == list(before.values())
    np.testing.assert_array_equal(cd.Design.read(old, 1).domain.matrix, domain)
    database = ase.db.connect(old)
    assert database.metadata == {'ce_design': {'format_version': 3}, 'title': 'my alloy'}
    assert database.get(2).note == 'mine' and database.get(owner='me').data['x'] == [1, 2]
    assert database.count('ce_value') == 14


def test_version_1_is_not_mixed_with_values_of_another_kind(old):
    campaign = cd.Campaign(old)
    structures = planned(campaign)
    report = campaign.add_results([calculated(s, emt(s).get_potential_energy() - 3.0 * len(s)) for s in structures])
    assert len(report.recorded) == 3 and 'kept apart' in report.notes[0]
    with pytest.raises(ValueError, match='11 of unnamed, 3 of energy.*`rename`'):
        campaign.fit()
    assert len(campaign.designer().select(1, effort=0.1)) == 1
    campaign.rename('unnamed', 'formation_energy')
    campaign.set_references({'Ag': -3.0, 'Pd': -3.0})
    fit = campaign.fit()
    assert len(fit.values) == 14 and fit.loo_error < 0.01


KILLED = """
import os, sys, ce_design as cd
from ce_design.io import campaign_file
campaign, real, calls = cd.Campaign(sys.argv[1]), campaign_file._write_record, []
def dying(database, *arguments, **keywords):
    # With so small a cache, the half-made change reaches the file itself.
    database.connection.execute('PRAGMA cache_size = 1')
    real(database, *arguments, **keywords)
    calls.append(os.path.exists(sys.argv[1] + '-journal'))
    if sum(calls) == 12:
        os._exit(9)
campaign_file._write_record = dying
campaign.mark_failed()
"""


def test_a_kill_during_the_migration_loses_nothing(old):
    content, before = old.read_bytes(), cd.Campaign(old).status().to_dataframe()
    assert subprocess.run([sys.executable, '-c', KILLED, old]).returncode == 9
    assert old.read_bytes() != content
    assert cd.Campaign(old).status().to_dataframe().equals(before)
    assert ase.db.connect(old).metadata['ce_design']['format_version'] == 1
    assert len(cd.Campaign(old).mark_failed()) == 3


def test_json_opens_and_converts(run, tmp_path):
    shutil.copy(DATA / 'campaign_v1.json', 'old.json')
    before = cd.Campaign('old.json').status().to_dataframe()
    assert before['status'].tolist() == ['done', 'planned', 'planned', 'planned']
    assert 'ce-design convert old.json old.db' in run('status old.json --give-up', 2)
    run('convert old.json old.db')
    campaign, database = cd.Campaign('old.db'), ase.db.connect('old.db')
    assert campaign.status().to_dataframe().equals(before) and database.metadata['title'] == 'my alloy'
    assert [row.id for row in database.select()] == [1, 2, 3, 4, 6]
    assert database.get(1).note == 'mine' and list(database.get(6).data['x']) == [1, 2]
    designer = campaign.designer()
    np.testing.assert_array_equal(designer.prior, 0.1 * np.eye(len(campaign.cluster_space)))
    np.testing.assert_allclose(designer.domain.matrix, cd.UniformCompositionDomain(campaign.cluster_space).matrix)
    campaign.add(designer.select(2, effort=0.1))
    assert 'holds results' in run('convert old.json old.db', 2)
    with pytest.raises(ValueError, match='cannot keep a campaign safe'):
        cd.Design.read('old.db').write('new.json')


def test_json_that_lost_its_header_says_so(tmp_path):
    path = shutil.copy(DATA / 'campaign_v1.json', tmp_path)
    ase.db.connect(path).update(2, note=1)
    with pytest.raises(ValueError, match='rows of a campaign, but no header'):
        cd.Campaign(path)


def test_a_newer_format_is_refused_by_name(old):
    database = ase.db.connect(old)
    database.metadata = {'ce_design': database.metadata['ce_design'] | {'format_version': 7}}
    for read in (cd.Design.read, cd.Campaign):
        with pytest.raises(ValueError, match='campaign_v1.db has format version 7.*upgrade'):
            read(old)


def test_version_2_opens_and_goes_on(tmp_path):
    """CO on Pt, with made-up totals: -11 eV per Pt2, -16 eV per CO, and a repulsion of 0.3 eV times the coverage."""
    campaign = cd.Campaign(shutil.copy(DATA / 'campaign_v2.db', tmp_path))
    status = campaign.status()
    assert [len(status.ids(name)) for name in ('done', 'held', 'excluded', 'failed', 'planned')] == [11, 1, 1, 1, 2]
    done = [record for record in status.records if record.status == 'done']
    coverages = np.array([2 * r.relaxed.symbols.count('C') / r.relaxed.symbols.count('Pt') for r in done])
    table = campaign.to_dataframe(per='cell')
    cells = np.array([len(record.ideal) / 3 for record in done])
    np.testing.assert_allclose(table['formation_energy'] / cells, 0.3 * coverages**2 - coverages, atol=1e-12)
    assert campaign.to_dataframe('work_function')['work_function'].tolist() == [5.25]
    np.testing.assert_allclose(campaign.surrogate.values, 2 * campaign.to_dataframe()['formation_energy'])
    first = cd.Design.read(campaign.path, 1)
    assert cd.TrainingSetDesigner(first.cluster_space, domain=first.domain).score(first) == pytest.approx(first.tau)
    campaign.add(campaign.designer().select(1, effort=0.1))
    assert all(ase.io.read(folder / 'POSCAR').constraints for folder in campaign.export(tmp_path / 'runs'))


@pytest.mark.parametrize('name', ['campaign_v2_proposed.db', 'campaign_v3.db'])
def test_rounds_in_a_proposed_space_keep_their_tau(name, tmp_path):
    """Cu-Ag-Au with EMT's energies, in two rounds. The second has a learned prior."""
    path = Path(shutil.copy(DATA / name, tmp_path))

    def check_rounds():
        first, second = (cd.Design.read(path, number) for number in (1, 2))
        assert second.prior.species_covariances
        for design, base in ((first, []), (second, first.structures)):
            known = {'domain': design.domain, 'prior': design.prior, 'base_structures': base}
            assert cd.TrainingSetDesigner(design.cluster_space, **known).score(design) == pytest.approx(design.tau)

    check_rounds()
    campaign = cd.Campaign(path)
    assert len(campaign.fit().values) == 12 and path.read_bytes() == (DATA / name).read_bytes()
    campaign.add(campaign.designer().select(1, effort=0.1, random_seed=0))
    assert ase.db.connect(path).metadata['ce_design'] == {'format_version': 3}
    check_rounds()


def test_a_small_version_1_campaign_joins_the_results_of_its_queue(old):
    database = ase.db.connect(old)
    for row in list(database.select('id<=6')):
        database.update(row.id, emt(row.toatoms()), delete_keys=['ce_value'], ce_status='planned')
    campaign = cd.Campaign(old)
    assert len(campaign.fit().values) == 11 and list(campaign.status().properties) == ['energy']
