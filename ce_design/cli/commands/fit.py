"""The command that fits a cluster expansion."""

from argparse import Namespace

import ce_design as cd
from ce_design._support.atomic import staged
from ce_design.cli.commands.values import value_options
from ce_design.cli.context import Context
from ce_design.cli.outputs import save_plot


def run_fit(arguments: Namespace) -> None:
    """Fit, report, and write the model and the pictures that were asked for."""
    context = Context(arguments)
    fit = _fit(context)
    print(fit)
    if arguments.output:
        with staged(arguments.output, arguments.force) as scratch:
            fit.cluster_expansion.write(str(scratch))
        print(f'\nWrote {arguments.output}.')
    save_plot(arguments.plot, lambda: cd.plot_parity(fit))
    save_plot(arguments.hull, lambda: cd.plot_hull(fit, context.campaign.candidates() if context.campaign else ()))


def _fit(context: Context) -> 'cd.Fit':
    arguments = context.arguments
    options = value_options(arguments)
    data = arguments.data or context.data
    if data:
        return cd.fit_cluster_expansion(context.cluster_space, cd.read_results(data, **options), **context.prior)
    if not context.campaign:
        raise ValueError('There is nothing to fit; give a campaign, a StructureContainer file, or --data FILE.')
    if set(options) - {'key'}:
        raise ValueError(f'{arguments.source} is fitted to its recorded values; add others with ce-design import.')
    return context.campaign.fit(options.get('key'), **context.prior)
