"""All that is known of a parent beyond what icet keeps."""

from dataclasses import dataclass, field
from typing import Any

from ase import Atoms

from ce_design.lattice.site_settings import restore_settings, settings_to_dict
from ce_design.lattice.species import Species

# The name for each number of periodic directions.
PERIODICITIES = ('particle', 'wire', 'slab', 'bulk')


@dataclass(frozen=True, eq=False)
class Description:
    """A parent as its user gave it.

    Attributes
    ----------
    structure
        The cell that icet was given, with its constraints, initial moments and tags.
    species
        What icet's elements stand for, by chemical symbol. Any other element is itself.
    periodicity
        One of ``PERIODICITIES``, or None if the gaps and the cutoffs are to decide.
    symmetry_tolerance
        In Å, if the parent was symmetrized.
    largest_shift
        How far that moved a site or the end of a cell vector, in Å.
    cutoffs_proposed
        Whether the cutoffs were proposed, and not chosen by the user.
    """

    structure: Atoms
    species: dict[str, Species] = field(default_factory=dict)
    periodicity: str | None = None
    symmetry_tolerance: float | None = None
    largest_shift: float | None = None
    cutoffs_proposed: bool = False

    def __post_init__(self) -> None:
        if self.periodicity not in (None, *PERIODICITIES):
            raise ValueError(f'`periodicity` is {self.periodicity!r}; give one of {", ".join(PERIODICITIES[::-1])}.')

    def to_dict(self) -> dict[str, Any]:
        """All but the structure's cell, positions and numbers, as JSON data. Defaults are left out."""
        data = {
            'species': {symbol: species.to_dict() for symbol, species in self.species.items()},
            'sites': settings_to_dict(self.structure),
            'periodicity': self.periodicity,
            'symmetry_tolerance': self.symmetry_tolerance,
            'largest_shift': self.largest_shift,
            'cutoffs_proposed': self.cutoffs_proposed,
        }
        return {name: value for name, value in data.items() if value}

    @classmethod
    def from_dict(cls, structure: Atoms, data: dict[str, Any]) -> Description:
        """The inverse of :meth:`to_dict`, for the cell, positions and numbers of ``structure``."""
        structure = Atoms(structure.numbers, structure.positions, cell=structure.cell, pbc=True)
        restore_settings(structure, data.get('sites', {}))
        return cls(
            structure,
            {symbol: Species.from_dict(entry) for symbol, entry in data.get('species', {}).items()},
            data.get('periodicity'),
            data.get('symmetry_tolerance'),
            data.get('largest_shift'),
            data.get('cutoffs_proposed', False),
        )
