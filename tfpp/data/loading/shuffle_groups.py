"""Runs the first half of the ops on a source's windows, and shuffles the rows that it makes.

One long document can make many rows, which should not fill a batch. So a window is divided into
*shuffle groups*, and the rows of each group are shuffled together. A group is divided into *chunks*
of consecutive examples, on which the ops run in parallel. Stored positions rely on every size and
formula here.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfpp.data.loading.order import Window
from tfpp.data.loading.permutations import permutation
from tfpp.data.loading.pipeline import SourcePipeline, row_bytes
from tfpp.data.loading.position import Cursor
from tfpp.data.loading.row_range import RowRange
from tfpp.data.loading.token_buffer import TokenBuffer
from tfpp.data.sources import example_tables
from tfpp.data.workers import Workers
from tfpp_registry import ConfigError

CHUNK_BYTES = 2**20
MOST_GROUP_BYTES = 2**24
_GROUPS_IN_A_WINDOW = 8
_LEAST_EXAMPLES_IN_A_GROUP = 64
_TEXT_BYTES_IN_A_TOKEN = 4
_CUT_ROWS_AT_ONCE = 256
# A random filter may leave nothing of a tiny source for a few epochs.
_MOST_EXAMPLES_WITHOUT_A_ROW = 1000

# Runs the first half on the examples at some indices of a window.
_ChunkTask = Callable[[Window, np.ndarray], Any]


class _PendingGroup(NamedTuple):
    """A shuffle group whose chunks have been submitted to the threads."""

    cursor: Cursor
    examples: int
    chunks: list[Future[Any]]

    def collect(self) -> list[Any]:
        """Waits for the chunks' results, and lets go of them so that their memory can be freed."""
        results = [chunk.result() for chunk in self.chunks]
        self.chunks.clear()
        return results


