"""The minimum distances that given structures were made to keep, or plainly keep."""

import warnings
from collections.abc import Iterable

import numpy as np
from ase import Atoms

from ce_design._support.arrays import Array
from ce_design._support.checks import list_some
from ce_design.adapters.structures import MappedStructures
from ce_design.candidates.distances import DistanceFilter, MinDistance, SitePairs, list_site_pairs, species_indices
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.supercells import locate_points

# The entry of Atoms.info in which a designed structure carries its rule, as text such as "O,O,3.0;N,O,2.5".
RULE_KEY = 'ce_min_distance'

# In Å. Atoms further apart do not get in each other's way, so a rule is looked for only up to here.
INFERENCE_REACH = 7.0
# In Å. Pairs whose distances differ by less belong to one shell.
SHELL_WIDTH = 0.01
# A missing pair counts as excluded if random occupations would have shown it in about this many of the
# structures. Chance alone then explains its absence in about one case in a thousand.
STRONG_EVIDENCE = 7.0
# So many structures suggest a rule, which is then checked on all.
N_INSPECTED = 300


def attach_rule(structures: Iterable[Atoms], min_distance: MinDistance | None) -> None:
    """Write the rule into each structure's ``info``, where a fit finds it."""
    entries = []
    for key, distance in (min_distance or {}).items():
        first, second = key if isinstance(key, tuple) else (key, key)
        entries.append(f'{first},{second},{float(distance)}')
    if entries:
        for structure in structures:
            structure.info[RULE_KEY] = ';'.join(entries)


def find_training_rule(training: MappedStructures, min_distance: MinDistance | None = None) -> MinDistance | None:
    """The minimum distances that these structures were made to keep, or ``None`` if nothing states any.

    They are the given ones, or else those that the structures carry, if all of them keep those.
    """
    lattice = training.pool.lattice
    if min_distance is not None:
        # This refuses a malformed rule now, and not at the first prediction.
        DistanceFilter(lattice, min_distance)
        return dict(min_distance)
    carried = {str(structure.info[RULE_KEY]) for structure in training.originals if RULE_KEY in structure.info}
    for text in sorted(carried):
        try:
            entries = [entry.split(',') for entry in text.split(';')]
            rule: MinDistance = {(first, second): float(distance) for first, second, distance in entries}
            if not DistanceFilter(lattice, rule).count_clashes(training.pool).any():
                return rule
        except ValueError:
            # The structure was designed for other species, so its rule says nothing here.
            continue
    return training.pool.min_distance


def refuse_forbidden(pool: StructurePool, min_distance: MinDistance) -> None:
    """Raise a ValueError that lists the structures that break the rule of a fit's training data."""
    distances = DistanceFilter(pool.lattice, min_distance)
    forbidden = np.flatnonzero(distances.count_clashes(pool))
    if len(forbidden):
        raise ValueError(
            f'The training structures keep {distances.description}, so the fit knows nothing of closer pairs. '
            f'{len(forbidden):,} of the given structures have such pairs: {list_some(forbidden.tolist())}. '
            'Leave those out or, to predict them all the same, fit with `min_distance` set to {}.'
        )


def warn_of_unseen_pairs(pool: StructurePool, min_distance: MinDistance) -> None:
    """Name the structures with pairs that a fit's training data lack. Such a pair may be merely unfavourable."""
    distances = DistanceFilter(pool.lattice, min_distance)
    unseen = np.flatnonzero(distances.count_clashes(pool))
    if len(unseen):
        warnings.warn(
            f'All training structures keep {distances.description}, but {len(unseen):,} of the given ones do not: '
            f'{list_some(unseen.tolist())}. If such pairs cannot exist, fit with that `min_distance`.',
            stacklevel=3,
        )


