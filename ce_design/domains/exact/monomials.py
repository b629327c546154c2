"""Polynomials in several variables as vectors of coefficients, cut off at some degree."""

from functools import cached_property, lru_cache
from math import comb

import numpy as np
from scipy.special import comb as binomial
from scipy.special import factorial

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled

# A cell's average holds a series of this length for each node of its graph of compositions.
MAX_MONOMIALS = 10**6


class Monomials:
    """All monomials up to ``degree``, in order of degree, so that each lower degree is a prefix.

    Attributes
    ----------
    exponents
        Of shape (number of monomials, ``n_variables``).
    degrees
        Their sums.
    """

    def __init__(self, n_variables: int, degree: int) -> None:
        self.n_variables = n_variables
        self.degree = degree
        if self.count(degree) > MAX_MONOMIALS:
            raise ValueError(
                f'An exact average over {n_variables} free fractions with clusters of {degree // 2} sites needs over '
                f'{MAX_MONOMIALS:,} moments; use fewer site classes or lower orders, or an EmpiricalDomain.'
            )
        steps = np.arange(n_variables)
        # _places[k, s]: what a monomial's place gains if its first k + 1 exponents sum to s.
        self._places = binomial(np.arange(degree + 1) + steps[:, None], steps[:, None] + 1).round().astype(np.int64)
        exponents = np.zeros((1, 0), dtype=np.int8)
        for _ in range(n_variables):
            spare_degrees = degree - exponents.sum(axis=1)
            rows, powers = np.nonzero(np.arange(degree + 1) <= spare_degrees[:, None])
            exponents = np.column_stack([exponents[rows], powers.astype(np.int8)])
        self.exponents = exponents[np.argsort(self.index(exponents))]
        self.degrees = self.exponents.sum(axis=1)

    def __len__(self) -> int:
        return len(self.exponents)

    def count(self, degree: int) -> int:
        """The number of monomials up to a degree."""
        return comb(self.n_variables + degree, degree) if degree >= 0 else 0

    def index(self, exponents: Array) -> Array:
        """The places of monomials, whose exponents lie along the last axis (the combinatorial number system)."""
        return self._places[np.arange(self.n_variables), np.cumsum(exponents, axis=-1)].sum(axis=-1)

    def products(self, first: Array, second: Array) -> Array:
        """The place of the product of each of the ``first`` monomials with each of the ``second``."""
        left = np.cumsum(self.exponents[first], axis=1)
        right = np.cumsum(self.exponents[second], axis=1)
        places = np.zeros((len(first), len(second)), dtype=np.int64)
        for k in range(self.n_variables):
            places += self._places[k, left[:, k, None] + right[:, k]]
        return places

    @cached_property
    def times(self) -> Array:
        """``times[m, v]`` is monomial m times variable v, for monomials below the top degree."""
        variables = self.index(np.eye(self.n_variables, dtype=np.int8))
        return self.products(np.arange(self.count(self.degree - 1)), variables)

    @cached_property
    def factorials(self) -> Array:
        """The product of the factorials of each monomial's exponents."""
        return np.prod(factorial(np.arange(self.degree + 1))[self.exponents], axis=1)

    def multiply(self, polynomials: Array, linear: Array) -> Array:
        """Polynomials, along the last axis, times Σ linear[v] · variable v."""
        rows = np.ascontiguousarray(polynomials.reshape(-1, len(self)))
        return _multiply(rows, self.times, np.ascontiguousarray(linear)).reshape(polynomials.shape)

    def divide(self, polynomial: Array, linear: Array, power: float = 1.0) -> Array:
        """A polynomial over (1 − Σ linear[v] · variable v)^power, by Horner's rule on the binomial series."""
        result = polynomial
        for k in range(self.degree, 0, -1):
            result = polynomial + (power + k - 1) / k * self.multiply(result, linear)
        return result

    def one(self) -> Array:
        """The constant polynomial."""
        return np.eye(1, len(self))[0]

    def evaluate(self, points: Array, monomials: Array) -> Array:
        """The values of some monomials at points, of shape (number of points, number of monomials)."""
        values = np.ones((len(points), len(monomials)))
        for variable, powers in zip(points.T, self.exponents[monomials].T):
            values *= np.vander(variable, self.degree + 1, increasing=True)[:, powers]
        return values


get_monomials = lru_cache(maxsize=8)(Monomials)


@compiled
def _multiply(polynomials: Array, times: Array, linear: Array) -> Array:
    products = np.zeros_like(polynomials)
    for row in range(len(polynomials)):
        for monomial in range(len(times)):
            if polynomials[row, monomial] != 0:
                for variable in range(len(linear)):
                    products[row, times[monomial, variable]] += linear[variable] * polynomials[row, monomial]
    return products
