"""The folders of tfpp.tokenizers import only from those before them."""

import re

import pytest

from tests.support import ROOT

FOLDERS = ["sources", "description", "patterns", "formats", "engines", "decoding"]


@pytest.mark.parametrize("folder", FOLDERS)
def test_imports_run_one_way(folder):
    paths = list((ROOT / "tfpp" / "tokenizers" / folder).rglob("*.py"))
    assert paths
    for path in paths:
        imported = re.findall(r"tfpp\.tokenizers(?:\.| import )(\w+)", path.read_text("utf-8"))
        assert set(imported) <= set(FOLDERS[: FOLDERS.index(folder) + 1]), path
