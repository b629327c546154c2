"""The geometry of a parent cell: whether it is sound, which symmetry it nearly has, and where its vacuum is."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from ase import Atoms
from ase.geometry import minkowski_reduce
from ase.neighborlist import neighbor_list
from ase.spacegroup.symmetrize import refine_symmetry

from ce_design._support.arrays import Array
from ce_design._support.checks import check_positive
from ce_design.lattice.description import PERIODICITIES
from ce_design.lattice.species import VACANCY

# In Å: above what a DFT relaxation or rounded digits leave, below octahedral tilts and polar displacements.
SYMMETRY_TOLERANCE = 0.05
# One pass can leave errors that cost icet the whole symmetry, or find only a subgroup of it.
SYMMETRY_PASSES = 3
# In Å. Sites that are this close are one site listed twice; split sites lie further apart.
SAME_SITE = 0.1
# In Å. No two atoms come closer than in H2, so of two sites within this distance one must be able to be empty.
SHORTEST_BOND = 0.7
# An empty layer can be vacuum if it is thicker than this many Å, and than this many shortest site distances.
VACUUM_THICKNESS = 5.5
VACUUM_RATIO = 1.8


class Gaps(NamedTuple):
    """The empty layers of a parent that are thick enough to be vacuum."""

    cell: Array  # a cell whose axes cross them
    basis: Array  # scaled positions that straddle none
    widths: Array  # in Å for each axis, and zero where there is none


def symmetrize_parent(
    structure: Atoms,
    chemical_symbols: Sequence[Sequence[str]] | Sequence[str] | None = None,
    *,
    symmetry_tolerance: float = SYMMETRY_TOLERANCE,
) -> Atoms:
    """Give a parent cell the symmetry that a relaxation or rounded digits hide.

    Parameters
    ----------
    structure
        The parent. A slab or particle without a cell across it gets vacuum there.
    chemical_symbols
        The allowed species, as ``ClusterSpace`` takes them. By default the atoms' own symbols tell the sites apart.
    symmetry_tolerance
        How far a symmetry operation may miss a site, in Å.

    Returns
    -------
    ase.Atoms
        A periodic copy in the same orientation, with its constraints, initial moments and tags.

    Examples
    --------
    >>> import ce_design as cd
    >>> from ase.build import bulk
    >>> rough = bulk('Ti', 'hcp', a=2.95, c=4.68)
    >>> rough.rattle(0.002)
    >>> cd.symmetrize_parent(rough).get_scaled_positions().round(6).std(axis=0).round(4)
    array([0.1667, 0.1667, 0.25  ])
    """
    check_positive(symmetry_tolerance, '`symmetry_tolerance`')
    parent = complete_cell(structure)
    if chemical_symbols is None:
        allowed: Sequence[Sequence[str]] = [[symbol] for symbol in parent.symbols]
    else:
        allowed = species_per_site(chemical_symbols, len(parent))
    check_sites(parent, allowed if chemical_symbols is not None else None)
    kinds = np.unique([' '.join(sorted(symbols)) for symbols in allowed], return_inverse=True)[1]
    labelled = Atoms(1 + kinds, parent.positions, cell=parent.cell, pbc=True)
    # A tolerance near the distance between split sites would merge them.
    tolerance = min(symmetry_tolerance, shortest_distance(parent) / 4)
    for _ in range(SYMMETRY_PASSES):
        refine_symmetry(labelled, symprec=tolerance)
    parent.cell = labelled.cell
    parent.positions = labelled.positions
    return parent


def complete_cell(structure: Atoms) -> Atoms:
    """A periodic copy of a parent, with vacuum along the directions in which it has no cell vector."""
    if not isinstance(structure, Atoms):
        raise TypeError(f'The parent is a {type(structure).__name__}; give an ASE Atoms object.')
    if len(structure) == 0:
        raise ValueError('The parent holds no atoms; give a crystal, a slab or a particle, in a format that ASE reads.')
    if not np.isfinite(structure.positions).all() or not np.isfinite(structure.cell).all():
        raise ValueError("The parent's cell or positions hold NaN or infinity; give finite numbers.")
    parent = structure.copy()
    missing = np.flatnonzero(parent.cell.lengths() == 0)
    if len(missing):
        parent.center(vacuum=2 * VACUUM_THICKNESS, axis=missing.tolist())
    if parent.cell.volume < len(parent) * SAME_SITE**3:
        raise ValueError("The parent's cell has no volume; give three independent cell vectors, in Å.")
    parent.pbc = True
    return parent


def species_per_site(chemical_symbols: Sequence, n_sites: int) -> list[list]:
    """A list of species for each site, from one list for all sites or from one for each."""
    if isinstance(chemical_symbols, str) or len(chemical_symbols) == 0:
        raise ValueError(f"The species are {chemical_symbols!r}; give a list such as ['Ag', 'Pd'], or one per site.")
    are_lists = [isinstance(entry, list | tuple | set | np.ndarray) for entry in chemical_symbols]
    if not any(are_lists):
        return [list(chemical_symbols) for _ in range(n_sites)]
    if not all(are_lists) or not all(len(entry) for entry in chemical_symbols):
        raise ValueError('Some sites have no list of species; give each a list, even of one species.')
    if len(chemical_symbols) != n_sites:
        raise ValueError(f'There are {len(chemical_symbols)} lists of species for {n_sites} sites; give one each.')
    return [list(entry) for entry in chemical_symbols]


def check_sites(parent: Atoms, allowed: Sequence[Sequence[str]] | None) -> None:
    """Refuse a site that is listed twice and, if the species are known, sites whose atoms must overlap."""
    for first, second, distance in zip(*neighbor_list('ijd', parent, SHORTEST_BOND)):
        sites = f'The sites {first} ({parent.symbols[first]}) and {second} ({parent.symbols[second]}) of the parent'
        if distance < SAME_SITE:
            raise ValueError(f'{sites} are {distance:.2f} Å apart; list each site once, and allow it several species.')
        if allowed is not None and VACANCY not in (*allowed[first], *allowed[second]):
            raise ValueError(
                f'{sites} are {distance:.2f} Å apart and always occupied; keep one of them, or allow X on them and '
                'keep their atoms apart with `min_distance`.'
            )


def find_gaps(parent: Atoms) -> Gaps:
    """The gaps of a parent, in its own cell or, if that shows more of them, in the reduced one."""
    least = max(VACUUM_THICKNESS, VACUUM_RATIO * shortest_distance(parent))
    options = []
    for cell in (parent.cell.array, np.array(minkowski_reduce(parent.cell)[0])):
        basis = parent.positions @ np.linalg.inv(cell)
        gaps, gathered = widest_gaps(cell, basis)
        is_wide = gaps > least
        options.append(Gaps(cell, np.where(is_wide, gathered, basis), np.where(is_wide, gaps, 0.0)))
    return max(options, key=lambda option: np.count_nonzero(option.widths))


def crossed_axes(cell: Array, active_sites: Array, gaps: Array, cutoff: float) -> Array:
    """Whether each axis is periodic: it has no gap, or two active sites are within the cutoff across it."""
    if not np.any((gaps > 0) & (gaps <= cutoff)):
        return gaps == 0
    sites = Atoms(positions=active_sites @ cell, cell=cell, pbc=True)
    return (gaps == 0) | neighbor_list('S', sites, cutoff).any(axis=0)


def stated_axes(gaps: Array, periodicity: str) -> Array:
    """Whether each axis is periodic, if the widest gaps are the vacuum of a slab, wire or particle."""
    n_open = 3 - PERIODICITIES.index(periodicity)
    if np.count_nonzero(gaps) < n_open:
        raise ValueError(
            f'`periodicity` is {periodicity}, which needs vacuum along {n_open} axes of the parent, but it has some '
            f'along {np.count_nonzero(gaps)}; leave over {VACUUM_THICKNESS:g} Å, and {VACUUM_RATIO:g} bond lengths, '
            'between the copies.'
        )
    periodic = np.ones(3, dtype=bool)
    periodic[np.argsort(-gaps, kind='stable')[:n_open]] = False
    return periodic


def shortest_distance(structure: Atoms) -> float:
    """The shortest distance between two sites of a periodic structure, in Å."""
    # Close packing has the furthest neighbours, at 2^(1/6) times the cube root of the volume per site.
    reach = 1.13 * (structure.get_volume() / len(structure)) ** (1 / 3)
    return float(neighbor_list('d', structure, reach).min())


def widest_gaps(cell: Array, scaled: Array) -> tuple[Array, Array]:
    """The thickest empty layer across each axis, in Å, and scaled positions that do not straddle it."""
    wrapped = scaled % 1
    layers = np.sort(wrapped, axis=0)
    gaps = np.diff(layers, axis=0, prepend=layers[-1:] - 1)
    bottom = layers[np.argmax(gaps, axis=0), range(3)]
    heights = 1 / np.linalg.norm(np.linalg.inv(cell), axis=0)
    return gaps.max(axis=0) * heights, np.where(wrapped < bottom, wrapped + 1, wrapped)
