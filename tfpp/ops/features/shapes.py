"""Ops that change a feature's shape. Shapes and axes are those of one example."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from tfpp.graph.checks import require_all
from tfpp.graph.tensors import (
    as_rows,
    dimension,
    flat_values,
    is_ragged,
    map_values,
    ragged,
    row_count,
    scalar,
)
from tfpp.op import (
    Map,
    Tensor,
    check_choice,
    check_int,
    each_example,
    example_rank,
    is_batched,
    on_feature,
    register,
    vocabulary_of,
)
from tfpp.op.reading import batch_axis
from tfpp_registry import ConfigError


@register("reshape")
def reshape(
    new_shape: Sequence[int], *, key: str | None = None, inkey: str = "image", outkey: str = "image"
) -> Map:
    """Gives a feature another shape with the same number of values.

    Example:

        reshape([-1, 2], key="points")
        in:  {"points": [1, 2, 3, 4]}
        out: {"points": [[1, 2], [3, 4]]}

    Args:
        new_shape: The shape of one example's result. One size may be -1, and is then worked out
            from the others. `[]` turns a list of one value into that value.
    """
    shape = _parse_shape(new_shape, wildcard=-1)
    if shape.count(-1) > 1:
        raise ConfigError(f"only one size of {shape} may be -1.")
    source, target = key or inkey, key or outkey
    known_size = math.prod(size for size in shape if size != -1)

    def reshape_feature(feature: Tensor) -> Tensor:
        if not is_batched():
            return tf.reshape(flat_values(feature), shape)
        size = None if is_ragged(feature) else feature.shape[1:].num_elements()
        if size is not None and known_size:
            # Reshaping a dummy example makes TensorFlow check the sizes and work out the -1.
            sizes = tf.reshape(tf.zeros([size], tf.bool), shape).shape
            return tf.reshape(feature, [dimension(feature, 0), *sizes])
        if -1 in shape or not is_ragged(feature):
            return each_example(lambda example: tf.reshape(example, shape), feature)
        elements = feature.merge_dims(1, -1)
        message = f"reshape: `{source}` does not have the {known_size} values of {shape}."
        values = require_all(elements.values, elements.row_lengths() == known_size, message)
        return tf.reshape(values, [tf.cast(row_count(feature), tf.int32), *shape])

    return on_feature(reshape_feature, source, target, vocabulary_of(source), batchable=True)


@register("squeeze_last_dim")
def squeeze_last_dim(*, key: str | None = None, inkey: str = "image", outkey: str = "image") -> Map:
    """Removes a feature's last axis, which must have size 1.

    Example:

        squeeze_last_dim(key="ids")
        in:  {"ids": [[5], [6]]}
        out: {"ids": [5, 6]}
    """
    source, target = key or inkey, key or outkey

    def squeeze(feature: Tensor) -> Tensor:
        batch_axis(-1, feature, source)  # Raises if the example has no axis.
        if not is_ragged(feature) or feature.flat_values.shape.rank > 1:
            return map_values(lambda values: tf.squeeze(values, -1), feature)
        rows, restore = as_rows(feature)
        message = f"squeeze_last_dim: the last axis of `{source}` must have size 1."
        return restore(require_all(rows.values, rows.row_lengths() == 1, message))

    return on_feature(squeeze, source, target, vocabulary_of(source), batchable=True)


@register("rag_tensor")
def rag_tensor(*, key: str | None = None, inkey: str = "image", outkey: str = "image") -> Map:
    """Wraps a feature in a ragged tensor of one row, so that tf.data can batch any lengths.

    big_vision's configs use it. tfpp batches features of different lengths without it.

    Example:

        rag_tensor(key="ids")
        in:  {"ids": [5, 6]}
        out: {"ids": [[5, 6]]}
    """
    source, target = key or inkey, key or outkey

    def wrap(feature: Tensor) -> Tensor:
        batch_axis(0, feature, source)  # Raises if the example has no axis.
        if not is_batched():
            feature = tf.expand_dims(feature, 0)
        rows = feature if is_ragged(feature) else tf.RaggedTensor.from_tensor(feature)
        if not is_batched():
            return rows
        return tf.RaggedTensor.from_uniform_row_length(rows, 1, validate=False)

    return on_feature(wrap, source, target, vocabulary_of(source), batchable=True)


@register("pad_to_shape")
def pad_to_shape(
    shape: Sequence[int | None],
    pad_value: float | str = 0,
    where: str = "after",
    *,
    key: str | None = None,
    inkey: str = "image",
    outkey: str = "image",
) -> Map:
    """Pads every axis of a feature, such as an image or a list of boxes, to a fixed shape.

    A feature that is larger than `shape` is an error. For tokens, use `pad`.

    Example:

        pad_to_shape([4], -1, "both", key="ids")
        in:  {"ids": [5, 6]}
        out: {"ids": [-1, 5, 6, -1]}

    Args:
        shape: The size of each axis of one example. None leaves an axis as it is.
        pad_value: What to pad with.
        where: Whether the padding goes "after" the values, "before" them or on "both" sides.
    """
    sizes = _parse_shape(shape, wildcard=None)
    check_choice("where", where, ("after", "before", "both"))
    source, target = key or inkey, key or outkey
    too_large = (
        f"pad_to_shape: `{source}` is larger than {sizes}. Raise the shape, or cut it first."
    )

    def count_before(missing: Any) -> Any:
        return {"after": missing * 0, "before": missing, "both": missing // 2}[where]

    def pad_dense(tensor: tf.Tensor, wanted: list[int | None]) -> tf.Tensor:
        missing = [
            0 if size is None else size - dimension(tensor, axis)
            for axis, size in enumerate(wanted)
        ]
        if any(isinstance(count, int) and count < 0 for count in missing):
            raise ConfigError(too_large.removeprefix("pad_to_shape: "))
        tensor = require_all(tensor, tf.convert_to_tensor(missing, tf.int32) >= 0, too_large)
        paddings = [[count_before(count), count - count_before(count)] for count in missing]
        result = tf.pad(tensor, paddings, constant_values=scalar(pad_value, tensor.dtype))
        result.set_shape([old if new is None else new for old, new in zip(tensor.shape, wanted)])
        return result

    def pad_lists(lists: tf.RaggedTensor) -> Tensor:
        items = pad_dense(lists.values, [None, *sizes[1:]])
        if sizes[0] is None:
            return ragged(items, lists.row_splits)
        counts = lists.row_lengths()[:, None]
        counts = require_all(counts, counts <= sizes[0], too_large)
        places = tf.range(sizes[0], dtype=counts.dtype) - count_before(sizes[0] - counts)
        is_item = (places >= 0) & (places < counts)
        # Every place of padding reads one extra item, which is appended to the others.
        places = tf.where(is_item, places + lists.row_starts()[:, None], lists.row_splits[-1])
        one_more_item = [[0, 1]] + [[0, 0]] * (len(sizes) - 1)
        filled = tf.pad(items, one_more_item, constant_values=scalar(pad_value, items.dtype))
        return tf.gather(filled, places)

    def pad_feature(feature: Tensor) -> Tensor:
        rank = example_rank(feature, source)
        if rank != len(sizes):
            raise ConfigError(
                f"{source!r} has rank {rank}, but the shape {sizes} has {len(sizes)}."
            )
        if rank == 0:
            return feature
        if not is_ragged(feature):
            return pad_dense(feature, [None] * is_batched() + sizes)
        if is_batched() and feature.ragged_rank == 1:
            return pad_lists(feature)
        return each_example(lambda example: pad_dense(example, sizes), feature)

    return on_feature(pad_feature, source, target, vocabulary_of(source), batchable=True)


def _parse_shape(shape: Any, wildcard: int | None) -> list[Any]:
    if not isinstance(shape, (list, tuple)):
        raise ConfigError(f"a shape is a list of sizes, such as [8, 3], not {shape!r}.")
    for size in shape:
        if size != wildcard:
            check_int(f"each size but {wildcard}", size)
    return list(shape)
