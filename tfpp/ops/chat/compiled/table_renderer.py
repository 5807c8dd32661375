"""The graph ops that render a batch of chats from a compiled template's tables."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import constant, take_rows
from tfpp.ops.chat.compiled.tables import (
    EDGE,
    FIXED_TEXT,
    PROMPT,
    PROMPT_CONTENT,
    ROLES,
    SITUATIONS,
    USE_PYTHON,
    CompiledTemplate,
    Situation,
    TurnPart,
)
from tfpp.ops.chat.messages.conversation import NO_MESSAGES
from tfpp.ops.chat.messages.vectors import contains_any, first_where, row_numbers, true_indices
from tfpp.tokenizers.patterns.re2 import literal

# The number of each role, in the order that SITUATIONS has them.
_SYSTEM, _USER, _ASSISTANT, _EDGE = range(4)
_NO_ANSWER = 1  # As a part's `answer`, in a tensor, it stands for None.


class TablePieces(NamedTuple):
    """The pieces of several chats, end to end, before it is decided which answers count."""

    texts: tf.Tensor
    answers: tf.Tensor  # The index of the piece's answer among all the batch's messages, or -1.
    is_last_answer: tf.Tensor
    starts_chunk: tf.Tensor
    row_splits: tf.Tensor


class Obstacle(NamedTuple):
    """One reason why the graph cannot render some chats of a batch."""

    chats: tf.Tensor  # Their indices, which may repeat.
    message: Sequence[str | tf.Tensor]

    @classmethod
    def where(
        cls, condition: tf.Tensor, chats: tf.Tensor, message: Sequence[str | tf.Tensor]
    ) -> Obstacle:
        """Takes a condition on some items, such as messages, and the chat of each item."""
        return cls(tf.gather_nd(chats, tf.where(condition)), message)


class _TurnBatch(NamedTuple):
    """The turns of several chats, end to end."""

    situations: tf.Tensor  # Indices into SITUATIONS.
    messages: tf.Tensor  # Indices among the batch's messages. A final turn has its chat's end.
    chats: tf.Tensor
    row_splits: tf.Tensor


class TableRenderer:
    """Holds a compiled template as constants, and renders with them."""

    def __init__(self, compiled: CompiledTemplate) -> None:
        self.compiled = compiled
        turns = [compiled.turns.get(situation, ()) for situation in SITUATIONS]
        # The first part is unused. It keeps the tables from being empty.
        parts = [TurnPart(FIXED_TEXT, "", None, False), *itertools.chain.from_iterable(turns)]
        self._turn_splits = constant(np.cumsum([1, *map(len, turns)]), tf.int64)
        self._part_numbers = constant(np.arange(len(parts)), tf.int32)
        self._texts = constant([part.text for part in parts])
        self._kinds = constant([part.kind for part in parts])
        self._answers = constant([_NO_ANSWER if p.answer is None else p.answer for p in parts])
        self._starts_chunk = constant([part.starts_chunk for part in parts])
        patterns = [_strip_patterns(part) for part in parts]
        self._parts_by_strip_pattern = {
            pattern: constant([pattern in of_part for of_part in patterns])
            for pattern in sorted(set().union(*patterns))
        }
        self._is_supported = constant([situation in compiled.turns for situation in SITUATIONS])
        reasons = compiled.situation_reasons
        self._refusals = constant([_explain_refusal(s, reasons.get(s)) for s in SITUATIONS])

    def __call__(
        self, roles: tf.Tensor, contents: tf.Tensor, splits: tf.Tensor
    ) -> tuple[TablePieces, list[Obstacle]]:
        """Renders messages that the int32 `splits` divide into chats.

        A chat's pieces are right only if no obstacle names that chat.
        """
        chats = row_numbers(splits)
        is_user, is_system = roles == "user", roles == "system"
        role_numbers = tf.where(is_user, _USER, tf.where(is_system, _SYSTEM, _ASSISTANT))
        is_first = tf.gather(splits, chats) == tf.range(splits[-1])
        is_empty = tf.strings.length(contents) == 0
        has_role = {
            "user": is_user,
            "assistant": roles == "assistant",
            "system": is_system & ~is_first,
            PROMPT: is_system & is_first & ~is_empty,
        }
        replaced = contents
        for role, old, new in self.compiled.replacements:
            replaced = _replace_where(has_role[role], replaced, literal(old), new, everywhere=True)
        turns = _find_turns(role_numbers, is_empty, splits)

        is_other_role = ~(is_user | is_system | has_role["assistant"])
        unknown_role = ["A message has the role `", first_where(roles, is_other_role), "`. "]
        known_roles = f"The compiled chat template knows {', '.join(ROLES)}. {USE_PYTHON}"
        is_unsupported = ~tf.gather(self._is_supported, turns.situations)
        refusal = tf.gather(self._refusals, first_where(turns.situations, is_unsupported))
        obstacles = [
            Obstacle.where(is_other_role, chats, [*unknown_role, known_roles]),
            Obstacle.where(splits[:-1] == splits[1:], tf.range(tf.size(splits) - 1), [NO_MESSAGES]),
            Obstacle.where(is_unsupported, turns.chats, [refusal]),
            *self._check_contents(contents, replaced, has_role, chats),
        ]
        return self._make_pieces(turns, replaced, role_numbers, splits), obstacles

    def _make_pieces(
        self, turns: _TurnBatch, contents: tf.Tensor, role_numbers: tf.Tensor, splits: tf.Tensor
    ) -> TablePieces:
        parts_by_turn = take_rows(self._part_numbers, self._turn_splits, turns.situations)
        # Each of these has an item for every piece.
        parts, turn_numbers = parts_by_turn.values, row_numbers(parts_by_turn.row_splits)
        kinds = tf.gather(self._kinds, parts)
        messages = tf.gather(turns.messages, turn_numbers)
        chats = tf.gather(turns.chats, turn_numbers)

        sources = tf.where(kinds == PROMPT_CONTENT, tf.gather(splits, chats), messages)
        indices = tf.where(kinds == FIXED_TEXT, parts, tf.size(self._texts) + sources)
        texts = tf.gather(tf.concat([self._texts, contents], 0), indices)
        for pattern, applies in self._parts_by_strip_pattern.items():
            texts = _replace_where(tf.gather(applies, parts), texts, pattern, "", everywhere=False)

        offsets = tf.gather(self._answers, parts)
        answers = tf.where(offsets == _NO_ANSWER, -1, messages + offsets)
        last_answers = tf.gather(_find_last(role_numbers == _ASSISTANT, splits), chats)
        return TablePieces(
            texts,
            answers,
            (answers >= 0) & (answers == last_answers),
            tf.gather(self._starts_chunk, parts),
            tf.cast(tf.gather(parts_by_turn.row_splits, turns.row_splits), tf.int32),
        )

    def _check_contents(
        self,
        contents: tf.Tensor,
        replaced: tf.Tensor,
        has_role: Mapping[str, tf.Tensor],
        chats: tf.Tensor,
    ) -> list[Obstacle]:
        """Finds the messages whose content the template would treat in a special way."""
        compiled, obstacles = self.compiled, []
        versions = [contents, replaced] if compiled.replacements else [contents]
        for role in dict.fromkeys(role for role, _ in compiled.forbidden):
            strings = [string for other, string in compiled.forbidden if other == role]
            chosen = tf.where(has_role[role])
            texts = tf.concat([tf.gather_nd(version, chosen) for version in versions], 0)
            owners = tf.tile(tf.gather_nd(chats, chosen), [len(versions)])
            listed = " or ".join(map(repr, strings))
            cause = f"{_describe(role)} holds {listed}, which the chat template acts on."
            message = [f"{cause} {USE_PYTHON}"]
            obstacles.append(Obstacle.where(contains_any(texts, strings), owners, message))
        if compiled.blank_reasons:
            pattern = f"{_char_class(compiled.blank_chars)}*" if compiled.blank_chars else ""
            is_blank = tf.strings.regex_full_match(replaced, pattern)
            for role, reason in compiled.blank_reasons.items():
                cause = f"{_describe(role)} is empty or blank, and the chat template {reason}"
                message = [f"{cause.rstrip('.')}. {USE_PYTHON}"]
                obstacles.append(Obstacle.where(is_blank & has_role[role], chats, message))
        return obstacles


def _find_turns(role_numbers: tf.Tensor, is_empty: tf.Tensor, splits: tf.Tensor) -> _TurnBatch:
    starts, ends = splits[:-1], splits[1:]
    # One more message gives the last chat's final turn something to read.
    padded = tf.concat([role_numbers, [_EDGE]], 0)
    has_prompt = tf.cast((starts < ends) & (tf.gather(padded, starts) == _SYSTEM), tf.int32)
    starts_empty = tf.cast(tf.gather(tf.concat([is_empty, [True]], 0), starts), tf.int32)
    openings, firsts = has_prompt * (1 + starts_empty), starts + has_prompt

    turn_splits, messages = tf.raw_ops.RaggedRange(starts=firsts, limits=ends + 1, deltas=1)
    chats = row_numbers(turn_splits)
    first, end = tf.gather(firsts, chats), tf.gather(ends, chats)
    previous = tf.where(messages == first, _EDGE, tf.gather(padded, tf.nn.relu(messages - 1)))
    role = tf.where(messages == end, _EDGE, tf.gather(padded, messages))
    is_last_message = tf.cast(messages == end - 1, tf.int32)
    last_user = tf.gather(_find_last(role_numbers == _USER, splits), chats)
    # The fields of a Situation are the digits of its index: two have four values, and two have two.
    situations = (tf.gather(openings, chats) * 4 + previous) * 4 + role
    situations = (situations * 2 + is_last_message) * 2 + tf.cast(last_user > messages, tf.int32)
    return _TurnBatch(situations, messages, chats, turn_splits)


def _find_last(condition: tf.Tensor, splits: tf.Tensor) -> tf.Tensor:
    """Returns the index of the last true item up to each row's end, or -1."""
    indices = tf.cast(true_indices(condition), tf.int32)
    return tf.gather(tf.concat([[-1], indices], 0), tf.searchsorted(indices, splits[1:]))