class ShuffleGroups:
    """Makes the rows of a source that has a first half, from a cursor on."""

    def __init__(self, pipeline: SourcePipeline, cursor: Cursor, threads: Workers) -> None:
        self._pipeline, self._start, self._threads = pipeline, cursor, threads
        # The rows of the next group that were taken before the cursor.
        self._rows_to_skip = cursor.row
        self._epoch_of_last_row, self._examples_without_a_row = cursor.epoch, 0

    def make_rows(self, windows: Iterator[Window]) -> Iterator[RowRange]:
        """Yields the shuffled rows of each group."""
        cutting = self._pipeline.ops.cutting
        return self._cut_rows(windows, cutting.length) if cutting else self._take_op_rows(windows)

    def _take_op_rows(self, windows: Iterator[Window]) -> Iterator[RowRange]:
        pipeline = self._pipeline

        def run_chunk(window: Window, indices: np.ndarray) -> pa.Table:
            assert pipeline.ops.first_half is not None
            return pipeline.make_rows(pipeline.ops.first_half, window.read(indices))

        for group in self._submit_groups(windows, run_chunk):
            rows = example_tables.concatenate(group.collect())
            self._check_progress(group.cursor.epoch, group.examples, len(rows) > 0)
            yield self._shuffle(rows, group.cursor)

    def _cut_rows(self, windows: Iterator[Window], length: int) -> Iterator[RowRange]:
        """What is left of a group after its last whole row begins the first row of the next."""
        pipeline, tokens_to_skip = self._pipeline, self._start.token
        leftover: list[TokenBuffer] = []

        def run_chunk(window: Window, indices: np.ndarray) -> TokenBuffer:
            cursor = window.cursor_at(int(indices[0]))
            return TokenBuffer.from_examples(pipeline, window.read(indices), cursor)

        for group in self._submit_groups(windows, run_chunk):
            chunks = group.collect()
            has_new_tokens = any(chunk.token_count for chunk in chunks)
            tokens = TokenBuffer.concatenate([*leftover, *chunks]).drop_first(tokens_to_skip)
            del chunks
            end = tokens.token_count - tokens.token_count % length
            leftover, tokens_to_skip = [tokens.drop_first(end)], 0
            examples, has_progress = group.examples, has_new_tokens
            if end:
                rows = self._run_after_cut(tokens.cut_rows(pipeline, length, end))
                has_progress = len(rows) > 0
                yield self._shuffle(rows, tokens.cursor)
                del rows
            elif pipeline.ops.after_cut and has_new_tokens:
                # A later filter may still drop the row that these tokens go into.
                examples, has_progress = 0, False
            del tokens
            self._check_progress(group.cursor.epoch, examples, has_progress)
        if leftover and (end := leftover[0].token_count):
            last = self._run_after_cut(leftover[0].cut_rows(pipeline, length, end))
            yield RowRange(last.take, len(last), 0, len(last), Cursor(pipeline.epochs or 0), None)

    def _run_after_cut(self, rows: pa.Table) -> pa.Table:
        function = self._pipeline.ops.after_cut
        if function is None:
            return rows
        starts = range(0, len(rows), _CUT_ROWS_AT_ONCE)
        parts = (rows.slice(start, _CUT_ROWS_AT_ONCE) for start in starts)
        results = self._threads.map(lambda part: self._pipeline.make_rows(function, part), parts)
        return example_tables.concatenate(results)

    def _shuffle(self, rows: pa.Table, cursor: Cursor) -> RowRange:
        pipeline, count, order = self._pipeline, len(rows), np.arange(len(rows))
        # The first cut row may hold the end of one epoch, so it stays before the rest of the next.
        fixed = 1 if pipeline.ops.cutting else 0
        if pipeline.order.shuffle and count > fixed:
            permute = permutation(count - fixed, pipeline.order.seed, *cursor)
            order[fixed:] = fixed + permute(np.arange(count - fixed))
        start, self._rows_to_skip = self._rows_to_skip, 0
        return RowRange(lambda some: rows.take(order[some]), count, start, count, cursor, "row")

    def _submit_groups(
        self, windows: Iterator[Window], task: _ChunkTask
    ) -> Iterator[_PendingGroup]:
        """Yields each group once the next has been submitted too, which keeps the threads busy."""
        groups = (group for window in windows for group in self._submit_window(window, task))
        waiting = list(itertools.islice(groups, 1))
        for group in groups:
            yield waiting.pop()
            waiting.append(group)
        yield from waiting

    def _submit_window(self, window: Window, task: _ChunkTask) -> Iterator[_PendingGroup]:
        groups, chunks = self._count_groups_and_chunks(window)
        first = window.first_example(self._start)
        for group in range(first * groups // window.count, groups):
            numbers = range(group * chunks, (group + 1) * chunks + 1)
            bounds = sorted({max(first, window.count * n // (groups * chunks)) for n in numbers})
            window.note_progress(bounds[-1])
            if len(bounds) > 1:
                indices = map(np.arange, bounds, bounds[1:])
                futures = [self._threads.submit(task, window, chunk) for chunk in indices]
                yield _PendingGroup(window.cursor_at(bounds[0]), bounds[-1] - bounds[0], futures)

    def _count_groups_and_chunks(self, window: Window) -> tuple[int, int]:
        """Returns the number of a window's groups, and of the chunks in each."""
        order, ops = self._pipeline.order, self._pipeline.ops
        size, chunk_bytes = window.content_bytes, CHUNK_BYTES
        if ops.pack_op is None:
            assert ops.first_half is not None
            # Padding can make rows far larger than their examples.
            size += window.count * row_bytes(ops.first_half.fields)
        else:
            chunk_bytes = max(chunk_bytes, _TEXT_BYTES_IN_A_TOKEN * ops.pack_op.least_tokens)
        group_bytes = min(order.window_bytes // _GROUPS_IN_A_WINDOW, MOST_GROUP_BYTES)
        group_bytes = max(chunk_bytes, group_bytes)
        least_examples = _LEAST_EXAMPLES_IN_A_GROUP if order.shuffle else 1
        groups = max(1, min(round(size / group_bytes), window.count // least_examples))
        return groups, max(1, round(size / groups / chunk_bytes))

    def _check_progress(self, epoch: int, examples: int, has_progress: bool) -> None:
        """Fails once whole epochs have given no row, since an endless stream would hang."""
        if has_progress:
            self._epoch_of_last_row, self._examples_without_a_row = epoch, 0
            return
        self._examples_without_a_row += examples
        has_seen_enough = self._examples_without_a_row > _MOST_EXAMPLES_WITHOUT_A_ROW
        if has_seen_enough and epoch > self._epoch_of_last_row + 1:
            label = self._pipeline.source.label
            raise ConfigError(f"the ops leave no example of {label}. Check their filters.")
