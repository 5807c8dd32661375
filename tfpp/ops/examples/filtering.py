"""Leaves out examples by their length."""

from __future__ import annotations

import tensorflow as tf

from tfpp.op import (
    Bounds,
    Features,
    Filter,
    Padding,
    check_int,
    read_sequences,
    register,
    token_keys,
)
from tfpp_registry import ConfigError


@register("filter_length")
def filter_length(
    min: int | None = None,
    max: int | None = None,
    *,
    key: str | None = None,
    inkey: str | None = None,
) -> Filter:
    """Keeps the examples that have from `min` to `max` tokens, both included. Needs `apply`.

    `filter_length(2, 3)` keeps [5, 6] and [5, 6, 7], and leaves out [5]. The padding that an
    earlier op added does not count.
    """
    if min is None and max is None:
        raise ConfigError("give min=, max= or both.")
    shortest = 0 if min is None else min
    check_int("min", shortest)
    if max is not None:
        check_int("max", max, minimum=shortest)
    keys = token_keys(key, inkey)
    source, padding = keys.source, Padding(keys.facts) if keys.facts.segments else None

    def fits(batch: Features) -> tf.Tensor:
        lengths = read_sequences(batch, source).row_lengths()
        if padding:
            lengths = tf.cast(padding.spans(batch, batch[source])[2], tf.int64)
        return (lengths >= shortest) & (lengths <= (tf.int64.max if max is None else max))

    effects = [] if max is None or padding else [Bounds(source, max)]
    return Filter(
        fits, reads=[source, *(padding.reads if padding else ())], effects=effects, batchable=True
    )
