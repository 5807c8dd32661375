"""Makes a decoder's inputs from its targets."""

from __future__ import annotations

import tensorflow as tf

from tfpp.engines import rows
from tfpp.engines.tensors import as_rows, is_ragged
from tfpp.ops.base import Features, Op, read, read_tokens, register, touching
from tfpp.ops.sequence import Filler
from tfpp.ops.token_keys import TokenKeys


@register("shift_right")
def shift_right(
    token: int | str | None = None,
    *,
    model: str | None = None,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Op:
    """Puts `token` first and drops the last token: `shift_right(0)` turns [5, 6] into [0, 5].

    The default is the model's BOS token, or its pad token if it has none (T5); with no tokenizer
    it is 0. In rows that `pack` made, each segment is shifted on its own, so that no example sees
    the end of another.
    """
    keys = TokenKeys(key, inkey, outkey, model)
    if token is None and keys.tokenizer is not None:
        role = "bos" if "bos" in keys.tokenizer.description.roles else "pad"
        token = keys.special_id(role, "token=")
    filler = Filler(0 if token is None else token, keys, "added")
    segment_keys = (f"{keys.source}_segment_ids", "segment_ids")

    def op(data: Features) -> Features:
        tokens = read_tokens(data, keys.source)
        start = filler.like(tokens)
        matrix, restore = as_rows(tokens)
        if is_ragged(matrix):
            positions = tf.ragged.range(matrix.row_lengths()).values
            moved = rows.add(matrix.values, start, begin=True)[:-1]
            shifted = matrix.with_values(
                tf.where(positions == 0, tf.constant(start, tokens.dtype), moved)
            )
            return {**data, keys.target: restore(shifted)}
        shifted = rows.add(matrix, start, begin=True)[:, :-1]
        packed = [name for name in segment_keys if name in data]
        if packed:
            segments = as_rows(read(data, packed[0]))[0]
            begins = segments != rows.add(segments, 0, begin=True)[:, :-1]
            shifted = tf.where(begins, tf.constant(start, tokens.dtype), shifted)
            shifted = tf.where(segments == 0, matrix, shifted)
        return {**data, keys.target: restore(shifted)}

    return touching(op, keys.source, keys.target, *segment_keys)
