"""One way to read a structure as an arrangement of the lattice, and whether it is within the limits."""

from dataclasses import dataclass

import numpy as np

from ce_design._support.arrays import Array
from ce_design.lattice.supercells import count_cells, hermite_normal_form, locate_points
from ce_design.mapping.cell_matching import Geometry
from ce_design.mapping.limits import MappingLimits, Relaxation
from ce_design.mapping.placements import SCALE_WEIGHT, Placements
from ce_design.mapping.sites import NeighbourPairs, Sites

# How often the atoms are assigned to sites and the placement is refitted to them, at most.
MAX_REFITS = 5
# In Å: a refit that moves no atom this far has converged.
CONVERGED = 1e-2
# A structure is in place if its best origin lies within this share of the spacing from its own.
IN_PLACE = 0.17
# A bond that has grown by this share is broken. Jahn-Teller distortions and ferroelectric shifts stay below it.
BROKEN_BOND = 0.25
# bcc turns into hcp or ω by parting second neighbours, by 0.26 or 0.19. So if most atoms do that, they are allowed
# only this share of the limit on separation.
SECOND_SHELL_SHARE = 0.45
# In Å²: keeps the orientation of a flat or straight particle as it is, where its atoms leave that open.
TURNING_RESISTANCE = 1e-6


@dataclass(frozen=True)
class Reading:
    """Every atom on its nearest site, for one placement.

    Attributes
    ----------
    hnf, occupation
        The ideal structure. A site that should hold an atom and has none has the occupation −1.
    atom_sites
        Each atom's site in that supercell.
    displacements
        Each atom's displacement from its site in Å, with the strain taken out.
    transform, shift
        The map from the structure onto the lattice, which takes the position r to ``r @ transform + shift``.
    strain, dilation
        As in `Relaxation`.
    n_flaws
        How many atoms share a site, plus how many sites lack one.
    misfit
        The root of the summed squares of the strains and of the RMS displacement, as a share of the spacing.
    in_place
        Whether the structure had to be neither turned nor shifted.
    """

    hnf: Array
    occupation: Array
    atom_sites: Array
    displacements: Array
    transform: Array
    shift: Array
    strain: float
    dilation: float
    n_flaws: int
    misfit: float
    in_place: bool

    @property
    def relaxation(self) -> Relaxation:
        """How far the structure lies from the ideal one."""
        distances = np.linalg.norm(self.displacements, axis=1)
        return Relaxation(float(distances.max()), float(np.sqrt(np.mean(distances**2))), self.strain, self.dilation)


def read(sites: Sites, geometry: Geometry, placement: Placements, unmoved: bool) -> Reading:
    """Assign the atoms to sites, starting from one placement; ``unmoved`` says that it leaves them where they are."""
    n_basis = len(sites.lattice)
    spacings = sites.element_spacings[geometry.numbers]
    start = geometry.positions @ placement.transforms + placement.shifts
    points = start
    transform = placement.transforms
    spread = float(placement.spreads)
    for _ in range(MAX_REFITS):
        basis_sites, cells, displacements = sites.nearest(points, geometry.numbers)
        targets = points - displacements
        # Adsorbates that all move one way must not take the surface with them.
        fixed = sites.framework[basis_sites] | sites.lattice.periodic.all()
        fixed = fixed if fixed.any() else ~fixed
        correction, stretch = _refit(sites, points[fixed], targets[fixed], spread, spacings.mean())
        refitted = (points - points[fixed].mean(axis=0)) @ correction + targets[fixed].mean(axis=0)
        step = np.abs(refitted - points).max()
        points = refitted
        transform = transform @ correction
        spread += stretch
        if step < CONVERGED:
            break
    displacements = points - targets

    hnf = hermite_normal_form(placement.matrices)
    atom_sites = _site_indices(hnf, basis_sites, cells, n_basis)
    occupation = np.tile(sites.occupation_of[:, 0], count_cells(hnf))
    occupation[atom_sites] = sites.occupation_of[basis_sites, geometry.numbers]
    n_flaws = len(atom_sites) - len(set(atom_sites.tolist())) + int(np.sum(occupation < 0))

    # A flaw weighs as much as an atom that has moved by a whole spacing.
    squares = np.sum((displacements / spacings[:, None]) ** 2) + n_flaws
    distortion = placement.distortions + SCALE_WEIGHT**2 * (spread**2 - placement.spreads**2)
    drift = np.linalg.norm(np.mean(points - start, axis=0))
    return Reading(
        hnf=hnf,
        occupation=occupation,
        atom_sites=atom_sites,
        displacements=displacements,
        transform=transform,
        shift=points[0] - geometry.positions[0] @ transform,
        strain=float(np.abs(placement.shapes).max()),
        dilation=-float(placement.dilations if sites.lattice.periodic.any() else spread),
        n_flaws=n_flaws,
        misfit=float(np.sqrt(squares / len(points) + distortion)),
        in_place=bool(unmoved and drift < IN_PLACE * spacings.mean()),
    )


