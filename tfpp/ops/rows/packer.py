"""The steps by which `pack` turns a batch of examples into rows.

`Packer.join` lays the examples end to end in a stream. With `split=True`, `cut_rows` then cuts the
stream every `length` tokens. Otherwise `fit_rows` places its examples whole, by first fit.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import tensorflow as tf

from tfpp.graph.batches import map_batches
from tfpp.graph.checks import require
from tfpp.graph.ranges import nonzero, row_ids_and_indices
from tfpp.graph.tensors import is_ragged, ragged, scalar
from tfpp.op import Features, Filler, is_needed, read, read_sequences
from tfpp.ops.rows.first_fit import first_fit, stable_order
from tfpp.ops.rows.packed_images import PackedImages
from tfpp.ops.rows.segments import Segments, count_rows
from tfpp.ops.rows.token_stream import (
    StreamPiece,
    WholeExamples,
    empty_stream,
    join_examples,
    take_whole_examples,
)
from tfpp_registry import ConfigError

_Sequences = dict[str, tf.RaggedTensor]


@dataclasses.dataclass(frozen=True)
class KeyGroup:
    """Keys whose sequences are equally long in each example, and share the length of a row."""

    named: tuple[str, ...]  # Those that the op's arguments name. They must be present.
    length: int
    prefix: str = ""  # Of the group's segment ids and positions.
    aligned: tuple[str, ...] = ()

    @property
    def keys(self) -> tuple[str, ...]:
        return self.named + self.aligned

    @property
    def numbering_keys(self) -> tuple[str, str]:
        return f"{self.prefix}segment_ids", f"{self.prefix}positions"


@dataclasses.dataclass(frozen=True)
class Packer:
    """The checked arguments of one `pack`, and its steps as methods."""

    groups: list[KeyGroup]
    # Whether every other sequence of numbers is packed too, as a part of the first group.
    packs_all: bool
    split: bool
    chunk_tokens: int
    fillers: Mapping[str, Filler]
    pad_value_keys: tuple[str, ...]
    max_segments: int | None
    per_segment: tuple[str, ...]
    images: PackedImages | None

    def join(self, batch: Features) -> StreamPiece:
        sequences = self._read_sequences(batch)
        sizes = [self._check_sizes(group, sequences) for group in self.groups]
        return join_examples(sequences, sizes, {key: read(batch, key) for key in self.per_segment})

    def pack_dataset(self, stream: tf.data.Dataset) -> tf.data.Dataset:
        """Turns a dataset of `join`'s results into batches of rows, as `apply` needs."""
        chunks = stream.rebatch(self.chunk_tokens)
        if self.split:
            return map_batches(chunks, self.cut_rows)
        step = tf.autograph.experimental.do_not_convert(take_whole_examples)
        buffers = chunks.scan(empty_stream(chunks.element_spec), step)
        return map_batches(buffers, self.fit_rows)

    def pack_stream(self, stream: StreamPiece) -> Features:
        """Turns one result of `join` into rows, as the loader needs."""
        if self.split:
            return self.cut_rows(stream)
        return self.fit_rows(take_whole_examples(empty_stream(stream), stream)[1])

    def cut_rows(self, chunk: StreamPiece) -> Features:
        (group,), (marks,) = self.groups, chunk.marks
        count, length = tf.size(marks), group.length
        # A segment begins with each example and with each row.
        begins = [nonzero(marks), tf.range(0, count, length), [count]]
        bounds = tf.sort(tf.unique(tf.concat(begins, 0)).y)
        starts = bounds[:-1]
        rows = starts // length
        segments = Segments(starts, bounds[1:] - starts, rows, length, is_in_order=True)
        result = self._lay_out(group, segments, chunk.values)
        return {**result, **self._list_per_segment(chunk.values, starts, rows)}

    def sequences_to_cut(self, batch: Features) -> Features:
        """Returns the features as ragged sequences, for a loader that cuts the rows itself."""
        tokens = read_sequences(batch, self.groups[0].named[0])
        return {key: tokens.with_values(values) for key, values in self.join(batch).values.items()}

    def finish_cut_rows(self, rows: Features, lengths: tf.RaggedTensor) -> Features:
        """Completes rows that the loader has cut, given the lengths of their segments."""
        (group,), sizes = self.groups, lengths.values
        owners = row_ids_and_indices(tf.cast(lengths.row_lengths(), tf.int32))[0]
        places = tf.cumsum(sizes, exclusive=True)
        places_in_row = places - tf.gather(places, tf.gather(lengths.row_starts(), owners))
        starts = owners * group.length + places_in_row
        values = {key: tf.reshape(rows[key], [-1, *rows[key].shape[2:]]) for key in rows}
        result = self._lay_out(group, Segments(starts, sizes, owners, group.length), values)
        return {**result, **self._list_per_segment(values, starts, owners)}

    def fit_rows(self, examples: WholeExamples) -> Features:
        values, starts, sizes = examples
        rows = self._choose_rows(values, starts, sizes)
        result = self.images.files_by_row(values, starts, sizes[0], rows) if self.images else {}
        for group, size in zip(self.groups, sizes):
            result.update(self._lay_out(group, Segments(starts, size, rows, group.length), values))
        if self.per_segment:
            order = stable_order(rows)
            starts, rows = tf.gather(starts, order), tf.gather(rows, order)
            result.update(self._list_per_segment(values, starts, rows))
        return result

    def row_members(self, batch: Features) -> tf.RaggedTensor:
        """Returns the indices of the examples that `fit_rows` puts into each row."""
        sequences = self._read_sequences(batch)
        sizes = [self._check_sizes(group, sequences) for group in self.groups]
        present = nonzero(tf.reduce_max(sizes, 0))
        values = {key: sequence.values for key, sequence in sequences.items()}
        starts = tf.gather(tf.cumsum(sizes[0], exclusive=True), present)
        rows = self._choose_rows(values, starts, [tf.gather(size, present) for size in sizes])
        order = stable_order(rows)
        return tf.RaggedTensor.from_value_rowids(tf.gather(present, order), tf.gather(rows, order))

    def _read_sequences(self, batch: Features) -> _Sequences:
        named = [key for group in self.groups for key in group.named]
        keys = named + [key for group in self.groups for key in group.aligned if key in batch]
        if self.packs_all:
            excluded = (*self.groups[0].numbering_keys, *self.per_segment)
            keys += [key for key in batch if key not in excluded and _holds_numbers(batch[key])]
        for key in self.pad_value_keys:
            if key not in keys and key not in self.per_segment:
                raise ConfigError(f"pad_value names {key!r}, which is not among the packed keys.")
        for key in self.per_segment:
            if is_ragged(read(batch, key)):
                raise ConfigError(f"per_segment takes features of a fixed shape, unlike {key!r}.")
        sequences = {key: read_sequences(batch, key) for key in dict.fromkeys(keys)}
        for key, sequence in sequences.items():
            if key not in named and not is_needed(key):
                # Stored checkpoints hold this feature, so it stays in the stream. `apply` may have
                # emptied it, so it gets zeros of the right length.
                group = next((each for each in self.groups if key in each.keys), self.groups[0])
                sequences[key] = _zeros_for_each_token(sequences[group.keys[0]], sequence)
        return {**sequences, **(self.images.sequences(batch) if self.images else {})}

    def _keys_in_stream(self, group: KeyGroup, values: Mapping[str, Any]) -> list[str]:
        """Returns a group's keys among `values`. The first group also takes those of no group."""
        keys = [key for key in group.keys if key in values]
        if group is self.groups[0]:
            taken = {*self.per_segment, *(self.images.keys if self.images else ())}
            taken.update(key for other in self.groups for key in other.keys)
            keys += [key for key in values if key not in taken]
        return keys

    def _check_sizes(self, group: KeyGroup, sequences: _Sequences) -> tf.Tensor:
        """Returns each example's length, after checking that the group's keys agree on it."""
        first, *others = self._keys_in_stream(group, sequences)
        lengths = sequences[first].row_lengths()
        sizes = tf.cast(lengths, tf.int32)
        for key in others:
            message = (
                f"pack: {key!r} is not as long as {first!r} in every example. Drop it, name the "
                "features to pack with keys=, or give each its own length in a dict."
            )
            is_as_long = tf.reduce_all(sequences[key].row_lengths() == lengths)
            sizes = require(is_as_long, [message], sizes)
        if self.split:
            return sizes
        longest = tf.reduce_max(sizes)
        too_long = [
            f"pack: {first!r} has an example of ",
            longest,
            f" tokens, but a row holds {group.length}. Put truncate({group.length}) before pack, "
            "or pass split=True.",
        ]
        return require(longest <= group.length, too_long, sizes)

    def _choose_rows(
        self, values: Features, starts: tf.Tensor, sizes: Sequence[tf.Tensor]
    ) -> tf.Tensor:
        """Returns each example's row, within the limits on tokens, segments and images."""
        needs, capacities = list(sizes), [group.length for group in self.groups]
        if self.max_segments is not None:
            needs.append(tf.ones_like(sizes[0]))
            capacities.append(self.max_segments)
        if self.images:
            needs += self.images.budget_use(values, starts, sizes[0])
            capacities += self.images.budgets.values()
        return first_fit(needs, capacities)

    def _lay_out(self, group: KeyGroup, segments: Segments, values: Features) -> Features:
        result = dict(zip(group.numbering_keys, segments.ids_and_positions()))
        for key in self._keys_in_stream(group, values):
            filler = self.fillers.get(key)
            result[key] = segments.lay_out(values[key], filler and filler.like(values[key]))
        return result

    def _list_per_segment(self, values: Features, starts: tf.Tensor, rows: tf.Tensor) -> Features:
        """Lists the `per_segment` features of each row, given the segments in order of row."""
        result = {}
        for key in self.per_segment:
            splits = tf.searchsorted(rows, tf.range(count_rows(rows) + 1), out_type=tf.int64)
            lists = ragged(tf.gather(values[key], starts), splits)
            if self.max_segments is not None:
                filler = self.fillers.get(key)
                value = None if filler is None else scalar(filler.like(lists), lists.dtype)
                lists = lists.to_tensor(value, shape=[None, self.max_segments, *lists.shape[2:]])
            result[key] = lists
        return result


def _holds_numbers(feature: Any) -> bool:
    """Whether a feature of a batch holds a sequence of numbers for each example."""
    is_tensor = isinstance(feature, (tf.Tensor, tf.RaggedTensor))
    return is_tensor and feature.dtype != tf.string and (feature.shape.rank or 0) > 1


def _zeros_for_each_token(tokens: tf.RaggedTensor, like: tf.RaggedTensor) -> tf.RaggedTensor:
    return tokens.with_values(tf.zeros([tf.shape(tokens.values)[0], *like.shape[2:]], like.dtype))
