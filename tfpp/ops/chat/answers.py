"""Finds the text of a rendered chat that counts for the loss: what the model itself would write.

That is each answer from after its header to its stop token. A template does not say where those
are, so they are found from the chat's own text, from what the template's loop wrote for each
message, and from a few made-up chats.
"""

from __future__ import annotations

import bisect
import functools
import itertools
import re
from collections.abc import Sequence
from typing import Callable

from tfpp.ops.chat.controls import Controls
from tfpp.ops.chat.conversation import Conversation, Message
from tfpp.ops.chat.shapes import Shaper, tool_probe
from tfpp.ops.chat.template import Rendered, RenderError
from tfpp.ops.chat.traced import CONTENT, Span, observed_by

_UNIT = re.compile(r"<[^<>\s]*>|\w+|.", re.DOTALL)  # a tag, a word or a character
# The tags that a template writes for reasoning where there is none. The header may have the first.
_EMPTY_REASONING = re.compile(r"(\s*[<\[][^<>\[\]\s]*think[^<>\[\]\s]*[>\]])+\s*", re.IGNORECASE)
_PLAIN_CHAT = [
    {"role": role, "content": content}
    for role, content in zip(("user", "assistant", "user"), "?!?")
]


class Layout:
    """A rendered chat, with the places of the control tokens that the template wrote."""

    def __init__(self, rendered: Rendered, controls: Controls) -> None:
        self.rendered, self.text, self.spans = rendered, rendered.text, rendered.spans
        self.span_starts = [span.start for span in self.spans]
        self.by_message: dict[int, list[Span]] = {}
        for span in self.spans:
            self.by_message.setdefault(span.message, []).append(span)
        edges = [0, *(at for span in self.spans for at in span[:2]), len(self.text)]
        self.tokens = [
            match
            for start, end in zip(edges[::2], edges[1::2])
            for match in controls.pattern.finditer(self.text, start, end)
        ]
        self._token_starts = [match.start() for match in self.tokens]

    def tokens_in(self, start: int, end: int) -> list[re.Match[str]]:
        first, last = (bisect.bisect_left(self._token_starts, at) for at in (start, end))
        return self.tokens[first:last]

    def token_after(self, place: int) -> re.Match[str] | None:
        """Returns the token that follows with nothing but space before it, if there is one."""
        index = bisect.bisect_left(self._token_starts, place)
        for token in self.tokens[index : index + 1]:
            spans = self.spans[bisect.bisect_right(self.span_starts, place) :][:1]
            is_first = not any(span.start <= token.start() for span in spans)
            if is_first and not self.text[place : token.start()].strip():
                return token
        return None

    def without_space(self, start: int, end: int) -> int:
        return start + len(self.text[start:end].rstrip())


