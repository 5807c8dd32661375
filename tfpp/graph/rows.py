"""Truncates, extends and pads the sequences along a tensor's last axis, dense or ragged."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfpp.graph import kernel
from tfpp.graph.ranges import count_up, to_int32_splits, to_row_splits
from tfpp.graph.tensors import (
    Tensor,
    as_rows,
    dimension,
    fill_like,
    flat_values,
    is_ragged,
    ragged,
    scalar,
    take_rows,
)


def truncate(tensor: Tensor, length: int, side: str = "right") -> Tensor:
    """Keeps at most `length` items of each sequence, dropping from `side`."""
    if not is_ragged(tensor):
        return tensor[..., -length:] if side == "left" and length else tensor[..., :length]
    rows, restore = as_rows(tensor)
    if not is_ragged(rows):
        return restore(truncate(rows, length, side))
    starts, ends = rows.row_splits[:-1], rows.row_splits[1:]
    if side == "right":
        cuts = tf.minimum(ends, starts + length)
    else:
        cuts = tf.maximum(starts, ends - length)
    return restore(_cut(rows, cuts, side))


def _cut_in_kernel(rows: tf.RaggedTensor, cuts: tf.Tensor, side: str) -> Tensor:
    whole = kernel.Spans.of(rows)
    kept = whole._replace(ends=cuts) if side == "right" else whole._replace(starts=cuts)
    return kernel.build_rows([kept], [kernel.ITEMS])


@kernel.fast_path(_cut_in_kernel, rows=kernel.is_rows)
def _cut(rows: tf.RaggedTensor, cuts: tf.Tensor, side: str) -> Tensor:
    """Drops what lies on `side` of each row's cut."""
    starts = rows.row_splits[:-1]
    # Split each row in two at its cut, and then take every other row.
    splits = tf.concat([tf.reshape(tf.stack([starts, cuts], 1), [-1]), rows.row_splits[-1:]], 0)
    kept = take_rows(rows.values, splits, 2 * tf.range(tf.size(starts)) + int(side == "left"))
    return ragged(kept.values, tf.ensure_shape(kept.row_splits, rows.row_splits.shape))


def add(tensor: Tensor, value: Any, *, begin: bool) -> Tensor:
    """Puts `value` at the beginning or the end of each sequence."""
    if not is_ragged(tensor):
        sizes = [dimension(tensor, axis) for axis in range(tensor.shape.rank - 1)]
        column = tf.fill([*sizes, 1], scalar(value, tensor.dtype))
        return tf.concat([column, tensor] if begin else [tensor, column], axis=-1)
    rows, restore = as_rows(tensor)
    if not is_ragged(rows):
        return restore(add(rows, value, begin=begin))
    return restore(_add_to_rows(rows, value, begin))


def _add_in_kernel(rows: tf.RaggedTensor, value: int, begin: bool) -> Tensor:
    parts = [(kernel.VALUE, value), kernel.ITEMS]
    return kernel.build_rows([kernel.Spans.of(rows)], parts if begin else parts[::-1])


@kernel.fast_path(_add_in_kernel, rows=kernel.is_rows, value=kernel.is_number)
def _add_to_rows(rows: tf.RaggedTensor, value: Any, begin: bool) -> Tensor:
    # Append `value` as one more row, and then take that row before or after each of the others.
    splits = rows.row_splits
    numbers = tf.range(tf.size(splits, splits.dtype))
    original, extra = numbers[:-1], tf.broadcast_to(numbers[-1], tf.shape(splits) - 1)
    values = take_rows(
        tf.concat([rows.values, [scalar(value, rows.dtype)]], 0),
        tf.concat([splits, splits[-1:] + 1], 0),
        tf.reshape(tf.stack([extra, original] if begin else [original, extra], 1), [-1]),
    ).values
    return ragged(values, tf.ensure_shape(splits + numbers, splits.shape))


def lengths(rows: Tensor) -> tf.Tensor:
    """Returns the int32 length of each row of a matrix."""
    if is_ragged(rows):
        return tf.cast(rows.row_lengths(), tf.int32)
    return tf.fill([dimension(rows, 0)], dimension(rows, 1))


def pad(tensor: Tensor, length: int | None, value: Any, side: str = "right") -> Tensor:
    """Pads each sequence to `length`, or with None to the longest. Longer ones lose their end."""
    if not is_ragged(tensor):
        return tensor if length is None else _pad_dense(tensor, length, value, side)
    rows, restore = as_rows(tensor)
    if not is_ragged(rows):
        return restore(pad(rows, length, value, side))
    return restore(_pad_rows(rows, length, value, side))


