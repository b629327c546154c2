"""What a command's file and options give: the cluster space, the campaign and existing data."""

from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ce_design as cd
from ce_design.adapters.cluster_tables import get_cluster_tables
from ce_design.adapters.icet_files import holds_structures, is_icet_file
from ce_design.adapters.structures import put_on_lattice
from ce_design.campaign.rounds import Rounds
from ce_design.candidates.implied_distances import infer_min_distance
from ce_design.candidates.recipes import rebuild_pool
from ce_design.cli.filters import read_filters
from ce_design.cli.parent import parse_cluster_space
from ce_design.domains.defaults import ORDERED_SIZE
from ce_design.io.campaign_file import is_campaign
from ce_design.io.sources import read_structures


class Context:
    """The cluster space, campaign and existing data that a command's FILE and options give.

    Attributes
    ----------
    data
        FILE, if it holds structures and is no campaign.
    settings
        What a campaign's earlier rounds pass on: the filters, and the cells that were last generated.
    """

    def __init__(self, arguments: Namespace) -> None:
        self.arguments = arguments
        self.campaign: cd.Campaign | None = None
        self.data: list[Path] = []
        source = arguments.source
        if source is not None and not source.exists():
            raise FileNotFoundError(f'{source} does not exist; check its name.')

        stored_space = None
        if source is not None and is_icet_file(source):
            stored_space = cd.read_cluster_space(source)
            self.data = [source] if holds_structures(source) else []
        elif source is not None and (arguments.lattice or arguments.structure) and not is_campaign(source):
            self.data = [source]
        elif source is not None:
            self.campaign = cd.Campaign(source)
            stored_space = self.campaign.cluster_space
        self.cluster_space = parse_cluster_space(arguments, stored_space)
        if self.campaign and self.cluster_space is not stored_space:
            self.campaign = cd.Campaign(source, self.cluster_space)

        self._rounds = Rounds.read(source) if self.campaign else Rounds(source, [])
        self.settings = self._rounds.settings | {'supercells': self._rounds.supercells}

    @property
    def prior(self) -> dict[str, Any]:
        """The prior, if one was asked for, as a keyword."""
        priors = {'decay': cd.DecayPrior(), 'ridge': cd.RidgePrior(), 'none': None}
        return {'prior': priors[self.arguments.prior]} if self.arguments.prior else {}

    @property
    def filters(self) -> dict[str, Any]:
        """Ranges, charges and minimum distances."""
        return read_filters(self.arguments, get_cluster_tables(self.cluster_space).lattice, self.settings)

    def candidates(self) -> Any:
        """The candidates of the options, or else those of the campaign's earlier rounds, or none."""
        arguments = self.arguments
        recipe = self._rounds.pool_settings
        if arguments.max_size is not None:
            recipe = {'max_size': arguments.max_size}
        elif arguments.candidates:
            self._refuse_filters()
            return read_structures(arguments.candidates)
        elif recipe is None or (arguments.command == 'audit' and self._rounds.was_generated):
            return ()
        pool = rebuild_pool(self.cluster_space, recipe | self.filters, self._n_jobs)
        if pool is not None:
            return pool
        self._refuse_filters()
        return self._rounds.candidates(self.cluster_space)

    def designer(self, candidates: Any) -> cd.TrainingSetDesigner:
        """A designer whose base is all the data that the command knows of."""
        keywords: dict[str, Any] = self.prior | {
            'base_structures': read_structures([*self.data, *self.arguments.base]),
            'n_jobs': self._n_jobs,
        }
        if self.arguments.domain is not None:
            keywords['domain'] = self._domain(candidates)
        if self.campaign:
            return self.campaign.designer(candidates, **keywords)
        return cd.TrainingSetDesigner(self.cluster_space, candidates, **keywords)

    @property
    def _n_jobs(self) -> int | None:
        return getattr(self.arguments, 'jobs', None)

    def _refuse_filters(self) -> None:
        if self.arguments.range or self.arguments.charges or self.arguments.min_distance:
            raise ValueError(
                '--range, --charges and --min-distance do not apply to candidates from files; leave them out, or '
                'enumerate with --max-size.'
            )

    def _domain(self, candidates: Any) -> Any:
        """The domain that --domain names."""
        space = self.cluster_space
        name = self.arguments.domain
        if name == 'ground-states':
            if not self.campaign:
                raise ValueError(
                    '--domain ground-states needs a campaign with results; select a first batch without it.'
                )
            rivals = candidates or self.campaign.candidates()
            return cd.GroundStateDomain(self.campaign.fit(**self.prior), rivals)
        filters = self.filters
        if name in ('all', 'isotropic') and filters['min_distance']:
            raise ValueError(
                f'--domain {name} holds structures that --min-distance forbids; use default, uniform or ordered.'
            )
        if name in ('uniform', 'ordered') and len(candidates) and filters['min_distance'] is None:
            filters['min_distance'] = infer_min_distance(put_on_lattice(get_cluster_tables(space), candidates).pool)
        max_size = getattr(candidates, 'settings', {}).get('max_size', ORDERED_SIZE)
        builders: dict[str, Callable[[], Any]] = {
            'default': lambda: None,
            'uniform': lambda: cd.UniformCompositionDomain(space, **filters),
            'ordered': lambda: cd.OrderedDomain(space, max_size, **filters),
            'all': lambda: cd.AllStructuresDomain(space),
            'isotropic': lambda: cd.IsotropicDomain(space),
        }
        return builders[name]()
