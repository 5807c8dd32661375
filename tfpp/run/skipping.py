"""Maps a function over a batch, leaving out only the examples on which it fails."""

from __future__ import annotations

from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.batches import get_batch_size, take_examples

_no_autograph = tf.autograph.experimental.do_not_convert


def map_without_failures(function: Callable[..., Any], batch: Any, log: bool) -> tf.data.Dataset:
    """Returns a dataset whose one element is `function` of the examples on which it succeeds.

    A graph can catch an error only through `ignore_errors`, which is why this is a dataset. It is
    empty if all examples fail. `log` says whether to log their errors.
    """

    @_no_autograph
    def run_on(indices: tf.Tensor) -> Any:
        return function(take_examples(batch, indices))

    size = get_batch_size(batch)
    whole = tf.data.Dataset.from_tensors(tf.ensure_shape(tf.range(size), [None])).map(run_on)
    singles = tf.data.Dataset.range(size).batch(1)
    tried = singles.map(_no_autograph(lambda one: (one[0], run_on(one)))).ignore_errors(log)
    good_indices = tried.map(_no_autograph(lambda index, _: index)).batch(tf.maximum(size, 1))
    # Only the first element is taken, so examples are tried singly only if the whole batch fails.
    return whole.ignore_errors().concatenate(good_indices.map(run_on)).take(1)
