"""Gives a template each conversation in the form that it expects.

Templates disagree on whether content is a string or a list of parts, whether a call's arguments are
an object or JSON text, and what stands for no content. Probes show what this one needs. Beyond
that, a chat goes in as the data has it, so that its ids are those of transformers. Only if the
template then fails, or leaves something out, is the chat changed further.
"""

from __future__ import annotations

import functools
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Callable, NamedTuple

from tfpp.ops.chat.jinja.template import ChatTemplate, RenderedChat, RenderError
from tfpp.ops.chat.jinja.tracing import Observer
from tfpp.ops.chat.messages.conversation import (
    REASONING,
    ChatError,
    ContentParts,
    Conversation,
    Message,
    decode_json,
)
from tfpp.ops.chat.rendering.omissions import LEAVES_OUT, check_complete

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
_ABSENT = object()  # As content, it means that the message has no such field.


class _CallForm(NamedTuple):
    """A form of message with a tool call that a template can render."""

    no_content: Any  # _ABSENT, "" or None
    takes_object: bool  # Whether the arguments may be a dict,
    takes_text: bool  # and whether they may be JSON text.


def make_tool_probe(arguments: Any = _PROBE_ARGUMENTS) -> Conversation:
    """Returns a made-up chat of a question, a tool call and the tool's reply."""
    function = {"name": "tides", "arguments": arguments}
    call = {"type": "function", "id": "call00000", "function": function}
    reply = {"role": "tool", "content": "High", "name": "tides", "tool_call_id": "call00000"}
    messages: list[Message] = [_QUESTION, {"role": "assistant", "tool_calls": [call]}, reply]
    return Conversation(messages, {"tools": [_PROBE_TOOL]})


