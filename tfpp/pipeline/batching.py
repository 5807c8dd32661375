"""Between datasets of examples and datasets of batches, with varying lengths ragged."""

from __future__ import annotations

import tensorflow as tf

from tfpp.engines.tensors import is_ragged
from tfpp.ops.base import Features


def batch(examples: tf.data.Dataset, size: int, drop_remainder: bool) -> tf.data.Dataset:
    # ragged_batch runs a function on every example, which costs more than tokenizing it.
    varies = any(
        isinstance(spec, tf.TensorSpec) and not spec.shape.is_fully_defined()
        for spec in tf.nest.flatten(examples.element_spec)
    )
    return (examples.ragged_batch if varies else examples.batch)(size, drop_remainder)


def unbatch(batches: tf.data.Dataset) -> tf.data.Dataset:
    examples = batches.unbatch()
    if _has_ragged(batches):
        # The rows of a ragged batch have a ragged spec until they pass through a function.
        return examples.map(tf.autograph.experimental.do_not_convert(lambda example: example))
    return examples


def rebatch(batches: tf.data.Dataset, size: int, drop_remainder: bool) -> tf.data.Dataset:
    return batches.unbatch().batch(size, drop_remainder)


def size_of(features: Features) -> tf.Tensor:
    """Returns the number of examples in a batch, as an int64."""
    first = tf.nest.flatten(features)[0]
    return first.nrows(tf.int64) if is_ragged(first) else tf.shape(first, tf.int64)[0]


def set_size(features: Features, size: int) -> None:
    """Makes the batch size static, where ops lost track of it."""
    for feature in tf.nest.flatten(features):
        if is_ragged(feature):
            feature.row_splits.set_shape([size + 1])
        elif isinstance(feature, tf.Tensor) and feature.shape.rank:
            feature.set_shape([size, *feature.shape[1:]])


def _has_ragged(dataset: tf.data.Dataset) -> bool:
    specs = tf.nest.flatten(dataset.element_spec)
    return any(isinstance(spec, tf.RaggedTensorSpec) for spec in specs)
