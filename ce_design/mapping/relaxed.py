"""Map a relaxed, rotated or rounded structure onto the lattice, or say why that is not possible."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols
from ase.geometry import minkowski_reduce

from ce_design._support.arrays import Array
from ce_design._support.compilation import compiled
from ce_design.lattice.equivalence import structure_keys
from ce_design.lattice.lattice import Lattice, shortest_distance
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.supercells import cell_index, count_cells, hermite_normal_form
from ce_design.mapping.cell_matching import (
    MAX_DILATION,
    MAX_STRAIN,
    Placement,
    aligned_placements,
    periodic_frame,
    plausible_sizes,
    rotated_placements,
)
from ce_design.mapping.ideal import read_ideal

# Limits on the largest and the RMS displacement, as shares of the shortest distance between sites.
MAX_DISPLACEMENT, MAX_RMS_DISPLACEMENT = 0.45, 0.17
# In Å: an adsorbate on a bridge site lies just over this far from a hollow.
DISPLACEMENT_CAP = 0.8
# A second reading is a rival if its misfit is within this factor, plus this margin, of the best.
RIVAL_FACTOR, RIVAL_MARGIN = 1.15, 2e-3
MAX_ATOMS = 5000


@dataclass(frozen=True)
class Reading:
    """One way to lay a structure on the lattice."""

    hnf: Array
    occupation: Array
    misfit: float
    in_place: bool


class Mapper:
    """Maps structures onto one lattice. Every atom goes to the nearest site that allows its species."""

    def __init__(self, lattice: Lattice) -> None:
        self._lattice = lattice
        self._spacing = shortest_distance(lattice.parent)
        self._max_displacement = min(MAX_DISPLACEMENT * self._spacing, DISPLACEMENT_CAP)
        self._vacant_allowed = lattice.occupation_of[:, 0] >= 0

    def map(self, structure: Atoms, hint: Atoms | None = None) -> StructurePool:
        """Return the ideal structure as a pool of one. Of equally good readings, ``hint`` wins.

        A ValueError's text completes 'Structure i: …'.
        """
        lattice = self._lattice
        if not np.isfinite(structure.positions).all() or not np.isfinite(structure.cell.array).all():
            raise ValueError('its positions or cell hold NaN or infinity')
        foreign = set(structure.symbols) - {*lattice.species, 'X'}
        if foreign:
            raise ValueError(
                f'it holds {", ".join(sorted(foreign))}, but the cluster space allows only {", ".join(lattice.species)}'
            )
        real = structure.numbers > 0
        if not 0 < real.sum() <= MAX_ATOMS:
            raise ValueError(f'it is off the ideal lattice with {real.sum()} atoms, and mapping takes 1 to {MAX_ATOMS}')
        if not lattice.periodic.any():
            raise ValueError('it is off the ideal lattice, and a particle cannot be mapped; give ideal positions')
        vectors, positions = periodic_frame(lattice, structure[real])
        numbers = structure.numbers[real].astype(np.int64)
        sizes = plausible_sizes(lattice, vectors, *self._size_range(numbers))
        if not sizes:
            raise ValueError(
                f'no supercell of the lattice holds {structure[real].get_chemical_formula()} in about this volume '
                f'(lengths may change by {np.expm1(MAX_DILATION):.0%}); check its lattice and its atoms'
            )

        self._closest = np.inf
        readings = self._read_all(aligned_placements(lattice, vectors, sizes), positions, numbers, [], True)
        # A rival cannot be strained more than the best misfit, so the costly wide searches are rare.
        for strain in (0.03, 0.08, MAX_STRAIN):
            if any(reading.in_place and reading.misfit < 0.1 for reading in readings):
                break
            for size in sizes:
                reach = min(strain, _rival_limit(readings))
                self._read_all(rotated_placements(lattice, vectors, size, reach), positions, numbers, readings, False)
            if _rival_limit(readings) <= strain:
                break
        return self._decide(readings, hint)

    def _size_range(self, numbers: Array) -> tuple[int, int]:
        """The fewest and the most primitive cells that these atoms can fill."""
        allowed = self._lattice.occupation_of >= 0
        least, most = 1, MAX_ATOMS * 100
        singles = np.eye(len(chemical_symbols), dtype=bool)[np.unique(numbers)]
        for species in np.vstack([allowed, allowed.any(axis=0), singles]):
            n_atoms = int(species[numbers].sum())
            hosts = int(np.any(allowed[:, 1:] & species[1:], axis=1).sum())
            bound = int(np.sum(~np.any(allowed & ~species, axis=1) & ~self._vacant_allowed))
            least = max(least, -(-n_atoms // max(hosts, 1)))
            most = min(most, n_atoms // bound) if bound else most
        return least, most

    @cached_property
    def _grid(self) -> tuple[Array, Array, Array]:
        """A reduced primitive cell, in which rounding finds the nearest image; its inverse; its axes."""
        cell, axes = minkowski_reduce(self._lattice.cell, pbc=self._lattice.periodic)
        return np.array(cell), np.ascontiguousarray(np.linalg.inv(cell)), np.array(axes, dtype=np.int64)

    def _read_all(
        self, placements: list[Placement], positions: Array, numbers: Array, readings: list[Reading], aligned: bool
    ) -> list[Reading]:
        lattice = self._lattice
        sites = lattice.basis @ lattice.cell
        hosts = lattice.occupation_of[:, numbers] >= 0
        # Each of a few atoms is tried on each site that it fits, since any one may be far displaced.
        anchors = np.argsort(hosts.sum(axis=0), kind='stable')[:3]
        for placement in placements:
            distortion = placement.strain**2 + 0.25 * placement.dilation**2
            if placement.strain > _rival_limit(readings):
                break
            hnf, moved = hermite_normal_form(placement.matrix), positions @ placement.transform
            shifts = [sites[b] - moved[atom] for atom in anchors for b in np.flatnonzero(hosts[:, atom])]
            for attempt, shift in enumerate([np.zeros(3), *shifts] if aligned else shifts):
                occupation, rms, largest, drift = _assign(
                    moved + shift, numbers, hnf, sites, *self._grid, lattice.occupation_of
                )
                if occupation.min() < 0:
                    continue
                self._closest = min(self._closest, largest)
                if largest <= self._max_displacement and rms <= MAX_RMS_DISPLACEMENT * self._spacing:
                    misfit = float(np.sqrt((rms / self._spacing) ** 2 + distortion))
                    in_place = aligned and attempt == 0 and drift < MAX_RMS_DISPLACEMENT * self._spacing
                    readings.append(Reading(hnf, occupation, misfit, in_place))
        return readings

    def _decide(self, readings: list[Reading], hint: Atoms | None) -> StructurePool:
        if not readings and self._closest < np.inf:
            raise ValueError(
                f'it is off the lattice: at best an atom lies {self._closest:.2f} Å from its site (the limits are '
                f'{self._max_displacement:.2f} Å, and {MAX_RMS_DISPLACEMENT * self._spacing:.2f} Å RMS)'
            )
        if not readings:
            raise ValueError(
                f'it is off the lattice: no supercell within {MAX_STRAIN:.0%} strain gives each atom its own site '
                'on a sublattice that allows its species'
            )
        limit = _rival_limit(readings)
        rivals = sorted((r for r in readings if r.misfit <= limit), key=lambda r: (not r.in_place, r.misfit))
        pool = StructurePool.from_blocks(self._lattice, [(r.hnf, r.occupation[None]) for r in rivals])
        keys = structure_keys(pool)
        if hint is not None and len(
            hinted := np.flatnonzero(np.isin(keys, structure_keys(read_ideal(self._lattice, [hint])[0])))
        ):
            return pool[hinted[:1]]
        if not rivals[0].in_place and len(set(keys)) > 1:
            raise ValueError(
                'its mapping is ambiguous: different occupations of the lattice fit it about equally well; '
                'give it in the orientation and origin of the parent cell'
            )
        return pool[:1]


def _rival_limit(readings: list[Reading]) -> float:
    return RIVAL_FACTOR * min((reading.misfit for reading in readings), default=np.inf) + RIVAL_MARGIN


@compiled
def _assign(
    positions: Array, numbers: Array, hnf: Array, sites: Array, cell: Array, inverse: Array, axes: Array, table: Array
) -> tuple[Array, float, float, float]:
    """Put each atom on its nearest site, after removing the mean displacement.

    Returns the occupations (−1 where that failed), the RMS and the largest displacement, and the shift.
    """
    occupation = np.empty(count_cells(hnf) * len(sites), dtype=np.int8)
    drift, mean, rest, nearest = np.zeros(3), np.zeros(3), np.zeros(3), np.zeros(3)
    whole = np.zeros(3, dtype=np.int64)
    squares = largest = 0.0
    for _ in range(3):
        for site in range(len(occupation)):
            occupation[site] = table[site % len(sites), 0]
        filled = np.zeros(len(occupation), dtype=np.bool_)
        squares = largest = 0.0
        n_clashes = 0
        for a in range(3):
            drift[a], mean[a] = drift[a] + mean[a], 0.0
        for atom in range(len(positions)):
            shortest, home = np.inf, 0
            for b in range(len(sites)):
                if table[b, numbers[atom]] < 0:
                    continue
                for a in range(3):
                    rest[a] = positions[atom, a] - drift[a] - sites[b, a]
                for a in range(3):
                    whole[a] = np.rint(rest[0] * inverse[0, a] + rest[1] * inverse[1, a] + rest[2] * inverse[2, a])
                distance = 0.0
                for a in range(3):
                    rest[a] -= whole[0] * cell[0, a] + whole[1] * cell[1, a] + whole[2] * cell[2, a]
                    distance += rest[a] ** 2
                if distance < shortest:
                    x = whole[0] * axes[0, 0] + whole[1] * axes[1, 0] + whole[2] * axes[2, 0]
                    y = whole[0] * axes[0, 1] + whole[1] * axes[1, 1] + whole[2] * axes[2, 1]
                    z = whole[0] * axes[0, 2] + whole[1] * axes[1, 2] + whole[2] * axes[2, 2]
                    shortest, home = distance, cell_index(hnf, x, y, z) * len(sites) + b
                    for a in range(3):
                        nearest[a] = rest[a]
            n_clashes += filled[home]
            filled[home], occupation[home] = True, table[home % len(sites), numbers[atom]]
            squares, largest = squares + shortest, max(largest, shortest)
            for a in range(3):
                mean[a] += nearest[a] / len(positions)
            if n_clashes > 2 + atom // 8:
                occupation[0] = -1
                return occupation, np.inf, np.inf, np.inf
    if n_clashes:
        occupation[0] = -1
    shift = np.sqrt(drift[0] ** 2 + drift[1] ** 2 + drift[2] ** 2)
    return occupation, np.sqrt(squares / len(positions)), np.sqrt(largest), shift
