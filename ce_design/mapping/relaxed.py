"""Map a relaxed, rotated or rounded structure onto the lattice, or say why that is not possible.

Many placements are screened with a few atoms each, and the promising ones are read in full. The reading with the least
misfit is the answer if it is within the limits and has no rival. A reading past the limits competes like any other,
so that a structure which left the lattice is refused, and not forced into the second best arrangement.
"""

from collections import Counter
from collections.abc import Iterable

import numpy as np
from scipy.linalg import orthogonal_procrustes

from ce_design._support.arrays import Array
from ce_design.lattice.equivalence import structure_keys
from ce_design.lattice.pool import StructurePool
from ce_design.mapping.cell_matching import (
    Geometry,
    aligned_supercells,
    count_primitive_cells,
    rotated_supercells,
)
from ce_design.mapping.ideal import ON_LATTICE
from ce_design.mapping.limits import MappingLimits
from ce_design.mapping.placements import (
    Placements,
    at_any_origin,
    at_own_origin,
    on_supercells,
    particle_placements,
    turned_particles,
)
from ce_design.mapping.readings import Reading, find_fault, read
from ce_design.mapping.sites import Sites

# A second reading is a rival if its misfit is within this factor, plus this margin, of the best.
RIVAL_FACTOR = 1.15
RIVAL_MARGIN = 2e-3
# So is one that differs by no more than the usual strain, unless its misfit is this many times the best.
UNRELAXED_FACTOR = 2.0
# A structure that fits this well where it is needs no search of other orientations.
GOOD_MISFIT = 0.1
# The least cosine between a slab's normal and the parent's at which the two lie the same way up.
UPRIGHT = 0.5
# Most cells are strained less than this, so a narrow search comes first.
USUAL_STRAIN = 0.08
# The search goes this far past the limit on strain, which takes in bcc for fcc, to say what a refused cell needs.
STRAIN_MARGIN = 0.07
# Placements are screened with this many atoms, whose squared displacements may be this many times the average.
N_PROBES = 16
PROBE_EXCESS = 2.0
# These bound the time and memory of one structure: its size, and the placements screened, and read per pass.
MAX_ATOMS = 5000
MAX_SITES = 50_000
MAX_SCREENED = 150_000
MAX_READ = 400


def map_relaxed(sites: Sites, geometry: Geometry, limits: MappingLimits, hint: StructurePool | None = None) -> Reading:
    """Return the reading that a structure stands for. Of equally good readings, that of ``hint`` wins.

    The structure holds no vacancies, and only atomic numbers that some site takes. A ValueError's text completes
    'Structure i: …'.
    """
    return _search(sites, geometry, limits).decide(hint)


def best_readings(sites: Sites, geometry: Geometry, limits: MappingLimits) -> list[Reading]:
    """The best reading of a structure and its rivals, whether or not they are within the limits."""
    return _search(sites, geometry, limits).rivals()


def _search(sites: Sites, geometry: Geometry, limits: MappingLimits) -> _Search:
    sizes = _plausible_sizes(sites, geometry, limits)
    search = _Search(sites, geometry, limits)
    if sites.lattice.periodic.any():
        search.try_supercells(sizes)
    else:
        search.try_particle()
    return search


def _plausible_sizes(sites: Sites, geometry: Geometry, limits: MappingLimits) -> range:
    """The numbers of primitive cells that both the atoms and the volume allow."""
    fewest, most = _sizes_for_atoms(sites, geometry.numbers)
    species = [sites.lattice.species_of[number] for number in geometry.numbers.tolist()]
    counts = Counter(own.element or own.label for own in species)
    content = ', '.join(f'{count} {name}' for name, count in sorted(counts.items()))
    n_periodic = len(geometry.vectors)
    if n_periodic == 0:
        if not fewest <= 1 <= most:
            raise ValueError(f'the sites of the particle cannot hold its {content}; check them')
        return range(1, 2)
    if fewest > most:
        raise ValueError(f'it is off the lattice: no supercell holds its {content}; check them')
    volume = count_primitive_cells(sites.lattice, geometry.vectors)
    leeway = np.exp(n_periodic * limits.dilation)
    sizes = range(max(fewest, int(np.ceil(volume / leeway))), int(min(most, volume * leeway)) + 1)
    if not sizes:
        nearest = np.clip(round(volume), fewest, most)
        raise ValueError(
            f'no supercell of the lattice holds its {content} in about this volume: its scale changes by '
            f'{np.log(volume / nearest) / n_periodic:.3f}, and `limits` allows dilation={limits.dilation:g}'
        )
    return sizes


