"""Ways to lay a structure over the lattice: a supercell, an orientation and an origin."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from ce_design._support.arrays import Array
from ce_design.mapping.cell_matching import Geometry
from ce_design.mapping.sites import Sites, open_axes

# The weight of a change of scale in the misfit. It counts less than a change of shape, since every alloy has one.
SCALE_WEIGHT = 0.5
# A slab's cell does not show how its layers have spread, so these logarithmic changes are tried, and then refined.
LAYER_SPREADS = np.linspace(-0.15, 0.15, 7)
# The turns of a wire about its axis that are tried, and then refined.
WIRE_TURNS = np.radians(np.arange(0, 360, 6))
# This many atoms are each tried on every site that takes them, since any one may be far displaced.
N_ANCHORS = 3
# The trace of a placement's rotation is 3 without any turn, and 1 for a slab upside down. This allows about 30°.
UNTURNED_TRACE = 2.7
# How many placements are handled at once.
BATCH_SIZE = 4096
# How far a distance in a particle may differ from that between the sites, as a share of their spacing.
DISTANCE_SLACK = 0.35


@dataclass(frozen=True)
class Placements:
    """Placements, one in each row. Each takes the position r to ``r @ transforms[k] + shifts[k]``.

    Attributes
    ----------
    matrices
        The supercells, in the primitive basis.
    shapes
        The logarithmic stretches along the principal axes of the periodic directions, less their mean.
    dilations
        That mean.
    spreads
        The further logarithmic stretch along the directions without periodicity.
    """

    matrices: Array
    transforms: Array
    shifts: Array
    shapes: Array
    dilations: Array
    spreads: Array

    def __len__(self) -> int:
        return len(self.matrices)

    def __getitem__(self, index: Any) -> Placements:
        return Placements(*(getattr(self, field.name)[index] for field in fields(self)))

    @property
    def distortions(self) -> Array:
        """The part of the squared misfit that is known before any atom is looked at."""
        return np.sum(self.shapes**2, axis=-1) + SCALE_WEIGHT**2 * (self.dilations**2 + self.spreads**2)


def on_supercells(sites: Sites, geometry: Geometry, supercells: Array, strain: float) -> Placements:
    """The placements on these supercells that change the shape by at most ``strain``, mildest first, unshifted."""
    lattice = sites.lattice
    n_periodic = len(geometry.vectors)
    matrices = np.tile(np.eye(3, dtype=np.int64), (len(supercells), 1, 1))
    matrices[np.ix_(np.arange(len(supercells)), lattice.periodic, lattice.periodic)] = supercells
    transforms = np.linalg.pinv(geometry.vectors) @ (matrices[:, lattice.periodic] @ lattice.cell)
    stretches = np.log(np.linalg.svd(transforms, compute_uv=False)[:, :n_periodic])
    dilations = stretches.mean(axis=1)
    shapes = stretches - dilations[:, None]
    zeros = np.zeros(len(matrices))
    placements = Placements(matrices, transforms, np.zeros((len(matrices), 3)), shapes, dilations, zeros)
    placements = placements[np.abs(shapes).max(axis=1) <= strain]
    if n_periodic < 3:
        placements = _orient_open_directions(sites, geometry, placements)
    return placements[np.argsort(placements.distortions, kind='stable')]


def _orient_open_directions(sites: Sites, geometry: Geometry, placements: Placements) -> Placements:
    """Add what the cell leaves open: which way up a slab lies and how thick it is, or how a wire is turned."""
    own_axes = open_axes(geometry.vectors)
    if len(own_axes) == 1:
        spreads = np.repeat(LAYER_SPREADS, 2)
        maps = (np.tile([1, -1], len(LAYER_SPREADS)) * np.exp(spreads))[:, None, None]
    else:
        cos, sin = np.cos(WIRE_TURNS), np.sin(WIRE_TURNS)
        turns = np.array([[cos, sin], [-sin, cos]]).transpose(2, 0, 1)
        # Counting from the wire's own axes makes the first turn none at all.
        left, _, right = np.linalg.svd(own_axes @ sites.open_axes.T)
        maps = np.concatenate([turns, turns * [1, -1]]) @ left @ right
        spreads = np.zeros(len(maps))
    rows, variants = np.indices((len(placements), len(maps))).reshape(2, -1)
    placements = placements[rows]
    across = (own_axes.T @ maps @ sites.open_axes)[variants] * np.exp(placements.dilations)[:, None, None]
    return replace(placements, transforms=placements.transforms + across, spreads=spreads[variants])


def at_own_origin(sites: Sites, geometry: Geometry, placements: Placements) -> Placements:
    """Those placements that leave the structure where it is."""
    traces = np.trace(placements.transforms, axis1=1, axis2=2) / np.exp(placements.dilations)
    placements = placements[traces > UNTURNED_TRACE]
    centre = geometry.positions.mean(axis=0)
    lost_height = (centre - centre @ placements.transforms) @ sites.open_axes.T @ sites.open_axes
    return replace(placements, shifts=lost_height)


def at_any_origin(sites: Sites, geometry: Geometry, placements: Placements) -> Iterator[Placements]:
    """In batches, each placement with each shift that puts an anchor atom on a site that takes it."""
    n_hosts = sites.hosts.sum(axis=0)[geometry.numbers]
    anchors = np.argsort(n_hosts, kind='stable')[:N_ANCHORS]
    targets, which = np.nonzero(sites.hosts[:, geometry.numbers[anchors]])
    step = max(1, BATCH_SIZE // len(targets))
    for start in range(0, len(placements), step):
        batch = placements[start : start + step]
        shifts = sites.positions[targets] - geometry.positions[anchors[which]] @ batch.transforms
        yield replace(batch[np.repeat(np.arange(len(batch)), len(targets))], shifts=shifts.reshape(-1, 3))


def particle_placements(transforms: Array, shifts: Array, spreads: Array) -> Placements:
    """Placements of a structure without periodicity."""
    matrices = np.tile(np.eye(3, dtype=np.int64), (len(shifts), 1, 1))
    return Placements(matrices, transforms, shifts, np.zeros((len(shifts), 1)), np.zeros(len(shifts)), spreads)


def turned_particles(sites: Sites, geometry: Geometry, dilation: float) -> Iterator[Placements]:
    """In batches, the placements that put a wide triangle of a particle's atoms on a similar triangle of sites."""
    rigid = sites.rigid_atoms(geometry.numbers)
    if len(rigid) < 2:
        return
    usable = np.flatnonzero(sites.hosts[:, geometry.numbers[rigid]].any(axis=1))
    points = sites.positions[usable]
    radii = np.linalg.norm(points - points.mean(axis=0), axis=1)
    arms = geometry.positions[rigid] - geometry.positions[rigid].mean(axis=0)
    corners = _wide_triangle(arms)
    triangle = geometry.positions[rigid[corners]]
    edges = cdist(triangle, triangle)
    takes = sites.hosts[usable][:, geometry.numbers[rigid[corners]]].T
    slack = DISTANCE_SLACK * sites.spacings[usable].mean()
    off_centre, scale_range = _room_for_vacancies(radii, arms)
    scale_range = np.clip(scale_range, np.exp(-dilation), np.exp(dilation))

    # Sites that symmetry makes equal give equal arrangements, so one of each serves for the first corner.
    is_first_of_kind = sites.lattice.symmetry.targets.min(axis=0)[usable] == usable
    mismatch = np.abs(radii - scale_range.mean() * np.linalg.norm(arms[corners[0]]))
    firsts = np.flatnonzero(takes[0] & is_first_of_kind & (mismatch <= off_centre + 2 * slack))
    for first in firsts[np.argsort(mismatch[firsts])]:
        from_first = np.linalg.norm(points - points[first], axis=1)
        scales = np.clip(from_first / edges[0, 1], *scale_range)
        seconds = np.flatnonzero(takes[1] & (np.abs(from_first - scales * edges[0, 1]) < slack) & (from_first > 0))
        scales = scales[seconds, None]
        fits = takes[2] & (np.abs(from_first - scales * edges[0, 2]) < slack)
        fits &= np.abs(cdist(points[seconds], points) - scales * edges[1, 2]) < slack
        rows, thirds = np.nonzero(fits)
        targets = points[np.column_stack([np.full(len(rows), first), seconds[rows], thirds])]
        placements = _onto_triangles(triangle, targets, scales[rows, 0])
        centres = geometry.positions[rigid].mean(axis=0) @ placements.transforms + placements.shifts
        yield placements[np.linalg.norm(centres - points.mean(axis=0), axis=1) <= off_centre + slack]


