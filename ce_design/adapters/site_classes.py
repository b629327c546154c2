"""The classes of equivalent sites, in terms of icet's primitive structure."""

import pandas as pd
from icet import ClusterSpace

from ce_design.adapters.cluster_tables import get_cluster_tables


def get_site_classes(cluster_space: ClusterSpace) -> pd.DataFrame:
    """List the classes of equivalent sites, whose names work as keys in ``concentrations`` and ``ranges``.

    ``sites`` are indices into ``cluster_space.primitive_structure``.
    """
    lattice = get_cluster_tables(cluster_space).lattice
    positions = cluster_space.primitive_structure.positions.round(3)
    records = [
        (group.name, letter, sorted(group.symbols), list(group.sites), positions[list(group.sites)].tolist())
        for letter, classes in lattice.site_classes.items()
        for group in classes
    ]
    return pd.DataFrame(records, columns=['name', 'sublattice', 'species', 'sites', 'positions']).set_index('name')
