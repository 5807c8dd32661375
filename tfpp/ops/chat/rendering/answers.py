"""Finds the text of a rendered chat that counts for the loss: what the model itself would write.

That is each answer, from after its header (such as "<|im_start|>assistant") up to and including its
stop token. Few templates say where those are. They are found from the origins of the text, from the
turn that the template's loop wrote for each message, and from probes.
"""

from __future__ import annotations

import functools
import re
from collections.abc import Sequence
from typing import Callable

from tfpp.ops.chat.jinja.template import RenderedChat, RenderError
from tfpp.ops.chat.jinja.tracing import CONTENT, TextSpan
from tfpp.ops.chat.messages.conversation import Conversation, Message, make_plain_chat
from tfpp.ops.chat.rendering.adapter import TemplateAdapter, make_tool_probe
from tfpp.ops.chat.rendering.control_tokens import ControlTokens
from tfpp.ops.chat.rendering.indexed_chat import IndexedChat

# Texts are compared in units of a tag, a word or a character, so that no match ends inside a tag.
_UNIT = re.compile(r"<[^<>\s]*>|\w+|.", re.DOTALL)
# The tags that a template writes for reasoning where there is none. The header may have the first.
_EMPTY_REASONING = re.compile(r"(\s*[<\[][^<>\[\]\s]*think[^<>\[\]\s]*[>\]])+\s*", re.IGNORECASE)
_CLOSING_TAG = re.compile("/|end", re.IGNORECASE)
# In every probe, these are the numbers of the first two messages.
_QUESTION, _ANSWER = 0, 1


