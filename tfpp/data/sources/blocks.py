"""All the blocks of a source, numbered through its files."""

from __future__ import annotations

import collections
import copy
import threading
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from tfpp.data.formats import check_format
from tfpp.data.formats.base import EXPANSION, Block, Cut
from tfpp.data.sources.source import Source
from tfpp_registry import ConfigError

BLOCK_BYTES = 2**20
_MOST_WAITING_READERS = 128


class Blocks:
    """Reads any block, and quickly where the blocks of a compressed file are asked for in order.

    Args:
        source: The files to cut.
        block_bytes: About how much content a block holds.
        of_all_fields: Whether to size the blocks as if every field were in use, so that other ops
            get the same blocks.
        as_formerly: Whether to cut as 0.2.0 did, for what it stored.
    """

    def __init__(
        self,
        source: Source,
        block_bytes: int = BLOCK_BYTES,
        *,
        of_all_fields: bool = False,
        as_formerly: bool = False,
    ) -> None:
        self.source, self.block_bytes = source, block_bytes

        def cut(file: int) -> Cut:
            reader = source.readers[file]
            if source.files[file].size is None:
                label = source.files[file].label
                raise ConfigError(f"{label} can be read only once; save it to a file first.")
            if of_all_fields:
                reader = copy.copy(reader)
                reader.fields = None
            return (reader._former_cut if as_formerly else reader.cut)(
                source.files[file], block_bytes
            )

        self.cuts = source.for_each(cut, range(len(source.files)))
        # The number of each file's first block, and then of all blocks.
        self.starts = np.cumsum([0, *(cut.blocks for cut in self.cuts)], dtype=np.int64)
        # Readers that wait at the block after the last one that each gave.
        self._waiting: collections.OrderedDict[int, Iterator[Block]] = collections.OrderedDict()
        self._lock = threading.Lock()
        # For each file of which a slice is wanted: the examples before each of its blocks.
        self._before = {
            file: np.cumsum([0, *(len(block._numbers()) for block in self._start(file, 0))])
            for file, rows in enumerate(source.rows)
            if rows is not None
        }
        for file, before in self._before.items():
            source.check_count(file, int(before[-1]))
        # For each file: how many blocks have never been read, and the examples in the others.
        self._unread, self._examples = np.diff(self.starts), np.zeros(len(self.cuts), np.int64)
        self._was_read = np.zeros(len(self), bool)

    def __len__(self) -> int:
        return int(self.starts[-1])

    def content_sizes(self) -> list[int]:
        """About the bytes of each file's content."""
        return [
            cut.blocks * self.block_bytes
            if cut.blocks != 1
            else (file.size or 0) * (EXPANSION if file.compression else 1)
            for file, cut in zip(self.source.files, self.cuts)
        ]

    def wanted(self, file: int) -> range:
        """The blocks of a file that hold any of the source's examples."""
        start, rows = int(self.starts[file]), self.source.rows[file]
        if rows is None:
            return range(start, start + self.cuts[file].blocks)
        first, last = np.searchsorted(self._before[file], [rows[0], rows[-1]], "right").tolist()
        return range(start + first - 1, start + last)

    def file_of(self, block: int) -> int:
        return int(np.searchsorted(self.starts, block, "right")) - 1

    def read(self, block: int) -> pa.Table:
        source, file = self.source, self.file_of(block)
        index, cut = int(block - self.starts[file]), self.cuts[file]
        with self._lock:
            blocks = self._waiting.pop(block, None)
        blocks = blocks or self._start(file, index)
        try:
            content = next(blocks)
        except ConfigError as error:
            source.files[file].check_unchanged()
            if not isinstance(error, OSError):
                check_format(source.files[file], source.formats[file], source.options)
                # From the start it fails too, and names the right line.
                collections.deque(zip(range(index + 1), self._start(file, 0)), 0)
            raise
        source.files[file].check_unchanged()
        if cut.run > 1 and index + 1 < cut.blocks:
            with self._lock:
                self._waiting[block + 1] = blocks
                if len(self._waiting) > _MOST_WAITING_READERS:
                    self._waiting.popitem(last=False)
        table = source.table(file, content, index, cut)
        self._count(file, block, len(table))
        if file in self._before:
            return source.within_slice(file, table, int(self._before[file][index]))
        return table

    def _count(self, file: int, block: int, examples: int) -> None:
        with self._lock:
            if not self._was_read[block]:
                self._was_read[block] = True
                self._unread[file] -= 1
                self._examples[file] += examples
            if not self._unread[file]:
                self.source.check_count(file, int(self._examples[file]))

    def _start(self, file: int, index: int) -> Iterator[Block]:
        reader = self.source.readers[file]
        return iter(reader.blocks(self.source.files[file], self.cuts[file].blocks, index))
