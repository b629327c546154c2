"""The domains that a designer uses when none is given."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from ase import Atoms
from icet import ClusterSpace

from ce_design._support.arrays import Array
from ce_design.adapters.cluster_tables import ClusterTables, get_cluster_tables
from ce_design.candidates.recipes import array_to_text, pool_to_json
from ce_design.compositions.cell_compositions import CellCompositions
from ce_design.compositions.region import BySpecies, Region, describe_region
from ce_design.domains.base import DomainMatrix
from ce_design.domains.cells import OrderedDomain, SupercellDomain
from ce_design.domains.crystals import UniformCompositionDomain, sample_alloys
from ce_design.domains.empirical import EmpiricalDomain, MixtureDomain, second_moments
from ce_design.domains.exact.moments import AlloyPolynomials
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.hashing import hash_rows
from ce_design.linear_model.tau import Information

ALLOY_SHARE = 0.1
ORDERED_SIZE = 8


class _AlloysLikeCandidates(DomainMatrix):
    """Infinite random alloys at the distinct compositions of a pool."""

    def __init__(self, tables: ClusterTables, pool: StructurePool, unmeasured: Array) -> None:
        region = describe_region(tables.lattice)
        fractions = pool.fractions(region.groups)
        self._fractions = fractions[np.unique(hash_rows(fractions).round(10), return_index=True)[1]]
        vectors = AlloyPolynomials(tables, region).alloy_vectors(self._fractions)
        vectors -= vectors @ unmeasured @ unmeasured.T
        text = f'random alloys at their {len(vectors):,} compositions'
        self._store(tables, second_moments(vectors, np.full(len(vectors), 1 / len(vectors))), text)

    def _draw_fractions(self, count: int, rng: np.random.Generator, region: Region) -> Array:
        return self._region().regroup(rng.choice(self._fractions, count), region)

    def _draw(self, count: int, rng: np.random.Generator) -> StructurePool:
        return sample_alloys(self.tables, self._region(), rng.choice(self._fractions, count), rng)


class CandidateDomain(MixtureDomain):
    """The ``distinct`` candidates, and random alloys without the orthonormal directions ``unmeasured``."""

    def __init__(
        self, tables: ClusterTables, pool: StructurePool, vectors: Array, distinct: Array, unmeasured: Array | None
    ) -> None:
        self._pool = pool
        self._distinct = distinct
        self._unmeasured = np.zeros((len(tables), 0)) if unmeasured is None else unmeasured
        candidates = EmpiricalDomain._from_vectors(tables, pool, vectors, distinct.astype(float))
        candidates.description = f'the {distinct.sum():,} candidates'
        alloys = _AlloysLikeCandidates(tables, pool, self._unmeasured)
        super().__init__([candidates, alloys], [1 - ALLOY_SHARE, ALLOY_SHARE])
        self._reusable = False

    def _ingredients(self) -> tuple[str, dict[str, Any]]:
        return 'candidates', {
            'structures': pool_to_json(self._pool),
            'distinct': array_to_text(self._distinct, '?'),
            'unmeasured': array_to_text(self._unmeasured),
            'size': len(self.tables),
        }


def domain_of_candidates(
    tables: ClusterTables, pool: StructurePool, vectors: Array, distinct: Array, measurable: Information | None
) -> DomainMatrix:
    """The ``distinct`` candidates themselves, and a share of random alloys at their compositions.

    Without a prior, the alloys count only as far as the candidates can measure them, so that τ is finite.
    """
    return CandidateDomain(tables, pool, vectors, distinct, None if measurable is None else measurable.null_space)


def domain_of_lattice(
    cluster_space: ClusterSpace,
    ranges: BySpecies | None = None,
    charges: Mapping[str, float] | None = None,
    supercell: Atoms | None = None,
) -> DomainMatrix:
    """Ordered structures and random alloys in equal parts, for a designer with no candidates.

    Constraints can leave few small cells, so under them the occupations of ``supercell`` count as well.
    """
    region = describe_region(get_cluster_tables(cluster_space).lattice, ranges=ranges, charges=charges)
    parts: list[DomainMatrix] = [UniformCompositionDomain(cluster_space, ranges=ranges, charges=charges)]
    if any(not CellCompositions(region, size).is_empty for size in range(1, ORDERED_SIZE + 1)):
        parts.append(OrderedDomain(cluster_space, ORDERED_SIZE, ranges=ranges, charges=charges))
    if region.constraints and supercell is not None:
        parts.append(
            SupercellDomain(cluster_space, supercell, concentrations='uniform', ranges=ranges, charges=charges)
        )
    domain = MixtureDomain(parts)
    domain._reusable = False
    return domain