class AnswerFinder:
    """Finds the answers in the chats of one template, and the stop tokens that they lack."""

    def __init__(self, adapter: TemplateAdapter, control_tokens: ControlTokens) -> None:
        self._adapter, self._control_tokens = adapter, control_tokens
        self._marks_own_answers = adapter.template.has_generation_blocks
        self._last_stops: dict[bool, str] = {}

    def find_answers(
        self,
        chat: IndexedChat,
        messages: Sequence[Message],
        render_first: Callable[[int], RenderedChat],
    ) -> list[TextSpan]:
        """Returns the spans that count. `render_first(n)` renders only the first n messages."""
        if self._marks_own_answers:
            return _find_generation_blocks(chat)
        answers = []
        for number, message in enumerate(messages):
            answer = self._find_answer(chat, number) if message["role"] == "assistant" else None
            if answer and _has_next_message_inside(chat, number):
                answers += self._without_tool_replies(chat, answer, render_first(number + 1).text)
            elif answer:
                answers.append(answer)
        return answers

    def add_last_stop(self, rendered: RenderedChat, messages: Sequence[Message]) -> RenderedChat:
        """Ends a chat's last answer with its stop token, if the template has yet to write that.

        GLM, for one, has no token that closes a turn. It stops on the token that opens the next.
        """
        if messages[-1]["role"] != "assistant" or self._marks_own_answers:
            return rendered
        is_call = "tool_calls" in messages[-1]
        if is_call not in self._last_stops:
            self._last_stops[is_call] = self._probe_last_stop(is_call)
        return rendered._replace(text=rendered.text + self._last_stops[is_call])

    def find_missing_stops(
        self, chat: IndexedChat, messages: Sequence[Message], answers: Sequence[TextSpan]
    ) -> dict[int, str]:
        """Returns the stop tokens that tool calls lack, by position. DeepSeek V3's may lack one."""
        # Of several spans for one message, the first is the call.
        calls = {s.message: s for s in reversed(answers) if "tool_calls" in messages[s.message]}
        if not calls or self._marks_own_answers or not self._answer_stop:
            return {}
        token_ends = {token.end() for token in chat.tokens}
        return {
            call.end: self._answer_stop for call in calls.values() if call.end not in token_ends
        }

    def _find_answer(self, chat: IndexedChat, number: int) -> TextSpan | None:
        """Returns the span of an assistant's message, or None if it wrote nothing."""
        turn = chat.turns.get(number)
        spans = [span for span in chat.by_message.get(number, []) if span.field != "name"]
        if turn:
            spans = [span for span in spans if turn[0] <= span.start <= turn[1]]
        if not (spans or turn):
            return None
        if spans and _is_plain_text(chat, spans):
            end = self._end_plain_answer(chat, spans[-1].end, turn[1] if turn else spans[-1].end)
            return TextSpan(spans[0].start, end, number, CONTENT)
        start, end = self._find_tagged_answer(chat, spans, *(turn or self._find_turn(chat, spans)))
        return TextSpan(start, end, number, CONTENT)

    def _end_plain_answer(self, chat: IndexedChat, text_end: int, turn_end: int) -> int:
        """Returns where the stop token ends that follows a plain answer's text."""
        limit = chat.trim_end(text_end, turn_end)
        tokens = chat.tokens_between(text_end, limit)
        if not tokens:
            return self._extend_to_stop(chat, limit)
        # Cohere closes the response, and then closes the turn as it closes the user's.
        second = chat.token_after(tokens[0].end()) if len(tokens) > 1 else None
        closes_too = second and second[0] in (self._question_stop, self._control_tokens.eos)
        return tokens[1 if closes_too else 0].end()

    def _find_tagged_answer(
        self, chat: IndexedChat, spans: Sequence[TextSpan], turn_start: int, turn_end: int
    ) -> tuple[int, int]:
        """Finds an answer with reasoning or tool calls, which count with the tags around them."""
        start = turn_start + len(_common_prefix(self._header, chat.text[turn_start:turn_end]))
        text_start = spans[0].start if spans else turn_end
        if tags := _EMPTY_REASONING.match(chat.text, start, text_start):
            # A lone opening tag belongs to the reasoning that follows it.
            may_be_reasoning = spans and not spans[0].field.startswith("tool_calls")
            if not may_be_reasoning or _CLOSING_TAG.search(tags[0]):
                start = tags.end()
        end = chat.trim_end(spans[-1].end if spans else start, turn_end)
        following = chat.token_after(end)
        if self._stops_on_next_turn or (following and following[0] == self._answer_stop):
            end = self._extend_to_stop(chat, end)
        return min(start, text_start), end

    def _find_turn(self, chat: IndexedChat, spans: Sequence[TextSpan]) -> tuple[int, int]:
        """Finds a turn that was written outside the template's loop, by its header and its stop."""
        first, last = spans[0].start, spans[-1].end
        previous_end = max((span.end for span in chat.spans if span.start < first), default=0)
        next_start = min((s.start for s in chat.spans if s.start >= last), default=len(chat.text))
        header = "".join(self._header)
        start = chat.text.rfind(header, previous_end, first) if header else -1
        stops = [t for t in chat.tokens_between(last, next_start) if t[0] == self._answer_stop]
        if start < 0 or not stops:
            raise RenderError(
                "does not show where an answer with reasoning or a tool call starts and ends. Put "
                "{% generation %} blocks around its answers"
            )
        return start, stops[0].end()

    def _without_tool_replies(
        self, chat: IndexedChat, answer: TextSpan, text_before_replies: str
    ) -> list[TextSpan]:
        """Splits an answer that has the tools' replies inside it, as Gemma 4 writes them."""
        units = _UNIT.findall(text_before_replies, answer.start)
        calls_end = answer.start + len(_common_prefix(units, chat.text[answer.start : answer.end]))
        content = [s for s in chat.by_message[answer.message] if s.field.startswith(CONTENT)]
        spans = [answer._replace(end=calls_end), *content]
        return [span._replace(end=self._extend_to_stop(chat, span.end)) for span in spans]

    def _extend_to_stop(self, chat: IndexedChat, end: int) -> int:
        """Some templates write the token that ends a turn only as the next one starts."""
        token = chat.token_after(end)
        return token.end() if token and self._control_tokens.can_end_turn(token[0]) else end

    # The rest is what probes show about the template.

    def _probe(self, chat: Conversation, *, prompts: bool = False) -> IndexedChat | None:
        """Renders a made-up chat, unless the template refuses it."""
        try:
            protected = self._control_tokens.protected
            rendered = self._adapter.render(chat, protected, add_generation_prompt=prompts)
        except RenderError:
            return None
        return IndexedChat(rendered, self._control_tokens.pattern)

    def _probe_last_stop(self, is_call: bool) -> str:
        """Compares how an answer ends when it is the last message with how it ends when not."""
        probe = make_tool_probe() if is_call else make_plain_chat("?", "!", "?")
        last, followed = (
            self._probe(probe._replace(messages=probe.messages[:2])),
            self._probe(probe),
        )
        if last is None or followed is None:
            return ""
        answer = self.find_answers(followed, probe.messages, lambda _: last.rendered)[0]
        written = last.text[last.end_of_message(_ANSWER) :]
        full_ending = followed.text[followed.end_of_message(_ANSWER) : answer.end]
        find_token = self._control_tokens.pattern.search
        if full_ending.startswith(written) and find_token(full_ending, len(written)):
            return full_ending[len(written) :]
        if is_call:
            return "" if find_token(written) else self._probe_last_stop(is_call=False)
        # Falcon's template has no stop token at all.
        return "" if written.strip() else full_ending.strip() or self._control_tokens.eos

    @functools.cached_property
    def _plain_probe(self) -> IndexedChat | None:
        """A question and its answer, and a further question unless the template refuses that."""
        return self._probe(make_plain_chat("?", "!", "?")) or self._probe(make_plain_chat("?", "!"))

    @functools.cached_property
    def _header(self) -> list[str]:
        """The units that start an assistant's turn, as far as a generation prompt has them too."""
        plain = self._plain_probe
        question = self._probe(make_plain_chat("?"))
        prompt = self._probe(make_plain_chat("?"), prompts=True)
        if not (plain and question and prompt):
            return []
        if _ANSWER not in plain.turns:
            shared = _common_prefix(_UNIT.findall(question.text), prompt.text)
            return _UNIT.findall(prompt.text, len(shared))
        turn_start, text_start = plain.turns[_ANSWER][0], plain.by_message[_ANSWER][-1].start
        header = _UNIT.findall(plain.text, turn_start, text_start)
        after_question = prompt.text[prompt.end_of_message(_QUESTION) :]
        while prompt.text != question.text and "".join(header) not in after_question:
            header.pop()
        return header

    @functools.cached_property
    def _question_stop(self) -> str:
        return self._probe_token_after(_QUESTION)

    @functools.cached_property
    def _answer_stop(self) -> str:
        return self._probe_token_after(_ANSWER)

    def _probe_token_after(self, number: int) -> str:
        plain = self._plain_probe
        token = plain and plain.token_after(plain.end_of_message(number))
        return token[0] if token else ""

    @functools.cached_property
    def _stops_on_next_turn(self) -> bool:
        plain = self._plain_probe
        if plain is None or _ANSWER not in plain.turns:
            return False
        return not plain.text[plain.end_of_message(_ANSWER) : plain.turns[_ANSWER][1]].strip()


