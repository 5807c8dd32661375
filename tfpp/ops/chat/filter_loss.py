"""Leaves out examples that would teach nothing."""

from __future__ import annotations

import tensorflow as tf

from tfpp.op import Features, Filter, check_int, read_sequences, register, token_keys


@register("filter_loss")
def filter_loss(min: int = 1, *, key: str | None = None) -> Filter:
    """Keeps the examples in which at least `min` tokens count for the loss. Needs `apply`.

    Put it after `truncate`, which leaves a chat with a long question without its answer. It counts
    the items that are not 0 in the loss mask of the tokens `key`, or else in `loss_mask`.
    """
    check_int("min", min)
    keys = token_keys(key)
    mask = keys.facts.loss or ("loss_mask" if key in (None, "labels") else f"{key}_loss_mask")
    mask = str(key) if key is not None and key.endswith("loss_mask") else mask

    def has_enough(batch: Features) -> tf.Tensor:
        rows = read_sequences(batch, mask)
        counts = tf.cast(tf.cast(rows.values, tf.bool), tf.int32)
        totals = tf.gather(tf.cumsum(tf.concat([[0], counts], 0)), rows.row_splits)
        return totals[1:] - totals[:-1] >= min

    return Filter(has_enough, reads=[mask], batchable=True)
