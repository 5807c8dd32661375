"""Picks one of an example's texts, as big_vision's tokenizer ops do."""

from __future__ import annotations

import tensorflow as tf

from tfpp.graph.random import uniform_int
from tfpp.graph.tensors import dimension, flat_values, is_ragged
from tfpp.op import Random, Tensor, is_batched


def pick_text(text: Tensor, random: Random | None) -> tf.Tensor:
    """Returns one text of each example: a random one, or the first if `random` is None.

    An example with no text gets "".
    """
    batched = is_batched()
    if text.shape.rank == int(batched):
        return text
    texts = tf.reshape(flat_values(text), [-1])
    if batched:
        splits = _example_splits(text)
        starts, counts = splits[:-1], splits[1:] - splits[:-1]
    else:
        starts, counts = 0, tf.size(texts)
    if random is not None:
        starts += uniform_int(random.seeds(), counts)
    return tf.gather(tf.concat([texts, [""]], 0), tf.where(counts > 0, starts, tf.size(texts)))


def _example_splits(text: Tensor) -> tf.Tensor:
    """Returns where each example starts among the flattened texts, and then their total."""
    if is_ragged(text):
        return tf.gather(_example_splits(text.values), text.row_splits)
    return tf.range(dimension(text, 0) + 1) * tf.reduce_prod(tf.shape(text)[1:])
