"""Learns a `CompiledTemplate` from made-up chats, and checks it against the template itself.

First the template renders some hundreds of probes, with the roles in every order. Their content is
a marker, so that the fixed text around it can be read off. Then the tables render those probes and
harder ones, with awkward and blank content. Whatever they get wrong is marked as unsupported, and
if that is an ordinary chat, the template cannot be compiled.
"""

from __future__ import annotations

import itertools
import random
import weakref
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import eagerly
from tfpp.ops.chat.compiled.content_usage import ContentUsage
from tfpp.ops.chat.compiled.table_renderer import TableRenderer
from tfpp.ops.chat.compiled.tables import (
    EDGE,
    EMPTY_PROMPT,
    FILLED_PROMPT,
    FIXED_TEXT,
    NO_PROMPT,
    OPENINGS,
    OWN_CONTENT,
    PROMPT,
    PROMPT_CONTENT,
    ROLES,
    CompiledTemplate,
    Situation,
    TurnPart,
)
from tfpp.ops.chat.jinja import limits
from tfpp.ops.chat.jinja.template import REFUSES, RenderError
from tfpp.ops.chat.jinja.tracing import NO_MESSAGE
from tfpp.ops.chat.messages.conversation import Conversation
from tfpp.ops.chat.rendering.formatter import ChatFormatter
from tfpp.ops.chat.rendering.pieces import Piece
from tfpp.tokenizers.description.description import Description

_MAX_SECONDS = 60
_MAX_MESSAGE_COUNT = 300  # A larger number in a template is not tried as a count of messages.
_MARKER = "\ue000\ue001"  # No template looks for these characters.
_SPACES = (" ", "\n", "\n\n", "\r\n", "\t", "\u3000", "\x1f")
_AWKWARD_TEXTS = (*_SPACES, "a", "Bc", "7", "é", "<", "'\"", "\\1", "&")
_NOT_FIXED = "does not put fixed text around the content of each message"
# How unusual a chat is: turns in order, the same after each kind of system prompt, or any other.
_ORDINARY, _AFTER_PROMPT, _AFTER_EMPTY_PROMPT, _OUT_OF_ORDER = range(4)

_Messages = list[dict[str, str]]
# Stretches of text, each with the number of its answer. Pieces may be cut otherwise and yet agree.
_Stretches = list[tuple[str, int]]

# Compiling takes a good part of a second, and each source of a mixture builds the op again.
_cache: weakref.WeakKeyDictionary[Description, dict[Hashable, CompiledTemplate]] = (
    weakref.WeakKeyDictionary()
)


def compile_template(formatter: ChatFormatter) -> CompiledTemplate:
    """Returns the template's tables, or raises RenderError if they cannot render ordinary chats."""
    known = _cache.setdefault(formatter.control_tokens.original, {})
    if formatter.cache_key not in known:
        known[formatter.cache_key] = _Compiler(formatter).compile()
    return known[formatter.cache_key]


class _Outline(NamedTuple):
    """A probe without its content."""

    opening: str
    roles: tuple[str, ...]  # Those after the system prompt.

    @property
    def all_roles(self) -> tuple[str, ...]:
        return self.roles if self.opening == NO_PROMPT else ("system", *self.roles)

    @property
    def rarity(self) -> int:
        is_in_order = self.roles and self.roles == _alternating_roles(len(self.roles))
        return OPENINGS.index(self.opening) if is_in_order else _OUT_OF_ORDER

    def list_situations(self) -> list[Situation]:
        roles = self.roles
        last_user = max((index for index, role in enumerate(roles) if role == "user"), default=-1)
        return [
            Situation(self.opening, previous, role, index == len(roles) - 1, index < last_user)
            for index, (previous, role) in enumerate(zip((EDGE, *roles), (*roles, EDGE)))
        ]

    def fill(self, contents: Iterator[str]) -> _Messages:
        messages = [{"role": role, "content": next(contents)} for role in self.all_roles]
        if self.opening == EMPTY_PROMPT:
            messages[0]["content"] = ""
        return messages


class _Probe(NamedTuple):
    """A made-up chat, and what the template made of it."""

    outline: _Outline
    messages: _Messages
    expected: list[Piece] | RenderError
    blank_roles: tuple[str, ...] = ()


