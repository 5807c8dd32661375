"""How `pack` makes its rows.

The examples are laid end to end in a stream of tokens, which tf.data regroups into chunks by plain
copies. So no dataset step runs for each example, and the chunks do not depend on the batches.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping
from typing import Any, NamedTuple

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.runs import count_up, narrowed, nonzero, owners_and_places, splits_of
from tfpp.graph.tensors import gather_spans, ragged, scalar, take_rows
from tfpp.op import Features, Filler, Tensor, read
from tfpp.ops.examples.first_fit import first_fit, stable_order


@dataclasses.dataclass(frozen=True)
class Group:
    """Keys whose sequences are equally long in each example, and share a row length."""

    keys: tuple[str, ...]
    length: int
    prefix: str = ""  # of its segment_ids and positions


@dataclasses.dataclass(frozen=True)
class Packing:
    groups: list[Group]
    split: bool
    fillers: Mapping[str, Filler]
    max_segments: int | None
    per_segment: tuple[str, ...]

    def keys(self, group: Group, values: Mapping[str, Any]) -> list[str]:
        """The keys of a group that are in the stream. The first takes those that none names."""
        named = {*self.per_segment, *(key for other in self.groups for key in other.keys)}
        rest = [key for key in values if key not in named] if group is self.groups[0] else []
        return [*(key for key in group.keys if key in values), *rest]


class Tokens(NamedTuple):
    """A piece of the stream. Each example takes as many places as its longest sequence has."""

    values: dict[str, tf.Tensor]
    # For each group: 1 + the example's length where an example begins, and 0 elsewhere.
    marks: tuple[tf.Tensor, ...]


def join(packing: Packing, sequences: dict[str, tf.RaggedTensor], batch: Features) -> Tokens:
    groups = packing.groups
    sizes = [_checked_sizes(packing, group, sequences) for group in groups]
    values = {key: sequence.values for key, sequence in sequences.items()}
    if len(groups) == 1:
        spans, splits = sizes[0], narrowed(sequences[groups[0].keys[0]].row_splits)
    else:
        spans = tf.reduce_max(sizes, 0)
        splits = narrowed(splits_of(tf.cast(spans, tf.int64)))
        values = {key: _widened(sequence, spans) for key, sequence in sequences.items()}
    for key in packing.per_segment:
        values[key] = tf.gather(read(batch, key), owners_and_places(spans)[0])
    present = tf.where(spans)
    starts = tf.gather(splits, present)
    marks = [tf.scatter_nd(starts, tf.gather_nd(size, present) + 1, [splits[-1]]) for size in sizes]
    return Tokens(values, tuple(marks))


def _checked_sizes(packing: Packing, group: Group, sequences: dict[str, Tensor]) -> tf.Tensor:
    first, *others = packing.keys(group, sequences)
    lengths = sequences[first].row_lengths()
    sizes = tf.cast(lengths, tf.int32)
    for key in others:
        message = (
            f"pack: {key!r} is not as long as {first!r} in every example. Drop it, name the "
            "features to pack with keys=, or give each its own length in a dict."
        )
        sizes = require(tf.reduce_all(sequences[key].row_lengths() == lengths), [message], sizes)
    if packing.split:
        return sizes
    longest = tf.reduce_max(sizes)
    too_long = [
        f"pack: {first!r} has an example of ",
        longest,
        f" tokens, but a row holds {group.length}. Put truncate({group.length}) before pack, or "
        "pass split=True.",
    ]
    return require(longest <= group.length, too_long, sizes)


def _widened(sequences: tf.RaggedTensor, spans: tf.Tensor) -> tf.Tensor:
    """Extends each sequence to its span, with items that nothing reads."""
    starts = tf.cast(sequences.row_starts(), tf.int32)
    values = _extended(sequences.values, tf.nn.relu(tf.reduce_max(spans)), None)
    return gather_spans(values, starts, starts + spans).values


def _extended(values: tf.Tensor, count: int | tf.Tensor, filler: Filler | None) -> tf.Tensor:
    shape = [count, *values.shape[1:]]
    if filler is None:
        return tf.concat([values, tf.zeros(shape, values.dtype)], 0)
    return tf.concat([values, tf.fill(shape, scalar(filler.like(values), values.dtype))], 0)


def cut_rows(packing: Packing, chunk: Tokens) -> Features:
    (group,), (marks,) = packing.groups, chunk.marks
    count, length = tf.size(marks), group.length
    gap = -count % length
    # A segment begins with each example, with each row, and with the padding.
    begins = [nonzero(marks), tf.range(0, count, length), [count]]
    starts = tf.sort(tf.unique(tf.concat(begins, 0)).y)
    sizes = tf.concat([starts[1:], [count + gap]], 0) - starts
    result = _numbering(group, starts // length, sizes, starts == count)
    for key in packing.keys(group, chunk.values):
        result[key] = _as_matrix(
            _extended(chunk.values[key], gap, packing.fillers.get(key)), length
        )
    placed = (starts[:-1], starts[:-1] // length, (count + gap) // length)
    return {**result, **_per_segment(packing, chunk.values, *placed)}


def nothing(like: Any) -> Tokens:
    """Returns an empty piece of a stream of such tensors, or of their specs."""
    return tf.nest.map_structure(lambda part: tf.zeros([0, *part.shape[1:]], part.dtype), like)


def whole_examples(held: Tokens, chunk: Tokens) -> tuple[Tokens, Any]:
    """Holds back a last example that goes on in the next chunk. No flush is needed at the end."""
    joined = tf.nest.map_structure(lambda *parts: tf.concat(parts, 0), held, chunk)
    starts = nonzero(joined.marks[0])
    sizes = [tf.gather(marks, starts) - 1 for marks in joined.marks]
    count = tf.size(joined.marks[0])
    whole = tf.reduce_sum(tf.cast(starts + tf.reduce_max(sizes, 0) <= count, tf.int32))
    end = tf.concat([starts, [count]], 0)[whole]
    rest = tf.nest.map_structure(lambda part: part[end:], joined)
    return rest, (joined.values, starts[:whole], tuple(size[:whole] for size in sizes))


def fit_rows(
    packing: Packing,
    values: dict[str, tf.Tensor],
    starts: tf.Tensor,
    sizes: tuple[tf.Tensor, ...],
) -> Features:
    groups, fillers = packing.groups, packing.fillers
    needs, capacities = list(sizes), [group.length for group in groups]
    if packing.max_segments is not None:
        needs, capacities = [*needs, tf.ones_like(starts)], [*capacities, packing.max_segments]
    rows = first_fit(needs, capacities)
    row_count = tf.maximum(tf.reduce_max(rows), -1) + 1
    # Each row's padding is one more segment, which the stable order puts last.
    all_rows = tf.concat([rows, tf.range(row_count)], 0)
    order = stable_order(all_rows)
    segment_rows, is_padding = tf.gather(all_rows, order), order >= tf.size(rows)
    padding_start = tf.shape(values[groups[0].keys[0]])[0]
    result = {}
    for group, size in zip(groups, sizes):
        gaps = group.length - tf.math.unsorted_segment_sum(size, rows, row_count)
        all_starts = tf.concat([starts, padding_start + tf.cumsum(gaps, exclusive=True)], 0)
        all_sizes = tf.concat([size, gaps], 0)
        result.update(_numbering(group, segment_rows, tf.gather(all_sizes, order), is_padding))
        for key in packing.keys(group, values):
            pool = _extended(values[key], tf.reduce_sum(gaps), fillers.get(key))
            result[key] = _as_matrix(_in_order(pool, all_starts, all_sizes, order), group.length)
    if packing.per_segment:
        order = stable_order(rows)
        placed = (tf.gather(starts, order), tf.gather(rows, order), row_count)
        result.update(_per_segment(packing, values, *placed))
    return result


def _per_segment(
    packing: Packing, values: Features, starts: tf.Tensor, rows: tf.Tensor, row_count: tf.Tensor
) -> Features:
    """Lists a value for each segment of each row, given the segments in order."""
    result = {}
    for key in packing.per_segment:
        splits = tf.searchsorted(rows, tf.range(row_count + 1), out_type=tf.int64)
        result[key] = lists = ragged(tf.gather(values[key], starts), splits)
        if packing.max_segments is not None:
            filler = packing.fillers.get(key)
            value = None if filler is None else scalar(filler.like(lists), lists.dtype)
            result[key] = lists.to_tensor(
                value, shape=[None, packing.max_segments, *lists.shape[2:]]
            )
    return result


def _in_order(pool: tf.Tensor, starts: tf.Tensor, sizes: tf.Tensor, order: tf.Tensor) -> tf.Tensor:
    """Joins ascending spans of `pool` in another order, far faster than a gather of each item."""
    # Every other ragged row is a span, and the rest are what lies between them.
    bounds = tf.reshape(tf.stack([starts, starts + sizes], 1), [-1])
    return take_rows(pool, tf.concat([bounds, tf.shape(pool)[:1]], 0), 2 * order).values


def _numbering(group: Group, rows: tf.Tensor, sizes: tf.Tensor, is_padding: tf.Tensor) -> Features:
    """Returns `segment_ids` and `positions` for segments in order, given each one's row."""
    indices = tf.range(tf.size(rows))
    ids = indices + 1 - tf.gather(tf.math.segment_min(indices, rows), rows)
    # Two sets of ranges and their difference cost a fraction of one tf.repeat or tf.cumsum.
    positions = count_up(tf.where(is_padding, -group.length, 0), sizes)
    segment_ids = count_up(tf.where(is_padding, -group.length, ids), sizes) - positions
    return {
        f"{group.prefix}segment_ids": _as_matrix(segment_ids, group.length),
        f"{group.prefix}positions": _as_matrix(tf.nn.relu(positions), group.length),
    }


def _as_matrix(values: tf.Tensor, length: int) -> tf.Tensor:
    return tf.reshape(values, [-1, length, *values.shape[1:]])
