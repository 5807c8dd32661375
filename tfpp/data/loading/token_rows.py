"""The rows of `pack(n, split=True)`, cut straight from token files.

Token files need no ops before the cut, so no host has to read rows that are not its own. Lay a
source's epochs end to end, and cut a row every n tokens. Any row can then be found by arithmetic,
and what an epoch leaves over begins the first row of the next.

Shuffling all rows at once would scatter the unread tokens, and a run that resumes with a longer n
could make no long rows of them. So there are two levels. Each epoch is divided into *stretches*,
which are a whole number of rows long, and these are permuted. The rows of about 1,000 permuted
stretches are a shuffle group, and are permuted again. A run with another n starts the current group
again, and keeps the old stretches until their epoch ends.

An *offset* counts tokens along that endless stream of permuted stretches. A cursor holds:

    example        the offset at which the current shuffle group starts
    row            how many rows of that group have been taken
    epoch          the epoch at that offset
    window_start   the length of that epoch's stretches
    window_end     an offset at which one of those stretches would begin

Stored positions rely on every size and formula here.
"""

from __future__ import annotations

import functools
import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from tfpp.data.loading.permutations import hash_ints, permutation
from tfpp.data.loading.pipeline import SourcePipeline, list_members, mark_as_packed
from tfpp.data.loading.position import Cursor
from tfpp.data.loading.row_range import RowRange
from tfpp.data.schema import arrays
from tfpp.data.sources.token_stream import TokenStream, expand_ranges

LEAST_GROUP_TOKENS = 2**22
_MOST_GROUP_TOKENS = 2**27
_GROUPS_IN_AN_EPOCH = 8
_STRETCHES_IN_A_GROUP = 2**10
# These give the two levels of shuffling different seeds.
_ROW_LEVEL, _STRETCH_LEVEL = 0, 1


class _RowGroup(NamedTuple):
    """A shuffle group: its first row, its number of rows, and the epoch in which they end."""

    first: int
    size: int
    epoch: int


