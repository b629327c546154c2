"""What was understood of a parent: its summary, and its classes of equivalent sites."""

from collections import Counter
from dataclasses import dataclass

import pandas as pd
from ase.symbols import Symbols
from icet import ClusterSpace

from ce_design._support.reports import Report
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.parent import find_gaps
from ce_design.lattice.species import VACANCY, Species


@dataclass(frozen=True, repr=False)
class ParentSummary(Report):
    """What was understood of a parent. Print it before you pay for any calculation.

    Attributes
    ----------
    space_group
        The symbol and number, such as ``'Fm-3m (225)'``.
    periodicity
        ``'bulk'``, ``'slab'``, ``'wire'`` or ``'particle'``.
    sublattices
        The labels of each sublattice's species, by icet's letter.
    n_parameters
        The length of a cluster vector.
    """

    space_group: str
    periodicity: str
    sublattices: dict[str, list[str]]
    n_parameters: int
    _lines: tuple[tuple[str, str], ...]

    def _facts(self) -> tuple[tuple[str, str], ...]:
        return self._lines


def summarize_parent(cluster_space: ClusterSpace) -> ParentSummary:
    """Say what was understood of a parent: its space group, periodicity, sublattices and parameters.

    Parameters
    ----------
    cluster_space
        A plain or a described one.

    Returns
    -------
    ParentSummary
        It prints as a few lines.

    Examples
    --------
    >>> import ce_design as cd
    >>> from ase.build import bulk
    >>> cd.summarize_parent(cd.build_cluster_space(bulk('Ag', a=4.09), [5.0], ['Ag', 'Pd']))
    ParentSummary
      space group  : Fm-3m (225)
      periodicity  : bulk
      sublattice A : Ag, Pd on 1 site
      parameters   : 4, with cutoffs of 5 Å
    """
    lattice = get_cluster_tables(cluster_space).lattice
    description = lattice.description
    space_group = cluster_space.space_group
    moved = f', after moves of up to {description.largest_shift:g} Å' if description.largest_shift else ''
    lines = [('space group', space_group + moved), ('periodicity', _describe_periodicity(cluster_space, lattice))]
    for group in lattice.sublattices:
        sites = '1 site' if len(group.sites) == 1 else f'{len(group.sites)} sites'
        lines.append((f'sublattice {group.name}', f'{", ".join(sorted(group.symbols))} on {sites}'))
    lines += _describe_species(lattice) + _describe_settings(lattice)
    cutoffs = ', '.join(f'{cutoff:g}' for cutoff in cluster_space.cutoffs)
    origin = 'proposed cutoffs' if description.cutoffs_proposed else 'cutoffs'
    lines.append(('parameters', f'{len(cluster_space):,}, with {origin} of {cutoffs} Å'))
    sublattices = {group.name: sorted(group.symbols) for group in lattice.sublattices}
    return ParentSummary(space_group, lattice.periodicity, sublattices, len(cluster_space), tuple(lines))


def _describe_periodicity(cluster_space: ClusterSpace, lattice: Lattice) -> str:
    gaps = find_gaps(cluster_space.primitive_structure).widths
    if not lattice.periodic.all():
        return f'{lattice.periodicity}, with {gaps[~lattice.periodic].min():.1f} Å of vacuum'
    return f'bulk, with a gap of {gaps.max():.1f} Å that is no vacuum' if gaps.any() else 'bulk'


def _describe_species(lattice: Lattice) -> list[tuple[str, str]]:
    lines = []
    for label in lattice.species:
        number = lattice.number_of[label]
        species = lattice.species_of[number]
        details = _describe_atoms(species)
        if number in lattice.stand_ins:
            details.append(f'{Symbols([number])} to icet')
        if details:
            lines.append((label, ', '.join(details)))
    if lattice.charges:
        lines.append(('charges', 'from the valences'))
    elif lattice.valences:
        missing = sorted(set(lattice.species) - {*lattice.valences, VACANCY})
        lines.append(('charges', f'none unless given, as there is no valence for {", ".join(missing)}'))
    return lines


def _describe_atoms(species: Species) -> list[str]:
    details = []
    if species.element is None:
        details.append(f'a molecule bound by {Symbols(species.numbers[:1])}')
    if species.magnetic_moments is not None and species.magnetic_moments.any():
        details.append(f'{species.magnetic_moments.sum():g} μB')
    return details


def _describe_settings(lattice: Lattice) -> list[tuple[str, str]]:
    try:
        freedom, moments, tags = lattice.site_settings
    except ValueError as error:
        return [('sites', f'cannot be exported. {error}')]
    counts: Counter = Counter()
    if freedom is not None:
        n_free_directions = freedom.trace(axis1=1, axis2=2).round()
        counts.update('fixed' if n == 0 else 'partly fixed' for n in n_free_directions if n < 3)
    if moments is not None:
        counts['with a moment'] = int(moments.reshape(len(lattice), -1).any(axis=1).sum())
    if tags is not None:
        counts['with a tag'] = int((tags != 0).sum())
    return [('sites', ', '.join(f'{count} {kind}' for kind, count in counts.items()))] if counts else []


def get_site_classes(cluster_space: ClusterSpace) -> pd.DataFrame:
    """List the classes of equivalent sites, whose names work as keys in ``concentrations`` and ``ranges``.

    Parameters
    ----------
    cluster_space
        The cluster space whose active sites are listed.

    Returns
    -------
    pandas.DataFrame
        A row for each class, by name, with its ``sublattice``, its ``species``, its ``sites`` as indices into
        ``cluster_space.primitive_structure``, and their ``positions`` in Å. A slab's classes count from the surface
        inwards.
    """
    lattice = get_cluster_tables(cluster_space).lattice
    positions = cluster_space.primitive_structure.positions.round(3)
    records = [
        (group.name, letter, sorted(group.symbols), list(group.sites), positions[list(group.sites)].tolist())
        for letter, classes in lattice.site_classes.items()
        for group in classes
    ]
    return pd.DataFrame(records, columns=['name', 'sublattice', 'species', 'sites', 'positions']).set_index('name')
