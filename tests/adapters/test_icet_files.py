import io
import pickle
import tarfile
from functools import partial

import numpy as np
import pytest
from ase.build import bulk
from icet import ClusterSpace, StructureContainer
from systems import icet_vectors, small_pool

import ce_design as cd


def test_icets_files(cs, tmp_path):
    container, pool = StructureContainer(cs), small_pool(cs)[:5]
    for index, structure in enumerate(pool):
        container.add_structure(structure, f'tag{index}', {'mixing': index / 10})
    cs.write(str(tmp_path / 'space.cs'))
    container.write(str(tmp_path / 'data.sc'))
    for name in ('space.cs', 'data.sc'):
        np.testing.assert_array_equal(
            icet_vectors(cd.read_cluster_space(tmp_path / name), pool), icet_vectors(cs, pool)
        )
    assert cd.read_structure_container(tmp_path / 'data.sc').to_dataframe().equals(container.to_dataframe())


@pytest.mark.parametrize('protocol', [4, 5])
def test_numpy_values_in_icets_files(tmp_path, monkeypatch, protocol):
    # icet takes Python's default, which is 4 in files from before Python 3.14.
    monkeypatch.setattr(pickle, 'dump', partial(pickle.dump, protocol=protocol))
    cs = ClusterSpace(bulk('Ag', a=4.0), np.array([6.0, 3.0]), list(np.array(['Ag', 'Pd'])), symprec=np.float64(1e-4))
    cs.prune_orbit_list([np.int64(2)])
    cs.write(str(tmp_path / 'space.cs'))
    assert cd.read_cluster_space(tmp_path / 'space.cs').as_list == cs.as_list


@pytest.mark.parametrize('inside_container', [False, True])
def test_a_crafted_file_runs_no_code(tmp_path, inside_container):
    class Crafted:
        def __reduce__(self):
            return open, (str(tmp_path / 'ran'), 'w')

    def archive(name, content):
        buffer, member = io.BytesIO(), tarfile.TarInfo(name)
        member.size = len(content)
        with tarfile.open(fileobj=buffer, mode='w') as file:
            file.addfile(member, io.BytesIO(content))
        return buffer.getvalue()

    content = archive('items', pickle.dumps(Crafted()))
    (tmp_path / 'file').write_bytes(archive('cluster_space', content) if inside_container else content)
    with pytest.raises(ValueError, match='would run .*open'):
        cd.read_cluster_space(tmp_path / 'file')
    assert not (tmp_path / 'ran').exists()
