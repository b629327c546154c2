"""The parts of VASP's and Quantum ESPRESSO's inputs that differ from structure to structure."""

import re
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ase import Atoms
from ase.io.espresso_namelist.keys import ALL_KEYS
from ase.io.espresso_namelist.namelist import Namelist

from ce_design._support.checks import check_positive

# INCAR tags with an entry for each element of the POSCAR, and the entry of an element that is not named.
PER_ELEMENT_TAGS = {'LDAUL': '-1', 'LDAUU': '0', 'LDAUJ': '0'}
# In 1/Å without the factor 2π, as ASE counts for Quantum ESPRESSO. ASE's own default, the Γ point, would make the
# energy depend on the cell. The coarsest is 0.63 in VASP's convention, so more is a mix-up of the two.
ESPRESSO_KSPACING = 0.03
COARSEST_ESPRESSO_KSPACING = 0.1
# The options of ASE's writer for Quantum ESPRESSO. It takes any other for a keyword of pw.x, and drops unknown ones.
ESPRESSO_OPTIONS = (
    'pseudopotentials',
    'kspacing',
    'kpts',
    'koffset',
    'crystal_coordinates',
    'additional_cards',
    'rescale_magmom_fac',
)


def check_pseudopotentials(given: Any, elements: Sequence[str], example: str) -> Mapping[str, Any]:
    """Return the names of the pseudopotentials, if there is one for each element."""
    missing = [element for element in elements if not isinstance(given, Mapping) or element not in given]
    if missing:
        raise ValueError(
            f'The writer needs a pseudopotential for {", ".join(missing)}; give the option pseudopotentials, with a '
            f'file name for each element, such as {example.format(missing[0])} for {missing[0]}.'
        )
    return given


class VaspInputs:
    """The INCAR, KPOINTS and POTCAR of each structure. It takes its own entries out of the options and templates."""

    def __init__(
        self, elements: Sequence[str], options: dict[str, Any], templates: dict[str, Path], is_magnetic: bool
    ) -> None:
        # The atoms are sorted already, and sorting again could part them from their moments.
        options.pop('sort', None)
        self._is_magnetic = is_magnetic
        self._kspacing = options.pop('kspacing', None)
        if self._kspacing is not None:
            check_positive(self._kspacing, 'kspacing')
            if 'KPOINTS' in templates:
                raise ValueError('Both kspacing and a KPOINTS template are given; leave out one of them.')

        incars = [name for name in templates if 'INCAR' in name.upper()]
        self._incars = {name: _read_text(templates.pop(name)) for name in incars}

        self._potcars: Mapping[str, str] = {}
        if 'pseudopotentials' in options and 'POTCAR' in templates:
            raise ValueError('Both pseudopotentials and a POTCAR template are given; leave out one of them.')
        if 'pseudopotentials' in options:
            paths = check_pseudopotentials(options.pop('pseudopotentials'), elements, 'potpaw_PBE/{}/POTCAR')
            self._potcars = {element: _read_text(Path(paths[element]).expanduser()) for element in elements}
        if 'POTCAR' in templates:
            self._potcars = _split_potcar(templates.pop('POTCAR'), elements)

    def build_files(self, structure: Atoms) -> dict[str, str]:
        """The text of each file, by name. ``structure.pbc`` is off along vacuum."""
        elements = list(dict.fromkeys(structure.symbols))
        has_moments = structure.get_initial_magnetic_moments().any()
        incars = self._incars or ({'INCAR': ''} if has_moments else {})
        files = {name: self._fill_incar(text, structure, elements) for name, text in incars.items()}
        if self._potcars:
            files['POTCAR'] = ''.join(self._potcars[element] for element in elements)
        if self._kspacing is not None:
            # As VASP's own KSPACING counts them, but with one point across vacuum.
            counts = np.ceil(2 * np.pi * structure.cell.reciprocal().lengths() / self._kspacing).astype(int)
            grid = ' '.join(map(str, np.where(structure.pbc, counts, 1)))
            files['KPOINTS'] = f'A spacing of {self._kspacing} per angstrom\n0\nGamma\n{grid}\n'
        return files

    def _fill_incar(self, text: str, structure: Atoms, elements: list[str]) -> str:
        for tag, default in PER_ELEMENT_TAGS.items():
            if (value := _get_tag(text, tag)) is not None:
                entries = _entries_by_element(tag, value)
                text = _set_tag(text, tag, ' '.join(entries.get(element, default) for element in elements))

        moments = structure.get_initial_magnetic_moments()
        if not moments.any() and _get_tag(text, 'MAGMOM') is None:
            return text
        if not moments.any() and not self._is_magnetic:
            raise ValueError(
                "The INCAR's MAGMOM cannot fit structures of different sizes; take it out, and give the moments with "
                'the parent or with the species, as in Fe@2.5.'
            )
        if any(_is_on(_get_tag(text, tag)) for tag in ('LNONCOLLINEAR', 'LSORBIT')) and moments.ndim == 1:
            moments = np.outer(moments, [0, 0, 1])
        if moments.ndim == 2:
            text = _set_tag(text, 'LNONCOLLINEAR', '.TRUE.')
        elif _get_tag(text, 'ISPIN') == '1':
            raise ValueError(
                'The INCAR has ISPIN = 1, so VASP would ignore the initial moments; take that line out, or set the '
                'moments to zero, as in Co3+@0.'
            )
        else:
            text = _set_tag(text, 'ISPIN', '2')
        return _set_tag(text, 'MAGMOM', _run_lengths(moments.ravel()))


