"""The command that fits a cluster expansion."""

import textwrap
from argparse import Namespace

import numpy as np
import pandas as pd

import ce_design as cd
from ce_design._support.atomic import staged
from ce_design._support.reports import LINE_WIDTH, format_facts
from ce_design.adapters.cluster_spaces import has_proposed_cutoffs
from ce_design.adapters.structures import Structures
from ce_design.cli.commands.values import value_options
from ce_design.cli.context import Context
from ce_design.cli.outputs import save_plot

# What icet adds to every model, beside the account of a compact one.
ICETS_METADATA = ('date_created', 'username', 'hostname', 'icet_version')
MOST_GROUND_STATES = 40


def run_fit(arguments: Namespace) -> None:
    """Fit, report, and write the model and the pictures that were asked for."""
    context = Context(arguments)
    fit = _fit(context)
    print(fit)
    if arguments.output:
        _write_model(fit, arguments)
    candidates: Structures = ()
    if fit.quantity.is_energy:
        candidates = context.campaign.candidates() if context.campaign else ()
        _print_ground_states(fit.ground_states(candidates))
    save_plot(arguments.plot, lambda: cd.plot_parity(fit, per=arguments.show_per))
    save_plot(arguments.hull, lambda: cd.plot_hull(fit, candidates, per=arguments.show_per))


def _print_ground_states(table: pd.DataFrame) -> None:
    shown = table[['id', 'formula', 'energy', 'deviation', 'probability', 'status']]
    shown = shown.round({'energy': 4, 'deviation': 4, 'probability': 2})
    print('\nGround states, in eV per site')
    print(shown.to_string(index=False, max_rows=MOST_GROUND_STATES, na_rep=''))
    print(textwrap.fill(table.attrs['verdict'], LINE_WIDTH))


def _write_model(fit: cd.Fit, arguments: Namespace) -> None:
    """Proposed cutoffs are far too wide for Monte Carlo, so their model is written compact."""
    is_compact = arguments.compact
    if is_compact is None:
        is_compact = has_proposed_cutoffs(fit.cluster_space) and np.isfinite(fit.sigma)
    model = fit.compact() if is_compact else fit.cluster_expansion
    with staged(arguments.output, arguments.force) as scratch:
        model.write(str(scratch))
    print(f'\nWrote {"a compact model to " if is_compact else ""}{arguments.output}.')
    if is_compact:
        facts = {name.replace('_', ' '): text for name, text in model.metadata.items() if name not in ICETS_METADATA}
        print(format_facts(list(facts.items())))


def _fit(context: Context) -> cd.Fit:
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
