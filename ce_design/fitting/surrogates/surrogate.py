"""Cheap values for many structures, which DFT then only has to correct."""

import warnings
from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ase import Atoms
from ase.calculators.calculator import BaseCalculator
from icet import ClusterSpace
from numpy.typing import ArrayLike

from ce_design._support.arrays import Array, read_only
from ce_design._support.checks import as_numbers, check_count, list_some
from ce_design._support.reports import Report
from ce_design.adapters.cluster_tables import ClusterTables, get_cluster_tables
from ce_design.adapters.structures import Structures, put_on_lattice
from ce_design.calculators.relaxation import FMAX, MAX_STEPS
from ce_design.fitting.surrogates.expansion import Expansion, expand
from ce_design.fitting.surrogates.labelling import Labeller, choose
from ce_design.fitting.surrogates.labels import Label, make_header, parse, pool_of, read_labels, write_labels
from ce_design.fitting.units import check_convention, per_site
from ce_design.lattice.equivalence import structure_ids, structure_keys
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.real_atoms import real_atoms
from ce_design.mapping.structures import MappingError, list_atoms

# By this many, the expansion of a potential is far closer to the potential than the potential is to DFT.
N_STRUCTURES = 400


class Surrogate(Report):
    """Cheap values for many structures: from a potential, coarse DFT, an Ewald sum or an earlier expansion.

    Give it to :class:`TrainingSetDesigner` and :func:`fit_cluster_expansion`. The fit learns from the DFT data how
    far to trust it, so its scale, sign, unit and zero do not matter.

    Parameters
    ----------
    cluster_space
        A cluster space on the lattice. The surrogate serves any cutoffs.
    structures
        Ideal or relaxed structures. Those that do not fit the lattice are left out, with a warning.
    values
        One number per structure. NaN, infinity or ``None`` marks a failure, which is left out.
    per
        ``'site'``, ``'atom'``, ``'cell'`` or ``'intensive'``: how the values are normalised.

    Attributes
    ----------
    cluster_space
        A copy of the one given.
    structures, values
        The ideal structures that have a value, and those values per site.
    off_lattice
        The structures that a calculator relaxed off the lattice. A designer passes over them.

    Examples
    --------
    >>> import ce_design as cd
    >>> from ase.build import bulk
    >>> from ase.calculators.emt import EMT
    >>> from icet import ClusterSpace
    >>> cs = ClusterSpace(bulk('Ag', a=4.0), [6.0, 4.5], ['Ag', 'Pd'])
    >>> candidates = cd.enumerate_candidates(cs, 4)
    >>> energies = [EMT().get_potential_energy(structure) for structure in candidates]
    >>> len(cd.Surrogate(cs, candidates, energies, per='cell'))
    29
    """

    def __init__(
        self, cluster_space: ClusterSpace, structures: Structures, values: ArrayLike, *, per: str = 'site'
    ) -> None:
        per = check_convention(per)
        pool, fits = _map_those_that_fit(get_cluster_tables(cluster_space), structures)
        numbers = as_numbers(values, 'values')
        if numbers.shape != (len(fits),):
            raise ValueError(f'values has shape {numbers.shape}, but there are {len(fits)} structures; give one each.')
        labels = []
        for index, value in enumerate(per_site(numbers[fits], per, pool.n_sites, pool.n_atoms).tolist()):
            if np.isfinite(value):
                labels.append(Label.of(pool, index, 'done', value=value))
            else:
                labels.append(Label.of(pool, index, 'failed', problem='its value is missing'))
        self._store(cluster_space, {}, labels)

    @classmethod
    def from_calculator(
        cls,
        cluster_space: ClusterSpace,
        calculator: BaseCalculator,
        candidates: Structures,
        n_structures: int = N_STRUCTURES,
        *,
        path: str | Path | None = None,
        fmax: float = FMAX,
        max_steps: int = MAX_STEPS,
    ) -> Surrogate:
        """Choose by τ which candidates to label, and relax them with a cheap calculator.

        Atoms move within the parent's constraints, and the cell of a bulk crystal relaxes too. A structure that
        fails, does not converge or leaves the lattice gets no value, and the others go on.

        Parameters
        ----------
        cluster_space
            The cluster space that the labels are to determine.
        calculator
            Any ASE calculator.
        candidates
            Enumerated, sampled or generated structures.
        n_structures
            The most to label.
        path
            A file that keeps each result as it comes. The same call then resumes, and tries failures again. It
            first repeats one energy, and refuses a calculator that gives another.
        fmax
            The largest force that may remain, in eV/Å.
        max_steps
            The most steps for one structure. Zero leaves the structures ideal.

        Returns
        -------
        Surrogate
            The energies in eV per site, with the relaxed geometries.

        Examples
        --------
        >>> import ce_design as cd
        >>> from ase.build import bulk
        >>> from ase.calculators.emt import EMT
        >>> from icet import ClusterSpace
        >>> cs = ClusterSpace(bulk('Ag', a=4.0), [6.0, 4.5], ['Ag', 'Pd'])
        >>> len(cd.Surrogate.from_calculator(cs, EMT(), cd.enumerate_candidates(cs, 4), 10))
        10
        """
        tables = get_cluster_tables(cluster_space)
        labeller = Labeller(tables.lattice, calculator, fmax, max_steps, None if path is None else Path(path))
        mapped = put_on_lattice(tables, candidates, 'candidates')
        count = check_count(n_structures, 'n_structures')
        labels = labeller.extend(labeller.resume(), mapped, choose(cluster_space, mapped, count).tolist())
        return cls._from_labels(cluster_space, labeller.settings, labels)

    def extended(self, calculator: BaseCalculator, structures: Structures) -> Surrogate:
        """Label more structures, such as a generated batch before it goes to DFT.

        Parameters
        ----------
        calculator
            The calculator that made this surrogate.
        structures
            Those that have no label yet are relaxed as the others were.

        Returns
        -------
        Surrogate
            A new surrogate with the old labels and the new.
        """
        if not self._settings:
            raise ValueError('The surrogate holds given values; make a new one from those and the further ones.')
        labeller = Labeller(self._tables.lattice, calculator, self._settings['fmax'], self._settings['max_steps'])
        mapped = put_on_lattice(self._tables, structures)
        labels = labeller.extend(self._labels, mapped, range(len(mapped)))
        return self._from_labels(self.cluster_space, self._settings, labels)

    def starting_atoms(self, structure: Atoms) -> Atoms:
        """Give a structure's real atoms in the geometry that the surrogate relaxed them to, as a start for DFT.

        Parameters
        ----------
        structure
            A structure on the lattice, such as one of ``design.structures``.

        Returns
        -------
        ase.Atoms
            What :func:`to_real_atoms` gives, moved. It stays ideal if the surrogate has no geometry for it.
        """
        mapped = put_on_lattice(self._tables, structure)
        atoms = real_atoms(self._tables.lattice, mapped.structure(0))
        label = self._label_by_key.get(structure_keys(mapped.pool).item())
        if label is None or label.geometry is None:
            return atoms
        return label.geometry.lay_over(self._tables.lattice, atoms)

    def to_dataframe(self) -> pd.DataFrame:
        """Tabulate all that was tried.

        Returns
        -------
        pandas.DataFrame
            Each structure's ``id``, ``formula``, ``value`` per site, ``status`` and ``problem``.
        """
        return self._tabulate(self._labels)

    def to_dict(self) -> dict[str, Any]:
        """Convert to plain data.

        Returns
        -------
        dict
            JSON data for :meth:`from_dict`. It names no calculator.
        """
        labels = [label.to_dict() for label in self._labels]
        return make_header(self._tables.lattice, dict(self._settings)) | {'labels': labels}

    @classmethod
    def from_dict(cls, cluster_space: ClusterSpace, data: dict[str, Any]) -> Surrogate:
        """Rebuild a surrogate from plain data.

        Parameters
        ----------
        cluster_space
            A cluster space on the surrogate's lattice.
        data
            What :meth:`to_dict` gave.

        Returns
        -------
        Surrogate
            The same surrogate.
        """
        lattice = get_cluster_tables(cluster_space).lattice
        return cls._from_labels(cluster_space, *parse(lattice, data, data.get('labels'), 'The data'))

    def write(self, path: str | Path, *, overwrite: bool = False) -> None:
        """Write the file that :meth:`from_calculator` keeps.

        Parameters
        ----------
        path
            Where to write it.
        overwrite
            Whether to replace a file that exists.
        """
        write_labels(Path(path), make_header(self._tables.lattice, self._settings), self._labels, overwrite)

    @classmethod
    def read(cls, cluster_space: ClusterSpace, path: str | Path) -> Surrogate:
        """Read a surrogate, also one whose run has not finished.

        Parameters
        ----------
        cluster_space
            A cluster space on the surrogate's lattice.
        path
            A file from :meth:`write` or :meth:`from_calculator`.

        Returns
        -------
        Surrogate
            All that the file holds.
        """
        return cls._from_labels(cluster_space, *read_labels(get_cluster_tables(cluster_space).lattice, Path(path)))

    def __len__(self) -> int:
        return len(self.values)

    @classmethod
    def _from_labels(cls, cluster_space: ClusterSpace, settings: dict[str, Any], labels: list[Label]) -> Surrogate:
        surrogate = cls.__new__(cls)
        surrogate._store(cluster_space, settings, labels)
        return surrogate

    def _store(self, cluster_space: ClusterSpace, settings: dict[str, Any], labels: list[Label]) -> None:
        done = [label for label in labels if label.status == 'done']
        if not done:
            cause = f'The first has none because {labels[0].problem}' if labels else 'Give some structures'
            raise ValueError(f'No structure of the surrogate has a value. {cause.rstrip(".")}.')
        self.cluster_space = cluster_space.copy()
        self._tables = get_cluster_tables(cluster_space)
        self._settings = settings
        self._labels = labels
        self._expansions: dict[str, Expansion | None] = {}
        lattice = self._tables.lattice
        self.structures = pool_of(lattice, done)
        self.values = read_only(np.array([label.value for label in done]))
        self.off_lattice = pool_of(lattice, [label for label in labels if label.status == 'off the lattice'])

    @cached_property
    def _label_by_key(self) -> dict[int, Label]:
        return dict(zip(structure_keys(pool_of(self._tables.lattice, self._labels)).tolist(), self._labels))

    def _tabulate(self, labels: Sequence[Label]) -> pd.DataFrame:
        pool = pool_of(self._tables.lattice, labels)
        return pd.DataFrame({
            'id': structure_ids(pool),
            'formula': [pool.lattice.formula(structure) for structure in pool],
            'value': np.array([label.value for label in labels], dtype=float),
            'status': [label.status for label in labels],
            'problem': [label.problem for label in labels],
        })  # fmt: skip

    def _facts(self) -> list[tuple[str, str]]:
        facts = [('structures with a value', f'{len(self):,}')]
        for status, count in Counter(label.status for label in self._labels if label.status != 'done').items():
            first = next(label for label in self._labels if label.status == status)
            facts.append((status, f'{count:,} (the first: {first.problem})'))
        return facts


