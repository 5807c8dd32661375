"""Maps batches so that a bad example costs only itself."""

from __future__ import annotations

from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.batches import size_of, take_examples

_plain = tf.autograph.experimental.do_not_convert


def without_failures(function: Callable[..., Any], batch: Any, log: bool) -> tf.data.Dataset:
    """Returns a dataset of `function(batch)`, less the examples that fail. It is empty if all do.

    Only a batch that fails is tried again, an example at a time.
    """

    @_plain
    def of_some(indices: tf.Tensor) -> Any:
        return function(take_examples(batch, indices))

    size = size_of(batch)
    whole = tf.data.Dataset.from_tensors(tf.ensure_shape(tf.range(size), [None])).map(of_some)
    tried = tf.data.Dataset.range(size).batch(1).map(_plain(lambda one: (one[0], of_some(one))))
    good = tried.ignore_errors(log).map(_plain(lambda index, _: index)).batch(tf.maximum(size, 1))
    return whole.ignore_errors().concatenate(good.map(of_some)).take(1)