def _wide_triangle(arms: Array) -> Array:
    """The atom nearest to the centre, the one farthest from it, and the one farthest from their line."""
    first = np.argmin(np.linalg.norm(arms, axis=1))
    offsets = arms - arms[first]
    second = np.argmax(np.linalg.norm(offsets, axis=1))
    third = np.argmax(np.linalg.norm(np.cross(offsets, offsets[second]), axis=1))
    return np.array([first, second, third])


def _room_for_vacancies(radii: Array, arms: Array) -> tuple[float, Array]:
    """How far the atoms' centre can lie from that of the sites, and the least and the largest scale that can fit.

    Both follow from filling the innermost or the outermost sites, so a particle without vacancies has no room.
    """
    n_atoms = len(arms)
    ordered = np.sort(radii)
    off_centre = min(ordered[n_atoms:].sum() / n_atoms, ordered[-1])
    least = max(np.mean(ordered[:n_atoms] ** 2) - off_centre**2, 0)
    largest = np.mean(ordered[-n_atoms:] ** 2)
    return off_centre, np.sqrt(np.array([least, largest]) / np.mean(np.sum(arms**2, axis=1)))


def _onto_triangles(triangle: Array, targets: Array, scales: Array) -> Placements:
    """The placements that take one triangle closest to each of many, and their mirror images."""
    centre, centres = triangle.mean(axis=0), targets.mean(axis=1)
    left, _, right = np.linalg.svd((triangle - centre).T @ (targets - centres[:, None]))
    rotations = np.concatenate([left @ right, (left * [1, 1, -1]) @ right])
    scales = np.tile(scales, 2)
    transforms = scales[:, None, None] * rotations
    return particle_placements(transforms, np.tile(centres, (2, 1)) - centre @ transforms, np.log(scales))
