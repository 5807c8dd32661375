"""Converts batches between flat arrays, Arrow tables and tensors.

A batch passes between Python and a graph as `Arrays`, which is a flat list. It starts with the
number of examples. Then, for each field, come the row splits of each axis whose length varies, and
the values. So the examples {"ids": [5, 6]} and {"ids": [7]} are [2, [0, 2, 3], [5, 6, 7]].

In a table, field number i is the column named "i".
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import tensorflow as tf

from tfpp.data.schema.fields import Field, flatten_features, nest_features
from tfpp.graph.tensors import Features, flat_values, is_ragged, row_count

Arrays = list[Any]


def specs(fields: Sequence[Field]) -> list[tf.TensorSpec]:
    """Returns the spec of each item in the `Arrays` of these fields."""
    dtypes = []
    for field in fields:
        dtypes += ["int64"] * field.varying_axes + [field.dtype]
    return [tf.TensorSpec([], tf.int64), *(tf.TensorSpec([None], dtype) for dtype in dtypes)]


def to_numpy(array: Any) -> Any:
    """Converts an Arrow array or a tensor. The result is read-only, as it may share memory."""
    if isinstance(array, pa.Array):
        return array.to_numpy(zero_copy_only=False)
    if isinstance(array, tf.Tensor):
        array = array._numpy()  # `numpy()` would copy it.
        if isinstance(array, np.ndarray):
            array.flags.writeable = False
    return array


def to_tensors(fields: Sequence[Field], arrays: Arrays) -> list[tf.Tensor]:
    """Converts each array, for a function that takes `specs(fields)`."""
    arrays = [array if tf.is_tensor(array) else to_numpy(array) for array in arrays]
    return [tf.convert_to_tensor(a, spec.dtype) for a, spec in zip(arrays, specs(fields))]


def to_features(fields: Sequence[Field], arrays: Arrays) -> Features:
    """Returns the batch as a dict of dense and ragged tensors, eagerly or in a graph."""
    size, *rest = to_tensors(fields, arrays)
    parts = _group_by_field(fields, rest)
    return nest_features((field.path, assemble(field, size, *part)) for field, *part in parts)


def from_features(fields: Sequence[Field], batch: Features) -> Arrays:
    """The inverse of `to_features`."""
    features = flatten_features(batch)
    arrays = [row_count(features[fields[0].path]) if fields else tf.constant(0, tf.int64)]
    for field in fields:
        feature = features[field.path]
        if field.ragged_rank > getattr(feature, "ragged_rank", 0):
            feature = _to_ragged(feature, field.ragged_rank)
        splits = zip(feature.nested_row_splits if is_ragged(feature) else (), field.shape)
        arrays += [tf.cast(rows, tf.int64) for rows, size in splits if size is None]
        arrays.append(tf.reshape(flat_values(feature), [-1]))
    return arrays


def to_table(fields: Sequence[Field], arrays: Arrays) -> pa.Table:
    """Returns the batch as an Arrow table, in which examples can be shuffled cheaply."""
    size, *rest = (array if isinstance(array, pa.Array) else to_numpy(array) for array in arrays)
    columns = [
        _to_column(field, int(size), *part) for field, *part in _group_by_field(fields, rest)
    ]
    return pa.table(columns, [str(index) for index in range(len(fields))])


def _to_column(field: Field, size: int, splits: Sequence[np.ndarray], values: Any) -> pa.Array:
    if not isinstance(values, pa.Array):
        # Arrow has no bfloat16, so it holds the bits.
        values = values.view(np.uint16) if field.dtype == "bfloat16" else values
        values = pa.array(values, pa.large_binary() if field.dtype == "string" else None)
    varying, offsets = iter(splits), []
    for length in field.shape:
        if length is None:
            offsets.append(next(varying))
            size = int(offsets[-1][-1])
        else:
            # Arrow has no lists of the fixed length 0, so only those need offsets.
            offsets.append(np.zeros(0 if length else size + 1, int))
            size *= length
    for length, starts in reversed(list(zip(field.shape, offsets))):
        if length:
            values = pa.FixedSizeListArray.from_arrays(values, length)
        else:
            values = pa.LargeListArray.from_arrays(pa.array(starts, pa.int64()), values)
    return values


def from_table(fields: Sequence[Field], table: pa.Table) -> Arrays:
    """The inverse of `to_table`."""
    arrays: Arrays = [table.num_rows]
    for index, field in enumerate(fields):
        column = as_one_array(table[str(index)])
        for length in field.shape:
            if length is None:
                offsets = column.offsets.to_numpy()
                arrays.append(offsets - offsets[0])
            column = column.flatten()
        is_bits = field.dtype == "bfloat16"
        arrays.append(to_numpy(column).view(tf.bfloat16.as_numpy_dtype) if is_bits else column)
    return arrays


def as_one_array(column: Any) -> pa.Array:
    """Returns a table's column in one piece, without a copy if it is one already."""
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def _group_by_field(fields: Sequence[Field], arrays: Arrays) -> Iterator[tuple[Field, Any, Any]]:
    rest = iter(arrays)
    for field in fields:
        yield field, list(itertools.islice(rest, field.varying_axes)), next(rest)


def _to_ragged(feature: Any, rank: int) -> tf.RaggedTensor:
    if is_ragged(feature):
        return feature.with_values(_to_ragged(feature.values, rank - 1))
    return tf.RaggedTensor.from_tensor(feature, ragged_rank=rank)


def assemble(field: Field, size: tf.Tensor, splits: Sequence[tf.Tensor], values: tf.Tensor) -> Any:
    """Shapes the flat values of `size` examples, given the row splits of each varying axis."""
    # Count the rows from the outermost axis in, then wrap the values from the innermost out.
    outer = field.shape[: field.ragged_rank]
    by_axis = dict(zip((axis for axis, length in enumerate(outer) if length is None), splits))
    rows = [size]
    for axis, length in enumerate(outer):
        rows.append(by_axis[axis][-1] if length is None else rows[-1] * length)
    result = tf.reshape(values, [rows[-1], *field.shape[field.ragged_rank :]])
    for axis in reversed(range(field.ragged_rank)):
        if axis in by_axis:
            result = tf.RaggedTensor.from_row_splits(result, by_axis[axis], validate=False)
        else:
            result = tf.RaggedTensor.from_uniform_row_length(
                result, outer[axis], nrows=rows[axis], validate=False
            )
    return result