def _sizes_for_atoms(sites: Sites, numbers: Array) -> tuple[int, int]:
    """The fewest and the most primitive cells that these atoms can fill."""
    elements = sites.hosts[:, 1:]
    counts = np.bincount(numbers, minlength=sites.hosts.shape[1])[1:]
    single_elements = np.eye(len(counts), dtype=bool)[counts > 0]
    fewest, most = 1, max(MAX_SITES // len(elements), 1)
    # The atoms of any group of elements must fit on the sites that take some, and fill those that take nothing else.
    for group in [*{row.tobytes(): row for row in elements}.values(), elements.any(axis=0), *single_elements]:
        n_atoms = int(counts[group].sum())
        n_open = int(elements[:, group].any(axis=1).sum())
        n_reserved = int(np.sum(sites.never_vacant & ~elements[:, ~group].any(axis=1)))
        if n_open:
            fewest = max(fewest, int(np.ceil(n_atoms / n_open)))
        if n_reserved:
            most = min(most, n_atoms // n_reserved)
    return fewest, most


class _Search:
    """The readings of one structure that have been found so far."""

    def __init__(self, sites: Sites, geometry: Geometry, limits: MappingLimits) -> None:
        self._sites = sites
        self._geometry = geometry
        self._limits = limits
        self._probes = np.random.default_rng(0).permutation(len(geometry.numbers))[:N_PROBES]
        self._readings: list[Reading] = []
        self._least_misfit = np.inf
        self._estimate_of_best = np.inf
        self._n_screened = 0
        # The lowest estimate among the placements that the bounds on the work left unread.
        self._least_unread = np.inf

    def try_supercells(self, sizes: range) -> None:
        """Search a crystal, slab or wire: first as it lies, then in any orientation."""
        sites, geometry = self._sites, self._geometry
        widest = self._limits.strain + STRAIN_MARGIN
        aligned = aligned_supercells(sites.lattice, geometry.vectors, sizes)
        if self._try_unturned(on_supercells(sites, geometry, aligned, widest)):
            return
        for strain in (min(USUAL_STRAIN, widest), widest):
            # No rival is strained by more than its misfit.
            reach = min(strain, _rival_limit(self._least_misfit))
            placements = on_supercells(sites, geometry, rotated_supercells(sites, geometry, sizes, reach), reach)
            self._try(at_any_origin(sites, geometry, placements))
            if _rival_limit(self._least_misfit) <= strain:
                break

    def try_particle(self) -> None:
        """Search a particle: first as it lies, then in any orientation."""
        unturned = particle_placements(np.eye(3)[None], np.zeros((1, 3)), np.zeros(1))
        if not self._try_unturned(unturned):
            self._try(turned_particles(self._sites, self._geometry, self._limits.dilation + STRAIN_MARGIN))

    def _try_unturned(self, placements: Placements) -> bool:
        """Read these placements at any origin, and say whether the structure fits well at its own."""
        self._try([at_own_origin(self._sites, self._geometry, placements)], unmoved=True)
        self._try(at_any_origin(self._sites, self._geometry, placements))
        return any(r.in_place and r.misfit < GOOD_MISFIT and not r.n_flaws for r in self.rivals())

    def _try(self, batches: Iterable[Placements], unmoved: bool = False) -> None:
        """Read the placements that could rival the best reading, the likeliest first."""
        waiting = []
        for batch in batches:
            batch = batch[batch.distortions <= _rival_limit(self._least_misfit) ** 2]
            self._n_screened += len(batch)
            if self._n_screened > MAX_SCREENED:
                self._least_unread = 0.0
                break
            estimates = self._estimate_misfits(batch)
            # One is read at once, and one more than can be read shows whether the cap cut the search short.
            likeliest = np.argsort(estimates, kind='stable')[: MAX_READ + 2]
            # Reading the best of each batch at once lets later batches be cut short.
            if len(batch) and self._is_promising(estimates[likeliest[0]]):
                self._read(batch[likeliest[0]], estimates[likeliest[0]], unmoved)
            waiting += [(estimates[k], batch[k]) for k in likeliest[1:] if self._is_promising(estimates[k])]

        waiting.sort(key=lambda entry: entry[0])
        for n_read, (estimate, placement) in enumerate(waiting):
            if not self._is_promising(estimate):
                break
            if n_read == MAX_READ:
                self._least_unread = min(self._least_unread, estimate)
                break
            self._read(placement, estimate, unmoved)

    def _is_promising(self, estimate: float) -> bool:
        # The probes can happen to be the worst atoms, but are then about as bad in a rival as in the best reading.
        return estimate <= _rival_limit(max(self._least_misfit, self._estimate_of_best))

    def _read(self, placement: Placements, estimate: float, unmoved: bool) -> None:
        reading = read(self._sites, self._geometry, placement, unmoved)
        if _rival_limit(reading.misfit) < self._least_misfit:
            self._estimate_of_best = estimate
        self._least_misfit = min(self._least_misfit, reading.misfit)
        if reading.misfit <= _rival_limit(self._least_misfit):
            self._readings.append(reading)

    def _estimate_misfits(self, batch: Placements) -> Array:
        """A low estimate of each placement's misfit, from the probe atoms."""
        numbers = self._geometry.numbers[self._probes]
        points = self._geometry.positions[self._probes] @ batch.transforms + batch.shifts[:, None]
        displacements = self._sites.nearest(points, numbers)[2]
        displacements -= displacements.mean(axis=1, keepdims=True)
        squares = np.sum(displacements**2, axis=2) / self._sites.element_spacings[numbers] ** 2
        return np.sqrt(batch.distortions + squares.mean(axis=1) / PROBE_EXCESS)

    def rivals(self) -> list[Reading]:
        """The best reading and its rivals: those in place first, then by misfit."""
        rivals = [reading for reading in self._readings if reading.misfit <= _rival_limit(self._least_misfit)]
        return sorted(rivals, key=lambda reading: (not reading.in_place, reading.misfit))

    def _fault(self, reading: Reading) -> str | None:
        return find_fault(self._sites, self._geometry, reading, self._limits)

    def decide(self, hint: StructurePool | None) -> Reading:
        """The reading that the structure stands for."""
        rivals = self.rivals()
        if not rivals:
            raise ValueError(
                'it is off the lattice: no supercell fits it in any orientation, and `limits` allows '
                f'strain={self._limits.strain:g}'
            )
        best = min(rivals, key=lambda reading: reading.misfit)
        if best.n_flaws:
            raise ValueError(f'it is off the lattice: at best, {self._fault(best)}')

        whole = [reading for reading in rivals if not reading.n_flaws]
        chosen, is_hinted = whole[0], False
        if hint is not None:
            hinted = np.flatnonzero(structure_keys(as_pool(self._sites, whole)) == structure_keys(hint)[0])
            if len(hinted):
                chosen, is_hinted = whole[hinted[0]], True
        if not is_hinted:
            whole = _right_way_up(self._sites, whole)
            chosen = whole[0]
        fault = self._fault(chosen)
        if fault:
            raise ValueError(f'it is off the lattice: at best, {fault}')
        gave_up = self._is_promising(self._least_unread)
        if not (is_hinted or chosen.in_place) and (gave_up or self._disagree(whole)):
            raise ValueError(
                'its mapping is ambiguous: different occupations of the lattice may fit it about equally well; '
                'give it in the orientation and origin of the parent cell'
            )
        return chosen

    def _disagree(self, readings: list[Reading]) -> bool:
        """Whether these readings are not all the same arrangement."""
        keys = structure_keys(as_pool(self._sites, readings))
        others = [reading for reading, key in zip(readings, keys) if key != keys[0]]
        if self._sites.lattice.periodic.any():
            return bool(others)
        return not all(_related_by_symmetry(self._sites, readings[0], other) for other in others)


def _rival_limit(misfit: float) -> float:
    """The largest misfit of a rival to a reading with this one."""
    # A tetragonal lattice that is nearly cubic fits in three ways, and the usual strain can favour a wrong one.
    # A structure that has hardly relaxed has no such strain.
    within_usual_strain = min(np.hypot(misfit, USUAL_STRAIN), UNRELAXED_FACTOR * misfit)
    return max(RIVAL_FACTOR * misfit, within_usual_strain) + RIVAL_MARGIN


def _right_way_up(sites: Sites, readings: list[Reading]) -> list[Reading]:
    """The readings that keep the top of a slab with fixed layers on top, or all if there are none.

    Only the constraints tell the sides of such a slab apart, so it fits as well upside down.
    """
    if len(sites.open_axes) != 1 or not sites.lattice.description.structure.constraints:
        return readings
    normal = sites.open_axes[0]
    return [reading for reading in readings if normal @ reading.transform @ normal > UPRIGHT] or readings


def as_pool(sites: Sites, readings: list[Reading]) -> StructurePool:
    """The ideal structures of readings without flaws."""
    return StructurePool.from_blocks(sites.lattice, [(r.hnf, r.occupation[None]) for r in readings])


def _related_by_symmetry(sites: Sites, first: Reading, second: Reading) -> bool:
    """Whether a rotation of a particle's sites turns one reading into the other.

    The lattice knows only the symmetry that the particle shares with its box, which has no fivefold axis.
    """
    arms = sites.positions - sites.positions.mean(axis=0)
    rotation = orthogonal_procrustes(arms[first.atom_sites], arms[second.atom_sites])[0]
    turned = arms @ rotation + sites.positions.mean(axis=0)
    images, _, offsets = sites.nearest(turned, sites.hosts[:, 1:].argmax(axis=1) + 1)
    return (
        np.abs(offsets).max() < ON_LATTICE
        and np.array_equal(sites.hosts[images], sites.hosts)
        and np.array_equal(second.occupation[images], first.occupation)
    )
