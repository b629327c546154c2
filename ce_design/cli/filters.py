"""Turn the text of options into ranges, charges and distances."""

import re
from argparse import Namespace
from typing import Any

from ce_design.cli.parent import parse_numbers, parse_symbol


def parse_filters(arguments: Namespace, stored: dict[str, Any]) -> dict[str, Any]:
    """``ranges``, ``charges`` and ``min_distance``, from the options or else from a campaign's last round."""
    ranges: dict[str, Any] = {}
    for key, (low, high) in _pairs(arguments.range, '--range', 'Pd=0:0.5 or B:X=0:0.1', 2):
        group, _, symbol = key.rpartition(':')
        (ranges.setdefault(group.upper(), {}) if group else ranges)[parse_symbol(symbol)] = (low, high)
    charges = {parse_symbol(key): charge for key, (charge,) in _pairs(arguments.charges, '--charges', 'Zr=4 O=-2', 1)}
    distances = {}
    for key, (distance,) in _pairs(arguments.min_distance, '--min-distance', 'O-O=3', 1):
        symbols = tuple(map(parse_symbol, key.split('-')))
        distances[symbols * 2 if len(symbols) == 1 else symbols] = distance
    given = {'ranges': ranges, 'charges': charges, 'min_distance': distances}
    return {name: value or stored.get(name) for name, value in given.items()}


def _pairs(texts: list[str] | None, option: str, example: str, n_numbers: int) -> list[tuple[str, list[float]]]:
    pairs = []
    for text in (part for entry in texts or () for part in re.split(r',\s*(?=[A-Za-z])', entry)):
        key, _, value = text.partition('=')
        pairs.append((key, parse_numbers(value, (n_numbers,), f'{option} is {text!r}; write it as {example}.')))
    return pairs
