"""The order of a source's examples, which every host computes alike.

An epoch is one or more windows, and each window's examples are shuffled. An indexed source is a
single window that is never loaded. Any other is read a window at a time, from blocks all over it.
Stored positions rely on every size and formula here.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import numpy as np
import pyarrow as pa

from tfpp.data import workers
from tfpp.data.loading.randomness import hashed, permutation
from tfpp.data.sources import example_tables
from tfpp.data.sources.blocks import Blocks
from tfpp.data.sources.example_tables import Examples
from tfpp.data.sources.index import Index
from tfpp.data.sources.source import Source
from tfpp.data.sources.token_stream import TokenStream

# The columns that a window adds to a source's tables.
SEED, EPOCH = "seed", "epoch"

_BLOCKS_IN_A_WINDOW = 1024
_LEAST_BLOCK_BYTES = 2**16
# A block's last example is read twice, so a block holds a few.
_LEAST_EXAMPLES_IN_A_BLOCK = 4
# Each track through a compressed file holds a decompressor, with its memory.
_BYTES_FOR_EACH_SEQUENTIAL_TRACK = 2**22
_SEQUENTIAL_TRACKS = range(8, 65)
# Beyond this many, neighbouring blocks stay together when they are shuffled.
_MOST_RUNS = 2**20
_MOST_STRETCH = 4
# A window ends early if its files expand to this many times its size.
_MOST_OVERSHOOT = 1.5
_FIRST_BLOCKS_READ = 16


@dataclasses.dataclass(frozen=True)
class Runs:
    """Stretches of consecutive blocks that are best read in order: their starts and lengths."""

    blocks: Blocks
    starts: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, blocks: Blocks, window_bytes: int) -> Runs:
        least = -(-len(blocks) // _MOST_RUNS)
        # Starting a run inside a row group wastes the rows before, so runs are made longer where
        # that costs no mixing.
        spare = sum(-(-cut.blocks // cut.run) for cut in blocks.cuts) // _SEQUENTIAL_TRACKS[-1]
        fits = sum(blocks.content_sizes()) <= window_bytes
        stretch = len(blocks) if fits else min(max(spare, 1), _MOST_STRETCH)
        starts, sizes = [], []
        for file, cut in enumerate(blocks.cuts):
            wanted = blocks.wanted(file)
            run = cut.run * stretch if cut.run > 1 else 1
            starts.append(np.arange(wanted.start, wanted.stop, max(run, least)))
            sizes.append(np.diff(starts[-1], append=wanted.stop) if wanted else starts[-1])
        return cls(blocks, np.concatenate(starts), np.concatenate(sizes))


@dataclasses.dataclass
class Window:
    """Some of an epoch's examples, in their shuffled order."""

    epoch: int
    # How many of the epoch's blocks come before it, and up to its end.
    start: int
    end: int
    is_last: bool
    count: int
    content_bytes: int
    # Returns the examples at some places of that order, each with its SEED and EPOCH.
    take: Callable[[np.ndarray], pa.Table]
    # Starts to read the next window.
    read_ahead: Callable[[], None] = lambda: None

    def reached(self, place: int) -> None:
        if 2 * place >= self.count:
            self.read_ahead()


