"""Runs the Python examples of the manual, and checks its links."""

import pathlib
import re
import shutil

import pytest

from tests.support import ROOT
from tfpp import Registry

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(r"^(<!-- not run: .+ -->\n+)?```python\n((?s:.*?))^```$", re.MULTILINE)


def examples(page):
    text = page.read_text("utf-8")
    for block in _BLOCK.finditer(text):
        if not block[1]:
            # The blank lines make a traceback show the page's own line numbers.
            yield "\n" * text.count("\n", 0, block.start(2)) + block[2]


def page_name(page):
    return page.name


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if any(examples(page))], ids=page_name)
def test_examples_run(page, tmp_path, monkeypatch):
    for folder in ("configs", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    registered = Registry.global_registry()
    before = dict(registered)
    namespace = {"__name__": page.stem}
    try:
        for code in examples(page):
            exec(compile(code, str(page), "exec"), namespace)
    finally:
        registered.clear()
        registered.update(before)


def anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text("utf-8"), re.MULTILINE)
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`[^`\n]*`", "", page.read_text("utf-8"))
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose):
        target = pathlib.Path(page.parent, path) if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"
