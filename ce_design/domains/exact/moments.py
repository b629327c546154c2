"""Cluster vectors as polynomials in the mean point functions u, and the exact moments of u.

docs/theory.md derives the generating functions used here.
"""

from functools import cache, cached_property

import numpy as np
from scipy.sparse import csr_array
from scipy.special import comb, poch

from ce_design._support.arrays import Array
from ce_design.adapters.cluster_tables import ClusterTables
from ce_design.compositions.cell_compositions import CellCompositions, Layer
from ce_design.compositions.polytope import Face, Polytope
from ce_design.compositions.region import Region
from ce_design.domains.exact.monomials import Monomials, get_monomials


class AlloyPolynomials:
    """The means u of the point functions on each group of a region.

    Attributes
    ----------
    group
        The group of each variable of u.
    order
        The most sites in a cluster.
    monomials
        The monomials of u up to twice that order. Moments are listed in their order.
    of_fractions
        The linear map from the site fractions to u.
    of_site
        ``of_site[b, a]`` is the variable of function a on basis site b, or −1 for the constant.
    """

    def __init__(self, tables: ClusterTables, region: Region) -> None:
        self.tables = tables
        self.region = region
        self.group = np.repeat(np.arange(len(region.groups)), [len(g.symbols) - 1 for g in region.groups])
        self.of_fractions = np.zeros((len(region.group_of_fraction), len(self.group)))
        self.of_site = np.full(tables.point_functions.shape[:2], -1)
        for index, (group, part) in enumerate(zip(region.groups, region.slices)):
            own = np.flatnonzero(self.group == index)
            size = len(group.symbols)
            self.of_fractions[part, own] = tables.point_functions[group.sites[0], 1:size, :size].T
            self.of_site[list(group.sites), 1:size] = own
        self.order = max(int(tables.orders.max()), 1)
        self.monomials = get_monomials(len(self.group), 2 * self.order)

    @cached_property
    def polynomials(self) -> tuple[Array, Array]:
        """The monomials m that occur in the random alloy's cluster vector x = C·m(u), and the matrix C."""
        columns: list[Array] = [np.zeros(1, dtype=int)]
        places: list[Array] = [np.zeros(1, dtype=int)]
        weights: list[Array] = [np.ones(1)]
        for terms in self.tables.terms:
            sites, counts = np.unique(terms.clusters[..., 0], axis=0, return_counts=True)
            # Multiply the constant by each site's variable in turn.
            place = np.zeros((len(sites), len(terms.functions)), dtype=np.int64)
            for site, function in zip(sites.T, terms.functions.T):
                place = self.monomials.times[place, self.of_site[site[:, None], function]]
            columns.append(np.tile(terms.columns, len(sites)))
            places.append(place.ravel())
            weights.append(np.outer(counts, terms.weights).ravel())
        used, inverse = np.unique(np.concatenate(places), return_inverse=True)
        coefficients = np.zeros((len(self.tables), len(used)))
        np.add.at(coefficients, (np.concatenate(columns), inverse), np.concatenate(weights))
        return used, coefficients

    def alloy_vectors(self, fractions: Array) -> Array:
        """The cluster vectors of infinite random alloys, for rows of site fractions."""
        used, coefficients = self.polynomials
        return self.monomials.evaluate(fractions @ self.of_fractions, used) @ coefficients.T

    def average_alloys(self, moments: Array) -> Array:
        """D = C G Cᵀ for infinite random alloys whose u has these moments (Eqs. 26 to 29)."""
        used, coefficients = self.polynomials
        gram = moments[self.monomials.products(used, used)]
        return coefficients @ gram @ coefficients.T

    def point_moments(self, fractions: Array) -> Array:
        """The moments at one composition."""
        return self.monomials.evaluate(fractions[None] @ self.of_fractions, np.arange(len(self.monomials)))[0]

    def uniform_moments(self, polytopes: list[Polytope]) -> Array:
        """The moments for fractions that are uniform over a product of polytopes."""
        moments = np.ones(len(self.monomials))
        for polytope in polytopes:
            own = np.isin(self.group, polytope.groups)
            monomials = get_monomials(int(own.sum()), self.monomials.degree)
            series = _cone_series(polytope.body, monomials, self.of_fractions[:, own])
            moments *= self._series_to_moments(own, monomials, series / series[0], len(polytope.body.directions) + 1)
        return moments

    def dirichlet_moments(self, parameters: Array) -> Array:
        """The moments for fractions that follow a Dirichlet distribution on each group."""
        moments = np.ones(len(self.monomials))
        for index, part in enumerate(self.region.slices):
            own = self.group == index
            monomials = get_monomials(int(own.sum()), self.monomials.degree)
            series = monomials.one()
            for corner, parameter in zip(self.of_fractions[part, own], parameters[part]):
                series = monomials.divide(series, corner, parameter)
            moments *= self._series_to_moments(own, monomials, series, parameters[part].sum())
        return moments

    def cell_moments(self, compositions: CellCompositions, *, by_occupation: bool) -> Array:
        """The means of products of point functions on distinct sites of a cell, which are hypergeometric."""
        monomials = self.monomials
        series = monomials.one()[None]
        chances = compositions.chances(by_occupation=by_occupation)
        for layer, chance, corner in zip(compositions.layers, chances, self.of_fractions):
            series = _advance_series(series, layer, chance, corner, monomials)
        # The ways to pick each monomial's sites: N (N − 1) ⋯ on each group.
        ways = np.ones(len(monomials))
        for index, group in enumerate(self.region.groups):
            n_sites = compositions.size * len(group.sites)
            falling = np.cumprod([1.0, *(n_sites - np.arange(monomials.degree))])
            ways *= falling[monomials.exponents[:, self.group == index].sum(axis=1)]
        # Products of more sites than the cell has cancel in every sum, so any value serves for them.
        return np.divide(series[0] * monomials.factorials, ways, out=np.zeros(len(ways)), where=ways != 0)

    def _series_to_moments(self, own: Array, monomials: Monomials, series: Array, total: float) -> Array:
        """Turn the series of one independent set of variables into its factor of every moment."""
        moments = series * monomials.factorials / poch(total, monomials.degrees)
        return moments[monomials.index(self.monomials.exponents[:, own])]


