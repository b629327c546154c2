"""The tutorials, and the examples in the README and docs/, run as written."""

import re
import shlex
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

import ce_design
from ce_design.cli import main
from ce_design.cli.arguments.parser import build_parser

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / 'README.md', *sorted((ROOT / 'docs').rglob('*.md'))]


def blocks(page, language):
    return re.findall(rf'```{language}\n(.*?)```', page.read_text(encoding='utf-8'), flags=re.DOTALL)


def commands(page):
    lines = '\n'.join(blocks(page, 'sh')).replace('\\\n', ' ')
    return [
        shlex.split(line, comments=True) for line in re.findall(r'(?:^|&& )ce-design (.*)', lines, flags=re.MULTILINE)
    ]


@pytest.mark.parametrize('path', sorted((ROOT / 'tutorials').glob('*.ipynb')), ids=lambda path: path.stem)
def test_tutorial(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    NotebookClient(notebook, timeout=600, resources={'metadata': {'path': tmp_path}}).execute()
    assert any('image/png' in output.get('data', {}) for cell in notebook.cells for output in cell.get('outputs', []))


@pytest.mark.parametrize('page', PAGES, ids=lambda page: page.relative_to(ROOT).as_posix())
def test_examples_and_links(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec('\n'.join(blocks(page, 'python')), {})
    for arguments in commands(page):
        assert build_parser().parse_args(arguments).command == arguments[0]
    for target in re.findall(r'\]\((?!http)([^)#]+)', page.read_text(encoding='utf-8')):
        assert (page.parent / target).exists(), target


def test_the_first_command_of_the_readme(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert main(commands(PAGES[0])[0]) == 0
    assert len(ce_design.Design.read('batch.db')) == 30
