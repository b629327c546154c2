"""Reference energies, which turn total energies into mixing or formation energies."""

from collections import Counter
from collections.abc import Mapping
from math import gcd
from numbers import Real

import numpy as np
import pandas as pd
from ase.data import atomic_numbers, chemical_symbols
from ase.formula import Formula
from icet import ClusterSpace
from numpy.typing import ArrayLike

from ce_design._support.arrays import Array
from ce_design._support.checks import as_numbers
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.structures import Structures, put_on_lattice
from ce_design.compositions.region import describe_region
from ce_design.fitting.units import check_convention, per_site
from ce_design.lattice.pool import StructurePool

# In eV per formula unit, by formula.
type References = Mapping[str, float]

# In atoms per site: far above rounding, and far below one atom in the largest cell.
SAME_COMPOSITION = 1e-8


def subtract_references(
    cluster_space: ClusterSpace,
    structures: Structures,
    energies: ArrayLike,
    references: References | None = None,
    *,
    per: str,
    charges: Mapping[str, float] | None = None,
) -> Array:
    """Turn total energies into mixing or formation energies.

    Each structure loses the energy of the same atoms in the form of the references.

    Parameters
    ----------
    cluster_space
        Gives the lattice.
    structures
        Ideal or relaxed structures.
    energies
        Their total energies, in eV.
    references
        Energies in eV per formula unit, such as ``{'Ag': -2.83, 'O2': -9.86}``. By default, the end members among
        the structures are the references, which gives mixing energies.
    per
        How ``energies`` are normalised: ``'cell'``, ``'atom'`` or ``'site'``.
    charges
        The charge of each species, if the end members are the extreme neutral compositions.

    Returns
    -------
    numpy.ndarray
        The mixing or formation energies, in eV per lattice site.

    Examples
    --------
    >>> import ce_design as cd
    >>> from ase.build import bulk
    >>> from icet import ClusterSpace
    >>> cs = ClusterSpace(bulk('Ag', a=4.0), [3.0], ['Ag', 'Pd'])
    >>> alloy = bulk('Ag', a=4.0).repeat((2, 1, 1))
    >>> alloy.symbols[0] = 'Pd'
    >>> cd.subtract_references(cs, [alloy], [-8.1], {'Ag': -2.8, 'Pd': -5.2}, per='cell').round(3)
    array([-0.05])
    """
    pool = put_on_lattice(get_cluster_tables(cluster_space), structures).pool
    numbers = as_numbers(energies, 'energies')
    if numbers.shape != (len(pool),) or not np.isfinite(numbers).all():
        raise ValueError(f'There are {len(pool)} structures; give one finite number for each in energies.')
    totals = per_site(numbers, check_convention(per), pool.n_sites, pool.n_atoms)
    if references is None:
        return totals - interpolate_end_members(pool, totals, charges)
    return totals - combine_references(pool, references)


def combine_references(pool: StructurePool, references: References) -> Array:
    """The energy per site of each structure's atoms, in the form of the given references."""
    formulas = read_references(references)
    contents, formulas = _atoms_per_site(pool).align(formulas, axis='columns', fill_value=0)
    remedy = f'the references {", ".join(references)}; give one for each element, or for each end member'
    return _interpolate(pool, contents.to_numpy(), formulas.to_numpy(), np.array(list(references.values())), remedy)


def interpolate_end_members(pool: StructurePool, totals: Array, charges: Mapping[str, float] | None) -> Array:
    """The energy per site that is linear in the composition, and equals ``totals`` at the end members.

    Where there are more end members than that takes, those with the fewest elements count, then the lowest in
    energy. A total that is NaN is not known.
    """
    atoms = _atoms_per_site(pool).to_numpy()
    # The constant lets an empty lattice be an end member.
    contents = np.column_stack([np.ones(len(pool)), atoms])
    known = np.flatnonzero(_are_end_members(pool, charges) & np.isfinite(totals)).tolist()
    chosen: list[int] = []
    for index in sorted(known, key=lambda index: (np.count_nonzero(atoms[index]), totals[index])):
        if np.linalg.matrix_rank(contents[[*chosen, index]], tol=SAME_COMPOSITION) > len(chosen):
            chosen.append(index)
    names = ', '.join(pool.lattice.formula(pool[index]) for index in chosen) or 'none'
    remedy = f'the end members that have a total energy ({names}); calculate the others, or give `references`'
    return _interpolate(pool, contents, contents[chosen], totals[chosen], remedy)


