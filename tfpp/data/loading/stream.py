"""A source's rows, from any cursor on.

With no first half, the rows are the examples of each window. Otherwise a window is divided into
shuffle groups. The first half runs on a group's chunks in parallel, and its rows are shuffled
together, so that the rows of one long document do not fill a batch. Stored positions rely on every
size and formula here.
"""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple, Union

import numpy as np
import pyarrow as pa

from tfpp.data.loading.cutting import Tokens
from tfpp.data.loading.order import Window
from tfpp.data.loading.pipeline import SourcePipeline, row_bytes
from tfpp.data.loading.position import Cursor
from tfpp.data.loading.randomness import permutation
from tfpp.data.loading.span import Span
from tfpp.data.loading.token_rows import TokenRows
from tfpp.data.sources import example_tables
from tfpp.data.sources.token_stream import TokenStream
from tfpp.data.workers import Workers, thread_count
from tfpp_registry import ConfigError

CHUNK_BYTES = 2**20
MOST_GROUP_BYTES = 2**24
_GROUPS_IN_A_WINDOW = 8
_LEAST_EXAMPLES_IN_A_GROUP = 64
# About the text of one token.
_TOKEN_BYTES = 4
_CUT_ROWS_AT_ONCE = 256
# A random filter may leave nothing of a tiny source now and then.
_MOST_FRUITLESS_EXAMPLES = 1000


class SourceStream:
    """Hands out a source's rows in order. It is for one thread, and has others work ahead.

    Attributes:
        cursor: The place after the last row that was taken.
    """

    def __init__(self, pipeline: SourcePipeline, cursor: Cursor, ops: Workers, reading: Workers):
        self._pipeline, self._ops, self._reading = pipeline, ops, reading
        self._start(cursor)

    def available(self, count: int) -> int:
        """Returns `count`, or the number of rows that are left if that is less."""
        while self._ready_rows < count and (span := next(self._coming, None)):
            self._ready.append(span)
            self._ready_rows += span.stop - span.start
        return min(count, self._ready_rows)

    def take(self, count: int) -> list[Span]:
        taken = []
        count = self.available(count)
        self._ready_rows -= count
        while count:
            span = self._ready.popleft()
            stop = min(span.stop, span.start + count)
            if stop < span.stop:
                self._ready.appendleft(span._replace(start=stop))
            taken.append(span._replace(stop=stop))
            count -= stop - span.start
            self.cursor = span.cursor._replace(**{span.field: stop} if span.field else {})
            if span.window:
                span.window.reached(stop)
        return taken

    def skip(self, count: int) -> int:
        """Passes over rows with as little work as it can, and returns how many there were."""
        if count and (span := self._whole_epoch()):
            count = min(count, self.remaining() or 0)  # type: ignore[assignment]
            epochs, last = divmod(span.start + count - 1, span.count)
            self._start(span.cursor._replace(epoch=span.cursor.epoch + epochs, example=last + 1))
            return count
        left = count
        while left and self.available(1):
            left -= sum(span.stop - span.start for span in self.take(min(left, self._ready_rows)))
        return count - left

    def is_addressable(self) -> bool:
        return self._whole_epoch() is not None

    def remaining(self) -> float | None:
        """How many rows are left, or None if only making them would tell."""
        epochs = self._pipeline.epochs
        if epochs is None:
            return math.inf
        span = self._whole_epoch()
        return span and (epochs - span.cursor.epoch) * span.count - span.start

    def _whole_epoch(self) -> Span | None:
        """The next rows, if each epoch is one window of them, so that any row can be addressed."""
        order = self._pipeline.order
        if self._pipeline.halves.first or not order.is_one_window or not self.available(1):
            return None
        window = self._ready[0].window
        return self._ready[0] if window and window.is_last and not window.start else None

    def _start(self, cursor: Cursor) -> None:
        pipeline = self._pipeline
        self.cursor = cursor
        self._ready_rows: int = 0
        self._ready: collections.deque[Span] = collections.deque()
        windows = pipeline.order.windows(*cursor[:3], pipeline.epochs, self._reading)
        spans = _examples(windows, cursor)
        if pipeline.halves.first:
            groups = _Groups(pipeline, cursor, self._ops)
            spans = (groups.cut_rows if pipeline.halves.cutting else groups.rows)(windows)
        self._coming = (span for span in spans if span.start < span.stop)


Stream = Union[SourceStream, TokenRows]


@contextlib.contextmanager
def streams(
    pipelines: Sequence[SourcePipeline], cursors: Sequence[Cursor]
) -> Iterator[list[Stream]]:
    """Gives each source's stream, with threads that end with the block."""
    ops, reading = Workers(thread_count()), Workers(2)

    def stream(pipeline: SourcePipeline, cursor: Cursor) -> Stream:
        index, start = pipeline.order.index, cursor._replace(has_ended=0)
        if isinstance(index, TokenStream):
            return TokenRows(pipeline, index, start)
        return SourceStream(pipeline, start, ops, reading)

    try:
        yield list(map(stream, pipelines, cursors))
    finally:
        ops.close()
        reading.close()


def _cursor_at(window: Window, example: int) -> Cursor:
    return Cursor(window.epoch, window.start, window.end, example)


def _first_example(window: Window, cursor: Cursor) -> int:
    return cursor.example if (window.epoch, window.start) == cursor[:2] else 0


def _examples(windows: Iterator[Window], cursor: Cursor) -> Iterator[Span]:
    for window in windows:
        start, count = _first_example(window, cursor), window.count
        yield Span(window.take, count, start, count, _cursor_at(window, 0), "example", window)


class _Group(NamedTuple):
    cursor: Cursor
    examples: int
    chunks: list[Future[Any]]


