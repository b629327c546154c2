"""The commands that design or judge a training set."""

from argparse import Namespace
from typing import Any

import ce_design as cd
from ce_design.cli.context import Context
from ce_design.cli.outputs import save_plot
from ce_design.io.export import output_format
from ce_design.io.sources import read_structures


def run_select(arguments: Namespace) -> None:
    """Pick from candidates."""
    context = _prepare_design(arguments)
    candidates = context.candidates()
    if not len(candidates):
        raise ValueError('There are no candidates; give --max-size or --candidates.')
    design = context.designer(candidates).select(arguments.n_structures, **_search(arguments))
    _deliver(context, design)


def run_generate(arguments: Namespace) -> None:
    """Design the occupations of the given cells, or of those of a campaign's earlier rounds."""
    context = _prepare_design(arguments)
    cells = [*arguments.size, *read_structures(arguments.supercell)]
    if not cells and not context.settings['supercells']:
        raise ValueError('Say which cells to fill: give --size or --supercell.')
    design = context.designer(()).generate(
        arguments.n_structures,
        cells or None,
        reduce_cells=arguments.reduce_cells,
        **context.filters,
        **_search(arguments),
    )
    _deliver(context, design)


def _prepare_design(arguments: Namespace) -> Context:
    if arguments.output:
        # A format that cannot be written is refused before the search, not after it.
        output_format(arguments.output, arguments.format)
    context = Context(arguments)
    print(cd.summarize_parent(context.cluster_space), end='\n\n')
    return context


def _search(arguments: Namespace) -> dict[str, Any]:
    """The keywords that select and generate share."""
    same_names = ('budget', 'target_tau', 'target_mev', 'effort', 'time_limit')
    keywords = {name: getattr(arguments, name) for name in same_names}
    return keywords | {'random_seed': arguments.seed, 'hedge': not arguments.no_hedge}


def _deliver(context: Context, design: cd.Design) -> None:
    """Keep the design where the options say, and print it."""
    arguments = context.arguments
    notes = []
    if not len(design):
        notes.append('The target is met already, so there is nothing to calculate.')
    if len(design) and arguments.output:
        design.write(arguments.output, arguments.format, overwrite=arguments.force)
        notes.append(f'Wrote {arguments.output}.')
    if len(design) and context.campaign:
        context.campaign.add(design)
        notes.append(f'Added {len(design)} structures to {arguments.source}.')
    print(design, end='\n\n')
    print('\n'.join(notes) or 'Nothing was written; keep a design with -o FILE.')


def run_audit(arguments: Namespace) -> None:
    """Judge all the structures that the command knows of."""
    context = Context(arguments)
    if not (context.campaign or context.data or arguments.base):
        raise ValueError('There is nothing to audit; give a campaign, a StructureContainer file, or --data FILE.')
    designer = context.designer(context.candidates())
    print(cd.summarize_parent(context.cluster_space), designer.audit(), sep='\n\n')
    save_plot(arguments.plot, lambda: cd.plot_tau_vs_composition(designer))
