"""Collects the ops' signatures and docstrings, and renders them as the page docs/ops.md."""

from __future__ import annotations

import inspect
import itertools
import re
import sys
import textwrap
from collections.abc import Sequence
from typing import Any

from tfpp_registry.language import Call
from tfpp_registry.registry import OP_PREFIX, bind

_INTRODUCTION = """\
# Ops

An op is one step of a config string, such as `pad(128)` in `"bert_tokenize('vocab.txt')|pad(128)"`.
Its arguments are Python literals. It takes a dict of features, and changes or adds some of them.

Most ops take three arguments that say which features they work on, and the entries below do not
repeat them. `inkey` names the feature that the op reads, and `outkey` names the feature that it
writes. `key` sets both at once, so that the op replaces the feature. If an op on tokens is given
none of them, it works on the feature that the latest tokenizer op wrote, or on `labels` if there
was no such op.

In an example, each `in:` line holds one example's features, and each `out:` line shows the features
that matter in one resulting row.

`tfpp ops NAME` prints an entry in the terminal. To add an op, see [writing_ops.md](writing_ops.md).
This page is written from the ops' docstrings by `tfpp ops --markdown > docs/ops.md`."""

# A family is a folder under tfpp/ops, except for these two.
_PIPELINES = "pipelines"
_USERS_OWN = "your own"
_FAMILY_SUMMARIES = {
    _PIPELINES: "Ops that run other config strings.",
    _USERS_OWN: "Ops that were registered outside tfpp.",
}
_PAGE_WIDTH = 100


class OpEntry:
    """What the reference says about one registered op."""

    def __init__(self, name: str) -> None:
        bound: Any = bind(Call(name, (), {}, name), OP_PREFIX)
        self.name = name
        self._factory = bound.func
        self.docstring = inspect.getdoc(self._factory) or "No description."

    @property
    def family(self) -> str:
        module = re.match(r"tfpp\.(?:ops\.(\w+))?", getattr(self._factory, "__module__", ""))
        return (module[1] or _PIPELINES) if module else _USERS_OWN

    @property
    def first_paragraph(self) -> str:
        return " ".join(self.docstring.split("\n\n")[0].split())

    @property
    def first_sentence(self) -> str:
        return re.split(r"(?<=\.) ", self.first_paragraph)[0]

    def format_signature(self, width: int) -> str:
        """Returns the call as a config string spells it, with line breaks between arguments."""
        parameters = inspect.signature(self._factory).parameters.values()
        untyped = [parameter.replace(annotation=parameter.empty) for parameter in parameters]
        lines = [self.name]
        for argument in re.split(r"(?<=, )(?=[\w*]+[=,)])", str(inspect.Signature(untyped))):
            if len(lines[-1] + argument) > width and lines != [self.name]:
                lines.append(" " * (len(self.name) + 1))
            lines[-1] += argument
        return "\n".join(line.rstrip() for line in lines)


def group_by_family(ops: Sequence[OpEntry]) -> dict[str, list[OpEntry]]:
    """Returns the ops of each family, with the families in alphabetical order and users' last."""
    families: dict[str, list[OpEntry]] = {}
    for op in sorted(ops, key=lambda op: (op.family == _USERS_OWN, op.family)):
        families.setdefault(op.family, []).append(op)
    return families


def render_page(ops: Sequence[OpEntry]) -> str:
    """Returns the reference as Markdown: a section for each family, and an entry for each op."""
    families = group_by_family(ops)
    # "Family:" keeps the anchor of a family apart from that of an op with the same name.
    links = [f"[{family}](#family-{family.replace(' ', '-')})" for family in families]
    blocks = [_INTRODUCTION, "The ops come in these families:\n" + ",\n".join(links) + "."]
    for family, members in families.items():
        table = ["| Op | What it does |", "| --- | --- |"]
        for op in members:
            summary = _render_prose(op.first_paragraph).replace("|", "\\|")
            table.append(f"| [`{op.name}`](#{op.name}) | {summary} |")
        blocks += [f"## Family: {family}", _describe_family(family), "\n".join(table)]
        for op in members:
            signature = _render_code(op.format_signature(_PAGE_WIDTH))
            blocks += [f"### {op.name}", signature, *_render_docstring(op.docstring)]
    return "\n\n".join(blocks) + "\n"


def _describe_family(family: str) -> str:
    if family in _FAMILY_SUMMARIES:
        return _FAMILY_SUMMARIES[family]
    docstring = inspect.getdoc(sys.modules[f"tfpp.ops.{family}"]) or ""
    return _render_prose(docstring.split("\n\n")[0])


def _render_docstring(docstring: str) -> list[str]:
    """Returns the Markdown blocks of a docstring: prose, indented examples, and `Args:`."""
    body, _, arguments = docstring.partition("\nArgs:\n")
    # The section ends at the first line that is not indented.
    arguments, *rest = re.split(r"\n(?=\S)", arguments, maxsplit=1)
    blocks = []
    paragraphs = body.strip().split("\n\n")
    for is_code, run in itertools.groupby(paragraphs, lambda text: text.startswith(("  ", ">>>"))):
        text = "\n\n".join(run)
        blocks.append(_render_code(textwrap.dedent(text)) if is_code else _render_prose(text))
    if arguments:
        blocks += ["Arguments:", _render_arguments(arguments)]
    return blocks + (_render_docstring(rest[0]) if rest else [])


def _render_arguments(section: str) -> str:
    """Turns entries such as "min, max: The bounds." into the items of a list."""
    items = []
    for entry in re.split(r"\n(?=\S)", textwrap.dedent(section).strip()):
        names, _, text = entry.partition(":")
        label = ", ".join(f"`{name.strip()}`" for name in names.split(","))
        items.append(f"- {label}: {_render_prose(' '.join(text.split()))}")
    return "\n".join(items)


def _render_code(code: str) -> str:
    return f"```text\n{code}\n```"


def _render_prose(text: str) -> str:
    """Links to other pages of the manual, and escapes tokens such as <s>, which look like HTML."""

    def replace(match: re.Match[str]) -> str:
        if match["page"]:
            return f"[{match['page']}]({match['page']}{match['anchor'] or ''})"
        return match["code"] or "\\<"

    page = r"(?P<quote>`?)docs/(?P<page>\w+\.md)(?P<anchor>#[\w-]+)?(?P=quote)"
    return re.sub(rf"{page}|(?P<code>`[^`]*`)|<", replace, text)
