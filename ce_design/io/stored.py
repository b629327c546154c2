"""Matrices, priors and settings as the JSON data of a campaign file."""

import base64
from dataclasses import asdict
from math import isqrt
from typing import Any

import numpy as np
from icet import ClusterSpace

from ce_design._support.parallel import Array, read_only
from ce_design.fitting.priors import CoupledPrior, DecayPrior, RidgePrior, resolve_prior

_PRIORS = {kind.__name__: kind for kind in (DecayPrior, RidgePrior, CoupledPrior)}


def pack(matrix: Array) -> str:
    """A symmetric matrix as text: its upper triangle, row by row, as little-endian doubles in base64."""
    return base64.b64encode(matrix[np.triu_indices(len(matrix))].astype('<f8').tobytes()).decode()


def unpack(text: str) -> Array:
    """The inverse of :func:`pack`."""
    values = np.frombuffer(base64.b64decode(text), '<f8')
    size = isqrt(2 * len(values))
    matrix = np.zeros((size, size))
    matrix[np.triu_indices(size)] = values
    return matrix + np.triu(matrix, 1).T


def describe_prior(cluster_space: ClusterSpace, prior: Any) -> dict[str, Any] | None:
    """A prior as JSON data: its fields or, for any other kind, its matrix."""
    if prior is None:
        return None
    if type(prior) not in _PRIORS.values():
        return {'kind': 'matrix', 'matrix': pack(np.asarray(resolve_prior(cluster_space, prior)))}
    fields = asdict(prior)
    if isinstance(prior, CoupledPrior):
        fields['base'] = describe_prior(cluster_space, prior.base)
    return {'kind': type(prior).__name__, **fields}


def restore_prior(record: dict[str, Any] | None) -> Any:
    """The inverse of :func:`describe_prior`."""
    if record is None:
        return None
    if record['kind'] == 'matrix':
        return read_only(unpack(record['matrix']))
    fields = {name: restore_prior(value) if name == 'base' else value for name, value in record.items()}
    return _PRIORS[fields.pop('kind')](**fields)


def describe_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Settings as JSON data, whose keys cannot be pairs of species."""
    distances = settings.get('min_distance')
    return settings | {'min_distance': list(distances.items())} if distances else settings


def restore_settings(record: dict[str, Any]) -> dict[str, Any]:
    """The inverse of :func:`describe_settings`."""
    distances = {key if isinstance(key, str) else tuple(key): value for key, value in record.get('min_distance') or ()}
    return record | {'min_distance': distances} if distances else record
