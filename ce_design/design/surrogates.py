"""What a surrogate changes in a design."""

from icet import ClusterSpace

from ce_design._support.arrays import Array
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.structures import put_on_lattice
from ce_design.fitting.priors import PriorLike, resolve_prior
from ce_design.fitting.surrogates.model import widen_precision
from ce_design.fitting.surrogates.surrogate import Surrogate
from ce_design.fitting.surrogates.trust import get_usable_expansion
from ce_design.lattice.pool import StructurePool


def get_precision(cluster_space: ClusterSpace, prior: PriorLike, surrogate: Surrogate | None) -> Array | None:
    """Λ for a design. A surrogate adds one wide direction, its own scale, which DFT must pin down."""
    precision = resolve_prior(cluster_space, prior)
    expansion = None if surrogate is None else get_usable_expansion(surrogate, cluster_space, prior)
    return precision if precision is None or expansion is None else widen_precision(precision, expansion)


def get_passed_over(cluster_space: ClusterSpace, surrogate: Surrogate | None) -> StructurePool:
    """The structures that a design leaves alone, because DFT would most likely relax them off the lattice too."""
    return put_on_lattice(get_cluster_tables(cluster_space), () if surrogate is None else surrogate.off_lattice).pool
