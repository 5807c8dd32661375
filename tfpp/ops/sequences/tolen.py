"""big_vision's op that cuts or pads."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfpp.graph import rows
from tfpp.graph.checks import checked
from tfpp.op import (
    Cuts,
    Features,
    Filler,
    Map,
    Pads,
    Tensor,
    check_flags,
    check_int,
    example_rank,
    is_batched,
    moving,
    on_feature,
    pad_value_of,
    read,
    register,
    token_keys,
)
from tfpp.op.examples import read_items
from tfpp_registry import ConfigError


@register("tolen")
def tolen(
    length: int | None,
    *,
    sticky_end: bool = False,
    pad_value: float | str | None = None,
    pad_key: str | None = None,
    key: str | None = None,
    inkey: str | None = None,
    outkey: str | None = None,
) -> Map:
    """Cuts or pads a sequence to `length`; None or 0 leaves it as it is.

    `tolen(4, pad_value=0)` turns [5, 6] into [5, 6, 0, 0]. `sticky_end` keeps the last token when
    cutting. The padding is the first value of the feature `pad_key`, else `pad_value`, else the
    pad token of the tokenizer op that wrote the key.
    """
    check_flags(sticky_end=sticky_end)
    keys = token_keys(key, inkey, outkey)
    if length is not None:
        check_int("length", length)
    if not length:
        return on_feature(
            lambda x: x, keys.source, keys.target, keys.written()[keys.target], batchable=True
        )
    filler = None
    if pad_key is None:
        pad_value = pad_value_of(keys, pad_value, "pad_value=")
        if pad_value is None:
            raise ConfigError("pass pad_value=, or pad_key= for a feature that holds it.")
        filler = Filler(pad_value, keys.source, keys.own)

    def cut(sequences: Tensor) -> Tensor:
        return rows.truncate_keeping_last(sequences, length) if sticky_end else sequences

    def move(sequences: Tensor, value: Any) -> Tensor:
        return rows.pad(cut(sequences), length, value)

    def write(data: Features, tokens: Tensor) -> Features:
        if filler is not None:
            return {keys.target: move(tokens, filler.like(tokens))}
        return {keys.target: _pad_with_feature(cut(tokens), length, data, str(pad_key))}

    effects = [
        Cuts(keys.target, length, keeps_last=sticky_end, source=keys.source),
        Pads(keys.target, length),
    ]
    facts = keys.facts.with_id("pad", filler and filler.token_id)
    return moving(keys, move, write, effects, facts, reads=[pad_key], batchable=True)


def _pad_with_feature(tokens: Tensor, length: int, data: Features, key: str) -> Tensor:
    values = read(data, key)
    rank = example_rank(values, key)
    if rank > 1 or values.dtype != tokens.dtype:
        raise ConfigError(f"pad_key {key!r} must be a {tokens.dtype.name}, or a list of them.")
    if rank == 1:
        items = read_items(data, key)
        message = f"tolen: `{key}` is empty, so there is no value to pad with."
        values = items.pick(checked(tf.zeros_like(items.counts), items.counts > 0, message))
    padded = rows.pad(tokens, length, {tf.string: "", tf.bool: False}.get(tokens.dtype, 0))
    is_token = rows.padding_mask(tokens, length) > 0
    if is_batched():
        values = tf.reshape(values, [-1] + [1] * (padded.shape.rank - 1))
    return tf.where(is_token, padded, values)
