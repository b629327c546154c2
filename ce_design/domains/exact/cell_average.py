"""The exact second moments of cluster vectors over the occupations of finite cells.

A cluster vector is a polynomial in the point functions of the cell's distinct sites. Two such polynomials
are correlated only through the sets of sites T that they share, so D = Σ_T J_T W_T J_Tᵀ. J_T holds the
derivatives with respect to the functions on T, and W_T the means of their covariances. See docs/theory.md.
"""

from typing import NamedTuple

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled
from ce_design._support.progress import progress_bar
from ce_design.domains.exact.moments import AlloyPolynomials
from ce_design.domains.exact.shared_sites import ClusterOverlaps, find_overlaps
from ce_design.lattice.supercells import locate_points

PANEL = 128


class TermTable(NamedTuple):
    """A snapshot's terms as flat arrays."""

    functions: Array
    columns: Array
    weights: Array
    products: Array  # products[b, f, g, h]: the share of function h in f · g, on basis site b
    n_functions: Array  # per basis site, without the constant
    variables: Array
    times: Array


class Derivatives(NamedTuple):
    """Sparse pieces of J. Piece k has the entries from ``bounds[k]`` to ``bounds[k + 1]``."""

    bounds: Array
    columns: Array
    codes: Array
    amounts: Array


class CellAverager:
    """Averages over the occupations of any cell of one cluster space."""

    def __init__(self, variables: AlloyPolynomials) -> None:
        self._variables, tables = variables, variables.tables
        self._products = np.zeros((*tables.point_functions.shape, tables.point_functions.shape[1]))
        for site, size in enumerate(tables.lattice.n_species):
            functions = tables.point_functions[site, :size, :size]
            self._products[site, :size, :size, :size] = (functions[:, None] * functions) @ np.linalg.inv(functions)
        self._products[np.abs(self._products) < 1e-13] = 0

        order, blocks = variables.order, tables.terms
        ends = np.cumsum([0, *(len(terms.columns) for terms in blocks)])
        spans = [(start, end, terms.clusters.shape[1]) for start, end, terms in zip(ends, ends[1:], blocks)]
        self._points = np.concatenate([_pad(terms.clusters, order) for terms in blocks])
        # Per cluster: its first and last term, and its order.
        self._spans = np.repeat(spans, [len(terms.clusters) for terms in blocks], axis=0)
        self._table = TermTable(
            np.concatenate([_pad(terms.functions, order) for terms in blocks]),
            np.concatenate([terms.columns for terms in blocks]),
            np.concatenate([terms.weights for terms in blocks]),
            self._products,
            tables.lattice.n_species - 1,
            variables.of_site,
            variables.monomials.times,
        )

    def average(self, cells: list[tuple[Array, Array, Array]]) -> Array:
        """D over cells, given size by size as their forms, their shares and the moments of their sites."""
        met = [[self._meet(hnf) for hnf in hnfs] for hnfs, _, _ in cells]
        # A cluster's derivatives depend only on how it wraps and meets T, which repeats from cell to cell.
        cases = np.concatenate([cases for same_size in met for _, cases in same_size])
        mixer = np.random.default_rng(0).integers(2**63, size=cases.shape[1])
        _, first, pieces = np.unique(cases @ mixer, return_index=True, return_inverse=True)
        derivatives = Derivatives(*_differentiate(self._table, cases[first]))

        upper = np.zeros((len(self._variables.tables),) * 2)
        with progress_bar('Domain matrix', len(pieces)) as bar:
            for same_size, (_, shares, moments) in zip(met, cells):
                couplings = {}
                for (overlaps, _), share in zip(same_size, shares):
                    own, pieces = np.split(pieces, [overlaps.bounds[-1]])
                    cuts = np.flatnonzero(np.diff(overlaps.kinds, axis=0, prepend=-2, append=-2).any(axis=1))
                    for start, end in zip(cuts, cuts[1:]):
                        kind = tuple(group for group in overlaps.kinds[start].tolist() if group >= 0)
                        if kind not in couplings:
                            couplings[kind] = self._coupling(kind, moments)
                        bounds, weights = (overlaps.bounds[start : end + 1], share * overlaps.weights[start:end])
                        _accumulate(derivatives, own, bounds, weights, couplings[kind], upper, not kind)
                    bar.update(len(own))
        upper[0, 0] = 1
        return upper + np.triu(upper, 1).T

    def _meet(self, hnf: Array) -> tuple[ClusterOverlaps, Array]:
        """A cell's meetings, and for each the case that :func:`_differentiate` takes."""
        region = self._variables.region
        sites = locate_points(hnf, self._points.reshape(-1, 4), len(region.lattice))[0].reshape(len(self._points), -1)
        overlaps = find_overlaps(region, hnf, sites, np.ascontiguousarray(self._spans[:, 2]))
        first_places = np.argmax(sites[:, :, None] == sites[:, None], axis=2)
        clusters = np.hstack([self._spans, self._points[..., 0], first_places])
        return overlaps, np.hstack([clusters[overlaps.clusters], overlaps.places])

    def _coupling(self, kind: tuple[int, ...], moments: Array) -> Array:
        """W for shared sites in these groups: the mean of Π cov(a, b) times two monomials of the other sites."""
        variables, monomials = self._variables, self._variables.monomials
        table = moments[None, None]
        for step, group in enumerate(kind, 1):
            site = variables.region.groups[group].sites[0]
            own = np.flatnonzero(variables.group == group)
            products = self._products[site, 1 : len(own) + 1, 1 : len(own) + 1, : len(own) + 1]
            lower = np.arange(monomials.count(monomials.degree - 2 * step))
            once = monomials.times[lower][:, own]
            covariances = table[..., np.column_stack([lower, once])] @ products.reshape(-1, len(own) + 1).T
            covariances -= table[..., monomials.times[once][..., own].reshape(len(lower), -1)]
            side = len(table) * len(own)
            covariances = covariances.reshape(*covariances.shape[:3], len(own), len(own))
            table = covariances.transpose(0, 3, 1, 4, 2).reshape(side, side, len(lower))
        rest = np.arange(monomials.count(variables.order - len(kind)))
        side = len(table) * len(rest)
        return np.ascontiguousarray(table[..., monomials.products(rest, rest)].transpose(2, 0, 3, 1)).reshape(
            side, side
        )


