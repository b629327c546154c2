"""A batch while it is being annealed: its members, and the posterior that they give."""

from dataclasses import dataclass

import numpy as np

from ce_design._support.arrays import Array
from ce_design.candidates.walk.kernel import Taboo
from ce_design.candidates.walker import Walker
from ce_design.design.generation.score import Score
from ce_design.linear_model.basis import WhitenedBasis
from ce_design.linear_model.hashing import hash_rows
from ce_design.linear_model.tolerances import SAME_HASH
from ce_design.linear_model.updates import MAX_WEAR, Posterior, add_row, wear_of
from ce_design.search.noise import NoiseModel


@dataclass(frozen=True, eq=False)
class Member:
    """One structure of a batch, in the cell of ``walker``."""

    walker: Walker
    occupation: Array
    vector: Array
    cost: float


class Draft:
    """Structures with distinct cluster vectors, none of which is among the ``base_vectors``.

    The inverse information M and the sensitivity G = MDM are kept in icet's columns, where a walk needs them, and
    follow each change by a rank-one update.

    Attributes
    ----------
    members
        The structures. Change them only through the methods.
    tau
        τ with extreme structures discounted, and with the search's small ridge.
    """

    def __init__(self, basis: WhitenedBasis, noise: NoiseModel, base_vectors: Array) -> None:
        self.basis = basis
        self._noise = noise
        self._leverage = noise.whitener @ noise.whitener.T
        self._hash_weights = hash_rows(np.eye(len(self._leverage)))
        self._base_hashes = hash_rows(base_vectors)
        self.reset([])

    @property
    def vectors(self) -> Array:
        """The cluster vector of each member."""
        return np.reshape([member.vector for member in self.members], (-1, len(self._leverage)))

    @property
    def cost(self) -> float:
        """The summed cost."""
        return sum(member.cost for member in self.members)

    def reset(self, members: list[Member]) -> None:
        """Take these members, and work out their posterior from scratch."""
        self.members = list(members)
        self._hashes = hash_rows(self.vectors)
        transform = self.basis.transform
        posterior = Posterior(self.basis, self._noise.discount(self.vectors) @ transform)
        self._inverse = transform @ posterior.inverse @ transform.T
        self._sensitivity = transform @ posterior.sensitivity @ transform.T
        self.tau = posterior.tau
        self._wear = 0.0

    def append(self, member: Member) -> None:
        """Add a member."""
        self.members.append(member)
        self._hashes = np.append(self._hashes, hash_rows(member.vector))
        self._update([(member, 1)])

    def replace(self, index: int, member: Member) -> None:
        """Put a member in the place of another."""
        old = self.members[index]
        self.members[index] = member
        self._hashes[index] = hash_rows(member.vector)
        # Adding first keeps the design from turning singular in between.
        self._update([(member, 1), (old, -1)])

    def score(self, index: int | None = None) -> Score:
        """τ as a function of a structure that takes the place ``index``, or that joins the others."""
        inverse = self._inverse.copy()
        sensitivity = self._sensitivity.copy()
        rest = self.tau
        if index is not None:
            rest += add_row(inverse, sensitivity, self._noise.discount(self.members[index].vector), -1)[0]
        return Score(inverse, sensitivity, float(rest), self._leverage, float(self._noise.power))

    def taboo(self, index: int | None = None) -> Taboo:
        """The cluster vectors that a structure in the place ``index``, or a further one, must avoid."""
        others = self._hashes if index is None else np.delete(self._hashes, index)
        return Taboo(self._hash_weights, np.concatenate([others, self._base_hashes]))

    def is_new(self, vector: Array, index: int | None = None) -> bool:
        """Whether a cluster vector may take the place ``index``, or join the others."""
        return bool(np.all(np.abs(self.taboo(index).hashes - hash_rows(vector)) > SAME_HASH))

    def _update(self, changes: list[tuple[Member, int]]) -> None:
        for member, sign in changes:
            change, denominator = add_row(self._inverse, self._sensitivity, self._noise.discount(member.vector), sign)
            self.tau += change
            self._wear += wear_of(denominator)
        if self._wear > MAX_WEAR:
            self.reset(self.members)
