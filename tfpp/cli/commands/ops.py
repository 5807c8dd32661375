"""Lists the ops by family, or describes the ops that you name.

Examples:
  tfpp ops
  tfpp ops pad mask_tokens
"""

from __future__ import annotations

import textwrap
from collections.abc import Sequence
from typing import Any

from absl import flags as absl_flags

from tfpp.cli import op_reference, terminal
from tfpp.cli.op_reference import OpEntry
from tfpp_registry.registry import OP_PREFIX, names_under

POSITIONAL = "op"


def define_flags(flags: absl_flags.FlagValues) -> None:
    absl_flags.DEFINE_multi_string(
        "op", None, "An op to describe in full. Can be repeated.", flag_values=flags
    )
    absl_flags.DEFINE_bool(
        "markdown", False, "Print the op reference as a Markdown page.", flag_values=flags
    )


def main(flags: absl_flags.FlagValues) -> None:
    ops = [OpEntry(name) for name in dict.fromkeys(flags.op or names_under(OP_PREFIX))]
    if flags.markdown:
        print(op_reference.render_page(ops), end="")
    elif flags.op:
        _print_descriptions(ops)
    else:
        _print_list(ops)


def _print_descriptions(ops: Sequence[OpEntry]) -> None:
    console = terminal.console()
    for op in ops:
        console.print(op.format_signature(console.width), style="bold", soft_wrap=True)
        console.print(textwrap.indent(op.docstring, "    ") + "\n", soft_wrap=True)


def _print_list(ops: Sequence[OpEntry]) -> None:
    console = terminal.console()
    # A terminal gets each line cut to its width. In a pipe the lines stay whole, for grep.
    fit: Any = (
        {"no_wrap": True, "overflow": "ellipsis"} if console.is_terminal else {"soft_wrap": True}
    )
    for family, members in op_reference.group_by_family(ops).items():
        console.print(family, style="bold")
        width = max(len(op.name) for op in members)
        for op in members:
            console.print(f"  {op.name:{width}}  {terminal.escape(op.first_sentence)}", **fit)
        console.print()
    console.print("`tfpp ops NAME` gives an op's arguments and its whole description.")
