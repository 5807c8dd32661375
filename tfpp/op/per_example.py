"""Helpers for ops that are written in terms of one example, but may be given a batch."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Callable

import tensorflow as tf

from tfpp.graph.batches import map_examples
from tfpp.graph.tensors import Features, Tensor, is_ragged
from tfpp.op.arguments import check_keys
from tfpp.op.autograph import with_autograph
from tfpp.op.context import Context, batch_size, is_batched, use_context
from tfpp.op.facts import Facts
from tfpp.op.kinds import Map
from tfpp.op.reading import read


def on_feature(
    function: Callable[[Tensor], Tensor],
    source: str,
    target: str,
    facts: Facts | None = None,
    reader: Callable[[Features, str], Tensor] = read,
    *,
    batchable: bool = False,
) -> Map:
    """Makes an op of a function from one feature to another.

    Args:
        function: Takes the feature of one example, and returns the new feature.
        source: The key that is read.
        target: The key that is written.
        facts: What later ops may assume about `target`.
        reader: Fetches `source` from the features, and may check it, as `read_text` does.
        batchable: Promises that `function` also takes a whole batch, which may be ragged, and
            then returns the batch of its results for each example. That is faster.

    Returns:
        The op, for a factory to return.

    >>> mirror = tfpp.op.on_feature(lambda image: image[:, ::-1], "image", "image")
    >>> mirror({"image": [[1, 2], [3, 4]]})["image"].numpy().tolist()
    [[2, 1], [4, 3]]
    """
    check_keys([source, target])
    return Map(
        lambda data: {target: with_autograph(function)(reader(data, source))},
        reads=[source],
        writes=[target],
        facts={target: facts or Facts()},
        batchable=batchable,
    )


def for_every_example(value: tf.Tensor) -> tf.Tensor:
    """Makes a feature of a constant. Call it in the function of a batchable op.

    Args:
        value: The value that every example gets.

    Returns:
        The value itself for one example, or its repeats along a new first axis for a batch.
    """
    return tf.broadcast_to(value, [batch_size(), *value.shape]) if is_batched() else value


def each_example(function: Callable[..., tf.Tensor], *features: Tensor) -> Tensor:
    """Applies a function of one example, inside a batchable op.

    It loops over a batch, which is slow. Use it for the rare inputs that have no batched form.

    Args:
        function: Takes one example's part of each feature, as dense tensors.
        *features: The features, as the op was given them.

    Returns:
        The function's result, or for a batch its results stacked. Sizes that vary become ragged.
    """

    def on_dense(example: Sequence[Tensor]) -> tf.Tensor:
        with use_context(Context()):
            # A batch makes an example ragged if any axis but its first varies in size.
            return function(*(part.to_tensor() if is_ragged(part) else part for part in example))

    return map_examples(on_dense, features) if is_batched() else on_dense(features)