class TemplateAdapter:
    """Renders chats of the standard form with one template."""

    def __init__(self, template: ChatTemplate) -> None:
        self.template = template
        self._supported_parts: dict[tuple[str, str], bool] = {}

    def render(
        self,
        chat: Conversation,
        protected: re.Pattern[str] | None = None,
        observer: Observer = None,
        **overrides: Any,
    ) -> RenderedChat:
        """Renders all of a chat, or raises RenderError. See `ChatTemplate.render`."""
        return self._try_variants(chat, protected=protected, observer=observer, **overrides)[0]

    def adapt_variables(self, chat: Conversation) -> Mapping[str, Any]:
        """Returns a chat's tools and documents in a form that the template renders."""
        return self._try_variants(chat)[1].variables

    def _try_variants(
        self, chat: Conversation, **options: Any
    ) -> tuple[RenderedChat, Conversation]:
        """Returns the first variant of a chat that the template renders whole, after its text."""
        if self._needs_tool_list and "tools" not in chat.variables:
            options.setdefault("tools", [])
        failures = []
        for variant in self._make_variants(chat):
            render: Callable[[Sequence[Message]], RenderedChat] = functools.partial(
                self.template.render, chat_variables=variant.variables, **options
            )
            try:
                messages = [self._adapt_message(message) for message in variant.messages]
                rendered = render(messages)
                check_complete(messages, variant.variables, rendered, render)
                return rendered, variant
            except RenderError as error:
                failures.append(error)
        raise failures[-1]

    def _make_variants(self, chat: Conversation) -> Iterator[Conversation]:
        """Yields the chat as it is, and then with more and more of what templates can ask for."""
        calls = [call for message in chat.messages for call in message.get("tool_calls", ())]
        if any("id" not in call for call in calls) and self._pairs_by_id:
            yield chat._replace(messages=_link_calls(chat.messages, _short_id, keeps_ids=True))
        else:
            yield chat
        variables = dict(chat.variables)
        if "tools" in variables:
            variables["tools"] = [_wrap_tool(tool) for tool in variables["tools"]]
        messages = [_with_text_content(message) for message in chat.messages]
        previous = Conversation(chat.messages, chat.variables)
        for make_id, keeps_ids in [(_short_id, True), (_named_id, False), (_short_id, False)]:
            variant = Conversation(_link_calls(messages, make_id, keeps_ids=keeps_ids), variables)
            if variant != previous:
                yield variant
            previous = variant

    def _adapt_message(self, given: Message) -> Message:
        message = dict(given)
        content = message.get("content", _ABSENT)
        if "tool_calls" in message:
            message["tool_calls"] = [self._adapt_call(call) for call in message["tool_calls"]]
            allowed = [form.no_content for form in self._call_forms]
            if content is _ABSENT or (content == "" and "" not in allowed):
                content = allowed[0]
        if isinstance(content, ContentParts):
            for kind in sorted({part["type"] for part in content} - {"text"}):
                if not self._supports_part(message["role"], kind):
                    what = f"the {kind} in a message of the {message['role']}"
                    raise RenderError(f"{LEAVES_OUT} {what}")
        if REASONING in message and self._needs_reasoning_as_part:
            thinking = {"type": "thinking", "thinking": message.pop(REASONING)}
            content = ContentParts([thinking, *_as_parts(content)])
        elif isinstance(content, str) and self._needs_parts:
            content = _as_parts(content)
        return _with_content(message, content)

    def _adapt_call(self, call: Mapping[str, Any]) -> Mapping[str, Any]:
        arguments, form = call["function"]["arguments"], self._call_forms[0]
        # Text that starts with a quote has been encoded twice.
        if isinstance(arguments, str) and (not form.takes_text or arguments.startswith('"')):
            arguments = decode_json(arguments, "The arguments of a tool call")
            if not isinstance(arguments, dict):
                raise ChatError("The arguments of a tool call must be a JSON object.")
        if isinstance(arguments, dict) and not form.takes_object:
            arguments = json.dumps(arguments, ensure_ascii=False)
        return {**call, "function": {**call["function"], "arguments": arguments}}

    # The rest is what probes show about the template.

    def _probe(self, messages: Sequence[Message], variables: Any = None, **overrides: Any) -> Any:
        """Returns the text that the template makes of a made-up chat, or None if it fails."""
        if variables is None and "tools" not in overrides and self._needs_tool_list:
            overrides["tools"] = []
        try:
            return self.template.render(messages, variables, **overrides).text
        except RenderError:
            return None

    def _is_rendered(self, word: str, messages: Sequence[Message]) -> bool:
        return word in (self._probe(messages) or "")

    @functools.cached_property
    def _needs_tool_list(self) -> bool:
        """Templates that are meant for tools alone go through them without asking if any exist."""
        if self.template.variables.get("tools") is not None:
            return False
        chat = [_QUESTION]
        return self._probe(chat, tools=None) is None and self._probe(chat, tools=[]) is not None

    @functools.cached_property
    def _needs_parts(self) -> bool:
        as_text, as_parts = (
            self._is_rendered("Tides?", [{"role": "user", "content": content}])
            for content in ("Tides?", _as_parts("Tides?"))
        )
        return as_parts and not as_text

    @functools.cached_property
    def _needs_reasoning_as_part(self) -> bool:
        parts = ContentParts([{"type": "thinking", "thinking": "Tides."}, *_as_parts("!")])
        as_field, as_part = (
            self._is_rendered("Tides.", [_QUESTION, {"role": "assistant", **fields}])
            for fields in ({"content": "!", REASONING: "Tides."}, {"content": parts})
        )
        return as_part and not as_field

    def _supports_part(self, role: str, kind: str) -> bool:
        """Whether each further part of a kind such as "image" changes the template's text."""
        if (role, kind) not in self._supported_parts:
            leads = {"user": [], "system": [], "tool": make_tool_probe().messages[:2]}
            before, after = leads.get(role, [_QUESTION]), [_QUESTION] if role == "system" else []
            texts = []
            for count in range(3):
                content = ContentParts([{"type": kind}] * count + _as_parts("!"))
                texts.append(self._probe([*before, {"role": role, "content": content}, *after]))
            none, one, two = texts
            self._supported_parts[role, kind] = None not in (none, one) and none != one != two
        return self._supported_parts[role, kind]

    @functools.cached_property
    def _call_forms(self) -> list[_CallForm]:
        """The forms of a tool call that the template renders well, with the preferred one first."""

        def render_call(content: Any, arguments: Any) -> str | None:
            probe = make_tool_probe(arguments)
            question, call, reply = probe.messages
            text = self._probe([question, _with_content(call, content), reply], probe.variables)
            # Text that is encoded again has a backslash before each quote.
            return text if text and "Hull" in text and 'Hull\\"' not in text else None

        forms, sizes = [], []
        for content in (_ABSENT, "", None):
            from_object = render_call(content, _PROBE_ARGUMENTS)
            from_text = render_call(content, json.dumps(_PROBE_ARGUMENTS))
            if text := from_object or from_text:
                # Gemma 4 prints text as it is, but has a notation of its own for objects.
                forms.append(_CallForm(content, bool(from_object), from_text == text))
                sizes.append(len("".join(text.split())))
        # With the wrong value for no content, a template may print "None" or add an empty answer.
        shortest = [form for form, size in zip(forms, sizes) if size == min(sizes)]
        # A template that renders no call still gets one, so that its omission is reported.
        return shortest or [_CallForm("", takes_object=True, takes_text=True)]

    @functools.cached_property
    def _pairs_by_id(self) -> bool:
        """Whether the template finds each reply's call by an id that it does not print."""
        probe = make_tool_probe()
        question, message, reply = probe.messages
        call = {name: message["tool_calls"][0][name] for name in ("type", "function")}
        exchange = [self._adapt_message({**message, "tool_calls": [call]}), reply]
        exchange = [
            {
                name: value
                for name, value in each.items()
                if value is not None and name != "tool_call_id"
            }
            for each in exchange
        ]
        messages = [question, *exchange, *exchange]
        without_ids = self._probe(messages, probe.variables)
        with_ids = self._probe(_link_calls(messages, _short_id, keeps_ids=False), probe.variables)
        return with_ids not in (None, without_ids) and "call0000" not in with_ids


