"""The least change of a model that gives it the calculated hull.

Each structure that the model misplaces adds one linear inequality on the parameters. The nearest parameters that
meet them all are then found again, until none is misplaced.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import nnls

from ce_design._support.arrays import Array
from ce_design._support.checks import list_some
from ce_design.compositions.hull import ON_HULL
from ce_design.fitting.phases.hull import Competitors, name_structures
from ce_design.linear_model.factors import square_root
from ce_design.linear_model.hashing import hash_rows
from ce_design.linear_model.tolerances import SAME_HASH
lazy from ce_design.fitting.fitted import Fit  # which imports this module

# In eV per site: a corrected structure clears its rivals by this much or, if that is less, by its calculated gap.
MARGIN = 1e-4
# Energies that differ by this much are tied. It leaves the solver room for its rounding.
TIE = ON_HULL / 10
# Where rules conflict, losing a ground state counts this many times as much as inventing one.
LOSS_WEIGHT = 1000
# The posterior allows a change that raises χ² by this much per structure, which about doubles the residuals.
MOST_MISFIT = 3
# The solver's own limit of three steps per inequality is too low for some nearly conflicting ones.
STEPS_PER_RULE = 30


class Freedom(NamedTuple):
    """The changes that a model may take: ``root @ z``, for any z that is no longer than ``reach``."""

    root: Array
    reach: float


class _Rule(NamedTuple):
    """row · parameters ≥ least puts one structure on the right side of a mixture of others."""

    structure: int
    row: Array
    least: float


class HullKeeper:
    """Corrects models, so that of the calculated structures they put just the ground states on their hull.

    Attributes
    ----------
    domain
        D of the calculated structures, over the fit's mean square error there.
    """

    def __init__(self, calculated: Competitors, covariance: Array, sigma: float) -> None:
        self._posterior = Freedom(square_root(covariance).T, np.sqrt(MOST_MISFIT * calculated.n_known))
        self._distinct = calculated.take(np.flatnonzero(calculated.is_first))
        self._vectors = self._distinct.vectors
        self._values = self._distinct.calculated
        self._finder = self._distinct.finder
        self._is_ground_state = self._finder.heights(self._values) == 0
        self._is_given_up = np.zeros(len(self._values), dtype=bool)
        self._may_tie = np.zeros(len(self._values), dtype=bool)
        moments = self._vectors.T @ self._vectors / len(self._values)
        self.domain = moments / max(np.sum(covariance * moments) + sigma**2, ON_HULL**2)

    def most_probable(self, parameters: Array) -> Array:
        """The most probable parameters that place each structure rightly, except those that no allowed model can.

        Those are left out of all later corrections too.
        """
        rules: list[_Rule] = []
        while True:
            corrected, pressures = self._correct(parameters, self._posterior, rules)
            if corrected is not None:
                return corrected
            owners = np.array([rule.structure for rule in rules])
            worst = owners[np.argmax(pressures / np.where(self._is_ground_state[owners], LOSS_WEIGHT, 1))]
            # The structure whose rule pushes hardest is given up. A ground state first loses only its margin.
            self._is_given_up[worst] = self._may_tie[worst] or not self._is_ground_state[worst]
            self._may_tie[worst] = True
            rules = [rule for rule in rules if rule.structure != worst]

    def correct(self, parameters: Array, freedom: Freedom) -> Array | None:
        """The nearest parameters that place each structure rightly, or None if there are none within reach."""
        return self._correct(parameters, freedom, [])[0]

    def describe(self, parameters: Array) -> str:
        """Whether a corrected model has the calculated hull and, if not, why."""
        is_on_hull = self._finder.heights(self._vectors @ parameters) == 0
        faults = []
        cases = {'loses': self._is_ground_state & ~is_on_hull, 'invents': is_on_hull & ~self._is_ground_state}
        for verb, is_fault in cases.items():
            if is_fault.any():
                reasons = [self._explain(index) for index in np.flatnonzero(is_fault).tolist()]
                faults.append(f'{verb} {list_some(reasons, 3)}')
        n_kept = np.sum(self._is_ground_state & is_on_hull)
        summary = f'{n_kept} of {self._is_ground_state.sum()} ground states kept'
        if not faults:
            return f'{summary}, and none invented'
        return (
            f'{summary}. The model {", and ".join(faults)}. No probable model with these cutoffs places them all '
            'rightly; widen the cutoffs, or check those values.'
        )

    def _explain(self, index: int) -> str:
        """A misplaced structure's name, with any twin that no model of these cutoffs can tell from it."""
        distances = np.abs(hash_rows(self._vectors - self._vectors[index]))
        twins = np.flatnonzero((distances < SAME_HASH) & (self._is_ground_state != self._is_ground_state[index]))
        name, *twin_names = name_structures(self._distinct.pool.take(np.append(index, twins[:1])))
        return f'{name} [same cluster vector as {twin_names[0]}]' if twin_names else name

    def _correct(self, parameters: Array, freedom: Freedom, rules: list[_Rule]) -> tuple[Array | None, Array]:
        """Add to ``rules`` until they suffice or conflict. Also returns how hard each one pushes."""
        while True:
            corrected, pressures = _nearest(parameters, freedom, rules)
            if corrected is None:
                return None, pressures
            broken = self._broken_rules(corrected)
            # A rule that is there already can seem broken only by rounding.
            new = [rule for rule in broken if not any(_is_same(rule, old) for old in rules)]
            if not new:
                return corrected, pressures
            rules += new

    def _broken_rules(self, parameters: Array) -> list[_Rule]:
        energies = self._vectors @ parameters
        may_be_on_hull = self._is_ground_state | self._is_given_up
        rival_energies = np.where(may_be_on_hull, energies, np.inf)
        is_on_hull = energies - self._finder.floor(rival_energies) < ON_HULL
        lost = np.flatnonzero(self._is_ground_state & ~self._is_given_up & ~is_on_hull).tolist()
        invented = np.flatnonzero(~may_be_on_hull & is_on_hull).tolist()
        # A lost structure must fall below what beats it in the model, and an invented one rise above what does in fact.
        falling = [self._rule(index, rival_energies, -1) for index in lost]
        return falling + [self._rule(index, self._values, 1) for index in invented]

    def _rule(self, index: int, energies: Array, direction: int) -> _Rule:
        """The rule that a structure lies above (1) or below (−1) its lowest mixture by these energies."""
        amounts = -direction * self._finder.lowest_mixture(energies, index).shares
        amounts[index] += direction
        # Cluster vectors that depend on each other may allow nothing better than a tie.
        may_tie = self._is_ground_state[index] and amounts[self._may_tie].any()
        return _Rule(index, amounts @ self._vectors, -TIE if may_tie else min(amounts @ self._values, MARGIN))


