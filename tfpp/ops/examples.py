"""Lets one closure serve an example and a batch, for ops that think in terms of one example."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.tensors import (
    Tensor,
    dimension,
    dimensions,
    flat_values,
    is_ragged,
    map_values,
    ragged,
    to_tensor,
)
from tfpp.ops.base import Features, Op, example_rank, read, touching
from tfpp.ops.context import Run, current_run, running
from tfpp_registry import ConfigError


@dataclasses.dataclass(frozen=True)
class Items:
    """The entries along each example's first axis, end to end. One example is a batch of one."""

    values: Tensor
    splits: tf.Tensor  # int64 [examples + 1]

    @property
    def starts(self) -> tf.Tensor:
        return self.splits[:-1]

    @property
    def counts(self) -> tf.Tensor:
        return self.splits[1:] - self.splits[:-1]

    def pick(self, indices: tf.Tensor) -> Tensor:
        """Returns the feature with item `indices[i]` of example i. They must be in range."""
        return tf.gather(self.values, as_feature(self.starts + tf.cast(indices, tf.int64)))


def read_items(data: Features, key: str) -> Items:
    feature = read(data, key)
    if example_rank(feature, key) < 1:
        raise ConfigError(
            f"{key!r} must hold a list for each example, but it holds one {feature.dtype.name} "
            f"(rank 0). Leave this op out, or make a list with reshape([1], key={key!r})."
        )
    if current_run().batched:
        return split_rows(feature)
    return Items(feature, tf.stack([0, row_count(feature)]))


def split_rows(tensor: Tensor) -> Items:
    """Merges the first two axes."""
    if is_ragged(tensor):
        return Items(tensor.values, tf.cast(tensor.row_splits, tf.int64))
    count, width, *rest = dimensions(tensor)
    splits = tf.cast(tf.range(count + 1) * width, tf.int64)
    return Items(tf.reshape(tensor, [count * width, *rest]), splits)


def row_count(tensor: Tensor) -> tf.Tensor:
    """Returns the size of the first axis, as an int64."""
    return tensor.nrows(tf.int64) if is_ragged(tensor) else tf.cast(dimension(tensor, 0), tf.int64)


def as_feature(per_example: tf.Tensor) -> tf.Tensor:
    """Drops the first axis again, where one example stood in for a batch."""
    return per_example if current_run().batched else per_example[0]


def for_every_example(value: tf.Tensor, data: Features) -> tf.Tensor:
    """Returns a constant as a feature: as it is, or repeated along the batch axis."""
    if not current_run().batched:
        return value
    first = next(_features(data), None)
    if first is None:
        raise ConfigError("the batch has no feature left that could tell its size; keep one.")
    count = first.shape[0] or tf.cast(row_count(first), tf.int32)
    return tf.broadcast_to(value, [count, *value.shape])


def _features(data: Features) -> Iterator[Tensor]:
    for value in data.values():
        if isinstance(value, dict):
            yield from _features(value)
        else:
            yield value if isinstance(value, tf.SparseTensor) else to_tensor(value)


def checked(tensor: Tensor, condition: tf.Tensor, *message: str | tf.Tensor) -> Tensor:
    """Returns `tensor`, or fails at run time unless all of `condition` holds."""
    values = require(tf.reduce_all(condition), message, flat_values(tensor))
    return map_values(lambda _: values, tensor)


def on_feature(function: Callable[[Tensor], Tensor], source: str, target: str) -> Op:
    """Returns the op that writes `function` of one feature to another."""
    check_keys([source, target])
    return touching(lambda data: {**data, target: function(read(data, source))}, source, target)


def check_keys(keys: Any) -> list[str]:
    """Returns one key, or a sequence of them, as a list."""
    names = [keys] if isinstance(keys, str) else keys
    if not (isinstance(names, Sequence) and names and all(isinstance(n, str) for n in names)):
        raise ConfigError(
            f"features are named by strings, such as 'a' or ['a', 'b'], not {keys!r}."
        )
    return list(names)


def each_example(function: Callable[..., tf.Tensor], *features: Tensor) -> Tensor:
    """Applies a function of one example's dense tensors. It loops over a batch, so it is slow.

    This is for the rare shapes that have no batched form.
    """

    def on_dense(example: Sequence[Tensor]) -> tf.Tensor:
        with running(Run()):
            # A batch makes an example ragged if any axis but its first varies in size.
            return function(*(part.to_tensor() if is_ragged(part) else part for part in example))

    if not current_run().batched:
        return on_dense(features)
    specs = tuple(_example_spec(feature) for feature in features)
    traced = tf.function(on_dense, autograph=False).get_concrete_function(specs)
    result = traced.structured_outputs
    if result.shape.is_fully_defined():
        spec = tf.TensorSpec(result.shape, result.dtype)
        return tf.map_fn(traced, features, fn_output_signature=spec)
    ragged_rank = max(axis for axis, size in enumerate(result.shape) if size is None)

    def stackable(example: Sequence[Tensor]) -> Tensor:
        dense = traced(example)
        return tf.RaggedTensor.from_tensor(dense, ragged_rank=ragged_rank) if ragged_rank else dense

    spec = tf.RaggedTensorSpec(result.shape, result.dtype, ragged_rank)
    return tf.map_fn(stackable, features, fn_output_signature=spec)


def _example_spec(feature: Tensor) -> tf.TypeSpec:
    if is_ragged(feature) and feature.ragged_rank > 1:
        return tf.RaggedTensorSpec(feature.shape[1:], feature.dtype, feature.ragged_rank - 1)
    return tf.TensorSpec(feature.shape[1:], feature.dtype)


def as_lists(values: Tensor, splits: tf.Tensor) -> Tensor:
    """Returns the feature that holds the items `values[splits[i]:splits[i + 1]]` in example i."""
    return ragged(values, splits) if current_run().batched else values