class _Groups:
    """Makes the rows of a source that has a first half, a shuffle group at a time."""

    def __init__(self, pipeline: SourcePipeline, cursor: Cursor, ops: Workers) -> None:
        self._pipeline, self._cursor, self._ops = pipeline, cursor, ops
        # The first group's rows that were taken before the cursor.
        self._taken = cursor.row
        self._fruitless_since, self._fruitless_examples = cursor.epoch, 0

    def rows(self, windows: Iterator[Window]) -> Iterator[Span]:
        pipeline = self._pipeline

        def rows_of(window: Window, places: np.ndarray) -> pa.Table:
            assert pipeline.halves.first is not None
            return pipeline.rows(pipeline.halves.first, window.take(places))

        for cursor, examples, chunks in self._begun(windows, rows_of):
            rows = example_tables.joined([chunk.result() for chunk in chunks])
            chunks.clear()
            self._check_progress(cursor.epoch, examples, len(rows) > 0)
            yield self._shuffled(rows, cursor)

    def cut_rows(self, windows: Iterator[Window]) -> Iterator[Span]:
        """What is left of a group after its last whole row begins the first row of the next."""
        pipeline, skipped = self._pipeline, self._cursor.token
        held: list[Tokens] = []

        def tokens_of(window: Window, places: np.ndarray) -> Tokens:
            return Tokens.of(pipeline, window.take(places), _cursor_at(window, int(places[0])))

        for cursor, examples, chunks in self._begun(windows, tokens_of):
            parts = [chunk.result() for chunk in chunks]
            gave = any(part.count for part in parts)
            tokens, skipped = Tokens.joined([*held, *parts]).after(skipped), 0
            chunks.clear(), parts.clear()  # type: ignore[func-returns-value]
            rows, rest = tokens.whole_rows(pipeline)
            held = [rest]
            if rows is not None:
                rows = self._through_middle(rows)
                gave = len(rows) > 0
                yield self._shuffled(rows, tokens.cursor)
            elif pipeline.halves.middle:
                gave, examples = False, examples * (not gave)
            del tokens, rows
            self._check_progress(cursor.epoch, examples, gave)
        if held and held[0].count:
            rows = self._through_middle(held[0].last_row(pipeline))
            yield Span(rows.take, len(rows), 0, len(rows), Cursor(pipeline.epochs or 0), None)

    def _through_middle(self, rows: pa.Table) -> pa.Table:
        pipeline, middle = self._pipeline, self._pipeline.halves.middle
        if middle is None:
            return rows
        starts = range(0, len(rows), _CUT_ROWS_AT_ONCE)
        parts = (rows.slice(start, _CUT_ROWS_AT_ONCE) for start in starts)
        return example_tables.joined(self._ops.map(lambda part: pipeline.rows(middle, part), parts))

    def _shuffled(self, rows: pa.Table, cursor: Cursor) -> Span:
        pipeline, order = self._pipeline, np.arange(len(rows))
        # A cut row that holds the end of one epoch comes before the rest of the next.
        fixed = bool(pipeline.halves.cutting)
        if pipeline.shuffle and len(rows) > fixed:
            count = len(rows) - fixed
            order[fixed:] = fixed + permutation(count, pipeline.key, *cursor)(order[:count])
        start, self._taken = self._taken, 0
        return Span(lambda some: rows.take(order[some]), len(rows), start, len(rows), cursor, "row")

    def _begun(self, windows: Iterator[Window], work: Callable[..., Any]) -> Iterator[_Group]:
        """Yields the groups, each once the work on the next has been submitted too."""
        groups = (group for window in windows for group in self._groups_of(window, work))
        pending = list(itertools.islice(groups, 1))
        for group in groups:
            yield pending.pop()
            pending.append(group)
        yield from pending

    def _groups_of(self, window: Window, work: Callable[..., Any]) -> Iterator[_Group]:
        groups, chunks = self._division(window)
        first = _first_example(window, self._cursor)
        for group in range(first * groups // window.count, groups):
            steps = range(group * chunks, (group + 1) * chunks + 1)
            bounds = sorted({max(first, window.count * n // (groups * chunks)) for n in steps})
            window.reached(bounds[-1])
            if len(bounds) > 1:
                parts = map(np.arange, bounds, bounds[1:])
                futures = [self._ops.submit(work, window, places) for places in parts]
                yield _Group(_cursor_at(window, bounds[0]), bounds[-1] - bounds[0], futures)

    def _division(self, window: Window) -> tuple[int, int]:
        """Returns the number of a window's groups, and of the chunks in each."""
        pipeline, halves = self._pipeline, self._pipeline.halves
        size, chunk = window.content_bytes, CHUNK_BYTES
        if halves.packs is None:
            assert halves.first is not None
            # Padding can make rows far larger than their examples.
            size += window.count * row_bytes(halves.first.fields)
        else:
            chunk = max(chunk, _TOKEN_BYTES * halves.packs.least_tokens)
        group = max(chunk, min(pipeline.window_bytes // _GROUPS_IN_A_WINDOW, MOST_GROUP_BYTES))
        least = _LEAST_EXAMPLES_IN_A_GROUP if pipeline.shuffle else 1
        groups = max(1, min(round(size / group), window.count // least))
        return groups, max(1, round(size / groups / chunk))

    def _check_progress(self, epoch: int, examples: int, gave_rows: bool) -> None:
        """An endless stream of a source that gives nothing would spin."""
        if gave_rows:
            self._fruitless_since, self._fruitless_examples = epoch, 0
            return
        self._fruitless_examples += examples
        is_long = self._fruitless_examples > _MOST_FRUITLESS_EXAMPLES
        if is_long and epoch > self._fruitless_since + 1:
            label = self._pipeline.source.label
            raise ConfigError(f"the ops leave no example of {label}. Check their filters.")
