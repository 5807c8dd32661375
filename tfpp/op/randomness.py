"""Random numbers that depend only on each example's seed."""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph.random import draw, stream_seeds, uniform_float
from tfpp.graph.tensors import Tensor, dimension, is_ragged, row_count
from tfpp.op import building, context


class Random:
    """The random numbers of one op.

    Make it in the factory, so that the pipeline knows to supply seeds, and draw from it in the op's
    function. An example's numbers depend only on its seed and on the op, never on its batch. The
    seed is the feature `_seed` if there is one, and otherwise comes from `apply` or `load`. With
    neither, TensorFlow's global generator supplies it.

    >>> def add_noise():
    ...     random = tfpp.op.Random()
    ...     return tfpp.op.on_feature(lambda x: x + random.uniform(), "x", "x", batchable=True)
    >>> with tfpp.temporary_ops(add_noise=add_noise):
    ...     preprocess = tfpp.get_preprocess_fn("add_noise")
    >>> first, again = (float(preprocess({"x": 0.0, "_seed": 7})["x"]) for _ in range(2))
    >>> first == again
    True
    """

    def __init__(self) -> None:
        self._stream = building.current_builder().new_random_stream()

    def uniform(self, number: int = 0) -> tf.Tensor:
        """Returns a float32 in [0, 1) for each example: a scalar, or a vector for a batch.

        Args:
            number: Which draw this is. The same number gives the same result, so use 0, 1, 2 and so
                on for independent draws.
        """
        return uniform_float(draw(self.seeds(), number))

    def stateless_seed(self) -> tf.Tensor:
        """Returns each example's seed as the two int32s that TensorFlow's stateless ops take."""
        return tf.bitcast(self.seeds(), tf.int32)

    def seeds(self, identities: tf.Tensor | None = None) -> tf.Tensor:
        """Returns a uint64 seed for each example, which differs from that of every other op.

        Args:
            identities: An int64 for each example to use in place of its seed, such as a hash of its
                text. The result then does not depend on the pipeline's seed.
        """
        seeds = context.current_context().seeds() if identities is None else identities
        if seeds is None:
            shape = [context.batch_size()] if context.is_batched() else []
            seeds = tf.random.uniform(shape, 0, tf.int64.max, tf.int64)
        return stream_seeds(seeds, self._stream)

    def row_seeds(self, feature: Tensor) -> tf.Tensor:
        """Returns a vector with a uint64 seed for each sequence, as an example may hold several.

        Args:
            feature: A feature whose last axis is the sequence.
        """
        seeds = tf.reshape(self.seeds(), [-1])
        lengths = _inner_lengths(feature)
        if not context.is_batched() and feature.shape.rank > 1:
            lengths = [row_count(feature), *lengths]
        for length in lengths:
            indices = tf.ragged.range(tf.broadcast_to(tf.cast(length, tf.int64), tf.shape(seeds)))
            seeds = draw(tf.gather(seeds, indices.value_rowids()), indices.values)
        return seeds


def _inner_lengths(feature: Tensor) -> list[int | tf.Tensor]:
    """Returns the lengths along each axis between the first and the last."""
    if feature.shape.rank <= 2:
        return []
    if is_ragged(feature):
        return [feature.row_lengths(), *_inner_lengths(feature.values)]
    return [dimension(feature, axis) for axis in range(1, feature.shape.rank - 1)]
