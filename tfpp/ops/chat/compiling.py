"""Learns a template's `Program` from made-up chats, then checks its graph ops against Jinja."""

from __future__ import annotations

import contextlib
import itertools
import random
import weakref
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import eagerly
from tfpp.ops.chat import limits
from tfpp.ops.chat.compiled import (
    EDGE,
    FIXED,
    OPENINGS,
    OWN_CONTENT,
    PROMPT,
    ROLES,
    SYSTEM_PROMPT,
    Chats,
    Part,
    Program,
    Renderer,
    Situation,
)
from tfpp.ops.chat.conversation import Conversation
from tfpp.ops.chat.layout import Formatter, Piece
from tfpp.ops.chat.observing import Habits
from tfpp.ops.chat.template import REFUSES, RenderError
from tfpp.ops.chat.traced import NO_MESSAGE
from tfpp.tokenizers.description.description import Description

_MAX_SECONDS = 60
_MAX_COUNT = 300  # of messages, that a number in a template is tried as
_CORE = "\ue000\ue001"  # content that no template looks for
_WORDS = (
    " ",
    "\n",
    "\n\n",
    "\r\n",
    "\t",
    "\u3000",
    "\x1f",
    "a",
    "Bc",
    "7",
    "é",
    "<",
    "'\"",
    "\\1",
    "&",
)
_DIFFERS = "does not put fixed text around the content of each message"
# Preferences and mixtures build the same op several times.
_programs: weakref.WeakKeyDictionary[Description, dict[Hashable, Program]] = (
    weakref.WeakKeyDictionary()
)


class _Probe(NamedTuple):
    opening: str
    roles: tuple[str, ...]  # after the system prompt

    @property
    def all_roles(self) -> tuple[str, ...]:
        return ("system",) * (self.opening != OPENINGS[0]) + self.roles

    @property
    def oddness(self) -> int:
        """0 for turns in order, 1 or 2 for those after a system prompt, 3 for any other."""
        in_order = self.roles and self.roles == _alternating(len(self.roles))
        return OPENINGS.index(self.opening) if in_order else 3

    def situations(self) -> list[Situation]:
        roles = self.roles
        last_user = max([-1, *(at for at, role in enumerate(roles) if role == "user")])
        return [
            Situation(self.opening, previous, role, at == len(roles) - 1, at < last_user)
            for at, (previous, role) in enumerate(zip((EDGE, *roles), (*roles, EDGE)))
        ]

    def chat(self, contents: Iterator[str]) -> list[dict[str, str]]:
        chat = [{"role": role, "content": next(contents)} for role in self.all_roles]
        if self.opening == OPENINGS[2]:
            chat[0]["content"] = ""
        return chat


class _Case(NamedTuple):
    probe: _Probe
    chat: list[dict[str, str]]
    expected: list[Piece] | RenderError
    blank_roles: tuple[str, ...] = ()


def compile_template(formatter: Formatter) -> Renderer:
    """Raises RenderError unless the result renders at least the turns of a plain chat."""
    known = _programs.setdefault(formatter.controls.original, {})
    if formatter.identity not in known:
        known[formatter.identity] = _compiled(formatter)
    return Renderer(known[formatter.identity])


def _compiled(formatter: Formatter) -> Program:
    compiler = _Compiler(formatter)
    compiler.learn()
    try:
        return compiler.checked(replaces=True)
    except RenderError:
        if not compiler.habits.replaced:
            raise
        return compiler.checked(replaces=False)


def _alternating(count: int) -> tuple[str, ...]:
    return (("user", "assistant") * count)[:count]


def _kinds(chat: Sequence[dict[str, str]]) -> list[str]:
    roles = [message["role"] for message in chat]
    return [PROMPT, *roles[1:]] if roles[0] == "system" else roles


