"""Prints to the terminal, where users' text must never act as markup or as escape codes."""

from __future__ import annotations

import re
from collections.abc import Sequence

from rich.console import Console
from rich.text import Text

# Control characters, and those that reorder or break a line, or cannot be encoded.
_UNSAFE = re.compile(
    "[\x00-\x1f\x7f-\x9f\u061c\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"
)


def console(*, stderr: bool = False) -> Console:
    """Returns a console that prints text as it is, with no markup."""
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def escape(text: str) -> str:
    """Spells out the characters that a terminal would act on. For example, ESC becomes \\x1b."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def format_count(number: int, noun: str) -> str:
    """Returns text such as "1 shard" or "2,000 shards"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_signature(dtype: str, shape: Sequence[int | None]) -> str:
    """Returns text such as "int32[8, ?]"."""
    return f"{dtype}[{', '.join('?' if size is None else str(size) for size in shape)}]"


def note(message: str, label: str = "", style: str = "") -> None:
    """Prints to standard error, which keeps standard output for results."""
    lines = "\n".join(map(escape, message.split("\n")))
    console(stderr=True).print(Text.assemble((label, style), lines), soft_wrap=True)


def warn(message: str) -> None:
    note(message, "warning: ", "bold yellow")


def error(message: str) -> None:
    note(message, "error: ", "bold red")


def describe_failure(failure: Exception) -> str:
    """Returns what to tell the user about an error, without error numbers or graph nodes."""
    if isinstance(failure, OSError) and failure.strerror:
        return f"{failure.filename}: {failure.strerror}." if failure.filename else failure.strerror
    from tfpp.data.failures import describe_error  # It imports TensorFlow, which --help must not.

    return describe_error(failure)
