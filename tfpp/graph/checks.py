"""Checks on data that are made while the graph runs."""

from __future__ import annotations

import re
from collections.abc import Sequence

import tensorflow as tf

from tfpp.graph.tensors import Tensor, flat_values, with_flat_values


def require(
    condition: tf.Tensor, message: Sequence[str | tf.Tensor], value: tf.Tensor
) -> tf.Tensor:
    """Returns `value`, or fails with an InvalidArgumentError unless `condition` holds.

    The check runs only if the result is used. It is an Assert, which is the only stateful op that
    iterator checkpoints accept.

    Args:
        condition: A scalar bool.
        message: The parts of the error message: text, and scalar tensors.
        value: The tensor that must wait for the check.
    """
    text = tf.strings.join([_as_text(part) for part in message])
    check = tf.raw_ops.Assert(condition=condition, data=[text])
    with tf.control_dependencies([] if check is None else [check]):
        return tf.identity(value)


def require_all(tensor: Tensor, condition: tf.Tensor, *message: str | tf.Tensor) -> Tensor:
    """Like `require`, for a dense or ragged tensor and a condition of any shape."""
    values = require(tf.reduce_all(condition), message, flat_values(tensor))
    return with_flat_values(tensor, values)


def replace_quotes(text: str) -> str:
    """Replaces quotes and apostrophes, before which Assert would print a backslash."""
    text = re.sub(r"(?<=\w)'(?=\w)", "\N{RIGHT SINGLE QUOTATION MARK}", text)
    return re.sub(r"['\"]", "`", text)


def _as_text(part: str | tf.Tensor) -> str | tf.Tensor:
    if isinstance(part, str):
        return replace_quotes(part)
    return part if part.dtype == tf.string else tf.strings.as_string(part)
