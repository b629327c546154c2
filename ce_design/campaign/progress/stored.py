"""What a large campaign's rounds say of its progress without any fit."""

import numpy as np
import pandas as pd
from icet import ClusterSpace

from ce_design.campaign.rounds import Rounds
from ce_design.design.design import uncertainty_in_mev

# The most parameters, rounds times parameters squared, and candidates times parameters, at which a fit of each round
# and the design of the next take seconds.
MOST_PARAMETERS = 1000
MOST_FIT_WORK = 5e6
MOST_DESIGN_WORK = 2e7


def is_quick(cluster_space: ClusterSpace, rounds: Rounds) -> bool:
    """Whether :meth:`Campaign.progress` is quick enough to be part of a status."""
    size = len(cluster_space)
    # The picks lie all over the pool, so their highest index tells its size without enumerating it.
    n_candidates = max((index for entry in rounds.entries for index in entry['indices']), default=0)
    return (
        size <= MOST_PARAMETERS
        and len(rounds.entries) * size**2 <= MOST_FIT_WORK
        and n_candidates * size <= MOST_DESIGN_WORK
    )


def tabulate_stored(rounds: Rounds) -> pd.DataFrame:
    """The uncertainty in meV per site when each round was designed, and what the round was to leave of it."""
    rows = [
        (number, len(entry['ids']), *uncertainty_in_mev(entry['sigma'], np.take(entry['prefix_taus'], [0, -1])))
        for number, entry in enumerate(rounds.entries, start=1)
        if entry['sigma'] is not None
    ]
    table = pd.DataFrame(rows, columns=['round', 'structures', 'uncertainty before', 'forecast after'])
    return table.set_index('round').rename_axis(columns='meV per site')
