"""The commands that change a campaign or report on it."""

from argparse import Namespace
from dataclasses import fields
from pathlib import Path
from typing import Any

import ce_design as cd
from ce_design._support.atomic import staged
from ce_design._support.reports import format_number
from ce_design.adapters.icet_files import holds_structures, is_icet_file
from ce_design.campaign.edits import END_MEMBERS
from ce_design.campaign.progress.stored import is_quick, tabulate_stored
from ce_design.campaign.rounds import Rounds
from ce_design.cli.commands.values import value_options
from ce_design.cli.outputs import save_plot
from ce_design.cli.parent import parse_cluster_space
from ce_design.io.campaign_file import check_new_name, is_campaign


def run_status(arguments: Namespace) -> None:
    """Report on a campaign, or on one of icet's files."""
    source = arguments.source
    if source is None:
        raise ValueError('Name the file to report on, as in ce-design status batch.db.')
    if is_icet_file(source):
        print(cd.read_structure_container(source) if holds_structures(source) else cd.read_cluster_space(source))
        return
    campaign = cd.Campaign(source)
    if arguments.give_up is not None:
        campaign.mark_failed(arguments.give_up or None)
    if arguments.key or arguments.per:
        print(campaign.to_dataframe(arguments.key, per=arguments.per or 'site').to_string(index=False, na_rep=''))
    elif arguments.all:
        print(campaign.status().to_dataframe().to_string(index=False, na_rep=''))
    else:
        print(campaign.status())
    _show_progress(campaign, arguments)


def _show_progress(campaign: cd.Campaign, arguments: Namespace) -> None:
    """Below the summary, and wherever it is asked for, say whether to stop."""
    if not (arguments.progress or arguments.plot or arguments.n_structures is not None):
        is_summary = not (arguments.key or arguments.per or arguments.all)
        if arguments.progress is False or not is_summary or not campaign.status().ids('done'):
            return
        rounds = Rounds.read(campaign.path)
        if not is_quick(campaign.cluster_space, rounds):
            stored = tabulate_stored(rounds)
            if len(stored):
                print(f'\n{stored.to_string(float_format=format_number)}')
            print('\nFits of so large a campaign take long; ask for them, and for a forecast, with --progress.')
            return
    progress = campaign.progress(arguments.n_structures)
    print(f'\n{progress}')
    save_plot(arguments.plot, lambda: cd.plot_progress(progress))


def run_import(arguments: Namespace) -> None:
    """Record results. A new campaign appears only if some of them could be used."""
    if arguments.source.exists():
        names_space = arguments.cluster_space or arguments.cutoffs or arguments.lattice or arguments.structure
        _record(cd.Campaign(arguments.source, _space_to_import(arguments) if names_space else None), arguments)
        return
    check_new_name(arguments.source)
    with staged(arguments.source, overwrite=False) as scratch:
        _record(cd.Campaign.create(scratch, _space_to_import(arguments)), arguments)


def run_update(arguments: Namespace) -> None:
    """Exclude, include or accept results, rename a property, or set the references."""
    changes = (arguments.exclude, arguments.include, arguments.accept, arguments.rename, arguments.references)
    if all(change is None for change in changes):
        raise ValueError('Say what to change, with --exclude, --include, --accept, --rename or --references.')
    if arguments.name and not arguments.references:
        raise ValueError('--name names what --references make of the totals; give both, or use --rename.')
    references = parse_references(arguments.references)
    campaign = cd.Campaign(arguments.source)
    if arguments.rename:
        campaign.rename(*arguments.rename)
    if arguments.references:
        campaign.set_references(references, name=arguments.name)
    if arguments.accept is not None:
        campaign.accept(arguments.accept or None)
    if arguments.include is not None:
        campaign.include(arguments.include or None)
    if arguments.exclude:
        campaign.exclude(arguments.exclude)
    print(campaign.status())


def run_convert(arguments: Namespace) -> None:
    """Copy a campaign to a new file in the present format."""
    print(cd.Campaign(arguments.source).convert(arguments.target).status())
    print(f'\nWrote {arguments.target}.')


def parse_references(texts: list[str] | None) -> Any:
    """Energies by formula, ``'end-members'`` or ``None``, from the words of --references."""
    if texts in (None, ['none']):
        return None
    return END_MEMBERS if texts == [END_MEMBERS] else _parse_assignments(texts or [], '--references', 'Ag=-2.83')


def _parse_limits(texts: list[str] | None) -> cd.MappingLimits | None:
    if texts is None:
        return None
    limits = _parse_assignments(texts, '--limits', 'strain=0.2')
    names = [field.name for field in fields(cd.MappingLimits)]
    for name in limits:
        if name not in names:
            raise ValueError(f'--limits names {name!r}; give any of {", ".join(names)}.')
    return cd.MappingLimits(**limits)


def _parse_assignments(texts: list[str], option: str, example: str) -> dict[str, float]:
    numbers = {}
    for text in texts:
        name, _, number = text.partition('=')
        if name in numbers:
            raise ValueError(f'{option} gives {name} twice; give it once.')
        try:
            numbers[name] = float(number)
        except ValueError:
            raise ValueError(f'{option} is {text!r}; write it as {example}.') from None
    return numbers


def _record(campaign: cd.Campaign, arguments: Namespace) -> None:
    """Add the results, and print the report. It is an error if there was no value to keep."""
    report = campaign.add_results(
        arguments.data,
        overwrite=arguments.overwrite,
        accept=arguments.accept,
        limits=_parse_limits(arguments.limits),
        **value_options(arguments),
    )
    print(report)
    if report.recorded or report.unchanged:
        return
    for causes in (report.held, report.rejected, report.failed, report.waiting):
        for name, cause in causes.items():
            raise ValueError(f'No result could be used; the first, {name}: {cause}.')
    sources = ', '.join(map(str, arguments.data))
    raise ValueError(
        f'There is no result in {sources} for any of {len(report.missing)} structure(s); wait for the '
        'calculations, or name their output file with `pattern`.'
    )


def _space_to_import(arguments: Namespace) -> Any:
    """The cluster space of the options, or of the first file that holds one."""
    paths: list[Path] = [arguments.cluster_space] if arguments.cluster_space else arguments.data
    for path in paths:
        if arguments.cluster_space or is_icet_file(path):
            return parse_cluster_space(arguments, cd.read_cluster_space(path))
        if is_campaign(path) and not (arguments.lattice or arguments.structure):
            return parse_cluster_space(arguments, cd.Campaign(path).cluster_space)
    return parse_cluster_space(arguments, None)
