"""From an ideal structure, with icet's stand-ins and vacancies, to the atoms that DFT calculates."""

import warnings
from copy import deepcopy

import numpy as np
from ase import Atoms

from ce_design._support.arrays import Array
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.site_settings import SiteSettings, build_constraints, read_freedom, read_settings
from ce_design.lattice.species import Species

# In Å. A site this close to the middle of a slab, wire or particle has no outward side.
IN_THE_MIDDLE = 1e-3


def real_atoms(lattice: Lattice, ideal: Atoms) -> Atoms:
    """The real atoms of an ideal structure, grouped by element, with constraints, initial moments and tags."""
    structure = decorate(lattice, ideal)
    real = np.flatnonzero(structure.numbers)
    order = real[np.argsort(np.array(structure.get_chemical_symbols())[real], kind='stable')]
    freedom = read_freedom(structure)
    structure.constraints = []
    structure = structure[order]
    structure.info = dict(ideal.info)
    if freedom is not None and len(order):
        structure.constraints = build_constraints(freedom[order], structure.cell.array)
    return structure


def decorate(lattice: Lattice, ideal: Atoms) -> Atoms:
    """Like :func:`real_atoms`, but atom i is the anchor or vacancy of site i; the rest of each molecule follows.

    The structure's own constraints, moments or tags take the place of the parent's.
    """
    sites = lattice.find_sites(ideal.positions)
    settings = _choose_settings(lattice, ideal, sites)
    species = [lattice.species_of[number] for number in ideal.numbers.tolist()]

    # Each real atom belongs to a site of the structure, and has a place in that site's species.
    members = [(owner, 0) for owner in range(len(ideal))]
    members += [(owner, place) for owner, own in enumerate(species) for place in range(1, len(own.numbers))]
    owners, places = np.array(members).T
    structure = Atoms(ideal.numbers[owners], ideal.positions[owners], cell=ideal.cell, pbc=True)
    structure.info = deepcopy(ideal.info)
    if not lattice.stand_ins:
        # Site and atom are one here, so a candidate keeps its masses, charges and any other arrays.
        structure.arrays = deepcopy(ideal.arrays)
    outward = outward_directions(lattice)
    for index, (owner, place) in enumerate(members):
        if len(species[owner].numbers):
            structure.numbers[index] = species[owner].numbers[place]
        if place > 0:
            structure.positions[index] += turn_outward(species[owner], outward[sites[owner]])[place]

    own_moments = ideal.get_initial_magnetic_moments().any()
    moments = _initial_moments(species, members, settings.magnetic_moments, sites_decide=own_moments)
    if moments.any():
        structure.set_initial_magnetic_moments(moments)
    if settings.tags is not None:
        structure.set_tags(settings.tags[owners])
    if settings.freedom is not None:
        # A fixed site fixes its whole molecule, and a line or plane guides only the anchor.
        freedom = settings.freedom[owners]
        freedom[(places > 0) & freedom.any(axis=(1, 2))] = np.eye(3)
        structure.constraints = build_constraints(freedom, structure.cell.array)
    return structure


def get_results(structure: Atoms) -> dict:
    """What the structure's calculator holds, without starting a calculation."""
    return getattr(structure.calc, 'results', {})


def _choose_settings(lattice: Lattice, ideal: Atoms, sites: Array) -> SiteSettings:
    inherited = lattice.site_settings.take(sites)
    own = read_settings(ideal)
    if lattice.unevenly_fixed_sites.any() and not ideal.constraints:
        warnings.warn(
            'The parent is fixed on one side only, but its cluster space takes both sides for equal, so a fit will '
            'average over them; build_cluster_space tells them apart, from three layers on.',
            stacklevel=2,
        )
    return SiteSettings(
        own.freedom if ideal.constraints else inherited.freedom,
        inherited.magnetic_moments if own.magnetic_moments is None else own.magnetic_moments,
        inherited.tags if own.tags is None else own.tags,
    )


def _initial_moments(
    species: list[Species], members: list[tuple[int, int]], site_moments: Array | None, *, sites_decide: bool
) -> Array:
    """Each real atom's moment: that of its species, along the moment of its site, or else that of the site."""
    if site_moments is None:
        site_moments = np.zeros(len(species))
    moments = np.zeros((len(members), *site_moments.shape[1:]))
    for index, (owner, place) in enumerate(members):
        own, on_site = species[owner], site_moments[owner]
        if len(own.numbers) == 0:
            continue
        if place == 0 and (sites_decide or (own.magnetic_moments is None and own.element)):
            moments[index] = on_site
        elif own.magnetic_moments is not None:
            moments[index] = own.magnetic_moments[place] * _spin_axis(own, on_site)
    return moments


def _spin_axis(species: Species, on_site: Array) -> Array | float:
    """The unit vector, or for collinear moments the sign, along which a species has its moment."""
    if on_site.any() and not species.label.endswith(('_up', '_down')):
        return on_site / np.linalg.norm(on_site)
    return np.array([0.0, 0.0, 1.0]) if on_site.ndim else 1.0


def outward_directions(lattice: Lattice) -> Array:
    """For each site, the unit vector that points away from the slab, wire or particle. In a bulk crystal it is z."""
    if lattice.periodic.all():
        return np.tile([0.0, 0.0, 1.0], (len(lattice), 1))
    across = _across_vacuum(lattice)
    directions = offsets_from_middle(lattice)
    # Sites in the middle take the Cartesian axis that lies most across, and z of equal ones.
    axis = 2 - np.argmax(np.diag(across)[::-1].round(6))
    directions[np.linalg.norm(directions, axis=1) < IN_THE_MIDDLE] = across[axis]
    return directions / np.linalg.norm(directions, axis=1, keepdims=True)


def offsets_from_middle(lattice: Lattice) -> Array:
    """The vector in Å to each site from the middle plane of a slab, the axis of a wire or the centre of a particle."""
    positions = lattice.basis @ lattice.cell
    return (positions - positions.mean(axis=0)) @ _across_vacuum(lattice)


def _across_vacuum(lattice: Lattice) -> Array:
    """The matrix that takes the periodic directions out of a vector."""
    along = lattice.cell[lattice.periodic]
    return np.eye(3) - np.linalg.pinv(along) @ along


def turn_outward(species: Species, direction: Array) -> Array:
    """The positions of a species' atoms relative to its site, with its z axis turned to ``direction``."""
    atoms = Atoms(positions=species.positions)
    atoms.rotate('z', direction)
    return atoms.positions
