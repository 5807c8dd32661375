"""Checks that a template has left out nothing of a chat.

Most templates silently skip what they do not know. A tool call then becomes an empty answer, which
the model would learn.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Callable

from tfpp.ops.chat.jinja.template import RenderedChat, RenderError
from tfpp.ops.chat.jinja.tracing import CONTENT, NO_MESSAGE
from tfpp.ops.chat.messages.conversation import REASONING, ContentParts, Message

LEAVES_OUT = "leaves out"
_THINK_END = "</think>"

_Render = Callable[[Sequence[Message]], RenderedChat]


def check_complete(
    messages: Sequence[Message],
    variables: Mapping[str, Any],
    rendered: RenderedChat,
    render: _Render,
) -> None:
    """Raises RenderError for the first thing that is missing. `render` runs the template again."""
    for number, message in enumerate(messages):
        for index, call in enumerate(message.get("tool_calls", ())):
            field, function = f"tool_calls/{index}", call["function"]
            if (number, f"{field}/name") not in rendered.included:
                raise RenderError(f"{LEAVES_OUT} the tool call to {function['name']}")
            has_arguments = function["arguments"] not in ({}, "{}")
            if has_arguments and (number, f"{field}/arguments") not in rendered.included:
                what = f"the arguments of the tool call to {function['name']}"
                raise RenderError(f"{LEAVES_OUT} {what}")
        fields = _list_content_fields(message)
        is_missing = any((number, field) not in rendered.included for field in fields)
        if is_missing and not _is_left_out_on_purpose(messages, number, render):
            role = message["role"]
            what = "a system message" if role == "system" else f"a message of the {role}"
            what = "the text beside a tool call" if "tool_calls" in message else what
            raise RenderError(f"{LEAVES_OUT} {what}")
    for name in ("tools", "documents"):
        for index in range(len(variables.get(name, ()))):
            if (NO_MESSAGE, f"{name}/{index}") not in rendered.included:
                raise RenderError(f"{LEAVES_OUT} the {name}")


def check_last_reasoning(messages: Sequence[Message], rendered: RenderedChat) -> None:
    """Raises RenderError if the last answer's reasoning is missing.

    Templates drop the reasoning of earlier turns by design, but the last is there to be learnt.
    """
    number, message = len(messages) - 1, messages[-1]
    content = message.get("content")
    if message["role"] != "assistant":
        return
    is_lost = message.get(REASONING, "").strip() and (number, REASONING) not in rendered.included
    if isinstance(content, str) and _THINK_END in content:
        inline = content.partition(_THINK_END)[0].rpartition("<think>")[2].strip()
        is_lost = is_lost or inline not in rendered.text
    if is_lost:
        raise RenderError(
            f"{LEAVES_OUT} the reasoning of the last answer. To train without it, pass "
            "drop_reasoning=True"
        )


def _list_content_fields(message: Message) -> list[str]:
    """Returns the names under which the content's texts are traced, unless they are blank."""
    content = message.get("content")
    if isinstance(content, ContentParts):
        return [f"{CONTENT}/{n}" for n, part in enumerate(content) if part.get("text", "").strip()]
    return [CONTENT] if (content.strip() if isinstance(content, str) else content) else []


def _is_left_out_on_purpose(messages: Sequence[Message], number: int, render: _Render) -> bool:
    """Whether the template took the content as reasoning, or as a switch such as "/no_think"."""
    message = messages[number]
    if not isinstance(message["content"], str):
        return False
    if "tool_calls" in message:
        # gpt-oss takes the text beside a call as reasoning, and shows it until an answer follows.
        variant = messages[: number + 1]
    else:
        # If the content was only a switch, then a longer one is rendered.
        longer = {**message, "content": f"{message['content']} and more"}
        variant = [*messages[:number], longer, *messages[number + 1 :]]
    try:
        return (number, CONTENT) in render(variant).included
    except RenderError:
        return False
