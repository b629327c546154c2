"""What can be averaged over a Monte Carlo run."""

from collections.abc import Callable
from itertools import product
from numbers import Real

import numpy as np
from ase import Atoms
from icet import ClusterSpace

from ce_design._support.arrays import Array
from ce_design._support.checks import list_some
from ce_design.adapters.trajectories import Run
from ce_design.compositions.hull import overall_fractions

type Observable = str | Callable[[Atoms], float]


def observe(cluster_space: ClusterSpace, run: Run, observable: Observable) -> tuple[str, Array]:
    """The name of an observable other than the energy, and its value in each frame."""
    if isinstance(observable, str):
        name = observable
        values = list(_look_up(cluster_space, run, observable))
    elif callable(observable):
        name = getattr(observable, '__name__', 'observable')
        values = [observable(frame.copy()) for frame in run.frames]
    else:
        raise TypeError(f'observable is a {type(observable).__name__}; give a name or a function of Atoms.')
    for value in values:
        if not isinstance(value, Real) or not np.isfinite(float(value)):
            raise ValueError(f'{name} is {value!r} in a structure of the run; an observable must be one finite number.')
    return name, np.array(values, dtype=float)


def _look_up(cluster_space: ClusterSpace, run: Run, name: str) -> Array:
    species, fractions = overall_fractions(run.pool)
    if name in species:
        return fractions[:, species.index(name)]
    recorded = sorted(set(run.container.observables) - {'occupations'})
    if name in recorded:
        return run.column(name)
    pair_name, _, shell = name.rpartition('_')
    for first, second in product(species, species):
        if pair_name == f'sro_{first}_{second}' and shell.isdigit():
            return run.short_range_order(cluster_space, first, second, int(shell))
    raise ValueError(
        f"observable is {name!r}; give 'energy', a species ({', '.join(species)}), a short-range order such as "
        f'sro_{species[0]}_{species[1]}_1, a tag of the run ({list_some(recorded)}), or a function of Atoms.'
    )
