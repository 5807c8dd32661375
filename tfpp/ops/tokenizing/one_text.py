"""Picks one of an example's texts, as big_vision's tokenizer ops do."""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph.random import below
from tfpp.graph.tensors import dimension, flat_values, is_ragged
from tfpp.op import Random, Tensor, is_batched


def one_text(text: Tensor, stream: Random | None) -> tf.Tensor:
    """Returns each example's random text, its first if `stream` is None, or "" if it has none."""
    batched = is_batched()
    if text.shape.rank == int(batched):
        return text
    texts = tf.reshape(flat_values(text), [-1])
    if batched:
        splits = _example_splits(text)
        starts, counts = splits[:-1], splits[1:] - splits[:-1]
    else:
        starts, counts = 0, tf.size(texts)
    if stream is not None:
        starts += below(stream.seeds(), counts)
    return tf.gather(tf.concat([texts, [""]], 0), tf.where(counts > 0, starts, tf.size(texts)))


def _example_splits(text: Tensor) -> tf.Tensor:
    """Where each entry of the first axis starts among the flattened elements, and the total."""
    if is_ragged(text):
        return tf.gather(_example_splits(text.values), text.row_splits)
    return tf.range(dimension(text, 0) + 1) * tf.reduce_prod(tf.shape(text)[1:])
