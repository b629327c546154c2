"""What a site carries to DFT besides its species: constraints, an initial moment and a tag."""

import json
from typing import Any, NamedTuple

import numpy as np
from ase import Atoms
from ase.constraints import FixAtoms, FixCartesian, FixedLine, FixedPlane, FixScaled, dict2constraint
from ase.io.jsonio import decode, encode

from ce_design._support.arrays import Array

# These served the parent's own relaxation, and mean nothing for another arrangement of the species.
WHOLE_CELL_CONSTRAINTS = ('FixSymmetry', 'FixCom')
# Two unit vectors this close are one direction; files round them to about five decimals.
SAME_DIRECTION = 1e-4
# In μB. Moments copied from a calculation differ by this much between equivalent sites.
SAME_MOMENT = 0.05


class SiteSettings(NamedTuple):
    """An entry for each site. A setting that no site has is None.

    ``freedom[i]`` is the matrix that projects a Cartesian step onto the directions in which site i may move. Unlike
    ASE's constraints, it means the same in every supercell.
    """

    freedom: Array | None
    magnetic_moments: Array | None
    tags: Array | None

    def take(self, sites: Array) -> SiteSettings:
        """The settings of these sites."""
        return SiteSettings(*(None if values is None else values[sites] for values in self))


def read_settings(structure: Atoms) -> SiteSettings:
    """The settings of a structure's atoms."""
    moments = structure.get_initial_magnetic_moments()
    tags = structure.get_tags()
    return SiteSettings(read_freedom(structure), moments if moments.any() else None, tags if tags.any() else None)


def read_freedom(structure: Atoms) -> Array | None:
    """The projector onto each atom's free directions, or None if all are free."""
    constraints = _site_constraints(structure)
    if not constraints:
        return None
    blocked = np.zeros((len(structure), 3, 3))
    for constraint in constraints:
        normals = _blocked_directions(constraint, structure.cell.array)
        blocked[constraint.get_indices()] += normals.T @ normals
    strengths, directions = np.linalg.eigh(blocked)
    free_directions = directions * (strengths < SAME_DIRECTION)[:, None, :]
    return free_directions @ free_directions.transpose(0, 2, 1)


def _site_constraints(structure: Atoms) -> list[Any]:
    return [c for c in structure.constraints if type(c).__name__ not in WHOLE_CELL_CONSTRAINTS]


def _blocked_directions(constraint: Any, cell: Array) -> Array:
    """Unit vectors, as rows, to which every allowed step is perpendicular."""
    if isinstance(constraint, FixAtoms):
        return np.eye(3)
    if isinstance(constraint, FixCartesian):
        return np.eye(3)[constraint.mask]
    if isinstance(constraint, FixScaled):
        return _plane_normals(cell)[constraint.mask]
    if isinstance(constraint, FixedPlane):
        return constraint.dir[None]
    if isinstance(constraint, FixedLine):
        return np.linalg.svd(constraint.dir[None])[2][1:]
    raise ValueError(
        f'The constraint {type(constraint).__name__} cannot be repeated from site to site; take it off the parent, '
        'which may have FixAtoms, FixCartesian, FixScaled, FixedLine and FixedPlane.'
    )


def _plane_normals(cell: Array) -> Array:
    reciprocal = np.linalg.inv(cell).T
    return reciprocal / np.linalg.norm(reciprocal, axis=1, keepdims=True)


def build_constraints(freedom: Array, cell: Array, *, scaled: bool = False) -> list[Any]:
    """ASE's constraints for these projectors, along the Cartesian axes or, if ``scaled``, the cell's where they can."""
    # Adding zero turns −0.0 into 0.0, which np.unique would keep apart.
    _, firsts, kinds = np.unique(freedom.round(6) + 0.0, axis=0, return_index=True, return_inverse=True)
    normals, along_axes = (_plane_normals(cell), FixScaled) if scaled else (np.eye(3), FixCartesian)
    constraints: list[Any] = []
    for kind, projector in enumerate(freedom[firsts]):
        indices = np.flatnonzero(kinds.ravel() == kind)
        n_free = round(np.trace(projector))
        is_fixed = np.linalg.norm(normals @ projector, axis=1) < SAME_DIRECTION
        directions = np.linalg.eigh(projector)[1].T
        if n_free == 0:
            constraints.append(FixAtoms(indices))
        elif n_free == 3:
            continue
        elif is_fixed.sum() == 3 - n_free:
            constraints.append(along_axes(indices, mask=is_fixed))
        elif n_free == 1:
            constraints.append(FixedLine(indices, directions[-1]))
        else:
            constraints.append(FixedPlane(indices, directions[0]))
    return constraints


def fold_settings(settings: SiteSettings, sites: Array) -> SiteSettings:
    """The settings of the primitive cell, from those of a larger cell whose atom i is on ``sites[i]``.

    Tags that do not repeat with the primitive cell only number the atoms of the larger one, and are left out.
    """
    firsts = np.unique(sites, return_index=True)[1]
    folded = settings.take(firsts)
    repeated = folded.take(sites)
    if _differ(settings.freedom, repeated.freedom, SAME_DIRECTION):
        raise ValueError(
            'The parent constrains some sites but not others that a translation makes equal to them, so its '
            'constraints fit no other supercell; constrain whole layers, or none.'
        )
    if _differ(settings.magnetic_moments, repeated.magnetic_moments, SAME_MOMENT):
        raise ValueError(
            'The parent has different initial moments on sites that a translation makes equal, so they fit no other '
            'supercell; give those sites species of their own, such as Ni_up and Ni_down, or equal moments.'
        )
    return folded._replace(tags=None) if _differ(settings.tags, repeated.tags, 0) else folded


def _differ(first: Array | None, second: Array | None, tolerance: float) -> bool:
    return first is not None and second is not None and bool(np.abs(first - second).max() > tolerance)


def settings_to_dict(structure: Atoms) -> dict[str, Any]:
    """The constraints, initial moments and tags that a structure has, as JSON data."""
    data: dict[str, Any] = {}
    if constraints := _site_constraints(structure):
        data['constraints'] = json.loads(encode([constraint.todict() for constraint in constraints]))
    if structure.get_initial_magnetic_moments().any():
        data['magnetic_moments'] = structure.get_initial_magnetic_moments().tolist()
    if structure.get_tags().any():
        data['tags'] = structure.get_tags().tolist()
    return data


def restore_settings(structure: Atoms, data: dict[str, Any]) -> None:
    """Give a structure the settings that :func:`settings_to_dict` turned into ``data``."""
    if 'constraints' in data:
        structure.constraints = [dict2constraint(entry) for entry in decode(encode(data['constraints']))]
    if 'magnetic_moments' in data:
        structure.set_initial_magnetic_moments(data['magnetic_moments'])
    if 'tags' in data:
        structure.set_tags(data['tags'])
