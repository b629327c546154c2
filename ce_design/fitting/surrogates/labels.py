"""A surrogate's result for one structure, and the file that keeps such results while they are calculated."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ce_design._support.arrays import Array
from ce_design._support.atomic import staged
from ce_design.fitting.surrogates.geometry import Geometry
from ce_design.lattice.lattice import Lattice
from ce_design.lattice.pool import StructurePool

FORMAT = 'ce_design surrogate'
VERSION = 1


class Label(NamedTuple):
    """What became of one ideal structure, which ``hnf`` and ``occupation`` give as in a pool.

    Attributes
    ----------
    status
        ``'done'``, ``'failed'``, ``'unconverged'`` or ``'off the lattice'``.
    value
        Per site, and only if it is done.
    problem
        Why it is not done.
    geometry
        How its atoms relaxed, if a calculator gave the value.
    """

    hnf: Array
    occupation: Array
    status: str
    value: float | None = None
    problem: str = ''
    geometry: Geometry | None = None

    @classmethod
    def of(cls, pool: StructurePool, index: int, status: str, **result: Any) -> Label:
        """The label of a structure in a pool."""
        return cls(pool.hnfs[pool.hnf_ids[index]], pool.occupation(index), status, **result)

    @classmethod
    def from_dict(cls, lattice: Lattice, data: dict[str, Any]) -> Label:
        """The inverse of :meth:`to_dict`. It checks the structure, which compiled code takes on trust."""
        hnf = np.array(data['hnf'], dtype=np.int64).reshape(3, 3)
        occupation = np.array(data['occupation'], dtype=np.int8).reshape(hnf.diagonal().prod(), len(lattice))
        if hnf.diagonal().min() < 1 or occupation.min() < 0 or np.any(occupation >= lattice.n_species):
            raise ValueError('a structure does not fit the lattice')
        value = float(data['value']) if data['status'] == 'done' else None
        geometry = Geometry.from_dict(data['geometry']) if data['geometry'] else None
        return cls(hnf, occupation.ravel(), str(data['status']), value, str(data['problem']), geometry)

    def to_dict(self) -> dict[str, Any]:
        """The label as JSON data."""
        geometry = None if self.geometry is None else self.geometry.to_dict()
        return self._asdict() | {'hnf': self.hnf.tolist(), 'occupation': self.occupation.tolist(), 'geometry': geometry}


def pool_of(lattice: Lattice, labels: Sequence[Label]) -> StructurePool:
    """The structures of some labels."""
    return StructurePool.from_blocks(lattice, [(label.hnf, label.occupation[None]) for label in labels])


def make_header(lattice: Lattice, settings: dict[str, Any]) -> dict[str, Any]:
    """What stored labels belong to: the format, the material, and the settings of their relaxations."""
    return {'format': FORMAT, 'version': VERSION, 'material': lattice.material_fingerprint, 'settings': settings}


def parse(lattice: Lattice, header: Any, entries: Any, name: str) -> tuple[dict[str, Any], list[Label]]:
    """The settings and the labels of stored data, which errors call ``name``."""
    if not isinstance(header, dict) or header.get('format') != FORMAT:
        raise ValueError(f'{name} holds no surrogate; give one that was written by ce_design, or a new name.')
    if header.get('version') != VERSION:
        raise ValueError(f'{name} has the format version {header.get("version")}; upgrade ce_design to read it.')
    if header.get('material') != lattice.material_fingerprint:
        raise ValueError(f'{name} is a surrogate for another lattice or other species; give one for this material.')
    try:
        return dict(header['settings']), [Label.from_dict(lattice, entry) for entry in entries]
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise ValueError(f'{name} is damaged ({error}); calculate the surrogate again.') from None


def read_labels(lattice: Lattice, path: Path) -> tuple[dict[str, Any], list[Label]]:
    """The settings and labels of a file in JSON Lines. A line that a kill cut short is passed over."""
    header, *lines = [_parse_line(line) for line in path.read_bytes().splitlines()] or [None]
    return parse(lattice, header, [line for line in lines if line is not None], str(path))


def write_labels(path: Path, header: dict[str, Any], labels: Sequence[Label], overwrite: bool = False) -> None:
    """Write a whole file, or nothing."""
    lines = [header, *(label.to_dict() for label in labels)]
    with staged(path, overwrite) as scratch:
        scratch.write_text('\n'.join(map(json.dumps, lines)), 'utf-8')


def append_label(path: Path, label: Label) -> None:
    """Add a label to a file. Its line break comes first, which parts it from a line that was cut short."""
    with path.open('a', encoding='utf-8') as file:
        file.write('\n' + json.dumps(label.to_dict()))


def _parse_line(line: bytes) -> Any:
    try:
        return json.loads(line)
    except ValueError:
        return None
