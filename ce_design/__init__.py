"""Choose the training structures of a cluster expansion by their prediction variance τ."""

from importlib import import_module
from typing import Any

__version__ = '0.1.0'

# Names load on first use, so that `ce-design --help` does not wait for icet.
_MODULES = {
    'adapters.compositions': ['get_site_classes'],
    'adapters.icet_files': ['read_cluster_space', 'read_structure_container'],
    'adapters.parent': ['symmetrize_parent'],
    'adapters.pool': ['StructurePool'],
    'adapters.structures': ['MappingError', 'get_cluster_vectors', 'map_to_lattice'],
    'campaign': ['Campaign'],
    'candidates.costs': ['cubic_cost'],
    'candidates.enumeration': ['enumerate_candidates'],
    'candidates.sampling': ['sample_candidates'],
    'designer': ['TrainingSetDesigner'],
    'domains.base': ['DomainMatrix'],
    'domains.cells': ['OrderedDomain', 'SupercellDomain'],
    'domains.crystals': [
        'AllStructuresDomain',
        'DirichletCompositionDomain',
        'FixedCompositionDomain',
        'IsotropicDomain',
        'UniformCompositionDomain',
    ],
    'domains.empirical': ['EmpiricalDomain', 'MixtureDomain'],
    'domains.ground_states': ['GroundStateDomain'],
    'fitting': ['Fit', 'fit_cluster_expansion'],
    'plotting': [
        'plot_domain_matrix',
        'plot_history',
        'plot_hull',
        'plot_learning_curve',
        'plot_parity',
        'plot_tau_vs_composition',
    ],
    'priors': ['CoupledPrior', 'DecayPrior', 'RidgePrior'],
    'results.audit': ['Audit'],
    'results.design': ['Design'],
    'results.reading': ['read_results'],
    'runtime': ['show_progress'],
    'search.selection': ['select_rows'],
    'search.solver': ['RowSelection'],
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    return getattr(import_module(f'{__name__}.{_HOMES[name]}'), name)


def __dir__() -> list[str]:
    return [*__all__, '__version__']
