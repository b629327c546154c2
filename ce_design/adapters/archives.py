"""icet's archives, read without running their pickles, and the cluster space that adds its description to them."""

import io
import json
import pickle
import tarfile
import tempfile
from pathlib import Path
from typing import IO, Any, Literal, NamedTuple

import ase.io
import numpy as np
from ase import Atoms
from icet import ClusterSpace

from ce_design.lattice.description import PERIODICITIES, Description
from ce_design.lattice.parent import crossed_axes, find_gaps

# Each part of an archive is held in memory.
MAX_MEMBER_BYTES = 2**31
# Lists of orbits to prune may be pickled as ranges, and no cluster space has more orbits than this.
MAX_RANGE = 100_000
# In Å: icet's default, which its early files do not record.
ICET_SYMPREC = 1e-5
DESCRIPTION_MEMBER = 'description.json'
# icet ignores the elements of the parent that it is given, and its reader drops the description. So where labels or
# the periodicity would be lost, the file's parent is all oganesson, which shows afterwards that something was dropped.
LABELLED_MARK = 118


class SpaceArguments(NamedTuple):
    """What a cluster space was built from, and its ``steps`` since: ['merge', pairs] or ['prune', orbits]."""

    structure: Atoms
    cutoffs: list[float]
    chemical_symbols: list
    symprec: float = ICET_SYMPREC
    position_tolerance: float = ICET_SYMPREC
    steps: Any = ()


class DescribedClusterSpace(ClusterSpace):
    """An icet ClusterSpace that keeps the description of its parent, also in its copies and files."""

    description: Description

    def copy(self) -> DescribedClusterSpace:
        """Return an independent copy, with the description."""
        duplicate = super().copy()
        # icet's copy is always of its own class.
        duplicate.__class__ = type(self)
        duplicate.description = self.description
        return duplicate

    def write(self, filename: str) -> None:
        """Write icet's file with the description added. ``read_cluster_space`` reads both."""
        plain = _write_plain(self)
        members = {name: read_member(plain, name).getvalue() for name in ('items', 'atoms')}
        parent = self.description.structure
        stored = {'numbers': parent.numbers.tolist(), **self.description.to_dict()}
        members[DESCRIPTION_MEMBER] = json.dumps(stored).encode()
        if self.description.species or self._needs_stated_periodicity():
            text = io.StringIO()
            marked = Atoms([LABELLED_MARK] * len(parent), parent.positions, cell=parent.cell, pbc=True)
            ase.io.write(text, marked, format='json')
            members['atoms'] = text.getvalue().encode()
        with tarfile.open(filename, mode='w') as archive:
            for name, content in members.items():
                header = tarfile.TarInfo(name)
                header.size = len(content)
                archive.addfile(header, io.BytesIO(content))

    def _needs_stated_periodicity(self) -> bool:
        """Whether the gaps and the cutoffs alone would give another periodicity."""
        cell, basis, gaps = find_gaps(self.primitive_structure)
        is_active = [len(symbols) > 1 for symbols in self.chemical_symbols]
        periodic = crossed_axes(cell, basis[is_active], gaps, max(self.cutoffs))
        return self.description.periodicity not in (None, PERIODICITIES[periodic.sum()])


def get_description(cluster_space: ClusterSpace) -> Description:
    """A cluster space's description. That of a plain one is the parent that it was given."""
    if isinstance(cluster_space, DescribedClusterSpace):
        return cluster_space.description
    structure = _read_parent(_write_plain(cluster_space))
    if np.all(structure.numbers == LABELLED_MARK):
        raise ValueError(
            'This cluster space was read by icet, which dropped its labels or its periodicity; read its file with '
            'ce_design.read_cluster_space or ce_design.read_structure_container.'
        )
    return Description(structure)


def get_arguments(cluster_space: ClusterSpace) -> SpaceArguments:
    """What it takes to rebuild a cluster space. icet shows its given parent and its merges only in its own file."""
    return read_arguments(_write_plain(cluster_space))


