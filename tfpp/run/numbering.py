"""Numbers the elements of a dataset, so that random ops have seeds."""

from __future__ import annotations

import tensorflow as tf


def numbered(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Pairs each element with its number."""
    # Unlike `enumerate`, a plain range is shared out among tf.data service workers, so that no two
    # of them use the same seeds. It ends for every worker once one starts the next epoch of a later
    # `repeat`; unless it starts again, the others would drop what they still hold.
    numbers = tf.data.Dataset.range(tf.int64.max).repeat()
    options = tf.data.Options()
    options.experimental_optimization.noop_elimination = True
    return tf.data.Dataset.zip(dataset, numbers.map(_shardable)).with_options(options)


@tf.autograph.experimental.do_not_convert
def _shardable(number: tf.Tensor) -> tf.Tensor:
    """Does nothing, in a way that auto-sharding takes for reading a file.

    Auto-sharding must find a reader on both sides of a zip. If it finds one on the first side only,
    it shards the files and then the data too, and half of the examples are lost. With this it
    shards the numbers as it does the files. tf.data then removes the map as a no-op, which leaves
    the stage names that stored checkpoints have.
    """
    # A reader is stateful and would not be removed, unless it is inside an op that is not.
    nothing = tf.data.experimental.from_variant(
        tf.raw_ops.OptionalNone(), tf.TensorSpec([], tf.string)
    )
    nothing.flat_map(
        tf.autograph.experimental.do_not_convert(lambda name: tf.data.TextLineDataset(name))
    )
    return number
