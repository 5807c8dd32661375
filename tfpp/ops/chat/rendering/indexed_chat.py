"""Looks up the spans and the control tokens in a rendered chat, by message or by position."""

from __future__ import annotations

import bisect
import re

from tfpp.ops.chat.jinja.template import RenderedChat
from tfpp.ops.chat.jinja.tracing import TextSpan, find_gaps


class IndexedChat:
    """A rendered chat, and the control tokens that its template wrote.

    Attributes:
        rendered: The rendered chat. Its `text`, `spans` and `turns` are attributes here too.
        by_message: The spans of each message, by its number.
        tokens: The matches of `token_pattern` outside the chat's own text, in order.
    """

    def __init__(self, rendered: RenderedChat, token_pattern: re.Pattern[str]) -> None:
        self.rendered = rendered
        self.text, self.spans, self.turns = rendered.text, rendered.spans, rendered.turns
        self.by_message: dict[int, list[TextSpan]] = {}
        for span in self.spans:
            self.by_message.setdefault(span.message, []).append(span)
        self.tokens: list[re.Match[str]] = []
        for start, end in find_gaps((span[:2] for span in self.spans), len(self.text)):
            self.tokens += token_pattern.finditer(self.text, start, end)
        self._span_starts = [span.start for span in self.spans]
        self._token_starts = [token.start() for token in self.tokens]

    def end_of_message(self, number: int) -> int:
        """Returns where the last text that came from a message ends."""
        return self.by_message[number][-1].end

    def count_spans_up_to(self, position: int) -> int:
        """Returns how many spans start at or before `position`."""
        return bisect.bisect_right(self._span_starts, position)

    def tokens_between(self, start: int, end: int) -> list[re.Match[str]]:
        first, last = (bisect.bisect_left(self._token_starts, edge) for edge in (start, end))
        return self.tokens[first:last]

    def token_after(self, position: int) -> re.Match[str] | None:
        """Returns the next token, if only the template's own whitespace comes before it."""
        index = bisect.bisect_left(self._token_starts, position)
        if index == len(self.tokens):
            return None
        token = self.tokens[index]
        has_span_between = self.count_spans_up_to(token.start()) > self.count_spans_up_to(position)
        return None if has_span_between or self.text[position : token.start()].strip() else token

    def trim_end(self, start: int, end: int) -> int:
        """Returns where a range ends without its trailing whitespace."""
        return start + len(self.text[start:end].rstrip())
