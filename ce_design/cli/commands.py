"""What each command does, in terms of the Python API."""

import sqlite3
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms

import ce_design as cd
from ce_design._support.atomic import check_writable, staged
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.icet_files import holds_structures, is_icet_file
from ce_design.cli import options
from ce_design.domains.defaults import ORDERED_SIZE
from ce_design.io.campaign_file import is_campaign
from ce_design.io.export import output_format
from ce_design.io.sources import read_structures


class Context:
    """The cluster space, campaign and existing data that a command's FILE and options give."""

    def __init__(self, arguments: Namespace) -> None:
        self.arguments, source = arguments, arguments.source
        self.campaign, self.data, stored = None, [], None
        if source is not None and not source.exists():
            raise FileNotFoundError(f'{source} does not exist; check its name.')
        if source is not None and is_icet_file(source):
            stored, self.data = cd.read_cluster_space(source), [source] * holds_structures(source)
        elif source is not None and (is_campaign(source) or not (arguments.lattice or arguments.structure)):
            stored = cd.Campaign(source).cluster_space
        elif source is not None:
            self.data = [source]
        self.cluster_space = options.cluster_space(arguments, stored)
        if source is not None and is_campaign(source):
            self.campaign = cd.Campaign(source, self.cluster_space)
        self.settings = self.campaign.settings if self.campaign else {}

    @property
    def prior(self) -> dict[str, Any]:
        """The prior, if one was asked for, as a keyword."""
        priors = {'decay': cd.DecayPrior(), 'ridge': cd.RidgePrior(), 'none': None}
        return {'prior': priors[self.arguments.prior]} if self.arguments.prior else {}

    @property
    def filters(self) -> dict[str, Any]:
        """Ranges, charges and minimum distances."""
        return options.filters(self.arguments, self.settings)

    def candidates(self) -> Any:
        """The candidates of the options or of the campaign's last round, or none."""
        arguments = self.arguments
        if arguments.candidates:
            if arguments.range or arguments.charges or arguments.min_distance:
                raise ValueError(
                    '--range, --charges and --min-distance apply to enumeration; leave them out with --candidates.'
                )
            return read_structures(arguments.candidates)
        max_size = self.settings.get('max_size') if arguments.max_size is None else arguments.max_size
        if max_size is None:
            return ()
        return cd.enumerate_candidates(
            self.cluster_space, max_size, **self.filters, n_jobs=getattr(arguments, 'jobs', None)
        )

    def designer(self, candidates: Any) -> 'cd.TrainingSetDesigner':
        """A designer whose base is all the data that the command knows of."""
        keywords = self.prior | {
            'base_structures': read_structures([*self.data, *self.arguments.base]),
            'domain': self._domain(candidates),
            'n_jobs': getattr(self.arguments, 'jobs', None),
        }
        if self.campaign:
            return self.campaign.designer(candidates, **keywords)
        return cd.TrainingSetDesigner(self.cluster_space, candidates, **keywords)

    def _domain(self, candidates: Any) -> Any:
        space, name = self.cluster_space, self.arguments.domain
        region = {key: self.filters[key] for key in ('ranges', 'charges')}
        if name == 'ground-states':
            if not self.campaign or not len(candidates):
                raise ValueError(
                    '--domain ground-states needs a campaign with results; select a first batch without it.'
                )
            return cd.GroundStateDomain(self.campaign.fit(**self.prior), candidates)
        max_size = getattr(candidates, 'settings', {}).get('max_size', ORDERED_SIZE)
        builders: dict[str, Callable[[], Any]] = {
            'default': lambda: None,
            'uniform': lambda: cd.UniformCompositionDomain(space, **region),
            'ordered': lambda: cd.OrderedDomain(space, max_size, **region),
            'all': lambda: cd.AllStructuresDomain(space),
            'isotropic': lambda: cd.IsotropicDomain(space),
        }
        return builders[name]()


def run(arguments: Namespace) -> None:
    """Run the chosen command, after checking that it can write what it is asked to."""
    for name in ('output', 'plot', 'hull'):
        if path := getattr(arguments, name, None):
            if path.is_file() and not arguments.force:
                raise FileExistsError(f'{path} exists; choose another name, or overwrite it with --force.')
            if arguments.source and path.resolve() == arguments.source.resolve():
                raise ValueError(f'{path} is both read and written; leave out -o, or choose another name.')
            check_writable(path, arguments.force)
    commands = {
        'select': _select,
        'generate': _generate,
        'audit': _audit,
        'fit': _fit,
        'status': _status,
        'import': _import,
        'export': _export,
    }
    try:
        with cd.show_progress():
            commands[arguments.command](arguments)
    except sqlite3.DatabaseError as error:
        raise OSError(
            f'The database cannot be used ({error}); check that it is whole, writable and not in use.'
        ) from None


def _select(arguments: Namespace) -> None:
    context = _prepare_design(arguments)
    candidates = context.candidates()
    if not len(candidates):
        raise ValueError('There are no candidates; give --max-size or --candidates.')
    targets = {'target_tau': arguments.target_tau, 'target_mev': arguments.target_mev}
    _deliver(context, context.designer(candidates).select(arguments.n_structures, **targets, **_search(arguments)))


