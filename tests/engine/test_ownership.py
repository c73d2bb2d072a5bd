"""Each object of the engine changes its own fields, and no one else's."""

import ast
from pathlib import Path

import pytest

ENGINE = Path(__file__).parents[2] / "src" / "unbraid" / "engine"


def is_private(name):
    return name.startswith("_") and not name.startswith("__") and name != "_replace"


def trespasses(source):
    """Lines that assign to another object's field, or touch its private one."""
    attributes = (node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Attribute))
    foreign = (node for node in attributes if ast.unparse(node.value) != "self")
    return [node.lineno for node in foreign if isinstance(node.ctx, ast.Store) or is_private(node.attr)]


def test_trespasses_are_found():
    assert trespasses("self.a = call.b\ncall.b += 1\nself.scan._pos\nself._own") == [2, 3]


@pytest.mark.parametrize("path", sorted(ENGINE.rglob("*.py")), ids=lambda path: path.stem)
def test_no_module_trespasses(path):
    assert trespasses(path.read_text(encoding="utf-8")) == []
