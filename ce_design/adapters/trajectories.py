"""The equilibrated part of mchammer's Monte Carlo trajectories."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.checks import check_count
from ce_design.adapters.cluster_tables import ClusterTables
from ce_design.adapters.structures import put_on_lattice
from ce_design.lattice.pool import StructurePool

DataContainers = Any


def is_data_container(value: object) -> bool:
    """Whether this is a data container; the test spares other users the import of mchammer."""
    return hasattr(value, 'ensemble_parameters') and hasattr(value, 'observables')


def read_trajectories(tables: ClusterTables, containers: DataContainers, start: int | None) -> list[StructurePool]:
    """Each container's structures from trial step ``start`` on or, without one, after its equilibration."""
    many = isinstance(containers, Iterable) and not isinstance(containers, str)
    pools = []
    for index, container in enumerate(containers if many else [containers]):
        if not is_data_container(container):
            raise TypeError(
                f'Data container {index} is a {type(container).__name__}; give mchammer DataContainer objects. '
                'Their files hold pickles, so open only those that you trust, with DataContainer.read.'
            )
        if 'occupations' not in container.observables:
            raise ValueError(f'Data container {index} holds no trajectory; run with a trajectory_write_interval.')
        frames = container.get('trajectory', start=0 if start is None else check_count(start, 'start', least=0))
        if not frames:
            raise ValueError(f'Data container {index} holds no structure from trial step {start} on; lower start.')
        pool = put_on_lattice(tables, frames, f'data container {index}').pool
        pools.append(pool[_equilibration(tables.vectors(pool)) :] if start is None else pool)
    if not pools:
        raise ValueError('There are no data containers; give at least one.')
    return pools


def _equilibration(vectors: Array) -> int:
    """The marginal standard error rule: the cut in the first half after which the mean is best known."""
    backwards, counts = (vectors - vectors[-1])[::-1], np.arange(1, len(vectors) + 1)
    squares = np.cumsum(np.sum(backwards**2, axis=1)) - np.sum(np.cumsum(backwards, axis=0) ** 2, axis=1) / counts
    return int(np.argmin((squares / counts**2)[::-1][: len(vectors) // 2 + 1]))