def _wrap_tool(tool: Mapping[str, Any]) -> Mapping[str, Any]:
    """Puts the bare schema of a function into OpenAI's wrapper."""
    return tool if "function" in tool else {"type": "function", "function": tool}


def _as_parts(content: Any) -> ContentParts:
    if isinstance(content, ContentParts):
        return content
    return ContentParts([{"type": "text", "text": content}] if isinstance(content, str) else [])


def _with_content(message: Message, content: Any) -> Message:
    if content is _ABSENT:
        return {name: value for name, value in message.items() if name != "content"}
    return {**message, "content": content}


def _with_text_content(message: Message) -> Message:
    """Joins parts that are all text, and writes any other data as JSON."""
    content = message.get("content", "")
    if isinstance(content, ContentParts):
        if all(part["type"] == "text" for part in content):
            return {**message, "content": "".join(part["text"] for part in content)}
    elif not isinstance(content, str):
        return {**message, "content": json.dumps(content, ensure_ascii=False)}
    return message


def _short_id(name: str, number: int) -> str:
    """Mistral's templates refuse any id but one of nine letters and digits."""
    return f"call{number:05}"


def _named_id(name: str, number: int) -> str:
    """Some of Kimi's templates print a call's id in place of its name."""
    return f"functions.{name}:{number}"


def _link_calls(
    messages: Sequence[Message], make_id: Callable[[str, int], str], *, keeps_ids: bool
) -> list[Message]:
    """Gives each call an id, and each reply its call's id and name.

    A reply that names no call belongs to the first call that has no reply yet.
    """
    numbers = itertools.count()
    waiting: list[tuple[Any, Mapping[str, Any]]] = []  # Each call's old id, and the new call.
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
            old_ids, named = [old_id for old_id, _ in waiting], message.get("tool_call_id")
            _, call = waiting.pop(old_ids.index(named) if named in old_ids else 0)
            message = {"name": call["function"]["name"], **message, "tool_call_id": call["id"]}
        result.append(message)
    return result
