"""export."""

from argparse import Namespace

import ce_design as cd


def run_export(arguments: Namespace) -> None:
    written = cd.Campaign(arguments.source).export(arguments.folder, arguments.format)
    print(f'Wrote {len(written)} new folder(s) in {arguments.folder}.')
