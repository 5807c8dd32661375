"""Gives a source's rows in order, from any cursor on.

If the ops have no first half, the rows are the examples of each window. Otherwise they are those
that shuffle_groups.py makes of them.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import Protocol

from tfpp.data.loading.order import Window
from tfpp.data.loading.pipeline import SourcePipeline
from tfpp.data.loading.position import Cursor
from tfpp.data.loading.row_range import RowRange
from tfpp.data.loading.shuffle_groups import ShuffleGroups
from tfpp.data.loading.token_rows import TokenRowStream
from tfpp.data.sources.token_stream import TokenStream
from tfpp.data.workers import Workers, thread_count


class RowStream(Protocol):
    """What the mixer needs of a source. Only one thread may use it.

    Attributes:
        cursor: The cursor after the last row that was taken.
    """

    cursor: Cursor

    def available(self, count: int) -> int:
        """Returns `count`, or the number of rows that are left if that is less."""

    def take(self, count: int) -> list[RowRange]:
        """Returns the next `count` rows, or all that are left."""

    def skip(self, count: int) -> int:
        """Passes over up to `count` rows with as little work as it can, and returns how many."""

    def remaining(self) -> float | None:
        """Returns how many rows are left, or None if only making them would tell."""

    def has_random_access(self) -> bool:
        """Returns whether `skip` takes the same time for any count."""


@contextlib.contextmanager
def open_streams(
    pipelines: Sequence[SourcePipeline], cursors: Sequence[Cursor]
) -> Iterator[list[RowStream]]:
    """Gives each source's stream. The threads that work ahead end with the `with` block."""
    op_threads, window_threads = Workers(thread_count()), Workers(2)
    with contextlib.closing(op_threads), contextlib.closing(window_threads):
        streams: list[RowStream] = []
        for pipeline, cursor in zip(pipelines, cursors):
            index, cursor = pipeline.order.index, cursor._replace(has_ended=0)
            if isinstance(index, TokenStream):
                streams.append(TokenRowStream(pipeline, index, cursor))
            else:
                streams.append(WindowRowStream(pipeline, cursor, op_threads, window_threads))
        yield streams


class WindowRowStream:
    """The RowStream of a source that is read in windows."""

    def __init__(
        self, pipeline: SourcePipeline, cursor: Cursor, op_threads: Workers, window_threads: Workers
    ) -> None:
        self._pipeline = pipeline
        self._op_threads, self._window_threads = op_threads, window_threads
        self._seek(cursor)

    def available(self, count: int) -> int:
        while self._ready_rows < count and (rows := next(self._upcoming, None)):
            self._ready.append(rows)
            self._ready_rows += rows.size
        return min(count, self._ready_rows)

    def take(self, count: int) -> list[RowRange]:
        taken = []
        count = self.available(count)
        self._ready_rows -= count
        while count:
            rows = self._ready.popleft()
            if count < rows.size:
                self._ready.appendleft(dataclasses.replace(rows, start=rows.start + count))
                rows = dataclasses.replace(rows, stop=rows.start + count)
            taken.append(rows)
            count -= rows.size
            self.cursor = rows.cursor_after
            if rows.window:
                rows.window.note_progress(rows.stop)
        return taken

    def skip(self, count: int) -> int:
        if count and (rows := self._rest_of_only_window()):
            count = int(min(count, self.remaining() or 0))
            epochs, last = divmod(rows.start + count - 1, rows.total)
            self._seek(rows.cursor._replace(epoch=rows.cursor.epoch + epochs, example=last + 1))
            return count
        left = count
        while left and self.available(1):
            left -= sum(rows.size for rows in self.take(min(left, self._ready_rows)))
        return count - left

    def remaining(self) -> float | None:
        epochs = self._pipeline.epochs
        if epochs is None:
            return math.inf
        rows = self._rest_of_only_window()
        return None if rows is None else (epochs - rows.cursor.epoch) * rows.total - rows.start

    def has_random_access(self) -> bool:
        return self._rest_of_only_window() is not None

    def _rest_of_only_window(self) -> RowRange | None:
        """Returns the rest of this epoch, if every epoch is the examples of a single window."""
        pipeline = self._pipeline
        if pipeline.ops.first_half or not pipeline.order.is_one_window or not self.available(1):
            return None
        window = self._ready[0].window
        return self._ready[0] if window and window.is_last and not window.start else None

    def _seek(self, cursor: Cursor) -> None:
        pipeline = self._pipeline
        self.cursor = cursor
        # The rows that have been made and not yet taken.
        self._ready: collections.deque[RowRange] = collections.deque()
        self._ready_rows: int = 0
        windows = pipeline.order.windows(cursor, pipeline.epochs, self._window_threads)
        if pipeline.ops.first_half:
            ranges = ShuffleGroups(pipeline, cursor, self._op_threads).make_rows(windows)
        else:
            ranges = (_example_range(window, cursor) for window in windows)
        self._upcoming = (rows for rows in ranges if rows.size > 0)


def _example_range(window: Window, cursor: Cursor) -> RowRange:
    start, total = window.first_example(cursor), window.count
    return RowRange(window.read, total, start, total, window.cursor_at(0), "example", window)
