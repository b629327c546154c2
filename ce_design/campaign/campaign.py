"""Rounds of design, calculation and fitting, kept in one ASE database."""

from collections.abc import Iterable
from dataclasses import asdict
from pathlib import Path
from typing import Any

import pandas as pd
from icet import ClusterSpace, StructureContainer

from ce_design._support.checks import list_some
from ce_design._support.seeds import Seed
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.structures import Structures
from ce_design.calculators.relaxation import FMAX, MAX_STEPS
from ce_design.campaign import edits, learning
from ce_design.campaign.progress.assessment import assess
from ce_design.campaign.progress.report import Progress
from ce_design.campaign.reports import ImportReport, Status
from ce_design.campaign.rounds import Rounds
from ce_design.campaign.running.calculation import Calculator
from ce_design.campaign.running.runner import Runner, RunReport
from ce_design.campaign.running.targets import MAX_STRUCTURES, Target
from ce_design.campaign.storage import State, Storage
from ce_design.design.audit import Audit
from ce_design.design.design import Design
from ce_design.design.designer import TrainingSetDesigner
from ce_design.fitting.fitted import Fit
from ce_design.fitting.references import References, renormalise
from ce_design.fitting.surrogates.surrogate import Surrogate
from ce_design.io import campaign_file
from ce_design.io.export import Exporter, output_format
from ce_design.io.sources import Source
from ce_design.mapping.limits import MappingLimits, check_limits


