"""Run-time checks on data."""

from __future__ import annotations

from collections.abc import Sequence

import tensorflow as tf


def require(
    condition: tf.Tensor, message: Sequence[str | tf.Tensor], value: tf.Tensor
) -> tf.Tensor:
    """Returns `value`, or fails with InvalidArgumentError unless the scalar `condition` holds.

    `message` is joined from text and scalar tensors. Assert is the one op marked stateful that
    iterator checkpoints accept.
    """
    parts = [
        part if isinstance(part, str) or part.dtype == tf.string else tf.strings.as_string(part)
        for part in message
    ]
    check = tf.raw_ops.Assert(condition=condition, data=[tf.strings.join(parts)])
    with tf.control_dependencies([] if check is None else [check]):
        return tf.identity(value)