def _advance_series(series: Array, layer: Layer, chances: Array, corner: Array, monomials: Monomials) -> Array:
    """Carry the series of each node of the graph of compositions along the edges of one layer.

    An edge with n atoms multiplies by (1 + t · corner)ⁿ, which Horner's rule sums power by power.
    """
    by_target = np.argsort(layer.targets)
    bounds = np.cumsum([0, *np.bincount(layer.targets)])
    n_targets = len(bounds) - 1
    most_atoms = layer.counts.max()
    result = np.zeros((n_targets, len(monomials)))
    for power in range(min(monomials.degree, most_atoms), -1, -1):
        result = monomials.multiply(result, corner)
        weights = chances * comb(np.arange(most_atoms + 1), power)[layer.counts]
        edges = csr_array((weights[by_target], layer.sources[by_target], bounds), (n_targets, len(series)))
        # Higher monomials would pass the top degree in the multiplications to come.
        width = monomials.count(monomials.degree - power)
        result[:, :width] += edges @ series[:, :width]
    return result


def _cone_series(body: Face, monomials: Monomials, to_variables: Array) -> Array:
    """The sum over a triangulation of volume · Π 1 / (1 − t · corner)."""

    @cache
    def series(face: Face) -> Array:
        base = np.zeros(len(monomials)) if face.cones else monomials.one()
        for height, facet in face.cones:
            base += height * series(facet)
        return monomials.divide(base, face.apex @ to_variables)

    return series(body)
