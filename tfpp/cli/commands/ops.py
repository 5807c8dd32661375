"""Lists the ops by family, or describes those that are named.

Examples:
  tfpp ops
  tfpp ops pad mask_tokens
"""

from __future__ import annotations

import inspect
import re
import textwrap
from typing import Any, Callable

from absl import flags as absl_flags

from tfpp.cli import terminal
from tfpp_registry.language import Call
from tfpp_registry.registry import OP_PREFIX, bind, names_under

POSITIONAL = "op"

_INTRODUCTION = """\
# Ops

`tfpp ops --markdown > docs/ops.md` writes this page from the ops' docstrings.

Arguments are Python literals. `inkey` names the feature that an op reads, `outkey` the one that it
writes, and `key` both. Where they default to `None`, a token op takes the key that the latest
tokenizer op wrote, or else `labels`. To add an op, see [writing_ops.md](writing_ops.md).
"""
_NOT_BUILT_IN = "your own"

_Factories = dict[str, Callable[..., Any]]


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_multi_string("op", None, "Describe this op in full.", flag_values=flags)
    absl_flags.DEFINE_bool("markdown", False, "Print a reference page.", flag_values=flags)


def main(flags: absl_flags.FlagValues) -> None:
    factories = {name: _factory(name) for name in flags.op or names_under(OP_PREFIX)}
    if flags.markdown:
        print(_markdown(factories), end="")
    elif flags.op:
        _describe(factories)
    else:
        _list(factories)


def _describe(factories: _Factories) -> None:
    console = terminal.console()
    for name, factory in factories.items():
        console.print(_signature(name, factory, console.width), style="bold", soft_wrap=True)
        console.print(textwrap.indent(_description(factory), "    ") + "\n", soft_wrap=True)


def _list(factories: _Factories) -> None:
    console = terminal.console()
    # In a pipe the lines stay whole, for grep.
    fit: Any = (
        {"no_wrap": True, "overflow": "ellipsis"} if console.is_terminal else {"soft_wrap": True}
    )
    for family, members in _families(factories).items():
        console.print(family, style="bold")
        column = max(map(len, members))
        for name, factory in members.items():
            sentence = re.split(r"(?<=\.) ", _summary(factory))[0]
            console.print(f"  {name:{column}}  {terminal.printable(sentence)}", **fit)
        console.print()
    console.print("`tfpp ops NAME` gives an op's arguments and its whole description.")


def _families(factories: _Factories) -> dict[str, _Factories]:
    """A family is a folder under tfpp/ops. Ops that run config strings have to live above it."""
    families: dict[str, _Factories] = {}
    for name, factory in factories.items():
        place = re.match(r"tfpp\.(?:ops\.(\w+))?", getattr(factory, "__module__", ""))
        family = (place[1] or "pipelines") if place else _NOT_BUILT_IN
        families.setdefault(family, {})[name] = factory
    return dict(sorted(families.items(), key=lambda item: (item[0] == _NOT_BUILT_IN, item[0])))


def _factory(name: str) -> Callable[..., Any]:
    bound: Any = bind(Call(name, (), {}, name), OP_PREFIX)
    return bound.func


def _description(factory: Callable[..., Any]) -> str:
    return inspect.getdoc(factory) or "No description."


def _summary(factory: Callable[..., Any]) -> str:
    return " ".join(_description(factory).split("\n\n")[0].split())


def _signature(name: str, factory: Callable[..., Any], width: int) -> str:
    """The call as a config string spells it, broken only between arguments."""
    parameters = inspect.signature(factory).parameters.values()
    bare = inspect.Signature([p.replace(annotation=inspect.Parameter.empty) for p in parameters])
    lines = [name]
    for piece in re.split(r"(?<=, )(?=[\w*]+[=,)])", str(bare)):
        if len(lines[-1] + piece) > width and lines != [name]:
            lines.append(" " * (len(name) + 1))
        lines[-1] += piece
    return "\n".join(line.rstrip() for line in lines)


def _markdown(factories: _Factories) -> str:
    lines = [_INTRODUCTION, "| Family | Op | What it does |", "| --- | --- | --- |"]
    for family, members in _families(factories).items():
        for name, factory in members.items():
            summary = _escaped(_summary(factory)).replace("|", "\\|")
            lines.append(f"| {family} | [`{name}`](#{name}) | {summary} |")
    for name, factory in factories.items():
        lines += ["", f"## {name}", "", "```text", _signature(name, factory, 100), "```", ""]
        lines.append(_escaped(_description(factory)))
    return "\n".join(lines) + "\n"


def _escaped(text: str) -> str:
    """Outside code, Markdown would hide a token such as <s> as an HTML tag."""
    return re.sub(r"(`[^`]*`|^ {4}.*)|<", lambda match: match[1] or "\\<", text, flags=re.MULTILINE)
