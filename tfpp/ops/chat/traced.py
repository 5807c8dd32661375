"""Strings that remember which of their characters came from a chat, and not from the template."""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Callable, NamedTuple

from markupsafe import Markup

NO_MESSAGE = -1
CONTENT = "content"
GENERATION = "{% generation %}"  # in place of a field: the span is the output of such a block


class Span(NamedTuple):
    """Characters from a field of a message. Empty text keeps its place as an empty span."""

    start: int
    end: int
    message: int
    field: str


Observer = Callable[[str, Any, Sequence[Any]], None]
# Is told the name, the text and the arguments of whatever a template does with a chat's text.
observer: contextvars.ContextVar[Observer | None] = contextvars.ContextVar("observer", default=None)


@contextlib.contextmanager
def observed_by(observe: Observer | None) -> Iterator[None]:
    token = observer.set(observe)
    try:
        yield
    finally:
        observer.reset(token)


def report(operation: str, text: Any, arguments: Sequence[Any] = ()) -> None:
    if observe := observer.get():
        observe(operation, text, arguments)


def _reporting(name: str, base: type = str) -> Any:
    def method(value: Any, *arguments: Any) -> Any:
        report(name, value, arguments)
        return getattr(base, name)(value, *arguments)

    return method


class Traced(str):
    """Behaves as its text does. The sandbox keeps templates from the underscored attribute."""

    _spans: tuple[Span, ...]

    __contains__ = _reporting("__contains__")
    __eq__, __ne__, __hash__ = _reporting("__eq__"), _reporting("__ne__"), _reporting("__hash__")
    __lt__, __le__ = _reporting("__lt__"), _reporting("__le__")
    __gt__, __ge__ = _reporting("__gt__"), _reporting("__ge__")

    def __str__(self) -> str:
        return self

    def __getitem__(self, index: Any) -> str:
        result = str.__getitem__(self, index)
        report("slicing", self)
        places = range(len(self))[index]
        if isinstance(places, int):
            return part(self, places, places + 1)
        if places.step == 1:
            return part(self, places.start, places.start + len(places))
        return like(result, self._spans[0])

    def __iter__(self) -> Iterator[str]:
        return (self[index] for index in range(len(self)))


class WatchedMessage(dict):
    """Reports the fields that a template asks for."""

    __contains__, __getitem__ = _reporting("__contains__", dict), _reporting("__getitem__", dict)
    __iter__, get = _reporting("__iter__", dict), _reporting("get", dict)
    items, keys = _reporting("items", dict), _reporting("keys", dict)
    values = _reporting("values", dict)


def _refuse_printing(value: Any) -> str:
    raise TypeError("it prints a list or an object as Python would, and not as text")


class _UnprintableList(list):
    __repr__ = _refuse_printing


class _UnprintableDict(dict):
    __repr__ = _refuse_printing


class PartList(_UnprintableList):
    """Content in parts, which is no more to be written as JSON than to be printed."""


def unprintable(value: Any) -> Any:
    """Makes a template fail that expects a string, and would print a list's or a dict's repr."""
    if isinstance(value, (list, dict)):
        return _UnprintableList(value) if isinstance(value, list) else _UnprintableDict(value)
    return value


class _TracedMarkup(Markup):
    """The result of `|safe`, which must stay markup: it escapes the text that is added to it."""

    _spans: tuple[Span, ...]


def traced(text: str, spans: Iterable[Span]) -> str:
    kept = tuple(spans)
    if not kept:
        return plain(text) if isinstance(text, Traced) else text
    result = _TracedMarkup(text) if isinstance(text, Markup) else Traced(plain(text))
    result._spans = kept
    return result


def plain(text: str) -> str:
    return str.__str__(text)


def like(text: str, span: Span) -> str:
    """Returns `text`, all of it with the origin of `span`."""
    return traced(text, [Span(0, len(text), span.message, span.field)])


def spans_of(value: Any) -> tuple[Span, ...]:
    return getattr(value, "_spans", ()) if isinstance(value, str) else ()


def strings_in(value: Any) -> Iterator[str]:
    """Yields every string in nested lists and dicts, keys included."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        for item in dict.items(value) if isinstance(value, dict) else value:
            yield from strings_in(item)


def trace_all(value: Any, message: int, field: str) -> Any:
    """Returns a copy of a JSON value in which every string has the given origin."""
    if isinstance(value, str):
        return traced(value, [Span(0, len(value), message, field)])
    if isinstance(value, list):
        return [trace_all(item, message, field) for item in value]
    if isinstance(value, dict):
        return {
            trace_all(k, message, field): trace_all(v, message, field) for k, v in value.items()
        }
    return value


def join(parts: Iterable[str]) -> str:
    texts, spans, at = list(parts), [], 0
    for text in texts:
        spans += [Span(s.start + at, s.end + at, s.message, s.field) for s in spans_of(text)]
        at += len(text)
    return traced("".join(texts), spans)


def join_with(separator: str, parts: Iterable[str]) -> str:
    return join([text for item in parts for text in (separator, item)][1:])


def part(text: str, start: int, end: int) -> str:
    spans = [
        Span(max(span.start, start) - start, min(span.end, end) - start, span.message, span.field)
        for span in spans_of(text)
        if max(span.start, start) < min(span.end, end)
        or start <= span.start == span.end <= end
        or span.start <= start == end <= span.end
    ]
    return traced(str.__getitem__(text, slice(start, end)), spans)


def follow(name: str, text: str, arguments: Sequence[Any], result: Any) -> Any:
    """Adds spans to the `result` of a method of `text`. Returns None for a method it cannot."""
    bare = plain(text)
    if name in ("strip", "lstrip", "rstrip"):
        start = 0 if name == "rstrip" else len(bare) - len(bare.lstrip(*arguments))
        return part(text, start, start + len(result))
    if name in ("split", "rsplit", "splitlines", "partition", "rpartition"):
        gap = len(arguments[0] or "") if arguments and name.endswith("split") else 0
        parts, at = [], 0
        for item in result:
            at = bare.find(item, at)
            parts.append(part(text, at, at + len(item)))
            at += len(item) + gap
        return type(result)(parts)
    if name == "replace" and len(arguments) > 1 and arguments[0]:
        old, new, *count = arguments
        return join_with(new, follow("split", text, [old], bare.split(old, *count)))
    if name == "join":
        return join_with(text, arguments[0])
    return None
