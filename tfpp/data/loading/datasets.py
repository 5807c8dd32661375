"""Wraps the iterator of batches in a dataset whose only state is the position.

The dataset is a `scan` that gives Python the current position, and gets back a batch and the next
position. So `tf.train.Checkpoint` saves just that vector. To stay fast, Python keeps the running
iterator that is at each position, and starts a new one only for a position that it has not seen.
"""

from __future__ import annotations

import collections
from typing import Any

import numpy as np
import tensorflow as tf

from tfpp.data.loading.batch_iterator import BatchIterator, batch_fields
from tfpp.data.loading.host_share import HostShare
from tfpp.data.loading.loader import Loader
from tfpp.data.loading.position import Position
from tfpp.data.loading.python_calls import call_python, make_blanks, no_autograph
from tfpp.data.schema.fields import flatten_features, nest_features

# So many iterators of one dataset can be used in turn before one has to start again.
_MOST_ITERATORS = 4


def as_dataset(
    loader: Loader, host_rows: np.ndarray, start: Position, *, allow_changes: bool = False
) -> tf.data.Dataset:
    """Returns a host's batches as a dataset. `allow_changes` applies to a restored checkpoint."""
    fields = batch_fields(loader, start)
    paths = [field.path for field in fields]
    specs = [tf.TensorSpec([len(host_rows), *field.shape], field.dtype) for field in fields]
    iterators: collections.OrderedDict[bytes, BatchIterator] = collections.OrderedDict()

    def next_batch(vector: np.ndarray) -> list[Any]:
        """Returns the next position, whether there is a batch, and its features."""
        batches = iterators.pop(vector.tobytes(), None)
        if batches is None:  # The start, a restored checkpoint, or another try after an error.
            stored = loader.resume(Position.decode(vector[None]), allow_changes=allow_changes)
            batches = BatchIterator(loader, host_rows, stored)
        batch = next(batches, None)
        if batch is None:
            return [vector, False, *make_blanks(specs)]
        iterators[batches.position.tobytes()] = batches
        if len(iterators) > _MOST_ITERATORS:
            iterators.popitem(last=False)
        features = flatten_features(batch)
        return [batches.position, True, *(features[path] for path in paths)]

    def step(vector: tf.Tensor, _: tf.Tensor) -> Any:
        all_specs = [tf.TensorSpec([None], tf.int32), tf.TensorSpec([], tf.bool), *specs]
        vector, has_batch, *values = call_python(next_batch, vector, all_specs)
        batch = nest_features(zip(paths, values))
        return vector, (has_batch, batch) if loader.is_finite else batch

    is_global_batch = len(host_rows) == loader.config.batch_size
    with tf.init_scope(), tf.device("CPU"):
        # Stored checkpoints of an iterator rely on these stages.
        dataset = tf.data.Dataset.range(tf.int64.max).scan(start.encode(), no_autograph(step))
        if loader.is_finite:
            dataset = dataset.take_while(no_autograph(lambda has_batch, _: has_batch))
            dataset = dataset.map(no_autograph(lambda _, batch: batch))
        dataset = dataset.with_options(_make_options(is_global_batch))
        dataset = dataset if is_global_batch else HostShare(dataset)
    # The manual promises this attribute, and tf.data chooses the dataset's class.
    dataset.skipped = loader.skipped
    return dataset


def _make_options(is_global_batch: bool) -> tf.data.Options:
    options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    options.experimental_distribute.auto_shard_policy = (
        policies.DATA if is_global_batch else policies.OFF
    )
    # `BatchIterator` works ahead by itself.
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    return options
