"""The surrogate that a campaign keeps for its fits, designs and exports."""

from pathlib import Path

from icet import ClusterSpace

from ce_design.fitting.surrogates.surrogate import Surrogate
from ce_design.io import campaign_file


class KeptSurrogate:
    """Reads a campaign's surrogate again only when it has changed, since its own fit takes seconds."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._digest: str | None = None
        self._surrogate: Surrogate | None = None

    def get(self, cluster_space: ClusterSpace) -> Surrogate | None:
        """The present surrogate, if there is one."""
        with campaign_file.reading(self._path) as database:
            digest = campaign_file.read_header(database).get('surrogate')
            if digest == self._digest:
                return self._surrogate
            blobs = campaign_file.read_blobs(database, digest)
        self._surrogate = None if digest is None else Surrogate.from_dict(cluster_space, blobs.load(digest))
        self._digest = digest
        return self._surrogate
