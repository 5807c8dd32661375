"""The standard form of one conversation in Python, and the parser that brings any chat to it.

Data sets spell the same chat in many ways. In the standard form, each message is a dict that has no
null field, and no empty one but `content`:

- `role` is a string. Gemini's "model" becomes "assistant", and "function" becomes "tool".
- `content` is a string, `ContentParts`, or any other JSON value, as a tool's result may be. Only a
  message that calls a tool may lack it.
- `tool_calls` is a list of {"type": "function", "function": {"name": ..., "arguments": ...}},
  perhaps with an "id". The arguments are a dict, or the text that the data gave for them.
- `reasoning_content` is the model's reasoning, under whatever name it came.
- Other fields stay as they are.

`rendering/adapter.py` converts this form to the one that a particular template expects.
"""

from __future__ import annotations

import itertools
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

Message = Mapping[str, Any]

EXTRA = "extra"  # The field in which tfpp's readers put a message's other fields, as JSON.
REASONING = "reasoning_content"
REASONING_FIELDS = (REASONING, "thinking", "reasoning")
WEIGHT_FIELDS = ("weight", "loss_weight")
CALL_FIELDS = ("tool_calls", "function_call")
TEXT_TYPES = ("text", "input_text", "output_text")
# The features beside the messages that reach the template.
TEMPLATE_INPUTS = ("tools", "documents", "chat_template_kwargs")
SYSTEM_ROLES = ("system", "developer")
TWO_SYSTEM_PROMPTS = (
    "A chat starts with a system message, and its system field holds another text. Remove one of "
    "them from the data, or pass system=None to chat to ignore the field."
)
NO_MESSAGES = "A chat has no messages. Remove the example from the data."

_ROLE_SYNONYMS = {"model": "assistant", "function": "tool"}
_CALL_TYPES = ("tool_call", "tool_use")
_IMAGE_TYPES = ("image", "image_url", "input_image")


class ChatError(ValueError):
    """One chat cannot be used. The text says why, in whole sentences."""


class ContentParts(list):
    """A list of parts as content, such as {"type": "text", "text": ...} or {"type": "image"}."""


class Conversation(NamedTuple):
    """One chat in the standard form.

    Attributes:
        messages: The messages. Elsewhere, a message's *number* is its index in this list.
        variables: The template's variables for this chat alone, such as "tools" and "documents".
        zero_weight: The numbers of the messages whose weight takes them out of the loss.
    """

    messages: Sequence[Message]
    variables: Mapping[str, Any] = {}
    zero_weight: frozenset[int] = frozenset()


def make_plain_chat(*contents: str) -> Conversation:
    """Returns a chat in which the user and the assistant say these texts in turn."""
    roles = itertools.cycle(["user", "assistant"])
    return Conversation([{"role": role, "content": text} for role, text in zip(roles, contents)])


def parse_conversation(
    messages: Any,
    tools: Any = None,
    documents: Any = None,
    chat_template_kwargs: Any = None,
    system: str = "",
) -> Conversation:
    """Returns a chat in the standard form. All arguments but `system` are JSON values or texts."""
    given = decode_json(messages, "The messages") or []
    if not isinstance(given, list) or not all(isinstance(item, dict) for item in given):
        raise ChatError("The messages must be a JSON list of objects.")
    if not given:
        raise ChatError(NO_MESSAGES)
    if system:
        given = _fill_in_system_prompt(system, given)
    variables = decode_json(chat_template_kwargs, "chat_template_kwargs") or {}
    if not isinstance(variables, dict):
        raise ChatError("chat_template_kwargs must be a JSON object.")
    variables = {name: value for name, value in variables.items() if value is not None}
    for name, feature in (("tools", tools), ("documents", documents)):
        from_kwargs, what = variables.pop(name, None), f"The {name}"
        # An empty list is left out. Given one, Llama 3.1 would announce its tools and name none.
        if items := decode_objects(feature, what) or decode_objects(from_kwargs, what):
            variables[name] = items
    zero_weight = frozenset(number for number, item in enumerate(given) if not _has_weight(item))
    return Conversation([_parse_message(item) for item in given], variables, zero_weight)


def decode_json(value: Any, what: str) -> Any:
    """Decodes JSON text, as often as it was encoded. Blank text is null.

    `what` names the value at the start of an error message.
    """
    try:
        while isinstance(value, str):
            value = json.loads(value, strict=False) if value.strip() else None
    except (ValueError, RecursionError) as error:
        raise ChatError(f"{what} must be JSON text: {error}.") from None
    return value