def infer_min_distance(pool: StructurePool, least_evidence: float = STRONG_EVIDENCE) -> MinDistance:
    """The minimum distances in Å that the structures of a pool keep.

    A pool that was enumerated or sampled knows its rule. For other structures, two species count as excluded
    from their nearest shells if no structure has them there, although ``least_evidence`` of them would by chance.
    """
    if pool.min_distance is not None:
        return pool.min_distance
    inspected = np.unique(np.linspace(0, len(pool) - 1, min(len(pool), N_INSPECTED)).astype(int))
    while True:
        rule = _suggest_rule(pool.take(inspected), least_evidence)
        breaking = np.flatnonzero(DistanceFilter(pool.lattice, rule).count_clashes(pool))
        if not len(breaking):
            return rule
        inspected = np.union1d(inspected, breaking[:N_INSPECTED])


def _suggest_rule(pool: StructurePool, least_evidence: float) -> MinDistance:
    """Go outwards shell by shell, as long as some pair of species has not yet been seen."""
    lattice = pool.lattice
    if len(pool) < least_evidence:
        return {}
    pairs = list_site_pairs(lattice, INFERENCE_REACH)
    site_fractions = _site_fractions(pool)
    n_cells = pool.n_sites // len(lattice)
    # Vacancies take no room, but they can repel each other, so they count like any species.
    is_present = site_fractions.max(axis=1) > 0
    unseen = is_present.T @ is_present
    distances = np.unique(pairs.distances)
    shell_ends = distances[np.diff(distances, append=np.inf) > SHELL_WIDTH]
    shells = np.searchsorted(shell_ends, pairs.distances)
    rule: dict[str | tuple[str, str], float] = {}
    for shell, end in enumerate(shell_ends):
        in_shell = pairs.select(shells == shell)
        unseen &= ~_pairs_seen(pool, in_shell)
        if not unseen.any():
            break
        evidence = np.minimum(_pairs_expected(site_fractions, n_cells, in_shell), 1).sum(axis=0)
        for first, second in np.argwhere(np.triu(unseen & (evidence >= least_evidence))):
            rule[lattice.species[first], lattice.species[second]] = float(end + SHELL_WIDTH / 2)
    return rule


def _site_fractions(pool: StructurePool) -> Array:
    """``fractions[structure, basis site, species]``, averaged over each class of equivalent sites."""
    lattice = pool.lattice
    species = species_indices(lattice)
    fractions = np.zeros((len(pool), len(lattice), len(lattice.species)))
    fixed = np.flatnonzero(lattice.n_species == 1)
    fractions[:, fixed, species[fixed, 0]] = 1
    for classes in lattice.site_classes.values():
        for group in classes:
            of_group = pool.fractions([group])
            for site in group.sites:
                fractions[:, site, species[site, : len(group.symbols)]] = of_group
    return fractions


def _pairs_expected(site_fractions: Array, n_cells: Array, pairs: SitePairs) -> Array:
    """About how many of these pairs each two species would occupy, in random cells of the same compositions."""
    _, n_basis, n_species = site_fractions.shape
    n_pairs = np.zeros((n_basis, n_basis))
    np.add.at(n_pairs, (pairs.first, pairs.second[:, 0]), 1)
    expected = n_cells[:, None, None] * (site_fractions.transpose(0, 2, 1) @ n_pairs @ site_fractions)
    # A pair of one species was counted from both ends, and an atom has one partner fewer of its own kind.
    n_atoms = np.maximum(n_cells[:, None] * site_fractions.sum(axis=1), 1)
    own = np.arange(n_species)
    expected[:, own, own] *= (n_atoms - 1) / n_atoms / 2
    # In about one of n cell shapes, a neighbour on the same basis site is the atom's own image.
    expected[:, own, own] += n_pairs.diagonal() @ site_fractions / 2
    return expected


def _pairs_seen(pool: StructurePool, pairs: SitePairs) -> Array:
    """Which two species occupy one of these pairs of sites, in any structure."""
    lattice = pool.lattice
    species = species_indices(lattice)
    seen = np.zeros((len(lattice.species), len(lattice.species)), dtype=bool)
    for index, hnf_id in enumerate(pool.hnf_ids):
        occupations = pool.occupation(index).reshape(-1, len(lattice))
        on_sites = species[np.arange(len(lattice)), occupations]
        partners = locate_points(pool.hnfs[hnf_id], pairs.second, len(lattice))
        seen[on_sites[:, pairs.first], on_sites.ravel()[partners]] = True
    return seen
