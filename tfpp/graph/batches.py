"""Measures, indexes and loops over a batch, which is a nest of tensors with a shared first axis."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Callable

import tensorflow as tf

from tfpp.graph import kernel
from tfpp.graph.tensors import Tensor, is_ragged, row_count, to_tensor


def to_tensors(features: Any) -> Any:
    """Converts the lists and arrays in a feature dict to tensors, however deeply it is nested."""
    if isinstance(features, Mapping):
        return {key: to_tensors(value) for key, value in features.items()}
    if isinstance(features, tuple) and any(map(tf.is_tensor, features)):
        return tuple(map(to_tensors, features))
    return features if isinstance(features, tf.SparseTensor) else to_tensor(features)


def get_batch_size(batch: Any) -> tf.Tensor:
    """Returns the number of examples in a batch of tensors, as an int64."""
    return row_count(tf.nest.flatten(batch)[0])


def set_batch_size(batch: Any, size: int) -> None:
    """Sets the static size of each feature's first axis, which some ops lose track of."""
    for feature in tf.nest.flatten(batch):
        if is_ragged(feature):
            feature.row_splits.set_shape([size + 1])
        elif isinstance(feature, tf.Tensor) and feature.shape.rank:
            feature.set_shape([size, *feature.shape[1:]])


def map_batches(batches: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    """Maps a function over a dataset, in parallel and in order, without AutoGraph."""
    plain = tf.autograph.experimental.do_not_convert(function)
    return batches.map(plain, num_parallel_calls=tf.data.AUTOTUNE, deterministic=True)


def take_examples(batch: Any, indices: tf.Tensor) -> Any:
    """Returns the batch of the examples at `indices`, which may repeat."""
    return tf.nest.map_structure(lambda feature: _take(feature, indices), batch)


def _take_in_kernel(feature: tf.RaggedTensor, indices: tf.Tensor) -> Tensor:
    # This takes about two thirds of the time of tf.gather, or of `take_rows`.
    values, *bounds = kernel.Spans.of(feature)
    spans = kernel.Spans(values, *(tf.gather(each, indices) for each in bounds))
    return kernel.build_rows([spans], [kernel.ITEMS])


@kernel.fast_path(_take_in_kernel, feature=kernel.is_rows)
def _take(feature: Tensor, indices: tf.Tensor) -> Tensor:
    return tf.gather(feature, indices)


def map_examples(function: Callable[[Any], Any], batch: Any) -> Any:
    """Calls `function` on each example of a batch, and stacks the results.

    This is a loop in the graph, so it is slow. Results whose size may vary come out ragged.
    """
    specs = tf.nest.map_structure(_example_spec, batch)
    traced = tf.function(function, autograph=False).get_concrete_function(specs)
    signature = tf.nest.map_structure(_stackable_spec, traced.structured_outputs)

    def make_stackable(feature: Tensor, spec: tf.TypeSpec) -> Tensor:
        if is_ragged(feature) or not getattr(spec, "ragged_rank", 0):
            return feature
        return tf.RaggedTensor.from_tensor(feature, ragged_rank=spec.ragged_rank)

    return tf.map_fn(
        lambda example: tf.nest.map_structure(make_stackable, traced(example), signature),
        batch,
        fn_output_signature=signature,
        # The default of 10 would leave most cores of a large host idle.
        parallel_iterations=None if tf.executing_eagerly() else 64,
    )


def _example_spec(feature: Tensor) -> tf.TypeSpec:
    if is_ragged(feature) and feature.ragged_rank > 1:
        return tf.RaggedTensorSpec(feature.shape[1:], feature.dtype, feature.ragged_rank - 1)
    return tf.TensorSpec(feature.shape[1:], feature.dtype)


def _stackable_spec(feature: Tensor) -> tf.TypeSpec:
    if is_ragged(feature):
        return tf.type_spec_from_value(feature)
    if feature.shape.rank is None or feature.shape.is_fully_defined():
        return tf.TensorSpec(feature.shape, feature.dtype)
    ragged_rank = max(axis for axis, size in enumerate(feature.shape) if size is None)
    return tf.RaggedTensorSpec(feature.shape, feature.dtype, ragged_rank)
