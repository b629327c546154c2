"""How a pool was made, as JSON data, and the same pool again from that."""

import base64
import json
import zlib
from collections.abc import Mapping
from numbers import Real
from typing import Any

import numpy as np
from ase import Atoms
from icet import ClusterSpace

from ce_design._support.arrays import Array
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.candidates.enumeration import enumerate_candidates
from ce_design.candidates.sampling import sample_candidates
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.pool import StructurePool


def rebuild_pool(
    cluster_space: ClusterSpace, settings: Mapping[str, Any], n_jobs: int | None = None
) -> StructurePool | None:
    """Enumerate or sample a pool again.

    Parameters
    ----------
    cluster_space
        A cluster space on the pool's lattice.
    settings
        The ``settings`` of a pool or of a design.
    n_jobs
        The number of joblib workers.

    Returns
    -------
    StructurePool or None
        The pool, or ``None`` if the settings describe neither an enumeration nor a sample.
    """
    if 'max_size' in settings:
        return enumerate_candidates(cluster_space, **settings, n_jobs=n_jobs)
    if 'cells' not in settings:
        return None
    lattice = get_cluster_tables(cluster_space).lattice
    options = dict(settings)
    supercells = [cell if isinstance(cell, int) else empty_supercell(lattice, cell) for cell in options.pop('cells')]
    return sample_candidates(cluster_space, supercells=supercells, **options)


def empty_supercell(lattice: Lattice, hnf: list[list[int]]) -> Atoms:
    """The cell of a Hermite normal form, with no atoms in it."""
    return Atoms(cell=np.array(hnf) @ lattice.cell, pbc=True)


def settings_to_json(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Keyword arguments as JSON data. ``min_distance`` becomes a list, as JSON keys cannot be pairs."""
    data = dict(settings)
    if data.get('min_distance'):
        data['min_distance'] = list(data['min_distance'].items())
    return dict(json.loads(json.dumps(data, default=_plain)))


def settings_from_json(data: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of :func:`settings_to_json`."""
    settings = dict(data)
    if settings.get('min_distance'):
        pairs = settings['min_distance']
        settings['min_distance'] = {key if isinstance(key, str) else tuple(key): value for key, value in pairs}
    return settings


def pool_to_json(pool: StructurePool) -> dict[str, Any]:
    """A pool as JSON data: its settings if it has any, or else its compressed structures."""
    if pool.settings:
        return {'settings': settings_to_json(pool.settings)}
    hnfs, hnf_ids = np.unique(pool.hnfs, axis=0, return_inverse=True)
    return {
        'rule': settings_to_json({'min_distance': pool.min_distance}),
        'hnfs': hnfs.tolist(),
        'hnf_ids': array_to_text(hnf_ids.ravel()[pool.hnf_ids], '<i8'),
        'occupations': array_to_text(pool.occupations, 'i1'),
    }


def pool_from_json(cluster_space: ClusterSpace, data: Mapping[str, Any]) -> StructurePool:
    """The inverse of :func:`pool_to_json`."""
    pool = rebuild_pool(cluster_space, settings_from_json(data.get('settings', {})))
    if pool is not None:
        return pool
    return StructurePool(
        get_cluster_tables(cluster_space).lattice,
        np.array(data['hnfs'], dtype=np.int64),
        array_from_text(data['hnf_ids'], '<i8'),
        array_from_text(data['occupations'], 'i1'),
        **settings_from_json(data['rule']),
    )


def array_to_text(array: Array, dtype: str = '<f8') -> str:
    """The entries of an array, row by row, compressed by zlib and written in base64."""
    return base64.b64encode(zlib.compress(array.astype(dtype).tobytes())).decode()


def array_from_text(text: str, dtype: str = '<f8') -> Array:
    """The inverse of :func:`array_to_text`, as a flat array."""
    return np.frombuffer(zlib.decompress(base64.b64decode(text)), dtype).copy()


def _plain(value: Any) -> Any:
    """What stands in JSON for NumPy's types, fractions and other mappings."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Real):
        return float(value)
    return dict(value) if isinstance(value, Mapping) else list(value)
