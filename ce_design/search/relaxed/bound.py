"""The lower bound on τ, which docs/theory_search.md derives.

For D = LLᵀ and any matrix H, every design A = A₀ + Σ xᵀx of at most n rows has

    τ ≥ 2 L : H − tr(HᵀA₀H) − Σ ‖xH‖² + all but the n largest eigenvalues of RᵀA₀⁻¹R,    R = L − A₀H

The sum is linear in the design, so its largest value is easy to find. The last term says that n rows can
measure only n directions. The bound holds for any H, and so wherever the relaxation that supplies H stops.
"""

from typing import NamedTuple

import numpy as np

from ce_design._support.arrays import Array
from ce_design.linear_model.basis import WhitenedBasis
from ce_design.search.problem import Limits, RowPool

# The error of an eigenvalue, as a share of the largest.
EIGENVALUE_ERROR = 1e-14


class Dual(NamedTuple):
    """The matrix H of the bound, and the L for which H = A⁻¹L, with A the relaxed design. Both are in a basis."""

    matrix: Array
    root: Array


class Scan(NamedTuple):
    """What a pass over a pool shows of a dual.

    Attributes
    ----------
    scale
        The multiple of H that gives the best bound. It is 1 once no row can improve the relaxed design.
    energy
        The largest tr(HᵀAH) of any design.
    merits
        Each row's ‖xH‖², set against what it uses of the limits.
    """

    scale: float
    energy: float
    merits: Array


def scan_pool(pool: RowPool, basis: WhitenedBasis, limits: Limits, dual: Dual) -> Scan:
    """Set a dual against every row of a pool."""
    total, merits = limits.best_total(pool.squared_norms(basis.transform @ dual.matrix))
    energy = total + float(np.sum(dual.matrix * (basis.ridged @ dual.matrix)))
    return Scan(float(np.sum(dual.root * dual.matrix)) / energy, energy, merits)


def leaves_directions_unmeasured(basis: WhitenedBasis, limits: Limits) -> bool:
    """Whether the domain has more directions than a design has rows."""
    return bool(limits.most_rows < np.count_nonzero(basis.spectrum))


def bound_tau(basis: WhitenedBasis, limits: Limits, dual: Dual, scan: Scan) -> float:
    """The bound from a dual, given its scan of all the rows that a design may hold."""
    is_short = leaves_directions_unmeasured(basis, limits)
    root = basis.principal_root if is_short else basis.domain_root
    # The dual covers the first columns of L, and is zero in the others.
    n_columns = dual.matrix.shape[1]
    overlap = float(np.sum(root[:, :n_columns] * dual.matrix))
    plain_bound = overlap**2 / scan.energy
    if not is_short:
        return plain_bound
    residual = root.copy()
    residual[:, :n_columns] -= scan.scale * (basis.ridged @ dual.matrix)
    variances = np.linalg.eigvalsh(residual.T @ basis.known_covariance @ residual)
    unmeasured = np.maximum(variances[: -limits.most_rows] - EIGENVALUE_ERROR * variances[-1], 0).sum()
    return max(plain_bound, float(2 * scan.scale * overlap - scan.scale**2 * scan.energy + unmeasured))
