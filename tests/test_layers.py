"""Imports run one way."""

import ast
import re

import pytest

import tfpp.data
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


def test_each_folder_of_data_imports_only_those_listed_before_it():
    folders = re.findall(r"(?m)^    (\w+)/ ", tfpp.data.__doc__)
    packages = (ROOT / "tfpp" / "data").glob("*/__init__.py")
    assert sorted(folders) == sorted(path.parent.name for path in packages)
    upward = []
    for index, folder in enumerate(folders):
        forbidden = {*folders[index + 1 :], "entry_points", "count_and_locate", "read"}
        for path in sorted((ROOT / "tfpp" / "data" / folder).rglob("*.py")):
            imported = re.findall(r"from tfpp\.data(?:\.| import )(\w+)", path.read_text("utf-8"))
            upward += [(folder, path.name, name) for name in imported if name in forbidden]
    assert upward == []
