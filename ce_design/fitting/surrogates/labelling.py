"""Choose the structures that a cheap calculator is to label, and relax them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from ase import Atoms
from ase.calculators.calculator import BaseCalculator
from icet import ClusterSpace

from ce_design._support.arrays import Array
from ce_design._support.progress import progress_bar
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.structures import MappedStructures
from ce_design.calculators.relaxation import check_relaxation, relax
from ce_design.domains.defaults import domain_of_candidates
from ce_design.fitting.priors import DecayPrior
from ce_design.fitting.surrogates.geometry import Geometry
from ce_design.fitting.surrogates.labels import Label, append_label, make_header, pool_of, read_labels, write_labels
from ce_design.lattice.equivalence import structure_keys
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.real_atoms import real_atoms
from ce_design.linear_model.tau import Objective
from ce_design.mapping.structures import map_each
from ce_design.search.options import Request
from ce_design.search.problem import RowPool
from ce_design.search.selector import QUICK, Selector

# In eV per atom. One calculator repeats an energy to within this, also in single precision or by another SCF path.
SAME_CALCULATOR = 5e-4


def choose(cluster_space: ClusterSpace, candidates: MappedStructures, count: int) -> Array:
    """The indices of at most ``count`` distinct candidates with a low τ. They are the same in every run."""
    distinct = np.sort(np.unique(structure_keys(candidates.pool), return_index=True)[1])
    if len(distinct) <= count:
        return distinct
    tables = get_cluster_tables(cluster_space)
    vectors = candidates.vectors(tables)
    is_distinct = np.isin(np.arange(len(vectors)), distinct)
    domain = domain_of_candidates(tables, candidates.pool, vectors, is_distinct, None)
    objective = Objective.create(domain.matrix, DecayPrior().get_matrix(cluster_space))
    selector = Selector(objective, RowPool(vectors, distinct), np.ones(len(distinct)), vectors[:0], np.zeros(0))
    found = selector.select(Request(count), QUICK)
    if found.stop_reason == 'interrupted':
        raise KeyboardInterrupt
    return distinct[found.indices]


@dataclass(frozen=True)
class Labeller:
    """Relaxes structures of one lattice with one calculator, and keeps each result at ``path`` if there is one."""

    lattice: Lattice
    calculator: BaseCalculator
    fmax: float
    max_steps: int
    path: Path | None = None

    def __post_init__(self) -> None:
        check_relaxation(self.calculator, self.fmax, self.max_steps)

    @property
    def settings(self) -> dict[str, float]:
        """What must stay the same for new labels to join old ones."""
        return {'fmax': float(self.fmax), 'max_steps': int(self.max_steps)}

    def resume(self) -> list[Label]:
        """The labels that the file holds. A missing file is begun."""
        if self.path is None:
            return []
        if not self.path.exists():
            write_labels(self.path, make_header(self.lattice, self.settings), [])
        settings, labels = read_labels(self.lattice, self.path)
        if settings != self.settings:
            made_with = ' and '.join(f'`{name}` = {value}' for name, value in settings.items()) or 'given values'
            raise ValueError(f'{self.path} was made with {made_with}; keep to that, or choose another `path`.')
        return labels

    def extend(self, labels: Sequence[Label], structures: MappedStructures, indices: Iterable[int]) -> list[Label]:
        """The labels, and new ones for those of these structures that have none. Failures are tried again."""
        self._check_same_calculator(labels)
        known = dict(zip(structure_keys(pool_of(self.lattice, labels)).tolist(), labels))
        keys = structure_keys(structures.pool).tolist()
        missing = [index for index in indices if keys[index] not in known or known[keys[index]].status == 'failed']
        with progress_bar('Relaxing with the surrogate', len(missing)) as bar:
            for index in missing:
                label = self._label(structures.pool.take(np.array([index])), structures.structure(index))
                known[keys[index]] = label
                if self.path is not None and label.status != 'failed':
                    append_label(self.path, label)
                bar.update()
        return list(known.values())

    def _label(self, pool: StructurePool, ideal: Atoms) -> Label:
        start = real_atoms(self.lattice, ideal)
        try:
            relaxed = relax(self.lattice, start, self.calculator, fmax=self.fmax, max_steps=self.max_steps)
        except Exception as error:  # A calculator may raise anything, and the other structures must go on.
            return Label.of(pool, 0, 'failed', problem=f'{type(error).__name__}: {error}')
        if relaxed.n_steps:
            mapped = map_each(self.lattice, [relaxed.atoms], [ideal])
            if mapped.causes or structure_keys(mapped.pool)[0] != structure_keys(pool)[0]:
                problem = mapped.causes.get(0, 'it relaxed into another arrangement')
                return Label.of(pool, 0, 'off the lattice', problem=problem)
        if not relaxed.converged:
            return Label.of(pool, 0, 'unconverged', problem=f'it still moved after {relaxed.n_steps} steps')
        geometry = Geometry.between(start, relaxed.atoms) if len(start) else None
        return Label.of(pool, 0, 'done', value=relaxed.energy / len(ideal), geometry=geometry)

    def _check_same_calculator(self, labels: Sequence[Label]) -> None:
        """Repeat one energy. Calculators have no names to compare: one class serves many potentials."""
        relaxed = [label for label in labels if label.geometry is not None]
        if not relaxed:
            return
        # The smallest of the structures with the most elements says most for its cost.
        label = max(relaxed, key=_count_elements_then_smallness)
        assert label.geometry is not None and label.value is not None
        atoms = label.geometry.to_atoms()
        energy = relax(self.lattice, atoms, self.calculator, max_steps=0).energy
        difference = abs(energy - label.value * len(label.occupation)) / len(atoms)
        if difference > SAME_CALCULATOR:
            raise ValueError(
                f'The calculator differs by {1000 * difference:.3g} meV per atom from the one that made '
                f'{self.path or "the surrogate"}; use that one, or start a new surrogate with another `path`.'
            )


def _count_elements_then_smallness(label: Label) -> tuple[int, int]:
    assert label.geometry is not None
    return len(set(label.geometry.numbers.tolist())), -len(label.occupation)