class AnswerFinder:
    def __init__(self, shaper: Shaper, controls: Controls) -> None:
        self._shaper, self._controls = shaper, controls
        self._missing_stops: dict[bool, str] = {}

    def answers(
        self, layout: Layout, messages: Sequence[Message], render_first: Callable[[int], Rendered]
    ) -> list[Span]:
        """Returns the spans that count. `render_first` renders that many of the messages."""
        if self._shaper.template.has_generation_blocks:
            return _generations(layout)
        result = []
        for number, message in enumerate(messages):
            if message["role"] != "assistant":
                continue
            spans = self._answer(layout, number)
            if spans and _holds_replies(layout, number):
                # Gemma writes the tools' replies in the turn that called them.
                start, end = spans[0][:2]
                alone = _UNIT.findall(render_first(number + 1).text, start)
                shared = _shared_start(alone, layout.text[start:end])
                content = [s for s in layout.by_message[number] if s.field.startswith(CONTENT)]
                spans = [spans[0]._replace(end=start + len(shared)), *content]
                spans = [span._replace(end=self._closed(layout, span.end)) for span in spans]
            result += spans
        return result

    def with_stop(self, rendered: Rendered, messages: Sequence[Message]) -> Rendered:
        """Ends a chat's last answer with the stop token that the template has yet to write.

        GLM has no token that closes a turn. The model stops on the one that opens the next.
        """
        number = len(messages) - 1
        if messages[number]["role"] != "assistant" or self._shaper.template.has_generation_blocks:
            return rendered
        is_call = "tool_calls" in messages[number]
        if is_call not in self._missing_stops:
            self._missing_stops[is_call] = self._missing_stop(is_call)
        return rendered._replace(text=rendered.text + self._missing_stops[is_call])

    def stops_after_calls(
        self, layout: Layout, messages: Sequence[Message], answers: Sequence[Span]
    ) -> dict[int, str]:
        """Returns the stop tokens to put in, by place. DeepSeek V3 has none after a lone call."""
        calls = {s.message: s for s in reversed(answers) if "tool_calls" in messages[s.message]}
        if not calls or self._shaper.template.has_generation_blocks or not self._closers[1]:
            return {}
        ends = {token.end() for token in layout.tokens}
        return {span.end: self._closers[1] for span in calls.values() if span.end not in ends}

    def _missing_stop(self, is_call: bool) -> str:
        """Compares how an answer ends when it is the last message with how it ends when not."""
        chat = tool_probe() if is_call else Conversation(_PLAIN_CHAT)
        last, followed = self._probe(chat._replace(messages=chat.messages[:2])), self._probe(chat)
        if last is None or followed is None:
            return ""
        answer = self.answers(followed, chat.messages, lambda _: last.rendered)[0]
        written = last.text[last.by_message[1][-1].end :]
        ending = followed.text[followed.by_message[1][-1].end : answer.end]
        has_token = self._controls.pattern.search
        if ending.startswith(written) and has_token(ending, len(written)):
            return ending[len(written) :]
        if is_call:
            return "" if has_token(written) else self._missing_stop(False)
        # Falcon's template has no stop token at all.
        return "" if written.strip() else ending.strip() or self._controls.eos

    def _probe(self, chat: Conversation, *, prompts: bool = False) -> Layout | None:
        """Lays a made-up chat out, unless the template refuses it."""
        try:
            with observed_by(None):
                protected = self._controls.protected
                rendered = self._shaper.render(chat, protected, add_generation_prompt=prompts)
        except RenderError:
            return None
        return Layout(rendered, self._controls)

    @functools.cached_property
    def _plain(self) -> Layout | None:
        """A question and its answer, and a further question unless the template refuses that."""
        return self._probe(Conversation(_PLAIN_CHAT)) or self._probe(Conversation(_PLAIN_CHAT[:2]))

    @functools.cached_property
    def _header(self) -> list[str]:
        """What starts an assistant's turn, as far as the prompt for one has it too."""
        plain = self._plain
        question, prompt = (
            self._probe(Conversation(_PLAIN_CHAT[:1]), prompts=prompts) for prompts in (False, True)
        )
        if not (plain and question and prompt):
            return []
        if 1 not in plain.rendered.turns:
            shared = _shared_start(_UNIT.findall(question.text), prompt.text)
            return _UNIT.findall(prompt.text, len(shared))
        head = _UNIT.findall(plain.text, plain.rendered.turns[1][0], plain.by_message[1][-1].start)
        after_question = prompt.text[prompt.by_message[0][-1].end :]
        while prompt.text != question.text and "".join(head) not in after_question:
            head.pop()
        return head

    @functools.cached_property
    def _closers(self) -> list[str]:
        """The token that follows a question, and the one that follows an answer, or "" for none."""
        plain = self._plain
        tokens = [plain and plain.token_after(plain.by_message[n][-1].end) for n in (0, 1)]
        return [token[0] if token else "" for token in tokens]

    @functools.cached_property
    def _stops_on_next_turn(self) -> bool:
        plain = self._plain
        if plain is None or 1 not in plain.rendered.turns:
            return False
        return not plain.text[plain.by_message[1][-1].end : plain.rendered.turns[1][1]].strip()

    def _answer(self, layout: Layout, number: int) -> list[Span]:
        """Returns the span of an assistant's message, up to its stop token, if it shows."""
        turn, text = layout.rendered.turns.get(number), layout.text
        own = layout.by_message.get(number, [])
        own = [s for s in own if s.field != "name" and (not turn or turn[0] <= s.start <= turn[1])]
        if not (own or turn):
            return []
        is_plain = all(span.field.startswith(CONTENT) for span in own) and not any(
            text[before.end : after.start].strip() for before, after in zip(own, own[1:])
        )
        if own and is_plain:
            end = self._end_of_text(layout, own[-1].end, turn[1] if turn else own[-1].end)
            return [Span(own[0].start, end, number, CONTENT)]
        # Reasoning and tool calls count with the tags around them.
        turn = turn or self._turn_around(layout, own)
        start = turn[0] + len(_shared_start(self._header, text[turn[0] : turn[1]]))
        first = own[0].start if own else turn[1]
        filler = _EMPTY_REASONING.match(text, start, first)
        if filler and (not own or own[0].field.startswith("tool_calls") or _ends_block(filler[0])):
            start = filler.end()
        end = layout.without_space(own[-1].end if own else start, turn[1])
        following = layout.token_after(end)
        if self._stops_on_next_turn or (following and following[0] == self._closers[1]):
            end = self._closed(layout, end)
        return [Span(min(start, first), end, number, CONTENT)]

    def _end_of_text(self, layout: Layout, end: int, turn_end: int) -> int:
        """Returns where the stop token ends that follows a plain answer's text."""
        limit = layout.without_space(end, turn_end)
        tokens = layout.tokens_in(end, limit)
        if not tokens:
            return self._closed(layout, limit)
        # Cohere closes the response, and then the turn, as it closes the user's.
        second = layout.token_after(tokens[0].end()) if len(tokens) > 1 else None
        closes_too = second and second[0] in (self._closers[0], self._controls.eos)
        return tokens[1 if closes_too else 0].end()

    def _turn_around(self, layout: Layout, own: Sequence[Span]) -> tuple[int, int]:
        """Finds a turn that was written outside the template's loop, by its header and its end."""
        before = max([0, *(span.end for span in layout.spans if span.start < own[0].start)])
        header, stop = "".join(self._header), self._closers[1]
        start = layout.text.rfind(header, before, own[0].start) if header else -1
        later = [span.start for span in layout.spans if span.start >= own[-1].end]
        tokens = layout.tokens_in(own[-1].end, min([len(layout.text), *later]))
        ends = [token.end() for token in tokens if token[0] == stop]
        if start < 0 or not ends:
            raise RenderError(
                "does not show where an answer with reasoning or a tool call starts and ends. Put "
                "{% generation %} blocks around its answers"
            )
        return start, ends[0]

    def _closed(self, layout: Layout, end: int) -> int:
        """Some templates write the token that ends a turn only as the next one starts."""
        token = layout.token_after(end)
        return token.end() if token and self._controls.can_end_turn(token[0]) else end


def _ends_block(tags: str) -> bool:
    return bool(re.search("/|end", tags, re.IGNORECASE))


def _generations(layout: Layout) -> list[Span]:
    """Returns the template's own spans, each with the message that it was written for."""
    result = []
    for block in layout.rendered.generations:
        turns = [n for n, (a, b) in layout.rendered.turns.items() if a <= block.start < b]
        # A block outside the loop goes with the text in it, or else with the text before it.
        before = layout.spans[: bisect.bisect_right(layout.span_starts, block.end)][-1:]
        number = turns[0] if turns else max([0, *(span.message for span in before)])
        result.append(block._replace(message=number))
    return result


def _holds_replies(layout: Layout, number: int) -> bool:
    """Whether the next message shows inside this one's turn."""
    start, end = layout.rendered.turns.get(number, (0, 0))
    return any(start < span.start < end for span in layout.by_message.get(number + 1, []))


def _shared_start(units: Sequence[str], text: str) -> str:
    pairs = zip(units, _UNIT.finditer(text))
    return "".join(unit for unit, _ in itertools.takewhile(lambda p: p[0] == p[1][0], pairs))
