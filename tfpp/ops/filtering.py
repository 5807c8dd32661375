"""Leaves out examples by their length."""

from __future__ import annotations

import tensorflow as tf

from tfpp.ops.arguments import check_int
from tfpp.ops.base import Features, StreamOp, register
from tfpp.ops.streams import map_batches, read_sequences, take_examples
from tfpp.ops.token_keys import TokenKeys
from tfpp_registry import ConfigError


@register("filter_length")
def filter_length(
    min: int | None = None,
    max: int | None = None,
    *,
    key: str | None = None,
    inkey: str | None = None,
) -> StreamOp:
    """Keeps the examples that have from `min` to `max` tokens, both included. Needs `apply`.

    `filter_length(2, 3)` keeps [5, 6] and [5, 6, 7], and leaves out [5]. Padding counts as tokens,
    so filter first.
    """
    if min is None and max is None:
        raise ConfigError("give min=, max= or both.")
    shortest = 0 if min is None else min
    check_int("min", shortest)
    if max is not None:
        check_int("max", max, minimum=shortest)
    source = TokenKeys(key, inkey, None).source

    def keep_fitting(batch: Features) -> Features:
        lengths = read_sequences(batch, source).row_lengths()
        fits = lengths >= shortest
        if max is not None:
            fits &= lengths <= max
        return take_examples(batch, tf.where(fits)[:, 0])

    return StreamOp(lambda batches: map_batches(batches, keep_fitting))
