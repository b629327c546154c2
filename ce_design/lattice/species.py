"""What a species of the lattice is in real atoms: an element, an ion, a spin or a molecule."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
from ase import Atoms
from ase.build import molecule
from ase.data import atomic_numbers, chemical_symbols, ground_state_magnetic_moments

from ce_design._support.arrays import Array, read_only

VACANCY = 'X'
# The molecules that are known by name, each with the element that binds to the site.
MOLECULES = {
    'CO': 'C',
    'NO': 'N',
    'OH': 'O',
    'CN': 'C',
    'CH': 'C',
    'NH': 'N',
    'SH': 'S',
    'H2': 'H',
    'N2': 'N',
    'O2': 'O',
    'H2O': 'O',
    'CH3': 'C',
    'NH2': 'N',
    'NH3': 'N',
    'HCO': 'C',
}
# Each row of elements with an open shell, the electrons below that shell, and the electrons that it can hold.
OPEN_SHELLS = (
    (range(21, 31), 18, 10),  # 3d
    (range(39, 49), 36, 10),  # 4d
    (range(57, 72), 54, 14),  # 4f
    (range(72, 81), 68, 10),  # 5d
    (range(89, 104), 86, 14),  # 5f
)

_ION = r'(?P<formula>[A-Z][a-z]?)(?P<valence>\d?[+-]|[+-]\d)?'
_SPIN = r'(?:_(?P<spin>up|down))?'
_MOMENT = r'@(?P<moment>[+-]?\d+\.?\d*)$'


@dataclass(frozen=True, eq=False, init=False, repr=False)
class Species:
    """What a label stands for in real atoms.

    Wherever a species is asked for, its label alone will do. Build one yourself for a molecule of your own, or to
    set a valence or a moment that the label does not give.

    Parameters
    ----------
    label
        The name in ranges, tables and plots. Without ``atoms`` it also says what the species is: an element
        (``Ag``), a vacancy (``X``), an ion (``Mn3+``, ``O2-``), a spin (``Fe_up``, ``Fe3+_down``) or a molecule that
        is known by name (``CO``, ``OH-``). An ending such as ``@0`` sets the moment and is no part of the label.
    atoms
        The real atoms, in Å. Their z axis is turned to point out of the surface.
    anchor
        The index of the atom that sits on the site.
    valence
        The charge, in units of e.
    magnetic_moment
        The anchor's initial moment, in μB. An ion has its high-spin moment by default, and a spin without a valence
        that of the free atom.

    Attributes
    ----------
    label : str
        The name in ranges, tables and plots.
    numbers : numpy.ndarray
        The atomic numbers of the real atoms, the anchor first. A vacancy has none.
    positions : numpy.ndarray
        The atoms' positions relative to the anchor, in Å.
    valence : float or None
        The charge, in units of e.
    magnetic_moments : numpy.ndarray or None
        The atoms' initial moments, in μB. With None, an element takes the moment of its site.

    Examples
    --------
    >>> import ce_design as cd
    >>> from ase import Atoms
    >>> cd.Species('Mn3+').magnetic_moments
    array([4.])
    >>> cd.Species('OOH', Atoms('OOH', [(0, 0, 0), (1.2, 0, 0.8), (1.0, 0, 1.8)]), anchor=0)
    Species('OOH')
    """

    label: str
    numbers: Array
    positions: Array
    valence: float | None
    magnetic_moments: Array | None

    def __init__(
        self,
        label: str,
        atoms: Atoms | None = None,
        *,
        anchor: int = 0,
        valence: float | None = None,
        magnetic_moment: float | None = None,
    ) -> None:
        if not isinstance(label, str):
            raise TypeError(f'A species is a {type(label).__name__}; give a label such as Mn3+, or a Species.')
        if ending := re.search(_MOMENT, label):
            label = label[: ending.start()]
            magnetic_moment = float(ending['moment']) if magnetic_moment is None else magnetic_moment
        if atoms is None:
            label, atoms, valence = _read_label(label, valence)
        else:
            atoms = _anchor_first(label, atoms, anchor)
        moments = atoms.get_initial_magnetic_moments() if atoms.has('initial_magmoms') else None
        if magnetic_moment is not None:
            moments = atoms.get_initial_magnetic_moments()
            moments[:1] = -abs(magnetic_moment) if label.endswith('_down') else magnetic_moment
        if not np.isfinite([valence or 0, *([] if moments is None else moments)]).all():
            raise ValueError(f'The valence or the moment of {label} is not finite; give numbers.')
        vars(self).update(
            label=label,
            numbers=read_only(atoms.numbers, int),
            positions=read_only(atoms.positions - atoms.positions[:1]),
            valence=valence,
            magnetic_moments=None if moments is None else read_only(moments),
        )

    def __repr__(self) -> str:
        return f'Species({self.label!r})'

    @property
    def element(self) -> str | None:
        """The chemical symbol of a single atom, X for a vacancy, and None for a molecule."""
        if len(self.numbers) > 1:
            return None
        return chemical_symbols[self.numbers[0]] if len(self.numbers) else VACANCY

    def to_dict(self) -> dict[str, Any]:
        """Turn the species into plain data.

        Returns
        -------
        dict
            Its attributes, as JSON can hold them.
        """
        return {
            'label': self.label,
            'numbers': self.numbers.tolist(),
            'positions': self.positions.tolist(),
            'valence': None if self.valence is None else float(self.valence),
            'magnetic_moments': None if self.magnetic_moments is None else self.magnetic_moments.tolist(),
        }

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Species:
        """Restore a species from plain data.

        Parameters
        ----------
        data
            What :meth:`to_dict` gave.

        Returns
        -------
        Species
            The same species.
        """
        if not data['numbers']:
            return cls(VACANCY, valence=data['valence'])
        atoms = Atoms(data['numbers'], data['positions'], magmoms=data['magnetic_moments'])
        return cls(data['label'], atoms, valence=data['valence'])


def as_species(value: str | Species) -> Species:
    """The species itself, or the one that a label names."""
    return value if isinstance(value, Species) else Species(value)


def _read_label(label: str, valence: float | None) -> tuple[str, Atoms, float | None]:
    """The usual spelling of a label, its atoms with the anchor first, and its valence unless one is given."""
    if label == VACANCY:
        return label, Atoms(), valence
    # Ions come first: O2- is the oxide ion, and no charged O2.
    ion = re.fullmatch(_ION + _SPIN, label)
    if ion and atomic_numbers.get(ion['formula']):
        return _read_ion(ion['formula'], ion['valence'], ion['spin'], valence)
    formula, sign = (label[:-1], label[-1]) if label.endswith(('+', '-')) else (label, '')
    if formula not in MOLECULES:
        raise ValueError(
            f'{label!r} is no known species; give an element (Ag), X for a vacancy, an ion (Mn3+), a spin (Fe_up), '
            f'one of the molecules {", ".join(MOLECULES)}, or a molecule of your own with its atoms.'
        )
    if sign and valence is None:
        valence = int(f'{sign}1')
    return label, _upright_molecule(formula), valence


def _read_ion(
    symbol: str, charge: str | None, spin: str | None, valence: float | None
) -> tuple[str, Atoms, float | None]:
    label = symbol
    if charge:
        size = int(charge.strip('+-') or 1)
        sign = '-' if '-' in charge else '+'
        label += sign if size == 1 else f'{size}{sign}'
        if valence is None:
            valence = int(f'{sign}{size}')
    if spin:
        label += f'_{spin}'

    number = atomic_numbers[symbol]
    moment = None
    if charge:
        moment = _high_spin_moment(number, valence or 0)
    if spin:
        moment = moment or ground_state_magnetic_moments[number] or 1.0
        moment = -moment if spin == 'down' else moment
    return label, Atoms(symbol, magmoms=None if moment is None else [moment]), valence


def _high_spin_moment(number: int, valence: float) -> float:
    """The unpaired electrons in an ion's open d or f shell, by Hund's first rule."""
    for elements, core, capacity in OPEN_SHELLS:
        if number in elements:
            electrons = number - core - valence
            return float(max(0, min(electrons, capacity - electrons)))
    return 0.0


def _upright_molecule(formula: str) -> Atoms:
    """A molecule of ASE's collection, whose other atoms lie above its anchor on average."""
    atoms = molecule(formula)
    atoms = _anchor_first(formula, atoms, atoms.get_chemical_symbols().index(MOLECULES[formula]))
    atoms.positions -= atoms.positions[0]
    direction = atoms.positions[1:].mean(axis=0)
    if formula == 'CH3':
        # The free radical is flat; bound, it is a pyramid with bonds of 1.09 Å at 109°.
        angles = np.radians([0, 120, 240])
        atoms.positions[1:] = np.column_stack([1.03 * np.cos(angles), 1.03 * np.sin(angles), [0.36] * 3])
    else:
        atoms.rotate(direction, 'z')
    # The moment of a free radical says nothing about the bound one.
    atoms.set_initial_magnetic_moments(None)
    return atoms