class Campaign:
    """A database of planned, finished and failed structures. ``Design.write('name.db')`` starts one.

    Parameters
    ----------
    path
        The campaign's file.
    cluster_space
        Replaces the stored one, for instance with other cutoffs on the same lattice.

    Examples
    --------
    >>> import ce_design as cd
    >>> from ase.build import bulk
    >>> from icet import ClusterSpace
    >>> cs = ClusterSpace(bulk('Ag', a=4.0), [4.1], ['Ag', 'Pd'])
    >>> design = cd.TrainingSetDesigner(cs, cd.enumerate_candidates(cs, 4)).select(5, random_seed=0)
    >>> design.write('example.db')
    >>> campaign = cd.Campaign('example.db')
    >>> report = campaign.add_results({design.ids[0]: -2.8}, per='atom')
    >>> len(report.recorded), len(campaign.status().ids('planned'))
    (1, 4)
    """

    def __init__(self, path: str | Path, cluster_space: ClusterSpace | None = None) -> None:
        self._storage = Storage(Path(path), cluster_space)

    @classmethod
    def create(cls, path: str | Path, cluster_space: ClusterSpace) -> Campaign:
        """Start an empty campaign, to import existing results into.

        Parameters
        ----------
        path
            A new file, such as ``'alloy.db'``.
        cluster_space
            The campaign's cluster space.

        Returns
        -------
        Campaign
            The new campaign.
        """
        # This refuses what is no usable cluster space, before there is a file.
        get_cluster_tables(cluster_space)
        with campaign_file.create(Path(path), cluster_space, overwrite=False):
            pass
        return cls(path)

    @property
    def path(self) -> Path:
        """The campaign's file."""
        return self._storage.path

    @property
    def cluster_space(self) -> ClusterSpace:
        """The cluster space of its fits and designs."""
        return self._storage.cluster_space

    @property
    def settings(self) -> dict[str, Any]:
        """How the last round was enumerated, sampled or generated, with the filters that hold."""
        return Rounds.read(self.path).settings

    @property
    def surrogate(self) -> Surrogate | None:
        """The surrogate that its fits and designs use, if it has one."""
        return self._storage.surrogate

    def set_surrogate(self, surrogate: Surrogate | None) -> None:
        """Keep a surrogate for later rounds, fits and exports. A design that was made with one brings it along.

        Parameters
        ----------
        surrogate
            Cheap values of the campaign's main property, or ``None`` to go on without.
        """
        self._storage.keep_surrogate(surrogate)

    def add(self, design: Design) -> None:
        """Plan the structures of a design, as the next round.

        Parameters
        ----------
        design
            A design from :meth:`designer`.
        """
        own, other = self._storage.lattice, get_cluster_tables(design.cluster_space).lattice
        if (own.material_fingerprint, own.periodicity) != (other.material_fingerprint, other.periodicity):
            raise self._storage.another_material('design')

        def check_is_new(state: State) -> None:
            repeated = [identifier for identifier in design.ids if identifier in state.contents.records]
            if repeated:
                raise ValueError(
                    f'{self.path} already holds {list_some(repeated, 3)}; design the batch with Campaign.designer, '
                    'which knows what is planned.'
                )

        self._storage.change(check_is_new, new_round=design)

    def export(
        self,
        folder: str | Path,
        format: str = 'vasp',
        *,
        templates: Iterable[str | Path] = (),
        from_surrogate: bool = False,
        **options: Any,
    ) -> list[Path]:
        """Write a subfolder, ready for DFT, for each planned structure that has none yet.

        Parameters
        ----------
        folder
            Where the subfolders go. Each is named after its structure's id.
        format
            The name of an ASE format.
        templates
            Files to copy into each subfolder, such as an INCAR or a job script.
        from_surrogate
            Write the geometries that the campaign's surrogate found, where it has them.
        **options
            Go to ASE's writer.

        Returns
        -------
        list of Path
            The new subfolders.
        """
        start = self._storage.starting_surrogate(from_surrogate)
        exporter = Exporter(self._storage.lattice, output_format(Path(folder), format), options, templates, start)
        return self._storage.export_planned(Path(folder), exporter)

    def run(
        self,
        calculator: Calculator,
        *,
        fmax: float = FMAX,
        max_steps: int = MAX_STEPS,
        from_surrogate: bool = False,
        retry: bool = False,
        target_mev: float | None = None,
        target_tau: float | None = None,
        n_structures: int | None = None,
        max_structures: int = MAX_STRUCTURES,
        n_jobs: int | None = None,
        random_seed: Seed = None,
    ) -> RunReport:
        """Relax the planned structures with an ASE calculator, and record each converged result as it comes.

        Several processes can run one campaign at once, and a new run takes over from one that was killed.

        Parameters
        ----------
        calculator
            An ASE calculator, or a function or class without arguments that makes one for each structure.
        fmax
            The largest force that may remain, in eV/Å.
        max_steps
            A structure fails if it needs more steps. Zero relaxes nothing.
        from_surrogate
            Start from the geometries that the campaign's surrogate found, where it has them.
        retry
            Calculate the failed structures again too.
        target_mev
            Go on to design, calculate and fit rounds until σ√τ is at most this, in meV per site.
        target_tau
            The same for τ.
        n_structures
            The most structures in such a round. By default half as many as are done, and at least 10.
        max_structures
            Give up on the target when all of the campaign's rounds together hold this many.
        n_jobs
            The number of joblib workers, each of which calculates one structure at a time.
        random_seed
            An integer or a NumPy Generator, for the designs.

        Returns
        -------
        RunReport
            What this call recorded, what failed, and why it stopped.

        Examples
        --------
        >>> import ce_design as cd
        >>> from ase.build import bulk
        >>> from ase.calculators.emt import EMT
        >>> from icet import ClusterSpace
        >>> cs = ClusterSpace(bulk('Ag', a=4.0), [4.1], ['Ag', 'Pd'])
        >>> cd.TrainingSetDesigner(cs, cd.enumerate_candidates(cs, 3)).select(4, random_seed=0).write('emt.db')
        >>> len(cd.Campaign('emt.db').run(EMT()).recorded)
        4
        """
        target = Target(target_mev, target_tau, n_structures, max_structures, random_seed)
        runner = Runner(
            self._storage, calculator, fmax=fmax, max_steps=max_steps, n_jobs=n_jobs, from_surrogate=from_surrogate
        )
        return runner.run(target, retry)

    def add_results(
        self,
        source: Source,
        *,
        overwrite: bool = False,
        accept: bool = False,
        limits: MappingLimits | None = None,
        **options: Any,
    ) -> ImportReport:
        """Record results. Each finds its row by its id or else by its structure; other structures get new rows.

        Parameters
        ----------
        source
            What :func:`read_results` reads, or another campaign's file.
        overwrite
            Replace recorded values that differ.
        accept
            Record also values that the present fit finds impossible.
        limits
            How far a structure may have relaxed. The campaign keeps them for later results.
        **options
            Go to :func:`read_results`.

        Returns
        -------
        ImportReport
            What became of each result.
        """
        new_header = {} if limits is None else {'limits': asdict(check_limits(limits))}
        return self._storage.import_results(source, options, new_header, overwrite=overwrite, accept=accept)

    def mark_failed(self, ids: edits.Ids | None = None, reason: str = 'no result came back') -> list[str]:
        """Give up on planned structures, so that the next round makes up for them.

        Parameters
        ----------
        ids
            The structures. By default, all planned ones.
        reason
            What the status shows for them.

        Returns
        -------
        list of str
            Their ids.
        """
        chosen = edits.list_ids(ids)
        return self._storage.change(lambda state: edits.mark_failed(state.contents, chosen, reason))

    def exclude(self, ids: edits.Ids, reason: str = 'left out by hand') -> list[str]:
        """Leave finished structures out of fits. Their values are kept, and the next round makes up for them.

        Parameters
        ----------
        ids
            The structures.
        reason
            What the status shows for them.

        Returns
        -------
        list of str
            Their ids.
        """
        chosen = edits.list_ids(ids)
        return self._storage.change(lambda state: edits.exclude(state.contents, chosen, reason))

    def include(self, ids: edits.Ids | None = None) -> list[str]:
        """Bring excluded structures back.

        Parameters
        ----------
        ids
            The structures. By default, all excluded ones.

        Returns
        -------
        list of str
            Their ids.
        """
        chosen = edits.list_ids(ids)
        return self._storage.change(lambda state: edits.include(state.contents, chosen))

    def accept(self, ids: edits.Ids | None = None) -> list[str]:
        """Let fits use values that were held back as impossible.

        Parameters
        ----------
        ids
            The structures. By default, all that have such a value.

        Returns
        -------
        list of str
            Their ids.
        """
        chosen = edits.list_ids(ids)
        return self._storage.change(lambda state: edits.accept(state.contents, chosen))

    def rename(self, old: str, new: str) -> None:
        """Give a property another name. If that name is in use, the two become one.

        Parameters
        ----------
        old
            The present name. Values from format version 1 are called ``'unnamed'``.
        new
            The new name: ``'energy'`` for total energies.
        """
        self._storage.change(lambda state: edits.rename(state.contents, old, new))

    def set_references(self, references: References | str | None, *, name: str | None = None) -> None:
        """Keep reference energies, so that fits and tables show mixing or formation energies in place of totals.

        Parameters
        ----------
        references
            Energies in eV per formula unit, such as ``{'Ag': -2.83, 'O2': -9.86}``; ``'end-members'`` for the
            calculated end members; or ``None`` to go back to totals.
        name
            What the converted totals are called, and so which recorded values they join. By default, the campaign's
            own mixing or formation energies if it has any.
        """
        storage = self._storage
        storage.change(lambda state: edits.set_references(state.contents, storage.properties(state), references, name))

    def status(self) -> Status:
        """Say where the campaign stands. Energies that a queue has written into the rows count as results.

        Returns
        -------
        Status
            Each structure's state and values.
        """
        contents, _, conflicts = self._storage.read()
        return Status(list(contents.records.values()), contents.properties, contents.main_property, conflicts)

    def fit(self, key: str | None = None, *, references: References | None = None, **options: Any) -> Fit:
        """Fit one property of the finished structures.

        Parameters
        ----------
        key
            A recorded property, ``'volume'``, ``'mixing_energy'`` or ``'formation_energy'``. By default, the
            campaign's energy.
        references
            As in :meth:`set_references`, for this fit alone.
        **options
            Go to :func:`fit_cluster_expansion`.

        Returns
        -------
        Fit
            The fit, per lattice site.
        """
        state = self._storage.read()
        return learning.fit(self._storage, state, learning.gather(self._storage, state, key, references), **options)

    def to_dataframe(self, key: str | None = None, *, per: str = 'site') -> pd.DataFrame:
        """Tabulate the values that :meth:`fit` uses.

        Parameters
        ----------
        key
            The property, as in :meth:`fit`.
        per
            ``'site'``, ``'atom'``, ``'cell'``, or ``'formula'`` for a formula unit of the parent. Intensive values
            are never rescaled.

        Returns
        -------
        pandas.DataFrame
            The ``id``, ``round`` and ``formula`` of each finished structure, and a column named after the property.
        """
        data = learning.gather(self._storage, self._storage.read(), key)
        values = renormalise(data.values, data.pool, 'site' if data.quantity.per == 'intensive' else per)
        table = pd.DataFrame([(r.id, r.round, r.formula) for r in data.records], columns=['id', 'round', 'formula'])
        return pd.concat([table, pd.Series(values, name=data.quantity.name)], axis='columns')

    def to_structure_container(self, key: str | None = None) -> StructureContainer:
        """Hand the values that :meth:`fit` uses to icet and trainstation.

        Parameters
        ----------
        key
            The property, as in :meth:`fit`.

        Returns
        -------
        icet.StructureContainer
            The ideal structures, tagged with their ids, with the values per site under the property's name.
        """
        data = learning.gather(self._storage, self._storage.read(), key)
        container = StructureContainer(self.cluster_space.copy())
        for record, structure, value in zip(data.records, data.pool, data.values.tolist()):
            container.add_structure(structure, record.id, {data.quantity.name: value}, sanity_check=False)
        return container

    def candidates(self) -> Structures:
        """Restore the candidates of the latest round that had any.

        Returns
        -------
        sequence of Atoms
            The same enumerated, sampled or given structures, or none.
        """
        return Rounds.read(self.path).candidates(self.cluster_space)

    def designer(
        self, candidates: Structures | None = None, *, base_structures: Structures = (), **options: Any
    ) -> TrainingSetDesigner:
        """Prepare the next round, with the candidates, the domain and the filters of the last.

        Finished and planned structures are its base. Failed and excluded ones count for nothing and are not picked
        again. The prior and σ come from a fit to the results so far.

        Parameters
        ----------
        candidates
            Other candidates than those of the last round.
        base_structures
            Calculated structures that the campaign does not hold.
        **options
            Go to :class:`TrainingSetDesigner`. ``domain=None`` returns to the default domain.

        Returns
        -------
        TrainingSetDesigner
            A designer whose designs :meth:`add` takes.
        """
        return learning.next_designer(self._storage, self._storage.read(), candidates, base_structures, options)

    def audit(self, candidates: Structures | None = None, **options: Any) -> Audit:
        """Judge the finished and planned structures and, from ten results on, whether the cutoffs suffice.

        Parameters
        ----------
        candidates, **options
            As in :meth:`designer`.

        Returns
        -------
        Audit
            The verdict. Its indices count the rows of :meth:`status`.
        """
        return self.designer(candidates, **options).audit()

    def progress(self, n_structures: int | None = None, *, random_seed: Seed = 0) -> Progress:
        """Say what each round has brought, what another would, and what limits the error.

        Parameters
        ----------
        n_structures
            The size of the round to forecast. By default, that of the last.
        random_seed
            An integer or a NumPy Generator, for the quick design behind the forecast.

        Returns
        -------
        Progress
            The rounds and the outlook. What the results cannot tell yet is NaN or ``None``.

        Examples
        --------
        >>> import ce_design as cd
        >>> from ase.build import bulk
        >>> from ase.calculators.emt import EMT
        >>> from icet import ClusterSpace
        >>> cs = ClusterSpace(bulk('Ag', a=4.0), [6.0, 4.2], ['Ag', 'Pd'])
        >>> cd.TrainingSetDesigner(cs, cd.enumerate_candidates(cs, 5)).select(12, random_seed=0).write('stop.db')
        >>> campaign = cd.Campaign('stop.db')
        >>> report = campaign.run(EMT(), max_steps=0)
        >>> progress = campaign.progress(10)
        >>> progress.forecast.uncertainty < progress.uncertainty
        True
        """
        return assess(self._storage, n_structures, random_seed)

    def convert(self, path: str | Path) -> Campaign:
        """Copy the campaign, with all of its rows, keys and metadata, to a new file in the present format.

        Parameters
        ----------
        path
            The new file, such as ``'alloy.db'`` for a campaign in ``'alloy.json'``.

        Returns
        -------
        Campaign
            The copy.
        """
        campaign_file.convert(self.path, Path(path))
        return Campaign(path)

    def __repr__(self) -> str:
        return f'Campaign({str(self.path)!r})'