def get_expansion(surrogate: Surrogate, cluster_space: ClusterSpace) -> Expansion | None:
    """A user's surrogate fitted in a cluster space, which is done once; None if it says nothing there."""
    if not isinstance(surrogate, Surrogate):
        raise TypeError(f'`surrogate` is a {type(surrogate).__name__}; give a Surrogate.')
    tables = get_cluster_tables(cluster_space)
    if tables.lattice.material_fingerprint != surrogate.structures.lattice.material_fingerprint:
        raise ValueError('The surrogate is for another lattice or other species; make one for this cluster space.')
    if tables.fingerprint not in surrogate._expansions:
        pool = put_on_lattice(tables, surrogate.structures).pool
        surrogate._expansions[tables.fingerprint] = expand(cluster_space, pool, surrogate.values)
    return surrogate._expansions[tables.fingerprint]


def _map_those_that_fit(tables: ClusterTables, structures: Structures) -> tuple[StructurePool, Array]:
    """The ideal structures, and which of the given ones they are."""
    if not hasattr(structures, '__len__'):
        structures = list_atoms(structures, 'structures')
    try:
        pool = put_on_lattice(tables, structures).pool
        return pool, np.ones(len(pool), dtype=bool)
    except MappingError as error:
        listed = list_atoms(structures, 'structures')
        fits = ~np.isin(np.arange(len(listed)), list(error.causes))
        if not fits.any():
            raise
        causes = [f'{index} ({cause})' for index, cause in error.causes.items()]
    warnings.warn(f'The surrogate leaves out structures that do not fit: {list_some(causes, 2)}.', stacklevel=3)
    return put_on_lattice(tables, [structure for structure, fit in zip(listed, fits) if fit]).pool, fits
