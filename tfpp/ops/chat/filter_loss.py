"""The op `filter_loss`, which drops the examples that would teach the model nothing."""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph.ranges import to_row_splits
from tfpp.op import Features, Filter, check_int, read_sequences, register, token_keys


@register("filter_loss")
def filter_loss(min: int = 1, *, key: str | None = None) -> Filter:
    """Drops the examples in which too few tokens count for the loss.

    `truncate` can cut off the whole answer of a chat that has a long question. Put this op after
    it, so that such chats take no room in a batch:

        chat('hf://HuggingFaceTB/SmolLM2-135M-Instruct')|truncate(129)|filter_loss|pack(129)

    It counts the items that are not 0 in the loss mask of the tokens `key`, or else in `loss_mask`.
    Because it drops examples, it works under the loaders and `apply`, but not `get_preprocess_fn`.

    Args:
        min: The fewest tokens that must count for an example to be kept.
    """
    check_int("min", min)
    mask = token_keys(key).facts.loss
    if key is not None and key.endswith("loss_mask"):
        mask = key
    elif not mask:
        mask = "loss_mask" if key in (None, "labels") else f"{key}_loss_mask"

    def has_enough(batch: Features) -> tf.Tensor:
        rows = read_sequences(batch, mask)
        counts = tf.cast(tf.cast(rows.values, tf.bool), tf.int32)
        totals = tf.gather(to_row_splits(counts), rows.row_splits)
        return totals[1:] - totals[:-1] >= min

    return Filter(has_enough, reads=[mask], batchable=True)
