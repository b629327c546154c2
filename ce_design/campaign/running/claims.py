"""Claims that keep two processes from doing the same work, and that end when their process does.

A claim is SQLite's lock on a small file beside the campaign. The system holds it for as long as the process lives,
however busy or suspended that is, and frees it however that ends. So no clock, host name or process id is trusted,
and claims hold between hosts wherever the campaign's own transactions do.
"""

import sqlite3
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote

from ce_design.io.database import plain_errors

# Two processes that ask at the same instant can block each other for a moment.
CONTEST_SECONDS = 0.02


def claim_path(campaign: Path, name: str) -> Path:
    """The file whose lock stands for one piece of a campaign's work."""
    campaign = campaign.resolve()
    return campaign.with_name(f'.{campaign.name}.{quote(name, safe="")}.claim')


class Claim:
    """The sole right to one piece of work, from :meth:`take`.

    Attributes
    ----------
    n_deaths
        How many processes have died while they did this work.
    """

    def __init__(self, path: Path, connection: sqlite3.Connection) -> None:
        self._path = path
        self._connection = connection
        (self.n_deaths,) = connection.execute('PRAGMA user_version').fetchone()
        # From here the lock outlasts each commit. The count is taken back at the release, unless there is none.
        connection.execute('PRAGMA locking_mode = EXCLUSIVE')
        connection.execute(f'PRAGMA user_version = {self.n_deaths + 1}')
        connection.commit()

    @classmethod
    def take(cls, campaign: Path, name: str) -> Claim | None:
        """Claim some work, unless a living process has it. Check afterwards that it is still to be done."""
        path = claim_path(campaign, name)
        with plain_errors(path):
            connection = sqlite3.connect(path, timeout=CONTEST_SECONDS, check_same_thread=False)
        try:
            with plain_errors(path):
                # A write of one number needs no journal, which a killed process would leave behind.
                connection.execute('PRAGMA journal_mode = OFF')
                connection.execute('PRAGMA synchronous = OFF')
                connection.execute('BEGIN EXCLUSIVE')
                return cls(path, connection)
        except OSError as error:
            connection.close()
            # On a network, a file that another host has just finished with gives an error of the disk.
            if isinstance(error, TimeoutError) or not path.exists():
                return None
            raise

    def release(self) -> None:
        """Leave the work to others. The file stays, since one of them may have opened it already."""
        self._connection.execute(f'PRAGMA user_version = {self.n_deaths}')
        self._connection.close()

    def finish(self) -> None:
        """End the claim on work that is done, and that nobody who claims it next will repeat."""
        self._connection.close()
        # Windows cannot delete a file that another process has open.
        with suppress(OSError):
            self._path.unlink()
