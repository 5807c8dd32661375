"""The rows of `pack(n, split=True)`, cut straight from token files.

Lay a source's epochs end to end, and cut a row every n tokens. Any row can then be found by
arithmetic, and what an epoch leaves over begins the first row of the next.

Shuffling all rows at once would scatter the unread tokens, and a run that goes on with a longer n
could make no long rows of them. So there are two levels. Each epoch's *stretches*, which are a
whole number of rows long, are permuted. The rows of about 1,000 such stretches are a shuffle group,
and are permuted again. A run with another n starts the group again, and keeps the stretches until
their epoch ends.

A *place* counts tokens along that endless stream of permuted stretches. A cursor's `example` is the
place at which its group starts. `epoch` is the epoch there, whose stretches are `window_start` long
and begin at `window_end` plus multiples of that. Stored positions rely on every size and formula.
"""

from __future__ import annotations

import functools
import math
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfpp.data.loading.pipeline import SourcePipeline, as_packed, member_lists
from tfpp.data.loading.position import Cursor
from tfpp.data.loading.randomness import hashed, permutation
from tfpp.data.loading.span import Span
from tfpp.data.schema import arrays
from tfpp.data.sources.token_stream import TokenStream, spread

LEAST_GROUP_TOKENS = 2**22
_MOST_GROUP_TOKENS = 2**27
_GROUPS_IN_AN_EPOCH = 8
_STRETCHES_IN_A_GROUP = 2**10


class _Group(NamedTuple):
    # Its first row, counted from the stream's own start, and the epoch in which its rows end.
    first: int
    rows: int
    epoch: int


