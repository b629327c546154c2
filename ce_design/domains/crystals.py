"""Infinite random alloys, at one composition or spread over many."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from icet import ClusterSpace

from ce_design._support.arrays import Array
from ce_design._support.checks import check_positive
from ce_design.adapters.cluster_tables import ClusterTables, get_cluster_tables
from ce_design.candidates.compact_cells import propose_hnfs
from ce_design.compositions.cell_compositions import CellCompositions, smallest_size
from ce_design.compositions.polytope import build_polytopes
from ce_design.compositions.region import BySpecies, Linear, Region, describe_region
from ce_design.domains.base import DomainMatrix
from ce_design.domains.exact.moments import AlloyPolynomials
from ce_design.lattice.pool import StructurePool

SAMPLE_SITES = 100


class _AlloyDomain(DomainMatrix):
    """Random alloys whose fractions follow some distribution over a region's groups."""

    _own_region: Region

    def _average(
        self, tables: ClusterTables, region: Region, moments: Callable[[AlloyPolynomials], Array], text: str
    ) -> None:
        variables = AlloyPolynomials(tables, region)
        self._own_region = region
        self._store(tables, variables.average_alloys(moments(variables)), text)

    def _own_fractions(self, count: int, rng: np.random.Generator) -> Array:
        raise NotImplementedError

    def _region(self) -> Region:
        return self._own_region

    def _draw_fractions(self, count: int, rng: np.random.Generator, region: Region) -> Array:
        return self._own_region.regroup(self._own_fractions(count, rng), region)

    def _draw(self, count: int, rng: np.random.Generator) -> StructurePool:
        return sample_alloys(self.tables, self._own_region, self._own_fractions(count, rng), rng)


class UniformCompositionDomain(_AlloyDomain):
    """Infinite random alloys, uniform over a region of compositions (Eq. 29 for a binary).

    Parameters
    ----------
    ranges
        ``(low, high)`` site fractions by species, flat or nested by sublattice or site class.
    charges
        The charge of each species; only neutral compositions count.
    equalities, inequalities
        Pairs ``(coefficients, bound)``, which mean Σ coefficient · fraction = bound, or ≤ bound.
        The coefficients have the form of ``ranges``.
    per_site_class
        Let the fractions of each class of equivalent sites vary on their own.
    """

    def __init__(
        self,
        cluster_space: ClusterSpace,
        *,
        ranges: BySpecies | None = None,
        charges: Mapping[str, float] | None = None,
        equalities: Linear = (),
        inequalities: Linear = (),
        per_site_class: bool = False,
    ) -> None:
        tables = get_cluster_tables(cluster_space)
        constraints: dict[str, Any] = {
            'ranges': ranges,
            'charges': charges,
            'equalities': list(equalities),
            'inequalities': list(inequalities),
            'per_site_class': per_site_class,
        }
        region = describe_region(tables.lattice, **constraints)
        self._polytopes = build_polytopes(region)
        text = f'infinite random alloys, uniform over {region.description}'
        self._average(tables, region, lambda variables: variables.uniform_moments(self._polytopes), text)
        self._remember('uniform', **constraints)

    def _own_fractions(self, count: int, rng: np.random.Generator) -> Array:
        return np.sum([polytope.sample(count, rng) for polytope in self._polytopes], axis=0)


class FixedCompositionDomain(_AlloyDomain):
    """The infinite random alloy at one composition (Eq. 28 for a binary).

    ``concentrations`` are site fractions by species, flat or nested by sublattice or site class.
    """

    def __init__(self, cluster_space: ClusterSpace, concentrations: BySpecies) -> None:
        tables = get_cluster_tables(cluster_space)
        region, self._fractions = locate_composition(tables, concentrations)
        text = f'the infinite random alloy with {region.description}'
        self._average(tables, region, lambda variables: variables.point_moments(self._fractions), text)
        self._remember('fixed', concentrations=concentrations)

    def _own_fractions(self, count: int, rng: np.random.Generator) -> Array:
        return np.tile(self._fractions, (count, 1))