def _pad_in_kernel(rows: tf.RaggedTensor, length: int, value: int, side: str) -> Tensor:
    return kernel.build_rows([kernel.Spans.of(rows)], [kernel.ITEMS], length, value, side)


@kernel.fast_path(
    _pad_in_kernel, rows=kernel.is_rows, length=kernel.is_number, value=kernel.is_number
)
def _pad_rows(rows: tf.RaggedTensor, length: int | None, value: Any, side: str) -> Tensor:
    if side == "left":
        rows = rows if length is None else truncate(rows, length)
        mirrored = ragged(tf.reverse(rows.values, [0]), rows.row_splits[-1] - rows.row_splits[::-1])
        padded = tf.reverse(pad(mirrored, length, value), [0, 1])
    else:
        padded = tf.raw_ops.RaggedTensorToTensor(
            shape=tf.constant([-1, -1 if length is None else length], rows.row_splits.dtype),
            values=rows.values,
            default_value=scalar(value, rows.dtype),
            row_partition_tensors=[rows.row_splits],
            row_partition_types=["ROW_SPLITS"],
        )
    padded.set_shape([rows.shape[0], length])
    return padded


def _mask_in_kernel(tensor: tf.RaggedTensor, length: int, side: str = "right") -> Tensor:
    return kernel.build_rows(
        [kernel.Spans.of(tensor)], [(kernel.VALUE_FOR_FIRST, 1)], length, 0, side
    )


@kernel.fast_path(_mask_in_kernel, tensor=kernel.is_rows, length=kernel.is_number)
def padding_mask(tensor: Tensor, length: int | None, side: str = "right") -> Tensor:
    """Returns int32s in the shape that `pad` gives: 1 for an item, 0 for padding."""
    return pad(fill_like(tensor, 1), length, 0, side)


def shift_right(tensor: Tensor, value: Any) -> Tensor:
    """Puts `value` first in each sequence, and drops the last item."""
    rows, restore = as_rows(tensor)
    start = scalar(value, tensor.dtype)
    if not is_ragged(rows):
        return restore(tf.pad(rows, [[0, 0], [1, 0]], constant_values=start)[:, :-1])
    moved = tf.concat([[start], rows.values], 0)[:-1]
    return restore(rows.with_values(tf.where(count_up(0, rows.row_lengths()) == 0, start, moved)))


def select(tensor: Tensor, wanted: Tensor) -> Tensor:
    """Keeps the items where `wanted`, of the same shape, is true."""
    values, splits = flatten_sequences(tensor)
    indices = tf.where(tf.reshape(flat_values(wanted), [-1]))[:, 0]
    bounds = tf.searchsorted(indices, tf.cast(splits, tf.int64), out_type=tf.int64)
    _, restore = as_rows(tensor)
    return restore(ragged(tf.gather(values, indices), bounds))


def flatten_sequences(tensor: Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns all items in one vector, and the int32 row splits of the sequences in it."""
    rows = as_rows(tensor)[0]
    splits = rows.row_splits if is_ragged(rows) else to_row_splits(tf.cast(lengths(rows), tf.int64))
    return tf.reshape(flat_values(tensor), [-1]), to_int32_splits(splits)


def truncate_keeping_last(tensor: Tensor, length: int) -> Tensor:
    """Keeps at most `length` items of each sequence: the first ones, and the very last."""
    rows, restore = as_rows(tensor)
    if not is_ragged(rows):
        width = dimension(rows, 1)
        kept = min(width, length) if isinstance(width, int) else tf.minimum(width, length)
        indices = tf.range(kept)
        return restore(tf.gather(rows, tf.where(indices < kept - 1, indices, width - 1), axis=1))
    ends = rows.row_splits[1:]
    indices = truncate(rows.with_values(tf.range(rows.row_splits[-1])), length)
    row_ids = indices.value_rowids()
    is_last = tf.equal(
        tf.range(1, indices.row_splits[-1] + 1), tf.gather(indices.row_splits, row_ids + 1)
    )
    chosen = tf.where(is_last, tf.gather(ends, row_ids) - 1, indices.values)
    return restore(indices.with_values(tf.gather(rows.values, chosen)))


def _pad_dense(tensor: tf.Tensor, length: int, value: Any, side: str) -> tf.Tensor:
    tensor = tensor[..., :length]
    missing = length - dimension(tensor, -1)
    last_axis = [0, missing] if side == "right" else [missing, 0]
    paddings = [[0, 0]] * (tensor.shape.rank - 1) + [last_axis]
    padded = tf.pad(tensor, paddings, constant_values=scalar(value, tensor.dtype))
    padded.set_shape([*tensor.shape[:-1], length])
    return padded