class Order:
    """The windows of one source.

    Args:
        source: The files.
        index: Their index, if they have one. A token stream has no windows: see token_rows.py.
        key: The run's seed, mixed with the source's name.
        window_bytes: About how much content a window holds.
        shuffle: False keeps the files' order.
        holds_index: Whether to load an indexed source that fits in a window. That pays where every
            host needs every example.
        unfinished: An epoch of which only some runs are left, as after an upgrade.
    """

    def __init__(
        self,
        source: Source,
        index: Index | TokenStream | None,
        key: int,
        window_bytes: int,
        *,
        shuffle: bool,
        holds_index: bool = False,
        unfinished: tuple[int, Runs] | None = None,
    ) -> None:
        self._source, self.index, self._key, self._shuffle = source, index, key, shuffle
        self._window_bytes, self._holds_index = window_bytes, holds_index
        self._unfinished = dict([unfinished] if unfinished else [])
        # All the examples, if one window holds them.
        self._whole: Examples | None = None
        if index is not None:
            self.content_bytes = index.content_bytes
            return
        self._runs = Runs.of(Blocks(source, self._block_bytes(), of_all_fields=True), window_bytes)
        self.content_bytes = _content_bytes(self._runs)

    @property
    def is_one_window(self) -> bool:
        return self.index is not None or self.content_bytes <= self._window_bytes

    @property
    def places(self) -> float:
        """At about how many places a source of several windows can be read at once."""
        sizes = self._runs.sizes.astype(float)
        return sizes.sum() ** 2 / (sizes**2).sum()

    def windows(
        self, epoch: int, start: int, end: int, epochs: int | None, threads: workers.Workers
    ) -> Iterator[Window]:
        """Yields the windows from one on. An `end` of 0 is not known yet."""
        ahead: dict[tuple[int, int], Future[Window]] = {}
        while epochs is None or epoch < epochs:
            loading = ahead.pop((epoch, start), None)
            window = loading.result() if loading else self.window(epoch, start, end)
            epoch, start, end = (epoch + 1, 0, 0) if window.is_last else (epoch, window.end, 0)

            def read_ahead(place: tuple[int, int] = (epoch, start)) -> None:
                is_next = place == (epoch, start)  # noqa: B023
                if is_next and place not in ahead and place[0] != epochs and not self._whole:
                    ahead[place] = threads.submit(self.window, *place, 0)

            window.read_ahead = read_ahead
            if window.count:
                yield window
            del window

    def window(self, epoch: int, start: int, end: int) -> Window:
        examples, is_last = self._whole, True
        if epoch in self._unfinished or not (self.index or examples):
            runs = self._unfinished.get(epoch) or self._runs
            examples, end = self._read(runs, epoch, start, end)
            is_last = end == runs.sizes.sum()
            if is_last and not start and epoch not in self._unfinished:
                self._whole = examples
        elif examples:
            for file in self._source.files:
                file.check_unchanged()
            end = 0 if self.index else int(self._runs.sizes.sum())
        else:
            assert isinstance(self.index, Index)
            examples = Examples(self.index.count, self.index.content_bytes, self.index.take)
            if self._holds_index and examples.content_bytes <= self._window_bytes:
                table = examples.take(np.arange(examples.count))
                self._whole = examples = examples._replace(take=table.take)
        count, size, take = examples
        order = permutation(count, self._key, epoch, start) if self._shuffle else np.asarray

        def take_in_order(places: np.ndarray) -> pa.Table:
            part = take(order(places))
            origins = (
                part[name].to_numpy() for name in (example_tables.FILE, example_tables.PLACE)
            )
            return with_seeds(part, hashed(self._key, epoch, *origins), epoch)

        return Window(epoch, start, end, is_last, count, size, take_in_order)

    def _block_bytes(self) -> int:
        size = max(self._window_bytes // _BLOCKS_IN_A_WINDOW, _LEAST_BLOCK_BYTES)
        if not self._source.holds_records:
            return size
        first = next(self._source.first_tables())
        return max(
            size, _LEAST_EXAMPLES_IN_A_BLOCK * example_tables.content_bytes(first) // len(first)
        )

    def _read(self, runs: Runs, epoch: int, start: int, end: int) -> tuple[Examples, int]:
        """Returns a window's examples in the files' order, and the window's end."""
        tracks = _Tracks(runs, self._track_count(runs), (self._key, epoch) if self._shuffle else ())
        most_bytes = float("inf") if end else _MOST_OVERSHOOT * self._window_bytes
        if not end:
            # What is left is divided evenly, since a small last window would be poorly mixed.
            left = tracks.total - start
            windows = -(-_content_bytes(runs) * left // (tracks.total * self._window_bytes))
            end = start + -(-left // max(windows, 1))
        found: dict[int, tuple[pa.Table, int]] = {}
        done, size, step = start, 0, _FIRST_BLOCKS_READ
        while done < end and size < most_bytes:
            stretches = _stretches(runs.blocks, tracks.blocks(done, min(done + step, end)))
            for part in workers.readers.map(lambda some: _read_all(runs.blocks, some), stretches):
                found.update(part)
                size += sum(block_size for _, block_size in part.values())
            done = min(done + step, end)
            room = (most_bytes - size) * (done - start) / max(size, 1)
            step = int(max(1, min(2 * step, room)))
        return example_tables.gathered([found[block][0] for block in sorted(found)], size), done

    def _track_count(self, runs: Runs) -> int:
        if not self._shuffle:
            return 1
        if all(cut.run == 1 for cut in runs.blocks.cuts):
            return _BLOCKS_IN_A_WINDOW
        wanted = self._window_bytes // _BYTES_FOR_EACH_SEQUENTIAL_TRACK
        return min(max(wanted, _SEQUENTIAL_TRACKS[0]), _SEQUENTIAL_TRACKS[-1])


def with_seeds(table: pa.Table, seeds: np.ndarray, epoch: Any) -> pa.Table:
    table = table.append_column(SEED, pa.array(seeds.view(np.int64)))
    return table.append_column(EPOCH, pa.array(np.full(len(seeds), epoch)))


class _Tracks:
    """An epoch's shuffled runs, laid end to end and divided into tracks that advance together.

    Each track advances in proportion to its length. So every window has about the same share of
    each long file, and all of them end with the epoch.
    """

    def __init__(self, runs: Runs, count: int, seed: tuple[int, ...]) -> None:
        order = np.arange(len(runs.starts))
        order = permutation(len(order), *seed)(order) if seed else order
        sizes = runs.sizes[order]
        self._ends = np.cumsum(sizes)
        self._shifts = runs.starts[order] - self._ends + sizes
        self.total = int(self._ends[-1])
        # No run is divided, since the second part could be reached only through the first.
        cuts = self._ends[
            np.searchsorted(self._ends, self.total * np.arange(1, count + 1) // count)
        ]
        bounds = np.unique([0, *cuts])
        self._firsts, self._lengths = bounds[:-1], np.diff(bounds)
        # Tracks of one length must not all move at the same moment.
        self._phases = self.total * np.arange(len(self._firsts)) // len(self._firsts)

    def blocks(self, start: int, end: int) -> np.ndarray:
        """The blocks between two moments of the epoch, which lasts from 0 to `total`."""
        firsts, stops = (
            self._firsts + (self._lengths * moment + self._phases) // self.total
            for moment in (start, end)
        )
        counts = stops - firsts
        slots = np.repeat(stops - np.cumsum(counts), counts) + np.arange(counts.sum())
        return np.sort(slots + self._shifts[np.searchsorted(self._ends, slots, "right")])


def _content_bytes(runs: Runs) -> int:
    blocks = runs.blocks
    per_block = np.divide(blocks.content_sizes(), [max(cut.blocks, 1) for cut in blocks.cuts])
    files = np.searchsorted(blocks.starts, runs.starts, "right") - 1
    return int((np.ceil(per_block).astype(np.int64)[files] * runs.sizes).sum())


def _stretches(blocks: Blocks, chosen: np.ndarray) -> list[np.ndarray]:
    """Groups the blocks that one thread should read in order."""
    files = np.searchsorted(blocks.starts, chosen, "right") - 1
    is_sequential = np.array([blocks.cuts[file].run > 1 for file in files.tolist()], bool)
    goes_on = (np.diff(chosen) == 1) & (np.diff(files) == 0) & is_sequential[1:]
    return np.split(chosen, np.flatnonzero(~goes_on) + 1)


def _read_all(blocks: Blocks, chosen: np.ndarray) -> dict[int, tuple[pa.Table, int]]:
    read = {block: blocks.read(block) for block in chosen.tolist()}
    return {block: (table, example_tables.content_bytes(table)) for block, table in read.items()}
