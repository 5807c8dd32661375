"""The one form of a conversation, to which every published shape is brought.

In this form, each message is a dict with no null field, and no empty one but `content`:

- `role` is a string, and Gemini's "model" is "assistant".
- `content` is a string, or `Parts`, or any other JSON value, as a tool's result may be. Only a
  message that calls a tool may lack it.
- `tool_calls` is a list of {"type": "function", "function": {"name": ..., "arguments": ...}},
  perhaps with an "id". The arguments are a dict, or the text that the data gave for them.
- `reasoning_content` is the model's reasoning, under whatever name it came.
- Other fields stay as they are.

shapes.py then gives each template the shape that it wants.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Message = Mapping[str, Any]

REASONING = "reasoning_content"
REASONING_FIELDS = (REASONING, "thinking", "reasoning")
WEIGHT_FIELDS = ("weight", "loss_weight")
CALL_FIELDS = ("tool_calls", "function_call")
TEXT_TYPES = ("text", "input_text", "output_text")
# The features beside the messages that reach the template.
COLUMNS = ("tools", "documents", "chat_template_kwargs")
SYSTEM_ROLES = ("system", "developer")
TWO_SYSTEM_PROMPTS = (
    "A chat starts with a system message, and its system field holds another text. Remove one of "
    "them from the data, or pass system=None to chat to ignore the field."
)
NO_MESSAGES = "A chat has no messages. Remove the example from the data."

_ROLES = {"model": "assistant", "function": "tool"}
_IMAGE_TYPES = ("image", "image_url", "input_image")


class ChatError(ValueError):
    """One chat cannot be used. The text says why, in whole sentences."""


class Parts(list):
    """Content in parts: {"type": "text", "text": ...}, {"type": "image"}, or another type."""


class Conversation(NamedTuple):
    messages: Sequence[Message]
    # The template's variables for this chat alone, such as "tools" and "documents".
    variables: Mapping[str, Any] = {}
    # The numbers of the messages whose weight is 0.
    unweighted: frozenset[int] = frozenset()


def conversation_of(
    messages: Any,
    tools: Any = None,
    documents: Any = None,
    chat_template_kwargs: Any = None,
    system: str = "",
) -> Conversation:
    """Brings a chat to the one form. Each argument but `system` is a JSON value or its text."""
    given = decoded(messages, "The messages") or []
    if not isinstance(given, list) or not all(isinstance(item, dict) for item in given):
        raise ChatError("The messages must be a JSON list of objects.")
    if not given:
        raise ChatError(NO_MESSAGES)
    if system:
        given = _with_system_prompt(system, given)
    variables = decoded(chat_template_kwargs, "chat_template_kwargs") or {}
    if not isinstance(variables, dict):
        raise ChatError("chat_template_kwargs must be a JSON object.")
    variables = {name: value for name, value in variables.items() if value is not None}
    for name, column in (("tools", tools), ("documents", documents)):
        inner = variables.pop(name, None)
        # An empty list is no list: Llama 3.1 would announce its tools, and then name none.
        if items := objects_in(column, f"The {name}") or objects_in(inner, f"The {name}"):
            variables[name] = items
    unweighted = frozenset(number for number, item in enumerate(given) if not _counts(item))
    return Conversation([_message(item) for item in given], variables, unweighted)


def decoded(value: Any, what: str) -> Any:
    """Decodes JSON text, as often as it was encoded. Blank text is null."""
    try:
        while isinstance(value, str):
            value = json.loads(value, strict=False) if value.strip() else None
    except (ValueError, RecursionError) as error:
        raise ChatError(f"{what} must be JSON text: {error}.") from None
    return value


def objects_in(value: Any, what: str) -> list[dict[str, Any]]:
    """Returns the objects of a list, or a lone one. The list or its items may be JSON text."""
    value = decoded(value, what)
    if isinstance(value, list):
        return [item for each in value for item in objects_in(each, what)]
    if value is not None and not isinstance(value, dict):
        raise ChatError(f"{what} must be a JSON list of objects.")
    return [] if value is None else [value]


def _with_system_prompt(prompt: str, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if messages[0].get("role") not in SYSTEM_ROLES:
        return [{"role": "system", "content": prompt}, *messages]
    own = _message(messages[0]).get("content")
    if isinstance(own, Parts):
        own = "".join(part.get("text", "") for part in own)
    if str(own).strip() != prompt.strip():
        raise ChatError(TWO_SYSTEM_PROMPTS)
    return messages


def _counts(message: Message) -> bool:
    weights = [message[name] for name in WEIGHT_FIELDS if message.get(name) not in (None, "")]
    for weight in weights:
        if weight not in (0, 1):
            raise ChatError(f"A message has the weight {weight!r}. A loss mask takes only 0 or 1.")
    return all(weights)


def _message(given: Message) -> dict[str, Any]:
    # Formats without nulls have an empty text or list for a field that a message lacks.
    message = {
        name: value
        for name, value in given.items()
        if value is not None and (name == "content" or value not in ("", []))
    }
    role = message.get("role")
    if not isinstance(role, str):
        fix = " Put from_sharegpt before chat." if "from" in message else ""
        raise ChatError(f"A message has no role. Its fields are {list(message)}.{fix}")
    message["role"] = _ROLES.get(role, role)
    for name in WEIGHT_FIELDS:
        message.pop(name, None)
    reasoning = [message.pop(name) for name in REASONING_FIELDS if name in message][:1]
    calls = [call for name in CALL_FIELDS for call in objects_in(message.pop(name, None), name)]
    if parts := _parts_in(message.get("content"), role):
        reasoning += [_text_of(part) for part in parts if part["type"] in REASONING_FIELDS]
        calls += [call for part in parts for call in _calls_in(part)]
        message["content"] = _content(parts)
    elif isinstance(message.get("content"), (int, float)):
        message["content"] = json.dumps(message["content"])
    elif message.get("content") == [] and message["role"] != "tool":
        del message["content"]
    if calls:
        message["tool_calls"] = [_call(call) for call in calls]
    if reasoning:
        if not all(isinstance(text, str) for text in reasoning):
            raise ChatError("The reasoning of a message must be text.")
        message[REASONING] = "".join(reasoning)
    if "content" not in message and not (calls or "tool_responses" in message):
        if not reasoning:
            raise ChatError(f"A message of the {role} has no content, and calls no tool.")
        message["content"] = ""
    return message


def _parts_in(content: Any, role: str) -> list[dict[str, Any]]:
    """Returns no parts for text, nor for data such as a tool's list of results."""
    items = [content] if isinstance(content, dict) else content
    if not isinstance(items, list):
        return []
    if role != "tool":
        items = [{"type": "text", "text": x} if isinstance(x, str) else x for x in items]
    if not all(isinstance(item, dict) and isinstance(item.get("type"), str) for item in items):
        return []
    is_data = role == "tool" or isinstance(content, dict)
    if is_data and not all(item["type"] in (*TEXT_TYPES, *_IMAGE_TYPES) for item in items):
        return []
    return items


