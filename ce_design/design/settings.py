"""The cells and filters that a designer carries from one round to the next."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from icet import ClusterSpace

from ce_design.adapters.cluster_tables import ClusterTables, get_cluster_tables
from ce_design.candidates.compact_cells import Supercells
from ce_design.candidates.distances import DistanceFilter, MinDistance
from ce_design.compositions.region import BySpecies
from ce_design.design.generation.cells import AllowedCells
from ce_design.domains.base import DomainMatrix
from ce_design.domains.defaults import domain_of_lattice
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.pool import StructurePool


class Settings(NamedTuple):
    """These arguments of ``TrainingSetDesigner.generate``; ``None`` where one is not given."""

    supercells: Supercells | None
    ranges: BySpecies | None
    charges: Mapping[str, float] | None
    min_distance: MinDistance | None

    @classmethod
    def read(cls, lattice: Lattice, recorded: Mapping[str, Any]) -> Settings:
        """From the settings of a design, which hold the cells as Hermite normal forms."""
        hnfs = np.array(recorded.get('supercells', []), dtype=np.int64).reshape(-1, 3, 3)
        blocks = [(hnf, np.zeros((1, hnf.diagonal().prod() * len(lattice)))) for hnf in hnfs]
        supercells = list(StructurePool.from_blocks(lattice, blocks)) if blocks else None
        return cls(supercells, recorded.get('ranges'), recorded.get('charges'), recorded.get('min_distance'))

    def has_filters(self, lattice: Lattice) -> bool:
        """Whether these settings, or valences in the species, have a say in which occupations are allowed."""
        return any(rule is not None for rule in (self.ranges, self.charges, self.min_distance, lattice.charges))

    def updated(self, given: Settings) -> Settings:
        """These settings, except where others are given."""
        return Settings(*(own if new is None else new for own, new in zip(self, given)))  # type: ignore[arg-type]

    def or_min_distance(self, min_distance: MinDistance) -> Settings:
        """These settings, with those minimum distances unless they state their own."""
        return self._replace(min_distance=min_distance or None) if self.min_distance is None else self

    def allowed_cells(self, tables: ClusterTables) -> AllowedCells:
        """The cells to fill, with the filters."""
        return AllowedCells(
            tables, self.supercells, ranges=self.ranges, charges=self.charges, min_distance=self.min_distance
        )

    def overrules(self, candidates: StructurePool) -> bool:
        """Whether the filters must set the default domain: there are no candidates, or some are too close to exist."""
        if not len(candidates):
            return self.has_filters(candidates.lattice)
        return bool(DistanceFilter(candidates.lattice, self.min_distance).count_clashes(candidates).any())

    def default_domain(self, cluster_space: ClusterSpace) -> DomainMatrix:
        """The domain that ``generate`` would use with these settings and no candidates."""
        tables = get_cluster_tables(cluster_space)
        if self.has_filters(tables.lattice) and self.supercells is not None:
            return self.allowed_cells(tables).default_domain(cluster_space)
        return domain_of_lattice(cluster_space, self.ranges, self.charges, min_distance=self.min_distance)