def decode_objects(value: Any, what: str) -> list[dict[str, Any]]:
    """Returns the objects of a list, or a lone one. The list or its items may be JSON text."""
    value = decode_json(value, what)
    if isinstance(value, list):
        return [item for each in value for item in decode_objects(each, what)]
    if value is not None and not isinstance(value, dict):
        raise ChatError(f"{what} must be a JSON list of objects.")
    return [] if value is None else [value]


def _fill_in_system_prompt(prompt: str, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if messages[0].get("role") not in SYSTEM_ROLES:
        return [{"role": "system", "content": prompt}, *messages]
    own = _parse_message(messages[0]).get("content")
    if isinstance(own, ContentParts):
        own = "".join(part.get("text", "") for part in own)
    if str(own).strip() != prompt.strip():
        raise ChatError(TWO_SYSTEM_PROMPTS)
    return messages


def _has_weight(message: Message) -> bool:
    weights = [message[name] for name in WEIGHT_FIELDS if message.get(name) not in (None, "")]
    for weight in weights:
        if weight not in (0, 1):
            raise ChatError(f"A message has the weight {weight!r}. A loss mask takes only 0 or 1.")
    return all(weights)


def _parse_message(given: Message) -> dict[str, Any]:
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
    message["role"] = _ROLE_SYNONYMS.get(role, role)
    for name in WEIGHT_FIELDS:
        message.pop(name, None)
    # A message may repeat its reasoning under several names, so only the first is kept.
    reasoning = [message.pop(name) for name in REASONING_FIELDS if name in message][:1]
    calls = []
    for name in CALL_FIELDS:
        calls += decode_objects(message.pop(name, None), name)
    content = message.get("content")
    if parts := _find_parts(content, role):
        reasoning += [_read_part_text(part) for part in parts if part["type"] in REASONING_FIELDS]
        calls += [call for part in parts for call in _read_part_calls(part)]
        message["content"] = _parse_content(parts)
    elif isinstance(content, (int, float)):
        message["content"] = json.dumps(content)
    elif content == [] and message["role"] != "tool":
        del message["content"]
    if calls:
        message["tool_calls"] = [_parse_call(call) for call in calls]
    if reasoning:
        if not all(isinstance(text, str) for text in reasoning):
            raise ChatError("The reasoning of a message must be text.")
        message[REASONING] = "".join(reasoning)
    if "content" not in message and not (calls or "tool_responses" in message):
        if not reasoning:
            raise ChatError(f"A message of the {role} has no content, and calls no tool.")
        message["content"] = ""
    return message


def _find_parts(content: Any, role: str) -> list[dict[str, Any]]:
    """Returns the parts. Plain text has none, and nor has data such as a tool's results."""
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


def _read_part_text(part: Mapping[str, Any]) -> str:
    for name in ("text", "value", part["type"], "content"):
        if isinstance(part.get(name), str):
            return part[name]
    raise ChatError(f"A part of the type {part['type']} has no text. Its fields are {list(part)}.")


def _read_part_calls(part: Mapping[str, Any]) -> list[dict[str, Any]]:
    if part["type"] not in _CALL_TYPES:
        return []
    fields = {name: value for name, value in part.items() if name != "type"}
    return decode_objects(part.get("value") or part.get("tool_call") or fields, "A tool call")


def _parse_content(given: Sequence[Mapping[str, Any]]) -> str | ContentParts:
    """Drops the parts that are reasoning or tool calls. A single text becomes a string."""
    parts = ContentParts()
    for part in given:
        if part["type"] in TEXT_TYPES:
            parts.append({"type": "text", "text": _read_part_text(part)})
        elif part["type"] in _IMAGE_TYPES:
            parts.append({"type": "image"})
        elif part["type"] not in (*REASONING_FIELDS, *_CALL_TYPES):
            parts.append(dict(part))
    is_text = all(part["type"] == "text" for part in parts)
    return "".join(part["text"] for part in parts) if is_text and len(parts) < 2 else parts


def _parse_call(given: Mapping[str, Any]) -> dict[str, Any]:
    call = {name: value for name, value in given.items() if value is not None}
    if "function" not in call:
        # A bare call is its own function.
        call = {"id": call["id"]} if "id" in call else {}
        call["function"] = given
    functions = decode_objects(call["function"], "The function of a tool call")
    if len(functions) != 1 or not isinstance(functions[0].get("name"), str):
        raise ChatError(f"A tool call has no name. Its fields are {list(given)}.")
    values = (functions[0].get(name) for name in ("arguments", "parameters", "input"))
    arguments: Any = next((value for value in values if value not in (None, "")), {})
    if not isinstance(arguments, (dict, str)):
        arguments = json.dumps(arguments, ensure_ascii=False)
    function = {"name": functions[0]["name"], "arguments": arguments}
    # Some templates print the call as JSON, so the fields that it has keep their order.
    call = call if "type" in call else {"type": "function", **call}
    return {**call, "function": function}
