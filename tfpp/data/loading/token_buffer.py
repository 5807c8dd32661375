"""Cuts sequences of tokens into the rows of `pack(split=True)`, and keeps what is left over."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tfpp.data.loading.permutations import hash_ints
from tfpp.data.loading.pipeline import SourcePipeline, list_members, mark_as_packed
from tfpp.data.loading.position import Cursor
from tfpp.data.schema import arrays
from tfpp.data.sources.example_tables import ORIGIN

_EPOCH, _EXAMPLE, _TOKEN = map(Cursor._fields.index, ("epoch", "example", "token"))


@dataclasses.dataclass(frozen=True)
class TokenBuffer:
    """Some sequences of tokens, end to end. None of them is empty.

    Attributes:
        values: For each aligned feature, a matrix with a row for each token.
        sizes: The length of each sequence.
        cursors: For each sequence, the cursor of its first token, up to the field `token`.
        origins: For each sequence, its example's ORIGIN under `finds_members`, or else no columns.
    """

    values: list[np.ndarray]
    sizes: np.ndarray
    cursors: np.ndarray
    origins: np.ndarray

    @classmethod
    def from_examples(
        cls, pipeline: SourcePipeline, table: pa.Table, cursor: Cursor
    ) -> TokenBuffer:
        """Runs the first half on consecutive examples, the first of which is at `cursor`."""
        function = pipeline.ops.first_half
        assert function is not None
        output, good = pipeline.run_on_good(function, table)
        # After the count come row splits and values for each feature. All have the same splits.
        parts = [arrays.to_numpy(array) for array in output.arrays]
        splits, flat_values = parts[1], parts[2::2]
        values = [flat.reshape(splits[-1], f.size) for flat, f in zip(flat_values, function.fields)]
        owners, sizes = good[arrays.to_numpy(output.owners)], np.diff(splits)
        cursors = np.tile(np.array(cursor[: _TOKEN + 1]), (len(owners), 1))
        cursors[:, _EXAMPLE] += owners
        # An op such as `windows` makes several sequences of one example.
        cursors[:, _TOKEN] = splits[:-1] - splits[np.searchsorted(owners, owners)]
        origins = np.zeros((len(owners), 0), np.int64)
        if pipeline.ops.finds_members:
            origins = np.stack([table[name].to_numpy()[owners] for name in ORIGIN], 1)
        has_tokens = sizes > 0
        return cls(values, sizes[has_tokens], cursors[has_tokens], origins[has_tokens])

    @classmethod
    def concatenate(cls, parts: Sequence[TokenBuffer]) -> TokenBuffer:
        return cls(
            [np.concatenate(feature) for feature in zip(*(part.values for part in parts))],
            np.concatenate([part.sizes for part in parts]),
            np.concatenate([part.cursors for part in parts]),
            np.concatenate([part.origins for part in parts]),
        )

    @property
    def token_count(self) -> int:
        return len(self.values[0])

    @property
    def cursor(self) -> Cursor:
        """The cursor of the first token."""
        return Cursor(*self.cursors[0].tolist())

    def drop_first(self, count: int) -> TokenBuffer:
        """Returns the tokens after the first `count`, as a copy that lets those be freed."""
        if not count:
            return self
        ends = np.cumsum(self.sizes)
        first = int(np.searchsorted(ends, count, "right"))
        sizes, cursors = self.sizes[first:].copy(), self.cursors[first:].copy()
        if len(sizes):
            left = ends[first] - count
            cursors[0, _TOKEN] += sizes[0] - left
            sizes[0] = left
        values = [feature[count:].copy() for feature in self.values]
        return TokenBuffer(values, sizes, cursors, self.origins[first:].copy())

    def cut_rows(self, pipeline: SourcePipeline, length: int, end: int) -> pa.Table:
        """Cuts the first `end` tokens into rows of `length`. The last row may be incomplete."""
        sequence_starts = np.cumsum(self.sizes) - self.sizes
        row_starts = np.arange(0, end, length)
        count = len(row_starts)
        # A segment begins with each sequence and with each row.
        segment_starts = np.union1d(sequence_starts[sequence_starts < end], row_starts)
        segment_sizes = np.diff(segment_starts, append=end).astype(np.int32)
        splits = np.append(np.searchsorted(segment_starts, row_starts), len(segment_starts))
        values = [feature[:end] for feature in self.values]
        if end < count * length:
            # Any values will do after the last segment, since the second half pads there.
            values = [np.resize(feature, (count * length, feature.shape[1])) for feature in values]
        parts = [count, *(feature.reshape(-1) for feature in values), splits, segment_sizes]
        rows = arrays.to_table(pipeline.ops.cut_fields, parts)
        members = None
        if pipeline.ops.finds_members:
            sequences = np.searchsorted(sequence_starts, segment_starts, "right") - 1
            members = list_members(pa.table(dict(zip(ORIGIN, self.origins.T))), splits, sequences)
        seeds = hash_ints(pipeline.order.seed, *self.cursor, np.arange(count))
        # A row that has tokens of two epochs belongs to the one in which it ends.
        last_sequences = np.searchsorted(sequence_starts, np.minimum(row_starts + length, end)) - 1
        return mark_as_packed(rows, seeds, self.cursors[last_sequences, _EPOCH], members)
