"""Cluster spaces and structure containers from icet's files, and cluster spaces as plain data."""

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import ase.db
import numpy as np
from ase import Atoms
from icet import ClusterSpace, StructureContainer

from ce_design.adapters.archives import (
    SpaceArguments,
    get_arguments,
    list_members,
    read_arguments,
    read_description,
    read_member,
)
from ce_design.adapters.cluster_spaces import construct
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.lattice.description import PERIODICITIES, Description
from ce_design.lattice.parent import find_gaps


def is_icet_file(path: str | Path) -> bool:
    """Whether this is the file of a ClusterSpace, a ClusterExpansion or a StructureContainer."""
    return Path(path).is_file() and bool(_members(path) & {'items', 'cluster_space'})


def holds_structures(path: str | Path) -> bool:
    """Whether this is the file of a StructureContainer."""
    return _members(path) >= {'cluster_space', 'database'}


def _members(path: str | Path) -> set[str]:
    with open(path, 'rb') as file:
        return list_members(file)


def cluster_space_to_dict(cluster_space: ClusterSpace) -> dict[str, Any]:
    """What it takes to rebuild a cluster space, as JSON data.

    The entry ``description`` is left out if it is empty, and its periodicity if every wide gap is vacuum.
    """
    lattice = get_cluster_tables(cluster_space).lattice
    arguments = get_arguments(cluster_space)
    data = {
        'cell': arguments.structure.cell.array.tolist(),
        'positions': arguments.structure.positions.tolist(),
        'numbers': arguments.structure.numbers.tolist(),
        'cutoffs': arguments.cutoffs,
        'chemical_symbols': arguments.chemical_symbols,
        'symprec': arguments.symprec,
        'position_tolerance': arguments.position_tolerance,
        'steps': arguments.steps,
    }
    is_default = lattice.periodicity == _periodicity_of_gaps(cluster_space)
    description = replace(lattice.description, periodicity=None if is_default else lattice.periodicity).to_dict()
    return data | {'description': description} if description else data


def cluster_space_from_dict(data: dict[str, Any]) -> ClusterSpace:
    """The inverse of :func:`cluster_space_to_dict`. The periodicity, and so each id, does not follow the cutoffs."""
    bare = Atoms(data['numbers'], data['positions'], cell=data['cell'], pbc=True)
    description = Description.from_dict(bare, data.get('description', {}))
    arguments = SpaceArguments(description.structure, *(data[name] for name in SpaceArguments._fields[1:]))
    cluster_space = construct(arguments, description)
    if description.periodicity is None:
        cluster_space.description = replace(description, periodicity=_periodicity_of_gaps(cluster_space))
    return cluster_space


def _periodicity_of_gaps(cluster_space: ClusterSpace) -> str:
    gaps = find_gaps(cluster_space.primitive_structure).widths
    return PERIODICITIES[np.count_nonzero(gaps == 0)]


def read_cluster_space(path: str | Path) -> ClusterSpace:
    """Read a cluster space from one of icet's files. Unlike icet's own readers, this runs no code from the file.

    Parameters
    ----------
    path
        A file from the ``write`` method of a ``ClusterSpace``, ``ClusterExpansion`` or ``StructureContainer``.

    Returns
    -------
    icet.ClusterSpace
        With its labels and periodicity, if it had any.
    """
    with open(path, 'rb') as file:
        try:
            archive = read_member(file, 'cluster_space') if 'cluster_space' in list_members(file) else file
            arguments = read_arguments(archive)
            description = read_description(archive, arguments.structure)
        except Exception as error:
            raise ValueError(
                f'{path} is no cluster space that can be read safely ({error}); write it again with icet.'
            ) from None
    if description is not None:
        arguments = arguments._replace(structure=description.structure)
    return construct(arguments, description)


def read_container_rows(path: str | Path) -> list[tuple[Atoms, str | None, dict[str, Any]]]:
    """The structure, tag and properties of each entry of a StructureContainer file."""
    if not holds_structures(path):
        raise ValueError(f'{path} holds no structures; give a file from StructureContainer.write.')
    with open(path, 'rb') as file, tempfile.TemporaryDirectory() as folder:
        Path(folder, 'rows.db').write_bytes(read_member(file, 'database').getvalue())
        rows = ase.db.connect(f'{folder}/rows.db').select()
        return [(row.toatoms(), row.data['user_tag'], dict(row.data['properties'])) for row in rows]


def read_structure_container(path: str | Path) -> StructureContainer:
    """Read a structure container. Unlike icet's own reader, this runs no code from the file.

    Parameters
    ----------
    path
        A file from ``StructureContainer.write``.

    Returns
    -------
    icet.StructureContainer
        Its structures with their tags and properties, in the file's cluster space.
    """
    container = StructureContainer(read_cluster_space(path))
    for structure, tag, properties in read_container_rows(path):
        container.add_structure(structure, user_tag=tag, properties=properties)
    return container
