"""Turns one conversation into pieces of text, each of which counts for the loss or does not."""

from __future__ import annotations

import bisect
from collections.abc import Mapping, Sequence

from tfpp.ops.chat.jinja.template import RenderedChat, RenderError
from tfpp.ops.chat.jinja.tracing import CONTENT, NO_MESSAGE, Observer, TextSpan
from tfpp.ops.chat.messages.conversation import Conversation
from tfpp.ops.chat.rendering.adapter import TemplateAdapter
from tfpp.ops.chat.rendering.answers import AnswerFinder
from tfpp.ops.chat.rendering.control_tokens import ControlTokens
from tfpp.ops.chat.rendering.indexed_chat import IndexedChat
from tfpp.ops.chat.rendering.omissions import check_last_reasoning
from tfpp.ops.chat.rendering.pieces import Piece


class ChatFormatter:
    """Turns chats into pieces by running one template.

    Args:
        adapter: The template.
        control_tokens: The tokenizer's special tokens.
        marks_answers: Whether the pieces must say which answer they are part of.
        drop_reasoning: Whether the template may leave out the reasoning of the last answer.
    """

    def __init__(
        self,
        adapter: TemplateAdapter,
        control_tokens: ControlTokens,
        *,
        marks_answers: bool,
        drop_reasoning: bool,
    ) -> None:
        self.template, self.control_tokens = adapter.template, control_tokens
        self._adapter, self._finder = adapter, AnswerFinder(adapter, control_tokens)
        self._marks_answers, self._drop_reasoning = marks_answers, drop_reasoning
        # With the tokenizer, this decides every result for a chat of plain text.
        self.cache_key = self.template.cache_key, control_tokens.reserved, marks_answers

    def make_pieces(self, chat: Conversation, observer: Observer = None) -> list[Piece]:
        """Raises RenderError if the template fails on the chat, or leaves some of it out."""
        messages = chat.messages
        variables = {**self.template.variables, **chat.variables}
        rendered = self._adapter.render(chat, self.control_tokens.protected, observer)
        is_finished = not (
            variables["continue_final_message"] or variables["add_generation_prompt"]
        )
        if variables["continue_final_message"]:
            rendered = _cut_after_content(rendered, len(messages) - 1)
        if is_finished:
            if not self._drop_reasoning:
                check_last_reasoning(messages, rendered)
            rendered = self._finder.add_last_stop(rendered, messages)

        def render_first(count: int) -> RenderedChat:
            return self._adapter.render(chat._replace(messages=messages[:count]), None, observer)

        indexed = IndexedChat(rendered, self.control_tokens.pattern)
        answers = self._finder.find_answers(indexed, messages, render_first)
        stops = self._finder.find_missing_stops(indexed, messages, answers) if is_finished else {}
        return self._split(indexed, answers if self._marks_answers else [], stops)

    def _split(
        self, chat: IndexedChat, answers: Sequence[TextSpan], stops: Mapping[int, str]
    ) -> list[Piece]:
        """Cuts the text wherever an answer, a span or a chunk starts or ends, and adds `stops`."""
        chunk_starts = self._choose_chunk_starts(chat, answers)
        span_edges = (edge for span in (*answers, *chat.spans) for edge in (span.start, span.end))
        edges = sorted({*chunk_starts, len(chat.text), *span_edges, *stops})
        covering = zip(_find_covering(chat.spans, edges), _find_covering(answers, edges))
        respell = self.control_tokens.respell
        pieces = []
        for start, end, (source, answer) in zip(edges, edges[1:], covering):
            text = chat.text[start:end]
            for token in reversed(chat.tokens_between(start, end)):
                text = (
                    text[: token.start() - start] + respell(token[0]) + text[token.end() - start :]
                )
            number = answer.message if answer else NO_MESSAGE
            pieces.append(Piece(text, number, start in chunk_starts, source))
            if end in stops:
                pieces.append(Piece(respell(stops[end]), number, False, None))
        return pieces

    def _choose_chunk_starts(self, chat: IndexedChat, answers: Sequence[TextSpan]) -> set[int]:
        """Starts a chunk at the last token before each edge of an answer.

        The text from a chunk's start to such an edge is tokenized twice, so it should be short.
        """
        can_start = self.control_tokens.can_start_chunk
        choices = [0, *(token.start() for token in chat.tokens if can_start(token[0]))]
        edges = (edge for answer in answers for edge in (answer.start, max(answer.end - 1, 0)))
        return {0, *(choices[bisect.bisect_right(choices, edge) - 1] for edge in edges)}


def _cut_after_content(rendered: RenderedChat, number: int) -> RenderedChat:
    """Cuts off what follows the content of the last message, so that a model can continue it."""
    ends = [s.end for s in rendered.spans if s.message == number and s.field.startswith(CONTENT)]
    if not ends:
        raise RenderError("shows no text of the last message, so that cannot be continued")
    end = ends[-1]

    def cut(spans: Sequence[TextSpan]) -> list[TextSpan]:
        return [span._replace(end=min(span.end, end)) for span in spans if span.start <= end]

    return rendered._replace(
        text=rendered.text[:end],
        spans=cut(rendered.spans),
        generations=cut(rendered.generations),
        turns={n: (first, min(last, end)) for n, (first, last) in rendered.turns.items()},
    )


def _find_covering(spans: Sequence[TextSpan], edges: Sequence[int]) -> list[TextSpan | None]:
    """Returns the span that covers the stretch after each edge, if any does."""
    result: list[TextSpan | None] = [None] * len(edges)
    for span in spans:
        first, last = bisect.bisect_left(edges, span.start), bisect.bisect_left(edges, span.end)
        result[first:last] = [span] * (last - first)
    return result
