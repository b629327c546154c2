"""Well-conditioned coordinates for the searches."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ce_design._support.arrays import Array
from ce_design.linear_model.factors import invert
from ce_design.linear_model.tau import Objective

# Searches add this to the whitened information, so that singular designs score high but finite.
RIDGE = 1e-6
# An eigenvalue of the domain below this share of the largest is rounding noise.
LEAST_EIGENVALUE = 1e-15


@dataclass(frozen=True)
class WhitenedBasis:
    """Coordinates in which a typical design has unit information and D is diagonal.

    τ does not depend on the basis (Eq. 31), and these keep low-rank updates accurate.

    Attributes
    ----------
    transform
        Takes rows into the basis, of shape (p, rank).
    known
        Λ plus the information of the fixed data, in the basis.
    spectrum
        The diagonal of D in the basis.
    """

    transform: Array
    known: Array
    spectrum: Array

    @classmethod
    def create(cls, objective: Objective, typical_rows: Array) -> WhitenedBasis:
        """The basis for designs whose information is about that of ``typical_rows``."""
        whitener = objective.information(typical_rows).whitener
        spectrum, rotation = np.linalg.eigh(whitener.T @ objective.domain @ whitener)
        spectrum[spectrum < LEAST_EIGENVALUE * spectrum[-1]] = 0
        transform = whitener @ rotation
        known = objective.known_rows @ transform
        return cls(transform, known.T @ known, spectrum)

    @cached_property
    def ridged(self) -> Array:
        """``known`` made invertible."""
        return self.known + RIDGE * np.eye(len(self.known))

    @cached_property
    def known_covariance(self) -> Array:
        """The inverse of ``ridged``: M before any row is added."""
        return invert(self.ridged)

    @cached_property
    def domain_root(self) -> Array:
        """L with LLᵀ = D, of shape (rank, rank of D)."""
        return np.diag(np.sqrt(self.spectrum))[:, self.spectrum > 0]

    @cached_property
    def principal_root(self) -> Array:
        """Another such L, whose columns are independent before any row is added, the most uncertain first."""
        needed = self.spectrum > 0
        roots = np.sqrt(self.spectrum[needed])
        rotation = np.linalg.eigh(self.known_covariance[np.ix_(needed, needed)] * np.outer(roots, roots))[1]
        root = np.zeros((len(needed), len(roots)))
        root[needed] = roots[:, None] * rotation[:, ::-1]
        return root
