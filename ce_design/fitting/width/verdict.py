"""Whether the data ask for wider cutoffs than the given ones."""

from dataclasses import dataclass, replace
from itertools import zip_longest

import numpy as np
from icet import ClusterSpace

from ce_design._support.arrays import Array
from ce_design._support.reports import Report
from ce_design.adapters.cluster_spaces import has_proposed_cutoffs, with_cutoffs
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.cutoffs import orbit_diameters, widen
from ce_design.fitting.learning import infer
from ce_design.fitting.priors import DecayPrior
from ce_design.fitting.training import FitData
from ce_design.fitting.units import Quantity
from ce_design.fitting.width.compact import WideModel
from ce_design.lattice.pool import StructurePool
from ce_design.linear_model.bayes.evidence import can_learn

# Odds of 20 to 1, which Kass and Raftery (1995) call strong evidence.
STRONG_GAIN = 3.0


@dataclass(frozen=True, eq=False, repr=False)
class CutoffVerdict(Report):
    """What the data say of a fit's cutoffs, from :meth:`Fit.judge_cutoffs`.

    Attributes
    ----------
    cluster_space
        The wider space: the proposed cutoffs, or the given ones where those are longer.
    log_evidence_gain
        The natural logarithm of how much more likely the data are in the wider space.
    error, wider_error
        The RMS errors to expect at the given and at the wider cutoffs, on structures like the training ones.
    quantity
        The unit and the normalisation of those errors.
    """

    cluster_space: ClusterSpace
    log_evidence_gain: float
    error: float
    wider_error: float
    quantity: Quantity

    @property
    def favours_wider(self) -> bool:
        """Whether the data are at least 20 times more likely in the wider space."""
        return self.log_evidence_gain >= STRONG_GAIN

    @property
    def summary(self) -> str:
        """The verdict in a sentence."""
        cutoffs = ' '.join(f'{cutoff:g}' for cutoff in self.cluster_space.cutoffs)
        gain = f'log evidence {self.log_evidence_gain:+.1f}'
        if not self.favours_wider:
            return f'the data do not ask for wider ones ({cutoffs} Å: {gain})'
        return (
            f'the data favour the wider {cutoffs} Å ({len(self.cluster_space)} parameters, {gain}); expect an '
            f'error of {self.quantity.format(self.wider_error, 2)} there, against {self.quantity.format(self.error, 2)}'
        )

    def _raised_to(self, error: float) -> CutoffVerdict:
        """The verdict for a fit with this error, of which wider cutoffs remove no more than they do here."""
        extra_variance = max(error**2 - self.error**2, 0)
        errors = np.sqrt(np.square([self.error, self.wider_error]) + extra_variance).tolist()
        return replace(self, error=errors[0], wider_error=errors[1])

    def _facts(self) -> list[tuple[str, str]]:
        return [('cutoffs', self.summary)]


def wider_space(cluster_space: ClusterSpace) -> ClusterSpace | None:
    """The proposed space, but nowhere narrower than this one; None if that adds nothing."""
    if has_proposed_cutoffs(cluster_space):
        return None
    proposed = widen(cluster_space)
    cutoffs = [max(both) for both in zip_longest(cluster_space.cutoffs, proposed.cutoffs, fillvalue=0)]
    wider = proposed if cutoffs == list(proposed.cutoffs) else with_cutoffs(cluster_space, cutoffs, proposed=True)
    return None if _within(wider, cluster_space.cutoffs).all() else wider


def judge_cutoffs(
    cutoffs: list[float], wider: ClusterSpace, data: FitData, lookalikes: StructurePool
) -> CutoffVerdict | None:
    """Fit with the decay prior within the cutoffs and in all of the wider space; None with too few data."""
    tables = get_cluster_tables(wider)
    rows, values = data.scaled(tables.vectors(data.structures))
    wide = infer(wider, DecayPrior(), rows, values)
    if not can_learn(wide.regression):
        return None
    is_inside = _within(wider, cutoffs)
    narrow = infer(wider, DecayPrior(), rows * is_inside, values)

    # The wide posterior knows more, so it judges both models.
    vectors = tables.vectors(lookalikes)
    wider_error = WideModel.create(wide, vectors.T @ vectors / len(vectors)).error
    differences = vectors @ (narrow.regression.parameters * is_inside - wide.regression.parameters)
    error = float(np.sqrt(wider_error**2 + np.mean(differences**2)))
    gain = wide.log_evidence - narrow.log_evidence
    return CutoffVerdict(wider, gain, error, wider_error, data.quantity)


def _within(cluster_space: ClusterSpace, cutoffs: list[float]) -> Array:
    """Whether each parameter's orbit lies within some shorter cutoffs."""
    tables = get_cluster_tables(cluster_space)
    limits = np.zeros(max(tables.orders.max() + 1, len(cutoffs) + 2))
    limits[2 : len(cutoffs) + 2] = cutoffs
    diameters = orbit_diameters(tables)[tables.orbits]
    return (tables.orders < 2) | (diameters <= limits[tables.orders] + cluster_space.position_tolerance)
