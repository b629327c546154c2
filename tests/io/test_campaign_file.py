import ase.db
import ase.io
import numpy as np
import pytest
from systems import adsorbates, icet_vectors, small_pool

import ce_design as cd


@pytest.fixture(scope='module')
def design():
    return cd.TrainingSetDesigner(adsorbates(), cd.enumerate_candidates(adsorbates(), 4)).select(8, random_seed=0)


@pytest.mark.parametrize('kind', ['fields', 'matrix'])
def test_a_database_restores_the_design(cs, tmp_path, kind):
    name = 'batch.db'
    prior = cd.CoupledPrior([[0]], 2.0, cd.DecayPrior(7)) if kind == 'fields' else 0.1 * np.eye(len(cs))
    design = cd.TrainingSetDesigner(cs, small_pool(cs), prior=prior).select(6)
    design.write(tmp_path / name)
    restored = cd.Design.read(tmp_path / name)
    assert str(restored) == str(design) and restored.versions['icet'].startswith('4')
    assert restored.to_dataframe().equals(design.to_dataframe())
    np.testing.assert_array_equal(restored.history, design.history)
    np.testing.assert_array_equal(
        icet_vectors(restored.cluster_space, restored.structures), icet_vectors(cs, design.structures)
    )
    again = cd.TrainingSetDesigner(cs, domain=restored.domain, prior=restored.prior)
    assert again.score(restored.structures) == pytest.approx(design.tau)


@pytest.mark.parametrize('name', ['batch.extxyz', 'batch.traj', 'batch.cif', 'batch.db'])
def test_files_with_many_structures(design, tmp_path, name):
    design.write(tmp_path / name)
    vectors = cd.get_cluster_vectors(adsorbates(), ase.io.read(tmp_path / name, ':'))
    np.testing.assert_allclose(vectors, icet_vectors(adsorbates(), design.structures), atol=1e-12)


def test_folders_are_ready_for_dft(design, tmp_path):
    design.write(tmp_path / 'runs', 'vasp')
    for identifier, ideal in zip(design.ids, design.structures):
        symbols = (tmp_path / 'runs' / identifier / 'POSCAR').read_text().splitlines()[5].split()
        assert symbols == sorted(set(ideal.symbols) - {'X'})
        kept = ase.io.read(tmp_path / 'runs' / identifier / 'ideal.extxyz')
        assert kept.info['ce_id'] == identifier and list(kept.symbols) == list(ideal.symbols)


def test_nothing_is_overwritten_unasked(design, tmp_path):
    path = tmp_path / 'batch.db'
    path.write_text('mine')
    with pytest.raises(FileExistsError):
        design.write(path)
    with pytest.raises(ValueError, match="cannot write the format '.nonsense'"):
        design.write(tmp_path / 'batch.nonsense')
    with pytest.raises(ValueError, match='needs a pseudopotential'):
        design.write(tmp_path / 'runs', 'espresso-in')
    assert path.read_text() == 'mine' and list(tmp_path.iterdir()) == [path]
    design.write(path, overwrite=True)
    cd.Campaign(path).add_results({design.ids[0]: -1.0}, per='site')
    with pytest.raises(FileExistsError, match='holds results'):
        design.write(path, overwrite=True)
