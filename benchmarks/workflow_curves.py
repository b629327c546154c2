"""Reading and drawing curves of the held-out error."""

import matplotlib.pyplot as plt
import numpy as np


def geometric_mean(values):
    return float(np.exp(np.mean(np.log(values))))


def needed(efforts, errors, targets):
    """The effort at which a curve first reaches each target, interpolated in log-log and never extrapolated."""
    # The small slope keeps flat stretches in order.
    reached = np.minimum.accumulate(np.log(np.asarray(errors))) - 1e-9 * np.arange(len(errors))
    return np.exp(np.interp(-np.log(targets), -reached, np.log(efforts)))


def label_axes(ax, title, effort='Calculations'):
    ax.set(title=title, xlabel=effort, ylabel='Held-out error (meV per site)')
    ticks = {ax.yaxis: (1, 1.5, 2, 3, 5, 7)}
    if effort == 'Calculations':
        ticks[ax.xaxis] = (1, 2, 5)
    for axis, steps in ticks.items():
        axis.set_major_locator(plt.LogLocator(subs=steps))
        axis.set_major_formatter('{x:g}')
    ax.tick_params(which='minor', labelleft=False, labelbottom=False)
