"""What a command's file and options give: the cluster space, the campaign and existing data."""

from argparse import Namespace
from collections.abc import Callable
from typing import Any

import ce_design as cd
from ce_design.adapters.icet_files import holds_structures, is_icet_file
from ce_design.cli.filters import parse_filters
from ce_design.cli.parent import parse_cluster_space
from ce_design.domains.defaults import ORDERED_SIZE
from ce_design.io.campaign_file import is_campaign
from ce_design.io.sources import read_structures


class Context:
    """The cluster space, campaign and existing data that a command's FILE and options give."""

    def __init__(self, arguments: Namespace) -> None:
        self.arguments, source = arguments, arguments.source
        self.campaign, self.data, stored = None, [], None
        if source is not None and not source.exists():
            raise FileNotFoundError(f'{source} does not exist; check its name.')
        if source is not None and is_icet_file(source):
            stored, self.data = cd.read_cluster_space(source), [source] * holds_structures(source)
        elif source is not None and (is_campaign(source) or not (arguments.lattice or arguments.structure)):
            stored = cd.Campaign(source).cluster_space
        elif source is not None:
            self.data = [source]
        self.cluster_space = parse_cluster_space(arguments, stored)
        if source is not None and is_campaign(source):
            self.campaign = cd.Campaign(source, self.cluster_space)
        self.settings = self.campaign.settings if self.campaign else {}

    @property
    def prior(self) -> dict[str, Any]:
        """The prior, if one was asked for, as a keyword."""
        priors = {'decay': cd.DecayPrior(), 'ridge': cd.RidgePrior(), 'none': None}
        return {'prior': priors[self.arguments.prior]} if self.arguments.prior else {}

    @property
    def filters(self) -> dict[str, Any]:
        """Ranges, charges and minimum distances."""
        return parse_filters(self.arguments, self.settings)

    def candidates(self) -> Any:
        """The candidates of the options or of the campaign's last round, or none."""
        arguments = self.arguments
        if arguments.candidates:
            if arguments.range or arguments.charges or arguments.min_distance:
                raise ValueError(
                    '--range, --charges and --min-distance apply to enumeration; leave them out with --candidates.'
                )
            return read_structures(arguments.candidates)
        max_size = self.settings.get('max_size') if arguments.max_size is None else arguments.max_size
        if max_size is None:
            return ()
        return cd.enumerate_candidates(
            self.cluster_space, max_size, **self.filters, n_jobs=getattr(arguments, 'jobs', None)
        )

    def designer(self, candidates: Any) -> 'cd.TrainingSetDesigner':
        """A designer whose base is all the data that the command knows of."""
        keywords: dict[str, Any] = self.prior | {
            'base_structures': read_structures([*self.data, *self.arguments.base]),
            'domain': self._domain(candidates),
            'n_jobs': getattr(self.arguments, 'jobs', None),
        }
        if self.campaign:
            return self.campaign.designer(candidates, **keywords)
        return cd.TrainingSetDesigner(self.cluster_space, candidates, **keywords)

    def _domain(self, candidates: Any) -> Any:
        space, name = self.cluster_space, self.arguments.domain
        region = {key: self.filters[key] for key in ('ranges', 'charges')}
        if name == 'ground-states':
            if not self.campaign or not len(candidates):
                raise ValueError(
                    '--domain ground-states needs a campaign with results; select a first batch without it.'
                )
            return cd.GroundStateDomain(self.campaign.fit(**self.prior), candidates)
        max_size = getattr(candidates, 'settings', {}).get('max_size', ORDERED_SIZE)
        builders: dict[str, Callable[[], Any]] = {
            'default': lambda: None,
            'uniform': lambda: cd.UniformCompositionDomain(space, **region),
            'ordered': lambda: cd.OrderedDomain(space, max_size, **region),
            'all': lambda: cd.AllStructuresDomain(space),
            'isotropic': lambda: cd.IsotropicDomain(space),
        }
        return builders[name]()