class TokenRows:
    """Hands out a source's rows in order, as `SourceStream` does. It reads none by itself.

    Attributes:
        cursor: The place after the last row that was taken.
    """

    def __init__(self, pipeline: SourcePipeline, tokens: TokenStream, cursor: Cursor) -> None:
        assert pipeline.halves.cutting is not None
        self._pipeline, self._tokens = pipeline, tokens
        self._length = pipeline.halves.cutting.length
        self.cursor = self._start = cursor
        # Rows are counted from the start of the first cursor's group.
        self._origin, self._next = cursor.example, cursor.row
        wanted = tokens.count // _GROUPS_IN_AN_EPOCH
        group_tokens = min(max(wanted, LEAST_GROUP_TOKENS), _MOST_GROUP_TOKENS)
        self._group_rows = max(1, group_tokens // self._length)
        self._stretch = self._length * max(1, self._group_rows // _STRETCHES_IN_A_GROUP)
        self._end = pipeline.epochs and pipeline.epochs * tokens.count
        self._permutation = functools.lru_cache(maxsize=8)(permutation)

    def remaining(self) -> float:
        if self._end is None:
            return math.inf
        return max(-(-(self._end - self._origin) // self._length) - self._next, 0)

    def available(self, count: int) -> int:
        return int(min(count, self.remaining()))

    def is_addressable(self) -> bool:
        return True

    def take(self, count: int) -> list[Span]:
        spans, stop = [], self._next + self.available(count)
        while self._next < stop:
            group = self._group_of(self._next)
            start, self._next = self._next, min(stop, group.first + group.rows)
            spans.append(self._span(group, start - group.first, self._next - group.first))
            self.cursor = Cursor(*spans[-1].cursors(np.array([spans[-1].stop]))[0].tolist())
        return spans

    def skip(self, count: int) -> int:
        if count := self.available(count):
            self._next += count - 1
            self.take(1)
        return count

    def _place(self, row: Any) -> Any:
        return self._origin + row * self._length

    def _group_of(self, row: int) -> _Group:
        total, size = self._tokens.count, self._group_rows
        epoch = (self._place(row + 1) - 1) // total
        if self._end is not None and self._place(row + 1) > self._end:
            return _Group(row, 1, self._end // total - 1)
        first, stop = ((e * total - self._origin) // self._length for e in (epoch, epoch + 1))
        first = max(first, 0)
        # The last group takes in a remainder of less than half a group, which would mix poorly.
        last = max((stop - first + size // 2) // size - 1, 0)
        index = min((row - first) // size, last)
        first += index * size
        return _Group(first, stop - first if index == last else size, epoch)

    def _span(self, group: _Group, start: int, stop: int) -> Span:
        take, place = functools.partial(self._rows, group), self._place(group.first)
        if self._end is not None and place + self._length > self._end:
            # This row is padded. If more epochs are added later, they start with a new row.
            return Span(take, 1, 0, 1, Cursor(group.epoch + 1, example=self._end), None)
        epoch = place // self._tokens.count
        return Span(take, group.rows, start, stop, Cursor(epoch, *self._grid(epoch), place), "row")

    def _grid(self, epoch: int) -> tuple[int, int]:
        """Returns the length of an epoch's stretches, and a place at which one would begin."""
        if epoch == self._start.epoch and self._start.window_start:
            return self._start.window_start, self._start.window_end
        return self._stretch, self._origin % self._length

    def _rows(self, group: _Group, indices: np.ndarray) -> pa.Table:
        pipeline, length, first = self._pipeline, self._length, self._place(group.first)
        # A row that holds the end of one epoch comes before the rest of the next.
        fixed = int(first < group.epoch * self._tokens.count)
        if pipeline.shuffle and group.rows > fixed:
            order = self._permutation(group.rows - fixed, pipeline.key, 0, first)
            indices = np.where(indices < fixed, 0, fixed + order(np.maximum(indices - fixed, 0)))
        starts = first + indices * length
        stops = np.minimum(starts + length, self._end) if self._end else starts + length
        tokens, begins, origins = self._tokens.read(
            *self._in_files(starts, stops), finds_origins=pipeline.halves.finds_members
        )
        sizes = np.diff(begins, append=len(tokens)).astype(np.int32)
        splits = np.searchsorted(begins, np.append(0, np.cumsum(stops - starts)))
        if len(tokens) < len(starts) * length:  # The second half pads the last row.
            tokens = np.resize(tokens, length)
        rows = arrays.to_table(pipeline.halves.cut_fields, [len(starts), tokens, splits, sizes])
        members = origins and member_lists(origins, splits, np.arange(len(begins)))
        return as_packed(rows, hashed(pipeline.key, starts), group.epoch, members)

    def _in_files(self, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Turns ranges of places into ranges of the files' tokens, in the same order."""
        total, parts = self._tokens.count, []
        for epoch in range(int(starts.min()) // total, (int(stops.max()) - 1) // total + 1):
            begin, end = epoch * total, (epoch + 1) * total
            rows = np.flatnonzero((starts < end) & (stops > begin))
            lows, highs = np.maximum(starts[rows], begin), np.minimum(stops[rows], end)
            size, anchor = self._grid(epoch)
            owners, stretches = spread((lows - anchor) // size, (highs - 1 - anchor) // size)
            lows = np.maximum(lows[owners], anchor + stretches * size)
            highs = np.minimum(highs[owners], anchor + (stretches + 1) * size)
            # The part of a stretch at either end of the epoch stays where it is.
            first, stop = -((anchor - begin) // size), (end - anchor) // size
            moved, is_whole = stretches.copy(), (first <= stretches) & (stretches < stop)
            if self._pipeline.shuffle and is_whole.any():
                order = self._permutation(stop - first, self._pipeline.key, 1, epoch)
                moved[is_whole] = first + order(stretches[is_whole] - first)
            shifts = (moved - stretches) * size - begin
            parts.append(np.stack([rows[owners], lows + shifts, highs + shifts]))
        rows, lows, highs = np.concatenate(parts, 1)
        in_order = np.argsort(rows, kind="stable")
        return lows[in_order], highs[in_order]
