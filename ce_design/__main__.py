"""``python -m ce_design`` runs the command."""

import sys

from ce_design.cli import main

sys.exit(main())