def _find_generation_blocks(chat: IndexedChat) -> list[TextSpan]:
    """Returns the spans that the template marked, each with the message that it was written for."""
    answers = []
    for block in chat.rendered.generations:
        numbers = [n for n, (start, end) in chat.turns.items() if start <= block.start < end]
        if not numbers:
            # A block outside the loop goes with the text in it, or else with the text before it.
            count = chat.count_spans_up_to(block.end)
            numbers = [max(chat.spans[count - 1].message, 0) if count else 0]
        answers.append(block._replace(message=numbers[0]))
    return answers


def _is_plain_text(chat: IndexedChat, spans: Sequence[TextSpan]) -> bool:
    """Whether the spans are all content, with nothing but whitespace between them."""
    between = (chat.text[before.end : after.start] for before, after in zip(spans, spans[1:]))
    return all(span.field.startswith(CONTENT) for span in spans) and not "".join(between).strip()


def _has_next_message_inside(chat: IndexedChat, number: int) -> bool:
    start, end = chat.turns.get(number, (0, 0))
    return any(start < span.start < end for span in chat.by_message.get(number + 1, []))


def _common_prefix(units: Sequence[str], text: str) -> str:
    end = 0
    for unit, match in zip(units, _UNIT.finditer(text)):
        if unit != match[0]:
            break
        end = match.end()
    return text[:end]
