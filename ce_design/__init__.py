"""Choose the training structures of a cluster expansion by their prediction variance τ."""

# Each name loads on first use, so that `ce-design --help` does not wait for icet.
lazy from ce_design._support.progress import show_progress
lazy from ce_design.adapters.cluster_spaces import build_cluster_space, describe_cluster_space
lazy from ce_design.adapters.cutoffs import propose_cluster_space
lazy from ce_design.adapters.icet_files import read_cluster_space, read_structure_container
lazy from ce_design.adapters.site_classes import ParentSummary, get_site_classes, summarize_parent
lazy from ce_design.adapters.structures import get_cluster_vectors, map_to_lattice
lazy from ce_design.campaign.campaign import Campaign
lazy from ce_design.campaign.progress.report import Progress
lazy from ce_design.campaign.reports import ImportReport, Status
lazy from ce_design.campaign.running.runner import RunReport
lazy from ce_design.candidates.costs import cubic_cost
lazy from ce_design.candidates.enumeration import enumerate_candidates
lazy from ce_design.candidates.sampling import sample_candidates
lazy from ce_design.design.audit import Audit
lazy from ce_design.design.design import Design
lazy from ce_design.design.designer import TrainingSetDesigner
lazy from ce_design.domains.base import DomainMatrix
lazy from ce_design.domains.cells import OrderedDomain, SupercellDomain
lazy from ce_design.domains.crystals import (
    AllStructuresDomain,
    DirichletCompositionDomain,
    FixedCompositionDomain,
    IsotropicDomain,
    UniformCompositionDomain,
)
lazy from ce_design.domains.empirical import EmpiricalDomain, MixtureDomain
lazy from ce_design.fitting.fit import fit_cluster_expansion
lazy from ce_design.fitting.fitted import Fit
lazy from ce_design.fitting.phases.ground_state_search import anneal_candidates
lazy from ce_design.fitting.phases.ground_states import GroundStateDomain
lazy from ce_design.fitting.phases.hull import get_hull
lazy from ce_design.fitting.phases.thermal import ThermalAverage
lazy from ce_design.fitting.priors import CoupledPrior, DecayPrior, Prior, RidgePrior
lazy from ce_design.fitting.references import subtract_references
lazy from ce_design.fitting.surrogates.surrogate import Surrogate
lazy from ce_design.fitting.surrogates.trust import SurrogateTrust
lazy from ce_design.fitting.units import Quantity
lazy from ce_design.fitting.values import Result
lazy from ce_design.fitting.width.verdict import CutoffVerdict
lazy from ce_design.io.export import to_real_atoms
lazy from ce_design.io.results import read_results
lazy from ce_design.lattice.parent import symmetrize_parent
lazy from ce_design.lattice.pool import StructurePool
lazy from ce_design.lattice.species import Species
lazy from ce_design.mapping.limits import MappingLimits
lazy from ce_design.mapping.structures import MappingError
lazy from ce_design.plotting.campaigns import plot_progress
lazy from ce_design.plotting.designs import (
    plot_domain_matrix,
    plot_history,
    plot_learning_curve,
    plot_tau_vs_composition,
)
lazy from ce_design.plotting.fits import plot_hull, plot_parity
lazy from ce_design.search.selection import select_rows
lazy from ce_design.search.solver import RowSelection

__version__ = '0.3.0'

__all__ = [
    'AllStructuresDomain',
    'Audit',
    'Campaign',
    'CoupledPrior',
    'CutoffVerdict',
    'DecayPrior',
    'Design',
    'DirichletCompositionDomain',
    'DomainMatrix',
    'EmpiricalDomain',
    'Fit',
    'FixedCompositionDomain',
    'GroundStateDomain',
    'ImportReport',
    'IsotropicDomain',
    'MappingError',
    'MappingLimits',
    'MixtureDomain',
    'OrderedDomain',
    'ParentSummary',
    'Prior',
    'Progress',
    'Quantity',
    'Result',
    'RidgePrior',
    'RowSelection',
    'RunReport',
    'Species',
    'Status',
    'StructurePool',
    'SupercellDomain',
    'Surrogate',
    'SurrogateTrust',
    'ThermalAverage',
    'TrainingSetDesigner',
    'UniformCompositionDomain',
    'anneal_candidates',
    'build_cluster_space',
    'cubic_cost',
    'describe_cluster_space',
    'enumerate_candidates',
    'fit_cluster_expansion',
    'get_cluster_vectors',
    'get_hull',
    'get_site_classes',
    'map_to_lattice',
    'plot_domain_matrix',
    'plot_history',
    'plot_hull',
    'plot_learning_curve',
    'plot_parity',
    'plot_progress',
    'plot_tau_vs_composition',
    'propose_cluster_space',
    'read_cluster_space',
    'read_results',
    'read_structure_container',
    'sample_candidates',
    'select_rows',
    'show_progress',
    'subtract_references',
    'summarize_parent',
    'symmetrize_parent',
    'to_real_atoms',
]
