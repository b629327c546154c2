"""A region of compositions as convex polytopes, one for each set of groups that constraints tie together."""

from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod

import numpy as np
from scipy.sparse.csgraph import connected_components

from ce_design._support.arrays import Array
from ce_design.compositions.region import Constraint, Region

MAX_VERTICES, MAX_FACES = 5000, 50_000
FLAT = 1e-11


@dataclass(frozen=True, eq=False)
class Face:
    """A face as cones from its ``apex`` over the facets that do not hold it, each with its height.

    ``volume`` is the true volume times the factorial of the dimension.
    """

    apex: Array
    directions: Array
    cones: list[tuple[float, 'Face']]
    volume: float


@dataclass(frozen=True, eq=False)
class Polytope:
    """``vertices`` are full rows of fractions, zero outside ``groups``; ``tight`` marks the limits they touch."""

    groups: Array
    vertices: Array
    tight: Array

    def cut(self, row: Array, bound: float, tolerance: float) -> 'Polytope':
        """The part with ``row · fractions ≤ bound``; a bound missed by less than the tolerance touches."""
        values = self.vertices @ row - bound
        if len(values) and 0 < values.min() <= tolerance:
            values -= values.min()
        inside, outside = np.flatnonzero(values < -FLAT), np.flatnonzero(values > FLAT)
        kept = values <= FLAT
        vertices, tight = [self.vertices[kept]], [np.column_stack([self.tight, values >= -FLAT])[kept]]
        loose = (~self.tight).astype(np.float32)
        dimension = np.linalg.matrix_rank(self.vertices - self.vertices[:1], 1e-9) if len(inside) else 0
        for vertex in inside:
            shared = self.tight[outside] & self.tight[vertex]
            near = np.flatnonzero(shared.sum(axis=1) >= dimension - 1)
            # Two vertices span an edge if no third touches all the limits that they share.
            edges = near[np.sum(loose @ shared[near].T == 0, axis=0) == 2]
            ends = outside[edges]
            shares = (values[vertex] / (values[vertex] - values[ends]))[:, None]
            vertices.append((1 - shares) * self.vertices[vertex] + shares * self.vertices[ends])
            tight.append(np.column_stack([shared[edges], np.ones(len(edges), dtype=bool)]))
        _check_size(sum(map(len, vertices)), MAX_VERTICES)
        return Polytope(self.groups, np.vstack(vertices), np.vstack(tight))

    @cached_property
    def body(self) -> Face:
        """The whole polytope as nested cones, which is a triangulation with its shared parts stored once."""
        faces: dict[bytes, Face] = {}

        def build(members: Array) -> Face:
            if members.tobytes() not in faces:
                apex, tight = self.vertices[members[0]], self.tight[members]
                sides = np.unique(tight[:, tight.any(axis=0) & ~tight.all(axis=0)], axis=1).T
                n_supersets = np.sum(sides.astype(int) @ ~sides.T == 0, axis=1)
                cones, directions = [], np.zeros((0, len(apex)))
                for side in sides[(n_supersets == 1) & ~sides[:, 0]]:
                    facet = build(members[side])
                    normal = apex - facet.apex
                    normal -= facet.directions @ normal @ facet.directions
                    cones.append((float(np.linalg.norm(normal)), facet))
                    directions = np.vstack([facet.directions, normal / cones[-1][0]])
                volume = sum(height * facet.volume for height, facet in cones) if cones else 1.0
                faces[members.tobytes()] = Face(apex, directions, cones, volume)
                _check_size(len(faces), MAX_FACES)
            return faces[members.tobytes()]

        return build(np.arange(len(self.vertices)))

    def sample(self, count: int, rng: np.random.Generator) -> Array:
        """Uniform points: pick a simplex by volume, then a point within it."""
        points = np.zeros((count, self.vertices.shape[1]))
        for point in points:
            face = self.body
            corners = [face.apex]
            while face.cones:
                volumes = np.cumsum([height * facet.volume for height, facet in face.cones])
                face = face.cones[np.searchsorted(volumes, rng.random() * volumes[-1])][1]
                corners.append(face.apex)
            point += rng.dirichlet(np.ones(len(corners))) @ corners
        return points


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
    n_groups, n_fractions = len(region.groups), len(region.group_of_fraction)
    touched = np.zeros((len(region.constraints), n_groups), dtype=int)
    for groups, constraint in zip(touched, region.constraints):
        groups[region.group_of_fraction[constraint.row != 0] if constraint.row.any() else 0] = 1
    n_blocks, labels = connected_components(touched.T @ touched, directed=False)
    polytopes = []
    for block in range(n_blocks):
        groups = np.flatnonzero(labels == block)
        choices = [range(n_fractions)[region.slices[group]] for group in groups]
        _check_size(prod(map(len, choices)), MAX_VERTICES)
        vertices = np.eye(n_fractions)[list(product(*choices))].sum(axis=1)
        polytope = Polytope(groups, vertices, vertices == 0)
        for index in np.flatnonzero(touched[:, groups].any(axis=1)):
            polytope = _restrict(polytope, region.constraints[index])
        polytopes.append(polytope)
    return polytopes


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
