"""Gives a template each conversation in the shape that it wants.

Templates disagree on whether content is a string or parts, whether a call's arguments are an object
or JSON text, and on what stands for no content. A few made-up chats show what this one wants.
Beyond that, a chat goes in as the data has it, so that its ids are those of transformers. Only if
the template then fails, or leaves something out, is the chat changed further.
"""

from __future__ import annotations

import functools
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Callable, NamedTuple

from tfpp.ops.chat.conversation import REASONING, ChatError, Conversation, Message, Parts, decoded
from tfpp.ops.chat.omissions import check_complete
from tfpp.ops.chat.template import Rendered, RenderError, Template
from tfpp.ops.chat.traced import observed_by

_QUESTION = {"role": "user", "content": "?"}
_PROBE_ARGUMENTS = {"town": "Hull"}
_PROBE_TOOL = {
    "type": "function",
    "function": {
        "name": "tides",
        "description": "Tides.",
        "parameters": {
            "type": "object",
            "properties": {"town": {"type": "string", "description": "Where."}},
            "required": ["town"],
        },
    },
}
_ABSENT = object()


def _short_id(name: str, number: int) -> str:
    """Mistral's templates refuse any id but one of nine letters and digits."""
    return f"call{number:05}"


def _named_id(name: str, number: int) -> str:
    """Some of Kimi's templates print a call's id in place of its name."""
    return f"functions.{name}:{number}"


class _CallShape(NamedTuple):
    content: Any  # what stands for none beside the call
    takes_object: bool  # as its arguments
    takes_text: bool


def tool_probe(arguments: Any = _PROBE_ARGUMENTS) -> Conversation:
    """Returns a made-up chat with one tool call."""
    function = {"name": "tides", "arguments": arguments}
    call = {"type": "function", "id": "call00000", "function": function}
    reply = {"role": "tool", "content": "High", "name": "tides", "tool_call_id": "call00000"}
    messages = [_QUESTION, {"role": "assistant", "tool_calls": [call]}, reply]
    return Conversation(messages, {"tools": [_PROBE_TOOL]})  # type: ignore[arg-type]


