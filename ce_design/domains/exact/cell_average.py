"""The exact second moments of cluster vectors over the occupations of finite cells.

A cluster vector is a polynomial in the point functions of the cell's distinct sites. Two such polynomials
are correlated only through the sets of sites T that they share, so D = Σ_T J_T W_T J_Tᵀ. J_T holds the
derivatives with respect to the functions on T, and W_T the means of their covariances. See docs/theory.md.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from ce_design._support.arrays import Array
from ce_design._support.progress import progress_bar
from ce_design.adapters.cluster_tables import ClusterTables, Terms
from ce_design.domains.exact.case_sums import SharedSets, add_sets
from ce_design.domains.exact.derivatives import ROUNDING, Cases, Derivatives, TermTable, differentiate
from ce_design.domains.exact.integer_rows import distinct_rows, hash_integers
from ce_design.domains.exact.moments import AlloyPolynomials
from ce_design.domains.exact.shared_sites import ClusterOverlaps, find_overlaps, wrap_clusters

# Derivatives are compared in whole multiples of this. Rounding can at worst keep two equal ones apart.
RESOLUTION = 2.0**-48


class _Cell(NamedTuple):
    """How the clusters lie in one cell."""

    first_places: Array  # per cluster, as in Cases
    overlaps: ClusterOverlaps


class CellAverager:
    """Averages over the occupations of any cell of one cluster space."""

    def __init__(self, polynomials: AlloyPolynomials) -> None:
        tables = polynomials.tables
        orbits = [_empty_cluster(tables), *tables.terms]
        self._polynomials = polynomials
        self._points = np.concatenate([_pad(terms.clusters, polynomials.order) for terms in orbits])
        self._orbit_of_cluster = np.repeat(np.arange(len(orbits)), [len(terms.clusters) for terms in orbits])
        self._column_spans = np.array([(terms.columns.min(), terms.columns.max() + 1) for terms in orbits])
        self._table = TermTable(
            orbit_starts=np.cumsum([0, *(len(terms.columns) for terms in orbits)]),
            orders=np.array([terms.clusters.shape[1] for terms in orbits]),
            functions=np.concatenate([_pad(terms.functions, polynomials.order) for terms in orbits]),
            columns=np.concatenate([terms.columns for terms in orbits]),
            weights=np.concatenate([terms.weights for terms in orbits]),
            products=_product_table(tables),
            n_functions=tables.lattice.n_species - 1,
            variables=polynomials.of_site,
            times=polynomials.monomials.times,
        )

    def average(self, cells: list[tuple[Array, Array, Array]]) -> Array:
        """D over cells, given size by size as their forms, their shares and the moments of their sites."""
        hnfs, shares, moments = zip(*cells)
        placed = [self._place(hnf) for hnf in np.concatenate(hnfs)]
        derivatives, orbit_of_case, counts = self._count_cases(placed)
        n_sets = [len(cell.overlaps.weights) for cell in placed]
        weights = np.concatenate([cell.overlaps.weights for cell in placed]) * np.repeat(np.concatenate(shares), n_sets)
        sizes = np.repeat(np.repeat(np.arange(len(hnfs)), [len(same) for same in hnfs]), n_sets)
        kinds, kind_of_set = np.unique(np.vstack([cell.overlaps.kinds for cell in placed]), axis=0, return_inverse=True)

        upper = np.zeros((len(self._polynomials.tables),) * 2)
        with progress_bar('Domain matrix', len(kinds)) as bar:
            for index, kind in enumerate(kinds):
                own = np.flatnonzero(kind_of_set.ravel() == index)
                used_sizes, own_sizes = np.unique(sizes[own], return_inverse=True)
                groups = kind[kind >= 0]
                couplings = np.array([self._coupling(groups, moments[size]) for size in used_sizes], order='C')
                spans = np.column_stack([self._column_spans, self._count_codes(groups)])[orbit_of_case]
                add_sets(SharedSets(counts[own], weights[own], own_sizes), couplings, derivatives, spans, upper)
                bar.update()
        # The empty cluster is exactly 1 in every structure.
        upper[0, 0] = 1
        return np.where(np.tri(len(upper), dtype=bool), upper.T, upper)

    def _place(self, hnf: Array) -> _Cell:
        region = self._polynomials.region
        sites, first_places = wrap_clusters(hnf, self._points, len(region.lattice))
        return _Cell(first_places, find_overlaps(region, hnf, sites, first_places))

    def _count_cases(self, placed: list[_Cell]) -> tuple[Derivatives, Array, csr_array]:
        """The derivatives and the orbit of each case, and how often each set of each cell meets each case.

        A cluster's derivatives depend only on how it wraps and where it holds T, which repeats from cell to cell.
        """
        clusters = np.concatenate([cell.overlaps.clusters for cell in placed])
        cases = Cases(
            orbits=self._orbit_of_cluster[clusters],
            basis_sites=self._points[..., 0].astype(np.int32)[clusters],
            first_places=np.vstack([cell.first_places[cell.overlaps.clusters] for cell in placed]),
            shared_places=np.vstack([cell.overlaps.places for cell in placed]),
        )
        cases, case_of_overlap = _distinct_cases(cases)
        derivatives = differentiate(self._table, cases)
        # Cases that an orbit's symmetry relates have the same derivatives.
        case_of_overlap = _representatives(derivatives, cases.orbits)[case_of_overlap]
        set_starts = np.cumsum([0, *(len(cell.overlaps.weights) for cell in placed)])
        set_of_overlap = np.concatenate([cell.overlaps.sets + start for cell, start in zip(placed, set_starts)])
        shape = (set_starts[-1], len(cases.orbits))
        return derivatives, cases.orbits, csr_array((np.ones(len(clusters)), (set_of_overlap, case_of_overlap)), shape)

    def _count_codes(self, groups: Array) -> Array:
        """How many codes the derivatives of each orbit may use, for shared sites in these groups."""
        polynomials = self._polynomials
        n_shared_codes = int(np.prod(np.bincount(polynomials.group, minlength=groups.max(initial=0) + 1)[groups]))
        n_monomials = [polynomials.monomials.count(order - len(groups)) for order in self._table.orders.tolist()]
        return n_shared_codes * np.array(n_monomials)

    def _coupling(self, groups: Array, moments: Array) -> Array:
        """W for shared sites in these groups: the mean of Π cov(a, b) times two monomials of the other sites."""
        polynomials = self._polynomials
        monomials = polynomials.monomials
        table = moments[None, None]
        for n_shared, group in enumerate(groups, 1):
            table = self._share_site(table, group, monomials.degree - 2 * n_shared)
        others = np.arange(monomials.count(polynomials.order - len(groups)))
        side = len(others) * len(table)
        return table[..., monomials.products(others, others)].transpose(2, 0, 3, 1).reshape(side, side)

    def _share_site(self, table: Array, group: int, degree: int) -> Array:
        """Extend ``table[functions on T, functions on T, monomial]`` by a shared site, for monomials to ``degree``.

        The new factor is cov(a, b) = ⟨ab⟩ − ⟨a⟩⟨b⟩, in which the product ab is a sum of single functions.
        """
        polynomials = self._polynomials
        times = polynomials.monomials.times
        variables = np.flatnonzero(polynomials.group == group)
        n_functions = len(variables)
        site = polynomials.region.groups[group].sites[0]
        products = self._table.products[site, 1 : n_functions + 1, 1 : n_functions + 1, : n_functions + 1]

        monomials = np.arange(polynomials.monomials.count(degree))
        times_one = times[monomials][:, variables]
        times_two = times[times_one][..., variables].reshape(len(monomials), -1)
        covariances = table[..., np.column_stack([monomials, times_one])] @ products.reshape(-1, n_functions + 1).T
        covariances -= table[..., times_two]
        covariances = covariances.reshape(len(table), len(table), len(monomials), n_functions, n_functions)
        side = len(table) * n_functions
        return covariances.transpose(0, 3, 1, 4, 2).reshape(side, side, len(monomials))


def _empty_cluster(tables: ClusterTables) -> Terms:
    """Column 0 as an orbit like the others: the constant function on one site."""
    cluster = np.zeros((1, 1, 4), dtype=np.int64)
    cluster[0, 0, 0] = np.argmax(tables.lattice.n_species)
    return Terms(cluster, np.zeros((1, 1), dtype=np.int64), np.zeros(1, dtype=np.int64), np.ones(1))


def _pad(array: Array, order: int) -> Array:
    """Repeat the last site of each cluster or term, up to ``order`` sites."""
    return np.take(array, np.arange(order), axis=1, mode='clip')


def _product_table(tables: ClusterTables) -> Array:
    """``products[b, f, g, h]``: the share of the point function h in the product f · g, on the basis site b."""
    products = np.zeros((*tables.point_functions.shape, tables.point_functions.shape[1]))
    for site, size in enumerate(tables.lattice.n_species):
        functions = tables.point_functions[site, :size, :size]
        products[site, :size, :size, :size] = (functions[:, None] * functions) @ np.linalg.inv(functions)
    products[np.abs(products) < ROUNDING] = 0
    return products


def _distinct_cases(cases: Cases) -> tuple[Cases, Array]:
    """The distinct cases, in order of orbit, and for each given case its index among those."""
    examples, classes = distinct_rows(cases.orbits, *cases.basis_sites.T, *cases.first_places.T, *cases.shared_places.T)
    order = np.argsort(cases.orbits[examples], kind='stable')
    return Cases(*(field[examples[order]] for field in cases)), np.argsort(order)[classes]


def _representatives(derivatives: Derivatives, orbits: Array) -> Array:
    """For each case, the one that stands for all cases of its orbit with the same derivatives."""
    amounts = np.rint(derivatives.amounts / RESOLUTION).astype(np.int64)
    # A case is known by the sum of its entries' hashes, taken as a difference of their running sum.
    running = np.zeros(len(amounts) + 1, dtype=np.uint64)
    np.cumsum(hash_integers(derivatives.columns, derivatives.codes, amounts), out=running[1:])
    examples, classes = distinct_rows(orbits, np.diff(running[derivatives.bounds]))
    return examples[classes]
