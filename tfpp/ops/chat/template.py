"""Renders a chat as transformers' `apply_chat_template` does, and tells where each part went."""

from __future__ import annotations

import contextlib
import datetime
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jinja2 import nodes

from tfpp.ops.chat import limits, sandbox, traced
from tfpp.ops.chat.traced import GENERATION, NO_MESSAGE, Span

Message = Mapping[str, Any]
# The date that Llama's templates print when they have no clock.
DEFAULT_DATE = datetime.datetime(2024, 7, 26)
REFUSES = "refuses the chat"
REASONING_FIELDS = ("reasoning_content", "thinking", "reasoning")


class RenderError(ValueError):
    """A template failed. The text continues the words "the chat template"."""


class Rendered(NamedTuple):
    text: str
    spans: list[Span]  # what came from the chat, in order
    generations: list[Span]
    turns: dict[int, tuple[int, int]]  # what the template's loop wrote for each message


class Template:
    def __init__(
        self, source: str, variables: Mapping[str, Any], date: datetime.datetime = DEFAULT_DATE
    ) -> None:
        self.identity = source, repr(variables), date
        self._variables = {
            "tools": None,
            "documents": None,
            "add_generation_prompt": False,
            "strftime_now": lambda pattern: date.strftime(pattern),
            **variables,
        }
        with _running(sandbox.Rendering(limits.Clock(limits.MAX_SECONDS))):
            tree = sandbox.parse(source)
            self._template = sandbox.load(source)
        constants = [node.value for node in tree.find_all(nodes.Const)]
        self.numbers = {value for value in (*constants, *variables.values()) if type(value) is int}
        self.variables_read = {node.name for node in tree.find_all(nodes.Name)}
        self.has_generation_blocks = tree.find(nodes.ExtensionAttribute) is not None

    def render(
        self,
        messages: Sequence[Message],
        tools: Any = None,
        protected: re.Pattern[str] | None = None,
        **overrides: Any,
    ) -> Rendered:
        """`protected` matches the tokens whose origin, chat or template, must not be lost."""
        chat = [_prepared(message, number, protected) for number, message in enumerate(messages)]
        variables = {**self._variables, **overrides, "messages": chat}
        if tools is not None:
            variables["tools"] = traced.trace_all(tools, NO_MESSAGE, "tools")
        rendering = sandbox.Rendering(limits.Clock(limits.MAX_SECONDS), protected, chat)
        parts: list[str] = []
        size = 0
        turns: dict[int, tuple[int, int]] = {}
        with _running(rendering):
            for part in self._template.generate(variables):
                start, size = size, size + len(part)
                limits.check_size(size + len(parts))
                parts.append(part)
                if part and rendering.turn != NO_MESSAGE:
                    first, last = turns.get(rendering.turn, (start, start))
                    turns[rendering.turn] = (first if last == start else start, size)
        text = traced.join(parts)
        spans = traced.spans_of(text)
        return Rendered(
            traced.plain(text),
            [span for span in spans if span.field != GENERATION],
            [span for span in spans if span.field == GENERATION],
            turns,
        )


@contextlib.contextmanager
def _running(rendering: sandbox.Rendering) -> Iterator[None]:
    token = sandbox.current.set(rendering)
    try:
        yield
    except RenderError:
        raise
    except sandbox.Refusal as error:
        raise RenderError(f"{REFUSES}: {error}") from None
    except Exception as error:  # A template is a program, and can fail in any way.
        line = f" (line {error.lineno})" if hasattr(error, "lineno") else ""
        raise RenderError(f"failed{line}: {error}") from None
    finally:
        sandbox.current.reset(token)


def _prepared(message: Message, number: int, protected: re.Pattern[str] | None) -> dict[str, Any]:
    """As in transformers, null fields are left out, and reasoning goes under both usual names."""
    fields = {
        name: traced.trace_all(value, number, name)
        for name, value in message.items()
        if value is not None
    }
    # Templates spell tokens with the role, as in "<|" + role + "|>".
    role = message.get("role")
    if isinstance(role, str) and not (protected and protected.search(role)):
        fields["role"] = role
    reasoning = [fields[name] for name in REASONING_FIELDS if name in fields]
    if reasoning:
        fields = {"thinking": reasoning[0], **fields, "reasoning_content": reasoning[0]}
    return traced.WatchedMessage(fields) if traced.observer.get() else fields