def _pad(array: Array, order: int) -> Array:
    return array[:, np.minimum(np.arange(order), array.shape[1] - 1)]


@compiled
def _differentiate(table: TermTable, cases: Array) -> tuple[Array, Array, Array, Array]:
    """One cluster's derivatives with respect to the functions on T, for each case.

    A case lists the cluster's first and last term and its order; its basis sites; for each of its sites the
    first place that holds the same one; and the places of T. A code is the monomial that the other sites
    leave, then the functions on T.
    """
    most, widest = table.functions.shape[1], table.products.shape[1]
    bounds, n_entries = np.zeros(len(cases) + 1, dtype=np.int64), 0
    columns, codes, amounts = np.zeros(1024, dtype=np.uint32), np.zeros(1024, dtype=np.uint32), np.zeros(1024)
    capacity = widest ** (most // 2) + 1
    partial, shares = np.zeros((2, capacity, 2), dtype=np.int64), np.zeros((2, capacity))
    factors, strides = np.zeros((2, widest)), np.zeros(most, dtype=np.int64)
    for index in range(len(cases)):
        case = cases[index]
        order, basis, firsts, places = case[2], case[3:], case[3 + most :], case[3 + 2 * most :]
        stride = 1
        for q in range(most):
            strides[q] = 0
        for k in range(most - 1, -1, -1):
            if places[k] >= 0:
                strides[places[k]] = stride
                stride *= table.n_functions[basis[places[k]]]

        for term in range(case[0], case[1]):
            side, count = 0, 1
            partial[0, 0, 0], partial[0, 0, 1], shares[0, 0] = 0, 0, table.weights[term]
            for q in range(order):
                if firsts[q] != q:
                    continue
                # The functions that wrap onto this site multiply to a sum of single ones.
                for h in range(widest):
                    factors[0, h] = h == table.functions[term, q]
                for later in range(q + 1, order):
                    if firsts[later] == q:
                        for h in range(widest):
                            factors[1, h], factors[0, h] = factors[0, h], 0.0
                        for f in range(widest):
                            for h in range(widest if factors[1, f] else 0):
                                factors[0, h] += (
                                    factors[1, f] * table.products[basis[q], f, table.functions[term, later], h]
                                )
                grown = 0
                for h in range(int(strides[q] > 0), widest):
                    for k in range(count if abs(factors[0, h]) > 1e-13 else 0):
                        code, monomial = partial[side, k, 0], partial[side, k, 1]
                        if strides[q] > 0:
                            code += strides[q] * (h - 1)
                        elif h > 0:
                            monomial = table.times[monomial, table.variables[basis[q], h]]
                        partial[1 - side, grown, 0], partial[1 - side, grown, 1] = code, monomial
                        shares[1 - side, grown] = shares[side, k] * factors[0, h]
                        grown += 1
                side, count = 1 - side, grown
            while n_entries + count > len(amounts):
                columns, codes = np.concatenate((columns, columns)), np.concatenate((codes, codes))
                amounts = np.concatenate((amounts, amounts))
            for k in range(count):
                columns[n_entries], amounts[n_entries] = table.columns[term], shares[side, k]
                codes[n_entries] = partial[side, k, 0] + stride * partial[side, k, 1]
                n_entries += 1
        bounds[index + 1] = n_entries
    return bounds, columns, codes, amounts


@compiled
def _accumulate(
    derivatives: Derivatives,
    pieces: Array,
    bounds: Array,
    weights: Array,
    coupling: Array,
    upper: Array,
    is_empty_set: bool,
) -> None:
    """Add J W Jᵀ to the upper triangle of D, for sets that share one W."""
    rows, columns = np.zeros(len(upper), dtype=np.uint32), np.zeros(len(upper), dtype=np.uint32)
    for index in range(len(weights)):
        own = pieces[bounds[index] : bounds[index + 1]]
        widths = np.zeros(len(upper), dtype=np.uint32)
        for piece in own:
            for entry in range(np.uint64(derivatives.bounds[piece]), np.uint64(derivatives.bounds[piece + 1])):
                column = derivatives.columns[entry]
                widths[column] = max(widths[column], derivatives.codes[entry] + 1)
        n_rows = 0
        for column in range(len(upper)):
            rows[column], columns[n_rows] = n_rows, column
            n_rows += widths[column] > 0
        jacobian = np.zeros((n_rows, len(coupling)))
        for piece in own:
            for entry in range(np.uint64(derivatives.bounds[piece]), np.uint64(derivatives.bounds[piece + 1])):
                jacobian[rows[derivatives.columns[entry]], derivatives.codes[entry]] += derivatives.amounts[entry]

        # Rows of low order end early, so each panel of rows is multiplied only as far as it reaches.
        coupled = np.empty((n_rows, len(coupling)))
        for start in range((n_rows - 1) // PANEL * PANEL, -1, -PANEL):
            end, width = min(start + PANEL, n_rows), 0
            for a in range(start, end):
                width = max(width, widths[columns[a]])
            panel = _leading(jacobian[start:end], width)
            np.dot(panel, coupling[:width], coupled[start:end])
            block = np.dot(panel, _leading(coupled[start:], width).T)
            for a in range(start, end):
                target, source = upper[columns[a]], block[a - start]
                for b in range(np.uint64(a), np.uint64(n_rows)):
                    target[columns[b]] += weights[index] * source[b - np.uint64(start)]
                if is_empty_set:
                    upper[0, columns[a]] += weights[index] * coupled[a, 0]


@compiled
def _leading(matrix: Array, width: int) -> Array:
    """The first columns of a matrix, contiguous."""
    if width == matrix.shape[1]:
        return matrix
    part = np.empty((len(matrix), width))
    for a in range(len(matrix)):
        for b in range(width):
            part[a, b] = matrix[a, b]
    return part
