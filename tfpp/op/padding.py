"""Tells tokens from padding: by position where the facts allow, and else by the pad id."""

from __future__ import annotations

from typing import Callable

import tensorflow as tf

from tfpp.graph import rows
from tfpp.graph.runs import count_up, nonzero
from tfpp.graph.tensors import Features, Tensor, flat_values, is_ragged, like, map_values, to_tensor
from tfpp.op.facts import Facts


def pad_id_is_ambiguous(facts: Facts) -> bool:
    """Whether the pad id can also be a token, as GPT-2's 0 can, or an EOS that pads."""
    pad = facts.roles.get("pad", 0)
    others = (*facts.model_roles.items(), *facts.ids)
    has_other_role = any(id_ == pad and role != "pad" for role, id_ in others)
    return pad >= 0 and (has_other_role or pad not in facts.special_ids)


def read_segments(data: Features, facts: Facts, tokens: Tensor) -> Tensor | None:
    """Returns `facts.segments`, unless an op that declares nothing has made it useless."""
    if facts.segments not in data:
        return None
    segments = to_tensor(data[str(facts.segments)])
    fits = is_ragged(segments) == is_ragged(tokens) and segments.shape[-1:] == tokens.shape[-1:]
    return segments if fits and segments.shape.is_compatible_with(tokens.shape) else None


class Padding:
    """The padding of one key. Make it in the factory, and declare its `reads`."""

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        # An id that only pads says as much as positions do, at no cost to the ops before.
        self.reads = [facts.segments] if pad_id_is_ambiguous(facts) else []

    def by_position(self, data: Features, tokens: Tensor) -> Tensor | None:
        """Returns true on each token and false on padding, or None if only the ids can tell."""
        if not self._facts.may_be_padded:
            return map_values(lambda values: tf.ones_like(values, tf.bool), tokens)
        segments = read_segments(data, self._facts, tokens) if self.reads else None
        return None if segments is None else map_values(lambda x: tf.cast(x, tf.bool), segments)

    def is_token(self, data: Features, tokens: Tensor) -> Tensor:
        """Like `by_position`. Failing that, padding is a run of the pad id at either end."""
        known = self.by_position(data, tokens)
        if known is not None:
            return known
        values, starts, lengths = self.spans(data, tokens)
        places = count_up(starts, lengths)
        marks = tf.math.unsorted_segment_sum(tf.ones_like(places), places, tf.size(values))
        return like(tokens, marks > 0)

    def spans(self, data: Features, tokens: Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Returns all tokens in a vector, and each row's start and length without its padding."""
        facts = self._facts
        values, splits = rows.end_to_end(tokens)
        if not facts.may_be_padded:
            return values, splits[:-1], splits[1:] - splits[:-1]
        known = self.by_position(data, tokens)
        marks, is_real = (values, self._is_no_pad) if known is None else (known, tf.identity)
        if facts.is_packed and not is_ragged(tokens) and tokens.shape[-1]:
            starts, lengths = _mostly_full(tf.reshape(marks, [-1, tokens.shape[-1]]), is_real)
        else:
            starts, lengths = _trimmed(is_real(tf.reshape(flat_values(marks), [-1])), splits)
        if known is None and ("eos", facts.roles.get("pad")) in facts.ids:
            # The first of the run is the EOS.
            lengths = tf.where(lengths > 0, tf.minimum(lengths + 1, splits[1:] - starts), 0)
        return values, starts, lengths

    def _is_no_pad(self, values: tf.Tensor) -> tf.Tensor:
        tokenizer, pad = self._facts.tokenizer, self._facts.roles.get("pad")
        if values.dtype != tf.string:
            return tf.cast(values, tf.int32) != (-1 if pad is None else pad)
        names = tokenizer.description.tokens if tokenizer else ()
        return values != (names[pad] if pad is not None and 0 <= pad < len(names) else "")


def _trimmed(is_real: tf.Tensor, splits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the start and the length of each row's span from its first real item to its last."""
    real = nonzero(is_real)
    ranks = tf.searchsorted(real, splits)
    real = tf.pad(real, [[1, 1]])
    starts, ends = tf.gather(real, ranks[:-1] + 1), tf.gather(real, ranks[1:]) + 1
    return starts, tf.where(ranks[1:] > ranks[:-1], ends - starts, 0)


def _mostly_full(
    matrix: tf.Tensor, is_real: Callable[[tf.Tensor], tf.Tensor]
) -> tuple[tf.Tensor, tf.Tensor]:
    """Like `_trimmed`, but looks inside only the rows that start or end with padding."""
    count, width = tf.shape(matrix)[0], matrix.shape[1]
    short = nonzero(~(is_real(matrix[:, 0]) & is_real(matrix[:, -1])))
    splits = tf.range(tf.size(short) + 1) * width
    starts, lengths = _trimmed(tf.reshape(is_real(tf.gather(matrix, short)), [-1]), splits)
    skipped = tf.where(lengths > 0, starts - splits[:-1], 0)
    skipped, missing = (
        tf.math.unsorted_segment_sum(sizes, short, count) for sizes in (skipped, width - lengths)
    )
    return tf.range(count) * width + skipped, width - missing
