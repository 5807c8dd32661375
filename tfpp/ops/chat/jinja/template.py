"""Renders a chat as transformers' `apply_chat_template` does, and tells where each part went."""

from __future__ import annotations

import contextlib
import datetime
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jinja2 import nodes

from tfpp.ops.chat.jinja import limits, sandbox, tracing
from tfpp.ops.chat.jinja.run import TemplateRun
from tfpp.ops.chat.jinja.tracing import CONTENT, GENERATION, NO_MESSAGE, Observer, TextSpan
from tfpp.ops.chat.messages.conversation import (
    REASONING,
    REASONING_FIELDS,
    ChatError,
    ContentParts,
    Message,
)

REFUSES = "refuses the chat"


class RenderError(ValueError):
    """A template failed on a chat. The text continues the words "the chat template"."""


class RenderedChat(NamedTuple):
    """The text that a template made of a chat, and where its parts came from.

    Attributes:
        text: The text.
        spans: The ranges that came from the chat, in order. Their fields are named like "content",
            "content/0" for a part, "tool_calls/0/name", or "tools/0" under NO_MESSAGE.
        generations: The ranges that {% generation %} blocks wrote.
        turns: For a message's number, the range that the template's loop wrote for it.
        included: The message's number and the field of everything that went into the text.
    """

    text: str
    spans: list[TextSpan]
    generations: list[TextSpan]
    turns: dict[int, tuple[int, int]]
    included: set[tuple[int, str]]


class ChatTemplate:
    """A Jinja template, with the variables that are the same for every chat.

    Attributes:
        cache_key: A value that is equal for templates that render alike.
        variables: The variables.
        variables_read: Every name that the source mentions.
        numbers: The integers in the source and the variables. It may count messages up to them.
        has_generation_blocks: Whether it marks the answers itself.
    """

    def __init__(self, source: str, variables: Mapping[str, Any], date: datetime.datetime) -> None:
        self.cache_key = source, repr(variables), date
        self.variables = {
            "tools": None,
            "documents": None,
            "add_generation_prompt": False,
            "strftime_now": lambda pattern: date.strftime(pattern),
            **variables,
        }
        with _explaining_errors():
            self._template, tree = sandbox.load(source)
        constants = [node.value for node in tree.find_all(nodes.Const)]
        self.numbers = {value for value in (*constants, *variables.values()) if type(value) is int}
        self.variables_read = {node.name for node in tree.find_all(nodes.Name)}
        self.has_generation_blocks = tree.find(nodes.ExtensionAttribute) is not None

    def render(
        self,
        messages: Sequence[Message],
        chat_variables: Mapping[str, Any] | None = None,
        protected: re.Pattern[str] | None = None,
        observer: Observer = None,
        **overrides: Any,
    ) -> RenderedChat:
        """Runs the template, and raises RenderError if it fails.

        Args:
            messages: The messages, in the form that this template expects.
            chat_variables: The variables that came with the chat. They are traced like messages.
            protected: A pattern for the special tokens that a chat may not write.
            observer: A function to tell of all that the template does with the chat.
            **overrides: Variables that tfpp itself sets for this run.
        """
        chat = [
            _MessageTracer(number, observer).trace_message(message, protected)
            for number, message in enumerate(messages)
        ]
        traced_variables = _MessageTracer(NO_MESSAGE, observer).trace_variables(
            chat_variables or {}
        )
        variables = {**self.variables, **traced_variables, **overrides, "messages": chat}
        run = TemplateRun(chat, protected, observer)
        parts: list[str] = []
        size = 0
        turns: dict[int, tuple[int, int]] = {}
        with _explaining_errors():
            for part in sandbox.generate(self._template, variables, run):
                start, size = size, size + len(part)
                limits.check_size(size + len(parts))
                parts.append(part)
                if part and run.turn != NO_MESSAGE:
                    # If several loops write for one message, its turn is the last unbroken stretch.
                    first, last = turns.get(run.turn, (start, start))
                    turns[run.turn] = (first if last == start else start, size)
        text = tracing.join(parts)
        spans = tracing.get_spans(text)
        included = {span.origin for span in spans}
        for origin, inputs in reversed(run.merged):
            if origin in included:
                included |= inputs
        return RenderedChat(
            tracing.untrace(text),
            [span for span in spans if span.field != GENERATION],
            [span for span in spans if span.field == GENERATION],
            turns,
            included,
        )


@contextlib.contextmanager
def _explaining_errors() -> Iterator[None]:
    try:
        yield
    except RenderError:
        raise
    except limits.TimeLimitError as error:
        # After a RenderError, other forms of the chat would be tried, and each would be as slow.
        raise ChatError(f"The chat template failed: {error}.") from None
    except sandbox.TemplateRefusal as error:
        raise RenderError(f"{REFUSES}: {error}") from None
    except Exception as error:  # A template is a program, and can fail in any way.
        line = f" (line {error.lineno})" if hasattr(error, "lineno") else ""
        raise RenderError(f"failed{line}: {error}") from None


class _MessageTracer(NamedTuple):
    """Copies a message, and gives each string in the copy its origin."""

    number: int
    observer: Observer

    def trace_message(self, message: Message, protected: re.Pattern[str] | None) -> dict[str, Any]:
        fields = {name: self._trace_field(name, value) for name, value in message.items()}
        # Templates spell tokens with the role, as in "<|" + role + "|>", so it counts as theirs.
        if not (protected and protected.search(message["role"])):
            fields["role"] = message["role"]
        if REASONING in fields:
            # Templates read it under any of these names.
            fields.update(dict.fromkeys(REASONING_FIELDS, fields[REASONING]))
        return tracing.ObservedMessage(fields, self.observer) if self.observer else fields

    def trace_variables(self, variables: Mapping[str, Any]) -> dict[str, Any]:
        result = {}
        for name, value in variables.items():
            if name in ("tools", "documents"):
                result[name] = [self._trace(item, f"{name}/{n}") for n, item in enumerate(value)]
            else:
                result[name] = self._trace(value, name)
        return result

    def _trace(self, value: Any, field: str) -> Any:
        return tracing.trace_all(value, self.number, field, self.observer)

    def _trace_field(self, name: str, value: Any) -> Any:
        if name == "tool_calls":
            return [self._trace_call(call, f"{name}/{index}") for index, call in enumerate(value)]
        if name != CONTENT:
            return self._trace(value, name)
        if isinstance(value, ContentParts):
            parts = (self._trace_part(part, index) for index, part in enumerate(value))
            return tracing.UnprintableParts(parts)
        return tracing.forbid_printing(self._trace(value, name))

    def _trace_part(self, part: Mapping[str, Any], index: int) -> dict[str, Any]:
        kind = part["type"]
        if kind not in ("text", "thinking", "image"):
            return self._trace(part, "part")
        field = REASONING if kind == "thinking" else f"{CONTENT}/{index}"
        return {k: v if k == "type" else self._trace(v, field) for k, v in part.items()}

    def _trace_call(self, call: Mapping[str, Any], field: str) -> dict[str, Any]:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        result = {k: v if k == "function" else self._trace(v, field) for k, v in call.items()}
        result["function"] = {
            "name": self._trace(name, f"{field}/name"),
            "arguments": tracing.forbid_printing(self._trace(arguments, f"{field}/arguments")),
        }
        # Kimi prints no name, but an id that holds it.
        if f".{name}:" in str(call.get("id")):
            result["id"] = self._trace(call["id"], f"{field}/name")
        return result
