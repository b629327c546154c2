"""Rounds of design, calculation and fitting, kept in one ASE database."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from icet import ClusterSpace

from ce_design._support.checks import list_some
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.icet_files import cluster_space_from_dict, cluster_space_to_dict
from ce_design.adapters.structures import Structures, map_to_lattice
from ce_design.campaign.ledger import ImportReport, Status, reconcile
from ce_design.candidates.enumeration import enumerate_candidates
from ce_design.design.design import Design
from ce_design.design.designer import TrainingSetDesigner
from ce_design.fitting.fit import Fit, fit_cluster_expansion
from ce_design.fitting.priors import DecayPrior
from ce_design.fitting.values import Result, with_value
from ce_design.io import campaign_file
from ce_design.io.campaign_file import Record, restore_prior, restore_settings
from ce_design.io.export import output_format, write_folder
from ce_design.io.results import read_results
from ce_design.io.sources import Source
from ce_design.lattice.equivalence import ID_KEY

# With fewer results than this, the next design keeps the prior of the first.
LEAST_TO_LEARN = 10


class Campaign:
    """A database of planned, finished and failed structures. ``Design.write('name.db')`` starts one.

    ``cluster_space`` replaces the stored one, for instance with other cutoffs on the same lattice.
    """

    def __init__(self, path: str | Path, cluster_space: ClusterSpace | None = None) -> None:
        self.path = Path(path)
        self.cluster_space = cluster_space_from_dict(self._header()['cluster_space'])
        self._lattice = get_cluster_tables(self.cluster_space).lattice
        if cluster_space is not None:
            self._check_lattice(cluster_space, 'cluster space')
            self.cluster_space = cluster_space.copy()

    @classmethod
    def create(cls, path: str | Path, cluster_space: ClusterSpace) -> 'Campaign':
        """Start an empty campaign, to import existing results into."""
        get_cluster_tables(cluster_space)
        with campaign_file.create(Path(path), cluster_space, overwrite=False):
            pass
        return cls(path)

    @property
    def settings(self) -> dict[str, Any]:
        """How the candidates of the last round were enumerated or generated."""
        rounds = self._header()['rounds']
        return restore_settings(rounds[-1]['settings']) if rounds else {}

    def add(self, design: Design) -> None:
        """Plan the structures of a design, as the next round."""
        self._check_lattice(design.cluster_space, 'design')
        with campaign_file.transaction(self.path) as target:
            if repeated := sorted(set(design.ids) & set(campaign_file.read_records(target))):
                raise ValueError(
                    f'{self.path} already holds {list_some(repeated, 3)}; design the batch with Campaign.designer, '
                    'which knows what is planned.'
                )
            design.append_to(target)

    def export(self, folder: str | Path, format: str = 'vasp', **options: Any) -> list[Path]:
        """Write a subfolder for each planned structure that has none yet, and return the new ones."""
        format, written = output_format(Path(folder), format), []
        Path(folder).mkdir(exist_ok=True)
        for record in self.status().records:
            if record.status == 'planned' and not (Path(folder) / record.id).exists():
                written.append(Path(folder) / record.id)
                write_folder(written[-1], record.ideal, format, options)
        return written

    def add_results(self, source: Source, *, overwrite: bool = False, **options: Any) -> ImportReport:
        """Record results, which :func:`read_results` reads from ``source`` with ``options``.

        A result finds its row by its id or else by its structure; other structures get new rows. A value
        that is already recorded changes only with ``overwrite``.
        """
        results = read_results(source, **options)
        with campaign_file.transaction(self.path) as target:
            records = self._current(target)
            changes, report = reconcile(self._lattice, records, results, overwrite)
            campaign_file.store_records(target, changes.values())
        heard_of = {*changes, *report.missing}
        report.missing.extend(r.id for r in records.values() if r.status == 'planned' and r.id not in heard_of)
        return report

    def mark_failed(self, ids: Iterable[str] | None = None, reason: str = 'no result came back') -> list[str]:
        """Give up on planned structures, by default all of them, so that the next batch makes up for them."""
        with campaign_file.transaction(self.path) as target:
            planned = {r.id: r for r in self._current(target).values() if r.status == 'planned'}
            chosen = list(planned) if ids is None else [ids] if isinstance(ids, str) else list(ids)
            if unknown := [identifier for identifier in chosen if identifier not in planned]:
                raise ValueError(f'{list_some(unknown)} is not planned in {self.path}; see its status for the ids.')
            campaign_file.store_records(target, [replace(planned[i], status='failed', problem=reason) for i in chosen])
        return chosen

    def status(self) -> Status:
        """Each structure's state. Energies that a queue has written into the rows count as results."""
        return Status(list(self._current(campaign_file.connect(self.path)).values()))

    def fit(self, **options: Any) -> Fit:
        """Fit the finished structures; ``options`` go to :func:`fit_cluster_expansion`."""
        return self._fit(self.status().records, **options)

    def candidates(self) -> Structures:
        """The candidates of the last round, if it enumerated them."""
        settings = self.settings
        return enumerate_candidates(self.cluster_space, **settings) if 'max_size' in settings else ()

    def designer(
        self, candidates: Structures | None = None, *, base_structures: Structures = (), **options: Any
    ) -> TrainingSetDesigner:
        """A designer for the next round; ``options`` go to :class:`TrainingSetDesigner`.

        Finished and planned structures are its base, with any others given. Failed ones count for nothing and
        are not picked again. The prior and σ come from a fit to the results so far.
        """
        records = self.status().records
        defaults = {'prior': self._first_prior()}
        if sum(record.status == 'done' for record in records) >= LEAST_TO_LEARN:
            fit = self._fit(records)
            defaults = {'prior': fit.prior, 'sigma': fit.sigma if fit.sigma > 0 else None}
        others = map_to_lattice(self.cluster_space, base_structures)
        return TrainingSetDesigner(
            self.cluster_space,
            self.candidates() if candidates is None else candidates,
            base_structures=[record.ideal for record in records] + others,
            base_weights=[float(record.status != 'failed') for record in records] + [1.0] * len(others),
            **defaults | options,
        )

    def __repr__(self) -> str:
        return f'Campaign({str(self.path)!r})'

    def _header(self) -> dict[str, Any]:
        return campaign_file.read_header(campaign_file.open_campaign(self.path))

    def _first_prior(self) -> Any:
        """The prior of the first round in this cluster space; later ones were learned from it."""
        recipe = cluster_space_to_dict(self.cluster_space)
        own = [record['prior'] for record in self._header()['rounds'] if record['cluster_space'] == recipe]
        return restore_prior(own[0]) if own else DecayPrior()

    def _fit(self, records: list[Record], **options: Any) -> Fit:
        done = [record for record in records if record.status == 'done']
        if not done:
            raise ValueError(f'{self.path} holds no results yet; import some first.')
        options = {'prior': self._first_prior()} | options
        return fit_cluster_expansion(self.cluster_space, [r.ideal for r in done], [r.value for r in done], **options)

    def _current(self, source: campaign_file.Database) -> dict[str, Record]:
        records = campaign_file.read_records(source)
        # A row that its user marked as failed stays so; one that was given up on may still come back.
        waiting = {r.id for r in records.values() if r.status == 'planned' or (r.status == 'failed' and r.problem)}
        results = [
            with_value(Result(row[ID_KEY], row.toatoms(), row[ID_KEY]), row.get('energy', np.nan), 'cell')
            for row in source.select(ID_KEY, include_data=False)
            if row[ID_KEY] in waiting and 'energy' in row
        ]
        return records | reconcile(self._lattice, records, results)[0]

    def _check_lattice(self, cluster_space: ClusterSpace, name: str) -> None:
        if get_cluster_tables(cluster_space).lattice.fingerprint != self._lattice.fingerprint:
            raise ValueError(
                f'The {name} has another parent cell or other species than {self.path}; '
                'build it on the same parent, or start a new campaign.'
            )
