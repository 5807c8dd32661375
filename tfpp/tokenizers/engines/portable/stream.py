"""The stream: a whole batch as one int32 vector, which each step turns into another.

Its items are code points, bytes or ids. Negative items are *boundaries*, which steps pass along and
never match across. The texts "a b" and "c", once split into words, are this stream:

    TEXT_BREAK  97  WORD_BREAK  98  TEXT_BREAK  99  TEXT_BREAK

A stream starts and ends with a boundary, so every other item has two neighbours. A token that is
finished early, such as an added token, is also held as a boundary, so that later steps skip it. A
*span* is the items from a start up to, but not including, an end.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable

import numpy as np
import tensorflow as tf

from tfpp.graph.tensors import constant

TEXT_BREAK = -1  # before each text, and after the last
WORD_BREAK = -2  # between words
_FIRST_TOKEN = -3
ABSORBED = -(2**31)  # replaces an item that has become part of the one before it

StreamFunction = Callable[[tf.Tensor], tf.Tensor]


def token_boundary(ids: Any) -> Any:
    """Returns the boundary that holds a finished token, or the id that such a boundary holds."""
    return _FIRST_TOKEN - ids


def indices_where(mask: tf.Tensor) -> tf.Tensor:
    """Returns the int32 indices at which a vector is true."""
    return tf.cast(tf.reshape(tf.where(mask), [-1]), tf.int32)


def select(mask: tf.Tensor, *vectors: tf.Tensor) -> list[tf.Tensor]:
    """Returns each vector where `mask` is true."""
    chosen = tf.reshape(tf.where(mask), [-1])
    return [tf.gather(vector, chosen) for vector in vectors]


def put(vector: tf.Tensor, where: tf.Tensor, values: Any) -> tf.Tensor:
    """Returns `vector` with `values`, a vector or one number, at the indices `where`."""
    if not tf.is_tensor(values):
        values = tf.fill(tf.shape(where), tf.constant(values, vector.dtype))
    return tf.tensor_scatter_nd_update(vector, tf.expand_dims(where, 1), values)


def previous(vector: tf.Tensor) -> tf.Tensor:
    """Returns the item before each one. The first item gets the last."""
    return tf.roll(vector, 1, 0)


def following(vector: tf.Tensor) -> tf.Tensor:
    """Returns the item after each one. The last item gets the first."""
    return tf.roll(vector, -1, 0)


def find_runs(mask: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """Returns the start and end of each run of true items. The last item must be false."""
    edges = tf.reshape(indices_where(tf.not_equal(mask, previous(mask))), [-1, 2])
    starts, ends = tf.unstack(edges, axis=1)
    return starts, ends


def ranges(starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """Returns the numbers from each start up to its end, end to end."""
    return tf.raw_ops.RaggedRange(starts=starts, limits=ends, deltas=1).rt_dense_values


def splice(
    stream: tf.Tensor,
    starts: tf.Tensor,
    ends: tf.Tensor,
    source: tf.Tensor,
    source_starts: tf.Tensor,
    source_ends: tf.Tensor,
) -> tf.Tensor:
    """Replaces each span of `stream`, in ascending order, with a span of `source`."""
    size = tf.shape(stream)

    def interleave(kept: list[tf.Tensor], inserted: tf.Tensor) -> tf.Tensor:
        columns = [tf.concat(kept, 0), tf.concat([inserted + size, [0]], 0)]
        return tf.reshape(tf.stack(columns, 1), [-1])

    order = ranges(interleave([[0], ends], source_starts), interleave([starts, size], source_ends))
    return tf.gather(tf.concat([stream, source], 0), order)


def replace(
    stream: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor, items: Sequence[int] | np.ndarray
) -> tf.Tensor:
    """Replaces each span with the same items."""
    zeros = tf.zeros_like(starts)
    return splice(stream, starts, ends, tf.constant(items, tf.int32), zeros, zeros + len(items))


def replace_each(
    stream: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor, items: tf.Tensor
) -> tf.Tensor:
    """Replaces each span with one item of its own."""
    order = tf.range(tf.size(items))
    return splice(stream, starts, ends, items, order, order + 1)


def insert(stream: tf.Tensor, before: tf.Tensor, items: Sequence[int] | np.ndarray) -> tf.Tensor:
    """Inserts the same items before each of these indices."""
    return replace(stream, before, before, items)


def code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), "<i4")


class Replacements:
    """A numbered list of texts, which can replace spans of a stream."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._codes = constant(code_points("".join(texts)))
        self._bounds = constant(np.cumsum([0, *map(len, texts)], dtype=np.int32))

    def splice(
        self, stream: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor, numbers: tf.Tensor
    ) -> tf.Tensor:
        """Replaces each span with the text that has its number."""
        first, last = tf.gather(self._bounds, numbers), tf.gather(self._bounds, numbers + 1)
        return splice(stream, starts, ends, self._codes, first, last)


def to_strings(vector: tf.Tensor, starts: tf.Tensor, ends: tf.Tensor) -> tf.Tensor:
    """Returns the memory of each span as a string, which is the reverse of `decode_raw`."""
    # No op does this directly, but a serialized tensor ends with its memory.
    serialized, width = tf.io.serialize_tensor(vector), vector.dtype.size
    header = tf.strings.length(serialized) - tf.size(vector) * width
    return tf.strings.substr(serialized, header + starts * width, (ends - starts) * width)


def loop(condition: Callable[..., Any], body: Callable[..., Any], *state: Any) -> Any:
    """A `while_loop` whose vectors may change their length."""
    shapes = [
        tf.TensorShape([None] * item.shape.rank if isinstance(item, tf.Tensor) else None)
        for item in state
    ]
    return tf.while_loop(condition, body, state, tuple(shapes), parallel_iterations=1)


def has_items_left(vector: tf.Tensor, *_: Any) -> tf.Tensor:
    """The condition of a loop that runs until its first vector is empty."""
    return tf.size(vector) > 0