class _Compiler:
    def __init__(self, formatter: ChatFormatter) -> None:
        self._formatter, self._time_limit = formatter, limits.TimeLimit(_MAX_SECONDS)
        self._random = random.Random(0)
        self._usage = ContentUsage()
        self._turns: dict[Situation, tuple[TurnPart, ...]] = {}
        self._outlines = sorted(self._make_outlines(), key=lambda o: (o.rarity, len(o.roles)))
        # The rarity of a situation is that of the most ordinary chat that has it.
        self._rarities: dict[Situation, int] = {}
        for outline in self._outlines:
            for situation in outline.list_situations():
                self._rarities.setdefault(situation, outline.rarity)

    def compile(self) -> CompiledTemplate:
        marker_probes = [self._run_marker_probe(outline) for outline in self._outlines]
        for probe in marker_probes:
            situations = probe.outline.list_situations()
            if isinstance(probe.expected, list) and not self._turns.keys() >= set(situations):
                for situation, turn in zip(
                    situations, self._read_turns(probe.outline, probe.expected)
                ):
                    self._turns.setdefault(situation, turn)
        try:
            return self._verify(marker_probes, does_replacements=True)
        except RenderError:
            if not self._usage.replaced:
                raise
            # The graph may still render the chats that hold none of the replaced strings.
            return self._verify(marker_probes, does_replacements=False)

    def _make_outlines(self) -> list[_Outline]:
        # Three messages show every situation.
        orders = [order for size in range(4) for order in itertools.product(ROLES, repeat=size)]
        outlines = [_Outline(opening, order) for opening in OPENINGS for order in orders]
        # Longer chats show whether the template counts, which it would do up to one of its numbers.
        counts = {4, 5, 6, 7, 40, 41}
        for number in self._formatter.template.numbers:
            if 2 < number <= _MAX_MESSAGE_COUNT:
                counts |= {number + 2, number + 3, 2 * number + 2, 2 * number + 3}
        for opening in (NO_PROMPT, FILLED_PROMPT):
            outlines += [_Outline(opening, _alternating_roles(count)) for count in sorted(counts)]
        outlines += [_Outline(EMPTY_PROMPT, _alternating_roles(count)) for count in (4, 5)]
        for size in (4, 5, 6, 9) * 12:
            roles = tuple(self._random.choices(ROLES, weights=(1, 4, 4), k=size))
            outlines.append(_Outline(self._random.choice(OPENINGS), roles))
        # A chat without a system prompt has messages, and the first is no system message.
        return [
            o for o in outlines if o.opening != NO_PROMPT or (o.roles and o.roles[0] != "system")
        ]

    def _run(self, messages: _Messages, *, observes: bool) -> list[Piece] | RenderError:
        try:
            self._time_limit.check()
        except limits.LimitError as error:
            raise RenderError(f"is too slow: {error}") from None
        observer = self._usage.make_observer(_list_roles(messages)) if observes else None
        try:
            return self._formatter.make_pieces(Conversation(messages), observer)
        except RenderError as error:
            return error

    def _run_marker_probe(self, outline: _Outline) -> _Probe:
        messages = outline.fill(itertools.repeat(_MARKER))
        result = self._run(messages, observes=True)
        if isinstance(result, RenderError) and outline.rarity == _ORDINARY:
            # A template for training may refuse a chat that ends with a question.
            is_excused = outline.roles[-1] == "user" and str(result).startswith(REFUSES)
            if not is_excused:
                raise result
        return _Probe(outline, messages, result)

    def _read_turns(self, outline: _Outline, pieces: list[Piece]) -> list[tuple[TurnPart, ...]]:
        """Divides a marker probe's pieces among its turns. Returns none if they do not fit."""
        prompt_size = len(outline.all_roles) - len(outline.roles)
        stripped = self._probe_stripping(outline)
        # Each turn ends with its message's content, and the final one takes the rest.
        ends = [
            (piece.source.message - prompt_size, index + 1)
            for index, piece in enumerate(pieces)
            if piece.source and piece.source.message >= prompt_size
        ]
        turns: list[list[TurnPart]] = [[] for _ in range(len(outline.roles) + 1)]
        previous_turn, start = -1, 0
        for turn, end in [*ends, (len(outline.roles), len(pieces))]:
            if turn <= previous_turn:
                return []
            for text, answer, starts_chunk, source in pieces[start:end]:
                offset = None if answer == NO_MESSAGE else answer - prompt_size - turn
                if offset not in (None, 0, -1) or (source and text != _MARKER):
                    return []
                if source is None:
                    turns[turn].append(TurnPart(FIXED_TEXT, text, offset, starts_chunk))
                else:
                    kind = PROMPT_CONTENT if source.message < prompt_size else OWN_CONTENT
                    sides = stripped.get(source.message, ())
                    turns[turn].append(TurnPart(kind, "", offset, starts_chunk, *sides))
            previous_turn, start = turn, end
        # Each chat starts a chunk, even if its first message is left out.
        turns[0].insert(0, TurnPart(FIXED_TEXT, "", None, True))
        return [tuple(parts) for parts in turns]

    def _probe_stripping(self, outline: _Outline) -> dict[int, list[frozenset[str]]]:
        """Returns the characters that each message loses on its left, and on its right."""
        result: dict[int, list[frozenset[str]]] = {}
        for chars in sorted(self._usage.stripped, key=lambda chars: (len(chars), sorted(chars))):
            padding = "".join(sorted(chars))
            messages = outline.fill(itertools.repeat(padding + _MARKER + padding))
            pieces = self._run(messages, observes=False)
            for piece in pieces if isinstance(pieces, list) else []:
                if piece.source and _MARKER in piece.text:
                    sides = result.setdefault(piece.source.message, [frozenset(), frozenset()])
                    for side, left_over in enumerate(piece.text.split(_MARKER, 1)):
                        if not left_over:
                            sides[side] = chars
        return result

    def _verify(self, marker_probes: list[_Probe], *, does_replacements: bool) -> CompiledTemplate:
        """Returns the tables without whatever they render otherwise than the template."""
        # Blank content can lead the template down new paths, so these probes add to the usage.
        blank_probes = list(self._run_blank_probes())
        usage, forbidden = self._usage, list(self._usage.searched)
        if not does_replacements:
            forbidden += [(role, old) for role, old, _ in usage.replaced]
        compiled = CompiledTemplate(
            turns=dict(self._turns),
            replacements=[item for item in usage.replaced if item[:2] not in forbidden],
            forbidden=forbidden,
            blank_chars=frozenset().union(*usage.stripped),
            fields_read=frozenset(usage.fields),
        )
        probes = [*marker_probes, *self._run_awkward_probes(compiled), *blank_probes]
        for probe, actual in zip(probes, _render_with_tables(compiled, probes)):
            self._exclude_if_wrong(compiled, probe, actual)
        return compiled

    def _exclude_if_wrong(
        self, compiled: CompiledTemplate, probe: _Probe, actual: _Stretches
    ) -> None:
        """Makes the tables refuse chats like `probe`, unless they rendered it right."""
        if compiled.blank_reasons.keys() & set(probe.blank_roles):
            return
        is_refused = isinstance(probe.expected, RenderError)
        reason = str(probe.expected) if is_refused else _NOT_FIXED
        situations = probe.outline.list_situations()
        if unsupported := [s for s in situations if s not in compiled.turns]:
            if probe.outline.rarity == _ORDINARY and not is_refused:
                raise RenderError(reason)
            if not probe.blank_roles:
                compiled.situation_reasons.setdefault(unsupported[0], reason)
            return
        if isinstance(probe.expected, list) and actual == _merge(p[:2] for p in probe.expected):
            return
        if probe.blank_roles:
            reason = reason if is_refused else "treats such a message in a way of its own"
            compiled.blank_reasons.update(dict.fromkeys(probe.blank_roles, reason))
            return
        # The chat's rarest situations are blamed, so that more ordinary chats stay in the graph.
        rarest = max(self._rarities[situation] for situation in situations)
        if rarest == _ORDINARY:
            raise RenderError(reason)
        for situation in dict.fromkeys(situations):
            if self._rarities[situation] == rarest:
                del compiled.turns[situation]
                compiled.situation_reasons[situation] = reason

    def _list_supported_outlines(self, max_messages: int) -> list[_Outline]:
        short = [outline for outline in self._outlines if len(outline.roles) <= max_messages]
        return [
            outline for outline in short if self._turns.keys() >= set(outline.list_situations())
        ]

    def _run_awkward_probes(self, compiled: CompiledTemplate) -> Iterator[_Probe]:
        """Surrounds the marker with spaces, quotes and whatever the template strips or replaces."""
        replaced = [old for _, old, _ in compiled.replacements]
        texts = [*_AWKWARD_TEXTS, *sorted(compiled.blank_chars), *replaced * 5]

        def make_contents() -> Iterator[str]:
            while True:
                left, right = ("".join(self._random.choices(texts, k=3)) for _ in range(2))
                versions = [left + _MARKER + right]
                for _, old, new in compiled.replacements:
                    versions.append(versions[-1].replace(old, new))
                is_forbidden = any(string in "".join(versions) for _, string in compiled.forbidden)
                yield _MARKER if is_forbidden else versions[0]

        for outline in self._list_supported_outlines(max_messages=7):
            for _ in range(3 if outline.rarity <= _AFTER_PROMPT else 1):
                messages = outline.fill(make_contents())
                yield _Probe(outline, messages, self._run(messages, observes=False))

    def _run_blank_probes(self) -> Iterator[_Probe]:
        """Blanks one message at a time, and then all of them."""
        blanks = sorted({"", *("".join(sorted(chars)) for chars in self._usage.stripped)})
        outlines = self._list_supported_outlines(max_messages=4)
        for blanks_all, outline in itertools.product((False, True), outlines):
            numbers = list(range(int(outline.opening == EMPTY_PROMPT), len(outline.all_roles)))
            choices = [([number], blank) for number in numbers for blank in blanks]
            if blanks_all:
                choices = [(numbers, blank) for blank in blanks if outline.rarity != _OUT_OF_ORDER]
            elif outline.rarity > _AFTER_PROMPT:
                choices = self._random.sample(choices, min(len(choices), 1))
            for chosen, blank in choices:
                messages = outline.fill(itertools.repeat(_MARKER))
                if blank == "" and outline.opening != NO_PROMPT:
                    # An empty system prompt is an opening of its own.
                    chosen = [number for number in chosen if number != 0]
                for number in chosen:
                    messages[number]["content"] = blank
                if roles := tuple(_list_roles(messages)[number] for number in chosen):
                    yield _Probe(outline, messages, self._run(messages, observes=True), roles)