def _anchor_first(label: str, atoms: Atoms, anchor: int) -> Atoms:
    if not re.fullmatch(r'[A-Za-z][\w+*()-]*', label, re.ASCII) or label == VACANCY:
        raise ValueError(
            f'{label!r} cannot label a species; start with a letter, go on with letters, digits or any of _+-*(), '
            'and leave X to the vacancy.'
        )
    if not isinstance(atoms, Atoms) or len(atoms) == 0 or not atoms.numbers.all():
        raise ValueError(f'The species {label} has no real atoms; give an ASE Atoms object without X.')
    if label in atomic_numbers and atoms.get_chemical_symbols() != [label]:
        raise ValueError(f'{label} is an element, so it cannot label {atoms.symbols}; choose another label.')
    if anchor not in range(len(atoms)):
        raise ValueError(f'The anchor of {label} is {anchor!r}; give an index from 0 to {len(atoms) - 1}.')
    order = [anchor, *(index for index in range(len(atoms)) if index != anchor)]
    moments = atoms.get_initial_magnetic_moments()[order] if atoms.has('initial_magmoms') else None
    # A molecule from a periodic file may be split by the boundary.
    offsets = atoms.get_distances(anchor, order, mic=bool(atoms.pbc.any()), vector=True)
    return Atoms(atoms.numbers[order], offsets, magmoms=moments)
