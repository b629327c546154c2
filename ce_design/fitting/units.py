"""What a value measures: its name, its unit and how it is normalised."""

import re
from dataclasses import dataclass
from typing import Any

from ase import units

from ce_design._support.arrays import Array

ENERGY = 'energy'

# Each spelling, in lower case, with the unit that is stored and the factor that converts to it.
UNITS = {
    spelling: (unit, factor)
    for unit, factor, spellings in [
        ('eV', 1.0, 'ev'),
        ('eV', 1e-3, 'mev'),
        ('eV', units.Rydberg, 'ry ryd rydberg rydbergs'),
        ('eV', 1e-3 * units.Rydberg, 'mry'),
        ('eV', units.Hartree, 'ha eh hartree hartrees'),
        ('eV', 1e-3 * units.Hartree, 'mha'),
        ('eV', units.kJ / units.mol, 'kj/mol'),
        ('eV', units.kcal / units.mol, 'kcal/mol'),
        ('Å', 1.0, 'å a aa ang angstrom ångström'),
        ('Å', 10.0, 'nm'),
        ('Å', 0.01, 'pm'),
        ('Å', units.Bohr, 'bohr'),
        ('Å³', 1.0, 'å3 a3 aa3 ang3 angstrom3 ångström3'),
        ('Å³', 1000.0, 'nm3'),
        ('Å³', units.Bohr**3, 'bohr3'),
        ('GPa', 1.0, 'gpa'),
        ('GPa', 0.1, 'kbar'),
        ('μB', 1.0, 'μb mub mu_b'),
    ]
    for spelling in spellings.split()
}


@dataclass(frozen=True)
class Quantity:
    """What a value measures.

    Attributes
    ----------
    name
        ``'energy'`` for a total energy from a calculator. Otherwise the key or column, without its unit, in
        lower case and with underscores between words.
    unit
        ``'eV'``, ``'Å'``, ``'Å³'``, ``'GPa'`` or ``'μB'``, to which other units of these kinds are converted on
        reading. Empty if the unit is not known.
    per
        ``'cell'`` for a total, ``'atom'`` for per real atom, ``'site'`` for per lattice site, or ``'intensive'``
        for a value that does not grow with the cell, such as a lattice parameter, and is never rescaled.

    Examples
    --------
    >>> from ce_design.fitting.units import Quantity
    >>> Quantity('energy', 'eV', 'site').format(0.00123)
    '1.23 meV per site'
    """

    name: str = ENERGY
    unit: str = 'eV'
    per: str = 'site'

    def on_lattice(self) -> 'Quantity':
        """Return the quantity that a cluster expansion is fitted to: per site, unless it is intensive."""
        return Quantity(self.name, self.unit, 'intensive' if self.per == 'intensive' else 'site')

    @property
    def display_scale(self) -> float:
        """The factor from ``unit`` to ``display_unit``."""
        return 1000.0 if self.unit == 'eV' else 1.0

    @property
    def display_unit(self) -> str:
        """The unit in which errors read well, with the normalisation, such as ``'meV per site'``."""
        unit = 'meV' if self.unit == 'eV' else self.unit
        return unit if self.per == 'intensive' else f'{unit} per {self.per}'.strip()

    def format(self, value: float, digits: int = 3) -> str:
        """Write a value or an error in ``display_unit``.

        Parameters
        ----------
        value
            The number, in ``unit``.
        digits
            The number of significant digits; those before the decimal point are always kept.

        Returns
        -------
        str
            The number with its unit and normalisation.
        """
        scaled = value * self.display_scale
        number = f'{scaled:.0f}' if abs(scaled) >= 10**digits - 0.5 else f'{scaled:.{digits}g}'
        return f'{number} {self.display_unit}'.strip()


def property_name(key: str) -> str:
    """The name under which a key or column is kept: 'Mixing energy' and 'mixing_energy' are one property."""
    return '_'.join(re.findall(r'[^\W_]+', key.lower()))


def usual_unit(name: str) -> str:
    """ASE's unit for a property of this name, or an empty string if the name does not tell."""
    words = set(name.split('_'))
    if words & {'energy', 'energies', 'enthalpy', 'e', 'etot', 'gap', 'bandgap'}:
        return 'eV'
    if 'volume' in words:
        return 'Å³'
    return 'Å' if name in ('lattice_parameter', 'lattice_constant') else ''


def check_convention(per: str | None, what: str = 'the values') -> str:
    """Return ``'cell'``, ``'atom'``, ``'site'`` or ``'intensive'``; ``'total'`` means the first."""
    if per not in ('cell', 'total', 'atom', 'site', 'intensive'):
        raise ValueError(
            f"per is {per!r}; say with `per` how {what} are normalised: 'cell' for totals, 'atom' for per real "
            "atom, 'site' for per lattice site, vacant and inactive ones included, or 'intensive' for values "
            'that do not grow with the cell.'
        )
    return 'cell' if per == 'total' else str(per)


def per_site(values: Array | float, per: str, n_sites: Array | int, n_atoms: Array | int) -> Any:
    """Convert values to icet's convention, per lattice site. Intensive values stay as they are."""
    if per == 'cell':
        return values / n_sites
    if per == 'atom':
        return values * n_atoms / n_sites
    return values
