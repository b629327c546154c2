"""A chosen batch of structures, with its τ, its certificate and its files."""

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

from ce_design import __version__
from ce_design._support.arrays import Array, read_only
from ce_design._support.atomic import staged
from ce_design._support.reports import Report
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.icet_files import cluster_space_from_dict, cluster_space_to_dict
from ce_design.adapters.structures import put_on_lattice
from ce_design.compositions.region import describe_region
from ce_design.domains.base import DomainMatrix
from ce_design.fitting.priors import PriorLike, name_prior
from ce_design.io import campaign_file
from ce_design.io.campaign_file import (
    Record,
    describe_prior,
    describe_settings,
    pack,
    restore_prior,
    restore_settings,
    unpack,
)
from ce_design.io.export import output_format, write_folder, write_structures
from ce_design.lattice.equivalence import ID_KEY, structure_ids
from ce_design.lattice.pool import StructurePool

_STORED = ('tau', 'lower_bound', 'random_seed', 'stop_reason', 'n_base_structures')
_STORED_ARRAYS = ('costs', 'prefix_taus', 'history')


@dataclass(frozen=True, eq=False, repr=False)
class Design(Report):
    """Structures to calculate, ordered so that each prefix is a good design.

    Attributes
    ----------
    structures
        Ideal structures, with vacancies as X.
    indices
        Their places among the candidates as those were passed; −1 for one that is no candidate.
    tau
        τ of the base structures and these together.
    lower_bound
        No design from the same candidates within the same limits has a lower τ. ``None`` after ``generate``.
    costs
        The cost of each structure.
    prefix_taus
        τ with the first 0, 1, …, n structures.
    history
        The searched objective along the search: τ, with extreme structures discounted if the design is hedged.
    stop_reason
        ``'finished'``, ``'time limit'`` or ``'interrupted'``.
    settings
        How the candidates were enumerated or generated.
    """

    cluster_space: ClusterSpace
    structures: list[Atoms]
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
    versions: dict[str, str] = field(default_factory=lambda: _versions())

    def __len__(self) -> int:
        return len(self.structures)

    def __iter__(self) -> Any:
        return iter(self.structures)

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
        """One row per structure, with its cost, τ so far, its share of the gain and its site fractions."""
        region = describe_region(self._pool.lattice)
        table = pd.DataFrame({
            'id': self.ids,
            'candidate': self.indices,
            'formula': [structure.get_chemical_formula('metal') for structure in self.structures],
            'sites': self._pool.n_sites,
            'cost': self.costs,
            'tau': self.prefix_taus[1:],
            'gain': self.gains,
        })  # fmt: skip
        return table.join(region.to_dataframe(self._pool.fractions(region.groups)))

    def to_structure_container(self) -> StructureContainer:
        """The structures in an icet container, tagged with their ids."""
        container = StructureContainer(self.cluster_space.copy())
        for structure, identifier in zip(self.structures, self.ids):
            container.add_structure(structure, user_tag=identifier, properties={}, sanity_check=False)
        return container

    def write(
        self,
        path: str | Path,
        format: str | None = None,
        *,
        folders: bool = False,
        overwrite: bool = False,
        **options: Any,
    ) -> None:
        """Write the design in any format that ASE writes.

        An ASE database (``.db`` or ``.json``) records how the design was made, and starts a campaign. Other
        formats that hold many structures get the ideal ones. With ``folders``, and for formats that hold one
        structure, ``path`` becomes a folder with one subfolder per structure, ready for DFT. ``options`` go
        to ASE's writer.
        """
        path = Path(path)
        format = output_format(path, format)
        if format in ('db', 'json') and not folders:
            with campaign_file.create(path, self.cluster_space, overwrite, format) as target:
                self.append_to(target)
            return
        tagged = [structure.copy() for structure in self.structures]
        for structure, identifier in zip(tagged, self.ids):
            structure.info[ID_KEY] = identifier
        with staged(path, overwrite) as scratch:
            if folders or ioformats[format].single:
                scratch.mkdir()
                for structure in tagged:
                    write_folder(scratch / structure.info[ID_KEY], structure, format, options)
            else:
                write_structures(scratch, tagged, format, options)

    def append_to(self, target: campaign_file.Database) -> None:
        """Add the design to an open campaign database, as its next round."""
        header = campaign_file.read_header(target)
        record = {name: getattr(self, name) for name in (*_STORED, *_STORED_ARRAYS, 'indices', 'ids', 'versions')}
        record['domain'] = {'description': self.domain.description, 'matrix': pack(self.domain.matrix)}
        record['prior'] = describe_prior(self.cluster_space, self.prior)
        record['cluster_space'] = header['cluster_space'] = cluster_space_to_dict(self.cluster_space)
        record['settings'] = describe_settings(self.settings)
        header['rounds'] = [*header['rounds'], record]
        campaign_file.write_header(target, header)
        campaign_file.store_records(
            target, [Record(i, s, len(header['rounds'])) for i, s in zip(self.ids, self.structures)]
        )

    @classmethod
    def read(cls, path: str | Path, round: int | None = None) -> 'Design':
        """Restore a design from its database: that of a given round, counted from 1, or else the last."""
        source = campaign_file.open_campaign(Path(path))
        rounds = campaign_file.read_header(source)['rounds']
        number = len(rounds) if round is None else round
        if not 1 <= number <= len(rounds):
            raise ValueError(f'{path} holds {len(rounds)} designed round(s), so it has no round {number or 1}.')
        record, ideals = rounds[number - 1], {r.id: r.ideal for r in campaign_file.read_records(source).values()}
        cluster_space = cluster_space_from_dict(record['cluster_space'])
        if missing := [identifier for identifier in record['ids'] if identifier not in ideals]:
            raise ValueError(f'The rows {", ".join(missing)} were deleted from {path}; open it as a Campaign instead.')
        domain, stored = record['domain'], {name: record[name] for name in _STORED}
        stored |= {name: read_only(record[name]) for name in _STORED_ARRAYS}
        return cls(
            cluster_space=cluster_space,
            structures=[ideals[identifier] for identifier in record['ids']],
            indices=read_only(record['indices'], int),
            domain=DomainMatrix(cluster_space, unpack(domain['matrix']), domain['description']),
            prior=restore_prior(record['prior']),
            settings=restore_settings(record['settings']),
            versions=record['versions'],
            **stored,
        )

    @cached_property
    def _pool(self) -> StructurePool:
        return put_on_lattice(get_cluster_tables(self.cluster_space), self.structures).pool

    def _facts(self) -> list[tuple[str, str]]:
        base = f', on top of {self.n_base_structures} base structures' if self.n_base_structures else ''
        facts = [('structures', f'{len(self)}{base}'), ('tau', f'{self.tau:.4g}')]
        if self.efficiency is not None:
            percent = int(100 * self.efficiency)
            facts.append(('lower bound', f'{self.lower_bound:.4g} (efficiency at least {percent}%)'))
        facts += [('cost', f'{self.cost:,.6g}'), ('domain', self.domain.description), ('prior', name_prior(self.prior))]
        stopped = [] if self.stop_reason == 'finished' else [('stopped by', self.stop_reason)]
        return [*facts, ('random seed', str(self.random_seed)), *stopped]

    def _table(self) -> pd.DataFrame:
        return self.to_dataframe()[['id', 'formula', 'cost', 'tau', 'gain']].round({'gain': 3})


def _versions() -> dict[str, str]:
    return {'ce_design': __version__} | {name: version(name) for name in ('icet', 'ase', 'numpy', 'numba')}
