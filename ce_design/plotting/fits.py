"""Pictures of fitted models."""

import numpy as np
import pandas as pd
from icet import ClusterExpansion
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike

from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.structures import Structures, put_on_lattice
from ce_design.compositions.hull import LEAST_SPREAD
from ce_design.fitting.fitted import Fit
from ce_design.fitting.phases.hull import tabulate_hull
from ce_design.fitting.references import renormalise
from ce_design.fitting.units import Quantity
from ce_design.plotting.axes import finish, get_axes, hide_infinite

# More error bars than this take minutes to draw, and hide each other.
MOST_PREDICTIONS = 20_000


def plot_parity(
    fit: Fit,
    structures: Structures | None = None,
    values: ArrayLike | None = None,
    *,
    per: str = 'site',
    ax: Axes | None = None,
) -> Axes:
    """Plot predicted against calculated values, with error bars.

    Parameters
    ----------
    fit
        The fit to judge.
    structures
        Structures to predict. By default each training structure is predicted by a fit without it.
    values
        The calculated value of each of the ``structures``, per site and in the unit of the fit.
    per
        Show the values per ``'site'``, ``'atom'`` or ``'formula'`` unit.
    ax
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    if structures is None:
        label = 'Leave-one-out'
        pool = fit.structures
        calculated = fit.values
        predicted = fit.values - fit.loo_residuals
        deviations = fit.loo_deviations
    elif values is None:
        raise ValueError('values is missing; give the calculated value per site of each structure.')
    else:
        label = 'Prediction'
        calculated = np.asarray(values, dtype=float)
        pool = put_on_lattice(get_cluster_tables(fit.cluster_space), structures).pool
        predicted, deviations = fit.predict(pool)
    if fit.quantity.per != 'intensive':
        calculated, predicted, deviations = (renormalise(own, pool, per) for own in (calculated, predicted, deviations))

    ax = get_axes(ax)
    ax.errorbar(calculated, predicted, hide_infinite(deviations), fmt='o', markersize=3, elinewidth=0.6, label=label)
    if structures is None and len(fit.outliers):
        ax.plot(calculated[fit.outliers], predicted[fit.outliers], 'o', color='C3', fillstyle='none', label='Outlier')
    ax.axline((calculated[0], calculated[0]), slope=1, color='0.5', linewidth=0.8)
    ax.xaxis.set_major_locator(MaxNLocator(5))
    name = fit.quantity.name.replace('_', ' ')
    ax.set(
        xlabel=f'Calculated {name}{_unit_label(fit.quantity, per)}',
        ylabel=f'Predicted {name}{_unit_label(fit.quantity, per)}',
    )
    return finish(ax)


def plot_hull(
    fit: Fit | ClusterExpansion,
    candidates: Structures = (),
    *,
    species: str | None = None,
    per: str = 'site',
    ax: Axes | None = None,
) -> Axes:
    """Plot calculated energies, and predictions with error bars, against the fraction of one species.

    With one free fraction this shows mixing energies and their hull. With more, it shows the height above
    the hull, where the ground states lie at zero. Only the 20,000 predictions nearest the hull are drawn.

    Parameters
    ----------
    fit
        A fit of energies, or any icet ``ClusterExpansion``.
    candidates
        The structures to predict.
    species
        The species whose share of the active sites runs along the horizontal axis.
    per
        Show the values per ``'site'``, ``'atom'`` or ``'formula'`` unit.
    ax
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    table, pool = tabulate_hull(fit, candidates)
    to_mev = renormalise(np.full(len(pool), 1000.0), pool, per)
    fractions = table.iloc[:, : table.columns.get_loc('calculated')]
    species = species or _default_species(fractions)
    if species not in fractions:
        raise ValueError(f'species is {species!r}; give one of {", ".join(fractions)}.')

    x = table[species]
    hull = table[table['height'] == 0].sort_values(species)
    n_free_fractions = np.linalg.matrix_rank(fractions - fractions.iloc[0], LEAST_SPREAD)
    is_line = n_free_fractions == 1 and hull[species].nunique() > 1
    if is_line:
        ends = hull.iloc[[0, -1]]
        y = to_mev * (table['value'] - np.interp(x, ends[species], ends['value']))
    else:
        y = to_mev * table['height']

    ax = get_axes(ax)
    known = table['calculated']
    shown = table['height'][~known].nsmallest(MOST_PREDICTIONS).index
    if len(shown):
        bars = to_mev[shown] * hide_infinite(table['deviation'][shown].to_numpy())
        shown_bars = bars if np.isfinite(bars).any() else None
        ax.errorbar(x[shown], y[shown], shown_bars, fmt='.', color='C0', alpha=0.4, elinewidth=0.5, label='Predicted')
    if known.any():
        ax.plot(x[known], y[known], 's', color='C1', markersize=3.5, label='Calculated', zorder=3)
    ax.plot(x[hull.index], y[hull.index], 'o-' if is_line else 'o', color='k', fillstyle='none', label='Hull', zorder=4)
    quantity = 'Mixing energy' if is_line else 'Above the hull'
    ax.set(xlabel=f'Fraction of {species}', ylabel=f'{quantity} (meV per {_name_of(per)})')
    return finish(ax)


def _default_species(fractions: pd.DataFrame) -> str:
    """The last real species whose fraction varies."""
    varying = [symbol for symbol in fractions if fractions[symbol].nunique() > 1] or list(fractions)
    return max([symbol for symbol in varying if symbol != 'X'] or varying)


def _unit_label(quantity: Quantity, per: str) -> str:
    unit = quantity.unit if quantity.per == 'intensive' else f'{quantity.unit} per {_name_of(per)}'.strip()
    return f' ({unit})' if unit else ''


def _name_of(per: str) -> str:
    return 'formula unit' if per == 'formula' else per
