"""Rules of the source's style that ruff has no check for."""

import ast
from pathlib import Path

import bayesjm


def test_no_line_packs_several_assignments():
    packed = [
        f"{path.name}:{node.lineno}"
        for path in Path(bayesjm.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Tuple) and isinstance(node.value, ast.Tuple)
    ]
    assert not packed
