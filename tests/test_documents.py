"""The tutorials, and the examples in the README, docs/ and the docstrings, run as written."""

import doctest
import importlib
import inspect
import pkgutil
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


def modules_with_examples():
    names = [module.name for module in pkgutil.walk_packages(ce_design.__path__, 'ce_design.')]
    return [name for name in names if '>>>' in Path(importlib.util.find_spec(name).origin).read_text('utf-8')]


@pytest.mark.parametrize('name', modules_with_examples())
def test_docstring_examples(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outcome = doctest.testmod(
        importlib.import_module(name), optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    assert outcome.attempted and not outcome.failed


def test_the_reference_lists_every_name():
    listed = re.findall(r':: ce_design\.(\w+)', (ROOT / 'docs' / 'api.md').read_text('utf-8'))
    assert sorted(listed) == sorted(ce_design.__all__)


def public_callables(name):
    """A public function, or a public class and its methods."""
    value = getattr(ce_design, name)
    methods = inspect.getmembers(value, inspect.isroutine) if inspect.isclass(value) else []
    own = [method for key, method in methods if key[0] != '_' and 'ce_design' in str(getattr(method, '__module__', ''))]
    return [value, *(method for method in own if callable(method))]


@pytest.mark.parametrize('name', ce_design.__all__)
def test_public_docstrings_name_every_argument(name):
    for function in public_callables(name):
        text = inspect.getdoc(function)
        assert text, function
        arguments = [key for key in inspect.signature(function).parameters if key != 'self' and key[0] != '_']
        described = re.findall(r'\w+', ' '.join(re.findall(r'(?m)^[\w*, \\]+(?=\n    )', text)))
        assert [key for key in arguments if key not in described] == [], function
        returns = inspect.isroutine(function) and inspect.signature(function).return_annotation is not None
        assert not returns or re.search(r'(Returns|Yields)\n---', text), function
