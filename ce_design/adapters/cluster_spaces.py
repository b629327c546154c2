"""Cluster spaces of real materials: built from a parent and labels, or described afterwards."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import numpy as np
from ase import Atoms
from ase.data import chemical_symbols as ELEMENTS
from icet import ClusterSpace

from ce_design.adapters.archives import DescribedClusterSpace, SpaceArguments, get_arguments
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.lattice.description import PERIODICITIES, Description
from ce_design.lattice.occupancies import apply_occupancies
from ce_design.lattice.parent import (
    SYMMETRY_TOLERANCE,
    complete_cell,
    find_gaps,
    species_per_site,
    symmetrize_parent,
)
from ce_design.lattice.real_atoms import offsets_from_middle
from ce_design.lattice.species import VACANCY, Species, as_species

# In sites and in Å. Anything beyond these is a typing mistake, or in another unit.
MAX_ORDER = 12
MAX_CUTOFF = 100.0
# Clusters per site beyond which icet is busy for hours.
MAX_PAIRS = 2e3
MAX_CLUSTERS = 2e5
# Einsteinium and beyond: no DFT result holds these, so none is ever mistaken for an ideal structure.
STAND_INS = ELEMENTS[99:]
# In Å: a hundred times icet's tolerance of symmetry, and nothing to DFT.
SIDE_SHIFT = 1e-3


def build_cluster_space(
    structure: Atoms,
    cutoffs: Sequence[float],
    chemical_symbols: Sequence | None = None,
    *,
    periodicity: str | None = None,
    symmetry_tolerance: float = SYMMETRY_TOLERANCE,
) -> ClusterSpace:
    """Check and symmetrize a parent, and build a cluster space whose species may be ions, spins or molecules.

    Parameters
    ----------
    structure
        The parent. Its constraints, initial moments and tags reach every exported structure. If only one side of a
        slab is fixed, the two sides count as different.
    cutoffs
        For pairs, triplets and so on, in Å.
    chemical_symbols
        One list of species for all sites, or one for each. A species is a label such as ``'Ag'``, ``'X'``,
        ``'Mn3+'``, ``'Fe_up'`` or ``'CO'``, or a :class:`Species`. By default they come from the occupancies of a
        parent that was read from a CIF.
    periodicity
        ``'bulk'``, ``'slab'``, ``'wire'`` or ``'particle'``. By default a wide gap is vacuum if the parent's ``pbc``
        is off along it, or if no cluster crosses it.
    symmetry_tolerance
        How far a symmetry operation may miss a site, in Å.

    Returns
    -------
    icet.ClusterSpace
        icet sees a stand-in element for each molecule, and for each of several species of one element.

    Examples
    --------
    >>> import ce_design as cd
    >>> from ase.build import bulk
    >>> cs = cd.build_cluster_space(bulk('LiO', 'rocksalt', a=4.2), [4.5], [['Li+', 'Mn3+', 'Mn4+'], ['O2-']])
    >>> len(cs)
    9
    """
    given = complete_cell(structure)
    if chemical_symbols is None:
        given, chemical_symbols = apply_occupancies(given, [None] * len(given))
    allowed = [[as_species(entry) for entry in site] for site in species_per_site(chemical_symbols, len(given))]
    labels = [[species.label for species in site] for site in allowed]
    for site in labels:
        if len(set(site)) < len(site):
            raise ValueError(f'A site has the species {", ".join(site)}; list each once.')
    if all(len(site) == 1 for site in labels):
        raise ValueError('Every site has one species, so nothing can vary; allow some site two or more.')

    parent = symmetrize_parent(given, labels, symmetry_tolerance=symmetry_tolerance)
    by_label = _one_species_per_label(species for site in allowed for species in site)
    symbol_of = _choose_stand_ins(by_label)
    description = Description(
        parent,
        _unlike_their_elements({symbol_of[label]: species for label, species in by_label.items()}),
        periodicity or _periodicity_of_pbc(structure, parent),
        symmetry_tolerance,
        _largest_shift(given, parent),
    )
    symbols = [[symbol_of[label] for label in site] for site in labels]
    return _tell_sides_apart(construct(SpaceArguments(parent, list(cutoffs), symbols), description))


def describe_cluster_space(
    cluster_space: ClusterSpace,
    species: Mapping[str, str | Species] | None = None,
    *,
    periodicity: str | None = None,
) -> ClusterSpace:
    """Say what the elements of your own cluster space stand for, or state its periodicity.

    Parameters
    ----------
    cluster_space
        It is left as it is. Its merges and prunings carry over.
    species
        For each of its elements that stands for something else, a label such as ``'Mn3+'`` or ``'CO'``, or a
        :class:`Species`.
    periodicity
        ``'bulk'``, ``'slab'``, ``'wire'`` or ``'particle'``.

    Returns
    -------
    icet.ClusterSpace
        A cluster space with the same cluster vectors, to use from here on.

    Examples
    --------
    >>> import ce_design as cd
    >>> from ase.build import bulk
    >>> from icet import ClusterSpace
    >>> own = ClusterSpace(bulk('LiO', 'rocksalt', a=4.2), [4.5], [['Li', 'Mn', 'Tc'], ['O']])
    >>> cs = cd.describe_cluster_space(own, {'Li': 'Li+', 'Mn': 'Mn3+', 'Tc': 'Mn4+', 'O': 'O2-'})
    >>> cd.get_site_classes(cs).species['A1']
    ['Li+', 'Mn3+', 'Mn4+']
    """
    lattice = get_cluster_tables(cluster_space).lattice
    meanings = {ELEMENTS[number]: known for number, known in lattice.species_of.items()}
    for symbol, entry in (species or {}).items():
        if symbol not in meanings:
            raise ValueError(f'The cluster space has no {symbol!r}; describe some of {", ".join(meanings)}.')
        meanings[symbol] = as_species(entry)
        if (symbol == VACANCY) != (meanings[symbol].label == VACANCY):
            raise ValueError(f'{symbol} cannot stand for {meanings[symbol].label}; X, and only X, is the vacancy.')
    labels = [meaning.label for meaning in meanings.values()]
    if len(set(labels)) < len(labels):
        raise ValueError(f'The species would be {", ".join(labels)}; give each element a label of its own.')
    description = replace(
        lattice.description,
        species=_unlike_their_elements(meanings),
        periodicity=periodicity or lattice.description.periodicity,
    )
    return _checked(construct(get_arguments(cluster_space), description))


def with_cutoffs(cluster_space: ClusterSpace, cutoffs: Sequence[float], *, proposed: bool = False) -> ClusterSpace:
    """The same parent, species and periodicity, and so the same ids, with other cutoffs and no merges or prunings."""
    lattice = get_cluster_tables(cluster_space).lattice
    description = replace(lattice.description, periodicity=lattice.periodicity, cutoffs_proposed=proposed)
    return construct(get_arguments(cluster_space)._replace(cutoffs=list(cutoffs), steps=()), description)


def has_proposed_cutoffs(cluster_space: ClusterSpace) -> bool:
    """Whether the cutoffs were proposed, and not chosen by the user."""
    return get_cluster_tables(cluster_space).lattice.description.cutoffs_proposed


def inherit_description(cluster_space: ClusterSpace, stored: ClusterSpace) -> ClusterSpace | None:
    """A copy of a cluster space that gives the ids of ``stored``, or None if it is of another material.

    It takes the stored periodicity, and the stored species and site settings unless it has its own.
    """
    own = get_cluster_tables(cluster_space).lattice
    other = get_cluster_tables(stored).lattice
    if own.fingerprint != other.fingerprint:
        return None
    description = replace(own.description, periodicity=other.periodicity)
    if not description.species:
        description = replace(description, species=other.description.species)
    arguments = get_arguments(cluster_space)
    if 'sites' not in description.to_dict() and 'sites' in other.description.to_dict():
        description = replace(description, structure=other.description.structure)
        arguments = get_arguments(stored)._replace(cutoffs=arguments.cutoffs, steps=arguments.steps)
    inherited = replace(own, description=description, periodic=other.periodic)
    if inherited.material_fingerprint != other.material_fingerprint:
        return None
    return construct(arguments, description)


def construct(arguments: SpaceArguments, description: Description | None) -> ClusterSpace:
    """Call icet, unless the cutoffs would keep it busy for hours. Without a description the result is plain."""
    check_cutoffs(arguments.structure, arguments.cutoffs)
    kind = ClusterSpace if description is None else DescribedClusterSpace
    cluster_space = kind(
        arguments.structure,
        [float(cutoff) for cutoff in arguments.cutoffs],
        arguments.chemical_symbols,
        symprec=arguments.symprec,
        position_tolerance=arguments.position_tolerance,
    )
    if description is not None:
        cluster_space.description = description
    for step, value in arguments.steps:
        if step == 'merge':
            cluster_space.merge_orbits(dict(value), ignore_permutations=True)
        else:
            cluster_space.prune_orbit_list(value)
    return cluster_space


def check_cutoffs(parent: Atoms, cutoffs: Sequence[float]) -> None:
    """Refuse cutoffs that are no lengths, or that give too many clusters. A zero leaves its order out."""
    if len(cutoffs) >= MAX_ORDER or not any(cutoffs) or not all(0 <= cutoff <= MAX_CUTOFF for cutoff in cutoffs):
        raise ValueError(f'The cutoffs are {cutoffs}; give 1 to {MAX_ORDER - 1} lengths, up to {MAX_CUTOFF:g} Å.')
    density = len(parent) / parent.get_volume()
    for order, cutoff in enumerate(cutoffs, 2):
        n_neighbours = 4 / 3 * np.pi * cutoff**3 * density
        # Each further site must be near all before it, which leaves about 1 / 1.6 of the sites that the last could
        # take. The k + 2 sites so far can be found in any order.
        n_clusters = np.prod([max(n_neighbours / 1.6**k / (k + 2), 1) for k in range(order - 1)])
        if n_clusters > (MAX_PAIRS if order == 2 else MAX_CLUSTERS):
            raise ValueError(
                f'The cutoff of {cutoff:g} Å for order {order} gives about {n_clusters:.0e} clusters per site; '
                'shorten it. Cutoffs are in Å, for pairs, triplets and so on.'
            )


def _checked(cluster_space: ClusterSpace) -> ClusterSpace:
    """Raise now what would otherwise stop the first export."""
    _ = get_cluster_tables(cluster_space).lattice.site_settings
    return cluster_space


def _tell_sides_apart(cluster_space: ClusterSpace) -> ClusterSpace:
    """The cluster space without the symmetry that takes a slab's fixed side to its free side.

    An atom relaxes on one side and not on the other, so the two need their own ids and parameters. icet takes
    symmetry from positions alone, and so the fixed sites move outwards by a trifle.
    """
    lattice = get_cluster_tables(cluster_space).lattice
    if not lattice.unevenly_fixed_sites.any():
        return cluster_space
    parent = lattice.description.structure.copy()
    # The shift grows with the height, as half of a slab that moves as a whole stays the image of the other half.
    offsets = offsets_from_middle(lattice) * lattice.unevenly_fixed_sites[:, None]
    shifts = SIDE_SHIFT * offsets / np.linalg.norm(offsets, axis=1).max(initial=SIDE_SHIFT)
    parent.positions += shifts[lattice.find_sites(parent.positions)]
    # With this tolerance icet still takes supercells of the parent as its user has it.
    arguments = get_arguments(cluster_space)._replace(structure=parent, position_tolerance=5 * SIDE_SHIFT)
    return construct(arguments, replace(lattice.description, structure=parent))


def _one_species_per_label(all_species: Iterable[Species]) -> dict[str, Species]:
    by_label: dict[str, Species] = {}
    for species in all_species:
        if by_label.setdefault(species.label, species).to_dict() != species.to_dict():
            raise ValueError(f'{species.label} labels two different species; give it the same meaning on every site.')
    return dict(sorted(by_label.items()))


def _choose_stand_ins(by_label: dict[str, Species]) -> dict[str, str]:
    """The element that icet sees for each label: the real one, if no other species shares it."""
    n_forms = Counter(species.element for species in by_label.values())
    spare = [symbol for symbol in STAND_INS if symbol not in n_forms]
    symbol_of = {}
    for label, species in by_label.items():
        if species.element and n_forms[species.element] == 1:
            symbol_of[label] = species.element
        elif spare:
            symbol_of[label] = spare.pop(0)
        else:
            raise ValueError(f'Over {len(STAND_INS)} species are molecules or share an element; use fewer.')
    return symbol_of


def _unlike_their_elements(meanings: dict[str, Species]) -> dict[str, Species]:
    return {symbol: species for symbol, species in meanings.items() if species.to_dict() != Species(symbol).to_dict()}


def _periodicity_of_pbc(structure: Atoms, parent: Atoms) -> str | None:
    """What the user's ``pbc`` states, if the parent has the vacuum for it. ASE's default is off, even in a crystal."""
    n_open = 3 - int(structure.pbc.sum())
    if n_open == 0 or np.count_nonzero(find_gaps(parent).widths) < n_open:
        return None
    return PERIODICITIES[3 - n_open]


def _largest_shift(given: Atoms, parent: Atoms) -> float:
    shifts = (parent.get_scaled_positions(wrap=False) - given.get_scaled_positions(wrap=False) + 0.5) % 1 - 0.5
    moves = np.vstack([(shifts - shifts.mean(axis=0)) @ parent.cell.array, parent.cell.array - given.cell.array])
    return float(np.linalg.norm(moves, axis=1).max().round(4))
