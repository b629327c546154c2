"""A verdict on a set of training structures that a user already has."""

from dataclasses import dataclass
from itertools import combinations_with_replacement, product
from math import comb, prod

import numpy as np
import pandas as pd
from scipy.linalg import qr
from scipy.sparse.csgraph import connected_components

from ce_design._support.arrays import Array
from ce_design._support.checks import list_some
from ce_design._support.reports import Report
from ce_design.adapters.cluster_tables import ClusterTables
from ce_design.compositions.region import describe_region
from ce_design.domains.exact.moments import AlloyPolynomials
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.tau import Information
from ce_design.search.problem import RowPool

# A structure is redundant if the set does without it at a rise in τ below this share of 1/n.
REDUNDANT_SHARE = 0.1
MAX_GRID = 1500


@dataclass(frozen=True)
class Gap:
    """Parameters that the data cannot determine, and candidates that would.

    One parameter alone is unmeasured; several cannot be told apart. ``fixes`` are indices into the
    candidates, and ``closable`` says whether they close the gap fully.
    """

    parameters: tuple[int, ...]
    names: tuple[str, ...]
    fixes: tuple[int, ...]
    closable: bool

    def __str__(self) -> str:
        problem = 'is unmeasured' if len(self.names) == 1 else 'cannot be told apart'
        remedy = 'no candidate fixes this'
        if self.fixes:
            remedy = f'{"fixed" if self.closable else "partly fixed"} by candidates {list_some(self.fixes)}'
        return f'{list_some(self.names, 4)} {problem}; {remedy}'


@dataclass(frozen=True, eq=False, repr=False)
class Audit(Report):
    """How good a set is. Its indices count the base structures first, then the audited ones.

    Attributes
    ----------
    tau
        τ for the designer's domain and prior.
    rank
        The rank of the cluster vectors alone; least squares needs ``n_parameters``.
    gaps
        The orbits that are unmeasured or cannot be told apart.
    duplicates
        For each structure that is equivalent to an earlier one, the index of that one.
    redundant
        Structures that can all be dropped together, at the same rank and almost the same τ.
    n_to_halve_tau
        How many more candidates halve τ, or make it finite; ``None`` if the candidates cannot.
    tau_by_composition
        τ of random alloys over a grid of compositions.
    """

    n_structures: int
    tau: float
    rank: int
    n_parameters: int
    gaps: tuple[Gap, ...]
    duplicates: dict[int, int]
    redundant: tuple[int, ...]
    n_to_halve_tau: int | None
    tau_by_composition: pd.DataFrame

    @property
    def unmeasured(self) -> list[str]:
        """The names of the parameters that no structure measures."""
        return [gap.names[0] for gap in self.gaps if len(gap.names) == 1]

    @property
    def indistinguishable(self) -> list[tuple[str, ...]]:
        """The names of the parameters that cannot be told apart, group by group."""
        return [gap.names for gap in self.gaps if len(gap.names) > 1]

    def to_dataframe(self) -> pd.DataFrame:
        """τ against composition."""
        return self.tau_by_composition.copy()

    def _facts(self) -> list[tuple[str, str]]:
        more = f'{self.n_to_halve_tau} more structures' if self.n_to_halve_tau else 'out of reach with these candidates'
        gaps = [('gap', str(gap)) for gap in self.gaps[:8]]
        return [
            ('structures', str(self.n_structures)),
            ('tau', f'{self.tau:.4g}'),
            ('rank', f'{self.rank} of {self.n_parameters}'),
            *gaps,
            *([('more gaps', str(len(self.gaps) - len(gaps)))] if len(self.gaps) > len(gaps) else []),
            ('duplicates', list_some([f'{later} = {first}' for later, first in self.duplicates.items()])),
            ('redundant', list_some(self.redundant)),
            ('to halve tau' if self.tau < np.inf else 'to a finite tau', more),
        ]

    def _table(self) -> pd.DataFrame:
        table = self.tau_by_composition
        return (
            table if len(table) <= 11 else table.sort_values('tau').iloc[np.linspace(0, len(table) - 1, 7).astype(int)]
        )