def _refit(sites: Sites, points: Array, targets: Array, spread: float, spacing: float) -> tuple[Array, float]:
    """The turn and stretch along the open directions that bring points closest to targets, and the stretch's log."""
    axes = sites.open_axes
    if not len(axes):
        return np.eye(3), 0.0
    own = (points - points.mean(axis=0)) @ axes.T
    wanted = (targets - targets.mean(axis=0)) @ axes.T
    left, overlaps, right = np.linalg.svd(own.T @ wanted / len(own) + TURNING_RESISTANCE * np.eye(len(axes)))
    # The misfit counts the stretch too, which keeps a buckled monolayer from being pressed flat.
    stiffness = (SCALE_WEIGHT * spacing) ** 2
    variance = np.sum(own**2) / len(own)
    stretch = (overlaps.sum() - variance - stiffness * spread) / (variance + stiffness)
    change = np.exp(stretch) * left @ right - np.eye(len(axes))
    return np.eye(3) + axes.T @ change @ axes, float(stretch)


def _site_indices(hnf: Array, basis_sites: Array, cells: Array, n_basis: int) -> Array:
    """The index in the supercell of each basis site in its primitive cell."""
    for axis in (2, 1, 0):
        cells = cells - np.outer(cells[:, axis] // hnf[axis, axis], hnf[axis])
    return np.ravel_multi_index((*cells.T, basis_sites), (*np.diag(hnf), n_basis))


def find_fault(sites: Sites, geometry: Geometry, reading: Reading, limits: MappingLimits) -> str | None:
    """Say which measure of a reading is past its limit, if any is."""
    spacings = sites.spacings[reading.atom_sites % len(sites.lattice)]
    distances = np.linalg.norm(reading.displacements, axis=1)
    shares = distances / spacings
    worst = int(np.argmax(shares))
    rms = reading.relaxation.rms_displacement
    rms_share = np.sqrt(np.mean(shares**2))

    if reading.n_flaws:
        return _describe_flaw(sites, geometry, reading)
    if reading.strain > limits.strain:
        return _past_limit(f'its shape changes by {reading.strain:.3f}', 'strain', limits)
    if abs(reading.dilation) > limits.dilation:
        return _past_limit(f'its scale changes by {reading.dilation:.3f}', 'dilation', limits)
    if shares[worst] > limits.displacement:
        moved = f'{distances[worst]:.2f} Å from its site, or {shares[worst]:.3f} of the spacing there'
        return _past_limit(f'{_name_atom(sites, geometry, worst)} lies {moved}', 'displacement', limits)
    if rms_share > limits.rms_displacement:
        moved = f'{rms:.2f} Å RMS from their sites, or {rms_share:.3f} of the spacing'
        return _past_limit(f'its atoms lie {moved}', 'rms_displacement', limits)

    return _find_broken_neighbours(sites, reading, limits)


def _find_broken_neighbours(sites: Sites, reading: Reading, limits: MappingLimits) -> str | None:
    """Say how the atoms have changed their neighbours, which a change of lattice does and a tilt does not."""
    separation = _stretches(sites, reading, sites.sublattice_neighbours).max(initial=0)
    if separation > limits.separation:
        parted = f'two neighbours have parted by {separation:.3f} of their distance, as in a change of stacking'
        return _past_limit(parted, 'separation', limits)

    typical = _typical_stretch(sites, reading, sites.close_second_neighbours)
    if typical > SECOND_SHELL_SHARE * limits.separation:
        parted = f'most atoms have parted from a second neighbour by {typical:.3f}, as from bcc to hcp or ω'
        return _past_limit(f'{parted}, which counts as {typical / SECOND_SHELL_SHARE:.3f}', 'separation', limits)

    stretches = _stretches(sites, reading, sites.bonds).max(axis=0)
    if stretches.max(initial=0) > BROKEN_BOND:
        rms = reading.relaxation.rms_displacement
        share = rms / np.linalg.norm(sites.bonds.vectors[np.argmax(stretches)])
        if share > limits.reconstruction:
            broken = f'a bond has broken, and its atoms lie {rms:.2f} Å RMS from their sites, or {share:.3f} of it'
            return _past_limit(broken, 'reconstruction', limits)
    return None


def _past_limit(finding: str, name: str, limits: MappingLimits) -> str:
    return f'{finding}, and `limits` allows {name}={getattr(limits, name):g}'


def _name_atom(sites: Sites, geometry: Geometry, atom: int) -> str:
    species = sites.lattice.species_of[geometry.numbers[atom]]
    return f'the {species.element or species.label} at {geometry.positions[atom].round(2).tolist()} Å'


def _describe_flaw(sites: Sites, geometry: Geometry, reading: Reading) -> str:
    shared = np.bincount(reading.atom_sites)[reading.atom_sites] > 1
    if not shared.any():
        site = np.argmax(reading.occupation < 0) % len(sites.lattice)
        return f'a site of {"/".join(sites.lattice.symbols[site])} is empty, and allows no vacancy'
    distances = np.linalg.norm(reading.displacements, axis=1)
    atom = int(np.argmax(distances * shared))
    name = _name_atom(sites, geometry, atom)
    return f'{name} has no site of its own; it lies {distances[atom]:.2f} Å from an occupied one'


def _typical_stretch(sites: Sites, reading: Reading, pairs: NeighbourPairs) -> float:
    """The median, over the atoms that have such pairs, of the growth of each one's most stretched pair."""
    stretches = _stretches(sites, reading, pairs)
    largest = np.full((len(stretches), len(sites.lattice)), np.nan)
    for site in np.unique(pairs.starts):
        largest[:, site] = stretches[:, pairs.starts == site].max(axis=1)
    by_atom = largest.ravel()[reading.atom_sites]
    return 0.0 if np.isnan(by_atom).all() else float(np.nanmedian(by_atom))


def _stretches(sites: Sites, reading: Reading, pairs: NeighbourPairs) -> Array:
    """By primitive cell and pair, the relative growth of a distance without the change of scale; 0 at a vacancy."""
    n_basis = len(sites.lattice)
    displacements = np.full((len(reading.occupation), 3), np.nan)
    displacements[reading.atom_sites] = reading.displacements
    starts = np.arange(count_cells(reading.hnf))[:, None] * n_basis + pairs.starts
    ends = locate_points(reading.hnf, pairs.ends, n_basis)
    on_lattice = pairs.vectors + displacements[ends] - displacements[starts]
    real = on_lattice @ np.linalg.inv(reading.transform) * np.exp(-reading.dilation)
    return np.nan_to_num(np.linalg.norm(real, axis=2) / np.linalg.norm(pairs.vectors, axis=1) - 1)