class Shaper:
    def __init__(self, template: Template) -> None:
        self.template = template
        self._shown_parts: dict[tuple[str, str], bool] = {}

    def render(
        self, chat: Conversation, protected: re.Pattern[str] | None = None, **overrides: Any
    ) -> Rendered:
        """Renders all of a chat, or raises RenderError. `overrides` are variables of our own."""
        return self._first_that_works(chat, protected, overrides)[0]

    def shaped_variables(self, chat: Conversation) -> Mapping[str, Any]:
        """Returns a chat's tools and documents in the shape in which the template shows them."""
        return self._first_that_works(chat, None, {})[1].variables

    def _first_that_works(
        self, chat: Conversation, protected: re.Pattern[str] | None, overrides: Mapping[str, Any]
    ) -> tuple[Rendered, Conversation]:
        if self._needs_tool_list and "tools" not in chat.variables:
            overrides = {"tools": [], **overrides}
        failures = []
        for attempt in self._attempts(chat):
            try:
                messages = [self._shaped(message) for message in attempt.messages]
                render: Callable[[Sequence[Message]], Rendered] = functools.partial(
                    self.template.render, data=attempt.variables, protected=protected, **overrides
                )
                rendered = render(messages)
                check_complete(messages, attempt.variables, rendered, render)
                return rendered, attempt
            except RenderError as error:
                failures.append(error)
        raise failures[-1]

    def _attempts(self, chat: Conversation) -> Iterator[Conversation]:
        """Yields the chat as it is, and then with more and more of what templates can ask for."""
        yield self._with_needed_ids(chat)
        variables = dict(chat.variables)
        if "tools" in variables:
            variables["tools"] = _wrapped_tools(variables["tools"])
        messages = [_with_text_content(message) for message in chat.messages]
        versions = [
            _linked(messages, _short_id, keeps_ids=True),
            *(_linked(messages, make_id, keeps_ids=False) for make_id in (_named_id, _short_id)),
        ]
        for before, version in zip([chat.messages, *versions], versions):
            if version != before or (before is chat.messages and variables != chat.variables):
                yield Conversation(version, variables)

    def _with_needed_ids(self, chat: Conversation) -> Conversation:
        lacks_ids = any("id" not in c for m in chat.messages for c in m.get("tool_calls", ()))
        if lacks_ids and self._pairs_by_id:
            return chat._replace(messages=_linked(chat.messages, _short_id, keeps_ids=True))
        return chat

    def _shaped(self, given: Message) -> Message:
        message = dict(given)
        content = message.get("content", _ABSENT)
        if "tool_calls" in message:
            message["tool_calls"] = [self._shaped_call(call) for call in message["tool_calls"]]
            if content is _ABSENT or content == "":
                content = self._call_shapes[content].content
        if isinstance(content, Parts):
            for kind in {part["type"] for part in content} - {"text"}:
                if not self._shows_part(message["role"], kind):
                    what = f"the {kind} in a message of the {message['role']}"
                    raise RenderError(f"leaves out {what}")
        if REASONING in message and self._wants_reasoning_part:
            thinking = {"type": "thinking", "thinking": message.pop(REASONING)}
            content = Parts([thinking, *_as_parts(content)])
        elif isinstance(content, str) and self._needs_parts:
            content = _as_parts(content)
        return _with_content(message, content)

    def _shaped_call(self, call: Mapping[str, Any]) -> Mapping[str, Any]:
        arguments = call["function"]["arguments"]
        _, takes_object, takes_text = self._call_shapes[_ABSENT]
        if isinstance(arguments, dict) and not takes_object:
            arguments = json.dumps(arguments, ensure_ascii=False)
        elif isinstance(arguments, str) and (not takes_text or arguments.startswith('"')):
            arguments = decoded(arguments, "The arguments of a tool call")
            if not isinstance(arguments, dict):
                raise ChatError("The arguments of a tool call must be a JSON object.")
            return self._shaped_call(_with_arguments(call, arguments))
        return _with_arguments(call, arguments)

    def _text(self, messages: Sequence[Message], data: Any = None, **variables: Any) -> str | None:
        """Returns what the template makes of a made-up chat, or None if it fails."""
        if data is None and "tools" not in variables and self._needs_tool_list:
            variables["tools"] = []
        try:
            # This may happen in the middle of another chat, which the compiler is watching.
            with observed_by(None):
                return self.template.render(messages, data, **variables).text
        except RenderError:
            return None

    @functools.cached_property
    def _needs_tool_list(self) -> bool:
        """Templates that are meant for tools alone go through them without asking if any exist."""
        if self.template.variables.get("tools") is not None:
            return False
        chat = [_QUESTION]
        return self._text(chat, tools=None) is None and self._text(chat, tools=[]) is not None

    @functools.cached_property
    def _needs_parts(self) -> bool:
        as_text, as_parts = (
            self._text([{"role": "user", "content": content}]) or ""
            for content in ("Tides?", _as_parts("Tides?"))
        )
        return "Tides?" in as_parts and "Tides?" not in as_text

    @functools.cached_property
    def _wants_reasoning_part(self) -> bool:
        parts = Parts([{"type": "thinking", "thinking": "Tides."}, *_as_parts("!")])
        as_field, as_part = (
            self._text([_QUESTION, {"role": "assistant", **fields}]) or ""
            for fields in ({"content": "!", REASONING: "Tides."}, {"content": parts})
        )
        return "Tides." in as_part and "Tides." not in as_field

    def _shows_part(self, role: str, kind: str) -> bool:
        if (role, kind) not in self._shown_parts:
            before = {"user": [], "system": [], "tool": tool_probe().messages[:2]}
            after = [_QUESTION] * (role == "system")
            without, once, twice = (
                self._text([*before.get(role, [_QUESTION]), {"role": role, "content": c}, *after])
                for c in (Parts([{"type": kind}] * n + _as_parts("!")) for n in range(3))
            )
            self._shown_parts[role, kind] = None not in (without, once) and without != once != twice
        return self._shown_parts[role, kind]

    @functools.cached_property
    def _call_shapes(self) -> Mapping[object, _CallShape]:
        """What to give for a call whose content is absent, and for one whose content is empty."""

        def shown(content: Any, arguments: Any) -> str | None:
            question, call, reply = (chat := tool_probe(arguments)).messages
            text = self._text([question, _with_content(call, content), reply], chat.variables)
            # Text that is encoded again has a backslash before each quote.
            return text if text and "Hull" in text and 'Hull\\"' not in text else None

        options, sizes = [], []
        for content in (_ABSENT, "", None):
            of_object = shown(content, _PROBE_ARGUMENTS)
            of_text = shown(content, json.dumps(_PROBE_ARGUMENTS))
            if text := of_object or of_text:
                # Gemma 4 prints text as it is, but has a notation of its own for objects.
                options.append(_CallShape(content, bool(of_object), of_text == text))
                sizes.append(len("".join(text.split())))
        # Given the wrong kind of nothing, a template may print "None", or add an empty answer.
        best = [option for option, size in zip(options, sizes) if size == min(sizes)]
        # A template that shows no call at all gets one that it can be seen to leave out.
        best = best or [_CallShape("", True, True)]
        return {_ABSENT: best[0], "": next((x for x in best if x.content == ""), best[0])}

    @functools.cached_property
    def _pairs_by_id(self) -> bool:
        """Whether the template finds each reply's call by an id that it does not print."""
        question, call, reply = (chat := tool_probe()).messages
        bare = {name: call["tool_calls"][0][name] for name in ("type", "function")}
        turns = [self._shaped({**call, "tool_calls": [bare]}), {**reply, "tool_call_id": None}]
        messages = [question, *[{k: v for k, v in m.items() if v is not None} for m in turns] * 2]
        without, linked = (
            self._text(version, chat.variables)
            for version in (messages, _linked(messages, _short_id, keeps_ids=False))
        )
        return linked is not None and linked != without and "call0000" not in linked


