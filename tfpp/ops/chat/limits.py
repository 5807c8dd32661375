"""Bounds on the time and the memory that a chat template may take: it is code from elsewhere."""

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
_TICKS_PER_LOOK = 32
# These make as much as a number among their arguments says, perhaps for each character.
_PADDING = set("center ljust rjust zfill expandtabs indent tojson batch slice to_bytes".split())
_WIDE_FORMAT = re.compile(r"%[^%a-zA-Z]*(\*|\d{5})|\{[^{}]*(\{|\d{5})")


class LimitError(TemplateError):
    """A template took too long, or made too much."""


class TimeLimitError(LimitError):
    """A template took too long."""


class Clock:
    """Counts this thread's processor time, so that a busy machine changes nothing."""

    def __init__(self, seconds: float) -> None:
        self._seconds, self._ticks = seconds, 0
        self._end = time.thread_time() + seconds

    def tick(self) -> None:
        self._ticks += 1
        if self._ticks % _TICKS_PER_LOOK == 0:
            self.check()

    def check(self) -> None:
        if time.thread_time() > self._end:
            raise TimeLimitError(f"it ran past its limit of {self._seconds:g} seconds")


def check_size(size: int, most: int | None = None) -> None:
    if size > (most or MAX_SIZE):
        raise LimitError("it went past its limit of size")


def size_of(value: Any) -> int:
    """Counts characters, as often as nested lists repeat them, and refuses too many."""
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


def bounded(value: Any) -> Any:
    """Returns a value unless it is too large: a step that only doubles it could be repeated."""
    if isinstance(value, (str, bytes)):
        check_size(len(value))
    elif isinstance(value, (list, tuple, dict)):
        size_of(value)
    return value


def check_operator(operator: str, left: Any, right: Any) -> None:
    if isinstance(left, int) and isinstance(right, int):
        bits = left.bit_length() * right if operator == "**" else left.bit_length()
        check_size(max(bits, right.bit_length()), _MAX_BITS)
    elif operator == "*" and (isinstance(left, int) or isinstance(right, int)):
        times, items = (left, right) if isinstance(left, int) else (right, left)
        check_size(times * size_of(items), _MAX_ITEMS)
    elif operator == "%":
        check_call("format", left, [right])
    else:
        size_of([left, right])


def check_call(name: str, subject: Any, arguments: Sequence[Any]) -> None:
    """Refuses a filter or a method that would make too much at a stroke."""
    texts = [argument for argument in arguments if isinstance(argument, (str, bytes))]
    if name in _PADDING or name == "round":
        for width in [*arguments, *map(len, texts)]:
            if isinstance(width, int):
                check_size(abs(width), _MAX_BITS)
                check_size(width * size_of(subject), 4 * MAX_SIZE)
    elif name == "replace" and len(texts) > 1:
        check_size(str(subject).count(str(texts[0])) * len(texts[1]))
    elif name in ("translate", "wordwrap", "urlize"):
        check_size(size_of(subject) * size_of(arguments))
    elif name == "join":
        check_size(len(subject) * len(arguments[0]) + size_of(arguments[0]))
    elif name.startswith("format") and isinstance(subject, str):
        fields = subject.count("%") + subject.count("{")
        is_wide = _WIDE_FORMAT.search(subject.replace("{{", ""))
        check_size(MAX_SIZE + 1 if is_wide else fields * size_of(arguments))
