"""The occupations of finite cells: one given cell, or all cells up to a size."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from ase import Atoms
from icet import ClusterSpace

from ce_design._support.checks import check_count
from ce_design.adapters.cluster_tables import ClusterTables, get_cluster_tables
from ce_design.candidates.compact_cells import read_supercell
from ce_design.candidates.distances import DistanceFilter, MinDistance
from ce_design.compositions.cell_compositions import CellCompositions, explain_no_fit
from ce_design.compositions.region import BySpecies, Region, describe_region
from ce_design.domains.base import DomainMatrix
from ce_design.domains.crystals import locate_composition
from ce_design.domains.disorder import Cells, sample_allowed
from ce_design.domains.exact.cell_average import CellAverager
from ce_design.domains.exact.moments import AlloyPolynomials
from ce_design.lattice.pool import StructurePool
from ce_design.lattice.supercells import count_cells, distinct_hnfs

# The number of cells to average over grows with the cube of the size.
MAX_ORDERED_SIZE = 32


class _CellDomain(DomainMatrix):
    """Cells of one or more sizes, which are equally likely."""

    # Whether a cell's occupations are equally likely, rather than its compositions.
    _by_occupation = False

    def _average(self, tables: ClusterTables, sizes: list[Cells], distances: DistanceFilter, subject: str) -> None:
        self._sizes = sizes
        region = self._region()
        if distances.is_active:
            population = sample_allowed(tables, sizes, distances)
            self._store_population(tables, population, subject, region.description, distances.description)
            return
        polynomials = AlloyPolynomials(tables, region)
        terms = []
        for cells in sizes:
            moments = polynomials.cell_moments(cells.compositions, by_occupation=self._by_occupation)
            terms.append((cells.hnfs, cells.shares / len(sizes), moments))
        self._store(tables, CellAverager(polynomials).average(terms), subject, region.description)

    def _region(self) -> Region:
        return self._sizes[0].compositions.region

    def _build_structures(self, count: int, rng: np.random.Generator) -> StructurePool:
        every_cell = [(cells.compositions, hnf) for cells in self._sizes for hnf in cells.hnfs]
        shares = np.concatenate([cells.shares for cells in self._sizes]) / len(self._sizes)
        blocks = []
        for (compositions, hnf), number in zip(every_cell, rng.multinomial(count, shares)):
            if number:
                counts = compositions.sample(number, rng, by_occupation=self._by_occupation)
                blocks.append((hnf, compositions.occupy(counts, rng)))
        return StructurePool.from_blocks(self.tables.lattice, blocks).take(rng.permutation(count))


class SupercellDomain(_CellDomain):
    """The occupations of one cell, exact also where clusters wrap around it.

    Parameters
    ----------
    cluster_space
        The cluster space.
    supercell
        The cell; its species do not matter.
    concentrations
        ``None`` makes all occupations equally likely (Mueller and Ceder, 2010, Eq. 23), and ``'uniform'`` all
        compositions. Site fractions by species fix the composition.
    ranges, charges, min_distance, per_site_class
        As in :class:`UniformCompositionDomain`. ``min_distance`` needs ``concentrations``.

    Examples
    --------
    >>> from ase.build import bulk
    >>> from icet import ClusterSpace
    >>> import ce_design as cd
    >>> cs = ClusterSpace(bulk('Ag', a=4.0), [5.0], ['Ag', 'Pd'])
    >>> cell = bulk('Ag', a=4.0, cubic=True).repeat(2)
    >>> cd.SupercellDomain(cs, cell, concentrations={'Ag': 0.75, 'Pd': 0.25})
    SupercellDomain: the occupations of a 32-site cell, with Ag = 0.75; Pd = 0.25
    """

    def __init__(
        self,
        cluster_space: ClusterSpace,
        supercell: Atoms,
        *,
        concentrations: BySpecies | str | None = None,
        ranges: BySpecies | None = None,
        charges: Mapping[str, float] | None = None,
        min_distance: MinDistance | None = None,
        per_site_class: bool = False,
    ) -> None:
        tables = get_cluster_tables(cluster_space)
        hnf = read_supercell(tables.lattice, supercell)
        distances = DistanceFilter(tables.lattice, min_distance)
        if isinstance(concentrations, str) and concentrations != 'uniform':
            raise ValueError(f"`concentrations` is {concentrations!r}; give None, 'uniform' or fractions by species.")
        if concentrations is None and distances.is_active:
            raise ValueError("`min_distance` needs `concentrations`; give 'uniform' or fractions by species.")
        self._by_occupation = not isinstance(concentrations, str)
        fixed = None if isinstance(concentrations, str) else concentrations
        if fixed is not None:
            # This refuses fractions that leave a sublattice open.
            locate_composition(tables, fixed)
        constraints: dict[str, Any] = {'ranges': ranges, 'charges': charges, 'per_site_class': per_site_class}
        region = describe_region(tables.lattice, concentrations=fixed, **constraints)
        size = count_cells(hnf)
        cells = Cells(CellCompositions.not_empty(region, size), hnf[None], np.ones(1))
        members = 'occupations' if self._by_occupation else 'compositions'
        self._average(tables, [cells], distances, f'the {members} of a {size * len(tables.lattice)}-site cell')
        self._remember('supercell', hnf=hnf, concentrations=concentrations, min_distance=min_distance, **constraints)


class OrderedDomain(_CellDomain):
    """Ordered structures up to a size, without enumerating their occupations.

    Each size that holds an allowed composition is equally likely; in a size, each Hermite normal form; in a
    cell, each composition.

    Parameters
    ----------
    cluster_space
        The cluster space.
    max_size
        The largest cell, in primitive cells; at most 32.
    ranges, charges, min_distance, per_site_class
        As in :class:`UniformCompositionDomain`.

    Examples
    --------
    >>> from ase.build import bulk
    >>> from icet import ClusterSpace
    >>> import ce_design as cd
    >>> cs = ClusterSpace(bulk('Ag', a=4.0), [5.0], ['Ag', 'Au', 'Pd'])
    >>> cd.OrderedDomain(cs, 6, ranges={'Au': (0, 0.5), 'Pd': (0, 0.5)})
    OrderedDomain: ordered structures of up to 6 cells, with Au, Pd ≤ 0.5
    """

    def __init__(
        self,
        cluster_space: ClusterSpace,
        max_size: int,
        *,
        ranges: BySpecies | None = None,
        charges: Mapping[str, float] | None = None,
        min_distance: MinDistance | None = None,
        per_site_class: bool = False,
    ) -> None:
        tables = get_cluster_tables(cluster_space)
        lattice = tables.lattice
        if check_count(max_size, 'max_size') > MAX_ORDERED_SIZE:
            raise ValueError(f'`max_size` is {max_size}; give at most {MAX_ORDERED_SIZE}, or use a SupercellDomain.')
        constraints: dict[str, Any] = {'ranges': ranges, 'charges': charges, 'per_site_class': per_site_class}
        region = describe_region(lattice, **constraints)
        sizes = []
        for size in range(1, max_size + 1) if lattice.periodic.any() else [1]:
            compositions = CellCompositions(region, size)
            if not compositions.is_empty:
                hnfs, multiplicities = distinct_hnfs(lattice, size)
                sizes.append(Cells(compositions, hnfs, multiplicities / multiplicities.sum()))
        if not sizes:
            raise ValueError(explain_no_fit(region, max_size, f'any cell of up to {max_size} primitive cells'))
        distances = DistanceFilter(lattice, min_distance)
        self._average(tables, sizes, distances, f'ordered structures of up to {max_size} cells')
        self._remember('ordered', max_size=max_size, min_distance=min_distance, **constraints)
