"""One run of a template: its state, and the operations on strings that the sandbox routes here.

Each operation is checked against the limits, reported to any observer, and has the origins of its
inputs carried over to its result.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Mapping, Sequence
from typing import Any, Callable

import jinja2

from tfpp.ops.chat.jinja import limits, tracing
from tfpp.ops.chat.jinja.tracing import (
    GENERATION,
    NO_MESSAGE,
    Observer,
    TextSpan,
    TracedText,
    get_spans,
)

_TEXT_TYPES = (str, TracedText)  # Markup is left out, since its methods escape their arguments.
_TAKES_LENGTH = "taking its length"


class TemplateRun:
    """The state of one run of a template.

    Attributes:
        time_limit: The clock that each operation ticks.
        turn: The number of the message that the outermost loop over messages is at, or NO_MESSAGE.
        merged: For each result of `trace_roughly`, its one origin and those of all its inputs.
    """

    def __init__(
        self, messages: Sequence[Any], protected: re.Pattern[str] | None, observer: Observer
    ) -> None:
        self.time_limit = limits.TimeLimit(limits.MAX_SECONDS)
        self.turn = NO_MESSAGE
        self.merged: list[tuple[tuple[int, str], set[tuple[int, str]]]] = []
        self._message_numbers = {id(message): number for number, message in enumerate(messages)}
        self._loop: int | None = None
        self._protected, self._observer = protected, observer

    def enter_loop(self, loop: int, item: Any) -> None:
        """Starts one pass of the loop that has the id `loop`."""
        self.time_limit.tick()
        if self._loop in (None, loop) and id(item) in self._message_numbers:
            self._loop, self.turn = loop, self._message_numbers[id(item)]

    def leave_loop(self, loop: int) -> None:
        if self._loop == loop:
            self._loop, self.turn = None, NO_MESSAGE

    def note_search_term(self, value: Any) -> Any:
        """Returns the left side of `in`, which no method of that value would hear of."""
        if get_spans(value):
            self._report("looking for it in another value", value)
        return value

    def to_text(self, value: Any) -> str:
        """Returns what printing a value gives."""
        if type(value) in _TEXT_TYPES:
            return value
        text = limits.check_value(tracing.untrace(str(value)))
        if get_spans(value):
            return tracing.trace(text, get_spans(value), self._observer)
        return self.trace_roughly("printing", text, value)

    def call_filter(
        self, name: str, function: Any, arguments: Sequence[Any], keywords: Mapping[str, Any]
    ) -> Any:
        """Calls a filter or a test that may look into the strings that it is given."""
        subject, *others = arguments
        if name in ("length", "count"):
            is_observed = self._observer and get_spans(subject)
            return _ObservedLength(len(subject), self._observer) if is_observed else len(subject)
        if name in ("trim", "replace") and isinstance(subject, str):
            if name == "replace":
                others[:2] = map(self.to_text, others[:2])
            method = "strip" if name == "trim" else name
            call = functools.partial(function, subject)
            return self.call_method(method, subject, others, keywords, call)
        if name == "join":
            subject = list(subject) if keywords else [self.to_text(item) for item in subject]
            if not keywords and len(others) < 2:
                separator = self.to_text(others[0] if others else "")
                return self.call_method(name, separator, [subject], {}, separator.join)
        else:
            limits.check_call(name, subject, [*others, *keywords.values()])
        result = limits.check_value(function(subject, *others, **keywords))
        return self.trace_roughly(name, result, [subject, others, keywords])

    def call_method(
        self,
        name: str,
        text: Any,
        arguments: Sequence[Any],
        keywords: Mapping[str, Any],
        call: Callable[..., Any],
    ) -> Any:
        """Returns `call(*arguments)`, where `call` is a method of `text` or a filter like one."""
        if name == "join" and arguments:
            arguments = [list(arguments[0]), *arguments[1:]]
        all_arguments = [*arguments, *keywords.values()]
        limits.check_call(name, text, all_arguments)
        result = limits.check_value(call(*arguments, **keywords))
        inputs = [text, all_arguments]
        if not any(map(get_spans, tracing.find_strings(inputs))):
            return result
        if type(text) in _TEXT_TYPES and not keywords:
            exact = tracing.trace_method_result(name, text, arguments, result)
            if exact is not None or not isinstance(result, (str, list, tuple)):
                self._report(name, text, arguments)
                return result if exact is None else exact
        if isinstance(result, (list, tuple)):
            return type(result)(self.trace_roughly(name, item, inputs) for item in result)
        return self.trace_roughly(name, result, inputs)

    def call_operator(
        self, operator: str, left: Any, right: Any, compute: Callable[[Any, Any], Any]
    ) -> Any:
        self.time_limit.tick()
        if operator == "+" and type(left) in _TEXT_TYPES and type(right) in _TEXT_TYPES:
            limits.check_size(len(left) + len(right))
            is_plain = type(left) is type(right) is str
            return left + right if is_plain else tracing.join([left, right])
        if isinstance(left, _ObservedLength) or isinstance(right, _ObservedLength):
            self._report(_TAKES_LENGTH, left)
        limits.check_operator(operator, left, right)
        result = limits.check_value(compute(left, right))
        if isinstance(result, str):
            return self.trace_roughly(operator, result, [left, right])
        return result

    def trace_roughly(self, operation: str, result: Any, inputs: Any) -> Any:
        """Traces the result of an operation that cannot be followed character by character.

        If any input came from the chat, the whole result counts as coming from the first such
        input. The template's own special tokens are the exception, since they must stay tokens.
        """
        texts = list(tracing.find_strings(inputs))
        traced = [text for text in texts if get_spans(text)]
        if not traced:
            return result
        self._report(operation, traced[0])
        if not isinstance(result, str) or get_spans(result):
            return result
        origin = get_spans(traced[0])[0].origin
        self.merged.append((origin, {span.origin for text in traced for span in get_spans(text)}))
        ranges = self._find_chat_ranges(operation, result, texts)
        spans = [TextSpan(start, end, *origin) for start, end in ranges]
        return tracing.trace(result, spans, self._observer)

    def _find_chat_ranges(
        self, operation: str, result: str, inputs: Sequence[str]
    ) -> list[tuple[int, int]]:
        """Returns the ranges of `result` that are not special tokens of the template's own."""
        protected, whole = self._protected, [(0, len(result))]
        if protected is None or not protected.search(result):
            return whole
        tokens_in_chat = sum(
            len(protected.findall(text, span.start, span.end))
            for text in inputs
            for span in get_spans(text)
            if span.field != GENERATION
        )
        if tokens_in_chat == sum(len(protected.findall(text)) for text in inputs):
            return whole
        if tokens_in_chat:
            raise jinja2.TemplateError(
                f"{operation} mixes its special tokens with those in a message. Remove them from "
                "the message, or pass parse_special=True"
            )
        tokens = [token.span() for token in protected.finditer(result)]
        return [
            (start, end) for start, end in tracing.find_gaps(tokens, len(result)) if start < end
        ]

    def _report(self, operation: str, text: Any, arguments: Sequence[Any] = ()) -> None:
        if self._observer:
            self._observer(operation, text, arguments)


