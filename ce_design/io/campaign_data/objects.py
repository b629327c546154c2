"""Priors, domains and candidates as JSON data and back, for a campaign's rounds."""

import base64
import hashlib
import json
import zlib
from collections.abc import Sequence
from dataclasses import fields
from math import isqrt
from typing import Any

import numpy as np
from ase import Atoms
from ase.io import jsonio
from icet import ClusterSpace

from ce_design._support.arrays import Array, read_only
from ce_design.candidates.recipes import pool_from_json, pool_to_json, settings_to_json
from ce_design.domains.base import DomainMatrix
from ce_design.domains.recipes import rebuild_domain
from ce_design.fitting.priors import CoupledPrior, DecayPrior, PriorLike, RidgePrior, resolve_prior
from ce_design.lattice.pool import StructurePool

type Data = dict[str, Any]

_PRIORS = {kind.__name__: kind for kind in (DecayPrior, RidgePrior, CoupledPrior)}


class Blobs(dict[str, bytes]):
    """Large JSON data by the digest of its content, so that it is stored once however many rounds use it."""

    def put(self, content: Any) -> str:
        """Keep the data, and return its digest."""
        raw = json.dumps(content).encode()
        digest = hashlib.sha256(raw).hexdigest()
        if digest not in self:
            self[digest] = zlib.compress(raw, level=1)
        return digest

    def load(self, digest: str) -> Any:
        """The inverse of :meth:`put`."""
        try:
            return json.loads(zlib.decompress(self[digest]))
        except (KeyError, zlib.error) as error:
            raise ValueError('The campaign is damaged: part of it cannot be read; restore it from a copy.') from error


def atoms_to_text(structure: Atoms) -> str:
    """A structure with its per-atom arrays and constraints, as ASE's JSON."""
    bare = structure.copy()
    bare.info = {}
    return jsonio.encode(bare)


def describe_prior(blobs: Blobs, cluster_space: ClusterSpace, prior: PriorLike) -> Data | None:
    """A prior of this package by its fields, and any other by its matrix."""
    if prior is None:
        return None
    if type(prior) not in _PRIORS.values():
        matrix = np.asarray(resolve_prior(cluster_space, prior))
        return {'kind': 'matrix', 'matrix': blobs.put(_pack(matrix))}
    data = {field.name: getattr(prior, field.name) for field in fields(prior)}  # type: ignore[arg-type]
    if isinstance(prior, CoupledPrior):
        data['base'] = describe_prior(blobs, cluster_space, prior.base)
    return {'kind': type(prior).__name__, **data}


def restore_prior(blobs: Blobs, data: Data | None) -> Any:
    """The inverse of :func:`describe_prior`."""
    if data is None:
        return None
    if data['kind'] == 'matrix':
        return read_only(_unpack(blobs.load(data['matrix'])))
    keywords = {name: value for name, value in data.items() if name != 'kind'}
    if 'base' in keywords:
        keywords['base'] = restore_prior(blobs, keywords['base'])
    return _PRIORS[data['kind']](**keywords)


def describe_domain(blobs: Blobs, domain: DomainMatrix) -> Data:
    """A domain by how it was made, which takes far less room than its matrix."""
    recipe = domain.recipe
    return {'description': domain.description, 'is_matrix': recipe['kind'] == 'matrix', 'recipe': blobs.put(recipe)}


def restore_domain(blobs: Blobs, cluster_space: ClusterSpace, data: Data) -> DomainMatrix:
    """The inverse of :func:`describe_domain`. A round from version 1 has only the matrix."""
    if 'recipe' in data:
        return rebuild_domain(cluster_space, blobs.load(data['recipe']))
    return DomainMatrix(cluster_space, _unpack(blobs.load(data['matrix'])), data['description'])


def describe_candidates(blobs: Blobs, candidates: Sequence[Atoms], settings: Data) -> str | None:
    """The digest of a pool's recipe or occupations, or of users' own Atoms with all that they carry."""
    if 'max_size' in settings or 'cells' in settings:
        return blobs.put({'settings': settings_to_json(settings)})
    if not len(candidates):
        return None
    if isinstance(candidates, StructurePool):
        return blobs.put(pool_to_json(candidates))
    return blobs.put({'atoms': [atoms_to_text(structure) for structure in candidates]})


def restore_candidates(blobs: Blobs, cluster_space: ClusterSpace, digest: str) -> Sequence[Atoms]:
    """The inverse of :func:`describe_candidates`."""
    data = blobs.load(digest)
    if 'atoms' in data:
        return [jsonio.decode(text) for text in data['atoms']]
    return pool_from_json(cluster_space, data)


def _pack(matrix: Array) -> str:
    """A symmetric matrix as text: its upper triangle, row by row, as little-endian doubles in base64."""
    return base64.b64encode(matrix[np.triu_indices(len(matrix))].astype('<f8').tobytes()).decode()


def _unpack(text: str) -> Array:
    triangle = np.frombuffer(base64.b64decode(text), '<f8')
    size = isqrt(2 * len(triangle))
    matrix = np.zeros((size, size))
    matrix[np.triu_indices(size)] = triangle
    return matrix + np.triu(matrix, 1).T
