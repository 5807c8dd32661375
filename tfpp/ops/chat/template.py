"""Renders a chat as transformers' `apply_chat_template` does, and tells where each part went."""

from __future__ import annotations

import contextlib
import datetime
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from jinja2 import nodes

from tfpp.ops.chat import limits, sandbox, traced
from tfpp.ops.chat.conversation import REASONING, REASONING_FIELDS, ChatError, Message, Parts
from tfpp.ops.chat.traced import CONTENT, GENERATION, NO_MESSAGE, Span, trace_all

# The date that Llama's templates print when they have no clock.
DEFAULT_DATE = datetime.datetime(2024, 7, 26)
REFUSES = "refuses the chat"


class RenderError(ValueError):
    """A template failed. The text continues the words "the chat template"."""


class Rendered(NamedTuple):
    text: str
    spans: list[Span]  # what came from the chat, in order
    generations: list[Span]
    turns: dict[int, tuple[int, int]]  # what the template's loop wrote for each message
    shown: set[tuple[int, str]]  # the message and the field of everything that went into the text


class Template:
    def __init__(
        self, source: str, variables: Mapping[str, Any], date: datetime.datetime = DEFAULT_DATE
    ) -> None:
        self.identity = source, repr(variables), date
        self.variables = {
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
        data: Mapping[str, Any] | None = None,
        protected: re.Pattern[str] | None = None,
        **overrides: Any,
    ) -> Rendered:
        """Runs the template on messages that are in the shape that it wants.

        `data` holds the variables that came with the chat, and `overrides` those that did not.
        `protected` matches the tokens whose origin, chat or template, must not be lost.
        """
        chat = [_prepared(message, number, protected) for number, message in enumerate(messages)]
        own = {name: _traced_variable(name, value) for name, value in (data or {}).items()}
        variables = {**self.variables, **own, **overrides, "messages": chat}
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
        shown = {span[2:] for span in spans}
        for origin, others in reversed(rendering.merged):
            shown |= others if origin in shown else set()
        return Rendered(
            traced.plain(text),
            [span for span in spans if span.field != GENERATION],
            [span for span in spans if span.field == GENERATION],
            turns,
            shown,
        )


@contextlib.contextmanager
def _running(rendering: sandbox.Rendering) -> Iterator[None]:
    token = sandbox.current.set(rendering)
    try:
        yield
    except RenderError:
        raise
    except limits.TimeLimitError as error:
        # This is no RenderError, after which other chats and shapes would be tried, each as slow.
        raise ChatError(f"The chat template failed: {error}.") from None
    except sandbox.Refusal as error:
        raise RenderError(f"{REFUSES}: {error}") from None
    except Exception as error:  # A template is a program, and can fail in any way.
        line = f" (line {error.lineno})" if hasattr(error, "lineno") else ""
        raise RenderError(f"failed{line}: {error}") from None
    finally:
        sandbox.current.reset(token)


def _prepared(message: Message, number: int, protected: re.Pattern[str] | None) -> dict[str, Any]:
    """Returns a message whose strings know where they came from."""
    fields = {name: _traced_field(name, value, number) for name, value in message.items()}
    # Templates spell tokens with the role, as in "<|" + role + "|>".
    if not (protected and protected.search(message["role"])):
        fields["role"] = message["role"]
    if REASONING in fields:
        # Templates read it under any of these names.
        fields.update(dict.fromkeys(REASONING_FIELDS, fields[REASONING]))
    return traced.WatchedMessage(fields) if traced.observer.get() else fields


def _traced_field(name: str, value: Any, number: int) -> Any:
    if name == "tool_calls":
        return [_traced_call(call, number, f"{name}/{index}") for index, call in enumerate(value)]
    if name == CONTENT and isinstance(value, Parts):
        return traced.PartList(_traced_part(part, number, n) for n, part in enumerate(value))
    result = trace_all(value, number, name)
    return traced.unprintable(result) if name == CONTENT else result


def _traced_part(part: Mapping[str, Any], number: int, index: int) -> dict[str, Any]:
    kind = part["type"]
    if kind not in ("text", "thinking", "image"):
        return trace_all(part, number, "part")
    field = REASONING if kind == "thinking" else f"{CONTENT}/{index}"
    return {k: v if k == "type" else trace_all(v, number, field) for k, v in part.items()}


def _traced_call(call: Mapping[str, Any], number: int, field: str) -> dict[str, Any]:
    name, arguments = call["function"]["name"], call["function"]["arguments"]
    result = {k: v if k == "function" else trace_all(v, number, field) for k, v in call.items()}
    result["function"] = {
        "name": trace_all(name, number, f"{field}/name"),
        "arguments": traced.unprintable(trace_all(arguments, number, f"{field}/arguments")),
    }
    # Kimi prints no name, but an id that holds it.
    if f".{name}:" in str(call.get("id")):
        result["id"] = trace_all(call["id"], number, f"{field}/name")
    return result


def _traced_variable(name: str, value: Any) -> Any:
    if name in ("tools", "documents"):
        return [trace_all(item, NO_MESSAGE, f"{name}/{n}") for n, item in enumerate(value)]
    return trace_all(value, NO_MESSAGE, name)