def _observed(method: Any, *, is_comparison: bool = False) -> Any:
    """Returns a method of int that first reports that a length is being used."""

    def report_and_call(self: Any, *others: Any) -> Any:
        if not (is_comparison and others == (0,)):
            self._observer(_TAKES_LENGTH, self, ())
        return method(self, *others)

    return report_and_call


class _ObservedLength(int):
    """The length of a message's text, which reports any use but a comparison with 0.

    Many templates ask whether a text is empty, and the compiler can handle that. These are the
    operators that the sandbox does not intercept.
    """

    _observer: Observer

    def __new__(cls, length: int, observer: Observer) -> _ObservedLength:
        result = super().__new__(cls, length)
        result._observer = observer
        return result

    __eq__ = _observed(int.__eq__, is_comparison=True)
    __ne__ = _observed(int.__ne__, is_comparison=True)
    __lt__ = _observed(int.__lt__, is_comparison=True)
    __le__ = _observed(int.__le__, is_comparison=True)
    __gt__ = _observed(int.__gt__, is_comparison=True)
    __ge__ = _observed(int.__ge__, is_comparison=True)
    __hash__, __neg__ = _observed(int.__hash__), _observed(int.__neg__)
    __str__ = __repr__ = _observed(int.__repr__)
    __sub__, __rsub__ = _observed(int.__sub__), _observed(int.__rsub__)
    __floordiv__, __rfloordiv__ = _observed(int.__floordiv__), _observed(int.__rfloordiv__)
    __truediv__, __rtruediv__ = _observed(int.__truediv__), _observed(int.__rtruediv__)
