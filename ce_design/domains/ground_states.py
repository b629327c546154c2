"""Candidates weighted by their chance of being ground states."""

from typing import Protocol

import numpy as np
from icet import ClusterSpace

from ce_design._support.arrays import Array, read_only
from ce_design._support.checks import check_count
from ce_design._support.parallel import one_thread
from ce_design._support.progress import progress_bar
from ce_design._support.seeds import Seed, resolve_seed
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.structures import Structures, put_on_lattice
from ce_design.compositions.hull import HullFinder, overall_fractions
from ce_design.domains.empirical import EmpiricalDomain
from ce_design.lattice.equivalence import first_equivalents
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.hashing import hash_rows

# A pass over a large pool takes about as long for this many draws as for one.
DRAWS_PER_PASS = 20


class Posterior(Protocol):
    """What this domain needs of a :class:`Fit`."""

    @property
    def cluster_space(self) -> ClusterSpace: ...
    @property
    def structures(self) -> StructurePool: ...
    @property
    def values(self) -> Array: ...
    @property
    def weights(self) -> Array: ...
    @property
    def sigma(self) -> float: ...
    def sample_parameters(self, n_samples: int, rng: np.random.Generator) -> Array: ...


class GroundStateDomain(EmpiricalDomain):
    """Candidates weighted by their posterior chance of lying on the convex hull.

    Each of ``n_samples`` draws takes parameters from the fit's posterior and adds the noise σ to each
    candidate. The fit's own structures keep their calculated values.

    Attributes
    ----------
    probabilities
        Each candidate's chance of lying on the hull.
    """

    def __init__(self, fit: Posterior, candidates: Structures, *, n_samples: int = 400, random_seed: Seed = 0) -> None:
        if not np.isfinite(fit.sigma):
            raise ValueError('The fit has too few structures to know its noise; calculate a first batch of 10 or more.')
        tables, rng = get_cluster_tables(fit.cluster_space), np.random.default_rng(resolve_seed(random_seed))
        mapped = put_on_lattice(tables, candidates, 'candidates')
        known = np.flatnonzero(fit.weights)
        pool = StructurePool.join([fit.structures[known], mapped.pool])
        vectors = np.vstack([tables.vectors(fit.structures[known]), mapped.vectors(tables)])
        firsts = first_equivalents(pool, hash_rows(vectors))
        finder, counts = HullFinder(overall_fractions(pool)[1]), np.zeros(len(pool))
        with one_thread(), progress_bar('Sampling hulls', check_count(n_samples, 'n_samples')) as bar:
            for draws in np.array_split(fit.sample_parameters(n_samples, rng), -(-n_samples // DRAWS_PER_PASS)):
                for energies in draws @ vectors.T:
                    energies += fit.sigma * rng.standard_normal(len(pool))
                    energies[: len(known)] = fit.values[known]
                    counts += finder.heights(energies[firsts]) == 0
                    bar.update()
        self.probabilities = read_only(counts[len(known) :] / n_samples)
        if not self.probabilities.any():
            raise ValueError('No candidate has a chance of lying on the hull, so it is settled; try larger candidates.')
        self._average(tables, mapped.pool, vectors[len(known) :], self.probabilities)
        self.description = f'{np.count_nonzero(self.probabilities):,} possible ground states, weighted by their chances'
