"""Each layer imports only from those above it."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import ce_design

LAYERS = [
    '_support',
    'linear_model',
    'search',
    'lattice',
    'compositions',
    'mapping',
    'adapters',
    'calculators',
    'candidates',
    'domains',
    'fitting',
    'io',
    'design',
    'campaign',
    'plotting',
    'cli',
    '__main__',
    '__init__',
]
# The first layer that may import each library.
FIRST_USE = {'ase': 'lattice', 'icet': 'adapters', 'mchammer': 'adapters'}
ROOT = Path(ce_design.__file__).parent
MAX_FILES = 11


def imported_names(source, package):
    """The full name of all that a module imports: absolute or relative, within functions, or by a call."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name('.' * node.level + (node.module or ''), package)
            yield from (f'{module}.{alias.name}' for alias in node.names)
        elif isinstance(node, ast.Call) and ast.unparse(node.func).endswith(('import_module', '__import__')):
            # A name that is known only at run time could be anything, as the top level is.
            name = node.args[0].value if isinstance(node.args[0], ast.Constant) else 'ce_design'
            yield resolve_name(name, package)


def layer_needed(name):
    """The first layer that may import this name."""
    package, *rest = name.split('.')
    if package != 'ce_design':
        return FIRST_USE.get(package, LAYERS[0])
    if rest == ['__version__']:
        return LAYERS[0]
    # The top level holds every layer's names, so only the command may use it.
    return rest[0] if rest and rest[0] in LAYERS else 'cli'


def forbidden_imports(source, layer, package):
    names = imported_names(source, package)
    return [name for name in names if LAYERS.index(layer_needed(name)) > LAYERS.index(layer)]


def test_layers():
    faults = {}
    for path in ROOT.rglob('*.py'):
        parts = path.relative_to(ROOT.parent).with_suffix('').parts
        faults[path.relative_to(ROOT)] = forbidden_imports(path.read_text('utf-8'), parts[1], '.'.join(parts[:-1]))
    assert {path: names for path, names in faults.items() if names} == {}


@pytest.mark.parametrize(
    'source',
    [
        'import ce_design.fitting.fit',
        'import ce_design as cd',
        'from ce_design import fitting',
        'from ce_design import Fit',
        'from ce_design.fitting.fit import Fit',
        'from ..fitting import fit',
        'from .. import fitting',
        'def late():\n    import ase.io',
        'importlib.import_module("..fitting", __package__)',
        '__import__("icet")',
        'import_module(name)',
    ],
)
def test_the_layer_test_sees_every_form_of_import(source):
    assert len(forbidden_imports(source, 'search', 'ce_design.search')) == 1


def test_each_folder_is_small_and_says_its_job():
    for folder in {path.parent for path in ROOT.rglob('*.py')}:
        assert len(list(folder.glob('*.py'))) <= MAX_FILES, folder
        assert ast.get_docstring(ast.parse((folder / '__init__.py').read_text('utf-8'))), folder
