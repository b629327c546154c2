"""fit."""

from argparse import Namespace

import ce_design as cd
from ce_design._support.atomic import staged
from ce_design.cli.commands.values import value_options
from ce_design.cli.context import Context
from ce_design.cli.outputs import save_plot


def run_fit(arguments: Namespace) -> None:
    context = Context(arguments)
    if data := arguments.data or context.data:
        results = cd.read_results(data, **value_options(arguments))
        fit = cd.fit_cluster_expansion(context.cluster_space, results, **context.prior)
    elif not context.campaign:
        raise ValueError('There is nothing to fit; give a campaign, a StructureContainer file, or --data FILE.')
    elif any(value_options(arguments).values()):
        raise ValueError(f'{arguments.source} is fitted to its recorded values; add others with ce-design import.')
    else:
        fit = context.campaign.fit(**context.prior)
    print(fit)
    if arguments.output:
        with staged(arguments.output, arguments.force) as scratch:
            fit.cluster_expansion.write(str(scratch))
        print(f'\nWrote {arguments.output}.')
    save_plot(arguments.plot, lambda: cd.plot_parity(fit))
    save_plot(arguments.hull, lambda: cd.plot_hull(fit, context.campaign.candidates() if context.campaign else ()))
