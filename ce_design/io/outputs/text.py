"""The text of an output, which may be compressed."""

import io
from pathlib import Path

import ase.io
from ase import Atoms
from ase.io.formats import open_with_compression

from ce_design.io.outputs.runs import ends

# After unpacking. The vasprun.xml of a long relaxation of a few hundred atoms has a few hundred megabytes.
MAX_BYTES = 2 * 10**9


def read_bytes(path: Path) -> bytes:
    """The whole file, unpacked."""
    with open_with_compression(str(path), 'rb') as file:
        content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise ValueError(f'it holds more than {MAX_BYTES:,} bytes')
    return content


def read_text(path: Path) -> str:
    """The whole text. All that is looked for in it is ASCII, so other bytes do no harm."""
    return read_bytes(path).decode('ascii', errors='replace').replace('\r\n', '\n')


def from_last(marker: str, text: str) -> str:
    """The text from the start of the last line with this marker on, or all of it if there is none."""
    place = max(text.rfind(marker), 0)
    return text[text.rfind('\n', 0, place) + 1 :]


def parse_ends(text: str, path: Path, format: str) -> list[Atoms]:
    """The first and the last structure of the text of ``path``, as ASE reads them."""
    stream = io.StringIO(text)
    # ASE's reader of OUTCAR looks for constraints in the files beside it.
    stream.name = str(path)
    return ends(ase.io.read(stream, ':', format=format))
