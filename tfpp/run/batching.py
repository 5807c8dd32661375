"""Batches, unbatches and rebatches datasets, keeping features of varying length ragged."""

from __future__ import annotations

from typing import Any

import tensorflow as tf

from tfpp.graph.batches import map_batches, set_batch_size
from tfpp.graph.tensors import Tensor, is_ragged
from tfpp_registry import ConfigError

_UNBATCHES_EMPTY_AXES = tuple(map(int, tf.__version__.split(".")[:2])) >= (2, 22)


def batch(examples: tf.data.Dataset, size: int, drop_remainder: bool) -> tf.data.Dataset:
    """Batches examples. Features whose shape varies become ragged."""
    # ragged_batch runs a function on every example, which costs more than tokenizing it, so it is
    # used only where it must be.
    varies = any(
        isinstance(spec, tf.TensorSpec) and not spec.shape.is_fully_defined()
        for spec in tf.nest.flatten(examples.element_spec)
    )
    return (examples.ragged_batch if varies else examples.batch)(size, drop_remainder)


def unbatch(batches: tf.data.Dataset) -> tf.data.Dataset:
    """Splits batches into examples, in which the rows of a ragged matrix are dense vectors."""

    def identity(*parts: Any) -> Any:
        return parts if type(batches.element_spec) is tuple else parts[0]

    for spec in tf.nest.flatten(batches.element_spec):
        if not _UNBATCHES_EMPTY_AXES and _has_fixed_rows(spec) and 0 in spec.shape[1:]:
            raise ConfigError(
                f"a feature has the empty shape {spec.shape[1:]}, on which TensorFlow "
                f"{tf.__version__} crashes. Leave it out, or upgrade to TensorFlow 2.22."
            )
    examples = batches.unbatch()
    if _has_ragged(batches):
        # The rows of a ragged batch have a ragged spec until they pass through a function.
        return examples.map(tf.autograph.experimental.do_not_convert(identity))
    return examples


def rebatch(batches: tf.data.Dataset, size: int, drop_remainder: bool) -> tf.data.Dataset:
    """Regroups batches of any sizes by copying slices, with no dataset step for each example."""
    specs = batches.element_spec
    varying = [spec for spec in tf.nest.flatten(specs) if not _has_fixed_rows(spec)]
    if not varying:
        return batches.rebatch(size, drop_remainder)
    if not all(isinstance(spec, tf.RaggedTensorSpec) for spec in varying):
        return batch(unbatch(batches), size, drop_remainder)

    # tf.data slices only dense tensors, so each row of a ragged one is encoded as a variant.
    def encode(*parts: Any) -> Any:
        return tf.nest.pack_sequence_as(specs, list(map(_to_variants, tf.nest.flatten(parts))))

    def decode(*parts: Any) -> Any:
        features = map(_from_variants, tf.nest.flatten(parts), tf.nest.flatten(specs))
        result = tf.nest.pack_sequence_as(specs, list(features))
        if drop_remainder:
            set_batch_size(result, size)
        return result

    return map_batches(map_batches(batches, encode).rebatch(size, drop_remainder), decode)


def _has_ragged(dataset: tf.data.Dataset) -> bool:
    specs = tf.nest.flatten(dataset.element_spec)
    return any(isinstance(spec, tf.RaggedTensorSpec) for spec in specs)


def _has_fixed_rows(spec: tf.TypeSpec) -> bool:
    return isinstance(spec, tf.TensorSpec) and spec.shape[1:].is_fully_defined()


def _to_variants(feature: Tensor) -> tf.Tensor:
    if not is_ragged(feature):
        return feature
    rows = tf.raw_ops.RaggedTensorToVariant(
        rt_nested_splits=feature.nested_row_splits,
        rt_dense_values=feature.flat_values,
        batched_input=True,
    )
    rows.set_shape([None])
    return rows


def _from_variants(rows: tf.Tensor, spec: tf.TypeSpec) -> Tensor:
    if not isinstance(spec, tf.RaggedTensorSpec):
        return rows
    splits, values = tf.raw_ops.RaggedTensorFromVariant(
        encoded_ragged=rows,
        input_ragged_rank=spec.ragged_rank - 1,
        output_ragged_rank=spec.ragged_rank,
        Tvalues=spec.dtype,
        Tsplits=spec.row_splits_dtype,
    )
    values.set_shape([None, *spec.shape[spec.ragged_rank + 1 :]])
    for row_splits, width in reversed(list(zip(splits, spec.shape[1:]))):
        values = tf.RaggedTensor.from_row_splits(values, row_splits, validate=False)
        if width is not None:
            values = tf.RaggedTensor.from_uniform_row_length(
                values.values, width, values.nrows(), validate=False
            )
    return values
