"""What a value measures: its name, its unit and how it is normalised."""

import re
import unicodedata
from dataclasses import dataclass
from typing import Any, NamedTuple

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
# These are hartrees in some codes and rydbergs in others, so the user has to say which.
ATOMIC_UNITS = ('au', 'a.u.')
# A length or a pressure does not grow with the number of sites.
INTENSIVE_UNITS = ('Å', 'GPa')

# The parts of a label. A lone A as the last word more often names a species or an axis than ångströms.
PER = re.compile(
    r'(?:/|(?<![^\W_])per[\W_]?)\s*(?P<per>atom|site|(super)?cell|f\.?u\.?|formula.unit)(?![^\W_])',
    re.IGNORECASE,
)
MOLAR = re.compile(r'(?<![^\W_])(kj|kcal)([\s_/]*(per[\s_]*)?mol(-1)?)?(?![^\W_])', re.IGNORECASE)
IN_BRACKETS = re.compile(r'(?P<name>.+?)[(\[](?P<unit>.*)[)\]]\s*')
LAST_WORD = re.compile(r'(?P<name>.+?)(\sin\s|_in_|[\s_/,]+)(?P<unit>[^\s_,]{2,}|Å)[\s_]*')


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

    def on_lattice(self) -> Quantity:
        """The quantity that a cluster expansion is fitted to.

        Returns
        -------
        Quantity
            The same name and unit, per site unless it is intensive.
        """
        return Quantity(self.name, self.unit, 'intensive' if self.per == 'intensive' else 'site')

    @property
    def is_energy(self) -> bool:
        """Whether it is in eV and grows with the cell, so that it has a convex hull."""
        return self.unit == 'eV' and self.per != 'intensive'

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


class Label(NamedTuple):
    """The parts of a key or column header, such as 'Mixing energy (meV/atom)'. Those that it lacks are empty."""

    name: str
    unit: str
    per: str


def split_label(text: str) -> Label:
    """Split a key or header, such as ``energy [Ha]``, ``energy/Ry`` or ``energy_meV_per_atom``, into its parts."""
    rest = unicodedata.normalize('NFKC', text).strip()
    # TotalEnergy has two words, but meV and mRy have one.
    rest = re.sub(r'(?<=[a-z]{3})(?=[A-Z])', ' ', rest)
    rest = MOLAR.sub(r'\1/mol', rest)
    per = unit = ''
    if found := PER.search(rest):
        per = found['per'].lower().removeprefix('super')
        rest = rest[: found.start()] + rest[found.end() :]
    last_word = LAST_WORD.fullmatch(rest)
    if found := IN_BRACKETS.fullmatch(rest):
        rest, unit = found['name'], found['unit'].strip()
    elif last_word and (find_unit(last_word['unit']) or last_word['unit'] in ATOMIC_UNITS):
        rest, unit = last_word['name'], last_word['unit']

    words = re.findall(r'[^\W_]+', rest.lower())
    # The unit of an energy may stand anywhere, as in "Ry energy" or "energy (meV), relaxed".
    stray = [word for word in words if word in UNITS and UNITS[word][0] == 'eV']
    if stray and not unit and len(words) > 1:
        unit = stray[0]
        words.remove(unit)
    return Label('_'.join(words), unit, per)


def property_name(key: str) -> str:
    """The name under which a key or column is kept: 'Mixing energy (eV)' and 'mixing_energy' are one property."""
    return split_label(key).name


def find_unit(spelling: str) -> tuple[str, float] | None:
    """The unit in which such values are kept and the factor that converts to it, or ``None`` if it is unknown."""
    return UNITS.get(re.sub(r'[\s^*]', '', unicodedata.normalize('NFKC', spelling).lower()))


def describe_values(label: str, per: str | None, unit: str | None, what: str) -> tuple[Quantity, float]:
    """The quantity of a key or column, and the factor that converts its values to that quantity's unit.

    ``per`` and ``unit`` are what the user said, and must not contradict the label. ``what`` names the values in errors.
    """
    parts = split_label(label)
    stated = find_unit(parts.unit)
    if unit and stated and find_unit(unit) != stated:
        raise ValueError(f'unit is {unit!r}, but {what} are labelled {label!r}; leave `unit` out, or mend the label.')
    spelling = unit or parts.unit or usual_unit(parts.name)
    kept_unit, factor = find_unit(spelling) or (spelling, 1.0)
    if usual_unit(parts.name) and not find_unit(spelling):
        raise ValueError(
            f'The unit {spelling!r} of {what} is not known; name one such as eV, meV, Ry, Ha, kJ/mol, Å or Å3 '
            'with `unit`.'
        )
    if kept_unit in INTENSIVE_UNITS:
        return Quantity(parts.name, kept_unit, 'intensive'), factor
    return Quantity(parts.name, kept_unit, _normalisation(parts.per, per, label, what)), factor


def _normalisation(labelled: str, per: str | None, label: str, what: str) -> str:
    if labelled.startswith('f'):
        raise ValueError(f'{label!r} is per formula unit, whose size is not known; give {what} per cell, atom or site.')
    chosen = check_convention(per or labelled or None, what)
    # Values per lattice site are often labelled "per atom", so the user decides between these two.
    if labelled and chosen != labelled and {chosen, labelled} != {'atom', 'site'}:
        raise ValueError(f'per is {per!r}, but {what} are labelled {label!r}; leave `per` out, or mend the label.')
    return chosen


def usual_unit(name: str) -> str:
    """ASE's unit for a property of this name, or an empty string if the name does not tell."""
    words = set(name.split('_'))
    if words & {'energy', 'energies', 'enthalpy', 'e', 'e0', 'etot', 'toten', 'emix', 'eform', 'gap', 'bandgap'}:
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
