"""The kernel's ops on rows of int32s, where the plan being run allows them.

Each stands for graph ops, which give the same bytes and serve everywhere else.
"""

from __future__ import annotations

import contextlib
import contextvars
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfpp.graph.tensors import Tensor, is_ragged, ragged

# The kinds of part that `frame` makes rows of. Stored graphs hold these numbers.
VALUE, FIRST, SECOND, VALUE_FOR_FIRST, VALUE_FOR_SECOND = range(5)
ITEMS = (FIRST, 0)

_ops: contextvars.ContextVar[Any] = contextvars.ContextVar("tfpp_kernel", default=None)


@contextlib.contextmanager
def using(ops: Any) -> Iterator[None]:
    """`ops` is the loaded library, or None for graph ops alone."""
    token = _ops.set(ops)
    try:
        yield
    finally:
        _ops.reset(token)


def ops_for(*values: Any) -> Any:
    """Returns the kernel's ops if they are allowed and all values are int32s, and else None."""
    return _ops.get() if all(map(_is_int32, values)) else None


def _is_int32(value: Any) -> bool:
    if is_ragged(value):
        return value.dtype == tf.int32 and value.row_splits.dtype == tf.int64
    if isinstance(value, tf.Tensor):
        return value.dtype == tf.int32
    return type(value) is int and -(2**31) <= value < 2**31


class Spans(NamedTuple):
    """A span of `values` for each row, by int64 bounds."""

    values: tf.Tensor
    starts: tf.Tensor
    ends: tf.Tensor

    @classmethod
    def of(cls, rows: tf.RaggedTensor) -> Spans:
        return cls(rows.values, rows.row_splits[:-1], rows.row_splits[1:])


def frame(
    sources: Sequence[Spans],
    parts: Sequence[tuple[int, int]],
    width: int | tf.Tensor | None = None,
    filler: int = 0,
    side: str = "right",
) -> Tensor:
    """Makes each row of the same parts: pairs of a kind, and a value for the kinds that take one.

    With a `width` the rows are cut and padded to it, and else they are ragged.
    """
    first = sources[0]
    values, splits = ops_for().tfpp_frame(
        *first,
        *sources[-1],
        tf.constant(parts, tf.int32),
        -1 if width is None else width,
        filler=filler,
        pads_left=side == "left",
    )
    count, item = first.starts.shape[0], first.values.shape[1:]
    if width is not None:
        values.set_shape([count, width if isinstance(width, int) else None, *item])
        return values
    values.set_shape([None, *item])
    splits.set_shape([None if count is None else count + 1])
    return ragged(values, splits)
