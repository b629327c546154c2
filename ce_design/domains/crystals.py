"""Infinite random alloys, at one composition or spread over many. Equations are those of Mueller and Ceder (2010)."""

from collections.abc import Mapping
from dataclasses import replace
from math import ceil
from typing import Any

import numpy as np
from icet import ClusterSpace

from ce_design._support.arrays import Array
from ce_design._support.checks import check_positive
from ce_design.adapters.cluster_tables import ClusterTables, get_cluster_tables
from ce_design.candidates.compact_cells import propose_hnfs
from ce_design.candidates.distances import DistanceFilter, MinDistance
from ce_design.compositions.cell_compositions import CellCompositions, explain_no_fit, smallest_size
from ce_design.compositions.polytope import build_polytopes
from ce_design.compositions.region import BySpecies, Linear, Region, describe_region
from ce_design.domains.base import DomainMatrix
from ce_design.domains.disorder import LARGE_CELL_SITES, Cells, NoAllowedStructure, enlarge_cell, sample_allowed
from ce_design.domains.exact.moments import AlloyPolynomials
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.supercells import count_cells

# A cell stands for a range of compositions once it holds so many. A dilute range gets a larger cell for that.
FEWEST_COMPOSITIONS = 5
LARGER_CELL_SITES = (2 * LARGE_CELL_SITES, 4 * LARGE_CELL_SITES, 8 * LARGE_CELL_SITES)
# Entries that agree to so many decimals differ only by rounding.
MATRIX_DECIMALS = 12


class AlloyDomain(DomainMatrix):
    """Random alloys whose site fractions follow some distribution over the groups of a region."""

    _own_region: Region

    def _own_fractions(self, count: int, rng: np.random.Generator) -> Array:
        """Draws from that distribution."""
        raise NotImplementedError

    def _region(self) -> Region:
        return self._own_region

    def _draw_fractions(self, count: int, rng: np.random.Generator, region: Region) -> Array:
        if self._population is not None:
            return super()._draw_fractions(count, rng, region)
        return self._own_region.regroup(self._own_fractions(count, rng), region)

    def _build_structures(self, count: int, rng: np.random.Generator) -> StructurePool:
        """Random occupations of a compact cell, at the allowed compositions nearest to the drawn ones."""
        lattice, region = self.tables.lattice, self._own_region
        size = ceil(LARGE_CELL_SITES / np.count_nonzero(lattice.n_species > 1)) if lattice.periodic.any() else 1
        fitting_size = smallest_size(region, above=size - 1)
        if fitting_size is None:
            compositions = CellCompositions(replace(region, constraints=()), size)
        else:
            compositions = CellCompositions(region, fitting_size)
        wanted = self._own_fractions(count, rng) * region.sites_per_fraction(compositions.size)
        occupations = compositions.occupy(np.array([compositions.nearest(row) for row in wanted]), rng)
        return StructurePool.from_blocks(lattice, [(propose_hnfs(self.tables, compositions.size)[0], occupations)])


