"""Small helpers that treat dense and ragged tensors alike, in few graph ops.

On short texts, the time goes into the number of graph ops and not into their work. RaggedTensor's
own slicing and concatenation take dozens of graph ops each.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any, Callable, Union

import numpy as np
import tensorflow as tf

Tensor = Union[tf.Tensor, tf.RaggedTensor]
Features = dict[str, Any]


def constant(value: Any, dtype: tf.DType | None = None) -> tf.Tensor:
    """Makes a constant outside any function that is being traced, so that all traces share it."""
    with tf.init_scope(), tf.device("CPU"):
        return tf.constant(value, dtype)


@contextlib.contextmanager
def eagerly() -> Iterator[None]:
    """Runs the block's ops at once, even while a function is traced or a TF1 graph is built."""
    with tf.init_scope(), tf.__internal__.eager_context.eager_mode():
        yield


def scalar(value: Any, dtype: tf.DType) -> tf.Tensor:
    """Makes a scalar constant. Unlike tf.constant, it refuses -100 for an unsigned dtype."""
    if dtype.is_integer and isinstance(value, int) and not dtype.min <= value <= dtype.max:
        raise ValueError(
            f"{value} does not fit {dtype.name}, which holds {dtype.min} to {dtype.max}. "
            "Put cast('int64') first, or give another value."
        )
    return tf.constant(bool(value) if dtype == tf.bool else value, dtype)


def to_tensor(value: Any, dtype_hint: tf.DType | None = None) -> Tensor:
    """Converts a NumPy array or a Python value to a tensor. Lists of uneven lists become ragged."""
    if isinstance(value, (tf.Tensor, tf.RaggedTensor)):
        return value
    try:
        tensor = tf.convert_to_tensor(value, dtype_hint=dtype_hint)
        if isinstance(value, (list, tuple)) and tensor.shape.num_elements() == 0:
            np.shape(value)  # Raises for [[], [1]], which TensorFlow takes for two empty rows.
        return tensor
    except ValueError:
        return tf.ragged.constant(value, dtype_hint)


def is_ragged(tensor: Tensor) -> bool:
    return isinstance(tensor, tf.RaggedTensor)


def flat_values(tensor: Tensor) -> tf.Tensor:
    """Returns the values of a ragged tensor, or a dense tensor as it is."""
    return tensor.flat_values if is_ragged(tensor) else tensor


def map_values(function: Callable[[tf.Tensor], tf.Tensor], tensor: Tensor) -> Tensor:
    """Applies an elementwise function to a dense or ragged tensor."""
    values = function(flat_values(tensor))
    return tensor.with_flat_values(values) if is_ragged(tensor) else values


def with_flat_values(tensor: Tensor, values: tf.Tensor) -> Tensor:
    """Returns `values` with the row splits of `tensor`, if it has any."""
    return map_values(lambda _: values, tensor)


def reshape_like(tensor: Tensor, vector: tf.Tensor) -> Tensor:
    """Arranges a vector, with an item for each element of `tensor`, in its shape."""
    return map_values(
        lambda values: tf.ensure_shape(tf.reshape(vector, tf.shape(values)), values.shape), tensor
    )


def fill_like(tensor: Tensor, value: int) -> Tensor:
    """Returns int32s that all equal `value`, in the shape of `tensor`."""
    return map_values(lambda values: tf.fill(tf.shape(values), value), tensor)


def ragged(values: Tensor, row_splits: tf.Tensor) -> tf.RaggedTensor:
    """Makes a ragged tensor, without the graph ops that would validate its row splits."""
    return tf.RaggedTensor.from_row_splits(values, row_splits, validate=False)


def dimension(tensor: tf.Tensor, axis: int) -> int | tf.Tensor:
    """Returns the size of an axis, as a Python number if it is static."""
    size = tensor.shape[axis]
    return tf.shape(tensor)[axis] if size is None else size


def dimensions(tensor: tf.Tensor) -> list[int | tf.Tensor]:
    """Returns the size of each axis, as Python numbers where they are static."""
    return [dimension(tensor, axis) for axis in range(tensor.shape.rank)]


def row_count(tensor: Tensor) -> tf.Tensor:
    """Returns the size of the first axis, as an int64."""
    return tensor.nrows(tf.int64) if is_ragged(tensor) else tf.shape(tensor, tf.int64)[0]


def nest_like(outer: Tensor, rows: Tensor) -> Tensor:
    """Arranges `rows`, one for each element of `outer`, in its shape (of rank 1 or more)."""
    if is_ragged(outer):
        return _with_values(outer, nest_like(outer.values, rows))
    if outer.shape.rank == 1:
        return rows
    sizes = dimensions(outer)
    if not is_ragged(rows):
        return tf.reshape(rows, sizes + dimensions(rows)[1:])
    for axis in range(len(sizes) - 1, 0, -1):
        rows = tf.RaggedTensor.from_uniform_row_length(
            rows,
            tf.cast(sizes[axis], tf.int64) if tf.is_tensor(sizes[axis]) else sizes[axis],
            nrows=tf.reduce_prod(tf.shape(outer, tf.int64)[:axis]),
            validate=False,
        )
    return rows


def _with_values(outer: tf.RaggedTensor, values: Tensor) -> Tensor:
    """Like `outer.with_values`, but dense where no axis is left that varies."""
    if outer.uniform_row_length is None or is_ragged(values):
        return outer.with_values(values)
    count, width = outer.shape[:2]
    sizes = [
        tf.cast(outer.nrows(), tf.int32) if count is None else count,
        tf.cast(outer.uniform_row_length, tf.int32) if width is None else width,
    ]
    return tf.reshape(values, sizes + dimensions(values)[1:])


def as_rows(tensor: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """Views the sequences along the last axis as the rows of one matrix, dense or ragged.

    Returns:
        The matrix, and a function that undoes the view. That function takes any tensor with a row
        for each sequence, and gives it the outer axes of `tensor`.
    """
    if tensor.shape.rank == 2:
        return tensor, lambda rows: rows
    if is_ragged(tensor):
        rows, restore = as_rows(tensor.values)
        return rows, lambda result: _with_values(tensor, restore(result))
    if tensor.shape.rank == 1:
        return tf.expand_dims(tensor, 0), _only_row
    sizes = dimensions(tensor)
    outer = tf.zeros(sizes[:-1], tf.bool)
    return tf.reshape(tensor, [tf.size(outer), sizes[-1]]), lambda rows: nest_like(outer, rows)


def _only_row(rows: Tensor) -> Tensor:
    return rows.values if is_ragged(rows) else tf.squeeze(rows, 0)


def gather_spans(values: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.RaggedTensor:
    """Returns the rows `values[starts[i]:ends[i]]`."""
    positions = tf.raw_ops.RaggedRange(starts=starts, limits=ends, deltas=tf.ones([], starts.dtype))
    positions.rt_nested_splits.set_shape([None if starts.shape[0] is None else starts.shape[0] + 1])
    return ragged(tf.gather(values, positions.rt_dense_values), positions.rt_nested_splits)


def take_rows(values: tf.Tensor, row_splits: tf.Tensor, indices: tf.Tensor) -> tf.RaggedTensor:
    """Returns the ragged rows at `indices`. It is several times faster than tf.gather."""
    (splits,), taken = tf.raw_ops.RaggedGather(
        params_nested_splits=[row_splits],
        params_dense_values=values,
        indices=indices,
        OUTPUT_RAGGED_RANK=1,
    )
    return ragged(taken, splits)
