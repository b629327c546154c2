"""A region of compositions as convex polytopes, one for each set of groups that constraints tie together."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod

import numpy as np
from scipy.sparse.csgraph import connected_components

from ce_design._support.arrays import Array
from ce_design.compositions.region import Constraint, Region

# Cutting and triangulating take seconds at these sizes, and grow quickly beyond them.
MAX_VERTICES = 5000
MAX_FACES = 50_000
# A vertex this close to a limit, in site fractions, touches it.
ON_LIMIT = 1e-11
# A polytope that is thinner than this in some direction has no extent there.
NO_EXTENT = 1e-9


@dataclass(frozen=True, eq=False)
class Face:
    """A face as cones from one of its vertices over the facets that do not hold that vertex.

    Attributes
    ----------
    apex
        That vertex.
    directions
        Orthonormal rows that span the face.
    cones
        The height and the base of each cone. A vertex has none.
    volume
        The true volume times the factorial of the dimension.
    """

    apex: Array
    directions: Array
    cones: list[tuple[float, Face]]
    volume: float


@dataclass(frozen=True, eq=False)
class Polytope:
    """The allowed fractions of some groups of sites.

    Attributes
    ----------
    groups
        The indices of those groups in the region.
    vertices
        Full rows of fractions, zero outside the groups.
    touches
        ``touches[vertex, limit]`` says whether a vertex lies on a limit.
    """

    groups: Array
    vertices: Array
    touches: Array

    def cut(self, row: Array, bound: float, tolerance: float) -> Polytope:
        """The part with ``row · fractions ≤ bound``; a bound missed by less than the tolerance touches.

        This is one step of the double description method (Motzkin et al., 1953).
        """
        excess = self.vertices @ row - bound
        if len(excess) and 0 < excess.min() <= tolerance:
            excess -= excess.min()
        is_kept = excess <= ON_LIMIT
        vertices = [self.vertices[is_kept]]
        touches = [np.column_stack([self.touches, excess >= -ON_LIMIT])[is_kept]]

        # Each edge from a vertex inside to one outside gives a new vertex, where it crosses the limit.
        outside = np.flatnonzero(~is_kept)
        for start in np.flatnonzero(excess < -ON_LIMIT).tolist():
            ends = self._neighbours(start, outside)
            shares = (excess[start] / (excess[start] - excess[ends]))[:, None]
            vertices.append((1 - shares) * self.vertices[start] + shares * self.vertices[ends])
            touches.append(np.column_stack([self.touches[ends] & self.touches[start], np.ones(len(ends), dtype=bool)]))
        _check_size(sum(map(len, vertices)), MAX_VERTICES)
        return Polytope(self.groups, np.vstack(vertices), np.vstack(touches))

    @cached_property
    def body(self) -> Face:
        """The whole polytope as nested cones, which is a triangulation with its shared parts stored once."""
        return self._face(np.arange(len(self.vertices)), {})

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Uniform points: pick a simplex by volume, then a point within it."""
        points = np.zeros((count, self.vertices.shape[1]))
        for point in points:
            face = self.body
            corners = [face.apex]
            while face.cones:
                volumes = np.cumsum([height * facet.volume for height, facet in face.cones])
                _, face = face.cones[np.searchsorted(volumes, rng.random() * volumes[-1])]
                corners.append(face.apex)
            point += rng.dirichlet(np.ones(len(corners))) @ corners
        return points

    @cached_property
    def _dimension(self) -> int:
        return int(np.linalg.matrix_rank(self.vertices - self.vertices[0], NO_EXTENT))

    @cached_property
    def _misses(self) -> Array:
        """The opposite of ``touches``, as floats, whose matrix products are far quicker."""
        return (~self.touches).astype(np.float32)

    def _neighbours(self, vertex: int, others: Array) -> Array:
        """Those of the other vertices that share an edge with this one."""
        shared = self.touches[others] & self.touches[vertex]
        may_be_edge = shared.sum(axis=1) >= self._dimension - 1
        # Two vertices span an edge if no third touches all the limits that they share.
        n_touching_all = np.sum(self._misses @ shared[may_be_edge].T == 0, axis=0)
        return others[may_be_edge][n_touching_all == 2]

    def _face(self, members: Array, known: dict[bytes, Face]) -> Face:
        """The face that has these vertices, with the first as its apex."""
        if members.tobytes() in known:
            return known[members.tobytes()]
        apex = self.vertices[members[0]]
        cones = []
        directions = np.zeros((0, len(apex)))
        for on_facet in _facets_opposite_first(self.touches[members]):
            facet = self._face(members[on_facet], known)
            normal = apex - facet.apex
            normal -= facet.directions @ normal @ facet.directions
            height = float(np.linalg.norm(normal))
            cones.append((height, facet))
            directions = np.vstack([facet.directions, normal / height])
        volume = sum(height * facet.volume for height, facet in cones) if cones else 1.0
        known[members.tobytes()] = face = Face(apex, directions, cones, volume)
        _check_size(len(known), MAX_FACES)
        return face