def _generate(arguments: Namespace) -> None:
    context = _prepare_design(arguments)
    cells = [*arguments.size, *read_structures(arguments.supercell)]
    parent = get_cluster_tables(context.cluster_space).lattice.cell
    cells = cells or [Atoms(cell=np.array(hnf) @ parent) for hnf in context.settings.get('supercells', ())]
    if not cells or arguments.n_structures is None:
        raise ValueError('Say what to generate: give -n, and --size or --supercell.')
    keywords = context.filters | _search(arguments) | {'reduce_cells': arguments.reduce_cells}
    _deliver(context, context.designer(()).generate(arguments.n_structures, cells, **keywords))


def _prepare_design(arguments: Namespace) -> Context:
    if arguments.output:
        output_format(arguments.output, arguments.format)
    return Context(arguments)


def _search(arguments: Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ('budget', 'effort', 'time_limit')} | {
        'random_seed': arguments.seed,
        'hedge': not arguments.no_hedge,
    }


def _deliver(context: Context, design: 'cd.Design') -> None:
    arguments = context.arguments
    print(design, end='\n\n')
    if not len(design):
        print('The target is met already, so there is nothing to calculate.')
        return
    if arguments.output:
        design.write(arguments.output, arguments.format, overwrite=arguments.force)
        print(f'Wrote {arguments.output}.')
    if context.campaign:
        context.campaign.add(design)
        print(f'Added {len(design)} structures to {arguments.source}.')
    elif not arguments.output:
        print('Nothing was written; keep a design with -o FILE.')


def _audit(arguments: Namespace) -> None:
    context = Context(arguments)
    if not (context.campaign or context.data or arguments.base):
        raise ValueError('There is nothing to audit; give a campaign, a StructureContainer file, or --data FILE.')
    designer = context.designer(context.candidates())
    print(designer.audit())
    _save_plot(arguments.plot, lambda: cd.plot_tau_vs_composition(designer))


def _values(arguments: Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ('key', 'per', 'table', 'match', 'pattern')}


def _fit(arguments: Namespace) -> None:
    context = Context(arguments)
    if data := arguments.data or context.data:
        results = cd.read_results(data, **_values(arguments))
        fit = cd.fit_cluster_expansion(context.cluster_space, results, **context.prior)
    elif not context.campaign:
        raise ValueError('There is nothing to fit; give a campaign, a StructureContainer file, or --data FILE.')
    elif any(_values(arguments).values()):
        raise ValueError(f'{arguments.source} is fitted to its recorded values; add others with ce-design import.')
    else:
        fit = context.campaign.fit(**context.prior)
    print(fit)
    if arguments.output:
        with staged(arguments.output, arguments.force) as scratch:
            fit.cluster_expansion.write(str(scratch))
        print(f'\nWrote {arguments.output}.')
    _save_plot(arguments.plot, lambda: cd.plot_parity(fit))
    _save_plot(arguments.hull, lambda: cd.plot_hull(fit, context.campaign.candidates() if context.campaign else ()))


def _status(arguments: Namespace) -> None:
    if arguments.source is None:
        raise ValueError('Name the file to report on, as in ce-design status batch.db.')
    if is_icet_file(arguments.source):
        print(
            (cd.read_structure_container if holds_structures(arguments.source) else cd.read_cluster_space)(
                arguments.source
            )
        )
        return
    campaign = cd.Campaign(arguments.source)
    if arguments.give_up is not None:
        campaign.mark_failed(arguments.give_up or None)
    status = campaign.status()
    print(status.to_dataframe().to_string(index=False, na_rep='') if arguments.all else status)


def _import(arguments: Namespace) -> None:
    results = cd.read_results(arguments.data, **_values(arguments))
    if arguments.source.exists():
        campaign = cd.Campaign(arguments.source)
        if arguments.cluster_space or arguments.cutoffs or arguments.lattice or arguments.structure:
            cd.Campaign(arguments.source, _space_to_import(arguments))
    else:
        campaign = cd.Campaign.create(arguments.source, _space_to_import(arguments))
    report = campaign.add_results(results, overwrite=arguments.overwrite)
    print(report)
    if report.rejected and not (report.recorded or report.unchanged):
        raise ValueError(f'No result could be used; the first: {next(iter(report.rejected.values()))}.')


def _space_to_import(arguments: Namespace) -> Any:
    files = (
        [arguments.cluster_space]
        if arguments.cluster_space
        else [path for path in arguments.data if is_icet_file(path)]
    )
    return options.cluster_space(arguments, cd.read_cluster_space(files[0]) if files else None)


def _export(arguments: Namespace) -> None:
    written = cd.Campaign(arguments.source).export(arguments.folder, arguments.format)
    print(f'Wrote {len(written)} new folder(s) in {arguments.folder}.')


def _save_plot(path: Path | None, draw: Callable[[], Any]) -> None:
    if path is not None:
        with staged(path, overwrite=True) as scratch:
            draw().figure.savefig(scratch, dpi=150, format=path.suffix[1:] or 'png')
        print(f'Wrote {path}.')
