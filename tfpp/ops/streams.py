"""Helpers for the ops that change the number of examples."""

from __future__ import annotations

from typing import Any, Callable

import tensorflow as tf

from tfpp.graph.tensors import Tensor, is_ragged
from tfpp.ops.base import Features, example_rank, read_tokens
from tfpp.ops.context import Run, running
from tfpp_registry import ConfigError


def plain(function: Callable[..., Any]) -> Callable[..., Any]:
    """Prepares a function of a batch for tf.data: graph code that reads features as batched."""

    def traced(*arguments: Any) -> Any:
        with running(Run(batched=True)):
            return function(*arguments)

    return tf.autograph.experimental.do_not_convert(traced)


def map_batches(batches: tf.data.Dataset, function: Callable[..., Any]) -> tf.data.Dataset:
    return batches.map(plain(function), num_parallel_calls=tf.data.AUTOTUNE, deterministic=True)


def take_examples(batch: Features, indices: tf.Tensor) -> Features:
    """Returns the batch of the examples at `indices`, which may repeat."""
    return tf.nest.map_structure(lambda feature: tf.gather(feature, indices), batch)


def read_sequences(batch: Features, key: str) -> tf.RaggedTensor:
    """Returns one sequence for each example. Its items may be tensors of a fixed shape."""
    feature: Tensor = read_tokens(batch, key)
    if not is_ragged(feature):
        return tf.RaggedTensor.from_tensor(feature)
    if feature.ragged_rank > 1:
        raise ConfigError(
            f"{key!r} must hold one sequence for each example, but it holds several "
            f"(rank {example_rank(feature, key)}). Tokenize one text for each example."
        )
    return feature.with_row_splits_dtype(tf.int64)