def _facets_opposite_first(touches: Array) -> Array:
    """A mask over a face's vertices for each of its facets that does not hold the first vertex."""
    is_proper = touches.any(axis=0) & ~touches.all(axis=0)
    sides = np.unique(touches[:, is_proper], axis=1).T
    # A facet is a side that no other side contains.
    n_containing = np.sum(sides.astype(int) @ ~sides.T == 0, axis=1)
    return sides[(n_containing == 1) & ~sides[:, 0]]


def build_polytopes(region: Region) -> list[Polytope]:
    """The region as a product of polytopes. An empty one is refused, naming the constraints at fault."""
    polytopes = _build(region)
    if _is_empty(polytopes):
        culprits = region.blame(lambda part: _is_empty(_build(part)))
        raise ValueError(f'No composition satisfies {culprits}; widen or drop one of these.')
    return polytopes


def _is_empty(polytopes: list[Polytope]) -> bool:
    return any(len(polytope.vertices) == 0 for polytope in polytopes)


def _build(region: Region) -> list[Polytope]:
    involves = np.zeros((len(region.constraints), len(region.groups)), dtype=int)
    for row, constraint in zip(involves, region.constraints):
        groups = region.group_of_fraction[constraint.row != 0]
        # A constraint on no fraction can still fail, so the first group has to check it.
        row[groups if len(groups) else 0] = 1
    n_blocks, block_of_group = connected_components(involves.T @ involves, directed=False)
    polytopes = []
    for block in range(n_blocks):
        groups = np.flatnonzero(block_of_group == block)
        polytope = _unconstrained(region, groups)
        for index in np.flatnonzero(involves[:, groups].any(axis=1)):
            polytope = _restrict(polytope, region.constraints[index])
        polytopes.append(polytope)
    return polytopes


def _unconstrained(region: Region, groups: Array) -> Polytope:
    """All compositions of these groups. At each vertex, one species fills each group."""
    n_fractions = len(region.group_of_fraction)
    choices = [range(n_fractions)[region.slices[group]] for group in groups]
    _check_size(prod(map(len, choices)), MAX_VERTICES)
    vertices = np.eye(n_fractions)[list(product(*choices))].sum(axis=1)
    return Polytope(groups, vertices, vertices == 0)


def _restrict(polytope: Polytope, constraint: Constraint) -> Polytope:
    polytope = polytope.cut(constraint.row, constraint.high, constraint.tolerance)
    if constraint.low > -np.inf:
        polytope = polytope.cut(-constraint.row, -constraint.low, constraint.tolerance)
    return polytope


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise ValueError(
            f'The constraints tie so many fractions together that the region has over {limit:,} corners or faces; '
            'constrain fewer site classes jointly.'
        )
