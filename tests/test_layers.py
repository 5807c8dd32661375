"""Imports run one way."""

import ast

import pytest

from tests.support import ROOT

LAYERS = ["graph", "tokenizers", "op", "ops", "plan", "run", "data", "integrations", "cli"]


@pytest.mark.parametrize("layer", LAYERS)
def test_a_layer_imports_only_those_below_it(layer):
    above = {f"tfpp.{name}" for name in LAYERS[LAYERS.index(layer) + 1 :]}
    paths = list((ROOT / "tfpp" / layer).rglob("*.py"))
    assert paths
    for path in paths:
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, (ast.Import, ast.ImportFrom)):
                start = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
                names = {".".join((start + alias.name).split(".")[:2]) for alias in node.names}
                assert not names & above, path