def _write_plain(cluster_space: ClusterSpace) -> io.BytesIO:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, 'space')
        ClusterSpace.write(cluster_space, str(path))
        return io.BytesIO(path.read_bytes())


def read_arguments(file: IO[bytes]) -> SpaceArguments:
    """The content of a file from ``ClusterSpace.write``."""
    items = _plain(_DataUnpickler(read_member(file, 'items')).load())
    structure = _read_parent(file)
    symprec = items.get('symprec', ICET_SYMPREC)
    steps = []
    for step in items['pruning_history']:
        # Early versions of icet could only prune, and did not name the step.
        kind, value = step if step and isinstance(step[0], str) else ('prune', step)
        steps.append([kind, [list(pair) for pair in value.items()] if kind == 'merge' else value])
    position_tolerance = items.get('position_tolerance', symprec)
    return SpaceArguments(structure, items['cutoffs'], items['chemical_symbols'], symprec, position_tolerance, steps)


def _read_parent(file: IO[bytes]) -> Atoms:
    return ase.io.read(io.TextIOWrapper(read_member(file, 'atoms')), format='json')


def read_description(file: IO[bytes], structure: Atoms) -> Description | None:
    """The description in a cluster space's file, whose parent is ``structure``, if it has one."""
    if DESCRIPTION_MEMBER not in list_members(file):
        return None
    stored = json.load(read_member(file, DESCRIPTION_MEMBER))
    return Description.from_dict(Atoms(stored['numbers'], structure.positions, cell=structure.cell), stored)


def list_members(file: IO[bytes]) -> set[str]:
    """The names in an archive; none if the file is no archive."""
    file.seek(0)
    try:
        with tarfile.open(fileobj=file, mode='r:') as archive:
            return set(archive.getnames())
    except tarfile.TarError:
        return set()


def read_member(file: IO[bytes], name: str) -> io.BytesIO:
    """The content of one file in an archive."""
    file.seek(0)
    with tarfile.open(fileobj=file, mode='r:') as archive:
        member = archive.getmember(name)
        content = archive.extractfile(member) if member.isfile() and member.size < MAX_MEMBER_BYTES else None
        if content is None:
            raise KeyError(f'its part {name} is no file of under 2 GB')
        return io.BytesIO(content.read())


class _Numbers:
    """Stands in for numpy's types and arrays while unpickling, and only ever decodes numbers and text."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments
        self.state: tuple = ()

    def __setstate__(self, state: tuple) -> None:
        self.state = state

    def decode(self, data: bytes) -> list:
        """The values of this type in ``data``."""
        dtype = np.dtype(str(self.arguments[0]))
        if dtype.kind not in 'biufU':
            raise pickle.UnpicklingError(f'it holds an array of {dtype}')
        return np.frombuffer(data, dtype.newbyteorder(self.state[1])).tolist()


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if module.split('.')[0] == 'numpy' and name in ('dtype', 'ndarray', '_reconstruct'):
            return _Numbers
        if module.split('.')[0] == 'numpy' and name == 'scalar':
            return lambda dtype, data: dtype.decode(data)[0]
        if module.split('.')[0] == 'numpy' and name == '_frombuffer':
            return _decode_array
        if (module, name) == ('builtins', 'range'):
            return lambda *limits: list(range(*limits)[:MAX_RANGE])
        raise pickle.UnpicklingError(f'it would run {module}.{name}, which is not plain data')


def _decode_array(data: bytes, dtype: _Numbers, shape: tuple, order: Literal['C', 'F']) -> list:
    return np.reshape(dtype.decode(data), shape, order=order).tolist()


def _plain(value: Any) -> Any:
    if isinstance(value, _Numbers):
        _, shape, dtype, by_column, data = value.state
        return _decode_array(data, dtype, shape, 'F' if by_column else 'C')
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    return [_plain(entry) for entry in value] if isinstance(value, list | tuple | set) else value
