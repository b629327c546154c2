"""The axes, ticks and legends that all plots share."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import LogLocator, NullFormatter, StrMethodFormatter

from ce_design._support.arrays import Array


def get_axes(ax: Axes | None) -> Axes:
    """The given axes, or those of a new figure."""
    return plt.subplots(layout='constrained')[1] if ax is None else ax


def hide_infinite(values: Array) -> Array:
    """The values with NaN, which matplotlib leaves out, in place of infinity."""
    return np.where(np.isfinite(values), values, np.nan)


def finish(ax: Axes, log_y: bool = False) -> Axes:
    """Add a legend if anything has a label, and make the vertical axis logarithmic if asked."""
    if log_y:
        ax.set_yscale('log')
        plain_log_ticks(ax.yaxis)
    if ax.get_legend_handles_labels()[0]:
        ax.legend(fontsize='small')
    return ax


def plain_log_ticks(axis: Axis) -> None:
    """Label a logarithmic axis with plain numbers, more of them the less it spans."""
    n_decades = np.ptp(np.log10(axis.get_view_interval()))
    if n_decades > 3:
        digits = [1]
    elif n_decades > 0.8:
        digits = [1, 2, 5]
    else:
        digits = list(range(1, 10))
    axis.set_major_locator(LogLocator(subs=digits))
    axis.set_major_formatter(StrMethodFormatter('{x:g}'))
    axis.set_minor_formatter(NullFormatter())
