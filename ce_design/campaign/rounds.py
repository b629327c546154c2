"""What the next round keeps of the earlier ones: the candidates, the filters, the domain and the prior."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ase import Atoms
from icet import ClusterSpace

from ce_design.adapters.icet_files import cluster_space_to_dict
from ce_design.candidates.recipes import settings_from_json
from ce_design.domains.base import DomainMatrix
from ce_design.fitting.priors import DecayPrior, PriorLike
from ce_design.io import campaign_file
from ce_design.io.campaign_data.objects import Blobs, Data, restore_candidates, restore_domain, restore_prior

FILTERS = ('ranges', 'charges', 'min_distance')


@dataclass(frozen=True)
class Rounds:
    """The stored rounds of the campaign at ``path``, in order."""

    path: Path
    entries: list[Data]

    @classmethod
    def read(cls, path: Path) -> Rounds:
        """The rounds of a campaign's file."""
        with campaign_file.reading(path) as database:
            return cls(path, campaign_file.read_rounds(database))

    @property
    def settings(self) -> dict[str, Any]:
        """The settings of the last round. Where it states no filters, as with a list of Atoms, earlier ones hold."""
        if not self.entries:
            return {}
        filters: dict[str, Any] = {}
        for entry in self.entries:
            filters |= {name: value for name, value in entry['settings'].items() if name in FILTERS}
        return settings_from_json(filters | self.entries[-1]['settings'])

    @property
    def pool_settings(self) -> dict[str, Any] | None:
        """How the latest candidates were made: empty for given structures, and ``None`` if there were none."""
        entry = self._last_with_candidates()
        return None if entry is None else settings_from_json(entry['settings'])

    @property
    def supercells(self) -> list[list[list[int]]]:
        """The cells of the latest round that was generated, as Hermite normal forms."""
        generated = [entry['settings'] for entry in self.entries if 'supercells' in entry['settings']]
        return generated[-1]['supercells'] if generated else []

    @property
    def was_generated(self) -> bool:
        """Whether the last round was generated, and so had no candidates."""
        return 'supercells' in self.settings

    @property
    def domain_choice(self) -> str:
        """How the last round chose its domain: ``'default'``, ``'given'`` or ``'ground-states'``."""
        return self.entries[-1]['domain']['choice'] if self.entries else 'default'

    def candidates(self, cluster_space: ClusterSpace) -> Sequence[Atoms]:
        """The candidates of the latest round that had any."""
        entry = self._last_with_candidates()
        if entry is None:
            return ()
        return restore_candidates(self._blobs(entry['candidates']), cluster_space, entry['candidates'])

    def domain(self, cluster_space: ClusterSpace) -> DomainMatrix:
        """The domain of the last round, in this cluster space."""
        last = self.entries[-1]
        if last['domain']['is_matrix'] and last['cluster_space'] != cluster_space_to_dict(cluster_space):
            raise ValueError(
                f'The last round has its domain ({last["domain"]["description"]}) only as a matrix, for other '
                'cutoffs; choose the `domain` anew.'
            )
        return restore_domain(self._blobs(last['domain']), cluster_space, last['domain'])

    def first_prior(self, cluster_space: ClusterSpace) -> PriorLike:
        """The prior of the first round in this cluster space; later ones were learned from it."""
        recipe = cluster_space_to_dict(cluster_space)
        priors = [entry['prior'] for entry in self.entries if entry['cluster_space'] == recipe]
        return restore_prior(self._blobs(priors[0]), priors[0]) if priors else DecayPrior()

    def _last_with_candidates(self) -> Data | None:
        return next((entry for entry in reversed(self.entries) if entry['candidates']), None)

    def _blobs(self, entry: Data | str | None) -> Blobs:
        with campaign_file.reading(self.path) as database:
            return campaign_file.read_blobs(database, entry)
