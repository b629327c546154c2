"""Each layer imports only from those above it."""

import ast
from pathlib import Path

import ce_design

LAYERS = [
    ['runtime'],
    ['search'],
    ['adapters'],
    ['domains', 'priors'],
    ['candidates'],
    ['results', 'fitting'],
    ['designer', 'campaign'],
    ['plotting', 'cli', '__main__', '__init__'],
]


def test_layers():
    depth = {name: index for index, names in enumerate(LAYERS) for name in names}
    root = Path(ce_design.__file__).parent
    for path in root.rglob('*.py'):
        own = path.relative_to(root).parts[0].removesuffix('.py')
        for node in ast.walk(ast.parse(path.read_text(encoding='utf-8'))):
            names = (
                [node.module]
                if isinstance(node, ast.ImportFrom)
                else [a.name for a in node.names]
                if isinstance(node, ast.Import)
                else []
            )
            for package, *rest in (name.split('.') for name in names):
                assert own != 'search' or package not in ('icet', 'ase', 'mchammer'), path
                assert package != 'ce_design' or not rest or depth[rest[0]] <= depth[own], path


def test_every_public_name_loads():
    assert all(getattr(ce_design, name).__doc__ for name in ce_design.__all__)