def _read_text(path: Path) -> str:
    # Bytes that are no UTF-8, as in a comment, go back into the written file as they came.
    return path.read_text('utf-8-sig', errors='surrogateescape')


def _tag_pattern(tag: str) -> re.Pattern:
    """A statement starts a line or follows a semicolon, ends at one or at a comment, and goes on after a backslash."""
    before = r'(?P<before>^(?:[^#!\n]*;)?[ \t]*)'
    return re.compile(before + tag + r'[ \t]*=(?P<value>(?:\\\n|[^;#!\n])*)', re.IGNORECASE | re.MULTILINE)


def _get_tag(text: str, tag: str) -> str | None:
    found = _tag_pattern(tag).search(text)
    return found['value'].replace('\\\n', ' ').strip() if found else None


def _set_tag(text: str, tag: str, value: str) -> str:
    text, n_replaced = _tag_pattern(tag).subn(lambda found: f'{found["before"]}{tag} = {value} ', text)
    return text if n_replaced else f'{text.rstrip()}\n{tag} = {value}\n'.lstrip()


def _is_on(value: str | None) -> bool:
    return value is not None and value.lstrip('.').upper().startswith('T')


def _entries_by_element(tag: str, value: str) -> dict[str, str]:
    entries = [re.fullmatch(r'([A-Z][a-z]?):([-+.\d]+)', word) for word in value.split()]
    if not all(entries):
        raise ValueError(
            f"The INCAR's {tag} is a plain list, but the elements differ from structure to structure; name them, as "
            'in LDAUL = Mn:2 and LDAUU = Mn:3.9.'
        )
    return {entry[1]: entry[2] for entry in entries if entry}


def _run_lengths(values: np.ndarray) -> str:
    """Numbers as VASP abbreviates them: 4*0.6 2*0."""
    # Adding zero turns −0.0 into 0.0.
    runs = np.split(values + 0.0, np.flatnonzero(np.diff(values)) + 1)
    return ' '.join(f'{len(run)}*{run[0]:g}' for run in runs)


def _split_potcar(path: Path, elements: Sequence[str]) -> dict[str, str]:
    """Each element's part of a POTCAR. A part begins with a line such as PAW_PBE Mn_pv 02Aug2007."""
    parts = re.findall(r'(\s*\S+[ \t]+([A-Z][a-z]?).*?End of Dataset[^\n]*\n?)', _read_text(path), re.DOTALL)
    found = [element for _, element in parts]
    if unclear := [element for element in elements if found.count(element) != 1]:
        raise ValueError(f'{path} must hold each element once, and does not for {", ".join(unclear)}; join it anew.')
    return {element: text.rstrip('\n') + '\n' for text, element in parts}


def prepare_espresso_options(elements: Sequence[str], options: Mapping[str, Any]) -> dict[str, Any]:
    """Checked options for ASE's writer, with all keywords of pw.x in ``input_data``."""
    check_pseudopotentials(options.get('pseudopotentials'), elements, '{}.upf')
    prepared = {name: value for name, value in options.items() if name in ESPRESSO_OPTIONS}
    keywords = {name: value for name, value in options.items() if name not in (*ESPRESSO_OPTIONS, 'input_data')}
    input_data = Namelist({**(options.get('input_data') or {}), **keywords})
    for name, value in input_data.items():
        if not isinstance(value, Mapping) and not Namelist.search_key(name, ALL_KEYS['pw']):
            raise ValueError(f'{name} is no keyword of pw.x that ASE knows; correct it, or give it in its section.')
    input_data.to_nested('pw')
    per_type = [name for name in input_data['system'] if re.match(r'(hubbard_\w+|starting_magnetization)\(', name)]
    if per_type:
        raise ValueError(
            f'{per_type[0]} counts atom types, which differ from structure to structure; give moments with the '
            'parent or the species, and Hubbard terms as a HUBBARD card in additional_cards.'
        )
    if 'ecutwfc' not in input_data['system']:
        warnings.warn('pw.x will not start without the option ecutwfc, in Ry.', stacklevel=2)
    if 'kpts' not in prepared:
        kspacing = check_positive(prepared.setdefault('kspacing', ESPRESSO_KSPACING), 'kspacing')
        if kspacing > COARSEST_ESPRESSO_KSPACING:
            raise ValueError(
                f'kspacing is {kspacing:g}, but for Quantum ESPRESSO it has no factor 2π; give about '
                f'{kspacing / (2 * np.pi):.3f}, or a grid with kpts.'
            )
    return prepared | {'input_data': input_data}


def fit_hubbard_card(cards: str | Sequence[str], structure: Atoms) -> list[str]:
    """Repeat each on-site Hubbard line for the types that ASE makes of its element: Mn, Mn1, … one for each moment."""
    moments = structure.get_initial_magnetic_moments()
    lines = []
    for line in (cards if isinstance(cards, str) else '\n'.join(cards)).splitlines():
        found = re.fullmatch(r'(\s*\w+\s+)([A-Z][a-z]?)(-\d[spdf]\S*\s+\S+\s*)', line)
        if found:
            n_types = len(np.unique(moments[structure.symbols == found[2]]))
            lines += [f'{found[1]}{found[2]}{index or ""}{found[3]}' for index in range(n_types)]
        else:
            lines.append(line)
    return lines
