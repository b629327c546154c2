"""The rounds that a run adds to a campaign until its target is met."""

from dataclasses import dataclass

import numpy as np

from ce_design._support.checks import check_count, check_positive
from ce_design._support.seeds import Seed
from ce_design.campaign import learning
from ce_design.campaign.storage import State, Storage
from ce_design.design.criterion import tau_for_mev
from ce_design.design.design import Design, uncertainty_in_mev
from ce_design.design.designer import TrainingSetDesigner

TARGET_MET = 'the target is met'

# By default a run stops at this many designed structures, several times what most alloys need.
MAX_STRUCTURES = 200
# By default a round adds this share of the results so far, so that σ and the prior are learned on the way.
ROUND_GROWTH = 0.5


@dataclass(frozen=True)
class Target:
    """When to stop, and how to get there. The fields are keywords of :meth:`Campaign.run`."""

    target_mev: float | None
    target_tau: float | None
    n_structures: int | None
    max_structures: int
    random_seed: Seed

    def __post_init__(self) -> None:
        if self.target_mev is not None and self.target_tau is not None:
            raise ValueError('Give `target_mev` or `target_tau`, not both.')
        for name in ('target_mev', 'target_tau'):
            if getattr(self, name) is not None:
                check_positive(getattr(self, name), f'`{name}`')
        check_count(self.max_structures, '`max_structures`')
        if self.n_structures is not None:
            check_count(self.n_structures, '`n_structures`')
            if not self.is_set:
                raise ValueError('`n_structures` is the size of the rounds towards a target; give `target_mev` too.')

    @property
    def is_set(self) -> bool:
        """Whether there is a target at all."""
        return self.target_mev is not None or self.target_tau is not None

    def as_tau(self, sigma: float | None) -> float:
        """The τ to reach. An error in meV cannot be met while σ is unknown."""
        if self.target_mev is None:
            return self.target_tau or 0.0
        return 0.0 if sigma is None else tau_for_mev(self.target_mev, sigma)


@dataclass(frozen=True)
class Step:
    """The next round or, without one, why there is none; and τ and the uncertainty in meV per site before it."""

    design: Design | None
    stop_reason: str
    tau: float
    error_mev: float | None

    @property
    def target_met(self) -> bool:
        """Whether no round is needed."""
        return self.stop_reason == TARGET_MET


def next_step(storage: Storage, state: State, target: Target) -> Step:
    """Fit the results of a campaign that has nothing planned, and design its next round if it needs one."""
    designer = learning.next_designer(storage, state, None, (), {}, counted=('done',))
    tau = designer.score()
    error_mev = None if designer.sigma is None else float(uncertainty_in_mev(designer.sigma, tau))
    target_tau = target.as_tau(designer.sigma)
    if tau <= target_tau:
        return Step(None, TARGET_MET, tau, error_mev)

    records = state.contents.records.values()
    n_designed = sum(record.round > 0 for record in records)
    if n_designed >= target.max_structures:
        reason = f'the target is not met, but the rounds hold {n_designed} structures; raise `max_structures` to go on'
        return Step(None, reason, tau, error_mev)
    n_left = learning.count_left(designer, state)
    if not n_left:
        return Step(None, 'the target is not met, and no candidate is left; select from larger ones', tau, error_mev)

    n_done = sum(record.status == 'done' for record in records)
    count = target.n_structures or max(learning.LEAST_TO_LEARN, round(ROUND_GROWTH * n_done))
    count = int(min(count, target.max_structures - n_designed, n_left))
    return Step(_design(designer, state, count, target_tau, target.random_seed), '', tau, error_mev)


def _design(designer: TrainingSetDesigner, state: State, count: int, target_tau: float, random_seed: Seed) -> Design:
    """A round of this many structures, or of fewer if those reach the target."""
    design = learning.design_round(designer, state, count, random_seed=random_seed)
    enough = np.flatnonzero(design.prefix_taus <= target_tau)
    if len(enough) and enough[0] < count:
        return learning.design_round(designer, state, max(int(enough[0]), 1), random_seed=random_seed)
    return design
