"""Pictures of τ, of domains and of searches."""

from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from numpy.typing import ArrayLike

from ce_design._support.arrays import Array
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.structures import Structures
from ce_design.compositions.arguments import nest_by_group
from ce_design.compositions.region import BySpecies
from ce_design.design.design import Design
from ce_design.design.designer import TrainingSetDesigner
from ce_design.domains.base import DomainMatrix
from ce_design.plotting.axes import finish, get_axes, plain_log_ticks

TRIANGLE = np.array([[0, 0], [1, 0], [0.5, np.sqrt(0.75)]])
TRIANGLE_STEPS = 30
LINE_FRACTIONS = np.linspace(0, 1, 101)
# A history that spans more than this factor gets a logarithmic axis.
WIDE_RANGE = 5


def plot_tau_vs_composition(
    designer: TrainingSetDesigner,
    structures: Structures = (),
    *,
    sublattice: str = 'A',
    concentrations: BySpecies | None = None,
    weights: ArrayLike | None = None,
    ax: Axes | None = None,
    **style: Any,
) -> Axes:
    """Plot τ of random alloys against the composition of one sublattice, as in the paper's Figs. 1 and 3.

    Two species give a line and three a triangle. More give one line per species, with the others in equal parts.

    Parameters
    ----------
    designer
        Gives the prior and the base structures.
    structures
        Training structures on top of the base ones.
    sublattice
        The letter of the sublattice whose composition varies.
    concentrations
        Site fractions of the other sublattices; by default equal ones.
    weights
        The weight of each of the ``structures`` in the fit.
    ax
        The axes to draw on; by default those of a new figure.
    **style
        Options for matplotlib's ``plot`` or ``tripcolor``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    lattice = get_cluster_tables(designer.cluster_space).lattice
    species = {group.name: sorted(group.symbols) for group in lattice.active_sublattices}
    if sublattice not in species:
        raise ValueError(f'sublattice is {sublattice!r}; give one of the active ones: {", ".join(species)}.')
    others: dict[str, Any] = {name: dict.fromkeys(symbols, 1 / len(symbols)) for name, symbols in species.items()}
    others |= nest_by_group(lattice, concentrations, 'concentrations')

    symbols = species[sublattice]
    fractions = _triangle_fractions() if len(symbols) == 3 else _line_fractions(len(symbols))
    compositions = [others | {sublattice: dict(zip(symbols, row))} for row in fractions]
    taus = designer.tau_vs_composition(structures, compositions, weights)['tau'].to_numpy()
    if not np.isfinite(taus).any():
        raise ValueError('τ is infinite at every composition; add structures, or use a prior.')

    where = f' on sublattice {sublattice}' if len(species) > 1 else ''
    ax = get_axes(ax)
    if len(symbols) == 3:
        x, y = (fractions @ TRIANGLE).T
        colours = ax.tripcolor(x, y, np.ma.masked_invalid(taus), shading='gouraud', **{'norm': LogNorm()} | style)
        plain_log_ticks(ax.figure.colorbar(colours, ax=ax, label=f'τ{where}').ax.yaxis)
        return _frame_triangle(ax, symbols)
    if len(symbols) == 2:
        ax.plot(LINE_FRACTIONS, taus, **style)
    else:
        for symbol, line in zip(symbols, taus.reshape(len(symbols), -1)):
            label = f'{style.get("label", "")} {symbol}'.strip()
            ax.plot(LINE_FRACTIONS, line, **style | {'label': label})
    varied = symbols[1] if len(symbols) == 2 else 'one species'
    ax.set(xlabel=f'Fraction of {varied}{where}', ylabel='τ', xlim=(0, 1))
    return finish(ax, log_y=True)


def plot_domain_matrix(domain: DomainMatrix, *, ax: Axes | None = None) -> Axes:
    """Plot the domain matrix, as in the paper's Fig. 2, with lines between the cluster orders.

    Parameters
    ----------
    domain
        The domain to show.
    ax
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    ax = get_axes(ax)
    largest = np.abs(domain.matrix).max()
    image = ax.imshow(domain.matrix, cmap='RdBu_r', vmin=-largest, vmax=largest)
    ax.figure.colorbar(image, ax=ax, label='D', shrink=0.8)
    for edge in np.flatnonzero(np.diff(domain.tables.orders)) + 0.5:
        ax.axhline(edge, color='0.7', linewidth=0.5)
        ax.axvline(edge, color='0.7', linewidth=0.5)
    ax.locator_params(integer=True)
    ax.set(xlabel='Parameter', ylabel='Parameter', title=type(domain).__name__)
    return ax


