"""Limits the time and the memory that a chat template may take.

A template is a program that comes with a downloaded model. Jinja's sandbox keeps it away from
Python's internals, but not from an endless loop or a string of a terabyte.
"""

from __future__ import annotations

import re
import time
from collections.abc import Sequence
from typing import Any

from jinja2 import TemplateError

MAX_SECONDS = 5.0  # of processor time, for one chat
MAX_SIZE = 64 * 2**20  # characters
_MAX_ITEMS = 2**20
_MAX_BITS = 2**12
_TICKS_PER_CHECK = 32
# The size of these filters' and methods' results grows with a number among their arguments.
_SIZED_BY_ARGUMENT = set(
    "center ljust rjust zfill expandtabs indent tojson batch slice to_bytes".split()
)
# A format field whose width has five digits, or comes from an argument.
_WIDE_FORMAT = re.compile(r"%[^%a-zA-Z]*(\*|\d{5})|\{[^{}]*(\{|\d{5})")


class LimitError(TemplateError):
    """A template took too long, or made too large a value."""


class TimeLimitError(LimitError):
    """A template took too long."""


class TimeLimit:
    """Counts this thread's processor time, so that a busy machine changes nothing."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._ticks = seconds, 0
        self._end = time.thread_time() + seconds

    def tick(self) -> None:
        """Counts one operation. Only some ticks read the clock, which is slow."""
        self._ticks += 1
        if self._ticks % _TICKS_PER_CHECK == 0:
            self.check()

    def check(self) -> None:
        if time.thread_time() > self._end:
            raise TimeLimitError(f"it ran past its limit of {self._seconds:g} seconds")


def check_size(size: int, most: int | None = None) -> None:
    if size > (most or MAX_SIZE):
        raise LimitError("it went past its limit of size")


def _measure(value: Any) -> int:
    """Counts the characters in nested lists and dicts, repeats included, and refuses too many."""
    size, count, pending = 0, 0, [value]
    while pending:
        item = pending.pop()
        if isinstance(item, (list, tuple, dict)):
            count += len(item)
            check_size(count, _MAX_ITEMS)
            pending += dict.items(item) if isinstance(item, dict) else item
        size += len(item) if isinstance(item, (str, bytes)) else 1
    check_size(size)
    return size


def check_value(value: Any) -> Any:
    """Returns a value unless it is too large. Even a doubling matters, as it can be repeated."""
    if isinstance(value, (str, bytes)):
        check_size(len(value))
    elif isinstance(value, (list, tuple, dict)):
        _measure(value)
    return value


def check_operator(operator: str, left: Any, right: Any) -> None:
    """Refuses an operation before it is done, if its result would be too large."""
    if isinstance(left, int) and isinstance(right, int):
        bits = left.bit_length() * right if operator == "**" else left.bit_length()
        check_size(max(bits, right.bit_length()), _MAX_BITS)
    elif operator == "*" and (isinstance(left, int) or isinstance(right, int)):
        times, items = (left, right) if isinstance(left, int) else (right, left)
        check_size(times * _measure(items), _MAX_ITEMS)
    elif operator == "%":
        check_call("format", left, [right])
    else:
        _measure([left, right])


def check_call(name: str, subject: Any, arguments: Sequence[Any]) -> None:
    """Refuses a filter or a method before it is called, if its result would be too large."""
    texts = [argument for argument in arguments if isinstance(argument, (str, bytes))]
    if name in _SIZED_BY_ARGUMENT or name == "round":
        for width in [*arguments, *map(len, texts)]:
            if isinstance(width, int):
                check_size(abs(width), _MAX_BITS)
                check_size(width * _measure(subject), 4 * MAX_SIZE)
    elif name == "replace" and len(texts) > 1:
        check_size(str(subject).count(str(texts[0])) * len(texts[1]))
    elif name in ("translate", "wordwrap", "urlize"):
        check_size(_measure(subject) * _measure(arguments))
    elif name == "join":
        check_size(len(subject) * len(arguments[0]) + _measure(arguments[0]))
    elif name.startswith("format") and isinstance(subject, str):
        fields = subject.count("%") + subject.count("{")
        is_wide = _WIDE_FORMAT.search(subject.replace("{{", ""))
        check_size(MAX_SIZE + 1 if is_wide else fields * _measure(arguments))
