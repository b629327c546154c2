"""Reading and changing a campaign, so that no lock is held while structures are mapped or fitted."""

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from ase import Atoms
from icet import ClusterSpace

from ce_design.adapters.cluster_spaces import inherit_description
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.icet_files import cluster_space_from_dict
from ce_design.campaign.importing.arrivals import Arrival, place_results
from ce_design.campaign.importing.intake import Intake
from ce_design.campaign.properties import Properties
from ce_design.campaign.reports import ImportReport
from ce_design.campaign.rounds import Rounds
from ce_design.campaign.surrogates import KeptSurrogate
from ce_design.design.design import Design, starting_surrogate
from ce_design.fitting.surrogates.surrogate import Surrogate
from ce_design.fitting.values import Result
from ce_design.io import campaign_file
from ce_design.io.campaign_data.records import Contents, list_results
from ce_design.io.export import Exporter
from ce_design.io.results import read_results
from ce_design.io.sources import Source
from ce_design.lattice.lattice import Lattice
from ce_design.mapping.limits import MappingLimits


class State(NamedTuple):
    """A campaign at one moment. ``conflicts`` are the energies in its rows that cannot be used."""

    contents: Contents
    rounds: Rounds
    conflicts: dict[str, str]


class Storage:
    """The file of a campaign, with the cluster space that it is used in."""

    def __init__(self, path: Path, cluster_space: ClusterSpace | None) -> None:
        self.path = path
        self._surrogate = KeptSurrogate(path)
        with campaign_file.reading(path) as database:
            self._stored_space = campaign_file.read_header(database)['cluster_space']
        if cluster_space is not None:
            described = inherit_description(cluster_space, self.cluster_space)
            if described is None:
                raise self.another_material('cluster space')
            self.cluster_space = described

    @cached_property
    def cluster_space(self) -> ClusterSpace:
        """Built only when it is needed, which a status seldom does."""
        return cluster_space_from_dict(self._stored_space)

    @property
    def lattice(self) -> Lattice:
        """The parent lattice."""
        return get_cluster_tables(self.cluster_space).lattice

    @property
    def surrogate(self) -> Surrogate | None:
        """The surrogate that the campaign keeps, if any."""
        return self._surrogate.get(self.cluster_space)

    def starting_surrogate(self, from_surrogate: bool) -> Surrogate | None:
        """The surrogate whose geometries calculations are to start from, if that is asked for."""
        return starting_surrogate(self.surrogate, from_surrogate) if from_surrogate else None

    def keep_surrogate(self, surrogate: Surrogate | None) -> None:
        """Store a surrogate in place of the present one, or remove that."""
        if surrogate is not None and not isinstance(surrogate, Surrogate):
            raise TypeError(f'`surrogate` is a {type(surrogate).__name__}; give a Surrogate, or None.')
        if surrogate and surrogate.structures.lattice.material_fingerprint != self.lattice.material_fingerprint:
            raise self.another_material('surrogate')
        data = None if surrogate is None else surrogate.to_dict()
        self.change(lambda state: state.contents.keep_surrogate(data))

    def another_material(self, name: str) -> ValueError:
        """The error for something that is built on another parent."""
        return ValueError(
            f'The {name} has another parent cell or other species than {self.path}; '
            'build it on the same parent, or start a new campaign.'
        )

    def check_writable(self) -> None:
        """Refuse a campaign that cannot take results, before any are calculated."""
        with campaign_file.writing(self.path) as database:
            campaign_file.rewrite_header(database)

    def read(self) -> State:
        """The campaign, with the energies that a queue has written into its rows as results."""
        with campaign_file.reading(self.path) as database:
            contents = campaign_file.read_contents(database)
            state = State(contents, Rounds(self.path, campaign_file.read_rounds(database)), {})
        if contents.row_results:
            arrivals = self._place(state, contents.row_results, {})
            state.conflicts.update(self._intake(state).take_from_rows(arrivals))
        return state

    def change[Returned](self, apply: Callable[[State], Returned], new_round: Design | None = None) -> Returned:
        """Apply a change to the present state and store it. If another program was faster, start again."""
        while True:
            state = self.read()
            outcome = apply(state)
            if new_round is None and not state.contents.has_changed:
                return outcome
            lattice = self.lattice
            with campaign_file.writing(self.path) as database:
                if campaign_file.read_header(database)['revision'] != state.contents.header['revision']:
                    continue
                if new_round is None:
                    campaign_file.store(database, state.contents, lattice)
                else:
                    campaign_file.add_round(database, state.contents, new_round)
                return outcome

    def import_results(
        self, source: Source, options: dict[str, Any], new_header: dict[str, Any], *, overwrite: bool, accept: bool
    ) -> ImportReport:
        """Read results, map them once, and enter them. ``new_header`` holds entries to keep from now on."""
        results, other_ideals = _read_source(source, options)
        arrivals: list[Arrival] = []

        def enter(state: State) -> ImportReport:
            state.contents.header.update(new_header)
            if not arrivals:
                arrivals.extend(self._place(state, results, other_ideals))
            report = self._intake(state).take(arrivals, overwrite=overwrite, accept=accept)
            report.rejected.update(state.conflicts)
            records = state.contents.records
            without_row = [name for name in report.missing if name not in records]
            report.missing[:] = [*(r.id for r in records.values() if r.status == 'planned'), *without_row]
            return report

        return self.change(enter)

    def export_planned(self, folder: Path, exporter: Exporter) -> list[Path]:
        """Write a subfolder for each planned structure that has none, and return the new ones."""
        planned = [record for record in self.read().contents.records.values() if record.status == 'planned']
        new = [record for record in planned if not (folder / record.id).exists()]
        folder.mkdir(exist_ok=True)
        for record in new:
            exporter.write_folder(folder / record.id, record.ideal)
        return [folder / record.id for record in new]

    def _place(self, state: State, results: list[Result], other_ideals: Mapping[str, Atoms]) -> list[Arrival]:
        """Put the structures of results on the lattice, within the campaign's limits."""
        ideals = {**other_ideals, **{record.id: record.ideal for record in state.contents.records.values()}}
        limits = MappingLimits(**state.contents.header.get('limits', {}))
        return place_results(self.lattice, results, ideals, state.rounds.settings, limits)

    def _intake(self, state: State) -> Intake:
        """What enters results into this state."""
        return Intake(self.cluster_space, state.contents, state.rounds.settings.get('charges'))

    def properties(self, state: State) -> Properties:
        """What gathers the values of this state."""
        return Properties(self.cluster_space, state.contents, state.rounds.settings.get('charges'))


def _read_source(source: Source, options: dict[str, Any]) -> tuple[list[Result], dict[str, Atoms]]:
    """The results of a source. Another campaign gives all of its properties, and the ideal structures of its ids."""
    parts = source if isinstance(source, list) else [source]
    if options or not parts or not all(isinstance(p, str | Path) and campaign_file.is_campaign(Path(p)) for p in parts):
        return read_results(source, **options), {}
    results: list[Result] = []
    ideals: dict[str, Atoms] = {}
    for path in parts:
        with campaign_file.reading(Path(path)) as database:
            contents = campaign_file.read_contents(database)
        results += list_results(contents, str(path))
        ideals |= {record.id: record.ideal for record in contents.records.values()}
    return results, ideals
