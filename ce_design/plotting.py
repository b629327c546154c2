"""Pictures of designs, domains and fits. Each function draws on ``ax``, or on a new figure, and returns the axes."""

from itertools import combinations_with_replacement
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import LogNorm
from matplotlib.ticker import LogLocator, MaxNLocator, NullFormatter, StrMethodFormatter
from numpy.typing import ArrayLike

from ce_design._support.arrays import Array
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.structures import Structures
from ce_design.compositions.region import BySpecies, nest
from ce_design.design.design import Design
from ce_design.design.designer import TrainingSetDesigner
from ce_design.domains.base import DomainMatrix
from ce_design.fitting.fit import Fit

TRIANGLE = np.array([[0, 0], [1, 0], [0.5, np.sqrt(0.75)]])
MOST_PREDICTIONS = 20_000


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
    """τ of random alloys against the composition of one sublattice, as in the paper's Figs. 1 and 3.

    Two species give a line and three a triangle. More give one line per species, with the others in equal
    parts. The other sublattices stay at ``concentrations``, by default equal fractions. ``style`` goes to
    matplotlib's ``plot`` or ``tripcolor``.
    """
    lattice = get_cluster_tables(designer.cluster_space).lattice
    species = {group.name: sorted(group.symbols) for group in lattice.active_sublattices}
    if sublattice not in species:
        raise ValueError(f'sublattice is {sublattice!r}; give one of the active ones: {", ".join(species)}.')
    others = {name: dict.fromkeys(symbols, 1 / len(symbols)) for name, symbols in species.items()}
    others |= nest(lattice, concentrations, 'concentrations')
    symbols, ax = species[sublattice], _axes(ax)
    if len(symbols) == 3:
        fractions = np.array([np.bincount(c, minlength=3) for c in combinations_with_replacement(range(3), 30)]) / 30
    else:
        steps = np.linspace(0, 1, 101)[:, None]
        varied = np.eye(len(symbols))[-1:] if len(symbols) == 2 else np.eye(len(symbols))
        fractions = np.vstack([steps * own + (1 - steps) * (1 - own) / (len(symbols) - 1) for own in varied])
    compositions = [others | {sublattice: dict(zip(symbols, row))} for row in fractions]
    taus = designer.tau_vs_composition(structures, compositions, weights)['tau'].to_numpy()
    if not np.isfinite(taus).any():
        raise ValueError('τ is infinite at every composition; add structures, or use a prior.')
    where = f' on sublattice {sublattice}' if len(species) > 1 else ''

    if len(symbols) == 3:
        colours = ax.tripcolor(
            *(fractions @ TRIANGLE).T, np.ma.masked_invalid(taus), shading='gouraud', **{'norm': LogNorm()} | style
        )
        _plain_log_ticks(ax.figure.colorbar(colours, ax=ax, label=f'τ{where}').ax.yaxis)
        return _frame_triangle(ax, symbols)
    if len(symbols) == 2:
        ax.plot(steps, taus, **style)
    else:
        for symbol, line in zip(symbols, taus.reshape(len(symbols), -1)):
            ax.plot(steps, line, **style | {'label': f'{style.get("label", "")} {symbol}'.strip()})
    ax.set(xlabel=f'Fraction of {symbols[1] if len(symbols) == 2 else "one species"}{where}', ylabel='τ', xlim=(0, 1))
    return _finish(ax, log_y=True)


def plot_domain_matrix(domain: DomainMatrix, *, ax: Axes | None = None) -> Axes:
    """The domain matrix, as in the paper's Fig. 2, with lines between the cluster orders."""
    ax, reach = _axes(ax), np.abs(domain.matrix).max()
    ax.figure.colorbar(ax.imshow(domain.matrix, cmap='RdBu_r', vmin=-reach, vmax=reach), ax=ax, label='D', shrink=0.8)
    for edge in np.flatnonzero(np.diff(domain.tables.orders)) + 0.5:
        ax.axhline(edge, color='0.7', linewidth=0.5)
        ax.axvline(edge, color='0.7', linewidth=0.5)
    ax.locator_params(integer=True)
    ax.set(xlabel='Parameter', ylabel='Parameter', title=type(domain).__name__)
    return ax


def plot_learning_curve(curve: pd.DataFrame, *, x: str = 'n_structures', ax: Axes | None = None, **style: Any) -> Axes:
    """τ and its lower bound against ``'n_structures'`` or ``'cost'``, from ``designer.learning_curve()``."""
    labels = {'n_structures': 'Number of structures', 'cost': 'Cost'}
    if x not in labels:
        raise ValueError(f"x is {x!r}; give 'n_structures' or 'cost'.")
    ax, curve = _axes(ax), curve[np.isfinite(curve['tau'])].sort_values(x)
    (line,) = ax.plot(curve[x], curve['tau'], **{'marker': 'o', 'label': 'Design'} | style)
    ax.plot(
        curve[x], curve['lower_bound'], ':', color=line.get_color(), label=None if 'label' in style else 'Lower bound'
    )
    ax.set(xlabel=labels[x], ylabel='τ', xscale='log')
    if x == 'n_structures':
        _plain_log_ticks(ax.xaxis)
    return _finish(ax, log_y=True)


