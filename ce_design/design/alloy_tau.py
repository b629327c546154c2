"""τ of random alloys against their composition (Mueller and Ceder, 2010, Eq. 27)."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from ce_design.adapters.cluster_tables import ClusterTables
from ce_design.compositions.region import BySpecies, describe_region, free_region
from ce_design.design.settings import Settings
from ce_design.domains.alloy_table import alloys_to_tabulate
from ce_design.domains.crystals import locate_composition
from ce_design.domains.exact.moments import AlloyPolynomials
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.tau import Information


def tabulate_grid(
    tables: ClusterTables, information: Information, pool: StructurePool, settings: Settings
) -> pd.DataFrame:
    """τ at compositions that structures like those of the pool can have, within the ranges if any lie there."""
    fractions, vectors = alloys_to_tabulate(tables, pool)
    region = free_region(tables.lattice)
    allowed = describe_region(tables.lattice, ranges=settings.ranges, charges=settings.charges)
    is_allowed = np.ones(len(fractions), dtype=bool)
    for constraint in allowed.constraints:
        values = region.regroup(fractions, allowed) @ constraint.row
        is_allowed &= values >= constraint.low - constraint.tolerance
        is_allowed &= values <= constraint.high + constraint.tolerance
    if is_allowed.any():
        fractions, vectors = fractions[is_allowed], vectors[is_allowed]
    return region.to_dataframe(fractions).assign(tau=information.variances(vectors))


def tabulate_compositions(
    tables: ClusterTables, information: Information, compositions: Iterable[BySpecies]
) -> pd.DataFrame:
    """τ of the infinite random alloy at each of a user's compositions."""
    region = free_region(tables.lattice)
    rows = []
    for concentrations in compositions:
        own_region, own_fractions = locate_composition(tables, concentrations)
        rows.append(own_region.regroup(own_fractions[None], region))
    fractions = np.vstack(rows)
    vectors = AlloyPolynomials(tables, region).alloy_vectors(fractions)
    return region.to_dataframe(fractions).assign(tau=information.variances(vectors))
