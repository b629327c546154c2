"""Gaussian priors on the parameters, as the matrix Λ of Mueller and Ceder (2010), Eq. 15.

A width is a standard deviation over the noise σ, so Λ holds inverse squared widths.
"""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, field

import numpy as np
from icet import ClusterSpace
from numpy.typing import ArrayLike

from ce_design._support.arrays import Array
from ce_design._support.checks import check_count, check_positive, check_semidefinite
from ce_design.adapters.cluster_tables import ClusterTables, get_cluster_tables

# The precision of the empty cluster and the singlets, which carry the large reference energies.
FREE = 1e-8


class Prior:
    """The base class of priors."""

    def get_matrix(self, cluster_space: ClusterSpace) -> Array:
        """Return Λ, of shape (p, p), in icet's basis and column order."""
        raise NotImplementedError


@dataclass(frozen=True)
class DecayPrior(Prior):
    """Interactions fade with the order and the size of a cluster.

    A parameter has the width ``strength · √(m/m₁) · order_decay^(order − 2) · max(r/r₁, 1)^−radial_decay``,
    where m and r are its multiplicity and radius, and m₁ and r₁ those of the nearest pair. The empty
    cluster and the singlets are practically free.
    """

    strength: float = 12.0
    _: KW_ONLY
    order_decay: float = 0.27
    radial_decay: float = 2.4

    def __post_init__(self) -> None:
        check_positive(self.strength, 'strength')
        check_positive(self.order_decay, 'order_decay')
        if self.radial_decay != 0:
            check_positive(self.radial_decay, 'radial_decay')

    def get_matrix(self, cluster_space: ClusterSpace) -> Array:
        """Return Λ, of shape (p, p), in icet's basis and column order."""
        tables = get_cluster_tables(cluster_space)
        offsets, slopes = decay_terms(tables)
        widths = np.exp(offsets + slopes @ self.exponents)
        return np.diag(np.where(tables.orders < 2, FREE, widths**-2))

    @property
    def exponents(self) -> Array:
        """The three numbers in which the logarithm of a width is linear."""
        return np.array([np.log(self.strength), np.log(self.order_decay), self.radial_decay])


@dataclass(frozen=True)
class RidgePrior(Prior):
    """Λ = ``alpha`` · I. As in trainstation's ridge fit, the empty cluster is penalised too."""

    alpha: float = 0.01

    def __post_init__(self) -> None:
        check_positive(self.alpha, 'alpha')

    def get_matrix(self, cluster_space: ClusterSpace) -> Array:
        """Return Λ, of shape (p, p), in icet's basis and column order."""
        return self.alpha * np.eye(len(get_cluster_tables(cluster_space)))


@dataclass(frozen=True)
class CoupledPrior(Prior):
    """Ties the ECIs of similar orbits together, such as those of the inner layers of a slab.

    Each two orbits of a group add the factor exp(−(w − w′)² / 2(width · σ)²) to the ``base`` prior, for each
    of their cluster functions. An ECI w is a parameter over its multiplicity.

    Parameters
    ----------
    groups
        Lists of orbit indices, as in the ``orbit_index`` column of the cluster space. By default, orbits
        are tied if they have the same sublattices and distances and no site in a slab's outermost layers.
    width
        The expected difference between tied ECIs, over σ.
    base
        The prior on the sizes of the parameters; ``None`` for none.
    """

    groups: Iterable[Iterable[int]] | None = None
    width: float = 1.0
    base: Prior | None = field(default_factory=DecayPrior)

    def __post_init__(self) -> None:
        check_positive(self.width, 'width')
        if self.groups is not None:
            given = list(self.groups)
            if not all(isinstance(group, Iterable) for group in given):
                raise ValueError(f'groups is {given!r}; give lists of orbit indices, such as [[1, 2], [5, 6]].')
            groups = [[check_count(orbit, 'An orbit index', least=0) for orbit in group] for group in given]
            object.__setattr__(self, 'groups', tuple(tuple(dict.fromkeys(group)) for group in groups))

    def get_matrix(self, cluster_space: ClusterSpace) -> Array:
        """Return Λ, of shape (p, p), in icet's basis and column order."""
        tables = get_cluster_tables(cluster_space)
        matrix = np.zeros((len(tables), len(tables))) if self.base is None else self.base.get_matrix(cluster_space)
        for group in _similar_orbits(tables) if self.groups is None else map(list, self.groups):
            columns = [np.flatnonzero(tables.orbits == orbit) for orbit in group]
            if max(group, default=0) > tables.orbits.max():
                raise ValueError(
                    f'The prior ties the orbits {group}, but this cluster space has only orbits 0 to '
                    f'{tables.orbits.max()}; take the indices from the same ClusterSpace.'
                )
            if len({(tables.orders[own[0]], len(own)) for own in columns}) > 1:
                raise ValueError(
                    f'The prior ties the orbits {group}, which differ in order or in their number of cluster '
                    'functions; tie only orbits of one kind.'
                )
            for tied in np.transpose(columns):
                to_ecis = 1 / (tables.multiplicities[tied] * self.width)
                matrix[np.ix_(tied, tied)] += (len(tied) * np.eye(len(tied)) - 1) * np.outer(to_ecis, to_ecis)
        return matrix


PriorLike = Prior | ArrayLike | None


def resolve_prior(cluster_space: ClusterSpace, prior: PriorLike) -> Array | None:
    """Return Λ for this cluster space, from a prior or a plain array; ``None`` is least squares."""
    if prior is None:
        return None
    matrix = prior.get_matrix(cluster_space) if isinstance(prior, Prior) else prior
    return check_semidefinite(matrix, len(get_cluster_tables(cluster_space)), 'prior')


def decay_terms(tables: ClusterTables) -> tuple[Array, Array]:
    """Offsets and slopes that give the logarithms of a :class:`DecayPrior`'s widths from its exponents."""
    orders, radii = tables.orders, tables.radii
    nearest = np.lexsort([radii.round(8), orders, orders < 2])[0]
    sizes = np.log(np.maximum(radii / (radii[nearest] or 1.0), 1))
    offsets = np.log(tables.multiplicities / tables.multiplicities[nearest]) / 2
    return offsets, np.column_stack([np.ones(len(orders)), orders - 2, -sizes])


def _similar_orbits(tables: ClusterTables) -> list[list[int]]:
    lattice = tables.lattice
    heights = lattice.basis[:, ~lattice.periodic]
    outermost = np.any((heights < heights.min(axis=0) + 1e-3) | (heights > heights.max(axis=0) - 1e-3), axis=1)
    kinds: dict[tuple, dict[int, None]] = {}
    for terms in tables.terms:
        if not outermost[terms.clusters[..., 0]].any():
            sites = terms.clusters[0]
            positions = (lattice.basis[sites[:, 0]] + sites[:, 1:]) @ lattice.cell
            distances = np.sort(np.linalg.norm(positions[:, None] - positions, axis=2), axis=None).round(3)
            # Orbits whose own symmetries differ do not share their cluster functions.
            key = (tuple(lattice.symbols[b] for b in sites[:, 0]), distances.tobytes(), terms.functions.tobytes())
            kinds.setdefault(key, {})[int(tables.orbits[terms.columns[0]])] = None
    return [list(orbits) for orbits in kinds.values() if len(orbits) > 1]


def name_prior(prior: PriorLike) -> str:
    """A prior in a few words."""
    if prior is None:
        return 'none (least squares)'
    return 'a given matrix' if isinstance(prior, np.ndarray | list) else repr(prior)
