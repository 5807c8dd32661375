"""Brings what Python reads into the graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable

import tensorflow as tf

from tfpp.data import columns
from tfpp.data.columns import Columns, Field


def call_reader(
    read: Callable[..., Columns], arguments: Sequence[tf.Tensor], fields: Sequence[Field]
) -> dict[str, Any]:
    """Returns the batch that `read` gives for the arguments, which alone must decide it."""
    dtypes = [dtype for f in fields for dtype in (*[tf.int64] * (1 + f.varying_axes), f.dtype)]

    def call(*values: Any) -> list[Any]:
        return columns.arrays(fields, read(*values))

    # Stateless, so that an iterator can be saved.
    return columns.tensors(fields, tf.numpy_function(call, arguments, dtypes, stateful=False))


def plain(function: Callable[..., Any]) -> Callable[..., Any]:
    """Keeps AutoGraph, which is slow and has nothing to do here, away from a function."""
    return tf.autograph.experimental.do_not_convert(lambda *arguments: function(*arguments))
