"""Strings that remember which of their characters came from a chat, and not from the template.

The origins tell which text is an answer, whether a message was left out, and whether a special
token was written by the template or by a user.

While a template is compiled, these strings also carry an *observer*, which they tell of everything
that is done with them.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Callable, NamedTuple, Optional

from markupsafe import Markup

NO_MESSAGE = -1
CONTENT = "content"
GENERATION = "{% generation %}"  # In place of a field, it says that such a block wrote the span.

# It is called with the name of an operation, the value that is operated on, and the arguments.
Observer = Optional[Callable[[str, Any, Sequence[Any]], None]]


class TextSpan(NamedTuple):
    """A range of characters, and the number and the field of the message that they came from.

    An empty text keeps its place as an empty span.
    """

    start: int
    end: int
    message: int
    field: str

    @property
    def origin(self) -> tuple[int, str]:
        return self.message, self.field


def _observed(method: Any) -> Any:
    """Returns a built-in method that first reports its call to the object's observer.

    Python calls operators such as `==` and `in` itself, so the sandbox never sees them.
    """

    def report_and_call(self: Any, *arguments: Any) -> Any:
        if self._observer:
            self._observer(method.__name__, self, arguments)
        return method(self, *arguments)

    return report_and_call


class TracedText(str):
    """A string with origins. The sandbox hides attributes with an underscore from templates."""

    _spans: tuple[TextSpan, ...]
    _observer: Observer

    __contains__ = _observed(str.__contains__)
    __hash__ = _observed(str.__hash__)
    __eq__, __ne__ = _observed(str.__eq__), _observed(str.__ne__)
    __lt__, __le__ = _observed(str.__lt__), _observed(str.__le__)
    __gt__, __ge__ = _observed(str.__gt__), _observed(str.__ge__)

    def __str__(self) -> str:
        return self

    def __getitem__(self, index: Any) -> str:
        result = str.__getitem__(self, index)
        if self._observer:
            self._observer("slicing", self, ())
        places = range(len(self))[index]
        if isinstance(places, int):
            return _substring(self, places, places + 1)
        if places.step == 1:
            return _substring(self, places.start, places.start + len(places))
        return trace_all(result, *self._spans[0].origin, self._observer)

    def __iter__(self) -> Iterator[str]:
        return (self[index] for index in range(len(self)))


class _TracedMarkup(Markup):
    """The result of `|safe`, which must stay markup: it escapes the text that is added to it."""

    _spans: tuple[TextSpan, ...]
    _observer: Observer


class ObservedMessage(dict):
    """A message that tells an observer which of its fields a template asks for."""

    def __init__(self, fields: dict[str, Any], observer: Observer) -> None:
        super().__init__(fields)
        self._observer = observer

    __contains__, __getitem__ = _observed(dict.__contains__), _observed(dict.__getitem__)
    __iter__, get = _observed(dict.__iter__), _observed(dict.get)
    items, keys, values = _observed(dict.items), _observed(dict.keys), _observed(dict.values)


def _refuse_printing(value: Any) -> str:
    raise TypeError("it prints a list or an object as Python would, and not as text")


class _UnprintableList(list):
    __repr__ = _refuse_printing


class _UnprintableDict(dict):
    __repr__ = _refuse_printing


class UnprintableParts(_UnprintableList):
    """Content in parts. A template must neither print it nor write it as JSON."""


def forbid_printing(value: Any) -> Any:
    """Makes a template fail if it takes this list or dict for a string and prints its repr."""
    if isinstance(value, (list, dict)):
        return _UnprintableList(value) if isinstance(value, list) else _UnprintableDict(value)
    return value


def trace(text: str, spans: Iterable[TextSpan], observer: Observer) -> str:
    """Returns `text` with these origins in place of any that it had."""
    kept = tuple(spans)
    if not kept:
        return untrace(text) if isinstance(text, TracedText) else text
    result = _TracedMarkup(text) if isinstance(text, Markup) else TracedText(untrace(text))
    result._spans, result._observer = kept, observer
    return result


def trace_all(value: Any, message: int, field: str, observer: Observer) -> Any:
    """Returns a copy of a JSON value in which every string, keys included, has the given origin."""
    if isinstance(value, str):
        return trace(value, [TextSpan(0, len(value), message, field)], observer)
    origin = message, field, observer
    if isinstance(value, list):
        return [trace_all(item, *origin) for item in value]
    if isinstance(value, dict):
        return {trace_all(key, *origin): trace_all(item, *origin) for key, item in value.items()}
    return value


def untrace(text: str) -> str:
    return str.__str__(text)


def get_spans(value: Any) -> tuple[TextSpan, ...]:
    """Returns the origins of a traced string. Any other value has none."""
    return getattr(value, "_spans", ()) if isinstance(value, str) else ()


def get_observer(text: str) -> Observer:
    return getattr(text, "_observer", None)


def find_strings(value: Any) -> Iterator[str]:
    """Yields every string in nested lists and dicts, keys included."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, (list, tuple, dict)):
        # dict.items does not report to an ObservedMessage's observer.
        for item in dict.items(value) if isinstance(value, dict) else value:
            yield from find_strings(item)


def find_gaps(ranges: Iterable[tuple[int, int]], size: int) -> Iterator[tuple[int, int]]:
    """Yields the stretches before, between and after some ordered ranges of a text of `size`."""
    previous_end = 0
    for start, end in ranges:
        yield previous_end, start
        previous_end = end
    yield previous_end, size


def join(parts: Iterable[str]) -> str:
    """Concatenates strings, and keeps their origins."""
    texts, spans, offset, observer = list(parts), [], 0, None
    for text in texts:
        for start, end, message, field in get_spans(text):
            spans.append(TextSpan(start + offset, end + offset, message, field))
            observer = get_observer(text)
        offset += len(text)
    return trace("".join(texts), spans, observer)


def trace_method_result(name: str, text: str, arguments: Sequence[Any], result: Any) -> Any:
    """Returns the `result` of a method of `text` with exact origins, or None if that is unknown."""
    plain = untrace(text)
    if name in ("strip", "lstrip", "rstrip"):
        start = 0 if name == "rstrip" else len(plain) - len(plain.lstrip(*arguments))
        return _substring(text, start, start + len(result))
    if name in ("split", "rsplit", "splitlines", "partition", "rpartition"):
        separator_size = len(arguments[0] or "") if arguments and name.endswith("split") else 0
        parts, start = [], 0
        for item in result:
            start = plain.find(item, start)
            parts.append(_substring(text, start, start + len(item)))
            start += len(item) + separator_size
        return type(result)(parts)
    if name == "replace" and len(arguments) > 1 and arguments[0]:
        old, new, *count = arguments
        return _join_with(new, trace_method_result("split", text, [old], plain.split(old, *count)))
    if name == "join":
        return _join_with(text, arguments[0])
    return None


def _join_with(separator: str, parts: Iterable[str]) -> str:
    return join([text for part in parts for text in (separator, part)][1:])


def _substring(text: str, start: int, end: int) -> str:
    spans = []
    for span in get_spans(text):
        first, last = max(span.start, start), min(span.end, end)
        # Two ranges that only touch have nothing in common, unless one of them is empty.
        if first < last or (first == last and (span.start == span.end or start == end)):
            spans.append(TextSpan(first - start, last - start, span.message, span.field))
    return trace(str.__getitem__(text, slice(start, end)), spans, get_observer(text))
