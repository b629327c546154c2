"""The supercells that ``generate`` fills, with the rules that their occupations obey."""

from collections.abc import Mapping

from icet import ClusterSpace

from ce_design.adapters.cluster_tables import ClusterTables
from ce_design.candidates.compact_cells import Supercells, resolve_supercells
from ce_design.candidates.distances import MinDistance
from ce_design.candidates.sampling import build_walkers
from ce_design.compositions.region import BySpecies, describe_region
from ce_design.domains.base import DomainMatrix
from ce_design.domains.defaults import domain_of_lattice

# How many cells are proposed for a size.
N_SHAPES = 6


class AllowedCells:
    """The cells of a call to ``TrainingSetDesigner.generate``, which describes the arguments.

    Attributes
    ----------
    walkers
        One for each cell that holds an allowed composition.
    settings
        The cells and the filters, as a design records them.
    """

    def __init__(
        self,
        tables: ClusterTables,
        supercells: Supercells | None,
        *,
        ranges: BySpecies | None,
        charges: Mapping[str, float] | None,
        min_distance: MinDistance | None,
    ) -> None:
        if supercells is None:
            raise ValueError('Say which cells to fill: give `supercells`, as Atoms or as sizes in primitive cells.')
        hnfs = resolve_supercells(tables, supercells, N_SHAPES, alias_free=True)
        region = describe_region(tables.lattice, ranges=ranges, charges=charges)
        self.tables = tables
        self.walkers = build_walkers(region, hnfs, min_distance)
        self.settings = {
            'supercells': hnfs.tolist(),
            'ranges': ranges,
            'charges': charges,
            'min_distance': min_distance,
        }
        self._ranges = ranges
        self._charges = charges
        self._min_distance = min_distance

    def default_domain(self, cluster_space: ClusterSpace) -> DomainMatrix:
        """The default domain, narrowed to the filters."""
        smallest = min(self.walkers, key=lambda walker: walker.n_active)
        return domain_of_lattice(cluster_space, self._ranges, self._charges, smallest.supercell, self._min_distance)
