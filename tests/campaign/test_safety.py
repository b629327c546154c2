"""No result is lost to other programs, to other writers, or to a file written over the campaign."""

import shutil
import sqlite3
from pathlib import Path

import ase.db
import pytest
from campaign.small_campaigns import calculated, start, values
from systems import paper

import ce_design as cd
from ce_design._support.atomic import staged
from ce_design.campaign import storage
from ce_design.io import database as plumbing


@pytest.fixture
def started(tmp_path):
    campaign, design = start(tmp_path / 'campaign.db', paper())
    return campaign, design, ase.db.connect(campaign.path)


def test_a_corrected_energy_in_a_finished_row_is_used(started):
    campaign, design, database = started
    first, size = design.ids[0], len(design.structures[0])
    campaign.add_results({first: -1.0}, per='site')
    database.update(1, calculated(design.structures[0], -2.0 * size))
    assert values(campaign)[first] == -2
    campaign.add_results({first: -3.0}, per='site', overwrite=True)
    assert values(campaign)[first] == database.get(1).ce_value == -3
    history = sqlite3.connect(campaign.path).execute('SELECT per_site, is_current FROM ce_values ORDER BY sequence')
    assert history.fetchall() == [(-1, 0), (-3, 1)]


def test_an_unusable_correction_is_a_conflict(started):
    campaign, design, database = started
    campaign.add_results({design.ids[0]: -1.0}, per='site')
    melted = design.structures[0].repeat(2)
    melted.rattle(0.8, seed=0)
    database.update(1, calculated(melted, -2.0))
    campaign.mark_failed()
    assert list(campaign.status().conflicts) == ['row 1'] and values(campaign)[design.ids[0]] == -1


@pytest.mark.parametrize('keeps_keys', [True, False])
def test_a_rewritten_row_keeps_its_result(started, keeps_keys):
    campaign, design, database = started
    campaign.add_results({design.ids[0]: -1.0}, per='site')
    row = database.get(1)
    database.write(row.toatoms(), id=1, **(row.key_value_pairs if keeps_keys else {}))
    database.metadata = {'title': 'mine'}
    assert values(campaign)[design.ids[0]] == -1 and cd.Design.read(campaign.path).ids == design.ids


def test_keys_from_before_an_import_do_not_undo_it(started):
    """ASE's update reads a row's keys before it takes the lock, and then writes them all back."""
    campaign, design, database = started
    campaign.mark_failed(design.ids[1])
    stale = [database.get(1), database.get(2)]
    campaign.add_results(dict.fromkeys(design.ids[:2], -1.0), per='site')
    for row in stale:
        database.update(row.id, delete_keys=['ce_value'], note=1, **row.key_value_pairs)
    assert campaign.status().ids('done') == design.ids[:2]
    campaign.mark_failed()
    assert [(row.ce_value, row.note) for row in database.select(ce_status='done')] == [(-1, 1), (-1, 1)]


def test_users_keys_steer_the_campaign(started):
    campaign, design, database = started
    campaign.add_results(dict.fromkeys(design.ids[:2], -1.0), per='site')
    database.update(1, ce_status='failed')
    database.update(2, ce_value=-1.5)
    database.update(3, ce_status='running')
    database.update(4, ce_status='done', ce_value=-2.5)
    database.delete([5])
    campaign.mark_failed(design.ids[5])
    table = campaign.status().to_dataframe()
    assert table['status'].tolist() == ['failed', 'done', 'planned', 'done', 'failed']
    assert table['value'].dropna().tolist() == [-1.5, -2.5] and database.get(3).ce_status == 'running'


def test_others_can_write_while_structures_are_mapped(started, monkeypatch):
    campaign, design, _ = started
    place = storage.place_results

    def interrupted(*arguments):
        monkeypatch.setattr(storage, 'place_results', place)
        cd.Campaign(campaign.path).add_results({design.ids[0]: -1.0, design.ids[1]: -1.0}, per='site')
        return place(*arguments)

    monkeypatch.setattr(plumbing, 'LOCK_WAIT_SECONDS', 0.1)
    monkeypatch.setattr(storage, 'place_results', interrupted)
    report = campaign.add_results([calculated(design.structures[k], -9.0, design.ids[k]) for k in (1, 2)])
    assert campaign.status().ids('done') == design.ids[:3] and values(campaign)[design.ids[1]] == -1
    assert report.recorded == [design.ids[2]] and len(report.rejected) == 1


def test_locked_and_damaged_files_say_so(started, monkeypatch):
    path = started[0].path
    monkeypatch.setattr(plumbing, 'LOCK_WAIT_SECONDS', 0.05)
    other = sqlite3.connect(path)
    other.execute('BEGIN EXCLUSIVE')
    with pytest.raises(TimeoutError, match='is locked'):
        cd.Campaign(path)
    other.close()
    content = path.read_bytes()
    for damaged in (content[: len(content) // 2], bytes(100) + content[100:]):
        path.write_bytes(damaged)
        with pytest.raises(ValueError, match='is damaged'):
            cd.Campaign(path)


@pytest.mark.parametrize('kind', ['imported', 'queued', 'excluded', 'locked', 'cut', 'headless', 'link', 'v1', 'json'])
def test_nothing_replaces_a_campaign_with_results(started, tmp_path, kind):
    campaign, design, database = started
    path = campaign.path
    if kind == 'queued':
        database.update(1, calculated(design.structures[0], -1.0))
    else:
        campaign.add_results({design.ids[0]: -1.0}, per='site')
    if kind == 'excluded':
        campaign.exclude(design.ids[0])
    elif kind == 'cut':
        path.write_bytes(path.read_bytes()[:5000])
    elif kind == 'headless':
        path.write_bytes(bytes(100) + path.read_bytes()[100:])
    elif kind == 'link':
        path = tmp_path / 'link.png'
        path.symlink_to(campaign.path)
    elif kind in ('v1', 'json'):
        shutil.copy(Path(__file__).parents[1] / 'data' / f'campaign_v1.{"db" if kind == "v1" else "json"}', path)
    content = path.read_bytes()
    other = sqlite3.connect(path)
    if kind == 'locked':
        other.execute('BEGIN EXCLUSIVE')
    with pytest.raises(FileExistsError, match='hold.? results'), staged(path, overwrite=True) as scratch:
        scratch.write_text('anything')
    other.close()
    assert path.read_bytes() == content
