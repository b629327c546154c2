"""The derivatives of one cluster's terms with respect to the point functions on some of its sites, T."""

from typing import NamedTuple

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled

# Products of point functions have coefficients of order 1, so anything below this is rounding.
ROUNDING = 1e-13


class TermTable(NamedTuple):
    """The terms of a cluster space as flat arrays, and the algebra of their point functions."""

    orbit_starts: Array  # the first term of each orbit
    orders: Array  # per orbit
    functions: Array  # per term: the function on each site
    columns: Array  # per term
    weights: Array  # per term
    products: Array  # products[b, f, g, h]: the share of function h in f · g, on basis site b
    n_functions: Array  # per basis site, without the constant
    variables: Array  # AlloyPolynomials.of_site
    times: Array  # Monomials.times


class Cases(NamedTuple):
    """All that a cluster's derivatives depend on, with a row for each case. A place is a site's index in a cluster."""

    orbits: Array
    basis_sites: Array
    first_places: Array  # per place: the first place that wraps onto the same site of the cell
    shared_places: Array  # the places of T's sites, padded with −1


class Derivatives(NamedTuple):
    """A sparse matrix for each case. That of case k has the entries from ``bounds[k]`` to ``bounds[k + 1]``.

    An entry lies in a column of the cluster vector, and at a code. The code numbers the monomial that the
    other sites leave, and within that the functions on T.
    """

    bounds: Array
    columns: Array
    codes: Array
    amounts: Array


class _Expansion(NamedTuple):
    """A term multiplied out over some of its sites."""

    shared: Array  # the code of the functions on T
    monomials: Array
    shares: Array


@compiled
def differentiate(table: TermTable, cases: Cases) -> Derivatives:
    """The derivatives of each case."""
    max_order = table.functions.shape[1]
    max_species = table.products.shape[1]
    # Only a site that a cluster holds twice or more turns one term into several.
    capacity = max_species ** (max_order // 2)
    shared = np.zeros(capacity, dtype=np.int64)
    monomials = np.zeros(capacity, dtype=np.int64)
    shares = np.zeros(capacity)
    expansion = _Expansion(shared, monomials, shares)
    factors = np.zeros(max_species)
    scratch = np.zeros(max_species)
    bounds = np.zeros(len(cases.orbits) + 1, dtype=np.int64)
    columns = []
    codes = []
    amounts = []
    for case, orbit in enumerate(cases.orbits):
        basis_sites = cases.basis_sites[case]
        first_places = cases.first_places[case, : table.orders[orbit]]
        strides, n_shared_codes = _shared_strides(table.n_functions, basis_sites, cases.shared_places[case])
        for term in range(table.orbit_starts[orbit], table.orbit_starts[orbit + 1]):
            shared[0] = 0
            monomials[0] = 0
            shares[0] = table.weights[term]
            count = 1
            for place in range(len(first_places)):
                if first_places[place] == place:
                    _multiply_on_site(table, term, basis_sites[place], first_places, place, factors, scratch)
                    count = _expand(table, basis_sites[place], strides[place], factors, expansion, count)
            for k in range(count):
                columns.append(np.uint32(table.columns[term]))
                codes.append(np.uint32(monomials[k] * n_shared_codes + shared[k]))
                amounts.append(shares[k])
        bounds[case + 1] = len(amounts)
    return Derivatives(bounds, np.array(columns), np.array(codes), np.array(amounts))


@compiled
def _shared_strides(n_functions: Array, basis_sites: Array, shared_places: Array) -> tuple[Array, int]:
    """What each place's function counts in the code of T, or 0 outside T; and the number of such codes."""
    strides = np.zeros(len(shared_places), dtype=np.int64)
    n_codes = 1
    for place in shared_places[::-1]:
        if place >= 0:
            strides[place] = n_codes
            n_codes *= n_functions[basis_sites[place]]
    return strides, n_codes


@compiled
def _multiply_on_site(
    table: TermTable, term: int, site: int, first_places: Array, place: int, factors: Array, scratch: Array
) -> None:
    """Write the product of a term's functions that wrap onto ``place`` as a sum of single ones, into ``factors``."""
    functions = table.functions
    products = table.products
    for h in range(len(factors)):
        factors[h] = 1.0 if h == functions[term, place] else 0.0
    for later in range(place + 1, len(first_places)):
        if first_places[later] != place:
            continue
        for h in range(len(factors)):
            scratch[h] = factors[h]
        for h in range(len(factors)):
            factors[h] = 0
            for f in range(len(factors)):
                factors[h] += scratch[f] * products[site, f, functions[term, later], h]


@compiled
def _expand(table: TermTable, site: int, stride: int, factors: Array, expansion: _Expansion, count: int) -> int:
    """Multiply the first ``count`` entries by one site's sum of functions. Returns the new count.

    On T, where ``stride`` is not 0, the constant has no derivative. Elsewhere a function becomes its variable.
    """
    shared, monomials, shares = expansion
    times = table.times
    variables = table.variables
    is_shared = stride > 0
    first_function = 1 if is_shared else 0
    new_count = 0
    for function in range(first_function, len(factors)):
        if abs(factors[function]) > ROUNDING:
            new_count += count
    # Each function gets a copy of the entries. The copies fill in from the back, so the originals go last.
    start = new_count
    for function in range(first_function, len(factors)):
        if abs(factors[function]) <= ROUNDING:
            continue
        start -= count
        for k in range(count):
            shared[start + k] = shared[k] + stride * (function - 1)
            shares[start + k] = shares[k] * factors[function]
            if is_shared or function == 0:
                monomials[start + k] = monomials[k]
            else:
                monomials[start + k] = times[monomials[k], variables[site, function]]
    return new_count
