"""Lays a rendered chat out in pieces, and finds those that count for the loss."""

from __future__ import annotations

import bisect
import itertools
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from tfpp.ops.chat.controls import Controls
from tfpp.ops.chat.template import Message, Rendered, RenderError, Template
from tfpp.ops.chat.traced import CONTENT, NO_MESSAGE, Span

_UNIT = re.compile(r"<[^<>\s]*>|\w+|.", re.DOTALL)  # a tag, a word or a character


class Piece(NamedTuple):
    text: str  # with control tokens respelled
    answer: int  # the assistant's message in whose loss it counts, or NO_MESSAGE
    starts_chunk: bool  # nothing before it affects its tokens
    source: Span | None  # where in the chat it came from; None for the template's own text


class Formatter:
    """Turns chats into pieces by running the template."""

    def __init__(self, template: Template, controls: Controls, *, finds_answers: bool) -> None:
        self.template, self.controls = template, controls
        self._finds_answers = finds_answers
        # With the tokenizer, this decides every result.
        self.identity = template.identity, controls.protected is None, finds_answers
        self._header = _UNIT.findall(_assistant_header(template))

    def pieces(self, messages: Sequence[Message], tools: Any = None) -> list[Piece]:
        rendered = self.template.render(messages, tools, self.controls.protected)
        chat = _Chat(rendered, self.controls)
        if not self._finds_answers:
            return chat.pieces([])
        if self.template.has_generation_blocks:
            return chat.pieces(chat.generations())
        answers = []
        for number, message in enumerate(messages):
            if message.get("role") != "assistant":
                continue
            spans = chat.answer(number, self._header)
            if spans and chat.holds_replies(number):
                # Gemma writes the tools' replies in the turn that called them.
                alone = self.template.render(messages[: number + 1], tools).text
                start, end = spans[0][:2]
                shared = _shared_start(_UNIT.findall(alone, start), rendered.text[start:end])
                spans = [spans[0]._replace(end=start + len(shared)), *chat.content(number)]
            answers += spans
        return chat.pieces(answers)


def _assistant_header(template: Template) -> str:
    """Returns what starts both an assistant's turn and the prompt for one."""
    chat = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "!"}]
    try:
        both, question, prompt = (
            template.render(messages, add_generation_prompt=prompts)
            for messages, prompts in ((chat, False), (chat[:1], False), (chat[:1], True))
        )
    except RenderError:
        return ""
    if 1 not in both.turns or not both.spans:
        return ""
    head = both.text[both.turns[1][0] : both.spans[-1].start]
    if prompt.text == question.text or 0 not in prompt.turns:
        return head
    return _shared_start(_UNIT.findall(head), prompt.text[prompt.turns[0][1] :])


def _shared_start(units: Sequence[str], text: str) -> str:
    pairs = zip(units, _UNIT.finditer(text))
    return "".join(unit for unit, _ in itertools.takewhile(lambda p: p[0] == p[1][0], pairs))


