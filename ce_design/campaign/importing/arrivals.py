"""Results with their structures put on the lattice, ready for the ledger."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from ase import Atoms

from ce_design.candidates.distances import DistanceFilter
from ce_design.compositions.region import describe_region
from ce_design.fitting.values import Result
from ce_design.io.campaign_data.records import keep_geometry
from ce_design.lattice.equivalence import structure_ids
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.pool import StructurePool
from ce_design.mapping.limits import MappingLimits
from ce_design.mapping.structures import map_each

# The entry of a record's `relaxation` that holds its volume per site, in Å³.
VOLUME_PER_SITE = 'volume_per_site'


@dataclass(frozen=True)
class Arrival:
    """A result, with what its structure is on the lattice.

    Attributes
    ----------
    misfit
        Why the structure does not fit the lattice, if it does not.
    ideal, ideal_id
        The ideal structure, and the id that it shares with all equivalent ones.
    relaxed, relaxation
        The calculated geometry, and how far it lies from the ideal one.
    broken_rule
        Which of the campaign's charges and minimum distances the ideal structure breaks, if any.
    """

    result: Result
    misfit: str = ''
    ideal: Atoms | None = None
    ideal_id: str = ''
    relaxed: Atoms | None = None
    relaxation: dict[str, float] = field(default_factory=dict)
    broken_rule: str = ''


def place_results(
    lattice: Lattice,
    results: list[Result],
    planned: Mapping[str, Atoms],
    filters: dict[str, Any],
    limits: MappingLimits,
) -> list[Arrival]:
    """Map the structures of finished results. ``planned`` holds the ideal structures that ids stand for."""
    arrivals = [Arrival(result) for result in results]
    structures = {
        index: result.structure
        for index, result in enumerate(results)
        if result.state == 'done' and result.structure is not None
    }
    if not structures:
        return arrivals
    hints = [planned.get(results[index].id or '') for index in structures]
    mapped = map_each(lattice, list(structures.values()), hints, limits)
    broken_rules = _find_broken_rules(mapped.pool, filters)
    # These hold only the structures that fit the lattice, so a misfit takes no entry.
    placed = zip(mapped.pool, structure_ids(mapped.pool), mapped.relaxations, broken_rules)
    for place, (index, structure) in enumerate(structures.items()):
        if place in mapped.causes:
            arrivals[index] = Arrival(results[index], misfit=mapped.causes[place])
            continue
        ideal, ideal_id, relaxation, broken_rule = next(placed)
        measures = relaxation._asdict()
        if lattice.periodic.all():
            measures[VOLUME_PER_SITE] = structure.cell.volume / len(ideal)
        # An ideal structure without a calculator only says what a value belongs to. Its volume means nothing.
        is_calculated = structure.calc is not None or not mapped.exact[place]
        arrivals[index] = Arrival(
            results[index],
            ideal=ideal,
            ideal_id=ideal_id,
            relaxed=keep_geometry(structure) if is_calculated else None,
            relaxation=measures if is_calculated else {},
            broken_rule=broken_rule,
        )
    return arrivals


def _find_broken_rules(pool: StructurePool, filters: dict[str, Any]) -> list[str]:
    """What keeps each structure out of the population. Ranges only say where to design, so they do not count."""
    rules = [''] * len(pool)
    if not len(pool):
        return rules
    if filters.get('min_distance'):
        for index in np.flatnonzero(DistanceFilter(pool.lattice, filters['min_distance']).count_clashes(pool)):
            rules[index] = "it holds atoms that are closer than the campaign's `min_distance` allows"
    region = describe_region(pool.lattice, charges=filters.get('charges'))
    for constraint in region.constraints:
        charges = pool.fractions(region.groups) @ constraint.row
        for index in np.flatnonzero(np.abs(charges - constraint.low) > constraint.tolerance):
            rules[index] = f"it breaks the campaign's {constraint.label}"
    return rules
