"""Handles a feature that holds a list for each example, with the same code for a batch of them."""

from __future__ import annotations

import dataclasses

import tensorflow as tf

from tfpp.graph.tensors import Features, Tensor, dimensions, is_ragged, ragged, row_count
from tfpp.op.context import is_batched
from tfpp.op.reading import example_rank, read
from tfpp_registry import ConfigError


@dataclasses.dataclass(frozen=True)
class Items:
    """The items of every example's list, end to end. One example is treated as a batch of one."""

    values: Tensor
    splits: tf.Tensor  # int64 [examples + 1]

    @property
    def starts(self) -> tf.Tensor:
        return self.splits[:-1]

    @property
    def counts(self) -> tf.Tensor:
        return self.splits[1:] - self.splits[:-1]

    def pick(self, indices: tf.Tensor) -> Tensor:
        """Returns the feature that holds item `indices[i]` of example i. Each must be in range."""
        return tf.gather(self.values, as_feature(self.starts + tf.cast(indices, tf.int64)))


def read_items(data: Features, key: str) -> Items:
    """Reads a feature that holds a list for each example."""
    feature = read(data, key)
    if example_rank(feature, key) < 1:
        raise ConfigError(
            f"{key!r} must hold a list for each example, but it holds one {feature.dtype.name} "
            f"(rank 0). Leave this op out, or make a list with reshape([1], key={key!r})."
        )
    if is_batched():
        return split_rows(feature)
    return Items(feature, tf.stack([0, row_count(feature)]))


def split_rows(tensor: Tensor) -> Items:
    """Treats each row of a tensor as one list, by merging its first two axes."""
    if is_ragged(tensor):
        return Items(tensor.values, tf.cast(tensor.row_splits, tf.int64))
    count, width, *rest = dimensions(tensor)
    splits = tf.cast(tf.range(count + 1) * width, tf.int64)
    return Items(tf.reshape(tensor, [count * width, *rest]), splits)


def as_feature(per_example: tf.Tensor) -> tf.Tensor:
    """Takes a tensor with a row for each example, and drops that axis unless the op has a batch."""
    return per_example if is_batched() else per_example[0]


def as_lists(values: Tensor, splits: tf.Tensor) -> Tensor:
    """Returns the feature that holds the items `values[splits[i]:splits[i + 1]]` in example i."""
    return ragged(values, splits) if is_batched() else values
