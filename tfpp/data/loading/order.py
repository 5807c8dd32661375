"""The order of a source's examples, which every host computes alike.

An epoch is one or more windows, and each window's examples are shuffled. An indexed source is a
single window, whose examples are read only when they are asked for. Any other source is loaded a
window at a time, from the blocks that tracks.py chooses. Stored positions rely on every size and
formula here.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tfpp.data import workers
from tfpp.data.loading.permutations import hash_ints, permutation
from tfpp.data.loading.position import Cursor
from tfpp.data.loading.tracks import MOST_SEQUENTIAL_TRACKS, BlockRuns, Tracks, group_into_runs
from tfpp.data.sources import example_tables
from tfpp.data.sources.blocks import Blocks
from tfpp.data.sources.example_tables import FILE, PLACE, Examples
from tfpp.data.sources.index import Index
from tfpp.data.sources.source import Source
from tfpp.data.sources.token_stream import TokenStream

# The columns that a window adds to a source's tables.
SEED, EPOCH = "seed", "epoch"

_BLOCKS_IN_A_WINDOW = 1024
_LEAST_BLOCK_BYTES = 2**16
# A block's last example is read twice, so a block should hold a few.
_LEAST_EXAMPLES_IN_A_BLOCK = 4
_BYTES_FOR_EACH_SEQUENTIAL_TRACK = 2**22
_LEAST_SEQUENTIAL_TRACKS = 8
# A window ends early if its files expand to this many times its size.
_MOST_OVERSHOOT = 1.5
_FIRST_BLOCKS_READ = 16


class UnfinishedEpoch(NamedTuple):
    """An epoch that tfpp 0.2.0 began, with the blocks that are left of it."""

    epoch: int
    runs: BlockRuns


@dataclasses.dataclass(frozen=True)
class Window:
    """Some of an epoch's examples, in their shuffled order.

    Attributes:
        start, end: The moments of the epoch between which its blocks lie; see `Tracks`.
        is_last: Whether the epoch ends with it.
        count, content_bytes: The number of its examples, and their size.
        read: Returns the examples at some indices of its order, each with its SEED and EPOCH.
        prefetch_next: Starts to load the next window.
    """

    epoch: int
    start: int
    end: int
    is_last: bool
    count: int
    content_bytes: int
    read: Callable[[np.ndarray], pa.Table]
    prefetch_next: Callable[[], None] = lambda: None

    def cursor_at(self, example: int) -> Cursor:
        return Cursor(self.epoch, self.start, self.end, example)

    def first_example(self, cursor: Cursor) -> int:
        """Returns the example with which a stream that started at `cursor` begins this window."""
        holds_cursor = (self.epoch, self.start) == (cursor.epoch, cursor.window_start)
        return cursor.example if holds_cursor else 0

    def note_progress(self, examples_used: int) -> None:
        """Starts to load the next window once half of this one is used."""
        if 2 * examples_used >= self.count:
            self.prefetch_next()


class Order:
    """The windows of one source.

    Args:
        source: The files.
        index: Their index, if they have one. A token stream has no windows: see token_rows.py.
        seed: The run's seed, mixed with the source's name.
        window_bytes: About how much content a window holds.
        shuffle: False keeps the files' order.
        needs_all_examples: Whether every host needs every example. An indexed source that fits in
            a window is then loaded whole, which is faster.
        unfinished: An epoch that reads only some of the blocks.
    """

    def __init__(
        self,
        source: Source,
        index: Index | TokenStream | None,
        seed: int,
        window_bytes: int,
        *,
        shuffle: bool,
        needs_all_examples: bool = False,
        unfinished: UnfinishedEpoch | None = None,
    ) -> None:
        self.index, self.seed, self.window_bytes, self.shuffle = index, seed, window_bytes, shuffle
        self._source, self._unfinished = source, unfinished
        self._needs_all_examples = needs_all_examples
        # If one window holds all the examples, they are kept for the later epochs.
        self._cached: Examples | None = None
        if index is None:
            blocks = Blocks(source, self._choose_block_bytes(), for_all_fields=True)
            self._runs = group_into_runs(blocks, window_bytes)
        self.content_bytes = (index or self._runs).content_bytes

    @property
    def is_one_window(self) -> bool:
        return self.index is not None or self.content_bytes <= self.window_bytes

    @property
    def effective_runs(self) -> float:
        """At about how many places a streamed source can be read at once. Long runs count most."""
        sizes = self._runs.sizes.astype(float)
        return sizes.sum() ** 2 / (sizes**2).sum()

    def windows(
        self, cursor: Cursor, epochs: int | None, threads: workers.Workers
    ) -> Iterator[Window]:
        """Yields the windows that are not empty, from the cursor's own to the end of `epochs`."""
        epoch = cursor.epoch
        load = functools.partial(self._load_window, epoch, cursor.window_start, cursor.window_end)
        upcoming = _UpcomingWindow(load, threads)
        while epochs is None or epoch < epochs:
            window = upcoming.get()
            epoch, start = (epoch + 1, 0) if window.is_last else (epoch, window.end)
            upcoming = _UpcomingWindow(functools.partial(self._load_window, epoch, start), threads)
            if epoch != epochs and not self._cached:
                window = dataclasses.replace(window, prefetch_next=upcoming.prefetch)
            if window.count:
                yield window
            del window  # Its memory should be free while the next one loads.

    def _load_window(self, epoch: int, start: int, end: int = 0) -> Window:
        """Loads the window that begins at a moment. An `end` of 0 is not known yet."""
        is_last = True
        if self._unfinished and self._unfinished.epoch == epoch:
            examples, end, is_last = self._read_window(self._unfinished.runs, epoch, start, end)
        elif self._cached:
            for file in self._source.files:
                file.check_unchanged()
            examples, end = self._cached, 0 if self.index else int(self._runs.sizes.sum())
        elif self.index:
            examples = self._indexed_examples()
        else:
            examples, end, is_last = self._read_window(self._runs, epoch, start, end)
            if is_last and not start:
                self._cached = examples
        order = permutation(examples.count, self.seed, epoch, start) if self.shuffle else np.asarray

        def read(indices: np.ndarray) -> pa.Table:
            table = examples.take(order(indices))
            seeds = hash_ints(self.seed, epoch, table[FILE].to_numpy(), table[PLACE].to_numpy())
            return add_seeds(table, seeds, epoch)

        return Window(epoch, start, end, is_last, examples.count, examples.content_bytes, read)

    def _indexed_examples(self) -> Examples:
        assert isinstance(self.index, Index)
        examples = Examples(self.index.count, self.index.content_bytes, self.index.take)
        if self._needs_all_examples and examples.content_bytes <= self.window_bytes:
            table = examples.take(np.arange(examples.count))
            self._cached = examples = examples._replace(take=table.take)
        return examples

    def _choose_block_bytes(self) -> int:
        size = max(self.window_bytes // _BLOCKS_IN_A_WINDOW, _LEAST_BLOCK_BYTES)
        if not self._source.holds_records:
            return size
        sample = next(self._source.first_tables())
        least = _LEAST_EXAMPLES_IN_A_BLOCK * example_tables.content_bytes(sample) // len(sample)
        return max(size, least)

    def _read_window(
        self, runs: BlockRuns, epoch: int, start: int, end: int
    ) -> tuple[Examples, int, bool]:
        """Returns a window's examples in the files' order, its end, and whether it is the last."""
        seed = (self.seed, epoch) if self.shuffle else ()
        tracks = Tracks(runs.starts, runs.sizes, self._count_tracks(runs), seed)
        most_bytes = float("inf")
        if not end:
            # What is left is divided evenly, since a small last window would be poorly mixed.
            left = tracks.total - start
            windows_left = -(-runs.content_bytes * left // (tracks.total * self.window_bytes))
            end = start + -(-left // max(windows_left, 1))
            most_bytes = _MOST_OVERSHOOT * self.window_bytes
        # The size of compressed content is only a guess, so the blocks are read in growing
        # portions, each no larger than what should still fit.
        tables: dict[int, pa.Table] = {}
        moment, size, portion = start, 0, _FIRST_BLOCKS_READ
        while moment < end and size < most_bytes:
            stop = min(moment + portion, end)
            tasks = _split_among_threads(runs.blocks, tracks.blocks_between(moment, stop))
            read = functools.partial(_read_blocks, runs.blocks)
            for new_tables, new_bytes in workers.readers.map(read, tasks):
                tables.update(new_tables)
                size += new_bytes
            moment = stop
            room = (most_bytes - size) * (moment - start) / max(size, 1)
            portion = int(max(1, min(2 * portion, room)))
        examples = example_tables.gather([tables[block] for block in sorted(tables)], size)
        return examples, moment, moment == tracks.total

    def _count_tracks(self, runs: BlockRuns) -> int:
        if not self.shuffle:
            return 1
        if all(cut.run == 1 for cut in runs.blocks.cuts):
            return _BLOCKS_IN_A_WINDOW
        wanted = self.window_bytes // _BYTES_FOR_EACH_SEQUENTIAL_TRACK
        return min(max(wanted, _LEAST_SEQUENTIAL_TRACKS), MOST_SEQUENTIAL_TRACKS)


def add_seeds(table: pa.Table, seeds: np.ndarray, epoch: Any) -> pa.Table:
    """Adds the columns SEED and EPOCH. `epoch` is a number, or one for each row."""
    table = table.append_column(SEED, pa.array(seeds.view(np.int64)))
    return table.append_column(EPOCH, pa.array(np.full(len(seeds), epoch)))


class _UpcomingWindow:
    """A window that is loaded when it is needed, or on another thread if it is prefetched."""

    def __init__(self, load: Callable[[], Window], threads: workers.Workers) -> None:
        self._load, self._threads, self._has_begun = load, threads, False
        self._future: Future[Window] | None = None

    def prefetch(self) -> None:
        if not self._has_begun:
            self._has_begun, self._future = True, self._threads.submit(self._load)

    def get(self) -> Window:
        # The window before still refers to this object, and must not keep the new one alive.
        future, self._future, self._has_begun = self._future, None, True
        return future.result() if future else self._load()


def _split_among_threads(blocks: Blocks, chosen: np.ndarray) -> list[np.ndarray]:
    """Splits sorted blocks into tasks. Neighbours stay together in files that are read in order."""
    files = np.searchsorted(blocks.starts, chosen, "right") - 1
    is_sequential = np.array([blocks.cuts[file].run > 1 for file in files.tolist()], bool)
    continues_task = (np.diff(chosen) == 1) & (np.diff(files) == 0) & is_sequential[1:]
    return np.split(chosen, np.flatnonzero(~continues_task) + 1)


def _read_blocks(blocks: Blocks, chosen: np.ndarray) -> tuple[dict[int, pa.Table], int]:
    """Returns the table of each block, and the size of all their content."""
    tables = {block: blocks.read(block) for block in chosen.tolist()}
    return tables, sum(map(example_tables.content_bytes, tables.values()))
