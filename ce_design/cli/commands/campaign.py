"""The commands that change a campaign or report on it."""

from argparse import Namespace
from typing import Any

import ce_design as cd
from ce_design.adapters.icet_files import holds_structures, is_icet_file
from ce_design.cli.messages import with_flags
from ce_design.cli.parent import parse_cluster_space


def value_options(arguments: Namespace) -> dict[str, Any]:
    return {name: getattr(arguments, name) for name in ('key', 'per', 'table', 'match', 'pattern')}


def run_status(arguments: Namespace) -> None:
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


def run_import(arguments: Namespace) -> None:
    results = cd.read_results(arguments.data, **value_options(arguments))
    if arguments.source.exists():
        campaign = cd.Campaign(arguments.source)
        if arguments.cluster_space or arguments.cutoffs or arguments.lattice or arguments.structure:
            cd.Campaign(arguments.source, _space_to_import(arguments))
    else:
        campaign = cd.Campaign.create(arguments.source, _space_to_import(arguments))
    report = campaign.add_results(results, overwrite=arguments.overwrite)
    print(with_flags(report))
    if report.rejected and not (report.recorded or report.unchanged):
        raise ValueError(f'No result could be used; the first: {next(iter(report.rejected.values()))}.')


def _space_to_import(arguments: Namespace) -> Any:
    files = (
        [arguments.cluster_space]
        if arguments.cluster_space
        else [path for path in arguments.data if is_icet_file(path)]
    )
    return parse_cluster_space(arguments, cd.read_cluster_space(files[0]) if files else None)