class AllStructuresDomain(FixedCompositionDomain):
    """All structures of the infinite crystal, nearly all of which have equal fractions (Eq. 24)."""

    def __init__(self, cluster_space: ClusterSpace) -> None:
        tables = get_cluster_tables(cluster_space)
        groups = tables.lattice.active_sublattices
        super().__init__(cluster_space, {g.name: dict.fromkeys(g.symbols, 1 / len(g.symbols)) for g in groups})
        # Every point function averages to zero, so the rounding noise can go.
        self._store(tables, self.matrix.round(12) + 0.0, 'all structures of the infinite crystal')
        self._remember('all')


class DirichletCompositionDomain(_AlloyDomain):
    """Infinite random alloys mostly near one composition.

    The fractions on each sublattice follow a Dirichlet distribution with the mean ``concentrations``.
    A fraction c has the variance c(1 − c) / (sharpness + 1).
    """

    def __init__(self, cluster_space: ClusterSpace, concentrations: BySpecies, sharpness: float = 20.0) -> None:
        tables = get_cluster_tables(cluster_space)
        region, fractions = locate_composition(tables, concentrations)
        self._parameters = check_positive(sharpness, 'sharpness') * np.maximum(fractions, 0)
        text = f'infinite random alloys near {region.description}, with sharpness {sharpness:g}'
        free = replace(region, constraints=())
        self._average(tables, free, lambda variables: variables.dirichlet_moments(self._parameters), text)
        self._remember('dirichlet', concentrations=concentrations, sharpness=sharpness)

    def _own_fractions(self, count: int, rng: np.random.Generator) -> Array:
        return np.hstack([rng.dirichlet(self._parameters[part], count) for part in self._own_region.slices])


class IsotropicDomain(DomainMatrix):
    """The identity for orthonormal correlations (van de Walle and Ceder, 2002), in icet's basis."""

    def __init__(self, cluster_space: ClusterSpace) -> None:
        tables = get_cluster_tables(cluster_space)
        squares = np.sum(tables.point_functions**2, axis=2) / tables.lattice.n_species[:, None]
        diagonal = np.eye(1, len(tables))[0]
        for terms in tables.terms:
            means = np.prod(squares[terms.clusters[0, :, 0], terms.functions], axis=1)
            np.add.at(diagonal, terms.columns, len(terms.clusters) * terms.weights * means)
        self._store(tables, np.diag(diagonal), 'correlations spread evenly in all directions')
        self._remember('isotropic')


def locate_composition(tables: ClusterTables, concentrations: BySpecies) -> tuple[Region, Array]:
    """The region that holds just these concentrations, and its fractions."""
    region = describe_region(tables.lattice, concentrations=concentrations)
    polytopes = build_polytopes(region)
    free = [region.groups[g].name for polytope in polytopes if len(polytope.vertices) > 1 for g in polytope.groups]
    if free:
        raise ValueError(
            f'concentrations is {concentrations}, which leaves {", ".join(free)} open; '
            'give fractions for every active sublattice, or for all its site classes.'
        )
    return region, np.sum([polytope.vertices[0] for polytope in polytopes], axis=0)


def sample_alloys(tables: ClusterTables, region: Region, fractions: Array, rng: np.random.Generator) -> StructurePool:
    """Random occupations of a compact cell, at the allowed compositions nearest to rows of fractions."""
    lattice = tables.lattice
    size = -(-SAMPLE_SITES // int(np.sum(lattice.n_species > 1))) if lattice.periodic.any() else 1
    if (fitting := smallest_size(region, above=size - 1)) is None:
        compositions = CellCompositions(replace(region, constraints=()), size)
    else:
        compositions = CellCompositions(region, fitting)
    occupations = compositions.occupy(np.array([compositions.nearest(row) for row in fractions]), rng)
    return StructurePool.from_blocks(lattice, [(propose_hnfs(tables, compositions.size)[0], occupations)])
