"""A chat template as tables, and the graph ops that render with them.

A chat is an optional system prompt and then steps: one for each other message, and one for the end.
A step's text is fixed pieces around content. Which pieces depends only on its `Situation`.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import constant, take_rows
from tfpp.ops.chat.conversation import NO_MESSAGES
from tfpp.tokenizers.description.re2 import literal

ROLES = ("system", "user", "assistant")
PROMPT = "system prompt"  # templates treat a first system message unlike later ones
EDGE = "edge"  # in place of a role, before the first message and after the last
OPENINGS = ("no system prompt", "a system prompt", "an empty system prompt")
FIXED, OWN_CONTENT, SYSTEM_PROMPT = range(3)
FIX = 'Pass render="python" to chat, which runs the template itself.'
_SYSTEM, _USER, _ASSISTANT, _EDGE = range(4)


class Situation(NamedTuple):
    opening: str
    previous: str
    role: str
    is_last: bool
    user_follows: bool  # anywhere later


SITUATIONS = [
    Situation(*values)  # type: ignore[arg-type]
    for values in itertools.product(OPENINGS, *[(*ROLES, EDGE)] * 2, *[(False, True)] * 2)
]


class Part(NamedTuple):
    kind: int
    text: str
    answer: int | None  # whose loss it is in: 0 for this step's message, -1 for the one before
    starts_chunk: bool
    stripped_left: frozenset[str] = frozenset()
    stripped_right: frozenset[str] = frozenset()


@dataclass
class Program:
    steps: dict[Situation, tuple[Part, ...]] = field(default_factory=dict)
    replacements: Sequence[tuple[str, str, str]] = ()  # role, old and new, in order
    # What it cannot render, besides other situations and roles:
    reasons: dict[Situation, str] = field(default_factory=dict)
    forbidden: Sequence[tuple[str, str]] = ()  # role and string
    blank_chars: frozenset[str] = frozenset()
    blank_reasons: dict[str, str] = field(default_factory=dict)  # by role
    fields: frozenset[str | None] = frozenset()  # that the template reads; None for any


class Chats(NamedTuple):
    """The messages of several chats, end to end."""

    roles: tf.Tensor
    contents: tf.Tensor
    row_splits: tf.Tensor


class Output(NamedTuple):
    texts: tf.Tensor
    answers: tf.Tensor  # the index among all messages in whose loss a piece counts, or -1
    is_last_answer: tf.Tensor
    starts_chunk: tf.Tensor
    row_splits: tf.Tensor


class Obstacle(NamedTuple):
    """One reason why the compiled template cannot render some chats of a batch."""

    chats: tf.Tensor  # their indices, which may repeat
    message: Sequence[str | tf.Tensor]

    @classmethod
    def where(
        cls, condition: tf.Tensor, chats: tf.Tensor, message: Sequence[str | tf.Tensor]
    ) -> Obstacle:
        """`chats` has the chat of each item of `condition`."""
        return cls(tf.gather_nd(chats, tf.where(condition)), message)


class Renderer:
    def __init__(self, program: Program) -> None:
        self.program = program
        steps = [program.steps.get(situation, ()) for situation in SITUATIONS]
        parts = [Part(FIXED, "", None, False), *itertools.chain.from_iterable(steps)]
        self._step_splits = constant(np.cumsum([1, *map(len, steps)]), tf.int64)
        self._part_numbers = constant(np.arange(len(parts)), tf.int32)
        self._texts = constant([part.text for part in parts])
        self._kinds = constant([part.kind for part in parts])
        self._answers = constant([1 if part.answer is None else part.answer for part in parts])
        self._starts_chunk = constant([part.starts_chunk for part in parts])
        patterns = [_strip_patterns(part) for part in parts]
        self._strips = {
            pattern: constant([pattern in own for own in patterns])
            for pattern in sorted({pattern for own in patterns for pattern in own})
        }
        self._is_known = constant([situation in program.steps for situation in SITUATIONS])
        self._reasons = constant([_explain(s, program.reasons.get(s)) for s in SITUATIONS])

    def __call__(self, chats: Chats) -> tuple[Output, list[Obstacle]]:
        """The output for a chat is right only if no obstacle names that chat."""
        splits = tf.cast(chats.row_splits, tf.int32)
        starts, ends = splits[:-1], splits[1:]
        is_role = {role: chats.roles == role for role in ROLES}
        roles = tf.where(is_role["user"], _USER, tf.where(is_role["system"], _SYSTEM, _ASSISTANT))
        # One more message gives the step for a chat's end something to read.
        padded = tf.concat([roles, [_EDGE]], 0)
        has_prompt = (starts < ends) & (tf.gather(padded, starts) == _SYSTEM)
        is_first = tf.gather(starts, row_numbers(splits)) == tf.range(splits[-1])
        is_system, is_empty = is_role["system"], tf.strings.length(chats.contents) == 0
        is_role.update({"system": is_system & ~is_first, PROMPT: is_system & is_first & ~is_empty})
        replaced = chats.contents
        for name, old, new in self.program.replacements:
            replaced = _replace(replaced, is_role[name], literal(old), new, everywhere=True)
        is_empty = tf.gather(tf.concat([is_empty, [True]], 0), starts)
        openings = tf.cast(has_prompt, tf.int32) * (1 + tf.cast(is_empty, tf.int32))
        firsts = starts + tf.cast(has_prompt, tf.int32)
        step_splits, messages = tf.raw_ops.RaggedRange(starts=firsts, limits=ends + 1, deltas=1)
        rows = row_numbers(step_splits)
        first, end = tf.gather(firsts, rows), tf.gather(ends, rows)
        previous = tf.where(messages == first, _EDGE, tf.gather(padded, tf.nn.relu(messages - 1)))
        role = tf.where(messages == end, _EDGE, tf.gather(padded, messages))
        situations = (
            ((tf.gather(openings, rows) * 4 + previous) * 4 + role) * 4
            + tf.cast(messages == end - 1, tf.int32) * 2
            + tf.cast(tf.gather(_last_of(roles == _USER, splits), rows) > messages, tf.int32)
        )
        obstacles = self._obstacles(chats, is_role, replaced, situations, rows)

        taken = take_rows(self._part_numbers, self._step_splits, situations)
        parts, steps = taken.values, row_numbers(taken.row_splits)
        kinds, own, rows = (
            tf.gather(self._kinds, parts),
            tf.gather(messages, steps),
            tf.gather(rows, steps),
        )
        sources = tf.where(kinds == SYSTEM_PROMPT, tf.gather(starts, rows), own)
        pool = tf.concat([self._texts, replaced], 0)
        texts = tf.gather(pool, tf.where(kinds == FIXED, parts, tf.size(self._texts) + sources))
        for pattern, applies in self._strips.items():
            texts = _replace(texts, tf.gather(applies, parts), pattern, "", everywhere=False)
        offsets = tf.gather(self._answers, parts)
        answers = tf.where(offsets > 0, -1, own + offsets)
        last_answers = tf.gather(_last_of(roles == _ASSISTANT, splits), rows)
        output = Output(
            texts,
            answers,
            (answers >= 0) & (answers == last_answers),
            tf.gather(self._starts_chunk, parts),
            tf.gather(taken.row_splits, step_splits),
        )
        return output, obstacles

    def _obstacles(
        self,
        chats: Chats,
        is_role: Mapping[str, tf.Tensor],
        replaced: tf.Tensor,
        situations: tf.Tensor,
        step_rows: tf.Tensor,
    ) -> list[Obstacle]:
        program, splits = self.program, tf.cast(chats.row_splits, tf.int32)
        rows = row_numbers(splits)
        is_other = ~(is_role["user"] | is_role["assistant"] | (chats.roles == "system"))
        role = ["A message has the role `", first_of(chats.roles, is_other), "`. The compiled "]
        rest = f"chat template knows {', '.join(ROLES)}. {FIX}"
        is_unknown = ~tf.gather(self._is_known, situations)
        reason = tf.gather(self._reasons, first_of(situations, is_unknown))
        result = [
            Obstacle.where(is_other, rows, [*role, rest]),
            Obstacle.where(splits[:-1] == splits[1:], tf.range(tf.size(splits) - 1), [NO_MESSAGES]),
            Obstacle.where(is_unknown, step_rows, [reason, f" {FIX}"]),
        ]
        versions = [chats.contents, replaced] if program.replacements else [chats.contents]
        for name, strings in _by_role(program.forbidden).items():
            chosen = tf.where(is_role[name])
            texts = tf.concat([tf.gather_nd(version, chosen) for version in versions], 0)
            owners = tf.tile(tf.gather_nd(rows, chosen), [len(versions)])
            listed = " or ".join(map(repr, strings))
            cause = f"{_a_message(name)} holds {listed}, which the chat template acts on."
            result.append(Obstacle.where(holding(texts, strings), owners, [f"{cause} {FIX}"]))
        if program.blank_reasons:
            pattern = f"{_char_class(program.blank_chars)}*" if program.blank_chars else ""
            is_blank = tf.strings.regex_full_match(replaced, pattern)
            for name, reason in program.blank_reasons.items():
                cause = f"{_a_message(name)} is empty or blank, and the chat template {reason}"
                message = [f"{cause.rstrip('.')}. {FIX}"]
                result.append(Obstacle.where(is_blank & is_role[name], rows, message))
        return result


def _a_message(role: str) -> str:
    return f"A {role}" if role == PROMPT else f"A message of the {role}"


def _explain(situation: Situation, reason: str | None) -> str:
    opening, previous, role = situation[:3]
    if previous == role == EDGE:
        what = "a system prompt alone"
    elif role == EDGE or previous == EDGE:
        what = f"{opening} that " + (
            f"ends with the {previous}" if role == EDGE else f"starts with the {role}"
        )
    else:
        what = f"{opening} in which the {role} follows the {previous}"
    known = f" Given one like it, the template {reason.rstrip('.')}." if reason else ""
    # Assert would print a backslash before each quote.
    known = known.replace("'", "`").replace('"', "`")
    return f"The compiled chat template cannot render a chat with {what}.{known}"


def _by_role(pairs: Iterable[tuple[str, str]]) -> Mapping[str, list[str]]:
    result: dict[str, list[str]] = {}
    for role, string in pairs:
        result.setdefault(role, []).append(string)
    return result


def holding(texts: tf.Tensor, strings: Sequence[str]) -> tf.Tensor:
    """Returns whether each text holds any of the strings."""
    # A pattern is quick to search for if all that it matches starts with the same character.
    groups = itertools.groupby(sorted(strings), lambda string: string[0])
    patterns = ["|".join(map(literal, group)) for _, group in groups]

    def search(texts: tf.Tensor) -> tf.Tensor:
        # Unlike a full match, a replacement skips ahead to that character.
        shortened = [tf.strings.regex_replace(texts, p, "", replace_global=False) for p in patterns]
        return tf.reduce_any(tf.strings.length(shortened) != tf.strings.length(texts), 0)

    # One long search is far quicker than many short ones, and mostly finds nothing.
    is_anywhere = search(tf.strings.reduce_join(texts, separator="\0"))
    return tf.cond(is_anywhere, lambda: search(texts), lambda: tf.zeros_like(texts, tf.bool))


def first_of(values: tf.Tensor, condition: tf.Tensor) -> tf.Tensor:
    """Returns the first value for which `condition` holds, or a zero."""
    chosen = tf.gather(values, tf.reshape(tf.where(condition), [-1]))
    return tf.concat([chosen, tf.zeros([1], values.dtype)], 0)[0]


def _char_class(chars: frozenset[str]) -> str:
    return f"[{literal(''.join(sorted(chars)))}]"


def _strip_patterns(part: Part) -> list[str]:
    left = [f"^{_char_class(part.stripped_left)}+"] if part.stripped_left else []
    return left + ([f"{_char_class(part.stripped_right)}+$"] if part.stripped_right else [])


def _replace(
    texts: tf.Tensor, applies: tf.Tensor, pattern: str, new: str, *, everywhere: bool
) -> tf.Tensor:
    chosen = tf.where(applies)
    replaced = tf.strings.regex_replace(
        tf.gather(texts, chosen[:, 0]), pattern, new.replace("\\", "\\\\"), everywhere
    )
    return tf.tensor_scatter_nd_update(texts, chosen, replaced)


def row_numbers(row_splits: tf.Tensor) -> tf.Tensor:
    """Returns the row of each item."""
    return tf.searchsorted(row_splits[1:], tf.range(row_splits[-1]), "right")


def _last_of(condition: tf.Tensor, splits: tf.Tensor) -> tf.Tensor:
    """Returns the index of the last true item up to each row's end, or -1."""
    places = tf.cast(tf.reshape(tf.where(condition), [-1]), tf.int32)
    return tf.gather(tf.concat([[-1], places], 0), tf.searchsorted(places, splits[1:]))
