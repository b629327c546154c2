import ast
import re
import subprocess
import sys
from pathlib import Path

import pytest

import ce_design
from ce_design.cli import main
from ce_design.cli.messages import with_flags


def test_keywords_become_flags():
    assert (
        with_flags('Give `per`, `max_size`, `ranges` or `weights`.') == 'Give --per, --max-size, --range or `weights`.'
    )


def test_the_library_names_no_flag():
    root = Path(ce_design.__file__).parent
    library = [path for path in root.rglob('*.py') if path.relative_to(root).parts[0] != 'cli']
    nodes = [node for path in library for node in ast.walk(ast.parse(path.read_text('utf-8')))]
    texts = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    assert [text for text in texts if re.search(r'(^|[ (])--[a-z]{2}', text)] == []


def test_debug_shows_the_traceback(tmp_path):
    arguments = ['status', str(tmp_path / 'missing.db')]
    assert main(arguments) == 2
    with pytest.raises(FileNotFoundError):
        main([*arguments, '--debug'])


def test_a_closed_pipe_loses_no_file(tmp_path):
    line = 'select --lattice fcc:4.09 --species Ag,Pd --cutoffs 5 --max-size 4 -n 5 -o batch.db'
    pipes = {'stdout': subprocess.PIPE, 'stderr': subprocess.PIPE}
    with subprocess.Popen([sys.executable, '-m', 'ce_design', *line.split()], cwd=tmp_path, **pipes) as process:
        process.stdout.close()
        assert b'rror' not in process.stderr.read() and process.wait() == 0
    assert len(ce_design.Design.read(tmp_path / 'batch.db')) == 5
