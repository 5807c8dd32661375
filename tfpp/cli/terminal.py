"""Printing to a terminal, where users' text must never act as markup or escape codes."""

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
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False)


def printable(text: str | bytes) -> str:
    """Spells out what a terminal would act on: an escape character becomes "\\x1b"."""
    if isinstance(text, bytes):
        text = text.decode(errors="backslashreplace")
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def signature(dtype: str, shape: Sequence[int | None]) -> str:
    """Returns, say, "int32[8, ?]"."""
    return f"{dtype}[{', '.join('?' if size is None else str(size) for size in shape)}]"


def note(message: str, label: str = "", style: str = "") -> None:
    """Prints to standard error, which keeps standard output for results."""
    lines = "\n".join(map(printable, message.split("\n")))
    console(stderr=True).print(Text.assemble((label, style), lines), soft_wrap=True)


def warn(message: str) -> None:
    note(message, "warning: ", "bold yellow")


def error(message: str) -> None:
    note(message, "error: ", "bold red")


def explain(failure: Exception) -> str:
    """Returns the message of an error, without the graph nodes that TensorFlow wraps it in."""
    if isinstance(failure, OSError) and failure.strerror:
        return f"{failure.filename}: {failure.strerror}." if failure.filename else failure.strerror
    if not hasattr(failure, "message"):
        return str(failure)
    from tfpp.data.failures import message_of

    return message_of(failure)