class _Chat:
    def __init__(self, rendered: Rendered, controls: Controls) -> None:
        self._rendered, self._controls = rendered, controls
        self._text, self._spans = rendered.text, rendered.spans
        self._span_starts = [span.start for span in self._spans]
        self._by_message: dict[int, list[Span]] = {}
        for span in self._spans:
            self._by_message.setdefault(span.message, []).append(span)
        edges = [0, *(at for span in self._spans for at in span[:2]), len(self._text)]
        self._tokens = [
            match
            for start, end in zip(edges[::2], edges[1::2])
            for match in controls.pattern.finditer(self._text, start, end)
        ]
        self._token_starts = [match.start() for match in self._tokens]

    def generations(self) -> list[Span]:
        """Returns the template's own spans, each with the message that it was written for."""
        result = []
        for block in self._rendered.generations:
            turns = [n for n, (a, b) in self._rendered.turns.items() if a <= block.start < b]
            # A block outside the loop goes with the text in it, or else with the text before it.
            before = self._spans[: bisect.bisect_right(self._span_starts, block.end)][-1:]
            number = turns[0] if turns else max([0, *(span.message for span in before)])
            result.append(block._replace(message=number))
        return result

    def answer(self, number: int, header: Sequence[str]) -> list[Span]:
        """Returns the span of an assistant's message, up to its end-of-turn token, if it shows."""
        turn = self._rendered.turns.get(number)
        own = self._by_message.get(number, [])
        own = [s for s in own if s.field != "name" and (not turn or turn[0] <= s.start <= turn[1])]
        is_plain = all(span.field == CONTENT for span in own) and not any(
            self._text[before.end : after.start].strip() for before, after in zip(own, own[1:])
        )
        if own and (is_plain or not turn):
            start, end = own[0].start, own[-1].end
            limit = self._without_space(end, turn[1]) if turn else end
            tokens = self._tokens_in(end, limit)
            return [
                Span(start, tokens[0].end() if tokens else self._closed(limit), number, CONTENT)
            ]
        if not turn:
            return []
        # Reasoning and tool calls count with the tags around them.
        start = turn[0] + len(_shared_start(header, self._text[turn[0] : turn[1]]))
        end = self._without_space(own[-1].end if own else start, turn[1])
        if not any(token.end() == end for token in self._tokens_in(start, end)):
            end = self._closed(end)
        return [Span(min([start, *(span.start for span in own)]), end, number, CONTENT)]

    def content(self, number: int) -> list[Span]:
        return [span for span in self._by_message.get(number, []) if span.field == CONTENT]

    def holds_replies(self, number: int) -> bool:
        """Whether the next message shows inside this one's turn."""
        start, end = self._rendered.turns.get(number, (0, 0))
        return any(start < span.start < end for span in self._by_message.get(number + 1, []))

    def _without_space(self, start: int, end: int) -> int:
        return start + len(self._text[start:end].rstrip())

    def _closed(self, end: int) -> int:
        """Some templates write the token that ends a turn only as the next one starts."""
        index = bisect.bisect_left(self._token_starts, end)
        for token in self._tokens[index : index + 1]:
            spans = self._spans[bisect.bisect_right(self._span_starts, end) :][:1]
            follows = not self._text[end : token.start()].strip()
            is_first = not any(span.start <= token.start() for span in spans)
            if follows and is_first and self._controls.can_end_turn(token[0]):
                return token.end()
        return end

    def _tokens_in(self, start: int, end: int) -> list[re.Match[str]]:
        first, last = (bisect.bisect_left(self._token_starts, at) for at in (start, end))
        return self._tokens[first:last]

    def pieces(self, answers: Sequence[Span]) -> list[Piece]:
        # Where the loss starts or ends, tokens are counted from the start of the chunk.
        cuts = [t.start() for t in self._tokens if self._controls.can_start_chunk(t[0])]
        places = [bisect.bisect_right(cuts, at) for s in answers for at in (s.start, s.end - 1)]
        chunk_starts = {0, *(cuts[place - 1] for place in places if place)}
        edges = sorted(
            {
                *chunk_starts,
                len(self._text),
                *(at for s in (*answers, *self._spans) for at in s[:2]),
            }
        )
        sources = _covering(self._spans, edges)
        result = []
        for start, end, source, answer in zip(edges, edges[1:], sources, _covering(answers, edges)):
            text = self._text[start:end]
            for token in reversed(self._tokens_in(start, end)):
                at, rest = token.start() - start, token.end() - start
                text = text[:at] + self._controls.spelling(token[0]) + text[rest:]
            number = answer.message if answer else NO_MESSAGE
            result.append(Piece(text, number, start in chunk_starts, source))
        return result


def _covering(spans: Sequence[Span], edges: Sequence[int]) -> list[Span | None]:
    """Returns the span that covers the stretch after each edge."""
    result: list[Span | None] = [None] * len(edges)
    for span in spans:
        first, last = (bisect.bisect_left(edges, at) for at in span[:2])
        result[first:last] = [span] * (last - first)
    return result