class UniformCompositionDomain(AlloyDomain):
    """Infinite random alloys, uniform over a region of compositions (Eq. 29 for a binary).

    Parameters
    ----------
    cluster_space
        The cluster space.
    ranges
        ``(low, high)`` site fractions by species, flat or nested by sublattice or site class.
    charges
        The charge of each species in units of e; only neutral compositions count. Labels with a valence bring
        their own charge, and ``{}`` allows charged compositions.
    min_distance
        The least distance in Å by pair of species, such as ``{('O', 'O'): 3.0}``. Only occupations that keep it
        count, and the matrix is then the average of a fixed sample in place of an exact one.
    equalities, inequalities
        Pairs ``(coefficients, bound)``, which mean Σ coefficient · fraction = bound, or ≤ bound.
        The coefficients have the form of ``ranges``.
    per_site_class
        Let the fractions of each class of equivalent sites vary on their own.

    Examples
    --------
    >>> from ase.build import bulk
    >>> from icet import ClusterSpace
    >>> import ce_design as cd
    >>> cs = ClusterSpace(bulk('Ag', a=4.0), [3.0], ['Ag', 'Pd'])
    >>> cd.UniformCompositionDomain(cs).matrix.diagonal().round(3)
    array([1.   , 0.333, 0.2  ])
    >>> cd.UniformCompositionDomain(cs, ranges={'Pd': (0, 0.25)})
    UniformCompositionDomain: random alloys, with Pd ≤ 0.25
    """

    def __init__(
        self,
        cluster_space: ClusterSpace,
        *,
        ranges: BySpecies | None = None,
        charges: Mapping[str, float] | None = None,
        min_distance: MinDistance | None = None,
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
        self._own_region = region
        self._polytopes = build_polytopes(region)
        distances = DistanceFilter(tables.lattice, min_distance)
        if distances.is_active:
            population = sample_allowed(tables, [self._large_cell(tables)], distances)
            self._store_population(tables, population, 'random alloys', region.description, distances.description)
        else:
            polynomials = AlloyPolynomials(tables, region)
            matrix = polynomials.average_alloys(polynomials.uniform_moments(self._polytopes))
            self._store(tables, matrix, 'random alloys', region.description)
        self._remember('uniform', min_distance=min_distance, **constraints)

    def _own_fractions(self, count: int, rng: np.random.Generator) -> Array:
        return np.sum([polytope.sample(count, rng) for polytope in self._polytopes], axis=0)

    def _large_cell(self, tables: ClusterTables) -> Cells:
        """A cell that stands for the infinite crystal: a multiple of the smallest one that fits the region."""
        lattice, region = tables.lattice, self._own_region
        size = smallest_size(region) or 1
        if CellCompositions(region, size).is_empty:
            raise NoAllowedStructure(explain_no_fit(region, size, 'the primitive cell'))
        smallest = propose_hnfs(tables, size)[0]
        is_point = all(len(polytope.vertices) == 1 for polytope in self._polytopes)
        for n_active in (LARGE_CELL_SITES, *LARGER_CELL_SITES):
            hnf = enlarge_cell(lattice, smallest, n_active)
            compositions = CellCompositions.not_empty(region, count_cells(hnf))
            if is_point or compositions.log_n_compositions >= np.log(FEWEST_COMPOSITIONS):
                break
        return Cells(compositions, hnf[None], np.ones(1))


class FixedCompositionDomain(AlloyDomain):
    """The infinite random alloy at one composition (Eq. 28 for a binary).

    Parameters
    ----------
    cluster_space
        The cluster space.
    concentrations
        Site fractions by species, flat or nested by sublattice or site class. They sum to one on each.

    Examples
    --------
    >>> from ase.build import bulk
    >>> from icet import ClusterSpace
    >>> import ce_design as cd
    >>> cs = ClusterSpace(bulk('Ag', a=4.0), [3.0], ['Ag', 'Pd'])
    >>> cd.FixedCompositionDomain(cs, {'Ag': 0.75, 'Pd': 0.25}).mean.round(3)
    array([1.  , 0.5 , 0.25])
    """

    def __init__(self, cluster_space: ClusterSpace, concentrations: BySpecies) -> None:
        tables = get_cluster_tables(cluster_space)
        self._own_region, self._fractions = locate_composition(tables, concentrations)
        polynomials = AlloyPolynomials(tables, self._own_region)
        matrix = polynomials.average_alloys(polynomials.point_moments(self._fractions))
        self._store(tables, matrix, 'the random alloy', self._own_region.description)
        self._remember('fixed', concentrations=concentrations)

    def _own_fractions(self, count: int, rng: np.random.Generator) -> Array:
        return np.tile(self._fractions, (count, 1))


class AllStructuresDomain(FixedCompositionDomain):
    """All structures of the infinite crystal, nearly all of which have equal fractions (Eq. 24).

    Parameters
    ----------
    cluster_space
        The cluster space.
    """

    def __init__(self, cluster_space: ClusterSpace) -> None:
        tables = get_cluster_tables(cluster_space)
        groups = tables.lattice.active_sublattices
        equal_fractions = {group.name: dict.fromkeys(group.symbols, 1 / len(group.symbols)) for group in groups}
        super().__init__(cluster_space, equal_fractions)
        # Every point function averages to zero, so the rounding noise can go. Adding zero turns −0 into 0.
        self._store(tables, self.matrix.round(MATRIX_DECIMALS) + 0.0, 'all structures of the infinite crystal')
        self._remember('all')


class DirichletCompositionDomain(AlloyDomain):
    """Infinite random alloys mostly near one composition, with a Dirichlet distribution on each sublattice.

    Parameters
    ----------
    cluster_space
        The cluster space.
    concentrations
        The mean site fractions by species, flat or nested by sublattice or site class.
    sharpness
        A fraction with the mean c has the variance c(1 − c) / (sharpness + 1).
    """

    def __init__(self, cluster_space: ClusterSpace, concentrations: BySpecies, sharpness: float = 20.0) -> None:
        tables = get_cluster_tables(cluster_space)
        centre, fractions = locate_composition(tables, concentrations)
        self._parameters = check_positive(sharpness, 'sharpness') * np.maximum(fractions, 0)
        self._own_region = replace(centre, constraints=())
        polynomials = AlloyPolynomials(tables, self._own_region)
        matrix = polynomials.average_alloys(polynomials.dirichlet_moments(self._parameters))
        self._store(tables, matrix, f'random alloys near {centre.description} (sharpness {sharpness:g})')
        self._remember('dirichlet', concentrations=concentrations, sharpness=sharpness)

    def _own_fractions(self, count: int, rng: np.random.Generator) -> Array:
        return np.hstack([rng.dirichlet(self._parameters[part], count) for part in self._own_region.slices])


class IsotropicDomain(DomainMatrix):
    """The identity for orthonormal correlations (van de Walle and Ceder, 2002), in icet's basis.

    Parameters
    ----------
    cluster_space
        The cluster space.
    """

    def __init__(self, cluster_space: ClusterSpace) -> None:
        tables = get_cluster_tables(cluster_space)
        # icet's point functions are orthogonal, but their mean squares are not one.
        mean_squares = np.sum(tables.point_functions**2, axis=2) / tables.lattice.n_species[:, None]
        diagonal = np.zeros(len(tables))
        diagonal[0] = 1
        for terms in tables.terms:
            basis_sites = terms.clusters[0, :, 0]
            products = np.prod(mean_squares[basis_sites, terms.functions], axis=1)
            np.add.at(diagonal, terms.columns, len(terms.clusters) * terms.weights * products)
        self._store(tables, np.diag(diagonal), 'correlations spread evenly in all directions')
        self._remember('isotropic')


def locate_composition(tables: ClusterTables, concentrations: BySpecies) -> tuple[Region, Array]:
    """The region that holds just these concentrations, and its fractions."""
    region = describe_region(tables.lattice, concentrations=concentrations)
    polytopes = build_polytopes(region)
    open_groups = [group for polytope in polytopes if len(polytope.vertices) > 1 for group in polytope.groups]
    if open_groups:
        names = ', '.join(region.groups[group].name for group in open_groups)
        raise ValueError(
            f'`concentrations` is {concentrations}, which leaves {names} open; '
            'give fractions for every active sublattice, or for all its site classes.'
        )
    return region, np.sum([polytope.vertices[0] for polytope in polytopes], axis=0)