def plot_learning_curve(curve: pd.DataFrame, *, x: str = 'n_structures', ax: Axes | None = None, **style: Any) -> Axes:
    """Plot τ and its lower bound against the size or the cost of a design.

    Parameters
    ----------
    curve
        What :meth:`TrainingSetDesigner.learning_curve` returns.
    x
        ``'n_structures'`` or ``'cost'``.
    ax
        The axes to draw on; by default those of a new figure.
    **style
        Options for matplotlib's ``plot``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    labels = {'n_structures': 'Number of structures', 'cost': 'Cost'}
    if x not in labels:
        raise ValueError(f"x is {x!r}; give 'n_structures' or 'cost'.")
    ax = get_axes(ax)
    curve = curve[np.isfinite(curve['tau'])].sort_values(x)
    (line,) = ax.plot(curve[x], curve['tau'], **{'marker': 'o', 'label': 'Design'} | style)
    # A label of the user's own means that several curves share the axes, and one entry each is enough.
    bound_label = None if 'label' in style else 'Lower bound'
    ax.plot(curve[x], curve['lower_bound'], ':', color=line.get_color(), label=bound_label)
    ax.set(xlabel=labels[x], ylabel='τ', xscale='log')
    if x == 'n_structures':
        plain_log_ticks(ax.xaxis)
    return finish(ax, log_y=True)


def plot_history(design: Design, *, ax: Axes | None = None, **style: Any) -> Axes:
    """Plot τ along the search that found a design.

    Parameters
    ----------
    design
        The design to show.
    ax
        The axes to draw on; by default those of a new figure.
    **style
        Options for matplotlib's ``plot``.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    ax = get_axes(ax)
    ax.plot(np.linspace(0, 100, len(design.history)), design.history, **{'label': 'Searched objective'} | style)
    ax.plot(100, design.tau, 'ko', label='Design')
    if design.lower_bound is not None:
        ax.axhline(design.lower_bound, color='0.4', linestyle=':', label='Lower bound')
    ax.set(xlabel='Progress (%)', ylabel='τ')
    finite = design.history[np.isfinite(design.history)]
    return finish(ax, log_y=finite.max() > WIDE_RANGE * finite.min())


def _triangle_fractions() -> Array:
    """An even grid over the compositions of three species."""
    choices = combinations_with_replacement(range(3), TRIANGLE_STEPS)
    return np.array([np.bincount(choice, minlength=3) for choice in choices]) / TRIANGLE_STEPS


def _line_fractions(n_species: int) -> Array:
    """For each species, the line from none of it to all of it. Of two species, the second is enough."""
    lines = []
    for varied in [1] if n_species == 2 else range(n_species):
        line = np.outer(1 - LINE_FRACTIONS, np.ones(n_species)) / (n_species - 1)
        line[:, varied] = LINE_FRACTIONS
        lines.append(line)
    return np.vstack(lines)


def _frame_triangle(ax: Axes, symbols: list[str]) -> Axes:
    ax.plot(*TRIANGLE[[0, 1, 2, 0]].T, color='k', linewidth=0.8)
    for corner, symbol in zip(TRIANGLE, symbols):
        outside = corner + 0.1 * (corner - TRIANGLE.mean(axis=0))
        ax.text(*outside, symbol, ha='center', va='center')
    ax.set(aspect='equal', xlim=(-0.1, 1.1), ylim=(-0.08, 0.97))
    ax.set_axis_off()
    return ax
