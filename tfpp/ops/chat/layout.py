"""Turns a conversation into pieces of text, each of which counts for the loss or does not."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tfpp.ops.chat.answers import AnswerFinder, Layout
from tfpp.ops.chat.controls import Controls
from tfpp.ops.chat.conversation import Conversation
from tfpp.ops.chat.omissions import check_last_reasoning
from tfpp.ops.chat.shapes import Shaper
from tfpp.ops.chat.template import Rendered, RenderError
from tfpp.ops.chat.traced import CONTENT, NO_MESSAGE, Span


class Piece(NamedTuple):
    text: str  # with control tokens respelled
    answer: int  # the assistant's message in whose loss it counts, or NO_MESSAGE
    starts_chunk: bool  # nothing before it affects its tokens
    source: Span | None  # where in the chat it came from; None for the template's own text


class Formatter:
    """Turns chats into pieces by running the template."""

    def __init__(
        self, shaper: Shaper, controls: Controls, *, finds_answers: bool, drop_reasoning: bool
    ) -> None:
        self.template, self.controls = shaper.template, controls
        self._shaper, self._finder = shaper, AnswerFinder(shaper, controls)
        self._finds_answers, self._drop_reasoning = finds_answers, drop_reasoning
        # With the tokenizer, this decides every result for a chat of plain text.
        self.identity = self.template.identity, controls.marked, finds_answers

    def pieces(self, chat: Conversation) -> list[Piece]:
        """Raises RenderError if the template fails on the chat, or leaves some of it out."""
        messages = chat.messages
        variables = {**self.template.variables, **chat.variables}
        rendered = self._shaper.render(chat, self.controls.protected)
        is_open = variables["continue_final_message"]
        is_whole = not (is_open or variables["add_generation_prompt"])
        if is_open:
            rendered = _left_open(rendered, len(messages) - 1)
        if is_whole:
            if not self._drop_reasoning:
                check_last_reasoning(messages, rendered)
            rendered = self._finder.with_stop(rendered, messages)

        def render_first(count: int) -> Rendered:
            return self._shaper.render(chat._replace(messages=messages[:count]))

        layout = Layout(rendered, self.controls)
        answers = self._finder.answers(layout, messages, render_first)
        stops = self._finder.stops_after_calls(layout, messages, answers) if is_whole else {}
        return self._cut(layout, answers if self._finds_answers else [], stops)

    def _cut(
        self, layout: Layout, answers: Sequence[Span], stops: Mapping[int, str]
    ) -> list[Piece]:
        # Where the loss starts or ends, tokens are counted from the start of the chunk.
        cuts = [t.start() for t in layout.tokens if self.controls.can_start_chunk(t[0])]
        places = [bisect.bisect_right(cuts, at) for s in answers for at in (s.start, s.end - 1)]
        chunk_starts = {0, *(cuts[place - 1] for place in places if place)}
        span_edges = (at for span in (*answers, *layout.spans) for at in span[:2])
        edges = sorted({*chunk_starts, len(layout.text), *span_edges, *stops})
        sources = _covering(layout.spans, edges)
        result = []
        for start, end, source, answer in zip(edges, edges[1:], sources, _covering(answers, edges)):
            text = layout.text[start:end]
            for token in reversed(layout.tokens_in(start, end)):
                at, rest = token.start() - start, token.end() - start
                text = text[:at] + self.controls.spelling(token[0]) + text[rest:]
            number = answer.message if answer else NO_MESSAGE
            result.append(Piece(text, number, start in chunk_starts, source))
            if end in stops:
                result.append(Piece(self.controls.spelling(stops[end]), number, False, None))
        return result


def _left_open(rendered: Rendered, number: int) -> Rendered:
    """Cuts off what follows the content of the last message, so that a model can continue it."""
    ends = [s.end for s in rendered.spans if s.message == number and s.field.startswith(CONTENT)]
    if not ends:
        raise RenderError("shows no text of the last message, so that cannot be continued")
    end = ends[-1]

    def cut(spans: Sequence[Span]) -> list[Span]:
        return [span._replace(end=min(span.end, end)) for span in spans if span.start <= end]

    return rendered._replace(
        text=rendered.text[:end],
        spans=cut(rendered.spans),
        generations=cut(rendered.generations),
        turns={n: (first, min(last, end)) for n, (first, last) in rendered.turns.items()},
    )


def _covering(spans: Sequence[Span], edges: Sequence[int]) -> list[Span | None]:
    """Returns the span that covers the stretch after each edge."""
    result: list[Span | None] = [None] * len(edges)
    for span in spans:
        first, last = (bisect.bisect_left(edges, at) for at in span[:2])
        result[first:last] = [span] * (last - first)
    return result
