"""Cuts a stream of tokens into the rows of `pack(split=True)`, and keeps what is left over."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfpp.data.loading.pipeline import SourcePipeline, as_packed, member_lists
from tfpp.data.loading.position import Cursor
from tfpp.data.loading.randomness import hashed
from tfpp.data.schema import arrays
from tfpp.data.sources.example_tables import ORIGIN

_EXAMPLE, _TOKEN = map(Cursor._fields.index, ("example", "token"))


class Tokens(NamedTuple):
    """Some sequences, end to end. None is empty."""

    # For each feature, a matrix with a row for each token.
    values: list[np.ndarray]
    # For each sequence: its length, the cursor of its first token, and its example's ORIGIN.
    sizes: np.ndarray
    cursors: np.ndarray
    origins: np.ndarray

    @classmethod
    def of(cls, pipeline: SourcePipeline, table: pa.Table, cursor: Cursor) -> Tokens:
        """Runs the first half on some consecutive examples, the first of which is at `cursor`."""
        first = pipeline.halves.first
        assert first is not None
        result, good = pipeline.run(first, table)
        _, splits, *rest = map(arrays.to_numpy, result.arrays)
        widths = [field.size for field in first.fields]
        values = [flat.reshape(splits[-1], width) for flat, width in zip(rest[::2], widths)]
        owners, sizes = good[arrays.to_numpy(result.owners)], np.diff(splits)
        cursors = np.tile(np.array(cursor[: _TOKEN + 1]), (len(owners), 1))
        cursors[:, _EXAMPLE] += owners
        # An op such as `windows` makes several sequences of one example.
        cursors[:, _TOKEN] = splits[:-1] - splits[np.searchsorted(owners, owners)]
        names = ORIGIN if pipeline.halves.finds_members else ()
        origins = np.array([table[name].to_numpy()[owners] for name in names], np.int64)
        kept = sizes > 0
        return cls(
            values, sizes[kept], cursors[kept], origins.reshape(len(names), len(kept)).T[kept]
        )

    @classmethod
    def joined(cls, parts: Sequence[Tokens]) -> Tokens:
        values, *others = zip(*parts)
        return cls(list(map(np.concatenate, zip(*values))), *map(np.concatenate, others))

    @property
    def count(self) -> int:  # type: ignore[override]
        return len(self.values[0])

    @property
    def cursor(self) -> Cursor:
        return Cursor(*self.cursors[0].tolist())

    def after(self, count: int) -> Tokens:
        """Returns a copy without the first `count` tokens."""
        if not count:
            return self
        ends = np.cumsum(self.sizes)
        first = int(np.searchsorted(ends, count, "right"))
        sizes, cursors, origins = (part[first:].copy() for part in self[1:])
        used = sizes[:1] - (ends[first : first + 1] - count)
        sizes[:1] -= used
        cursors[:1, _TOKEN] += used
        return Tokens([values[count:].copy() for values in self.values], sizes, cursors, origins)

    def whole_rows(self, pipeline: SourcePipeline) -> tuple[pa.Table | None, Tokens]:
        """Returns the rows that these tokens fill, if any, and the tokens that are left."""
        end = self.count - self.count % _length(pipeline)
        return self._rows(pipeline, end) if end else None, self.after(end)

    def last_row(self, pipeline: SourcePipeline) -> pa.Table:
        """Returns the row that ends a stream. The second half pads it."""
        length = _length(pipeline)
        filled = [np.resize(values, (length, values.shape[1])) for values in self.values]
        return self._replace(values=filled)._rows(pipeline, self.count)

    def _rows(self, pipeline: SourcePipeline, end: int) -> pa.Table:
        length, starts = _length(pipeline), np.cumsum(self.sizes) - self.sizes
        row_starts = np.arange(0, end, length)
        # A segment begins with each sequence and with each row.
        begins = np.union1d(starts[starts < end], row_starts)
        splits = np.append(np.searchsorted(begins, row_starts), len(begins))
        count = len(row_starts)
        values = [values[: count * length].reshape(-1) for values in self.values]
        segments = [splits, np.diff(begins, append=end).astype(np.int32)]
        rows = arrays.to_table(pipeline.halves.cut_fields, [count, *values, *segments])
        members = None
        if pipeline.halves.finds_members:
            origins = pa.table(dict(zip(ORIGIN, self.origins.T)))
            members = member_lists(origins, splits, np.searchsorted(starts, begins, "right") - 1)
        seeds = hashed(pipeline.key, *self.cursor, np.arange(count))
        # A row that straddles two epochs counts for the one in which it ends.
        last = np.searchsorted(starts, np.minimum(row_starts + length, end)) - 1
        return as_packed(rows, seeds, self.cursors[last, 0], members)


def _length(pipeline: SourcePipeline) -> int:
    assert pipeline.halves.cutting is not None
    return pipeline.halves.cutting.length