def plot_history(design: Design, *, ax: Axes | None = None, **style: Any) -> Axes:
    """τ along the search that found a design."""
    ax = _axes(ax)
    ax.plot(np.linspace(0, 100, len(design.history)), design.history, **{'label': 'Searched objective'} | style)
    ax.plot(100, design.tau, 'ko', label='Design')
    if design.lower_bound is not None:
        ax.axhline(design.lower_bound, color='0.4', linestyle=':', label='Lower bound')
    ax.set(xlabel='Progress (%)', ylabel='τ')
    return _finish(ax, log_y=np.ptp(np.log10(design.history[np.isfinite(design.history)])) > 0.7)


def plot_parity(
    fit: Fit, structures: Structures | None = None, values: ArrayLike | None = None, *, ax: Axes | None = None
) -> Axes:
    """Predicted against calculated values per site, with error bars: leave-one-out, or for other structures."""
    ax = _axes(ax)
    if structures is None:
        calculated, predicted, deviations = fit.values, fit.values - fit.loo_residuals, fit.loo_deviations
    elif values is None:
        raise ValueError('values is missing; give the calculated value per site of each structure.')
    else:
        calculated, (predicted, deviations) = np.asarray(values, dtype=float), fit.predict(structures)
    label = 'Leave-one-out' if structures is None else 'Prediction'
    ax.errorbar(calculated, predicted, _finite(deviations), fmt='o', markersize=3, elinewidth=0.6, label=label)
    if structures is None and len(fit.outliers):
        ax.plot(calculated[fit.outliers], predicted[fit.outliers], 'o', color='C3', fillstyle='none', label='Outlier')
    ax.axline((calculated[0], calculated[0]), slope=1, color='0.5', linewidth=0.8)
    ax.xaxis.set_major_locator(MaxNLocator(5))
    ax.set(xlabel='Calculated (eV per site)', ylabel='Predicted (eV per site)')
    return _finish(ax)


def plot_hull(fit: Fit, candidates: Structures = (), *, species: str | None = None, ax: Axes | None = None) -> Axes:
    """Calculated values, and predictions with error bars, against the fraction of one species.

    With one free fraction this shows mixing energies and their hull. With more, it shows the height above
    the hull, where the ground states lie at zero. Only the 20,000 predictions nearest the hull are drawn.
    """
    table, ax = fit.hull(candidates), _axes(ax)
    fractions = table.drop(columns=['calculated', 'value', 'deviation', 'height'])
    species = species or max(fractions, key=lambda symbol: (fractions[symbol].nunique() > 1, symbol != 'X', symbol))
    if species not in fractions:
        raise ValueError(f'species is {species!r}; give one of {", ".join(fractions)}.')
    hull = table[table['height'] == 0].sort_values(species)
    is_line = np.linalg.matrix_rank(fractions - fractions.iloc[0], 1e-9) == 1 and hull[species].nunique() > 1
    x = table[species]
    y = 1000 * (
        table['value'] - np.interp(x, *hull.iloc[[0, -1]][[species, 'value']].T.to_numpy())
        if is_line
        else table['height']
    )
    known = table['calculated']
    if len(shown := table['height'][~known].nsmallest(MOST_PREDICTIONS).index):
        bars = 1000 * _finite(table['deviation'][shown].to_numpy())
        ax.errorbar(x[shown], y[shown], bars, fmt='.', color='C0', alpha=0.4, elinewidth=0.5, label='Predicted')
    ax.plot(x[known], y[known], 's', color='C1', markersize=3.5, label='Calculated', zorder=3)
    ax.plot(x[hull.index], y[hull.index], 'o-' if is_line else 'o', color='k', fillstyle='none', label='Hull', zorder=4)
    ax.set(xlabel=f'Fraction of {species}', ylabel=f'{"Mixing energy" if is_line else "Above the hull"} (meV per site)')
    return _finish(ax)


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout='constrained')[1] if ax is None else ax


def _finite(values: Array) -> Array:
    return np.where(np.isfinite(values), values, np.nan)


def _finish(ax: Axes, log_y: bool = False) -> Axes:
    if log_y:
        ax.set_yscale('log')
        _plain_log_ticks(ax.yaxis)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize='small')
    return ax


def _plain_log_ticks(axis: Any) -> None:
    decades = np.ptp(np.log10(axis.get_view_interval()))
    axis.set_major_locator(LogLocator(subs=(1,) if decades > 3 else (1, 2, 5) if decades > 0.8 else np.arange(1, 10)))
    axis.set_major_formatter(StrMethodFormatter('{x:g}'))
    axis.set_minor_formatter(NullFormatter())


def _frame_triangle(ax: Axes, symbols: list[str]) -> Axes:
    ax.plot(*TRIANGLE[[0, 1, 2, 0]].T, color='k', linewidth=0.8)
    for corner, symbol in zip(TRIANGLE, symbols):
        ax.text(*(corner + 0.1 * (corner - TRIANGLE.mean(axis=0))), symbol, ha='center', va='center')
    ax.set(aspect='equal', xlim=(-0.1, 1.1), ylim=(-0.08, 0.97))
    ax.set_axis_off()
    return ax