def _alternating_roles(count: int) -> tuple[str, ...]:
    return (("user", "assistant") * count)[:count]


def _list_roles(messages: _Messages) -> list[str]:
    """Returns the roles, with PROMPT for a first system message."""
    roles = [message["role"] for message in messages]
    return [PROMPT, *roles[1:]] if roles[0] == "system" else roles


def _render_with_tables(
    compiled: CompiledTemplate, probes: Sequence[_Probe]
) -> Iterator[_Stretches]:
    messages = [message for probe in probes for message in probe.messages]
    splits = np.cumsum([0, *(len(probe.messages) for probe in probes)], dtype=np.int32)
    with eagerly():
        roles, contents = (tf.constant([m[name] for m in messages]) for name in ("role", "content"))
        pieces, _ = TableRenderer(compiled)(roles, contents, tf.constant(splits))
        texts, answers = pieces.texts.numpy(), pieces.answers.numpy().tolist()
        piece_splits = pieces.row_splits.numpy()
    for first_message, start, end in zip(splits.tolist(), piece_splits, piece_splits[1:]):
        numbers = (NO_MESSAGE if n < 0 else n - first_message for n in answers[start:end])
        yield _merge(zip((text.decode() for text in texts[start:end]), numbers))


def _merge(pieces: Iterable[tuple[str, int]]) -> _Stretches:
    """Joins neighbouring texts that are part of the same answer, or of none."""
    groups = itertools.groupby((piece for piece in pieces if piece[0]), lambda piece: piece[1])
    return [("".join(text for text, _ in group), answer) for answer, group in groups]
