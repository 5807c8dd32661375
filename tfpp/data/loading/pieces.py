"""Small pieces of graph that tf.data lacks."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfpp.data.bridge import plain


def failing(message: Sequence[str | tf.Tensor], spec: Any) -> tf.data.Dataset:
    """A dataset of elements like `spec`, whose first is an error."""

    def fail(text: tf.Tensor) -> Any:
        with tf.control_dependencies([tf.raw_ops.Assert(condition=False, data=[text])]):
            return nothing(spec)

    parts = [p if isinstance(p, str) or p.dtype == tf.string else tf.as_string(p) for p in message]
    return tf.data.Dataset.from_tensors(tf.strings.join(parts)).map(plain(fail))


def nothing(specs: Any) -> Any:
    """Tensors with no items along each axis that varies, and no more of a static shape."""

    def empty(spec: tf.TensorSpec) -> tf.Tensor:
        zeros = tf.zeros([size or 0 for size in spec.shape], spec.dtype)
        return tf.compat.v1.placeholder_with_default(zeros, spec.shape)

    return tf.nest.map_structure(empty, specs)


def call_traced(function: Any, *arguments: Any) -> Any:
    """Calls a concrete function from a graph, without tracing it again.

    An ordinary call of one that holds an Assert counts as stateful, and no iterator could be saved.
    """
    outputs = function.structured_outputs
    results = tf.raw_ops.PartitionedCall(
        args=[*tf.nest.flatten(arguments, expand_composites=True), *function.captured_inputs],
        Tout=[output.dtype for output in function.outputs],
        f=function,
    )
    for result, output in zip(results, function.outputs):
        result.set_shape(output.shape)
    return tf.nest.pack_sequence_as(outputs, results, expand_composites=True)
