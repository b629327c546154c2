"""The occupations of finite cells: one given cell, or all cells up to a size."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from ase import Atoms
from icet import ClusterSpace

from ce_design._support.arrays import Array
from ce_design._support.checks import check_count
from ce_design.adapters.cluster_tables import ClusterTables, get_cluster_tables
from ce_design.candidates.compact_cells import read_supercell
from ce_design.compositions.cell_compositions import CellCompositions, explain_no_fit
from ce_design.compositions.region import BySpecies, Region, describe_region
from ce_design.domains.base import DomainMatrix
from ce_design.domains.crystals import locate_composition
from ce_design.domains.exact.cell_average import CellAverager
from ce_design.domains.exact.moments import AlloyPolynomials
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.supercells import count_cells, distinct_hnfs

MAX_ORDERED_SIZE = 32


@dataclass(frozen=True)
class _Cells:
    """Cells of one size, each with its share of the population."""

    compositions: CellCompositions
    hnfs: Array
    shares: Array


class _CellDomain(DomainMatrix):
    def _average(self, tables: ClusterTables, cells: list[_Cells], by_occupation: bool, text: str) -> None:
        self._cells, self._by_occupation = cells, by_occupation
        variables = AlloyPolynomials(tables, self._region())
        sizes = [(c.hnfs, c.shares, variables.cell_moments(c.compositions, by_occupation=by_occupation)) for c in cells]
        self._store(tables, CellAverager(variables).average(sizes), text)

    def _region(self) -> Region:
        return self._cells[0].compositions.region

    def _draw(self, count: int, rng: np.random.Generator) -> StructurePool:
        cells = [(entry.compositions, hnf) for entry in self._cells for hnf in entry.hnfs]
        numbers = rng.multinomial(count, np.concatenate([entry.shares for entry in self._cells]))
        blocks = [
            (hnf, compositions.occupy(compositions.sample(number, rng, by_occupation=self._by_occupation), rng))
            for (compositions, hnf), number in zip(cells, numbers)
            if number
        ]
        return StructurePool.from_blocks(self.tables.lattice, blocks).take(rng.permutation(count))


class SupercellDomain(_CellDomain):
    """The occupations of one cell, exact also where clusters wrap around it.

    Parameters
    ----------
    supercell
        The cell; its species do not matter.
    concentrations
        ``None`` makes all occupations equally likely (Eq. 23), and ``'uniform'`` all compositions.
        Site fractions by species fix the composition.
    ranges, charges, per_site_class
        As in :class:`UniformCompositionDomain`.
    """

    def __init__(
        self,
        cluster_space: ClusterSpace,
        supercell: Atoms,
        *,
        concentrations: BySpecies | str | None = None,
        ranges: BySpecies | None = None,
        charges: Mapping[str, float] | None = None,
        per_site_class: bool = False,
    ) -> None:
        tables = get_cluster_tables(cluster_space)
        hnf = read_supercell(tables.lattice, supercell)
        if isinstance(concentrations, str) and concentrations != 'uniform':
            raise ValueError(f"concentrations is {concentrations!r}; give None, 'uniform' or fractions by species.")
        fixed = None if isinstance(concentrations, str) else concentrations
        if fixed is not None:
            locate_composition(tables, fixed)
        region = describe_region(
            tables.lattice, concentrations=fixed, ranges=ranges, charges=charges, per_site_class=per_site_class
        )
        size, by_occupation = count_cells(hnf), not isinstance(concentrations, str)
        cells = _Cells(CellCompositions.not_empty(region, size), hnf[None], np.ones(1))
        text = (
            f'a cell of {size * len(tables.lattice)} sites, every '
            f'{"occupation" if by_occupation else "composition"} equally likely, over {region.description}'
        )
        self._average(tables, [cells], by_occupation, text)
        self._remember(
            'supercell',
            hnf=hnf,
            concentrations=concentrations,
            ranges=ranges,
            charges=charges,
            per_site_class=per_site_class,
        )


class OrderedDomain(_CellDomain):
    """Ordered structures of up to ``max_size`` primitive cells, without enumerating their occupations.

    Each size that holds an allowed composition is equally likely; in a size, each Hermite normal form; in a
    cell, each composition. ``ranges``, ``charges`` and ``per_site_class`` are as in
    :class:`UniformCompositionDomain`.
    """

    def __init__(
        self,
        cluster_space: ClusterSpace,
        max_size: int,
        *,
        ranges: BySpecies | None = None,
        charges: Mapping[str, float] | None = None,
        per_site_class: bool = False,
    ) -> None:
        tables = get_cluster_tables(cluster_space)
        if check_count(max_size, 'max_size') > MAX_ORDERED_SIZE:
            raise ValueError(f'max_size is {max_size}; give at most {MAX_ORDERED_SIZE}, or use a SupercellDomain.')
        region = describe_region(tables.lattice, ranges=ranges, charges=charges, per_site_class=per_site_class)
        sizes = range(1, max_size + 1) if tables.lattice.periodic.any() else [1]
        allowed = [c for c in (CellCompositions(region, size) for size in sizes) if not c.is_empty]
        if not allowed:
            raise ValueError(explain_no_fit(region, max_size, f'any cell up to max_size={max_size}'))
        cells = []
        for compositions in allowed:
            hnfs, multiplicities = distinct_hnfs(tables.lattice, compositions.size)
            cells.append(_Cells(compositions, hnfs, multiplicities / multiplicities.sum() / len(allowed)))
        text = f'ordered structures of up to {max_size} primitive cells, over {region.description}'
        self._average(tables, cells, False, text)
        self._remember('ordered', max_size=max_size, ranges=ranges, charges=charges, per_site_class=per_site_class)
