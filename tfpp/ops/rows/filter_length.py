"""The op that leaves out examples by their length."""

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
    """Leaves out the examples that have too few or too many tokens.

    Padding that an earlier op added does not count.

    It changes the number of examples, so it runs under `tfpp.iterate`, `tfpp.load` and
    `tfpp.apply`, but not in the function that `tfpp.get_preprocess_fn` returns.

    Example:

        filter_length(2, 3)
        in:  {"labels": [5]}
        in:  {"labels": [5, 6, 7]}
        out: {"labels": [5, 6, 7]}

    Args:
        min, max: The fewest and the most tokens that an example may have. Give one or both.
    """
    if min is None and max is None:
        raise ConfigError("give min=, max= or both.")
    shortest = 0 if min is None else min
    check_int("min", shortest)
    if max is not None:
        check_int("max", max, minimum=shortest)
    keys = token_keys(key, inkey)
    source = keys.source
    padding = Padding(keys.facts) if keys.facts.segments else None

    def fits(batch: Features) -> tf.Tensor:
        lengths = read_sequences(batch, source).row_lengths()
        if padding:
            lengths = tf.cast(padding.spans(batch, batch[source])[2], tf.int64)
        return (lengths >= shortest) & (lengths <= (tf.int64.max if max is None else max))

    effects = [] if max is None or padding else [Bounds(source, max)]
    return Filter(
        fits, reads=[source, *(padding.reads if padding else ())], effects=effects, batchable=True
    )