def read_references(references: References) -> pd.DataFrame:
    """Check the references, and return the number of atoms of each element in each."""
    if not isinstance(references, Mapping) or not references:
        raise ValueError(f"`references` is {references!r}; give energies by formula, as in {{'Ag': -2.8, 'O2': -9.9}}.")
    counts: list[dict[str, int]] = []
    for formula, energy in references.items():
        if not isinstance(energy, Real) or not np.isfinite(float(energy)):
            raise ValueError(f'The reference energy of {formula} is {energy!r}; give a number in eV per formula unit.')
        counts.append(_count_atoms(formula))
    table = pd.DataFrame(counts, dtype=float).fillna(0)
    if np.linalg.matrix_rank(table.to_numpy()) < len(table):
        raise ValueError(f'One of the references {", ".join(references)} can be made of the others; leave it out.')
    return table


def renormalise(values: Array, pool: StructurePool, per: str) -> Array:
    """Values per site as values per ``'site'``, ``'atom'``, ``'cell'`` or ``'formula'`` unit of the lattice."""
    if per == 'formula':
        sizes = [len(sublattice.sites) for sublattice in pool.lattice.sublattices]
        return values * (sum(sizes) // gcd(*sizes))
    if per not in ('site', 'atom', 'cell'):
        raise ValueError(f"`per` is {per!r}; give 'site', 'atom', 'formula' or 'cell'.")
    scales = per_site(np.ones(len(pool)), per, pool.n_sites, pool.n_atoms)
    return np.divide(values, scales, out=np.full(len(pool), np.nan), where=scales > 0)


def _count_atoms(formula: str) -> dict[str, int]:
    try:
        counts = Formula(formula).count()
    except ValueError, TypeError:
        counts = {}
    if not counts or not all(atomic_numbers.get(element) for element in counts):
        raise ValueError(f'The reference {formula!r} is no formula of real atoms; write it as in Ag, O2 or ZrO2.')
    return counts


def _atoms_per_site(pool: StructurePool) -> pd.DataFrame:
    """The real atoms of each structure over its number of sites, with a column for each element."""
    lattice = pool.lattice
    species = [(group, symbol) for group in lattice.sublattices for symbol in group.symbols]
    shares = np.array([len(group.sites) / len(lattice) for group, _ in species])
    real_atoms = [lattice.species_of[lattice.number_of[label]].numbers for _, label in species]
    counts = [Counter(chemical_symbols[number] for number in atoms) for atoms in real_atoms]
    elements = pd.DataFrame(counts, dtype=float).fillna(0)
    return pd.DataFrame((pool.fractions(lattice.sublattices) * shares) @ elements.to_numpy(), columns=elements.columns)


def _are_end_members(pool: StructurePool, charges: Mapping[str, float] | None) -> Array:
    """Whether each composition is a corner of the allowed ones: the species that it holds leave it no freedom."""
    region = describe_region(pool.lattice, charges=charges)
    sums = [region.group_of_fraction == group for group in range(len(region.groups))]
    equations = np.array([*sums, *(constraint.row for constraint in region.constraints)], dtype=float)
    patterns, inverse = np.unique(pool.fractions(region.groups) > 0, axis=0, return_inverse=True)
    is_corner = [np.linalg.matrix_rank(equations[:, present]) == present.sum() for present in patterns]
    return np.array(is_corner, dtype=bool)[inverse.ravel()]


def _interpolate(
    pool: StructurePool, contents: Array, reference_contents: Array, energies: Array, remedy: str
) -> Array:
    amounts = contents @ np.linalg.pinv(reference_contents)
    misses = np.abs(amounts @ reference_contents - contents).max(axis=1, initial=0)
    if np.any(misses > SAME_COMPOSITION):
        formula = pool.lattice.formula(pool[int(np.argmax(misses))])
        raise ValueError(f'{formula} cannot be made of {remedy}.')
    return amounts @ energies
