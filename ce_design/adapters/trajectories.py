"""The equilibrated part of mchammer's Monte Carlo runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from icet import ClusterSpace
lazy from mchammer.observers import ShortRangeOrderObserver  # which would slow the start of every command

from ce_design._support.arrays import Array
from ce_design._support.checks import check_count
from ce_design.adapters.cluster_tables import ClusterTables
from ce_design.adapters.structures import put_on_lattice
from ce_design.lattice.pool import StructurePool

type DataContainers = Any

# In Å: the radii within which a shell of neighbours is sought, shortest first.
SHELL_RADII = (3.0, 4.5, 6.0, 8.0, 11.0)


@dataclass(frozen=True)
class Run:
    """The frames of one run after its equilibration, as mchammer gave them, on the lattice and as cluster vectors."""

    name: str
    container: Any
    steps: Array
    frames: list[Atoms]
    pool: StructurePool
    vectors: Array

    @property
    def n_sites(self) -> int:
        """The number of sites of the cell."""
        return len(self.frames[0])

    @property
    def temperature(self) -> float:
        """The temperature in K."""
        temperature = self.container.ensemble_parameters.get('temperature')
        if temperature is None or not temperature > 0:
            raise ValueError(
                f'The {self.name} is no run at one temperature above zero; use an ensemble such as '
                'CanonicalEnsemble or SemiGrandCanonicalEnsemble.'
            )
        return float(temperature)

    @property
    def conditions(self) -> dict[str, Any]:
        """What the ensemble holds fixed, apart from the temperature."""
        return {key: value for key, value in self.container.ensemble_parameters.items() if key != 'temperature'}

    def chemical_work(self) -> Array:
        """Σ μN of each frame in eV, which the semi-grand-canonical ensemble takes off the energy."""
        work = np.zeros(len(self.frames))
        for key, value in self.conditions.items():
            if key.startswith('mu_'):
                work += [value * frame.symbols.count(key.removeprefix('mu_')) for frame in self.frames]
        return work

    def column(self, tag: str) -> Array:
        """What mchammer recorded under a tag, for each frame."""
        steps, values = self.container.get('mctrial', tag)
        if not np.isin(self.steps, steps).all():
            raise ValueError(
                f'The {self.name} lacks {tag!r} for some of its structures; run with a trajectory_write_interval '
                'that is a multiple of the other intervals.'
            )
        return values[np.searchsorted(steps, self.steps)].astype(float)

    def short_range_order(self, cluster_space: ClusterSpace, first: str, second: str, shell: int) -> Array:
        """mchammer's Warren-Cowley parameter of two species in a shell, counted from 1, for each frame."""
        lattice = self.pool.lattice
        pair = tuple(sorted(chemical_symbols[lattice.number_of[label]] for label in (first, second)))
        tag = f'sro_{pair[0]}_{pair[1]}_{shell}'
        problem = f'no such shell joins them within {SHELL_RADII[-1]:g} Å'
        for radius in SHELL_RADII:
            try:
                observer = ShortRangeOrderObserver(cluster_space, self.frames[0], radius, pairs=[pair])
            except ValueError as error:
                # A radius may be too short to hold any such pair.
                problem = str(error).rstrip('.')
                continue
            if tag in observer.get_observable(self.frames[0]):
                return np.array([observer.get_observable(frame)[tag] for frame in self.frames])
        raise ValueError(f'{first} and {second} have no short-range order in shell {shell}: {problem}.')


def is_data_container(value: object) -> bool:
    """Whether this is a data container; the test spares other users the import of mchammer."""
    return hasattr(value, 'ensemble_parameters') and hasattr(value, 'observables')


def read_runs(tables: ClusterTables, containers: DataContainers, start: int | None) -> list[Run]:
    """Each container's run from trial step ``start`` on or, without one, after its equilibration."""
    if isinstance(containers, str) or not isinstance(containers, Iterable):
        containers = [containers]
    runs = [_read_run(tables, container, f'data container {k}', start) for k, container in enumerate(containers)]
    if not runs:
        raise ValueError('There are no data containers; give at least one.')
    return runs


def _read_run(tables: ClusterTables, container: Any, name: str, start: int | None) -> Run:
    if not is_data_container(container):
        raise TypeError(
            f'The {name} is a {type(container).__name__}; give mchammer DataContainer objects. '
            'Their files hold pickles, so open only those that you trust, with DataContainer.read.'
        )
    if 'occupations' not in container.observables:
        raise ValueError(f'The {name} holds no trajectory; run with a trajectory_write_interval.')
    first_step = 0 if start is None else check_count(start, 'start', least=0)
    steps, frames = container.get('mctrial', 'trajectory', start=first_step)
    if not frames:
        raise ValueError(f'The {name} holds no structure from trial step {start} on; lower start.')
    pool = put_on_lattice(tables, frames, name).pool
    vectors = tables.vectors(pool)
    kept = slice(_equilibration(vectors) if start is None else 0, None)
    return Run(name, container, steps[kept], frames[kept], pool[kept], vectors[kept])


def _equilibration(vectors: Array) -> int:
    """The marginal standard error rule: the cut in the first half after which the mean is best known."""
    # Sums from the end give the spread of every tail at once.
    backwards = (vectors - vectors[-1])[::-1]
    tail_lengths = np.arange(1, len(vectors) + 1)
    sums_of_squares = np.cumsum(np.sum(backwards**2, axis=1))
    squared_sums = np.sum(np.cumsum(backwards, axis=0) ** 2, axis=1)
    squared_errors = (sums_of_squares - squared_sums / tail_lengths) / tail_lengths**2
    return int(np.argmin(squared_errors[::-1][: len(vectors) // 2 + 1]))
