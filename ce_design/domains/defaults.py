"""The domains that a designer uses when none is given."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from ase import Atoms
from icet import ClusterSpace

from ce_design._support.arrays import Array
from ce_design.adapters.cluster_tables import ClusterTables, get_cluster_tables
from ce_design.candidates.distances import DistanceFilter, MinDistance
from ce_design.candidates.implied_distances import infer_min_distance
from ce_design.candidates.recipes import array_to_text, pool_to_json
from ce_design.compositions.cell_compositions import CellCompositions
from ce_design.compositions.grid import first_of_each_composition
from ce_design.compositions.region import BySpecies, describe_region, free_region
from ce_design.domains.base import DomainMatrix, Population, second_moments
from ce_design.domains.cells import OrderedDomain, SupercellDomain
from ce_design.domains.crystals import AlloyDomain, UniformCompositionDomain
from ce_design.domains.disorder import NoAllowedStructure, count_draws, disorder_structures
from ce_design.domains.empirical import EmpiricalDomain, MixtureDomain
from ce_design.domains.exact.moments import AlloyPolynomials
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.tau import Information

# Enough to keep a design good for large disordered cells, and little enough to cost the candidates next to nothing.
ALLOY_SHARE = 0.1
# In primitive cells. Most known ground states fit in such a cell.
ORDERED_SIZE = 8
# No design could measure a pair that no candidate has, so little evidence is needed to take it as excluded.
WEAK_EVIDENCE = 2.0


class _AlloysLikeCandidates(AlloyDomain):
    """Random alloys at the distinct compositions of a pool, which keep the minimum distances that it keeps."""

    def __init__(self, tables: ClusterTables, pool: StructurePool, unmeasured: Array) -> None:
        self._own_region = free_region(tables.lattice)
        examples = pool.take(first_of_each_composition(pool))
        self._fractions = examples.fractions(self._own_region.groups)
        distances = DistanceFilter(tables.lattice, infer_min_distance(pool, WEAK_EVIDENCE))
        if distances.is_active:
            # Each composition as often as the sample has room for or, if there are more, a random choice of them.
            n_rounds = max(count_draws(tables) // len(examples), 1)
            chosen = np.random.default_rng(0).permutation(len(examples))[: count_draws(tables)]
            alloys = disorder_structures(examples.take(np.repeat(chosen, n_rounds)), distances)
            self._population = Population(alloys, np.full(len(alloys), 1 / len(alloys)))
            vectors = tables.vectors(alloys)
        else:
            vectors = AlloyPolynomials(tables, self._own_region).alloy_vectors(self._fractions)
        vectors -= vectors @ unmeasured @ unmeasured.T
        matrix = second_moments(vectors, np.full(len(vectors), 1 / len(vectors)))
        self._store(tables, matrix, f'random alloys at their {len(examples):,} compositions', distances.description)

    def _own_fractions(self, count: int, rng: np.random.Generator) -> Array:
        return rng.choice(self._fractions, count)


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
    min_distance: MinDistance | None = None,
) -> DomainMatrix:
    """Ordered structures and random alloys in equal parts, for a designer with no candidates.

    Filters can leave few small cells, so under them the occupations of ``supercell`` count as well.
    """
    lattice = get_cluster_tables(cluster_space).lattice
    region = describe_region(lattice, ranges=ranges, charges=charges)
    builders: list[Callable[..., DomainMatrix]] = [partial(UniformCompositionDomain, cluster_space)]
    if any(not CellCompositions(region, size).is_empty for size in range(1, ORDERED_SIZE + 1)):
        builders.append(partial(OrderedDomain, cluster_space, ORDERED_SIZE))
    if supercell is not None and (region.constraints or min_distance):
        builders.append(partial(SupercellDomain, cluster_space, supercell, concentrations='uniform'))
    parts = []
    failures = []
    for build in builders:
        try:
            parts.append(build(ranges=ranges, charges=charges, min_distance=min_distance))
        except NoAllowedStructure as failure:
            # A dense packing fits only some cells, and the other parts hold those.
            failures.append(failure)
    if not parts:
        raise failures[-1]
    domain = MixtureDomain(parts)
    domain._reusable = False
    return domain
