"""Turn the text of options into ranges, charges and distances."""

import re
from argparse import Namespace
from fractions import Fraction
from typing import Any

from ce_design.lattice.lattice import Lattice
from ce_design.lattice.species import VACANCY


def read_filters(arguments: Namespace, lattice: Lattice, stored: dict[str, Any]) -> dict[str, Any]:
    """``ranges``, ``charges`` and ``min_distance``, each from its option or else from a campaign's last round."""
    filters = {name: stored.get(name) for name in ('ranges', 'charges', 'min_distance')}
    if arguments.range:
        filters['ranges'] = _read_ranges(_split_entries(arguments.range), lattice)
    if arguments.charges:
        filters['charges'] = _read_charges(_split_entries(arguments.charges), lattice)
    if arguments.min_distance:
        filters['min_distance'] = _read_distances(_split_entries(arguments.min_distance), lattice)
    return filters


def _read_ranges(entries: list[str], lattice: Lattice) -> dict[str, Any]:
    ranges: dict[str, Any] = {}
    for entry in entries:
        name, (low, high) = _read_entry(entry, 2, '--range', 'Pd=0:0.5, Mg=1/3:1/3 or B:X=0:0.1')
        group, _, label = name.rpartition(':')
        target = ranges.setdefault(group.strip().upper(), {}) if group else ranges
        target[lattice.parse_label(label)] = (low, high)
    return ranges


def _read_charges(entries: list[str], lattice: Lattice) -> dict[str, float]:
    if [entry.lower() for entry in entries] == ['none']:
        return {}
    charges = {}
    for entry in entries:
        label, (charge,) = _read_entry(entry, 1, '--charges', 'Zr=4 O=-2')
        charges[lattice.parse_label(label)] = charge
    return charges


def _read_distances(entries: list[str], lattice: Lattice) -> dict[tuple[str, str], float]:
    distances = {}
    for entry in entries:
        name, (distance,) = _read_entry(entry, 1, '--min-distance', 'O-O=3')
        distances[_read_pair(name, lattice)] = distance
    return distances


def _read_pair(text: str, lattice: Lattice) -> tuple[str, str]:
    """One species, or two joined by a dash. Labels such as O2- hold dashes too, so each dash is tried."""
    readings = [(text, text)]
    readings += [(text[: dash.start()], text[dash.end() :]) for dash in re.finditer('[-–]', text)]
    pairs = set()
    for first, second in readings:
        try:
            pairs.add((lattice.parse_label(first), lattice.parse_label(second)))
        except ValueError:
            continue
    if len(pairs) != 1:
        example = next(label for label in lattice.species if label != VACANCY)
        raise ValueError(
            f'--min-distance names {text!r}, which is {"ambiguous" if pairs else "no pair of species"}; give one of '
            f'{", ".join(lattice.species)}, or two joined by a dash, as in {example}-{example}=3.'
        )
    return pairs.pop()


def _split_entries(texts: list[str]) -> list[str]:
    """The entries of an option, which spaces or commas separate."""
    return [entry for text in texts for entry in re.split(r',\s*(?=[A-Za-z])', text.rstrip(', '))]


def _read_entry(entry: str, n_numbers: int, option: str, example: str) -> tuple[str, list[float]]:
    """The name and the numbers of NAME=NUMBER:NUMBER. A number can be a fraction, such as 1/3."""
    name, _, value = entry.partition('=')
    try:
        numbers = [float(Fraction(part) if '/' in part else part) for part in value.split(':')]
    except ValueError, ArithmeticError:
        numbers = []
    if len(numbers) != n_numbers:
        raise ValueError(f'{option} is {entry!r}; write it as {example}.')
    return name, numbers