class _Compiler:
    def __init__(self, formatter: Formatter) -> None:
        self._formatter, self._clock = formatter, limits.Clock(_MAX_SECONDS)
        self._random = random.Random(0)
        self.habits = Habits()
        self._steps: dict[Situation, tuple[Part, ...]] = {}
        self._reasons: dict[Situation, str] = {}
        self._probes = sorted(self._all_probes(), key=lambda p: (p.oddness, len(p.roles)))

    def _all_probes(self) -> list[_Probe]:
        """Three messages show every situation. Counts matter only near a template's numbers."""
        numbers = [n for n in self._formatter.template.numbers if 2 < n <= _MAX_COUNT]
        counts = {
            4,
            5,
            6,
            7,
            40,
            41,
            *(n * k + more for n in numbers for k in (1, 2) for more in (2, 3)),
        }
        orders = [order for size in range(4) for order in itertools.product(ROLES, repeat=size)]
        probes = [_Probe(opening, order) for opening in OPENINGS for order in orders]
        probes += [
            _Probe(opening, _alternating(n)) for opening in OPENINGS[:2] for n in sorted(counts)
        ]
        probes += [_Probe(OPENINGS[2], _alternating(count)) for count in (4, 5)]
        for size in (4, 5, 6, 9) * 12:
            roles = tuple(self._random.choices(ROLES, (1, 4, 4), k=size))
            probes.append(_Probe(self._random.choice(OPENINGS), roles))
        # Without a system prompt, a chat has messages, and no system message comes first.
        return [p for p in probes if p.opening != OPENINGS[0] or p.roles[:1] not in ((), ROLES[:1])]

    def _run(self, chat: Sequence[dict[str, str]], *, watch: bool) -> list[Piece] | RenderError:
        try:
            self._clock.check()
        except limits.LimitError as error:
            raise RenderError(f"is too slow: {error}") from None
        try:
            with self.habits.watching(_kinds(chat)) if watch else contextlib.nullcontext():
                return self._formatter.pieces(Conversation(chat))
        except RenderError as error:
            return error

    def learn(self) -> None:
        self._bare = []
        for probe in self._probes:
            chat = probe.chat(itertools.repeat(_CORE))
            pieces = self._run(chat, watch=True)
            # A template for training may refuse a chat that ends with a question.
            may_fail = probe.oddness or (len(probe.roles) % 2 and str(pieces).startswith(REFUSES))
            if isinstance(pieces, RenderError) and not may_fail:
                raise pieces
            self._bare.append(_Case(probe, chat, pieces))
        for probe, _, pieces, _ in self._bare:
            situations = probe.situations()
            if isinstance(pieces, list) and not self._steps.keys() >= set(situations):
                for situation, step in zip(situations, self._steps_of(probe, pieces)):
                    self._steps.setdefault(situation, step)

    def _steps_of(self, probe: _Probe, pieces: list[Piece]) -> list[tuple[Part, ...]]:
        """Divides the pieces among the steps: each ends with its message's content, if it shows."""
        offset = len(probe.all_roles) - len(probe.roles)
        strips = self._strips(probe)
        steps: list[list[Part]] = [[] for _ in range(len(probe.roles) + 1)]
        pending: list[Piece] = []
        done = -1
        for piece in [*pieces, None]:
            pending += [piece] if piece else []
            if piece and (piece.source is None or piece.source.message < offset):
                continue
            step = piece.source.message - offset if piece and piece.source else len(probe.roles)
            if step <= done:
                return []
            for text, answer, starts_chunk, source in pending:
                relative = None if answer == NO_MESSAGE else answer - offset - step
                if relative not in (None, 0, -1) or (source and text != _CORE):
                    return []
                if source is None:
                    steps[step].append(Part(FIXED, text, relative, starts_chunk))
                else:
                    kind = SYSTEM_PROMPT if source.message < offset else OWN_CONTENT
                    sides = strips.get(source.message, ())
                    steps[step].append(Part(kind, "", relative, starts_chunk, *sides))
            pending, done = [], step
        # Each chat starts a chunk, even if its first message is left out.
        steps[0].insert(0, Part(FIXED, "", None, True))
        return [tuple(step) for step in steps]

    def _strips(self, probe: _Probe) -> dict[int, list[frozenset[str]]]:
        """Returns the characters that each message loses on its left, and on its right."""
        result: dict[int, list[frozenset[str]]] = {}
        for chars in sorted(self.habits.stripped, key=lambda chars: (len(chars), sorted(chars))):
            padding = "".join(sorted(chars))
            pieces = self._run(probe.chat(itertools.repeat(padding + _CORE + padding)), watch=False)
            for piece in pieces if isinstance(pieces, list) else []:
                if piece.source and _CORE in piece.text:
                    sides = result.setdefault(piece.source.message, [frozenset(), frozenset()])
                    for side, left_over in enumerate(piece.text.split(_CORE, 1)):
                        sides[side] = sides[side] if left_over else chars
        return result

    def checked(self, *, replaces: bool) -> Program:
        """Takes out of the program whatever its graph ops render otherwise than Jinja."""
        blanks = list(self._blank_cases())
        replaced = list(self.habits.replaced)
        forbidden = [
            *self.habits.sought,
            *((role, old) for role, old, _ in replaced if not replaces),
        ]
        replacements = [item for item in replaced if item[:2] not in forbidden]
        blank_chars = frozenset().union(*self.habits.stripped)
        program = Program(dict(self._steps), replacements, {}, forbidden, blank_chars)
        program.fields = frozenset(self.habits.fields)
        cases = [*self._bare, *self._hard_cases(program), *blanks]
        oddness: dict[Situation, int] = {}
        for probe in self._probes:
            for situation in probe.situations():
                oddness.setdefault(situation, probe.oddness)
        for case, actual in zip(cases, _render(program, [case.chat for case in cases])):
            failed = isinstance(case.expected, RenderError)
            reason = str(case.expected) if failed else _DIFFERS
            situations = case.probe.situations()
            unknown = [situation for situation in situations if situation not in program.steps]
            if program.blank_reasons.keys() & set(case.blank_roles):
                continue
            if unknown:
                if case.probe.oddness == 0 and not failed:
                    raise RenderError(reason)
                if not case.blank_roles:
                    program.reasons.setdefault(unknown[0], reason)
                continue
            if isinstance(case.expected, list) and actual == _runs(p[:2] for p in case.expected):
                continue
            if case.blank_roles:
                reason = reason if failed else "treats such a message in a way of its own"
                program.blank_reasons.update(dict.fromkeys(case.blank_roles, reason))
                continue
            oddest = max(oddness[situation] for situation in situations)
            if oddest == 0:
                raise RenderError(reason)
            for situation in {s for s in situations if oddness[s] == oddest}:
                del program.steps[situation]
                program.reasons[situation] = reason
        return program

    def _known_probes(self) -> list[_Probe]:
        return [
            p
            for p in self._probes
            if self._steps.keys() >= set(p.situations()) and len(p.roles) < 8
        ]

    def _hard_cases(self, program: Program) -> Iterator[_Case]:
        words = [
            *_WORDS,
            *sorted(program.blank_chars),
            *[old for _, old, _ in program.replacements] * 5,
        ]

        def contents() -> Iterator[str]:
            while True:
                left, right = ("".join(self._random.choices(words, k=3)) for _ in range(2))
                text = versions = f"{left}{_CORE}{right}"
                for _, old, new in program.replacements:
                    versions += versions[-len(text) :].replace(old, new)
                yield _CORE if any(string in versions for _, string in program.forbidden) else text

        for probe in self._known_probes():
            for _ in range(3 if probe.oddness < 2 else 1):
                chat = probe.chat(contents())
                yield _Case(probe, chat, self._run(chat, watch=False))

    def _blank_cases(self) -> Iterator[_Case]:
        """Blanks one message at a time, and then several."""
        blanks = sorted({"", *("".join(sorted(chars)) for chars in self.habits.stripped)})
        probes = [probe for probe in self._known_probes() if len(probe.roles) < 5]
        for several, probe in itertools.product((False, True), probes):
            places = list(range(int(probe.opening == OPENINGS[2]), len(probe.all_roles)))
            choices = [([place], blank) for place in places for blank in blanks]
            if several:
                choices = [(places, blank) for blank in blanks if probe.oddness < 3]
            elif probe.oddness > 1:
                choices = self._random.sample(choices, min(len(choices), 1))
            for chosen, blank in choices:
                chat = probe.chat(itertools.repeat(_CORE))
                # An empty system prompt is an opening of its own.
                chosen = [at for at in chosen if blank or at or probe.opening == OPENINGS[0]]
                for place in chosen:
                    chat[place]["content"] = blank
                roles = tuple(_kinds(chat)[place] for place in chosen)
                if roles:
                    yield _Case(probe, chat, self._run(chat, watch=True), roles)


def _render(
    program: Program, chats: Sequence[list[dict[str, str]]]
) -> Iterator[list[tuple[str, int]]]:
    messages = list(itertools.chain.from_iterable(chats))
    splits = np.cumsum([0, *map(len, chats)])
    with eagerly():
        columns = (tf.constant([m[name] for m in messages]) for name in ("role", "content"))
        output, _ = Renderer(program)(Chats(*columns, tf.constant(splits)))  # type: ignore[call-arg]
        texts, answers = output.texts.numpy(), output.answers.numpy().tolist()
        edges = output.row_splits.numpy()
    for first, start, end in zip(splits, edges, edges[1:]):
        numbers = (NO_MESSAGE if answer < 0 else answer - first for answer in answers[start:end])
        yield _runs(zip((text.decode() for text in texts[start:end]), numbers))


def _runs(pieces: Iterator[tuple[str, int]]) -> list[tuple[str, int]]:
    groups = itertools.groupby((piece for piece in pieces if piece[0]), lambda piece: piece[1])
    return [("".join(text for text, _ in group), answer) for answer, group in groups]