def hull_keeper(fit: Fit, covariance: Array) -> HullKeeper | None:
    """The keeper of a fit's hull; None unless its values are known to be energies, as only those have one."""
    if not fit.quantity.is_energy:
        return None
    return HullKeeper(Competitors.of_fit(fit, ()), covariance, fit.sigma)


def _is_same(rule: _Rule, other: _Rule) -> bool:
    return rule.structure == other.structure and np.allclose(rule.row, other.row)


def _nearest(parameters: Array, freedom: Freedom, rules: list[_Rule]) -> tuple[Array | None, Array]:
    """The shortest z with Gz ≥ h, by non-negative least squares: Lawson and Hanson's least-distance program.

    Returns the changed parameters, or None if z is out of reach, and each rule's Lagrange multiplier, up to a factor.
    """
    if not rules:
        return parameters, np.zeros(0)
    rows = np.array([rule.row for rule in rules])
    shortfalls = np.array([rule.least for rule in rules]) - rows @ parameters
    matrix = np.vstack([(rows @ freedom.root).T * freedom.reach, shortfalls])
    matrix /= np.maximum(np.linalg.norm(matrix, axis=0), ON_HULL)
    last_axis = np.append(np.zeros(len(matrix) - 1), 1)
    multipliers, distance = nnls(matrix, last_axis, maxiter=STEPS_PER_RULE * len(rules))
    # With z in units of the reach, the squared distance is 1 / (1 + |z|²).
    if distance**2 < 1 / 2:
        return None, multipliers
    step = freedom.reach * matrix[:-1] @ multipliers / distance**2
    return parameters + freedom.root @ step, multipliers