def _replace_where(
    condition: tf.Tensor, texts: tf.Tensor, pattern: str, new: str, *, everywhere: bool
) -> tf.Tensor:
    chosen = tf.where(condition)
    replaced = tf.strings.regex_replace(
        tf.gather_nd(texts, chosen), pattern, new.replace("\\", "\\\\"), everywhere
    )
    return tf.tensor_scatter_nd_update(texts, chosen, replaced)


def _strip_patterns(part: TurnPart) -> list[str]:
    left = [f"^{_char_class(part.stripped_left)}+"] if part.stripped_left else []
    return left + ([f"{_char_class(part.stripped_right)}+$"] if part.stripped_right else [])


def _char_class(chars: frozenset[str]) -> str:
    return f"[{literal(''.join(sorted(chars)))}]"


def _describe(role: str) -> str:
    return f"A {role}" if role == PROMPT else f"A message of the {role}"


def _explain_refusal(situation: Situation, reason: str | None) -> str:
    opening, previous, role = situation[:3]
    if previous == role == EDGE:
        what = "a system prompt alone"
    elif role == EDGE:
        what = f"{opening} that ends with the {previous}"
    elif previous == EDGE:
        what = f"{opening} that starts with the {role}"
    else:
        what = f"{opening} in which the {role} follows the {previous}"
    why = f" Given one like it, the template {reason.rstrip('.')}." if reason else ""
    text = f"The compiled chat template cannot render a chat with {what}.{why} {USE_PYTHON}"
    # Assert would print a backslash before each quote.
    return text.replace("'", "`").replace('"', "`")
