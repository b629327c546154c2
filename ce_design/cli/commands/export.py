"""The command that writes folders for DFT."""

import ast
import json
import re
from argparse import Namespace
from contextlib import suppress
from typing import Any

import ce_design as cd

LOGICALS = {'true': True, '.true.': True, 'false': False, '.false.': False}


def run_export(arguments: Namespace) -> None:
    """Write a folder for each planned structure that has none yet."""
    options = parse_options(arguments.option)
    campaign = cd.Campaign(arguments.source)
    written = campaign.export(
        arguments.folder,
        arguments.format,
        templates=arguments.templates,
        from_surrogate=arguments.from_surrogate,
        **options,
    )
    print(f'Wrote {len(written)} new folder(s) in {arguments.folder}.')


def parse_options(entries: list[str]) -> dict[str, Any]:
    """Turn entries such as pseudopotentials.Ag=Ag.upf into nested dictionaries."""
    options: dict[str, Any] = {}
    for entry in entries:
        name, _, text = entry.partition('=')
        path = name.strip().split('.')
        if not text or not all(path) or path[0] in ('self', 'folder', 'format', 'templates', 'from_surrogate'):
            raise ValueError(f'--option is {entry!r}; give an option of the writer and its value, as in kspacing=0.03.')
        section: Any = options
        for key in path[:-1]:
            section = section.setdefault(key, {}) if isinstance(section, dict) else None
        if not isinstance(section, dict) or path[-1] in section:
            raise ValueError(f'--option sets {name} twice; give it once.')
        section[path[-1]] = parse_value(text.strip())
    return options


def parse_value(text: str) -> Any:
    """A number, logical, list or dictionary as JSON, Python or Fortran writes it, or else the text. Nothing is run."""
    if text.lower() in LOGICALS:
        return LOGICALS[text.lower()]
    if re.fullmatch(r'[+-]?[\d.]+[dD][+-]?\d+', text):
        text = text.lower().replace('d', 'e')
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return parse(text)
    if text.startswith(('[', '{')):
        raise ValueError(f'--option has the value {text}; write it as JSON in quotes, or name its entries with dots.')
    return text
