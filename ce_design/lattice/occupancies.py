"""The species and vacancies that the occupancies of a CIF give."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from ase import Atoms
from ase.neighborlist import neighbor_list
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from ce_design.lattice.species import VACANCY

# Occupancies have two decimals or more, so those of a full site add up to one within this much.
OCCUPANCY_ROUNDING = 0.0101
# In Å. Partly filled positions this close are the places that one atom takes in turn.
SPLIT_SITE = 1.0


def read_occupancies(structure: Atoms) -> list[dict[str, float]]:
    """Each site's elements with their occupancies, as ASE keeps them. Without any, each site is full."""
    rows = structure.info.get('occupancy')
    if not rows:
        return [{symbol: 1.0} for symbol in structure.symbols]
    kinds = structure.arrays.get('spacegroup_kinds', np.arange(len(structure)))
    occupancies = []
    for symbol, kind in zip(structure.symbols, kinds):
        # A CIF writes an unknown number as . or ?, and its default occupancy is one.
        row = {name: 1.0 if isinstance(x, str) else x for name, x in rows.get(str(kind), {}).items()}
        # A site whose element was changed after reading no longer has the file's occupancies.
        occupancies.append(row if symbol in row else {symbol: 1.0})
    return occupancies


def apply_occupancies(structure: Atoms, named: Sequence[list | None]) -> tuple[Atoms, list[list]]:
    """The parent and the species of its sites: the ``named`` ones, and elsewhere those of the occupancies.

    The positions of a split site become one site in their middle, unless their species are named.
    """
    occupancies = read_occupancies(structure)
    is_unnamed = np.array([species is None for species in named])
    is_partial = np.array([_is_partial(site) for site in occupancies])
    if np.any(is_unnamed & is_partial):
        _check_no_row_is_lost(structure)

    parent = structure.copy()
    kept, allowed = [], []
    for group in _split_sites(structure, is_unnamed & is_partial):
        first = group[0]
        shares: dict[str, float] = defaultdict(float)
        for site in group:
            for element, occupancy in occupancies[site].items():
                shares[element] += occupancy
        if len(group) > 1:
            parent.positions[first] += structure.get_distances(first, group, mic=True, vector=True).mean(axis=0)
        kept.append(first)
        allowed.append(named[first] or _allowed_species(shares, len(group)))
    return parent if len(kept) == len(parent) else parent[kept], allowed


def _is_partial(shares: dict[str, float]) -> bool:
    return sum(shares.values()) < 1 - OCCUPANCY_ROUNDING


def _allowed_species(shares: dict[str, float], n_positions: int) -> list[str]:
    total = sum(shares.values())
    rounding = n_positions * OCCUPANCY_ROUNDING
    if total > 1 + rounding:
        where = 'one site' if n_positions == 1 else f'{n_positions} positions within {SPLIT_SITE:g} Å of each other'
        raise ValueError(
            f'The occupancies of {", ".join(shares)} add up to {total:.2f} on {where}; correct the file, or name the '
            'species of these sites.'
        )
    return sorted(shares) + ([VACANCY] if total < 1 - rounding else [])


def _split_sites(structure: Atoms, can_merge: np.ndarray) -> list[list[int]]:
    """Groups of sites that are one split site, and each other site by itself, in the order of the sites."""
    first, second = neighbor_list('ij', structure, SPLIT_SITE)
    is_link = can_merge[first] & can_merge[second]
    links = coo_array((np.ones(is_link.sum()), (first[is_link], second[is_link])), shape=(len(structure),) * 2)
    groups: dict[int, list[int]] = {}
    for site, label in enumerate(connected_components(links, directed=False)[1]):
        groups.setdefault(label, []).append(site)
    return list(groups.values())


def _check_no_row_is_lost(structure: Atoms) -> None:
    """ASE drops a row that repeats an element of its site, or gives the site by other coordinates.

    What is left would look like a vacancy.
    """
    rows = structure.info['occupancy']
    kinds = np.unique(structure.arrays.get('spacegroup_kinds', np.arange(len(structure))))
    if sum(len(rows.get(str(kind), ())) for kind in kinds) < len(rows):
        raise ValueError(
            'The file lists one site with the same element twice, or by different coordinates, so its occupancies '
            'do not tell the vacancies; name the species of its partly filled sites.'
        )
