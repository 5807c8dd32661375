"""The form in which `pack` passes examples between dataset stages.

The examples of a batch are laid end to end in a stream of tokens, which tf.data regroups into
chunks of a fixed size by plain copies. So no dataset stage runs once for each example, and the
chunks do not depend on the batch size.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfpp.graph.ranges import nonzero, row_ids_and_indices, to_int32_splits, to_row_splits
from tfpp.graph.tensors import gather_spans
from tfpp.ops.rows.segments import append_filler


class StreamPiece(NamedTuple):
    """A piece of the stream. Each example takes as many places as its longest sequence has."""

    values: dict[str, tf.Tensor]
    # For each group of keys: 1 + the example's length where an example begins, and 0 elsewhere.
    marks: tuple[tf.Tensor, ...]


class WholeExamples(NamedTuple):
    """The complete examples at the start of a piece of the stream."""

    values: dict[str, tf.Tensor]
    starts: tf.Tensor
    sizes: tuple[tf.Tensor, ...]  # For each group of keys.


def join_examples(
    sequences: Mapping[str, tf.RaggedTensor],
    sizes: Sequence[tf.Tensor],
    per_example: Mapping[str, tf.Tensor],
) -> StreamPiece:
    """Lays a batch of examples end to end. An example with no tokens takes no place.

    Args:
        sequences: The features with an item for each token.
        sizes: For each group of keys, the length of each example.
        per_example: The features with one value for each example, which is repeated at all of the
            example's places.
    """
    if len(sizes) == 1:
        spans, splits = sizes[0], to_int32_splits(next(iter(sequences.values())).row_splits)
        values = {key: sequence.values for key, sequence in sequences.items()}
    else:
        spans = tf.reduce_max(sizes, 0)
        splits = to_int32_splits(to_row_splits(tf.cast(spans, tf.int64)))
        values = {key: _widen(sequence, spans) for key, sequence in sequences.items()}
    for key, feature in per_example.items():
        values[key] = tf.gather(feature, row_ids_and_indices(spans)[0])
    present = tf.where(spans)
    starts = tf.gather(splits, present)
    marks = [tf.scatter_nd(starts, tf.gather_nd(size, present) + 1, [splits[-1]]) for size in sizes]
    return StreamPiece(values, tuple(marks))


def _widen(sequences: tf.RaggedTensor, spans: tf.Tensor) -> tf.Tensor:
    """Extends each sequence to its span, with items that nothing reads."""
    starts = tf.cast(sequences.row_starts(), tf.int32)
    values = append_filler(sequences.values, tf.nn.relu(tf.reduce_max(spans)), None)
    return gather_spans(values, starts, starts + spans).values


def empty_stream(like: Any) -> StreamPiece:
    """Returns an empty piece with the features of `like`, which is a piece or its spec."""
    return tf.nest.map_structure(lambda part: tf.zeros([0, *part.shape[1:]], part.dtype), like)


def take_whole_examples(held: StreamPiece, chunk: StreamPiece) -> tuple[StreamPiece, WholeExamples]:
    """Joins two pieces, and holds back a last example that goes on in the next chunk.

    This is a step of `Dataset.scan`. The stream ends with a whole example, so nothing is held back
    after the last chunk.
    """
    # A chunk has many marks, so they are searched where they are, and not joined first.
    held_starts, chunk_starts = nonzero(held.marks[0]), nonzero(chunk.marks[0])
    held_size = tf.size(held.marks[0])
    total_size = held_size + tf.size(chunk.marks[0])
    starts = tf.concat([held_starts, chunk_starts + held_size], 0)
    sizes = [
        tf.concat([tf.gather(old, held_starts), tf.gather(new, chunk_starts)], 0) - 1
        for old, new in zip(held.marks, chunk.marks)
    ]
    count = tf.reduce_sum(tf.cast(starts + tf.reduce_max(sizes, 0) <= total_size, tf.int32))
    end = tf.concat([starts, [total_size]], 0)[count]
    values = {key: tf.concat([held.values[key], chunk.values[key]], 0) for key in chunk.values}
    rest_marks = [
        tf.concat([old[end:], new[tf.nn.relu(end - held_size) :]], 0)
        for old, new in zip(held.marks, chunk.marks)
    ]
    rest = StreamPiece({key: joined[end:] for key, joined in values.items()}, tuple(rest_marks))
    return rest, WholeExamples(values, starts[:count], tuple(size[:count] for size in sizes))
