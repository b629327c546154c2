"""A domain again, from the JSON data that says how it was made."""

from collections.abc import Callable, Mapping
from typing import Any

from icet import ClusterSpace

from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.candidates.recipes import array_from_text, empty_supercell, pool_from_json, settings_from_json
from ce_design.domains.base import DomainMatrix
from ce_design.domains.cells import OrderedDomain, SupercellDomain
from ce_design.domains.crystals import (
    AllStructuresDomain,
    DirichletCompositionDomain,
    FixedCompositionDomain,
    IsotropicDomain,
    UniformCompositionDomain,
)
from ce_design.domains.defaults import CandidateDomain
from ce_design.domains.empirical import EmpiricalDomain, MixtureDomain


def rebuild_domain(cluster_space: ClusterSpace, recipe: Mapping[str, Any]) -> DomainMatrix:
    """Make a domain again.

    Parameters
    ----------
    cluster_space
        A cluster space on the domain's lattice. Its cutoffs may differ, unless the domain was a plain matrix.
    recipe
        The domain's :attr:`~ce_design.DomainMatrix.recipe`.

    Returns
    -------
    DomainMatrix
        The same population, in the basis of this cluster space.
    """
    if recipe['kind'] not in _BUILDERS:
        raise ValueError(f'The domain is of the unknown kind {recipe["kind"]!r}; upgrade ce_design, or give a domain.')
    domain = _BUILDERS[recipe['kind']](cluster_space, **settings_from_json(recipe['arguments']))
    domain.description = recipe['description']
    domain._reusable = recipe['reusable']
    domain._in_fit_unit = recipe.get('in_fit_unit', True)
    return domain


def _matrix(cluster_space: ClusterSpace, matrix: str, size: int) -> DomainMatrix:
    return DomainMatrix(cluster_space, array_from_text(matrix).reshape(size, size))


def _supercell(cluster_space: ClusterSpace, hnf: list[list[int]], **options: Any) -> DomainMatrix:
    supercell = empty_supercell(get_cluster_tables(cluster_space).lattice, hnf)
    return SupercellDomain(cluster_space, supercell, **options)


def _empirical(cluster_space: ClusterSpace, structures: dict[str, Any], weights: str) -> DomainMatrix:
    return EmpiricalDomain(cluster_space, pool_from_json(cluster_space, structures), array_from_text(weights))


def _mixture(cluster_space: ClusterSpace, domains: list[dict[str, Any]], weights: list[float]) -> DomainMatrix:
    return MixtureDomain([rebuild_domain(cluster_space, recipe) for recipe in domains], weights)


def _candidates(
    cluster_space: ClusterSpace, structures: dict[str, Any], distinct: str, unmeasured: str, size: int
) -> DomainMatrix:
    tables = get_cluster_tables(cluster_space)
    pool = pool_from_json(cluster_space, structures)
    # The unmeasured directions belong to the basis that they were found in.
    directions = array_from_text(unmeasured).reshape(size, -1) if size == len(tables) else None
    return CandidateDomain(tables, pool, tables.vectors(pool), array_from_text(distinct, '?'), directions)


_BUILDERS: dict[str, Callable[..., DomainMatrix]] = {
    'matrix': _matrix,
    'uniform': UniformCompositionDomain,
    'fixed': FixedCompositionDomain,
    'all': AllStructuresDomain,
    'dirichlet': DirichletCompositionDomain,
    'isotropic': IsotropicDomain,
    'supercell': _supercell,
    'ordered': OrderedDomain,
    'empirical': _empirical,
    'mixture': _mixture,
    'candidates': _candidates,
}
