"""Tells tokens from padding.

Comparing with the pad id is not enough, because that id may also be a real token. So the ops that
pad record the positions in a segments feature, and the id is used only where they are not known.
"""

from __future__ import annotations

from typing import Callable

import tensorflow as tf

from tfpp.graph import rows
from tfpp.graph.ranges import count_up, nonzero
from tfpp.graph.tensors import (
    Features,
    Tensor,
    flat_values,
    is_ragged,
    map_values,
    reshape_like,
    to_tensor,
)
from tfpp.op.facts import Facts


def _is_pad_id_ambiguous(facts: Facts) -> bool:
    """Returns whether the pad id can also be a real token, as GPT-2's 0 or an EOS that pads can."""
    pad = facts.roles.get("pad", 0)
    others = (*facts.model_roles.items(), *facts.ids)
    has_other_role = any(id_ == pad and role != "pad" for role, id_ in others)
    return pad >= 0 and (has_other_role or pad not in facts.special_ids)


def read_segments(data: Features, facts: Facts, tokens: Tensor) -> Tensor | None:
    """Returns the feature that `facts.segments` names, or None if it is gone or has another shape.

    An op that declares nothing may have dropped it, or changed the length of the tokens alone.
    """
    if facts.segments not in data:
        return None
    segments = to_tensor(data[str(facts.segments)])
    fits = is_ragged(segments) == is_ragged(tokens) and segments.shape[-1:] == tokens.shape[-1:]
    return segments if fits and segments.shape.is_compatible_with(tokens.shape) else None


class Padding:
    """Tells the tokens of one feature from its padding, even if the pad id is also a real token.

    Make it in the factory, and add its `reads` to those of the op.

    Args:
        facts: The facts of the feature, from `facts_of`.

    >>> import tensorflow as tf
    >>> padding = tfpp.op.Padding(tfpp.op.Facts().with_id("pad", 0))
    >>> padding.is_token({}, tf.constant([5, 0, 6, 0, 0])).numpy().tolist()
    [True, True, True, False, False]
    """

    def __init__(self, facts: Facts) -> None:
        self._facts = facts
        # If the pad id is never a real token, the earlier ops need not record the positions.
        self.reads = [facts.segments] if _is_pad_id_ambiguous(facts) else []

    def by_position(self, data: Features, tokens: Tensor) -> Tensor | None:
        """Like `is_token`, but returns None if the positions of the padding are not known.

        Args:
            data: The op's input.
            tokens: The feature.
        """
        if not self._facts.may_be_padded:
            return map_values(lambda values: tf.ones_like(values, tf.bool), tokens)
        segments = read_segments(data, self._facts, tokens) if self.reads else None
        return None if segments is None else map_values(lambda x: tf.cast(x, tf.bool), segments)

    def is_token(self, data: Features, tokens: Tensor) -> Tensor:
        """Returns bools in the shape of `tokens`, which are false on padding.

        If its positions are not known, padding is any repetition of the pad id at either end.

        Args:
            data: The op's input.
            tokens: The feature.
        """
        known = self.by_position(data, tokens)
        if known is not None:
            return known
        values, starts, lengths = self.spans(data, tokens)
        indices = count_up(starts, lengths)
        marks = tf.math.unsorted_segment_sum(tf.ones_like(indices), indices, tf.size(values))
        return reshape_like(tokens, marks > 0)

    def spans(self, data: Features, tokens: Tensor) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor]:
        """Finds the part of each sequence that lies between its padding.

        Args:
            data: The op's input.
            tokens: The feature.

        Returns:
            All items in one vector, and the start and the number of each sequence's tokens in it.
        """
        facts = self._facts
        values, splits = rows.flatten_sequences(tokens)
        if not facts.may_be_padded:
            return values, splits[:-1], splits[1:] - splits[:-1]
        known = self.by_position(data, tokens)
        marks, is_real = (values, self._is_not_pad) if known is None else (known, tf.identity)
        if facts.is_packed and not is_ragged(tokens) and tokens.shape[-1]:
            starts, lengths = _find_spans_in_packed_rows(
                tf.reshape(marks, [-1, tokens.shape[-1]]), is_real
            )
        else:
            starts, lengths = _find_spans(is_real(tf.reshape(flat_values(marks), [-1])), splits)
        if known is None and ("eos", facts.roles.get("pad")) in facts.ids:
            # The EOS also pads, so the first of the trailing pad ids is a real token.
            lengths = tf.where(lengths > 0, tf.minimum(lengths + 1, splits[1:] - starts), 0)
        return values, starts, lengths

    def _is_not_pad(self, values: tf.Tensor) -> tf.Tensor:
        tokenizer, pad = self._facts.tokenizer, self._facts.roles.get("pad")
        if values.dtype != tf.string:
            return tf.cast(values, tf.int32) != (-1 if pad is None else pad)
        names = tokenizer.description.tokens if tokenizer else ()
        return values != (names[pad] if pad is not None and 0 <= pad < len(names) else "")


def _find_spans(is_real: tf.Tensor, splits: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the start and the length of each row's span from its first real item to its last."""
    real = nonzero(is_real)
    ranks = tf.searchsorted(real, splits)
    real = tf.pad(real, [[1, 1]])
    starts, ends = tf.gather(real, ranks[:-1] + 1), tf.gather(real, ranks[1:]) + 1
    return starts, tf.where(ranks[1:] > ranks[:-1], ends - starts, 0)


def _find_spans_in_packed_rows(
    matrix: tf.Tensor, is_real: Callable[[tf.Tensor], tf.Tensor]
) -> tuple[tf.Tensor, tf.Tensor]:
    """Like `_find_spans`, but looks inside only the rows that start or end with padding."""
    count, width = tf.shape(matrix)[0], matrix.shape[1]
    padded_rows = nonzero(~(is_real(matrix[:, 0]) & is_real(matrix[:, -1])))
    splits = tf.range(tf.size(padded_rows) + 1) * width
    starts, lengths = _find_spans(tf.reshape(is_real(tf.gather(matrix, padded_rows)), [-1]), splits)
    skipped = tf.where(lengths > 0, starts - splits[:-1], 0)
    skipped = tf.math.unsorted_segment_sum(skipped, padded_rows, count)
    missing = tf.math.unsorted_segment_sum(width - lengths, padded_rows, count)
    return tf.range(count) * width + skipped, width - missing
