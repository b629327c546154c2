"""Well-conditioned coordinates for the searches."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from ce_design._support.arrays import Array
from ce_design.linear_model.tau import Information, Objective

# Searches add this to the whitened information, so that singular designs score high but finite.
RIDGE = 1e-6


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
    def create(cls, objective: Objective, typical_rows: Array) -> 'WhitenedBasis':
        """The basis for designs whose information is about that of ``typical_rows``."""
        whitener = Information(objective.known_rows, typical_rows).whitener
        spectrum, rotation = np.linalg.eigh(whitener.T @ objective.domain @ whitener)
        spectrum[spectrum < 1e-15 * spectrum[-1]] = 0
        transform = whitener @ rotation
        known = objective.known_rows @ transform
        return cls(transform, known.T @ known, spectrum)

    @cached_property
    def ridged(self) -> Array:
        """``known`` made invertible."""
        return self.known + RIDGE * np.eye(len(self.known))
