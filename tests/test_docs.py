"""Runs the examples of the manual, compares what they print, and checks its links.

A `python` block is run, and must print what the `text` block right after it shows, or nothing. In a
`console` block, each `$ tfpp ...` is run, and must print the lines under it. `...` stands for any
text. A block is left out if the comment `<!-- not run: the reason -->` comes before it.
"""

import doctest
import pathlib
import re
import shlex
import shutil
from unittest import mock

import pytest

from tests.support import ROOT
from tfpp import Registry
from tfpp.cli.main import main

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
_BLOCK = re.compile(
    r"^(?P<skip><!-- not run: .+ -->\n+)?```(?P<kind>python|console)\n(?P<code>(?s:.*?))^```$"
    r"(?:\n\n```text\n(?P<output>(?s:.*?))^```$)?",
    re.MULTILINE,
)
_COMMAND = re.compile(r"^\$ tfpp ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)


def examples(page):
    return [block for block in _BLOCK.finditer(page.read_text("utf-8")) if not block["skip"]]


def page_name(page):
    return page.name


def check_output(shown, printed):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    assert doctest.OutputChecker().check_output(shown, printed, flags), f"It printed:\n{printed}"


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if examples(page)], ids=page_name)
def test_examples_print_what_the_page_shows(page, tmp_path, monkeypatch, capsys):
    for folder in ("configs", "examples"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "100")
    namespace = {"__name__": page.stem}
    with mock.patch.dict(Registry.global_registry()):
        for block in examples(page):
            if block["kind"] == "python":
                # The blank lines make a traceback show the page's own line numbers.
                above = "\n" * block.string.count("\n", 0, block.start("code"))
                exec(compile(above + block["code"], str(page), "exec"), namespace)
                check_output(block["output"] or "", capsys.readouterr().out)
                continue
            commands = _COMMAND.findall(block["code"])
            assert len(commands) == len(re.findall(r"^\$ ", block["code"], re.MULTILINE))
            for command, shown in commands:
                status = main(shlex.split(command.replace("\\\n", "")))
                printed = capsys.readouterr()
                assert bool(status) == ("error: " in shown), printed.err
                check_output(shown, printed.out + printed.err)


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
