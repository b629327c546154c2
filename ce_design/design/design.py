"""A chosen batch of structures, with its τ, its certificate and its files."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ase import Atoms
from ase.io.formats import ioformats
from icet import ClusterSpace, StructureContainer
from numpy.typing import ArrayLike

from ce_design import __version__
from ce_design._support.arrays import Array
from ce_design._support.atomic import staged
from ce_design._support.reports import Report, format_number
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.icet_files import cluster_space_from_dict, cluster_space_to_dict
from ce_design.adapters.structures import put_on_lattice
from ce_design.candidates.implied_distances import attach_rule
from ce_design.compositions.region import describe_region
from ce_design.domains.base import DomainMatrix
from ce_design.fitting.priors import PriorLike, name_prior
from ce_design.fitting.surrogates.surrogate import Surrogate
from ce_design.io import campaign_file
from ce_design.io.export import Exporter, output_format
from ce_design.lattice.equivalence import ID_KEY, structure_ids
from ce_design.lattice.pool import StructurePool

# A τ above this means that the structures so far leave some direction unmeasured, such as a reference energy
# that the prior leaves free. The number then says nothing, and the printed table leaves it out.
UNMEASURED_TAU = 1e4


@dataclass(frozen=True, eq=False, repr=False)
class Design(Report):
    """Structures to calculate, ordered so that each prefix is a good design.

    Attributes
    ----------
    cluster_space
        The cluster space that the design was made for.
    indices
        The structures' places among the candidates as those were passed; −1 for one that is no candidate.
    tau
        τ of the base structures and these together.
    lower_bound
        No design from the same candidates within the same limits has a lower τ. ``None`` after ``generate``.
    costs
        The cost of each structure, by default in atoms cubed.
    prefix_taus
        τ with the first 0, 1, …, n structures.
    history
        The searched objective along the search: τ, with extreme structures discounted if the design is hedged.
    random_seed
        The seed that repeats the search.
    stop_reason
        ``'finished'``, ``'time limit'`` or ``'interrupted'``.
    domain, prior
        What τ was worked out with.
    n_base_structures
        The number of structures that were already calculated or planned.
    settings
        How the candidates were enumerated or generated.
    sigma
        The designer's noise in eV per site, or ``None`` if it had none.
    candidates
        What ``select`` picked from, which a campaign keeps for later rounds. Empty in a design that was read.
    domain_is_given
        Whether the designer was given its domain, which later rounds of a campaign then keep.
    surrogate
        The designer's surrogate, which a campaign keeps. ``None`` in a design that was read.
    versions
        The versions of the packages that made the design.
    """

    cluster_space: ClusterSpace
    _ideal_structures: tuple[Atoms, ...]
    indices: Array
    tau: float
    lower_bound: float | None
    costs: Array
    prefix_taus: Array
    history: Array
    random_seed: int
    stop_reason: str
    domain: DomainMatrix
    prior: PriorLike
    n_base_structures: int
    settings: dict[str, Any]
    sigma: float | None = None
    candidates: Sequence[Atoms] = ()
    domain_is_given: bool = False
    surrogate: Surrogate | None = None
    versions: dict[str, str] = field(default_factory=lambda: _versions())

    def __len__(self) -> int:
        return len(self._ideal_structures)

    def __iter__(self) -> Iterator[Atoms]:
        return iter(self.structures)

    def __getstate__(self) -> dict[str, Any]:
        # icet's ClusterSpace cannot be pickled.
        surrogate = None if self.surrogate is None else self.surrogate.to_dict()
        return self.__dict__ | {'cluster_space': cluster_space_to_dict(self.cluster_space), 'surrogate': surrogate}

    def __setstate__(self, state: dict[str, Any]) -> None:
        cluster_space = cluster_space_from_dict(state['cluster_space'])
        surrogate = Surrogate.from_dict(cluster_space, state['surrogate']) if state.get('surrogate') else None
        self.__dict__.update(state, cluster_space=cluster_space, surrogate=surrogate)

    @property
    def structures(self) -> list[Atoms]:
        """The ideal structures, with vacancies as X. Changing or relaxing them leaves the design as it is."""
        return list(self._users_structures)

    @property
    def error_mev(self) -> float | None:
        """σ√τ in meV per site: the RMS uncertainty of the model over the domain. ``None`` without a σ."""
        return None if self.sigma is None else float(uncertainty_in_mev(self.sigma, self.tau))

    @property
    def efficiency(self) -> float | None:
        """``lower_bound / tau``: at 0.9, no design has a τ more than 10% lower."""
        return None if self.lower_bound is None else self.lower_bound / self.tau

    @property
    def cost(self) -> float:
        """The cost of the whole batch."""
        return float(self.costs.sum())

    @property
    def gains(self) -> Array:
        """Each structure's share of the rise in 1/τ, given those before it."""
        rises = np.diff(1 / self.prefix_taus)
        return rises / (rises.sum() or 1.0)

    @cached_property
    def ids(self) -> list[str]:
        """The id that travels with each structure to DFT and back."""
        return structure_ids(self._pool)

    def to_dataframe(self) -> pd.DataFrame:
        """Tabulate the structures.

        Returns
        -------
        pandas.DataFrame
            One row per structure, with its cost, τ so far, its share of the gain and its site fractions.
        """
        region = describe_region(self._pool.lattice)
        table = pd.DataFrame({
            'id': self.ids,
            'candidate': self.indices,
            'formula': [self._pool.lattice.formula(structure) for structure in self._ideal_structures],
            'sites': self._pool.n_sites,
            'cost': self.costs,
            'tau': self.prefix_taus[1:],
            'gain': self.gains,
        })  # fmt: skip
        if self.sigma is not None:
            table['error_mev'] = uncertainty_in_mev(self.sigma, table['tau'])
        return table.join(region.to_dataframe(self._pool.fractions(region.groups)))

    def to_structure_container(self) -> StructureContainer:
        """Hand the structures to icet.

        Returns
        -------
        icet.StructureContainer
            The ideal structures, tagged with their ids.
        """
        container = StructureContainer(self.cluster_space.copy())
        for structure, identifier in zip(self._ideal_structures, self.ids):
            container.add_structure(structure, user_tag=identifier, properties={}, sanity_check=False)
        return container

    def write(
        self,
        path: str | Path,
        format: str | None = None,
        *,
        folders: bool = False,
        overwrite: bool = False,
        templates: Iterable[str | Path] = (),
        from_surrogate: bool = False,
        **options: Any,
    ) -> None:
        """Write the design in any format that ASE writes.

        An ASE database (``.db``) records how the design was made, and starts a campaign. Other formats that hold
        many structures get the ideal ones.

        Parameters
        ----------
        path
            The file or folder to write.
        format
            The name of an ASE format, if the path does not tell.
        folders
            Make ``path`` a folder with one subfolder per structure, ready for DFT. Formats that hold one structure
            always do.
        overwrite
            Replace an existing file, unless it is a campaign that holds results.
        templates
            Files to copy into each subfolder, such as an INCAR or a job script.
        from_surrogate
            Write the geometries that the designer's surrogate relaxed the structures to, where it has them.
        **options
            Go to ASE's writer.
        """
        path = Path(path)
        format = output_format(path, format)
        start = starting_surrogate(self.surrogate, from_surrogate)
        if format in ('db', 'json') and not folders:
            if from_surrogate:
                raise ValueError('A campaign keeps the surrogate itself; give `from_surrogate` to its export or run.')
            with campaign_file.create(path, self.cluster_space, overwrite, format) as database:
                campaign_file.add_round(database, campaign_file.read_contents(database), self)
            return
        exporter = Exporter(self._pool.lattice, format, options, templates, start)
        tagged = [structure.copy() for structure in self._ideal_structures]
        for structure, identifier in zip(tagged, self.ids):
            structure.info[ID_KEY] = identifier
        with staged(path, overwrite) as scratch:
            if folders or ioformats[format].single:
                scratch.mkdir()
                for structure in tagged:
                    exporter.write_folder(scratch / structure.info[ID_KEY], structure)
            else:
                exporter.write_file(scratch, tagged)

    @classmethod
    def read(cls, path: str | Path, round: int | None = None) -> Design:
        """Restore a design from its campaign.

        Parameters
        ----------
        path
            The campaign's file.
        round
            The round, counted from 1. By default, the last.

        Returns
        -------
        Design
            The design, with the domain and the prior that it was made with.
        """
        with campaign_file.reading(Path(path)) as database:
            rounds = campaign_file.read_rounds(database)
            number = len(rounds) if round is None else round
            if not 1 <= number <= len(rounds):
                raise ValueError(f'{path} holds {len(rounds)} designed round(s), so it has no round {number or 1}.')
            data = rounds[number - 1]
            records = campaign_file.read_contents(database).records
            blobs = campaign_file.read_blobs(database, data)
        missing = [identifier for identifier in data['ids'] if identifier not in records]
        if missing:
            raise ValueError(f'The rows {", ".join(missing)} were deleted from {path}; open it as a Campaign instead.')
        structures = tuple(records[identifier].ideal for identifier in data['ids'])
        return cls(_ideal_structures=structures, **campaign_file.restore_round(blobs, data))

    @cached_property
    def _users_structures(self) -> list[Atoms]:
        copies = [structure.copy() for structure in self._ideal_structures]
        attach_rule(copies, self.settings.get('min_distance'))
        return copies

    @cached_property
    def _pool(self) -> StructurePool:
        return put_on_lattice(get_cluster_tables(self.cluster_space), self._ideal_structures).pool

    def _facts(self) -> list[tuple[str, str]]:
        base = f', on top of {self.n_base_structures} base structures' if self.n_base_structures else ''
        facts = [('structures', f'{len(self)}{base}'), ('tau', format_number(self.tau))]
        if self.error_mev is not None:
            facts.append(('uncertainty', f'{format_number(self.error_mev, 3)} meV per site'))
        if self.lower_bound is not None:
            # Rounded down, since it is a bound.
            percent = int(100 * (self.lower_bound / self.tau))
            facts.append(('lower bound', f'{format_number(self.lower_bound)} (efficiency at least {percent}%)'))
        facts += [
            ('cost', format_number(self.cost)),
            ('domain', self.domain.description),
            ('prior', name_prior(self.prior)),
            ('random seed', str(self.random_seed)),
        ]
        if self.stop_reason != 'finished':
            facts.append(('stopped by', self.stop_reason))
        return facts

    def _table(self) -> pd.DataFrame:
        table = self.to_dataframe()
        shown = table[['id', 'formula', 'cost']].copy()
        can_predict = table['tau'] < UNMEASURED_TAU
        shown['tau so far'] = table['tau'].where(can_predict)
        if self.sigma is not None:
            shown['meV so far'] = table['error_mev'].where(can_predict)
        shown['gain'] = table['gain'].map('{:.1%}'.format).where(can_predict, 'needed')
        return shown


def starting_surrogate(surrogate: Surrogate | None, from_surrogate: bool) -> Surrogate | None:
    """The surrogate whose geometries calculations are to start from, if that is asked for."""
    if from_surrogate and surrogate is None:
        raise ValueError('There is no surrogate to start from; add one, or leave out `from_surrogate`.')
    return surrogate if from_surrogate else None


def uncertainty_in_mev(sigma: float, tau: ArrayLike) -> Any:
    """σ√τ in meV, for a noise σ in eV."""
    return 1000 * sigma * np.sqrt(tau)


def _versions() -> dict[str, str]:
    return {'ce_design': __version__} | {name: version(name) for name in ('icet', 'ase', 'numpy', 'numba')}
