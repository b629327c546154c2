"""icet's files, read without running their pickles, and cluster spaces as plain data."""

import io
import pickle
import tarfile
import tempfile
from pathlib import Path
from typing import IO, Any

import ase.db
import ase.io
import numpy as np
from ase import Atoms
from icet import ClusterSpace, StructureContainer

MAX_MEMBER_BYTES = 2**31
MAX_ORDER, MAX_CUTOFF = 12, 100.0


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
        if (module, name) == ('builtins', 'range'):
            return lambda *limits: list(range(*limits)[:100_000])
        raise pickle.UnpicklingError(f'it would run {module}.{name}, which is not plain data')


def _plain(value: Any) -> Any:
    if isinstance(value, _Numbers):
        _, shape, dtype, by_column, data = value.state
        return np.reshape(dtype.decode(data), shape, order='F' if by_column else 'C').tolist()
    if isinstance(value, dict):
        return {key: _plain(entry) for key, entry in value.items()}
    return [_plain(entry) for entry in value] if isinstance(value, list | tuple | set) else value


def is_icet_file(path: str | Path) -> bool:
    """Whether this is an archive, as icet writes them."""
    return Path(path).is_file() and Path(path).stat().st_size > 0 and bool(_members(path))


def holds_structures(path: str | Path) -> bool:
    """Whether this is the file of a StructureContainer."""
    return 'cluster_space' in _members(path)


def _members(path: str | Path) -> set[str]:
    try:
        with tarfile.open(path, mode='r:') as archive:
            return {'items', 'cluster_space'} & set(archive.getnames())
    except tarfile.TarError:
        return set()


def _member(file: IO[bytes], name: str) -> io.BytesIO:
    file.seek(0)
    with tarfile.open(fileobj=file, mode='r:') as archive:
        member = archive.getmember(name)
        content = archive.extractfile(member) if member.isfile() and member.size < MAX_MEMBER_BYTES else None
        if content is None:
            raise KeyError(f'its part {name} is no file of under 2 GB')
        return io.BytesIO(content.read())


def _read_as_dict(file: IO[bytes]) -> dict[str, Any]:
    items = _plain(_DataUnpickler(_member(file, 'items')).load())
    parent = ase.io.read(io.TextIOWrapper(_member(file, 'atoms')), format='json')
    symprec = items.get('symprec', 1e-5)
    # Early versions of icet could only prune, and did not name the step.
    steps: list[Any] = [
        step if step and isinstance(step[0], str) else ['prune', step] for step in items['pruning_history']
    ]
    return {
        'cell': parent.cell.array.tolist(),
        'positions': parent.positions.tolist(),
        'numbers': parent.numbers.tolist(),
        'cutoffs': items['cutoffs'],
        'chemical_symbols': items['chemical_symbols'],
        'symprec': symprec,
        'position_tolerance': items.get('position_tolerance', symprec),
        'steps': [[kind, [*map(list, value.items())] if kind == 'merge' else value] for kind, value in steps],
    }


def cluster_space_to_dict(cluster_space: ClusterSpace) -> dict[str, Any]:
    """What it takes to rebuild a cluster space, as JSON data. icet shows its merges only in its own file."""
    with tempfile.TemporaryDirectory() as folder:
        cluster_space.write(f'{folder}/space')
        with open(f'{folder}/space', 'rb') as file:
            return _read_as_dict(file)


def cluster_space_from_dict(recipe: dict[str, Any]) -> ClusterSpace:
    """The inverse of :func:`to_recipe`."""
    cluster_space = build_cluster_space(
        Atoms(recipe['numbers'], recipe['positions'], cell=recipe['cell'], pbc=True),
        recipe['cutoffs'],
        recipe['chemical_symbols'],
        symprec=recipe['symprec'],
        position_tolerance=recipe['position_tolerance'],
    )
    for kind, value in recipe['steps']:
        if kind == 'merge':
            cluster_space.merge_orbits(dict(value), ignore_permutations=True)
        else:
            cluster_space.prune_orbit_list(value)
    return cluster_space


def build_cluster_space(parent: Atoms, cutoffs: list[float], chemical_symbols: list, **options: float) -> ClusterSpace:
    """A ClusterSpace, unless its cutoffs would keep icet busy for hours."""
    if not 0 < len(cutoffs) < MAX_ORDER or not all(0 < cutoff <= MAX_CUTOFF for cutoff in cutoffs):
        raise ValueError(f'The cutoffs are {cutoffs}; give 1 to {MAX_ORDER - 1} lengths, up to {MAX_CUTOFF:g} Å.')
    density = len(parent) / parent.get_volume()
    for order, cutoff in enumerate(cutoffs, 2):
        # About a third of a sphere's sites lie within the cutoff of one more site.
        n_clusters = np.prod([max(4.19 * density * cutoff**3 / 1.6**k / (k + 2), 1) for k in range(order - 1)])
        if n_clusters > (2e3 if order == 2 else 2e5):
            raise ValueError(
                f'The cutoff of {cutoff:g} Å for order {order} gives about {n_clusters:.0e} clusters per site; '
                'shorten it. Cutoffs are in Å, for pairs, triplets and so on.'
            )
    return ClusterSpace(parent, list(cutoffs), chemical_symbols, **options)


def read_cluster_space(path: str | Path) -> ClusterSpace:
    """Read the cluster space of a file from icet's ``ClusterSpace.write`` or ``StructureContainer.write``.

    Unlike icet's own readers, this runs no code from the file.
    """
    with open(path, 'rb') as file:
        try:
            recipe = _read_as_dict(_member(file, 'cluster_space') if holds_structures(path) else file)
        except Exception as error:
            raise ValueError(
                f'{path} is no cluster space that can be read safely ({error}); write it again with icet.'
            ) from None
    return cluster_space_from_dict(recipe)


def read_container_rows(path: str | Path) -> list[tuple[Atoms, str | None, dict[str, Any]]]:
    """The structure, tag and properties of each entry of a StructureContainer file."""
    if not holds_structures(path):
        raise ValueError(f'{path} is no StructureContainer file; write one with StructureContainer.write.')
    with open(path, 'rb') as file, tempfile.TemporaryDirectory() as folder:
        Path(folder, 'rows.db').write_bytes(_member(file, 'database').getvalue())
        rows = ase.db.connect(f'{folder}/rows.db').select()
        return [(row.toatoms(), row.data['user_tag'], dict(row.data['properties'])) for row in rows]


def read_structure_container(path: str | Path) -> StructureContainer:
    """Read a file from icet's ``StructureContainer.write``, without running code from it."""
    container = StructureContainer(read_cluster_space(path))
    for structure, tag, properties in read_container_rows(path):
        container.add_structure(structure, user_tag=tag, properties=properties)
    return container