def _text_of(part: Mapping[str, Any]) -> str:
    for name in ("text", "value", part["type"], "content"):
        if isinstance(part.get(name), str):
            return part[name]
    raise ChatError(f"A part of the type {part['type']} has no text. Its fields are {list(part)}.")


def _calls_in(part: Mapping[str, Any]) -> list[dict[str, Any]]:
    if part["type"] not in ("tool_call", "tool_use"):
        return []
    fields = {name: value for name, value in part.items() if name != "type"}
    return objects_in(part.get("value") or part.get("tool_call") or fields, "A tool call")


def _content(given: Sequence[Mapping[str, Any]]) -> str | Parts:
    parts = Parts()
    for part in given:
        if part["type"] in TEXT_TYPES:
            parts.append({"type": "text", "text": _text_of(part)})
        elif part["type"] in _IMAGE_TYPES:
            parts.append({"type": "image"})
        elif part["type"] not in (*REASONING_FIELDS, "tool_call", "tool_use"):
            parts.append(dict(part))
    is_text = all(part["type"] == "text" for part in parts)
    return "".join(part["text"] for part in parts) if is_text and len(parts) < 2 else parts


def _call(given: Mapping[str, Any]) -> dict[str, Any]:
    call = {name: value for name, value in given.items() if value is not None}
    if "function" not in call:
        call = {**({"id": call["id"]} if "id" in call else {}), "function": given}
    functions = objects_in(call["function"], "The function of a tool call")
    if len(functions) != 1 or not isinstance(functions[0].get("name"), str):
        raise ChatError(f"A tool call has no name. Its fields are {list(given)}.")
    values = (functions[0].get(name) for name in ("arguments", "parameters", "input"))
    arguments: Any = next((value for value in values if value not in (None, "")), {})
    if not isinstance(arguments, (dict, str)):
        arguments = json.dumps(arguments, ensure_ascii=False)
    function = {"name": functions[0]["name"], "arguments": arguments}
    return {**({} if "type" in call else {"type": "function"}), **call, "function": function}
