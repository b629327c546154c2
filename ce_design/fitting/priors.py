"""Gaussian priors on the parameters, as the matrix Λ of Mueller and Ceder (2010), Eq. 15.

A width is a standard deviation over the noise σ, so Λ holds inverse squared widths.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

import numpy as np
from icet import ClusterSpace
from numpy.typing import ArrayLike
from scipy.linalg import helmert
from scipy.spatial.distance import pdist

from ce_design._support.arrays import Array
from ce_design._support.checks import check_count, check_positive, check_semidefinite
from ce_design.adapters.cluster_spaces import has_proposed_cutoffs
from ce_design.adapters.cluster_tables import ClusterTables, Terms, get_cluster_tables
from ce_design.fitting.decay import get_decay_covariance
from ce_design.linear_model.bayes.covariance import Covariance
from ce_design.linear_model.bayes.regression import FREE

# Sites lie in one layer, and two clusters have the same distances, if they agree to this many decimals.
LAYER_DECIMALS = 3
# The median smoothness of real systems.
USUAL_SMOOTHNESS = 0.4


class Prior(ABC):
    """The base class of priors. A subclass needs only :meth:`get_matrix`, and works wherever a prior is taken.

    A fit keeps such a prior as it is, and a campaign stores its matrix.

    Examples
    --------
    >>> import numpy as np
    >>> import ce_design as cd
    >>> from ase.build import bulk
    >>> from icet import ClusterSpace
    >>> class OrderPrior(cd.Prior):
    ...     def get_matrix(self, cluster_space):
    ...         orders = np.array([row['order'] for row in cluster_space.as_list])
    ...         return np.diag(np.where(orders < 2, 0, 10.0 ** (orders - 4)))
    >>> cs = ClusterSpace(bulk('Ag', a=4.09), [4.5, 3.0], ['Ag', 'Pd'])
    >>> OrderPrior().get_matrix(cs).diagonal().tolist()
    [0.0, 0.0, 0.01, 0.01, 0.1]
    """

    @abstractmethod
    def get_matrix(self, cluster_space: ClusterSpace) -> Array:
        """Give the prior's precision for a cluster space.

        Parameters
        ----------
        cluster_space
            The space of the design or the fit.

        Returns
        -------
        numpy.ndarray
            Λ in units of 1/σ², of shape (p, p), in icet's basis and column order. It is symmetric and positive
            semidefinite, and a direction with a precision of at most 1e-7 is free.
        """

    def __repr__(self) -> str:
        return type(self).__name__


@dataclass(frozen=True, repr=False)
class DecayPrior(Prior):
    """Interactions fade with the order and the size of a cluster.

    A parameter has the width ``strength · √(m/m₁) · order_decay^(order − 2) · max(r/r₁, 1)^−radial_decay``,
    where m and r are its multiplicity and radius, and m₁ and r₁ those of the nearest pair. The empty
    cluster and the singlets, which carry the large reference energies, are free.

    Parameters
    ----------
    strength
        The width of the nearest pair: the expected size of its parameter over the noise σ.
    order_decay
        The factor on the width for each site beyond two.
    radial_decay
        The power of the radius with which the width falls.
    smoothness
        Strain and electrostatics make pair ECIs change smoothly with distance, so that near shells tell of far ones.
        This adds such a part to the pairs, with this width at the nearest one, as a share of ``strength``. A fit
        learns it, unless it is zero. Until then it is 0.4 in a proposed space, and zero with given cutoffs.
    species_covariances
        Which differences between species matter, such as large against small atoms; a fit learns them. For a
        sublattice of M ≥ 3 species, in icet's order, the (M − 1) × (M − 1) covariance of its point functions, as a
        mapping or as pairs. An orbit's parameters then covary as the product of these over its sites. By default
        each is the identity, and Λ is diagonal but for ``smoothness``.
    even_share
        The share of each orbit's covariance that ignores ``species_covariances``. A fit that learns those raises it
        to a quarter.

    Examples
    --------
    >>> import ce_design as cd
    >>> from ase.build import bulk
    >>> from icet import ClusterSpace
    >>> cs = ClusterSpace(bulk('Ag', a=4.09), [3.0], ['Ag', 'Pd'])
    >>> float(cd.DecayPrior(strength=10).get_matrix(cs)[2, 2].round(6))
    0.01
    """

    strength: float = 12.0
    _: KW_ONLY
    order_decay: float = 0.27
    radial_decay: float = 2.4
    smoothness: float | None = None
    species_covariances: Any = ()
    even_share: float = 0.0

    def __post_init__(self) -> None:
        check_positive(self.strength, 'strength')
        check_positive(self.order_decay, 'order_decay')
        if self.radial_decay != 0:
            check_positive(self.radial_decay, 'radial_decay')
        if self.smoothness not in (None, 0):
            check_positive(self.smoothness, 'smoothness')
        if self.even_share != 0 and check_positive(self.even_share, 'even_share') > 1:
            raise ValueError(f'even_share is {self.even_share}; give a share from 0 to 1.')
        given = self.species_covariances
        pairs = given.items() if isinstance(given, Mapping) else given
        object.__setattr__(self, 'species_covariances', tuple(_freeze_covariance(*pair) for pair in pairs))

    def __repr__(self) -> str:
        names = ['strength', 'order_decay', 'radial_decay'] + ['smoothness'] * (self.smoothness is not None)
        # Four digits are more than the data tell.
        numbers = (f'{name}={float(f"{getattr(self, name):.4g}")}' for name in names)
        return f'{type(self).__name__}({", ".join(numbers)})'

    def get_matrix(self, cluster_space: ClusterSpace) -> Array:
        tables = get_cluster_tables(cluster_space)
        covariance = self._covariance(cluster_space)
        is_shared = covariance.factor.any(axis=1)
        dense = covariance.toarray()
        matrix = np.diag(np.where(tables.orders < 2, FREE, 0))
        # Parameters covary only within an orbit, or through the smooth part.
        groups = np.where(is_shared, -1, tables.orbits)
        for group in np.unique(groups[tables.orders > 1]):
            members = np.flatnonzero((groups == group) & (tables.orders > 1))
            own = np.ix_(members, members)
            matrix[own] = np.linalg.inv(dense[own])
        return (matrix + matrix.T) / 2

    @property
    def exponents(self) -> Array:
        """The three numbers in which the logarithm of a width is linear."""
        return np.array([np.log(self.strength), np.log(self.order_decay), self.radial_decay])

    def _covariance(self, cluster_space: ClusterSpace) -> Covariance:
        smoothness = self.smoothness
        if smoothness is None:
            smoothness = USUAL_SMOOTHNESS if has_proposed_cutoffs(cluster_space) else 0
        build = get_decay_covariance(get_cluster_tables(cluster_space))
        return build(self.exponents, smoothness, dict(self.species_covariances), self.even_share)


@dataclass(frozen=True)
class RidgePrior(Prior):
    """Λ = ``alpha`` · I. As in trainstation's ridge fit, the empty cluster is penalised too.

    Parameters
    ----------
    alpha
        The precision of every parameter, in units of 1/σ².
    """

    alpha: float = 0.01

    def __post_init__(self) -> None:
        check_positive(self.alpha, 'alpha')

    def get_matrix(self, cluster_space: ClusterSpace) -> Array:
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
        ties = self._ties(get_cluster_tables(cluster_space))
        return ties.T @ ties + (0 if self.base is None else self.base.get_matrix(cluster_space))

    def _ties(self, tables: ClusterTables) -> Array:
        """Rows L for which |Lθ|² is the sum of (w − w′)² / width² over all tied ECIs."""
        blocks = [np.zeros((0, len(tables)))]
        groups = _similar_orbits(tables) if self.groups is None else [list(group) for group in self.groups]
        for group in groups:
            for tied in _tied_columns(tables, group):
                # Over all pairs of k numbers, the squared differences sum to k times the squared contrasts.
                contrasts = np.sqrt(len(tied)) * helmert(len(tied))
                block = np.zeros((len(contrasts), len(tables)))
                block[:, tied] = contrasts / (tables.multiplicities[tied] * self.width)
                blocks.append(block)
        return np.vstack(blocks)


type PriorLike = Prior | ArrayLike | None


def resolve_prior(cluster_space: ClusterSpace, prior: PriorLike) -> Array | None:
    """Return Λ for this cluster space, from a prior or a plain array; ``None`` is least squares."""
    if prior is None:
        return None
    if not isinstance(prior, Prior):
        return check_semidefinite(prior, len(get_cluster_tables(cluster_space)), 'prior')
    matrix = prior.get_matrix(cluster_space)
    # The check takes seconds in a wide space, and these two cannot fail it.
    if type(prior) in (DecayPrior, RidgePrior):
        return matrix
    return check_semidefinite(matrix, len(get_cluster_tables(cluster_space)), f'matrix of {type(prior).__name__}')


def name_prior(prior: PriorLike) -> str:
    """A prior in a few words."""
    if prior is None:
        return 'none (least squares)'
    if isinstance(prior, DecayPrior) and prior.species_covariances:
        return f'{prior!r} with species covariances'
    return repr(prior) if isinstance(prior, Prior) else 'a given matrix'


def _freeze_covariance(species: Sequence[str], values: ArrayLike) -> tuple[tuple[str, ...], tuple]:
    """A checked species covariance as tuples, so that priors can be compared and hashed."""
    name = f'species covariance of {", ".join(species)}'
    size = len(species) - 1
    if np.shape(values) != (size, size):
        raise ValueError(f'The {name} has shape {np.shape(values)}; give a matrix of shape ({size}, {size}).')
    matrix = check_semidefinite(values, size, name)
    if np.linalg.matrix_rank(matrix) < size:
        raise ValueError(f'The {name} is singular; add a little to its diagonal.')
    return tuple(species), tuple(map(tuple, matrix.tolist()))


def _tied_columns(tables: ClusterTables, group: list[int]) -> Array:
    """For each cluster function of a group of orbits, its column in each of them."""
    if max(group, default=0) > tables.orbits.max():
        raise ValueError(
            f'The prior ties the orbits {group}, but this cluster space has only orbits 0 to '
            f'{tables.orbits.max()}; take the indices from the same ClusterSpace.'
        )
    columns = [np.flatnonzero(tables.orbits == orbit) for orbit in group]
    if len({(tables.orders[own[0]], len(own)) for own in columns}) > 1:
        raise ValueError(
            f'The prior ties the orbits {group}, which differ in order or in their number of cluster '
            'functions; tie only orbits of one kind.'
        )
    return np.transpose(columns)


def _similar_orbits(tables: ClusterTables) -> list[list[int]]:
    """Groups of orbits of one shape that have no site in a slab's outermost layers."""
    heights = tables.lattice.basis[:, ~tables.lattice.periodic]
    depths = np.minimum(heights - heights.min(axis=0), heights.max(axis=0) - heights)
    is_outermost = np.any(depths < 10.0**-LAYER_DECIMALS, axis=1)
    groups: dict[tuple, list[int]] = {}
    for orbit, terms in enumerate(tables.terms):
        if not is_outermost[terms.clusters[..., 0]].any():
            groups.setdefault(_shape_of(tables, terms), []).append(orbit)
    return [orbits for orbits in groups.values() if len(orbits) > 1]


def _shape_of(tables: ClusterTables, terms: Terms) -> tuple:
    """An orbit's species, distances and cluster functions. The last differ where the orbits' symmetries do."""
    lattice = tables.lattice
    sites = terms.clusters[0]
    positions = (lattice.basis[sites[:, 0]] + sites[:, 1:]) @ lattice.cell
    species = tuple(lattice.symbols[site] for site in sites[:, 0])
    distances = tuple(np.sort(pdist(positions)).round(LAYER_DECIMALS))
    return species, distances, tuple(terms.functions.flat)
