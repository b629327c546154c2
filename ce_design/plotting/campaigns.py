"""The picture of a campaign's progress."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from ce_design.campaign.progress.report import Progress
from ce_design.plotting.axes import finish, get_axes


def plot_progress(progress: Progress, *, ax: Axes | None = None) -> Axes:
    """Plot the error against the number of results, with the forecast for the next round.

    Parameters
    ----------
    progress
        What :meth:`Campaign.progress` gives.
    ax
        The axes to draw on; by default those of a new figure.

    Returns
    -------
    matplotlib.axes.Axes
        The axes that were drawn on.
    """
    if progress.quantity is None or not progress.error > 0:
        raise ValueError(f'There is no error to plot: {progress.note}.')
    table = progress.to_dataframe()
    counts = table['n_structures']
    factor = progress.quantity.display_scale
    ax = get_axes(ax)
    for column, label, color in (('error', 'Expected error', 'C0'), ('uncertainty', 'Uncertainty, σ√τ', 'C1')):
        ax.plot(counts, factor * table[column], 'o-', color=color, markersize=4, label=label)
        if progress.forecast is not None:
            next_count = counts.iloc[-1] + progress.forecast.n_planned + progress.forecast.n_structures
            values = factor * np.array([getattr(progress, column), getattr(progress.forecast, column)])
            ax.plot([counts.iloc[-1], next_count], values, 'o--', color=color, fillstyle='none', markevery=[1])
    if progress.forecast is not None:
        ax.plot([], [], 'o--', color='0.4', fillstyle='none', label='Forecast')
    if table['prediction_error'].notna().any():
        # The misses on a round's results test the model of the round before, so they stand above that one.
        misses = factor * table['prediction_error'].shift(-1)
        ax.plot(counts, misses, 'x', color='C3', label='Error on the next round')
    ax.axhline(factor * progress.sigma, color='0.5', linewidth=0.8, label='Noise, σ')

    changed = table.iloc[1:].query('new_ground_states > 0')['n_structures']
    if len(changed):
        along_top = np.full(len(changed), 0.98)
        ax.plot(changed, along_top, 'v', color='C2', transform=ax.get_xaxis_transform(), label='The hull changed')
    unit = progress.quantity.display_unit
    ax.set(xlabel='Calculated structures', ylabel=f'RMS error ({unit})' if unit else 'RMS error')
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    return finish(ax, log_y=True)
