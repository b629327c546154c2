"""From the options of the values group to the keywords of ``read_results``."""

from argparse import Namespace
from typing import Any

KEYWORDS = ('key', 'per', 'unit', 'name', 'table', 'match', 'pattern', 'fmax', 'smax')


def value_options(arguments: Namespace) -> dict[str, Any]:
    """The keywords of ``read_results`` that the user gave."""
    return {name: getattr(arguments, name) for name in KEYWORDS if getattr(arguments, name) is not None}
