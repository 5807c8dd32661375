"""How `pack` makes its rows.

The examples are laid end to end in a stream of tokens, which tf.data regroups into chunks by plain
copies. So no dataset step runs for each example, and the chunks do not depend on the batches.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import tensorflow as tf

from tfpp.graph.checks import require
from tfpp.graph.runs import narrowed, nonzero, owners_and_places, splits_of
from tfpp.graph.tensors import gather_spans, ragged, scalar
from tfpp.op import Features, Filler, Tensor, read
from tfpp.ops.examples.first_fit import first_fit, stable_order
from tfpp.ops.examples.packed_images import PackedImages
from tfpp.ops.examples.segments import Segments, extended, row_count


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
    images: PackedImages | None = None

    def keys(self, group: Group, values: Mapping[str, Any]) -> list[str]:
        """The keys of a group that are in the stream. The first takes those that none names."""
        named = {*self.per_segment, *(key for other in self.groups for key in other.keys)}
        named.update(self.images.keys if self.images else ())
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
    values = extended(sequences.values, tf.nn.relu(tf.reduce_max(spans)), None)
    return gather_spans(values, starts, starts + spans).values


def cut_rows(packing: Packing, chunk: Tokens) -> Features:
    (group,), (marks,) = packing.groups, chunk.marks
    count, length = tf.size(marks), group.length
    # A segment begins with each example and with each row.
    begins = [nonzero(marks), tf.range(0, count, length), [count]]
    bounds = tf.sort(tf.unique(tf.concat(begins, 0)).y)
    starts = bounds[:-1]
    rows = starts // length
    segments = Segments(starts, bounds[1:] - starts, rows, length, is_in_order=True)
    result = _laid_out(packing, group, segments, chunk.values)
    return {**result, **_per_segment(packing, chunk.values, starts, rows)}


def finish_cut_rows(packing: Packing, rows: Features, lengths: tf.RaggedTensor) -> Features:
    """Takes rows that the loader has cut, and the lengths of their segments."""
    (group,), sizes = packing.groups, lengths.values
    owners = owners_and_places(tf.cast(lengths.row_lengths(), tf.int32))[0]
    places = tf.cumsum(sizes, exclusive=True)
    starts = (
        owners * group.length + places - tf.gather(places, tf.gather(lengths.row_starts(), owners))
    )
    segments = Segments(starts, sizes, owners, group.length)
    values = {key: tf.reshape(rows[key], [-1, *rows[key].shape[2:]]) for key in rows}
    result = _laid_out(packing, group, segments, values)
    return {**result, **_per_segment(packing, values, starts, owners)}


def nothing(like: Any) -> Tokens:
    """Returns an empty piece of a stream of such tensors, or of their specs."""
    return tf.nest.map_structure(lambda part: tf.zeros([0, *part.shape[1:]], part.dtype), like)


def whole_examples(held: Tokens, chunk: Tokens) -> tuple[Tokens, Any]:
    """Holds back a last example that goes on in the next chunk. No flush is needed at the end."""
    # The marks of a chunk are many, so they are read where they are.
    before, after = nonzero(held.marks[0]), nonzero(chunk.marks[0])
    held_count = tf.size(held.marks[0])
    starts, count = tf.concat([before, after + held_count], 0), held_count + tf.size(chunk.marks[0])
    pairs = list(zip(held.marks, chunk.marks))
    sizes = [tf.concat([tf.gather(a, before), tf.gather(b, after)], 0) - 1 for a, b in pairs]
    whole = tf.reduce_sum(tf.cast(starts + tf.reduce_max(sizes, 0) <= count, tf.int32))
    end = tf.concat([starts, [count]], 0)[whole]
    values = {key: tf.concat([held.values[key], chunk.values[key]], 0) for key in chunk.values}
    rest = Tokens(
        {key: joined[end:] for key, joined in values.items()},
        tuple(tf.concat([a[end:], b[tf.nn.relu(end - held_count) :]], 0) for a, b in pairs),
    )
    return rest, (values, starts[:whole], tuple(size[:whole] for size in sizes))


def fit_rows(
    packing: Packing,
    values: dict[str, tf.Tensor],
    starts: tf.Tensor,
    sizes: tuple[tf.Tensor, ...],
) -> Features:
    groups = packing.groups
    rows = _placed(packing, values, starts, sizes)
    result = packing.images.in_rows(values, starts, sizes[0], rows) if packing.images else {}
    for group, size in zip(groups, sizes):
        result.update(_laid_out(packing, group, Segments(starts, size, rows, group.length), values))
    if packing.per_segment:
        order = stable_order(rows)
        result.update(
            _per_segment(packing, values, tf.gather(starts, order), tf.gather(rows, order))
        )
    return result


def fitted_members(packing: Packing, sequences: dict[str, tf.RaggedTensor]) -> tf.RaggedTensor:
    """Returns the indices of the examples that `fit_rows` puts into each row."""
    sizes = [_checked_sizes(packing, group, sequences) for group in packing.groups]
    present = nonzero(tf.reduce_max(sizes, 0))
    values = {key: sequence.values for key, sequence in sequences.items()}
    starts = tf.gather(tf.cumsum(sizes[0], exclusive=True), present)
    rows = _placed(packing, values, starts, [tf.gather(size, present) for size in sizes])
    order = stable_order(rows)
    return tf.RaggedTensor.from_value_rowids(tf.gather(present, order), tf.gather(rows, order))


def _placed(
    packing: Packing, values: Features, starts: tf.Tensor, sizes: Sequence[tf.Tensor]
) -> tf.Tensor:
    needs, capacities = list(sizes), [group.length for group in packing.groups]
    if packing.max_segments is not None:
        needs, capacities = [*needs, tf.ones_like(sizes[0])], [*capacities, packing.max_segments]
    if packing.images:
        needs += packing.images.needs(values, starts, sizes[0])
        capacities += packing.images.budgets.values()
    return first_fit(needs, capacities)


def _laid_out(packing: Packing, group: Group, segments: Segments, values: Features) -> Features:
    result = dict(
        zip((f"{group.prefix}segment_ids", f"{group.prefix}positions"), segments.numbering())
    )
    for key in packing.keys(group, values):
        filler = packing.fillers.get(key)
        result[key] = segments.packed(values[key], filler and filler.like(values[key]))
    return result


def _per_segment(
    packing: Packing, values: Features, starts: tf.Tensor, rows: tf.Tensor
) -> Features:
    """Lists a value for each segment of each row, given the segments in order."""
    result = {}
    for key in packing.per_segment:
        splits = tf.searchsorted(rows, tf.range(row_count(rows) + 1), out_type=tf.int64)
        result[key] = lists = ragged(tf.gather(values[key], starts), splits)
        if packing.max_segments is not None:
            filler = packing.fillers.get(key)
            value = None if filler is None else scalar(filler.like(lists), lists.dtype)
            result[key] = lists.to_tensor(
                value, shape=[None, packing.max_segments, *lists.shape[2:]]
            )
    return result