def _wrapped_tools(tools: Sequence[Mapping[str, Any]]) -> list[Mapping[str, Any]]:
    """Puts each bare schema of a function into OpenAI's wrapper."""
    return [t if "function" in t else {"type": "function", "function": t} for t in tools]


def _as_parts(content: Any) -> Parts:
    if isinstance(content, Parts):
        return content
    return Parts([{"type": "text", "text": content}] if isinstance(content, str) else [])


def _with_content(message: Message, content: Any) -> Message:
    if content is _ABSENT:
        return {name: value for name, value in message.items() if name != "content"}
    return {**message, "content": content}


def _with_arguments(call: Mapping[str, Any], arguments: Any) -> Mapping[str, Any]:
    return {**call, "function": {**call["function"], "arguments": arguments}}


def _with_text_content(message: Message) -> Message:
    """Joins parts that are all text, and writes any other data as JSON."""
    content = message.get("content", "")
    if isinstance(content, Parts):
        if all(part["type"] == "text" for part in content):
            return {**message, "content": "".join(part["text"] for part in content)}
    elif not isinstance(content, str):
        return {**message, "content": json.dumps(content, ensure_ascii=False)}
    return message


def _linked(
    messages: Sequence[Message], make_id: Callable[[str, int], str], *, keeps_ids: bool
) -> list[Message]:
    """Gives each call an id, and each reply its call's id and name.

    A reply that names no call belongs to the first that has none yet.
    """
    numbers = itertools.count()
    waiting: list[tuple[Any, Mapping[str, Any]]] = []  # each call's old id, and the new call
    result: list[Message] = []
    for message in messages:
        if "tool_calls" in message:
            waiting = []
            for call in message["tool_calls"]:
                new_id = make_id(call["function"]["name"], next(numbers))
                new_id = call.get("id", new_id) if keeps_ids else new_id
                waiting.append((call.get("id"), {**call, "id": new_id}))
            message = {**message, "tool_calls": [call for _, call in waiting]}
        elif message["role"] == "tool" and waiting:
            named = (n for n, (old, _) in enumerate(waiting) if old == message.get("tool_call_id"))
            _, call = waiting.pop(next(named, 0))
            message = {"name": call["function"]["name"], **message, "tool_call_id": call["id"]}
        result.append(message)
    return result
