"""Lets one closure serve an example and a batch, for ops that think in terms of one example."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from typing import Callable

import tensorflow as tf

from tfpp.graph.batches import for_each
from tfpp.graph.tensors import Features, Tensor, dimensions, is_ragged, ragged, row_count
from tfpp.op import building
from tfpp.op.arguments import check_keys
from tfpp.op.context import Context, batch_size, is_batched, running
from tfpp.op.facts import Facts
from tfpp.op.kinds import Map, traced
from tfpp.op.reading import example_rank, read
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
    if is_batched():
        return split_rows(feature)
    return Items(feature, tf.stack([0, row_count(feature)]))


def split_rows(tensor: Tensor) -> Items:
    """Merges the first two axes."""
    if is_ragged(tensor):
        return Items(tensor.values, tf.cast(tensor.row_splits, tf.int64))
    count, width, *rest = dimensions(tensor)
    splits = tf.cast(tf.range(count + 1) * width, tf.int64)
    return Items(tf.reshape(tensor, [count * width, *rest]), splits)


def as_feature(per_example: tf.Tensor) -> tf.Tensor:
    """Drops the first axis again, where one example stood in for a batch."""
    return per_example if is_batched() else per_example[0]


def for_every_example(value: tf.Tensor) -> tf.Tensor:
    """Returns a constant as a feature: as it is, or repeated along the batch axis."""
    return tf.broadcast_to(value, [batch_size(), *value.shape]) if is_batched() else value


def on_feature(
    function: Callable[[Tensor], Tensor],
    source: str,
    target: str,
    facts: Facts | None = None,
    reader: Callable[[Features, str], Tensor] = read,
    *,
    batchable: bool = False,
) -> Map:
    """Returns the op that writes `function` of one feature to another.

    For example, `on_feature(lambda image: image[:, ::-1], "image", "image")` mirrors each image.

    Args:
        function: Takes the feature of one example, and returns the new feature.
        source: The key that is read.
        target: The key that is written.
        facts: What later ops may assume about `target`.
        reader: Fetches `source` from the features, and may check it, as `read_text` does.
        batchable: Promises that `function` also takes a whole batch, which may be ragged, and
            then returns the batch of its results for each example. That is faster.
    """
    check_keys([source, target])
    return Map(
        lambda data: {target: traced(function)(reader(data, source))},
        reads=[source],
        writes=[target],
        facts={target: facts or Facts()},
        batchable=batchable,
    )


def vocabulary_of(key: str) -> Facts:
    """The facts to declare for a feature that holds the values of `key`, in any arrangement."""
    return building.facts_of(key).vocabulary()


def each_example(function: Callable[..., tf.Tensor], *features: Tensor) -> Tensor:
    """Applies a function of one example's dense tensors. It loops over a batch, so it is slow.

    This is for the rare shapes that have no batched form.
    """

    def on_dense(example: Sequence[Tensor]) -> tf.Tensor:
        with running(Context()):
            # A batch makes an example ragged if any axis but its first varies in size.
            return function(*(part.to_tensor() if is_ragged(part) else part for part in example))

    return for_each(on_dense, features) if is_batched() else on_dense(features)


def as_lists(values: Tensor, splits: tf.Tensor) -> Tensor:
    """Returns the feature that holds the items `values[splits[i]:splits[i + 1]]` in example i."""
    return ragged(values, splits) if is_batched() else values
