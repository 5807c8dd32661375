"""Numbers the elements of a dataset, so that random ops have seeds."""

from __future__ import annotations

import tensorflow as tf


def number_elements(dataset: tf.data.Dataset) -> tf.data.Dataset:
    """Pairs each element with its number."""
    # The tf.data service divides a plain range among its workers, so no two use the same seeds. It
    # does not divide `enumerate`. If a later `repeat` starts its next epoch on one worker, the
    # range ends on all. It must then start again, or they would drop the examples that they hold.
    numbers = tf.data.Dataset.range(tf.int64.max).repeat()
    options = tf.data.Options()
    options.experimental_optimization.noop_elimination = True
    return tf.data.Dataset.zip(dataset, numbers.map(_pretend_to_read)).with_options(options)


@tf.autograph.experimental.do_not_convert
def _pretend_to_read(number: tf.Tensor) -> tf.Tensor:
    """Does nothing, in a way that auto-sharding takes for reading a file.

    Auto-sharding must find a reader on both sides of a zip. If it finds one on the first side only,
    it shards the files and then the data too, and half of the examples are lost. With this it
    shards the numbers as it does the files. tf.data then removes the map as a no-op, which leaves
    the stage names that stored checkpoints have.
    """
    # A map with a reader in it is stateful, and would not be removed. Inside the function of a
    # flat_map that never runs, the reader is found by auto-sharding but adds no state.
    nothing = tf.data.experimental.from_variant(
        tf.raw_ops.OptionalNone(), tf.TensorSpec([], tf.string)
    )
    nothing.flat_map(
        tf.autograph.experimental.do_not_convert(lambda name: tf.data.TextLineDataset(name))
    )
    return number