def find_gaps(tables: ClusterTables, data: Array, candidates: RowPool, prices: Array) -> tuple[Gap, ...]:
    """Group the parameters by the unmeasured directions that mix them."""
    null_space = Information(data).null_space
    mixed = np.abs(null_space @ null_space.T) > 1e-7
    labels = connected_components(mixed, directed=False)[1]
    leaks = np.vstack([null_space[:0], *(chunk @ null_space for chunk in candidates.chunks())])
    gaps = []
    for label in np.unique(labels[mixed.diagonal()]):
        parameters = np.flatnonzero(labels == label)
        _, values, directions = np.linalg.svd(null_space[parameters], full_matrices=False)
        own = leaks @ directions[values > 0.5].T
        own[np.abs(own) < 1e-8] = 0
        fixes = np.zeros(0, dtype=int)
        if own.any():
            # Pivoting picks the candidates that reach furthest into the gap for their cost.
            order = qr((own / np.cbrt(np.maximum(prices, 1))[:, None]).T, mode='r', pivoting=True)[1]
            fixes = candidates.available[order[: np.linalg.matrix_rank(own[order[: own.shape[1]]], 1e-7)]]
        names = tuple(tables.names[index] for index in parameters)
        gaps.append(Gap(tuple(parameters.tolist()), names, tuple(fixes.tolist()), len(fixes) == own.shape[1]))
    return tuple(gaps)


def find_redundant(data: Array, information: Information, domain: Array, duplicates: dict[int, int]) -> tuple[int, ...]:
    """The duplicates, then one structure after another whose loss costs no rank and little τ."""
    present = data.any(axis=1)
    kept = present & ~np.isin(np.arange(len(data)), list(duplicates))
    whitened, plain = data @ information.whitener, data @ Information(data[kept]).whitener
    spread = information.whitener.T @ domain @ information.whitener
    inverse = np.linalg.pinv(np.eye(len(spread)) - whitened[~kept].T @ whitened[~kept])
    images, plain_images, tau = whitened @ inverse, plain.copy(), np.sum(inverse * spread)
    weighted = images @ spread
    while kept.any():
        slack, plain_slack = 1 - np.sum(images * whitened, axis=1), 1 - np.sum(plain_images * plain, axis=1)
        rises = np.where(
            kept & (plain_slack > 1e-6), np.sum(images * weighted, axis=1) / np.maximum(slack, 1e-12), np.inf
        )
        least = np.argmin(rises)
        if rises[least] > REDUNDANT_SHARE * tau / kept.sum():
            break
        kept[least], tau = False, tau + rises[least]
        steps = images @ whitened[least] / slack[least]
        images, weighted = (images + np.outer(steps, images[least]), weighted + np.outer(steps, weighted[least]))
        plain_images += np.outer(plain_images @ plain[least] / plain_slack[least], plain_images[least])
    return tuple(np.flatnonzero(present & ~kept).tolist())


def composition_grid(tables: ClusterTables, pool: StructurePool) -> Array:
    """An even grid of site fractions or, if the pool's sublattices are tied as by charge, its own compositions."""
    groups = tables.lattice.active_sublattices
    sizes = [len(group.symbols) for group in groups]
    own = np.unique(pool.fractions(groups).round(12), axis=0)
    if len(groups) > 1 and len(own) > 1 and np.linalg.matrix_rank(own - own[0], 1e-9) < sum(sizes) - len(sizes):
        return own
    steps = next(n for n in (10, 6, 4, 2, 1) if n == 1 or prod(comb(n + size - 1, n) for size in sizes) <= MAX_GRID)
    corners = [
        [np.bincount(c, minlength=size) / steps for c in combinations_with_replacement(range(size), steps)]
        for size in sizes
    ]
    return np.array([np.concatenate(parts) for parts in product(*corners)])


def tabulate_alloys(tables: ClusterTables, information: Information, fractions: Array) -> pd.DataFrame:
    """τ of the infinite random alloy (Eq. 27) for each row of site fractions."""
    region = describe_region(tables.lattice)
    return region.to_dataframe(fractions).assign(
        tau=information.variances(AlloyPolynomials(tables, region).alloy_vectors(fractions))
    )
