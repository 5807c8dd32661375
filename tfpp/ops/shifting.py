"""Makes a decoder's inputs from its targets."""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph.tensors import Tensor, as_rows, flat_values, is_ragged, map_values
from tfpp.ops.base import Features, Op, read_tokens, register, touching
from tfpp.ops.context import current_build
from tfpp.ops.packing import PackedKey
from tfpp.ops.runs import count_up
from tfpp.ops.sequence import Filler
from tfpp.ops.token_keys import TokenKeys
from tfpp_registry import ConfigError


@register("shift_right")
def shift_right(
    token: int | str | None = None,
    *,
    segment_key: str | None = None,
    model: str | None = None,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Op:
    """Puts `token` first and drops the last token: `shift_right(0)` turns [5, 6] into [0, 5].

    The default is the model's BOS token, or its pad token if it has none (T5); with no tokenizer
    it is 0. In rows that `pack` made, each segment is shifted on its own, so that no example sees
    the end of another. For rows packed elsewhere, `segment_key` names their segment ids.
    """
    keys = TokenKeys(key, inkey, outkey, model)
    if token is None and keys.tokenizer is not None:
        role = "bos" if "bos" in keys.tokenizer.description.roles else "pad"
        token = keys.special_id(role, "token=")
    filler = Filler(0 if token is None else token, keys, "added")
    known = current_build().token_keys[keys.source]
    if segment_key is None and isinstance(known, PackedKey):
        segment_key = known.segment_key

    def op(data: Features) -> Features:
        tokens = read_tokens(data, keys.source)
        start = tf.constant(filler.like(tokens), tokens.dtype)
        matrix, restore = as_rows(tokens)
        shifted = _shifted(matrix, start)
        if segment_key is not None:
            segments = as_rows(read_tokens(data, segment_key))[0]
            if is_ragged(segments) != is_ragged(matrix) or not segments.shape.is_compatible_with(
                matrix.shape
            ):
                raise ConfigError(
                    f"{segment_key!r} has another shape than {keys.source!r}; "
                    "put shift_right before the ops that change its length."
                )
            ids, before = (
                flat_values(segments),
                flat_values(_shifted(segments, tf.zeros([], segments.dtype))),
            )
            values = tf.where(ids == before, flat_values(shifted), start)
            values = tf.where(ids == 0, flat_values(matrix), values)
            shifted = map_values(lambda _: values, shifted)
        return {**data, keys.target: restore(shifted)}

    return touching(op, keys.source, keys.target, segment_key)


def _shifted(matrix: Tensor, start: tf.Tensor) -> Tensor:
    if not is_ragged(matrix):
        return tf.pad(matrix, [[0, 0], [1, 0]], constant_values=start)[:, :-1]
    moved = tf.concat([[start], matrix.values], 0)[:-1]
    positions = count_up(0, matrix.row_lengths())
    return matrix.with_values(tf.where(positions == 0, start, moved))