class TokenRowStream:
    """The `stream.RowStream` of token files. It counts rows from its first cursor's group."""

    def __init__(self, pipeline: SourcePipeline, tokens: TokenStream, cursor: Cursor) -> None:
        assert pipeline.ops.cutting is not None
        self._pipeline, self._tokens = pipeline, tokens
        self._length = pipeline.ops.cutting.length
        self.cursor = self._start = cursor
        self._first_offset, self._next_row = cursor.example, cursor.row
        self._end_offset = pipeline.epochs * tokens.count if pipeline.epochs else None
        group_tokens = max(tokens.count // _GROUPS_IN_AN_EPOCH, LEAST_GROUP_TOKENS)
        self._group_rows = max(1, min(group_tokens, _MOST_GROUP_TOKENS) // self._length)
        self._stretch_tokens = self._length * max(1, self._group_rows // _STRETCHES_IN_A_GROUP)
        self._permutation = functools.lru_cache(maxsize=8)(permutation)

    def available(self, count: int) -> int:
        return int(min(count, self.remaining()))

    def take(self, count: int) -> list[RowRange]:
        taken, stop = [], self._next_row + self.available(count)
        while self._next_row < stop:
            group = self._find_group(self._next_row)
            start, self._next_row = self._next_row, min(stop, group.first + group.size)
            taken.append(self._make_range(group, start - group.first, self._next_row - group.first))
            self.cursor = taken[-1].cursor_after
        return taken

    def skip(self, count: int) -> int:
        if count := self.available(count):
            self._next_row += count - 1
            self.take(1)  # This sets the cursor.
        return count

    def remaining(self) -> float:
        if self._end_offset is None:
            return math.inf
        rows = -(-(self._end_offset - self._first_offset) // self._length)
        return max(rows - self._next_row, 0)

    def has_random_access(self) -> bool:
        return True

    def _offset(self, row: int) -> int:
        return self._first_offset + row * self._length

    def _find_group(self, row: int) -> _RowGroup:
        epoch_tokens, size = self._tokens.count, self._group_rows
        if self._end_offset is not None and self._offset(row + 1) > self._end_offset:
            # The stream's last row is incomplete, and is a group of its own.
            return _RowGroup(row, 1, self._end_offset // epoch_tokens - 1)
        epoch = (self._offset(row + 1) - 1) // epoch_tokens
        # The rows that end in that epoch:
        first = max((epoch * epoch_tokens - self._first_offset) // self._length, 0)
        stop = ((epoch + 1) * epoch_tokens - self._first_offset) // self._length
        # The last group takes in a remainder of less than half a group, which would mix poorly.
        last_index = max((stop - first + size // 2) // size - 1, 0)
        index = min((row - first) // size, last_index)
        first += index * size
        return _RowGroup(first, stop - first if index == last_index else size, epoch)

    def _make_range(self, group: _RowGroup, start: int, stop: int) -> RowRange:
        read, offset = functools.partial(self._read_rows, group), self._offset(group.first)
        if self._end_offset is not None and offset + self._length > self._end_offset:
            # This row is padded. If more epochs are added later, they start with a new row.
            return RowRange(read, 1, 0, 1, Cursor(group.epoch + 1, example=self._end_offset), None)
        epoch = offset // self._tokens.count
        cursor = Cursor(epoch, *self._stretch_grid(epoch), offset)
        return RowRange(read, group.size, start, stop, cursor, "row")

    def _stretch_grid(self, epoch: int) -> tuple[int, int]:
        """Returns the length of an epoch's stretches, and an offset at which one would begin."""
        if epoch == self._start.epoch and self._start.window_start:
            return self._start.window_start, self._start.window_end
        return self._stretch_tokens, self._first_offset % self._length

    def _read_rows(self, group: _RowGroup, indices: np.ndarray) -> pa.Table:
        ops, order = self._pipeline.ops, self._pipeline.order
        length, offset = self._length, self._offset(group.first)
        # A row that holds the end of one epoch stays before the rest of the next.
        fixed = int(offset < group.epoch * self._tokens.count)
        if order.shuffle and group.size > fixed:
            permute = self._permutation(group.size - fixed, order.seed, _ROW_LEVEL, offset)
            indices = np.where(indices < fixed, 0, fixed + permute(np.maximum(indices - fixed, 0)))
        starts = offset + indices * length
        stops = starts + length
        if self._end_offset:
            stops = np.minimum(stops, self._end_offset)
        tokens, segment_starts, origins = self._tokens.read(
            *self._to_file_ranges(starts, stops), finds_origins=ops.finds_members
        )
        segment_sizes = np.diff(segment_starts, append=len(tokens)).astype(np.int32)
        splits = np.searchsorted(segment_starts, np.append(0, np.cumsum(stops - starts)))
        if len(tokens) < len(starts) * length:
            # Any values will do after the last segment, since the second half pads there.
            tokens = np.resize(tokens, length)
        rows = arrays.to_table(ops.cut_fields, [len(starts), tokens, splits, segment_sizes])
        members = origins and list_members(origins, splits, np.arange(len(segment_starts)))
        return mark_as_packed(rows, hash_ints(order.seed, starts), group.epoch, members)

    def _to_file_ranges(
        self, starts: np.ndarray, stops: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Turns ranges of offsets into ranges of the files' tokens, in the same order.

        A range is divided wherever an epoch or a stretch ends.
        """
        order, epoch_tokens, parts = self._pipeline.order, self._tokens.count, []
        last_epoch = (int(stops.max()) - 1) // epoch_tokens
        for epoch in range(int(starts.min()) // epoch_tokens, last_epoch + 1):
            begin, end = epoch * epoch_tokens, (epoch + 1) * epoch_tokens
            rows = np.flatnonzero((starts < end) & (stops > begin))
            lows, highs = np.maximum(starts[rows], begin), np.minimum(stops[rows], end)
            size, anchor = self._stretch_grid(epoch)
            owners, stretches = expand_ranges((lows - anchor) // size, (highs - 1 - anchor) // size)
            lows = np.maximum(lows[owners], anchor + stretches * size)
            highs = np.minimum(highs[owners], anchor + (stretches + 1) * size)
            # The incomplete stretch at either end of the epoch stays where it is.
            first, stop = -((anchor - begin) // size), (end - anchor) // size
            moved, is_whole = stretches.copy(), (first <= stretches) & (stretches < stop)
            if order.shuffle and is_whole.any():
                permute = self._permutation(stop - first, order.seed, _STRETCH_LEVEL, epoch)
                moved[is_whole] = first + permute(stretches[is_whole] - first)
            shifts = (moved - stretches) * size - begin
            parts.append(np.stack([rows[owners], lows + shifts, highs + shifts]))
        rows, lows, highs = np.concatenate(parts, 1)
        by_row = np.argsort(rows, kind="stable")
        return lows[by_row], highs[by_row]
